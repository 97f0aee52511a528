//! Proving subscripts in range. A bare binder's extent is known only after its uses, so claims are
//! gathered while a statement is expanded and proved at its end.

use std::collections::BTreeMap;
use std::rc::Rc;

use indexmap::IndexMap;
use tegula_ir::bounds::{Bounds, Interval, Limits};
use tegula_ir::expr::{ExprId, VarId};
use tegula_ir::graph::{Span, ValueId};
use tegula_ir::scalar::Elem;
use tegula_ir::size::{Dims, Size};

use super::builder::Stored;
use super::draft::Draft;
use super::{Elaborator, Fallible};
use crate::syntax::ast::{Ast, Name};
use crate::{Diagnostic, limits};

/// After this many distinct reads, the failure found for their hull stands.
const MAX_EXACT_READS: usize = 50_000;

#[derive(Clone, Copy)]
pub enum Access {
    Read,
    Write,
}

pub enum Claim {
    InRange {
        subscript: ExprId,
        extent: Size,
        tensor: Name,
        access: Access,
    },
    /// The subscript of an unbounded axis is an `i32`, whatever its type.
    FitsI32(ExprId),
    /// A range is no longer than an axis may be.
    Short {
        start: ExprId,
        end: ExprId,
    },
    /// The claims of an unbounded value hold over the range of these subscripts.
    Readable {
        value: ValueId,
        subscripts: Vec<ExprId>,
    },
}

pub struct Obligation {
    claim: Claim,
    /// The innermost binder around it.
    scope: Option<VarId>,
    span: Span,
}

/// An unbounded `let`, whose draft holds the claims that depend on where it is read.
pub struct Unbounded {
    draft: Draft,
    axes: Vec<VarId>,
}

/// A box of an unbounded value that some read needs, and what is known of the dims there.
#[derive(Clone)]
struct Read {
    value: ValueId,
    facts: Vec<Size>,
    range: Vec<Interval>,
    /// The read in the statement that led to this one.
    cause: Span,
}

/// The analysis of one draft.
pub struct Prover<'d> {
    draft: &'d Draft,
    pub bounds: Bounds,
    /// Binders whose ranges are given, and so are not entered.
    given: Vec<VarId>,
    entered: Vec<VarId>,
}

impl<'d> Prover<'d> {
    pub fn new(draft: &'d Draft, dims: &Dims, facts: &[Size]) -> Prover<'d> {
        let mut bounds = Bounds::new();
        bounds.adopt(dims, facts);
        draft.tables.iter().for_each(|&(arg, limits)| bounds.set_arg(arg, limits));
        draft.ranged.values().for_each(|(var, range)| bounds.set_var(dims, *var, range.clone()));
        Prover { draft, bounds, given: Vec::new(), entered: Vec::new() }
    }

    fn give(&mut self, dims: &Dims, var: VarId, range: Interval) {
        self.bounds.set_var(dims, var, range);
        self.given.push(var);
    }

    fn go_to(&mut self, dims: &mut Dims, scope: Option<VarId>) {
        let chain = std::iter::successors(scope, |var| self.draft.binders[var].outer);
        let mut binders: Vec<_> =
            chain.filter(|var| !self.given.contains(var)).filter_map(|var| self.draft.binder(var)).collect();
        binders.reverse();
        let shared =
            self.entered.iter().zip(&binders).take_while(|(var, binder)| **var == binder.var).count();
        self.entered.drain(shared..).for_each(|_| self.bounds.leave());
        for &binder in &binders[shared..] {
            self.bounds.enter(&self.draft.func, dims, binder);
            self.entered.push(binder.var);
        }
    }

    /// Proves a claim, or for a read of an unbounded value, says what is still to be proved.
    fn check(
        &mut self,
        dims: &mut Dims,
        ast: &Ast,
        obligation: &Obligation,
    ) -> Result<Option<Read>, Box<Diagnostic>> {
        self.go_to(dims, obligation.scope);
        let (func, bounds, span) = (&*self.draft.func, &mut self.bounds, obligation.span);
        let error = match obligation.claim {
            Claim::InRange { subscript, ref extent, tensor, access } => {
                if bounds.within(func, dims, subscript, extent) {
                    return Ok(None);
                }
                let range = bounds.interval(func, dims, subscript);
                out_of_range(dims, &ast[tensor], &range, extent, access, span)
            }
            Claim::FitsI32(subscript) => {
                if Limits::of(Elem::I32).contains(bounds.limits(func, dims, subscript)) {
                    return Ok(None);
                }
                Diagnostic::error(span, "the subscript of an unbounded axis may not fit in `i32`")
                    .hint("convert it with `i32(...)`")
            }
            Claim::Short { start, end } => {
                if bounds.max_length(func, dims, start, end) <= limits::AXIS {
                    return Ok(None);
                }
                let (start, end) =
                    (bounds.interval(func, dims, start).lo, bounds.interval(func, dims, end).hi);
                Diagnostic::error(
                    span,
                    "cannot prove the ends of this range at most 2^30 apart, which is the limit",
                )
                .hint(format!("it may run from {} to {}", dims.display(&start), dims.display(&end)))
                .hint("bound an end that comes from data, as in `clamp(n, 0, N)`")
            }
            Claim::Readable { value, ref subscripts } => {
                let range =
                    subscripts.iter().map(|&subscript| bounds.interval(func, dims, subscript)).collect();
                let mut facts = bounds.facts();
                facts.sort();
                return Ok(Some(Read { value, facts, range, cause: span }));
            }
        };
        Err(error.into())
    }
}

fn out_of_range(
    dims: &Dims,
    tensor: &str,
    range: &Interval,
    extent: &Size,
    access: Access,
    span: Span,
) -> Diagnostic {
    let found = match range.as_exact() {
        Some(at) => format!("it is {}", dims.display(at)),
        None => format!("its range is {}..={}", dims.display(&range.lo), dims.display(&range.hi)),
    };
    let message = format!(
        "a subscript of `{tensor}` may be out of range: {found}, and the axis is 0..{}",
        dims.display(extent)
    );
    Diagnostic::error(span, message).hint(match access {
        Access::Read => format!(
            "say what is read outside it with a mode: `{tensor}.clamp[...]`, `.zero`, `.mirror` or `.wrap`; a condition proves nothing"
        ),
        Access::Write => "narrow the binder's range: a write is dropped out of range only if its subscript comes from data".into(),
    })
}

/// The reads that are still to be proved: for each value, the boxes under each set of facts.
#[derive(Default)]
struct Reads(BTreeMap<ValueId, IndexMap<ReadKey, Read>>);

type ReadKey = (Vec<Size>, Option<Vec<Interval>>);

impl Reads {
    /// With `merge`, one hull stands for all the boxes of a value that have the same facts.
    fn add(&mut self, dims: &mut Dims, read: Read, merge: bool) {
        let key = (read.facts.clone(), (!merge).then(|| read.range.clone()));
        let known = self.0.entry(read.value).or_default().entry(key).or_insert_with(|| read.clone());
        if known.range != read.range {
            let mut bounds = Bounds::new();
            bounds.adopt(dims, &read.facts);
            for (hull, range) in known.range.iter_mut().zip(&read.range) {
                *hull = Interval {
                    lo: bounds.least(dims, &hull.lo, &range.lo),
                    hi: bounds.greatest(dims, &hull.hi, &range.hi),
                };
            }
        }
    }
}

impl Elaborator<'_> {
    pub(super) fn require(&mut self, claim: Claim, span: Span) {
        self.draft.obligations.push(Obligation { claim, scope: self.draft.innermost, span });
    }

