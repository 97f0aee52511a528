//! Does exact arithmetic on small numbers in 16-bit integers, of which a register holds twice as many.
//!
//! Pixels times weights such as 0.375 are small integers over a power of two. Where every step is
//! exact, the integers give the same bits as the `f32` or `i32` that was written.

use cranelift_entity::EntityRef;
use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use tegula_ir::bounds::Limits;
use tegula_ir::expr::{Expr, ExprId};
use tegula_ir::graph::{Graph, Layout, Node, Op, Type, ValueId};
use tegula_ir::kernel::StageKind;
use tegula_ir::scalar::{BinOp, Elem, Scalar, UnOp};
use tegula_ir::target::Isa;

use crate::analysis;
use crate::rewrite::{Import, Rewriter, deep, rewrite};

/// An `f32` holds every integer up to this.
const EXACT: i64 = 1 << 24;
const MOST_PLACES: u32 = 16;
/// Fewer operations than this do not repay the conversions.
const FEWEST_OPS: u32 = 3;
/// Longer sums keep their grouping, which neighbouring rows may share.
const MOST_REGROUPED: u32 = 64;
const MOST_TERMS: usize = 4;

/// A value that is an integer within `limits`, over 2^`places`.
#[derive(Clone, Copy)]
struct Fixed {
    limits: Limits,
    places: u32,
    /// Whether it might be -0.0, which no integer gives.
    minus_zero: bool,
    /// The operations that it takes, as a tree.
    ops: u32,
}

impl Fixed {
    fn constant(value: Scalar) -> Option<Fixed> {
        let number = value.as_float().or(value.as_int().map(|n| n as f64))?;
        let places = (0..=MOST_PLACES).find(|&places| (number * f64::from(1 << places)).fract() == 0.0)?;
        let limits = Limits::exactly((number * f64::from(1 << places)) as i64);
        Fixed { limits, places, minus_zero: number == 0.0 && number.is_sign_negative(), ops: 0 }.checked()
    }

    fn checked(self) -> Option<Fixed> {
        Some(self)
            .filter(|f| Limits { min: -EXACT, max: EXACT }.contains(f.limits) && f.places <= MOST_PLACES)
    }

    fn apply(op: BinOp, a: Fixed, b: Fixed) -> Option<Fixed> {
        let places = if op == BinOp::Mul { a.places + b.places } else { a.places.max(b.places) };
        let aligned = |f: Fixed| {
            let shift = if op == BinOp::Mul { 0 } else { places - f.places };
            Limits { min: f.limits.min << shift, max: f.limits.max << shift }
        };
        let may_be_zero = |f: Fixed| f.limits.min <= 0 && 0 <= f.limits.max;
        let minus_zero = match op {
            BinOp::Add => a.minus_zero && b.minus_zero,
            BinOp::Sub => a.minus_zero,
            _ => [(a, b), (b, a)].iter().any(|&(x, y)| x.minus_zero || may_be_zero(x) && y.limits.min < 0),
        };
        let limits = Limits::binary(op, aligned(a), aligned(b), Elem::I64)?;
        Fixed { limits, places, minus_zero, ops: (a.ops + b.ops + 1).min(1 << 20) }.checked()
    }

    /// The 16-bit type that holds it. Steps on the way may wrap, since they are right modulo 2^16.
    fn narrow(self, elem: Elem) -> Option<Elem> {
        let fits = |narrow: &Elem| {
            Limits::of(*narrow).contains(self.limits) && !(elem == Elem::F32 && self.minus_zero)
        };
        [Elem::I16, Elem::U16].into_iter().find(fits)
    }
}

/// The tensors that are also held as 16-bit integers.
pub struct Narrowed {
    twins: FxHashMap<ValueId, (ValueId, Fixed)>,
    fuses: bool,
}

struct Exact<'a> {
    narrowed: &'a Narrowed,
    fixed: Vec<Option<Fixed>>,
    /// The integer form of each expression of the function being written.
    integers: std::cell::RefCell<FxHashMap<ExprId, ExprId>>,
}

impl Narrowed {
    pub fn new(isa: Isa) -> Narrowed {
        Narrowed { twins: FxHashMap::default(), fuses: isa.has_fma() }
    }

