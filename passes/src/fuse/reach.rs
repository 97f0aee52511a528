//! Which elements of its inputs a range of a node's elements reads.
//!
//! A window here is in terms of the node's own axes: element `v` reads only existing elements from
//! `v * num / den + lo` to `v * num / den + hi`, boundary modes included. So windows compose.

use cranelift_entity::EntityRef;
use tegula_ir::bounds::Bounds;
use tegula_ir::expr::{Expr, ExprId, Func};
use tegula_ir::graph::{Graph, Node, ValueId};
use tegula_ir::kernel::Window;
use tegula_ir::scalar::{BinOp, Mode};
use tegula_ir::size::{Dims, Size};

use super::{Reads, Windows};
use crate::analysis::{self, Affine, FreeVars};

/// Windows beyond these are no use, and their arithmetic could overflow.
const LARGEST: i64 = 1 << 24;
const DEEPEST: u32 = 8;

pub(super) fn reads(graph: &mut Graph, node: &Node) -> Reads {
    let func = analysis::func(node);
    let extents = analysis::extents(graph, node).to_vec();
    let bounds = analysis::bounds(&graph.dims, func, &extents);
    let mut reach = Reach { func, free: FreeVars::of(func), bounds, extents, dims: &mut graph.dims };
    let mut reads = Reads::default();
    for (_, arg, mode, index) in analysis::loads(func) {
        let value = node.inputs[arg];
        let shape = &graph.values[value].ty.shape;
        let windows = index.iter().zip(shape).map(|(&e, extent)| reach.load(e, mode, extent)).collect();
        widen(&mut reads, value, windows);
    }
    reads
}

/// Makes `all` cover these parts of `value` too.
pub(super) fn widen(all: &mut Reads, value: ValueId, needed: Windows) {
    all.entry(value).and_modify(|known| unite(known, &needed)).or_insert(needed);
}

/// Makes `all` cover what a box of `elements` needs, if each element needs `reads`.
pub(super) fn include(all: &mut Reads, reads: &Reads, elements: &Windows) {
    reads.iter().for_each(|(&value, reads)| widen(all, value, compose(reads, elements)));
}

/// Takes the outputs of one node out of `all`, and gives the box that covers what is needed of each.
pub(super) fn take(all: &mut Reads, outputs: &[ValueId]) -> Windows {
    let mut wanted = outputs.iter().filter_map(|value| all.shift_remove(value));
    let mut windows = wanted.next().expect("a reader reads it");
    wanted.for_each(|more| unite(&mut windows, &more));
    windows
}

fn unite(all: &mut Windows, more: &Windows) {
    for (a, b) in all.iter_mut().zip(more) {
        let alike = a.zip(*b).filter(|(a, b)| (a.axis, a.num, a.den) == (b.axis, b.num, b.den));
        *a = alike.map(|(a, b)| Window { lo: a.lo.min(b.lo), hi: a.hi.max(b.hi), ..a });
    }
}

/// What a tile needs of an input, from what each element `reads` and the tile's box of `elements`.
fn compose(reads: &Windows, elements: &Windows) -> Windows {
    let one =
        |read: Window| shifted(divided(scaled(elements[read.axis]?, read.num)?, read.den)?, read.lo, read.hi);
    reads.iter().map(|read| one((*read)?)).collect()
}

fn checked(w: Window) -> Option<Window> {
    let common = (1..=w.num.min(w.den).min(64)).rev().find(|k| w.num % k == 0 && w.den % k == 0)?;
    let fits = [w.num, w.den, w.lo, w.hi].iter().all(|n| n.abs() <= LARGEST);
    fits.then_some(Window { num: w.num / common, den: w.den / common, ..w })
}

fn scaled(w: Window, by: i64) -> Option<Window> {
    let rounding = if w.den > 1 { by - 1 } else { 0 };
    checked(Window { num: w.num * by, lo: w.lo * by - rounding, hi: w.hi * by, ..w })
}

