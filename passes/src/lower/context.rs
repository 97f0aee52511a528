//! What is known while one strip is being written.

use std::rc::Rc;

use cranelift_entity::EntityRef;
use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tegula_ir::bounds::Limits;
use tegula_ir::expr::{ExprId, Func, VarId};
use tegula_ir::kernel::{Kernel, Stage};
use tegula_ir::size::{Dims, Size};
use tegula_ir::strip::{Builder, Compare, Lane, Op, Reg, Type, WordOp};
use tegula_ir::target::Isa;

use super::linear::Linear;
use crate::analysis::{self, FreeVars, Lanes};

/// The slots whose addresses a stage's strip takes, in order.
pub fn slots(stage: &Stage) -> IndexSet<u32> {
    let loaded = analysis::loads(&stage.func).map(|load| load.1 as u32);
    loaded.chain(stage.results.iter().copied()).chain(stage.prefetch.iter().map(|fetch| fetch.0)).collect()
}

#[derive(Clone)]
pub enum Value {
    Index(Linear),
    Vector(Reg),
}

/// How the lanes are used at this point of the strip.
#[derive(Clone)]
pub struct Frame {
    pub view: Rc<Lanes>,
    /// The lanes of a value that varies. Any other has one.
    pub lanes: u16,
    /// How many lanes hold elements, if not all.
    pub count: Option<Reg>,
    /// Inside a loop whose range differs from lane to lane, those that are in it. One always is.
    pub active: Option<Reg>,
    /// The rows that are being computed together.
    pub rows: std::ops::Range<usize>,
}

/// What has been computed inside one loop or branch, by expression and row.
#[derive(Default)]
pub struct Scope {
    pub vectors: FxHashMap<(ExprId, usize), SmallVec<[Reg; 1]>>,
    pub indices: FxHashMap<(ExprId, usize), Option<Linear>>,
}

pub struct Context<'k> {
    pub b: Builder,
    pub kernel: &'k Kernel,
    pub stage: &'k Stage,
    pub func: &'k Func,
    pub dims: &'k Dims,
    pub free: FreeVars,
    pub plain: Vec<bool>,
    pub sizes: Reg,
    pub bases: FxHashMap<u32, Reg>,
    /// For each slot that the stage prefetches, its base moved on to the next tile.
    pub fetched: Vec<Reg>,
    /// The box on each axis, its end excluded. It is not empty.
    pub ranges: Vec<(Reg, Reg)>,
    pub frame: Frame,
    /// Whether loads are done again rather than shared, as a register tile has no room to keep them.
    pub reloads: bool,
    /// Each variable's value: one for each row, or one for all.
    vars: Vec<Vec<Value>>,
    pub scopes: Vec<Scope>,
}

impl<'k> Context<'k> {
    pub fn new(kernel: &'k Kernel, stage: &'k Stage, dims: &'k Dims, isa: Isa) -> Context<'k> {
        let (mut b, func) = (Builder::new(isa), &stage.func);
        let sizes = b.param();
        let bases = slots(stage).into_iter().map(|slot| (slot, b.param())).collect();
        let fetched = stage.prefetch.iter().map(|_| b.param()).collect();
        let range = |(window, extent): (&Option<_>, &Size)| match window {
            Some(_) => (b.param(), b.param()),
            None => (b.word(0), Linear::size(&mut b, sizes, extent).word(&mut b)),
        };
        let ranges = stage.windows.iter().zip(&stage.extents).map(range).collect();
        let free = FreeVars::of(func);
        let view = Rc::new(Lanes::of(func, &free, &stage.limits, dims, (&[], 1), &[]));
        let frame = Frame { view, lanes: 1, count: None, active: None, rows: 0..1 };
        let (plain, vars, scopes) =
            (analysis::index_like(func), vec![Vec::new(); func.var_count()], vec![Scope::default()]);
        Context {
            b,
            kernel,
            stage,
            func,
            dims,
            free,
            plain,
            sizes,
            bases,
            fetched,
            ranges,
            frame,
            reloads: false,
            vars,
            scopes,
        }
    }

    /// The function with these variables across the lanes. See [`Lanes::of`].
    pub fn view(&self, along: &[VarId], middles: &[(VarId, i64)]) -> Rc<Lanes> {
        Rc::new(Lanes::of(self.func, &self.free, &self.stage.limits, self.dims, (along, 1), middles))
    }

    pub fn limits(&self, e: ExprId) -> Limits {
        self.stage.limits[e.index()]
    }

    pub fn size(&mut self, size: &Size) -> Linear {
        Linear::size(&mut self.b, self.sizes, size)
    }

    pub fn bind(&mut self, var: VarId, value: Value) {
        self.bind_rows(var, vec![value]);
    }

    pub fn bind_rows(&mut self, var: VarId, values: Vec<Value>) {
        self.vars[var.index()] = values;
    }

    pub fn var(&self, var: VarId, row: usize) -> &Value {
        let values = &self.vars[var.index()];
        &values[row.min(values.len() - 1)]
    }

    /// Whether `e` may differ from row to row. A variable that is not bound yet does not count.
    pub fn is_per_row(&self, e: ExprId) -> bool {
        self.free.get(e).iter().any(|var| self.vars[var.index()].len() > 1)
    }

    pub fn key(&self, e: ExprId, row: usize) -> (ExprId, usize) {
        (e, if self.is_per_row(e) { row } else { 0 })
    }

    /// Whether `e` belongs to the lanes, even if there is only one of them just now.
    pub fn is_along(&self, e: ExprId) -> bool {
        self.frame.view.varies(&self.free, e)
    }

    pub fn varies(&self, e: ExprId) -> bool {
        self.frame.lanes > 1 && self.is_along(e)
    }

    /// Runs `body` in another frame, and forgets what it computes.
    pub fn framed<T>(&mut self, frame: Frame, body: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.frame, frame);
        self.scopes.push(Scope::default());
        let result = body(self);
        self.scopes.pop();
        self.frame = outer;
        result
    }