    pub fn narrow(&mut self, graph: &mut Graph, node: Node, out: &mut Vec<Node>) {
        let is_small =
            |value: &ValueId| graph.values[*value].ty.elem.bytes() <= 2 || self.twins.contains_key(value);
        let Op::Map(map) = &node.op else { return out.push(node) };
        if !node.inputs.iter().any(is_small) || analysis::has_loops(&map.func) {
            return out.push(node);
        }
        let exact = Exact { narrowed: self, fixed: self.analyse(&node), integers: Default::default() };
        let output = graph.values[node.outputs[0]].clone();
        let whole = match map.results[..] {
            [e] if output.layout == Layout::RowMajor && matches!(output.ty.elem, Elem::F32 | Elem::I32) => {
                exact.fixed[e.index()].and_then(|fixed| Some((e, fixed, fixed.narrow(output.ty.elem)?)))
            }
            _ => None,
        };
        let Some((result, fixed, elem)) = whole else {
            return out.push(rewrite(graph, &node, &|r, from, e| exact.rule(r, from, e)));
        };
        // The definition itself becomes a conversion, which is inlined or dropped.
        let twin = graph.computed(output.name, Type { elem, shape: output.ty.shape }, node.span);
        let mut r = Rewriter::like(graph, &node);
        let axes = r.axes();
        let integer =
            exact.integer(&mut r, &mut Import::new(&node, &axes, &crate::rewrite::copy_all), result);
        let integer = r.add(Expr::Cast(elem, integer));
        let mut narrow = r.finish(StageKind::Map(vec![integer]), vec![twin], &node);
        std::sync::Arc::make_mut(&mut narrow.attrs).keep = false;
        let mut r = Rewriter::like(graph, &node);
        let axes = r.axes();
        let integer = r.load(twin, None, &axes);
        let value = widen(&mut r, integer, fixed, output.ty.elem);
        out.extend([narrow, r.finish(StageKind::Map(vec![value]), node.outputs.clone(), &node)]);
        self.twins.insert(node.outputs[0], (twin, Fixed { ops: 0, ..fixed }));
    }

    fn analyse(&self, node: &Node) -> Vec<Option<Fixed>> {
        let func = analysis::func(node);
        let mut all: Vec<Option<Fixed>> = Vec::new();
        for (e, expr) in func.iter() {
            let of = |e: ExprId| all[e.index()];
            let fixed = || match *expr {
                _ if !matches!(func.elem(e), Elem::F32 | Elem::I32) => None,
                Expr::Const(value) => Fixed::constant(value),
                Expr::Load { arg, .. } => {
                    let fixed = self.twins.get(&node.inputs[arg as usize])?.1;
                    Some(Fixed { limits: fixed.limits.union(Limits::exactly(0)), ..fixed })
                }
                Expr::Cast(_, a) if func.elem(a).is_int() && func.elem(a).bytes() <= 2 => {
                    Some(Fixed { limits: Limits::of(func.elem(a)), places: 0, minus_zero: false, ops: 0 })
                }
                Expr::Cast(_, a) if func.elem(a) == Elem::I32 => {
                    of(a).map(|a| Fixed { minus_zero: false, ..a })
                }
                Expr::Unary(UnOp::Neg, a) => {
                    Fixed::apply(BinOp::Mul, of(a)?, Fixed::constant(Scalar::i32(-1))?)
                }
                Expr::Binary(op @ (BinOp::Add | BinOp::Sub | BinOp::Mul), a, b) => {
                    Fixed::apply(op, of(a)?, of(b)?)
                }
                Expr::Fma(a, b, c) => {
                    Fixed::apply(BinOp::Add, Fixed::apply(BinOp::Mul, of(a)?, of(b)?)?, of(c)?)
                }
                _ => None,
            };
            all.push(fixed());
        }
        all
    }
}

fn widen(r: &mut Rewriter, integer: ExprId, fixed: Fixed, elem: Elem) -> ExprId {
    let value = r.add(Expr::Cast(elem, integer));
    let unit = r.float(elem, 1.0 / f64::from(1 << fixed.places));
    if fixed.places == 0 { value } else { r.binary(BinOp::Mul, value, unit) }
}