fn divided(w: Window, by: i64) -> Option<Window> {
    let rounding = if w.den == 1 && w.num % by == 0 { 0 } else { by - 1 };
    checked(Window { den: w.den * by, lo: w.lo.div_euclid(by), hi: (w.hi + rounding).div_euclid(by), ..w })
}

fn shifted(w: Window, lo: i64, hi: i64) -> Option<Window> {
    checked(Window {
        lo: w.lo.saturating_add(lo).max(-i64::MAX),
        hi: w.hi.saturating_add(hi).max(-i64::MAX),
        ..w
    })
}

struct Reach<'a> {
    func: &'a Func,
    free: FreeVars,
    bounds: Bounds,
    extents: Vec<Size>,
    dims: &'a mut Dims,
}

impl Reach<'_> {
    fn load(&mut self, e: ExprId, mode: Option<Mode>, extent: &Size) -> Option<Window> {
        let w = self.subscript(e, 0)?;
        let last = extent.clone() + -1;
        match mode {
            None => Some(w),
            Some(Mode::Clamp | Mode::Zero) => {
                let capped = self.at_most(w, &last)?;
                self.at_least(capped, &Size::from(0))
            }
            Some(Mode::Mirror) => {
                let over = self.overshoot(w, w.hi, &last);
                checked(Window { lo: w.lo.min(w.hi - 2 * over), hi: w.hi.max(-w.lo), ..w })
            }
            Some(Mode::Wrap) => Some(w).filter(|w| w.lo >= 0 && self.overshoot(*w, w.hi, &last) == 0),
        }
    }

    /// How far the end of a window that is at `offset` can pass `limit`.
    fn overshoot(&mut self, w: Window, offset: i64, limit: &Size) -> i64 {
        let last = self.dims.apply(BinOp::Div, &((self.extents[w.axis].clone() + -1) * w.num), &w.den.into());
        self.dims.upper(&(last + offset - limit)).clamp(0, 2 * LARGEST)
    }

    fn at_most(&mut self, w: Window, limit: &Size) -> Option<Window> {
        shifted(w, -self.overshoot(w, w.lo, limit), 0)
    }

    fn at_least(&mut self, w: Window, limit: &Size) -> Option<Window> {
        shifted(w, 0, (self.dims.upper(limit) - w.hi).max(0))
    }

    /// The term that moves furthest with an axis makes the window; the others widen it.
    fn subscript(&mut self, e: ExprId, depth: u32) -> Option<Window> {
        let (func, rank) = (self.func, self.extents.len());
        let mut form = Affine::of(func, e);
        let mut limits = |e| self.bounds.limits(func, self.dims, e);
        if depth > DEEPEST || !form.is_exact(&mut limits) {
            return None;
        }
        let moving =
            form.terms.iter().filter(|term| self.free.get(term.0).iter().any(|var| var.index() < rank));
        let (main, by) = *moving.max_by_key(|&&(e, k)| (limits(e).max - limits(e).min) * k.abs())?;
        form.take(|e, _| e == main);
        let rest = form.limits(limits);
        let inner = match func[main] {
            _ if !(1..=LARGEST).contains(&by) => return None,
            Expr::Var(var) => Window::exact(var.index()),
            Expr::Binary(BinOp::Div, a, b) => {
                divided(self.subscript(a, depth + 1)?, func.as_int(b).filter(|&b| b > 0)?)?
            }
            Expr::Binary(op @ (BinOp::Min | BinOp::Max), a, b) => {
                let (a, b) = if self.free.get(a).is_empty() { (b, a) } else { (a, b) };
                let limit = self.bounds.interval(func, self.dims, b);
                let w = self.subscript(a, depth + 1)?;
                if op == BinOp::Min { self.at_most(w, &limit.lo)? } else { self.at_least(w, &limit.hi)? }
            }
            _ => return None,
        };
        shifted(scaled(inner, by)?, rest.min, rest.max)
    }
}
