//! Scans.

use tegula_ir::expr::{Binder, Carried, Expr, ExprId, Loop, VarId};
use tegula_ir::graph::{self, Op, Span};
use tegula_ir::scalar::{BinOp, Elem, Scalar};
use tegula_ir::size::Size;

use super::builder::Stored;
use super::draft::batch_axes;
use super::operand::{Operand, Origin, Val};
use super::scope::Binding;
use super::{Elaborator, Fallible, counted};
use crate::Diagnostic;
use crate::syntax::ast::Scan;

/// A scan in the draft.
pub struct Steps {
    pub axis: usize,
    reverse: bool,
    carried: Vec<Carried>,
}

impl Elaborator<'_> {
    /// The scan of a `let` with these axes and `count` names, whose declared element type is `elem`.
    pub(super) fn scan(
        &mut self,
        scan: &Scan,
        axes: &[VarId],
        count: usize,
        elem: Option<Elem>,
        span: Span,
    ) -> Fallible<Steps> {
        let is_stepped = |axis: &VarId| self.draft.binders[axis].name.symbol == scan.binder.symbol;
        let Some(axis) = axes.iter().position(is_stepped) else {
            return self.error(
                scan.binder.span,
                format!("`{}` is not a binder of this `let`", &self.ast[scan.binder]),
            );
        };
        if scan.starts.len() != count {
            let (accumulators, names) = (counted(scan.starts.len(), "accumulator"), counted(count, "name"));
            let error =
                Diagnostic::error(span, format!("this scan has {accumulators}, but its `let` has {names}"));
            return self.fail(error.hint("each accumulator gets a tensor, as in `let (a, _b)[i] = ...`"));
        }
        self.distinct(scan.starts.iter().map(|start| start.0))?;
        let mut starts = self.within(self.nested(), |this| {
            this.bind(scan.binder, Binding::Scanned);
            this.all(&scan.starts, |this, &(_, start)| match elem {
                Some(elem) => this.typed(start, elem).map(Operand::Typed),
                None => this.operand(start),
            })
        })?;
        while self.type_some_starts(scan, &mut starts)? {}

        let (vars, steps) = self.step(scan, &starts)?;
        let step_span = self.ast[scan.step].span;
        let carried = self.all(starts.into_iter().zip(vars).zip(steps), |this, ((start, var), step)| {
            let start = this.settle(start, None)?;
            let next = this.expect(step, this.elem(&start), step_span)?;
            Ok(Carried { var, init: start.term, next: next.term })
        })?;
        Ok(Steps { axis, reverse: scan.reverse, carried })
    }

    /// The step, and a variable for each accumulator that has a type.
    fn step(&mut self, scan: &Scan, starts: &[Operand]) -> Fallible<(Vec<VarId>, Vec<Operand>)> {
        self.within(self.nested(), |this| {
            let mut vars = Vec::new();
            for (&(name, _), start) in scan.starts.iter().zip(starts) {
                let binding = match start {
                    &Operand::Untyped { is_float, .. } => Binding::Accumulator { is_float },
                    Operand::Typed(start) => {
                        let elem = this.elem(start);
                        vars.push(this.draft.func.var(elem));
                        Binding::Element {
                            val: Val::scalar(this.draft.var(vars[vars.len() - 1]), Origin::DATA),
                            mutable: false,
                        }
                    }
                };
                this.bind(name, binding);
            }
            let steps = this.operands(scan.step)?;
            if steps.len() != starts.len() {
                let (expected, found) = (counted(starts.len(), "value"), steps.len());
                return this.error(
                    this.ast[scan.step].span,
                    format!("expected {expected}, one for each accumulator, found {found}"),
                );
            }
            Ok((vars, steps.into_vec()))
        })
    }

    /// Tries the step to find the types of starts that are literals. False if all have one already.
    fn type_some_starts(&mut self, scan: &Scan, starts: &mut [Operand]) -> Fallible<bool> {
        let open: Vec<usize> =
            (0..starts.len()).filter(|&at| matches!(starts[at], Operand::Untyped { .. })).collect();
        if open.is_empty() {
            return Ok(false);
        }
        let obligations = self.draft.obligations.len();
        let (_, steps) = self.step(scan, starts)?;
        self.draft.obligations.truncate(obligations);

        let with = |find: &dyn Fn(usize) -> Option<Elem>| {
            Some(open.iter().filter_map(|&at| Some((at, find(at)?))).collect::<Vec<_>>())
                .filter(|found| !found.is_empty())
        };
        let is_float = |at: usize| starts[at].is_untyped_float() || steps[at].is_untyped_float();
        let found = with(&|at| self.given_elem([&steps[at]]))
            .or_else(|| with(&|at| is_float(at).then_some(Elem::F32)))
            .or_else(|| with(&|_| Some(Elem::I32)));
        for (at, elem) in found.into_iter().flatten() {
            starts[at] = Operand::Typed(self.settle(starts[at].clone(), Some(elem))?);
        }
        Ok(true)
    }

    pub(super) fn scan_node(
        &mut self,
        axes: &[VarId],
        shape: &[Size],
        steps: Steps,
    ) -> Fallible<Vec<Stored>> {
        let mut roots = Vec::new();
        for carried in &steps.carried {
            roots.extend([self.draft.var(carried.var), carried.init, carried.next]);
        }
        let batch = self.draft.batch(&roots);
        let nexts: Vec<ExprId> = steps.carried.iter().map(|carried| carried.next).collect();
        let outputs = self.outputs(batch, shape, &nexts)?;
        let axes: Vec<VarId> = batch_axes(batch).chain(axes.iter().copied()).collect();
        let cut = self.draft.cut(&self.builder.graph, &axes, None, &roots);
        let carried = cut.roots.chunks(3).map(|roots| match cut.func[roots[0]] {
            Expr::Var(var) => Carried { var, init: roots[1], next: roots[2] },
            _ => unreachable!("a variable is cut as a variable"),
        });
        let (carried, axis) = (carried.collect(), steps.axis + batch.count_ones() as usize);
        let scan = graph::Scan { func: cut.func, axis, reverse: steps.reverse, carried };
        self.node(Op::Scan(scan), cut.inputs, outputs.clone(), self.draft.span);
        Ok(outputs.into_iter().map(|id| Stored { id, batch }).collect())
    }

    /// The elements of a scan at `position`, each as a loop of the steps up to it. A scan with an
    /// unbounded axis needs this, as only a map can be computed where it is read.
    pub(super) fn scan_as_loop(
        &mut self,
        stepped: VarId,
        position: VarId,
        extent: &Size,
        steps: &Steps,
    ) -> Vec<ExprId> {
        let var = self.draft.func.var(Elem::I32);
        let (mut at, mut last) = (self.draft.var(var), self.draft.var(position));
        if steps.reverse {
            let top = self.draft.func.size(&(extent.clone() + -1));
            (at, last) = (self.binary_term(BinOp::Sub, top, at), self.binary_term(BinOp::Sub, top, last));
        }
        self.draft.stand_ins.insert(stepped, at);
        let func = &mut self.draft.func;
        let (start, one, proceed) = (func.int(0), func.int(1), func.add(Expr::Const(Scalar::bool(true))));
        let counter = Binder { var, start, end: func.add(Expr::Binary(BinOp::Add, last, one)) };
        let rounds =
            func.add(Expr::Loop(Box::new(Loop { counter, carried: steps.carried.clone(), proceed })));
        (0..steps.carried.len() as u32).map(|at| func.add(Expr::Pick(rounds, at))).collect()
    }
}