impl Exact<'_> {
    fn rule(&self, r: &mut Rewriter, from: &mut Import, e: ExprId) -> Option<ExprId> {
        let (fixed, elem) = (self.fixed[e.index()]?, from.func.elem(e));
        match fixed.narrow(elem) {
            Some(_) if fixed.ops < FEWEST_OPS && from.load(e).is_none() => None,
            Some(narrow) => {
                let integer = self.integer(r, from, e);
                let integer = r.add(Expr::Cast(narrow, integer));
                Some(widen(r, integer, fixed, elem))
            }
            None if elem == Elem::F32 && !fixed.minus_zero && fixed.ops <= MOST_REGROUPED => {
                self.regroup(r, from, e)
            }
            None => None,
        }
    }

    /// A sum that is too wide for 16 bits, as one multiply and add for each distinct narrow term.
    fn regroup(&self, r: &mut Rewriter, from: &mut Import, e: ExprId) -> Option<ExprId> {
        let func = from.func;
        let constant = |e: ExprId| func.as_const(e).and_then(Scalar::as_float);
        let scaled = |a: ExprId, b: ExprId| constant(b).map(|by| (a, by)).or(constant(a).map(|by| (b, by)));
        let (mut pending, mut terms) = (vec![(e, 1.0)], IndexMap::<ExprId, f64>::new());
        while let Some((e, by)) = pending.pop() {
            let fixed = self.fixed[e.index()]?;
            match func[e] {
                _ if fixed.narrow(Elem::F32).is_some() && !(1..FEWEST_OPS).contains(&fixed.ops) => {
                    *terms.entry(e).or_default() += by / f64::from(1 << fixed.places);
                }
                Expr::Unary(_, a) => pending.push((a, -by)),
                Expr::Binary(BinOp::Add, a, b) => pending.extend([(a, by), (b, by)]),
                Expr::Binary(BinOp::Sub, a, b) => pending.extend([(a, by), (b, -by)]),
                Expr::Binary(_, a, b) => pending.push(scaled(a, b).map(|(a, factor)| (a, by * factor))?),
                Expr::Fma(a, b, c) => {
                    pending.extend([scaled(a, b).map(|(a, factor)| (a, by * factor))?, (c, by)])
                }
                _ => return None,
            }
        }
        // A first term with a positive factor keeps a sum of zeros from being -0.0.
        terms.sort_by(|_, a, _, b| b.total_cmp(a));
        let reach = |(e, by): (&ExprId, &f64)| {
            self.fixed[e.index()].map_or(0.0, |f| by.abs() * f.limits.max.max(-f.limits.min).max(1) as f64)
        };
        let widest = terms.iter().map(reach).sum::<f64>() * f64::from(1 << self.fixed[e.index()]?.places);
        if terms.len() > MOST_TERMS || widest > EXACT as f64 || *terms.first()?.1 <= 0.0 {
            return None;
        }
        terms.into_iter().try_fold(None, |sum, (e, by)| {
            let (integer, by) = (self.integer(r, from, e), r.float(Elem::F32, by));
            let integer = r.add(Expr::Cast(self.fixed[e.index()]?.narrow(Elem::F32)?, integer));
            let term = r.add(Expr::Cast(Elem::F32, integer));
            Some(Some(match sum {
                Some(sum) if self.narrowed.fuses => r.add(Expr::Fma(term, by, sum)),
                _ => {
                    let product = r.binary(BinOp::Mul, term, by);
                    sum.map_or(product, |sum| r.binary(BinOp::Add, sum, product))
                }
            }))
        })?
    }

    /// The integer of `e`, modulo 2^16.
    fn integer(&self, r: &mut Rewriter, from: &mut Import, e: ExprId) -> ExprId {
        if let Some(&known) = self.integers.borrow().get(&e) {
            return known;
        }
        let fixed = |e: ExprId| self.fixed[e.index()].expect("the operands of an exact expression are exact");
        let places = fixed(e).places;
        let scale =
            |r: &mut Rewriter, integer: ExprId, own: u32| r.with(BinOp::Mul, integer, 1 << (places - own));
        let integer = deep(|| match from.func[e] {
            Expr::Const(_) => r.constant(Scalar::int(Elem::I16, fixed(e).limits.min)),
            Expr::Load { arg, mode, ref index } => {
                let index = r.copy_each(from, index);
                let loaded = r.load(self.narrowed.twins[&from.inputs[arg as usize]].0, mode, &index);
                r.add(Expr::Cast(Elem::I16, loaded))
            }
            Expr::Cast(_, a) if from.func.elem(a) == Elem::I32 => self.integer(r, from, a),
            Expr::Cast(_, a) => {
                let a = r.copy(from, a);
                r.add(Expr::Cast(Elem::I16, a))
            }
            Expr::Unary(op, a) => {
                let a = self.integer(r, from, a);
                r.add(Expr::Unary(op, a))
            }
            Expr::Binary(op, a, b) => {
                let [x, y] = [a, b].map(|e| self.integer(r, from, e));
                let [x, y] = if op == BinOp::Mul {
                    [x, y]
                } else {
                    [scale(r, x, fixed(a).places), scale(r, y, fixed(b).places)]
                };
                r.binary(op, x, y)
            }
            Expr::Fma(a, b, c) => {
                let [x, y, z] = [a, b, c].map(|e| self.integer(r, from, e));
                let product = r.binary(BinOp::Mul, x, y);
                let (product, z) =
                    (scale(r, product, fixed(a).places + fixed(b).places), scale(r, z, fixed(c).places));
                r.binary(BinOp::Add, z, product)
            }
            _ => unreachable!("no other operation is exact"),
        });
        self.integers.borrow_mut().insert(e, integer);
        integer
    }
}
