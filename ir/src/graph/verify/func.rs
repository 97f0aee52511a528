//! Checks the types and the scopes of a node's expressions.

use cranelift_entity::EntityRef;
use smallvec::SmallVec;

use super::{Checked, Verifier};
use crate::expr::{Carried, Expr, ExprId, Func, VarId};
use crate::graph::Node;
use crate::scalar::{Elem, Reducer};

/// For each expression, the variables that it uses and does not bind. A loop's counter stands for the
/// values that the loop carries, which have the same scope and may be many.
pub type Free = Vec<SmallVec<[VarId; 4]>>;

impl Verifier<'_> {
    /// Checks what `roots` and a scan's `carried` values need, in a function of `axes` axes.
    pub(super) fn func(
        &self,
        node: &Node,
        func: &Func,
        axes: usize,
        roots: &[ExprId],
        carried: &[Carried],
    ) -> Checked<Free> {
        let roots: Vec<_> = roots.iter().copied().chain(carried.iter().map(|c| c.init)).collect();
        ensure!(roots.iter().all(|e| e.index() < func.len()), "a result does not exist");
        ensure!(
            func.iter().all(|(e, expr)| expr.operands().iter().all(|&a| a < e)),
            "an operand comes after its user"
        );
        ensure!(axes <= func.var_count(), "an axis has no variable");
        ensure!((0..axes).all(|axis| func.var_elem(VarId::axis(axis)) == Elem::I32), "an axis is not an i32");
        ensure!(carried.iter().all(|c| carries(func, c)), "a carried value changes its type");

        let mut is_bound: Vec<_> = (0..func.var_count()).map(|var| var < axes).collect();
        let mut bind = |var: VarId| -> Checked {
            ensure!(!std::mem::replace(&mut is_bound[var.index()], true), "{var} is bound twice");
            Ok(())
        };
        carried.iter().try_for_each(|c| bind(c.var))?;
        let live = func.reachable(roots.iter().copied());
        let mut scope_of: Vec<VarId> = (0..func.var_count()).map(VarId::new).collect();
        for (e, expr) in func.iter() {
            if let (Expr::Loop(repeat), true) = (expr, live[e.index()]) {
                repeat.carried.iter().try_for_each(|c| bind(c.var))?;
                repeat.carried.iter().for_each(|c| scope_of[c.var.index()] = repeat.counter.var);
            }
        }
        let mut free: Free = vec![SmallVec::new(); func.len()];
        for (e, expr) in func.iter().filter(|(e, _)| live[e.index()]) {
            ensure!(
                self.elem(node, func, expr) == Some(func.elem(e)),
                "{e} = {expr:?} is not a valid {}",
                func.elem(e)
            );
            let mut vars = SmallVec::<[VarId; 4]>::new();
            let mut inside = Vec::new();
            let mut uses = |a: ExprId, inside: &[VarId]| {
                vars.extend(free[a.index()].iter().copied().filter(|var| !inside.contains(var)))
            };
            for binder in expr.binders() {
                uses(binder.start, &inside);
                uses(binder.end, &inside);
                inside.push(binder.var);
            }
            match expr {
                Expr::Var(var) => vars.push(scope_of[var.index()]),
                Expr::Reduce { term, .. } => uses(*term, &inside),
                Expr::Loop(repeat) => {
                    repeat.carried.iter().for_each(|c| uses(c.init, &[]));
                    repeat.carried.iter().for_each(|c| uses(c.next, &inside));
                    uses(repeat.proceed, &inside);
                }
                _ => expr.operands().into_iter().for_each(|a| uses(a, &[])),
            }
            inside.into_iter().try_for_each(&mut bind)?;
            vars.sort_unstable();
            vars.dedup();
            free[e.index()] = vars;
        }
        for root in roots {
            ensure!(!matches!(func[root], Expr::Loop(_)), "a loop is a result");
            for &var in &free[root.index()] {
                ensure!(
                    var.index() < axes || carried.iter().any(|c| c.var == var),
                    "{var} is used outside its scope"
                );
            }
        }
        Ok(free)
    }

    /// The type of an expression whose operands suit it.
    fn elem(&self, node: &Node, func: &Func, expr: &Expr) -> Option<Elem> {
        let of = |e: ExprId| func.elem(e);
        let is_loop = |e: &ExprId| matches!(func[*e], Expr::Loop(_));
        let counts =
            expr.binders().iter().all(|b| [func.var_elem(b.var), of(b.start), of(b.end)] == [Elem::I32; 3]);
        let (elem, is_valid) = match *expr {
            Expr::Const(value) => {
                (value.elem, value.bits == crate::tensor::Tensor::scalar(value).get(0).bits)
            }
            Expr::Dim(_) => (Elem::I32, self.is_run),
            Expr::Var(var) => (func.var_elem(var), true),
            Expr::Load { arg, mode, ref index } => {
                let input = &self.graph.values[*node.inputs.get(arg as usize)?];
                let fits = index.len() == input.ty.shape.len() && index.iter().all(|&e| of(e).is_int());
                (input.ty.elem, fits && (mode.is_none() || input.unbounded == 0))
            }
            Expr::Unary(op, a) => (op.result(of(a)), op.accepts(of(a))),
            Expr::Binary(op, a, b) => (op.result(of(a)), op.accepts(of(a)) && of(a) == of(b)),
            Expr::Fma(a, b, c) => (of(a), of(a).is_float() && of(a) == of(b) && of(a) == of(c)),
            Expr::Select(c, a, b) => (of(a), of(c) == Elem::Bool && of(a) == of(b)),
            Expr::Cast(to, _) => (to, true),
            Expr::Reduce { op, ref binders, term } => {
                let most = if matches!(op, Reducer::ArgMax | Reducer::ArgMin) { 1 } else { usize::MAX };
                (op.result(of(term)), op.accepts(of(term)) && (1..=most).contains(&binders.len()))
            }
            Expr::Loop(ref l) => {
                (Elem::Bool, of(l.proceed) == Elem::Bool && l.carried.iter().all(|c| carries(func, c)))
            }
            Expr::Pick(from, n) => {
                let Expr::Loop(repeat) = &func[from] else { return None };
                return Some(func.var_elem(repeat.carried.get(n as usize)?.var));
            }
        };
        (is_valid && counts && !expr.operands().iter().any(is_loop)).then_some(elem)
    }
}

fn carries(func: &Func, carried: &Carried) -> bool {
    [carried.init, carried.next].iter().all(|&e| func.elem(e) == func.var_elem(carried.var))
}