    /// Proves and removes the draft's obligations from the `first` on.
    pub(super) fn prove(&mut self, first: usize) -> Fallible<()> {
        if self.draft.obligations.len() <= first {
            return Ok(());
        }
        let obligations = self.draft.obligations.split_off(first);
        let mut prover = Prover::new(&self.draft, &self.dims, &self.builder.facts);
        let (mut reads, mut errors) = (Vec::new(), IndexMap::new());
        for obligation in &obligations {
            match prover.check(&mut self.dims, self.ast, obligation) {
                Ok(read) => reads.extend(read),
                Err(error) => _ = errors.entry(obligation.span).or_insert(*error),
            }
        }
        // One hull for each value keeps a chain of stencils linear. It is coarser than the language's rule.
        if let Some(coarse) = self.prove_reads(&reads, true, None)? {
            errors
                .extend(self.prove_reads(&reads, false, Some(coarse))?.map(|error| (Span::default(), error)));
        }
        self.all(errors.into_values(), Self::fail::<()>).map(drop)
    }

    /// The first claim that fails in the unbounded values that `reads` reach, or `fallback` if there
    /// are too many boxes to try.
    fn prove_reads(
        &mut self,
        first: &[Read],
        merge: bool,
        fallback: Option<Diagnostic>,
    ) -> Fallible<Option<Diagnostic>> {
        let mut reads = Reads::default();
        first.iter().for_each(|read| reads.add(&mut self.dims, read.clone(), merge));
        let mut tried = 0;
        // A value reads only earlier ones, so by its turn all the reads of it are known.
        while let Some((value, boxes)) = reads.0.pop_last() {
            let unbounded = self.builder.unbounded[&value].clone();
            for Read { facts, range, cause, .. } in boxes.into_values() {
                tried += 1;
                if tried > MAX_EXACT_READS && fallback.is_some() {
                    return Ok(fallback);
                }
                self.spend_varying(unbounded.draft.obligations.len(), cause)?;
                let mut prover = Prover::new(&unbounded.draft, &self.dims, &facts);
                unbounded
                    .axes
                    .iter()
                    .zip(range)
                    .for_each(|(&axis, range)| prover.give(&self.dims, axis, range));
                for obligation in &unbounded.draft.obligations {
                    match prover.check(&mut self.dims, self.ast, obligation) {
                        Ok(Some(read)) => reads.add(&mut self.dims, Read { cause, ..read }, merge),
                        Ok(None) => {}
                        Err(error) => return Ok(Some(error.label(cause, "when computed for this read"))),
                    }
                }
            }
        }
        Ok(None)
    }

    /// Ends the statement that defines unbounded `values`. The claims that do not hold everywhere are
    /// kept, to be proved at each read.
    pub(super) fn defer_proofs(&mut self, values: &[Stored], axes: Vec<VarId>) {
        let mut obligations = std::mem::take(&mut self.draft.obligations);
        let mut prover = Prover::new(&self.draft, &self.dims, &self.builder.facts);
        obligations
            .retain(|obligation| !matches!(prover.check(&mut self.dims, self.ast, obligation), Ok(None)));
        if !obligations.is_empty() {
            let next = Draft::new(self.draft.name.clone(), self.draft.span, self.draft.first_value);
            let mut draft = std::mem::replace(&mut self.draft, next);
            draft.obligations = obligations;
            let unbounded = Rc::new(Unbounded { draft, axes });
            self.builder.unbounded.extend(values.iter().map(|value| (value.id, unbounded.clone())));
        }
    }
}
