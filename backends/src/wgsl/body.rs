//! A stage's expressions as statements, each in the outermost loop that binds all of its variables.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use tegula_ir::analysis::FreeVars;
use tegula_ir::expr::{Expr, ExprId, VarId};
use tegula_ir::gpu::{Place, Position, Stage};
use tegula_ir::rewrite::deep;
use tegula_ir::scalar::{BinOp, Scalar};
use tegula_ir::size::Size;

use super::ops;
use super::writer::Writer;

/// A block that binds variables.
#[derive(Default)]
struct Level {
    /// How many of the writer's blocks are open in it.
    depth: usize,
    vars: FxHashMap<VarId, String>,
    /// The name of each value that it holds. A loop has one for each of its carried values.
    known: FxHashMap<ExprId, Vec<String>>,
}

/// One element of a stage being written. Nothing moves out of the block in which it starts.
pub struct Body<'w, 'a> {
    pub w: &'w mut Writer<'a>,
    pub stage: &'a Stage,
    free: FreeVars,
    levels: Vec<Level>,
    /// The element's row-major position, if that is at hand.
    pub position: Option<String>,
}

impl<'w, 'a> Body<'w, 'a> {
    /// Starts in the writer's innermost block, where these axes have these names.
    pub fn new(
        w: &'w mut Writer<'a>,
        stage: &'a Stage,
        axes: impl IntoIterator<Item = (usize, String)>,
    ) -> Self {
        let mut body = Body { w, stage, free: FreeVars::of(&stage.func), levels: Vec::new(), position: None };
        body.enter(axes.into_iter().map(|(axis, name)| (VarId::axis(axis), name)));
        body
    }

    /// Binds variables in the block that was just opened.
    pub fn enter(&mut self, vars: impl IntoIterator<Item = (VarId, String)>) {
        let (depth, vars) = (self.w.blocks.len(), vars.into_iter().collect());
        self.levels.push(Level { depth, vars, ..Level::default() });
    }

    /// Closes the block that was last entered.
    pub fn leave(&mut self) {
        self.levels.pop();
        self.w.close();
    }

    /// Gives the names of an expression that uses only axes, and that the caller has written.
    pub fn provide(&mut self, e: ExprId, names: Vec<String>) {
        self.levels[0].known.insert(e, names);
    }

    /// The value of `e`, as a name or a literal.
    pub fn value(&mut self, e: ExprId) -> String {
        match self.stage.func[e] {
            Expr::Const(value) => ops::literal(value),
            Expr::Dim(dim) => self.w.dim(dim),
            Expr::Var(var) => self.levels[self.level_of(var)].vars[&var].clone(),
            Expr::Pick(of, n) => self.values(of).swap_remove(n as usize),
            _ => self.values(e).swap_remove(0),
        }
    }

    fn level_of(&self, var: VarId) -> usize {
        self.levels.iter().rposition(|level| level.vars.contains_key(&var)).expect("a variable is bound")
    }

    fn values(&mut self, e: ExprId) -> Vec<String> {
        let home = self.free.get(e).iter().map(|&var| self.level_of(var)).max().unwrap_or(0);
        if let Some(names) = self.levels[home].known.get(&e) {
            return names.clone();
        }
        let inner = (self.levels.split_off(home + 1), self.w.blocks.split_off(self.levels[home].depth));
        let names = deep(|| match self.stage.func[e] {
            Expr::Reduce { .. } | Expr::Loop(_) => self.repeat(e),
            _ => {
                let text = self.operation(e);
                vec![self.w.define("t", text)]
            }
        });
        self.levels[home].known.insert(e, names.clone());
        self.levels.extend(inner.0);
        self.w.blocks.extend(inner.1);
        names
    }

    fn operation(&mut self, e: ExprId) -> String {
        let func = &self.stage.func;
        match func[e] {
            Expr::Load { arg, .. } => self.load(e, arg),
            Expr::Unary(op, a) => ops::unary(op, func.elem(a), &self.value(a)),
            Expr::Binary(op, a, b) => {
                let (elem, first) = (func.elem(a), self.value(a));
                let is_natural = self.stage.limits[a.index()].min >= 0;
                let by = func.as_int(b).filter(|&by| by > 0);
                by.and_then(|by| ops::by_constant(op, elem, &first, is_natural, by))
                    .unwrap_or_else(|| ops::binary(op, elem, &first, &self.value(b)))
            }
            Expr::Fma(a, b, c) if func.as_const(c) == Some(Scalar::f32(-0.0)) => {
                ops::binary(BinOp::Mul, func.elem(a), &self.value(a), &self.value(b))
            }
            Expr::Fma(a, b, c) => format!("fma({}, {}, {})", self.value(a), self.value(b), self.value(c)),
            Expr::Select(c, a, b) => {
                let [c, a, b] = [c, a, b].map(|e| self.value(e));
                format!("select({b}, {a}, {c})")
            }
            Expr::Cast(to, a) => ops::cast(func.elem(a), to, &self.value(a)),
            _ => unreachable!("leaves and loops are written apart"),
        }
    }

    /// The position in its slot of the element that the load `e` reads.
    pub fn locate(&mut self, e: ExprId) -> String {
        let func = &self.stage.func;
        let Expr::Load { arg, index, .. } = &func[e] else { unreachable!("only a load has a position") };
        let slot = &self.w.kernel.slots[*arg as usize];
        let is_own = |(axis, &e): (usize, &ExprId)| {
            func[e] == Expr::Var(VarId::axis(axis)) || slot.ty.shape[axis].as_const() == Some(1)
        };
        if let Some(position) = &self.position
            && slot.place == Place::Arg
            && slot.ty.shape == self.stage.extents
            && index.iter().enumerate().all(is_own)
        {
            return position.clone();
        }
        if slot.place == Place::Workgroup {
            let subscripts = index.iter().zip(&slot.ty.shape).map(|(&e, extent)| self.subscript(e, extent));
            let subscripts: Vec<String> = subscripts.collect();
            return self.w.locate(*arg, &subscripts);
        }
        let Position { leading, offset, .. } = Position::of(func, index, &slot.ty.shape);
        let mut terms = Vec::new();
        for (axis, &e) in index.iter().enumerate().take(leading) {
            let (subscript, stride) = (self.value(e), self.w.volume(&slot.ty.shape[axis + 1..]));
            terms.push(format!("{subscript} * {stride}"));
        }
        for &(e, k) in offset.terms.iter().rev() {
            let value = self.value(e);
            terms.push(if k == 1 { value } else { format!("{value} * {k}") });
        }
        match offset.constant {
            constant if terms.is_empty() => terms.push(constant.max(0).to_string()),
            0 => {}
            constant => terms.push(constant.to_string()),
        }
        self.w.define("at", terms.join(" + "))
    }

    /// A constant subscript can be out of range in a loop that never runs, and WGSL would reject it.
    fn subscript(&mut self, e: ExprId, extent: &Size) -> String {
        match self.stage.func.as_int(e) {
            Some(at) => at.min(self.w.dims.upper(extent) - 1).max(0).to_string(),
            None => self.value(e),
        }
    }

    fn load(&mut self, e: ExprId, slot: u32) -> String {
        let at = self.locate(e);
        let (element, slot) = (self.w.load(slot, &at), &self.w.kernel.slots[slot as usize]);
        if !slot.or_zero {
            return element;
        }
        let zero = ops::literal(Scalar::zero(slot.ty.elem));
        format!("select({element}, {zero}, {} == 0)", self.w.volume(&slot.ty.shape))
    }
}
