//! How a function's values change from lane to lane, and where its boundary tests are settled.

use cranelift_entity::EntityRef;
use tegula_ir::bounds::Limits;
use tegula_ir::expr::{Expr, ExprId, Func, VarId};
use tegula_ir::scalar::{BinOp, Elem, UnOp};
use tegula_ir::size::Dims;

use super::{Affine, FreeVars, bound_vars, in_subscripts};

/// `slope * var + rest >= 0`, where `rest` uses no variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub var: VarId,
    pub slope: i64,
    pub rest: Affine,
}

/// A function seen with one variable running across the lanes of a vector.
///
/// The *interior* is the part of the function's box in which every condition holds. There each clamp of
/// a subscript, and each test of one against an edge, has a known outcome.
pub struct Lanes {
    /// Whether each variable may differ between lanes.
    vars: Vec<bool>,
    /// What each expression equals in the interior.
    alias: Vec<ExprId>,
    truth: Vec<Option<bool>>,
    slope: Vec<Option<i64>>,
    pub conditions: Vec<Condition>,
}

/// The function to analyse.
#[derive(Clone, Copy)]
struct Subject<'a> {
    func: &'a Func,
    free: &'a FreeVars,
    limits: &'a [Limits],
    dims: &'a Dims,
    step: i64,
}

impl Lanes {
    /// `along` differ between lanes, and the first of them by `step` from each to the next. The interior
    /// is cut along each variable of `middles`, to a range around the value given.
    pub fn of(
        func: &Func,
        free: &FreeVars,
        limits: &[Limits],
        dims: &Dims,
        (along, step): (&[VarId], i64),
        middles: &[(VarId, i64)],
    ) -> Lanes {
        let mut vars = vec![false; func.var_count()];
        along.iter().for_each(|var| vars[var.index()] = true);
        for (e, expr) in func.iter().rev() {
            let varies = |e: ExprId| free.get(e).iter().any(|var| vars[var.index()]);
            if varies(e) {
                // A counter that starts alike in all lanes stays so, and lanes that end early are masked.
                let mut alike = Vec::new();
                for binder in expr.binders() {
                    let late = |var: &VarId| {
                        vars[var.index()] || bound_vars(expr).contains(var) && !alike.contains(var)
                    };
                    if !free.get(binder.start).iter().any(late) {
                        alike.push(binder.var);
                    }
                }
                bound_vars(expr).iter().for_each(|var| vars[var.index()] = !alike.contains(var));
            }
        }
        let mut lanes =
            Lanes { vars, alias: Vec::new(), truth: Vec::new(), slope: Vec::new(), conditions: Vec::new() };
        let subject = Subject { func, free, limits, dims, step };
        let subscripts = in_subscripts(func);
        // Tests that subscripts need make the interior; a second round applies it to those before them.
        for _ in 0..if middles.is_empty() { 1 } else { 2 } {
            (lanes.alias, lanes.truth, lanes.slope) = (Vec::new(), Vec::new(), Vec::new());
            for (e, _) in func.iter() {
                let settled = middles.iter().find_map(|&(var, middle)| {
                    lanes.settle(subject, e, var, subscripts[e.index()].then_some(middle))
                });
                let (alias, truth) = settled.unwrap_or((e, None));
                lanes.alias.push(alias);
                lanes.truth.push(truth);
                let slope =
                    if truth.is_some() { Some(0) } else { lanes.find_slope(subject, e, along.first()) };
                lanes.slope.push(slope);
            }
        }
        lanes
    }

    pub fn var_varies(&self, var: VarId) -> bool {
        self.vars[var.index()]
    }

    /// Whether `e` may differ between lanes anywhere.
    pub fn varies(&self, free: &FreeVars, e: ExprId) -> bool {
        free.get(e).iter().any(|&var| self.var_varies(var))
    }

    pub fn alias(&self, e: ExprId) -> ExprId {
        self.alias[e.index()]
    }

    /// The value of a test in the interior.
    pub fn truth(&self, e: ExprId) -> Option<bool> {
        self.truth[e.index()]
    }

    /// The step from each lane to the next in the interior, if that is a constant.
    pub fn slope(&self, e: ExprId) -> Option<i64> {
        self.slope[e.index()]
    }

    fn find_slope(&self, s: Subject, e: ExprId, var: Option<&VarId>) -> Option<i64> {
        match s.func[e] {
            _ if self.alias(e) != e => self.slope(self.alias(e)),
            _ if !self.varies(s.free, e) => Some(0),
            Expr::Var(own) => (Some(&own) == var).then_some(s.step),
            Expr::Load { .. } | Expr::Reduce { .. } | Expr::Loop(_) => None,
            ref expr if s.step > 1 && expr.operands().iter().all(|&a| self.slope(a) == Some(0)) => Some(0),
            _ if s.func.elem(e) != Elem::I32 || s.limits[e.index()] == Limits::of(Elem::I32) => None,
            Expr::Unary(UnOp::Neg, a) => Some(-self.slope(a)?),
            Expr::Binary(BinOp::Add, a, b) => self.slope(a)?.checked_add(self.slope(b)?),
            Expr::Binary(BinOp::Sub, a, b) => self.slope(a)?.checked_sub(self.slope(b)?),
            Expr::Binary(BinOp::Mul, a, b) => self.slope(a)?.checked_mul(s.func.as_int(b)?),
            Expr::Binary(op @ (BinOp::Div | BinOp::Rem), a, b) if s.step > 1 => {
                let (slope, by) = (self.slope(a)?, s.func.as_int(b).filter(|&by| by > 0)?);
                (slope % by == 0).then_some(if op == BinOp::Div { slope / by } else { 0 })
            }
            _ => None,
        }
    }