    /// The lanes that hold elements and are active, if not all.
    pub fn mask(&mut self) -> Option<Reg> {
        let ty = Type::Vector(Lane::I32, self.frame.lanes);
        self.frame.active.or_else(|| {
            let (iota, count) = (self.b.op(ty, Op::Iota), self.b.op(ty, Op::Splat(self.frame.count?)));
            Some(self.b.compare(Compare::Lt, iota, count))
        })
    }

    /// The results of `then` if the word `condition` is not 0, and else those of `otherwise`.
    pub fn either(
        &mut self,
        condition: Reg,
        then: impl FnOnce(&mut Self) -> Vec<Reg>,
        otherwise: impl FnOnce(&mut Self) -> Vec<Reg>,
    ) -> Vec<Reg> {
        match self.b.as_const(condition) {
            Some(0) => return self.framed(self.frame.clone(), otherwise),
            Some(_) => return self.framed(self.frame.clone(), then),
            None => {}
        }
        self.b.begin_branch();
        let results = self.framed(self.frame.clone(), then);
        let then = self.b.end_block(&results);
        self.b.begin_branch();
        let results = self.framed(self.frame.clone(), otherwise);
        let otherwise = self.b.end_block(&results);
        self.b.branch(condition, then, otherwise)
    }

    pub fn when(&mut self, condition: Reg, then: impl FnOnce(&mut Self)) {
        let then = |context: &mut Self| {
            then(context);
            Vec::new()
        };
        self.either(condition, then, |_| Vec::new());
    }

    /// A loop that is known to run at least once, and carries `state` through `body`.
    pub fn looped(
        &mut self,
        (start, end): (Reg, Reg),
        step: i64,
        state: Vec<Reg>,
        body: impl FnOnce(&mut Self, Reg, Vec<Reg>) -> Vec<Reg>,
    ) -> Vec<Reg> {
        if self.b.as_const(start).zip(self.b.as_const(end)).is_some_and(|(start, end)| end - start <= step) {
            return self.framed(self.frame.clone(), |context| body(context, start, state));
        }
        let open = self.b.begin_loop(start, end, step as i32, &state, true);
        let next =
            self.framed(self.frame.clone(), |context| body(context, open.counter, open.params.clone()));
        self.b.end_loop(open, &next)
    }

    /// A loop that may not run, in which case nothing that it computes is.
    pub fn guarded(
        &mut self,
        range: (Reg, Reg),
        step: i64,
        state: Vec<Reg>,
        body: impl FnOnce(&mut Self, Reg, Vec<Reg>) -> Vec<Reg>,
    ) -> Vec<Reg> {
        let (runs, unchanged) = (self.b.word_op(WordOp::Lt, range.0, range.1), state.clone());
        self.either(runs, |context| context.looped(range, step, state, body), |_| unchanged)
    }

    /// A loop that runs at least once and carries nothing.
    pub fn each(&mut self, range: (Reg, Reg), step: i64, body: impl FnOnce(&mut Self, Reg)) {
        self.looped(range, step, Vec::new(), |context, counter, state| {
            body(context, counter);
            state
        });
    }
}
