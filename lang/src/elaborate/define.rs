//! `let` and `var`.

use cranelift_entity::EntityRef;
use tegula_ir::bounds::{Interval, Limits};
use tegula_ir::expr::{ExprId, VarId};
use tegula_ir::graph::{Span, Type};
use tegula_ir::scalar::Elem;
use tegula_ir::size::Size;

use super::builder::Stored;
use super::operand::{Origin, Val};
use super::proof::Prover;
use super::scan::Steps;
use super::scope::Binding;
use super::variable::Variable;
use super::{Elaborator, Fallible, counted};
use crate::syntax::ast::{self, Binder, ExprKind, Let, Name};
use crate::{Diagnostic, limits};

/// The right side of a definition by element.
enum Elements {
    Map(Vec<ExprId>),
    Scan(Steps),
}

impl Elaborator<'_> {
    pub(super) fn define(&mut self, definition: &Let, span: Span) -> Fallible<()> {
        self.distinct(definition.names.iter().copied())?;
        let declared = definition.ty.as_ref().map(|ty| self.ty(ty)).transpose()?;
        if definition.binders.is_some() || declared.as_ref().is_some_and(|ty| !ty.shape.is_empty()) {
            self.check_whole("the definition of a tensor", span)?;
        }
        if let Some(binders) = &definition.binders {
            let values = self.by_element(definition, binders, declared)?;
            for (&name, stored) in definition.names.iter().zip(values) {
                self.bind_stored(name, definition.mutable, stored, Origin::DATA)?;
            }
            return Ok(());
        }

        let mut vals =
            self.right_side(definition.value, definition.names.len(), declared.as_ref().map(|ty| ty.elem))?;
        if let Some(ty) = declared {
            vals = vec![self.broadcast_to(vals.remove(0), &ty.shape, self.ast[definition.value].span)?];
        }
        if self.frame.per_element {
            for (&name, val) in definition.names.iter().zip(vals) {
                self.bind(name, Binding::Element { val, mutable: definition.mutable });
            }
            return Ok(());
        }
        self.store_together(&mut vals)?;
        definition
            .names
            .iter()
            .zip(&vals)
            .try_for_each(|(&name, val)| self.bind_whole(name, definition.mutable, val))
    }

    /// The values of an expression that must give `count` of them.
    pub(super) fn right_side(
        &mut self,
        e: ast::ExprId,
        count: usize,
        elem: Option<Elem>,
    ) -> Fallible<Vec<Val>> {
        let span = self.ast[e].span;
        let operands = if count == 1 { vec![self.operand(e)?] } else { self.operands(e)?.into_vec() };
        if operands.len() != count {
            return self
                .error(span, format!("expected {}, found {}", counted(count, "value"), operands.len()));
        }
        self.all(operands, |this, operand| match elem {
            Some(elem) => this.expect(operand, elem, span),
            None => this.settle(operand, None),
        })
    }

    /// Makes the tensors of a tuple, which may share much of their work, with one map.
    fn store_together(&mut self, vals: &mut [Val]) -> Fallible<()> {
        let shape = vals[0].shape.clone();
        let mut fresh = Vec::new();
        for val in vals {
            if val.stored.is_none()
                && val.shape == shape
                && (!shape.is_empty() || self.draft.traits(val.term).has_data)
            {
                fresh.push(val);
            }
        }
        if fresh.len() > 1 {
            let terms: Vec<_> = fresh.iter().map(|val| val.term).collect();
            let stored = self.map_whole(0, &shape, &terms)?;
            fresh.into_iter().zip(stored).for_each(|(val, stored)| val.stored = Some(stored));
        }
        Ok(())
    }

    fn bind_whole(&mut self, name: Name, mutable: bool, val: &Val) -> Fallible<()> {
        let elem = self.elem(val);
        if !mutable
            && !self.is_differentiated(name, elem)
            && let Some(value) = self.as_constant(val)
        {
            self.bind(name, Binding::Constant(value, val.origin));
            return Ok(());
        } else if !mutable
            && elem == Elem::I32
            && !val.origin.data
            && let Ok(size) = self.as_size(val)
        {
            self.bind(name, Binding::Size(size));
            return Ok(());
        }
        let stored = self.store(val)?;
        let is_new = stored.id.index() >= self.draft.first_value;
        if !mutable && is_new && elem.is_int() && val.shape.is_empty() {
            let mut prover = Prover::new(&self.draft, &self.dims, &self.builder.facts);
            let range = prover.bounds.interval(&self.draft.func, &mut self.dims, val.term);
            self.builder.info[stored.id].range =
                (range != Interval::from(Limits::of(elem))).then(|| range.into());
        }
        self.bind_stored(name, mutable, stored, Origin { overflow: false, ..val.origin })
    }

    pub(super) fn bind_stored(
        &mut self,
        name: Name,
        mutable: bool,
        stored: Stored,
        origin: Origin,
    ) -> Fallible<()> {
        self.christen(stored, self.ast.text(name.symbol));
        let stored = self.identify(name, stored)?;
        let is_table = stored.batch == 0
            && self.builder.as_constant(stored.id).is_some_and(|table| !table.shape.is_empty());
        let binding = if mutable {
            self.variables.push(Variable::new(self.ast.text(name.symbol).clone(), stored));
            Binding::Variable(self.variables.len() - 1)
        } else if is_table {
            Binding::Table(stored, Origin::DATA)
        } else {
            Binding::Tensor(stored, origin)
        };
        self.bind(name, binding);
        Ok(())
    }

    fn by_element(
        &mut self,
        definition: &Let,
        binders: &[Binder],
        declared: Option<Type>,
    ) -> Fallible<Vec<Stored>> {
        let ast = self.ast;
        if let Some(extra) = binders.get(limits::RANK) {
            return self.error(extra.span, "too many binders: the limit on rank is 8");
        }
        let mut value = definition.value;
        while let ExprKind::Paren(inner) = ast[value].kind {
            value = inner;
        }
        let (count, elem) = (definition.names.len(), declared.as_ref().map(|ty| ty.elem));
        let (axes, elements) =
            self.under_binders(binders, Self::axis_range, |this, axes| match &ast[value].kind {
                ExprKind::Scan(scan) => {
                    this.scan(scan, axes, count, elem, ast[value].span).map(Elements::Scan)
                }
                _ => Ok(Elements::Map(
                    this.right_side(value, count, elem)?.iter().map(|val| val.term).collect(),
                )),
            })?;

        let declared_shape = declared.map(|ty| ty.shape).filter(|shape| !shape.is_empty());
        let result_shape = || {
            let results = &self.calls.last().filter(|_| self.frame.outermost)?.results;
            let mut named = definition.names.iter().filter_map(|name| results.get(&name.symbol));
            named.find(|ty| ty.shape.len() == axes.len()).map(|ty| ty.shape.clone())
        };
        let fallback = declared_shape.clone().or_else(result_shape).unwrap_or_default();
        for (&axis, extent) in axes.iter().rev().zip(fallback.iter().rev()) {
            if self.binder_extent(axis).is_none() {
                self.give_extent(axis, extent, self.draft.span)?;
            }
        }
        if definition.mutable || declared_shape.is_some() {
            self.all(axes.iter().copied(), Self::bounded)?;
        }

        let values = self.tensors(axes, elements)?;
        match (declared_shape, &definition.ty) {
            (Some(shape), Some(ty)) => {
                let val = self.read(values[0], Origin::DATA);
                let val = self.broadcast_to(val, &shape, ty.span)?;
                Ok(vec![self.store(&val)?])
            }
            _ => Ok(values),
        }
    }

    /// Adds the node of a definition by element.
    fn tensors(&mut self, mut axes: Vec<VarId>, elements: Elements) -> Fallible<Vec<Stored>> {
        let extents: Vec<Option<Size>> = axes.iter().map(|&axis| self.binder_extent(axis)).collect();
        let unbounded = extents.iter().rev().fold(0u8, |bits, extent| bits << 1 | u8::from(extent.is_none()));
        let shape: Vec<Size> = extents.into_iter().map(Option::unwrap_or_default).collect();
        let terms = match elements {
            Elements::Map(terms) => terms,
            Elements::Scan(steps) => {
                if self.binder_extent(axes[steps.axis]).is_none() {
                    let name = self.draft.binders[&axes[steps.axis]].name;
                    let text = &self.ast[name];
                    let error = Diagnostic::error(
                        name.span,
                        format!("a scan steps along a bounded binder, but `{text}` has no extent"),
                    );
                    return self.fail(error.hint(format!("write `{text} < N`")));
                } else if unbounded == 0 {
                    return self.scan_node(&axes, &shape, steps);
                }
                // The steps run over the whole axis wherever it is read, so a read's range is not theirs.
                let position = self.draft.func.var(Elem::I32);
                let stepped = std::mem::replace(&mut axes[steps.axis], position);
                self.scan_as_loop(stepped, position, &shape[steps.axis], &steps)
            }
        };
        let values = self.map(0, &axes, &shape, &terms)?;
        if unbounded != 0 {
            for value in &values {
                self.builder.graph.values[value.id].unbounded = unbounded << value.batch.count_ones();
            }
            self.defer_proofs(&values, axes);
        }
        Ok(values)
    }
}