    /// What `e` is in the interior, which may shrink to settle it if there is a `middle` to keep.
    fn settle(
        &mut self,
        s: Subject,
        e: ExprId,
        var: VarId,
        middle: Option<i64>,
    ) -> Option<(ExprId, Option<bool>)> {
        let same = |lanes: &Lanes, other: ExprId| Some((lanes.alias(other), lanes.truth(other)));
        match s.func[e] {
            _ if !s.free.has(e, var) => None,
            Expr::Select(c, a, b) => same(self, if self.truth(c)? { a } else { b }),
            Expr::Unary(UnOp::Not, a) => Some((e, Some(!self.truth(a)?))),
            Expr::Binary(op @ (BinOp::And | BinOp::Or), a, b) => {
                let (known, other) = if self.truth(a).is_some() { (a, b) } else { (b, a) };
                same(self, if self.truth(known)? == (op == BinOp::And) { other } else { known })
            }
            Expr::Binary(op @ (BinOp::Min | BinOp::Max | BinOp::Lt | BinOp::Le), a, b)
                if s.func.elem(a) == Elem::I32 =>
            {
                let alias = |e| self.alias(e);
                let limits = |e: ExprId| s.limits[e.index()];
                let sum = |parts: &[(ExprId, i64)]| Affine::sum(s.func, parts, &alias);
                let (mut below, mut above) = (sum(&[(b, 1), (a, -1)]), sum(&[(a, 1), (b, -1)]));
                let small =
                    |form: &Affine| Limits { min: -(1 << 30), max: 1 << 30 }.contains(form.limits(limits));
                if !small(&sum(&[(a, 1)])) || !small(&sum(&[(b, 1)])) {
                    return None;
                }
                below.constant -= i64::from(op == BinOp::Lt);
                above.constant -= i64::from(op == BinOp::Le);
                let is_below = if self.require(s, below, var, middle) {
                    true
                } else if self.require(s, above, var, middle) {
                    false
                } else {
                    return None;
                };
                match op {
                    BinOp::Lt | BinOp::Le => Some((e, Some(is_below))),
                    _ => same(self, if is_below == (op == BinOp::Min) { a } else { b }),
                }
            }
            _ => None,
        }
    }

    /// Whether `form >= 0` holds in the interior, or can be made to while that keeps `middle`.
    fn require(&mut self, s: Subject, mut form: Affine, var: VarId, middle: Option<i64>) -> bool {
        let own = form.take(|e, _| s.func[e] == Expr::Var(var) || quotient(s.func, e, var).is_some());
        let moving = form.take(|e, _| !s.free.get(e).is_empty());
        let [(own, slope)] = own.terms[..] else { return false };
        let is_phase = |e: ExprId| matches!(s.func[e], Expr::Binary(BinOp::Rem, ..));
        if moving.terms.iter().any(|&(e, _)| self.varies(s.free, e) && !is_phase(e)) {
            return false;
        }
        form.constant += moving.limits(|e| s.limits[e.index()]).min;
        if let Some((shift, by)) = quotient(s.func, own, var) {
            if slope.abs() != 1 {
                return false;
            }
            form.terms.iter_mut().for_each(|term| term.1 *= by);
            form.constant = form.constant * by + if slope > 0 { shift } else { by - 1 - shift };
        }
        let known = self
            .conditions
            .iter()
            .position(|c| (c.var, c.slope) == (var, slope) && c.rest.terms == form.terms);
        if known.is_some_and(|at| self.conditions[at].rest.constant <= form.constant) {
            return true;
        }
        let typical = form.limits(|e| match s.func[e] {
            Expr::Dim(dim) => Limits::exactly(s.dims[dim].max),
            _ => Limits::exactly(0),
        });
        if middle.is_none_or(|middle| slope * middle + typical.min < 0) {
            return false;
        }
        match known {
            Some(at) => self.conditions[at].rest = form,
            None => self.conditions.push(Condition { var, slope, rest: form }),
        }
        true
    }
}

/// The `shift` and `by` of `(var + shift) / by`, if `e` is that and both are small.
fn quotient(func: &Func, e: ExprId, var: VarId) -> Option<(i64, i64)> {
    let Expr::Binary(BinOp::Div, a, b) = func[e] else { return None };
    let (form, by) = (Affine::of(func, a), func.as_int(b).filter(|by| (2..=1024).contains(by))?);
    let is_own = matches!(form.terms[..], [(term, 1)] if func[term] == Expr::Var(var));
    (is_own && form.constant.abs() <= 1024).then_some((form.constant, by))
}
