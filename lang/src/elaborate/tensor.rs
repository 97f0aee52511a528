//! Between expressions and the values of the graph: reading, broadcasting and storing.

use std::sync::Arc;

use cranelift_entity::EntityRef;
use tegula_ir::expr::{ExprId, VarId};
use tegula_ir::graph::{Map, Op, Source, Span, Type, ValueId};
use tegula_ir::scalar::{Elem, Mode};
use tegula_ir::size::Size;
use tegula_ir::tensor::Tensor;

use super::builder::Stored;
use super::draft::{batch_axes, trailing_axes};
use super::operand::{Origin, Val};
use super::{Elaborator, Fallible};
use crate::Diagnostic;

/// The shape that two broadcast to.
fn common_shape(a: &[Size], b: &[Size]) -> Option<Vec<Size>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (extent, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if extent.as_const() == Some(1) {
            *extent = other.clone();
        } else if extent != other && other.as_const() != Some(1) {
            return None;
        }
    }
    Some(shape)
}

impl Elaborator<'_> {
    /// The element at `subscripts`, or where they run out, the sub-tensor. Nothing is checked.
    pub(super) fn load(&mut self, stored: Stored, mode: Option<Mode>, subscripts: &[ExprId]) -> Val {
        let Type { elem, mut shape } = self.builder.ty(stored);
        shape.drain(..subscripts.len());
        let (arg, is_new) = self.draft.input(stored.id);
        if is_new && let Some(limits) = self.builder.table_limits(stored.id) {
            self.draft.tables.push((arg, limits));
        }
        let draft = &mut self.draft;
        let mut index: tegula_ir::expr::Subscripts =
            batch_axes(stored.batch).map(|axis| draft.var(axis)).collect();
        index.extend_from_slice(subscripts);
        for (extent, axis) in shape.iter().zip(trailing_axes(shape.len())) {
            index.push(if extent.as_const() == Some(1) { draft.func.int(0) } else { draft.var(axis) });
        }
        Val { term: draft.func.load(arg, elem, mode, index), shape, stored: None, origin: Origin::DATA }
    }

    /// The whole of a value that has no unbounded axis.
    pub(super) fn read(&mut self, stored: Stored, origin: Origin) -> Val {
        let mut val = Val { stored: Some(stored), origin, ..self.load(stored, None, &[]) };
        if let (true, Some(range)) = (val.shape.is_empty(), &self.builder.info[stored.id].range) {
            let draft = &mut self.draft;
            let elem = draft.func.elem(val.term);
            let var =
                draft.ranged.entry(val.term).or_insert_with(|| (draft.func.var(elem), (**range).clone())).0;
            draft.stand_ins.insert(var, val.term);
            val.term = draft.var(var);
        }
        val
    }

    /// The shape that operands broadcast to.
    pub(super) fn broadcast(&mut self, vals: &mut [Val], span: Span) -> Fallible<Vec<Size>> {
        let mut shape = Vec::new();
        for val in &*vals {
            let Some(common) = common_shape(&shape, &val.shape) else {
                let (a, b) = (self.show_shape(&shape), self.show_shape(&val.shape));
                let error = Diagnostic::error(span, format!("the shapes `{a}` and `{b}` do not broadcast"));
                return self.fail(
                    error.hint("counted from the last, two axes must be equal or one of them the constant 1"),
                );
            };
            shape = common;
        }
        vals.iter_mut().try_for_each(|val| self.prepare_to_repeat(val, &shape))?;
        Ok(shape)
    }

    /// Stores a value that has a reduction or loop in it, if broadcasting would compute that many times.
    fn prepare_to_repeat(&mut self, val: &mut Val, shape: &[Size]) -> Fallible<()> {
        if val.shape != shape && self.draft.traits(val.term).has_loop {
            let stored = self.store(val)?;
            *val = self.read(stored, val.origin);
        }
        Ok(())
    }

    pub(super) fn broadcast_to(&mut self, mut val: Val, shape: &[Size], span: Span) -> Fallible<Val> {
        if val.shape == shape {
            return Ok(val);
        } else if common_shape(&val.shape, shape).as_deref() != Some(shape) {
            let elem = self.elem(&val);
            let (expected, found) = (self.show(elem, shape), self.show(elem, &val.shape));
            return self.error(
                span,
                format!("expected `{expected}`, found `{found}`, which does not broadcast to it"),
            );
        }
        self.prepare_to_repeat(&mut val, shape)?;
        Ok(Val { shape: shape.to_vec(), stored: None, ..val })
    }

    /// A new value for a node to give.
    pub(super) fn output(
        &mut self,
        name: Arc<str>,
        elem: Elem,
        shape: Vec<Size>,
        span: Span,
    ) -> Fallible<ValueId> {
        self.check_size(elem, &shape, span)?;
        Ok(self.builder.graph.computed(name, Type { elem, shape }, span))
    }

    pub(super) fn node(&mut self, op: Op, inputs: Vec<ValueId>, outputs: Vec<ValueId>, span: Span) {
        self.builder.push(op, inputs, outputs, self.attrs.clone(), span);
    }

    /// Adds a node with one output, which takes the name of the definition.
    pub(super) fn view(&mut self, op: Op, inputs: Vec<ValueId>, ty: Type, span: Span) -> Fallible<ValueId> {
        let output = self.output(self.draft.name.clone(), ty.elem, ty.shape, span)?;
        self.node(op, inputs, vec![output], span);
        Ok(output)
    }

    /// A new value for each of `terms`, of `shape` after the mapped axes in `batch`.
    pub(super) fn outputs(&mut self, batch: u8, shape: &[Size], terms: &[ExprId]) -> Fallible<Vec<ValueId>> {
        let shape = self.builder.batched(batch, shape);
        let output = |&term| {
            self.output(self.draft.name.clone(), self.draft.func.elem(term), shape.clone(), self.draft.span)
        };
        terms.iter().map(output).collect()
    }

    /// Adds a map that gives `terms` over `axes`, with at least the mapped axes in `batch`.
    pub(super) fn map(
        &mut self,
        batch: u8,
        axes: &[VarId],
        shape: &[Size],
        terms: &[ExprId],
    ) -> Fallible<Vec<Stored>> {
        let batch = batch | self.draft.batch(terms);
        let outputs = self.outputs(batch, shape, terms)?;
        let axes: Vec<VarId> = batch_axes(batch).chain(axes.iter().copied()).collect();
        let cut = self.draft.cut(&self.builder.graph, &axes, None, terms);
        self.node(
            Op::Map(Map { func: cut.func, results: cut.roots }),
            cut.inputs,
            outputs.clone(),
            self.draft.span,
        );
        Ok(outputs.into_iter().map(|id| Stored { id, batch }).collect())
    }

    /// Adds a map that gives whole-tensor expressions of one shape.
    pub(super) fn map_whole(&mut self, batch: u8, shape: &[Size], terms: &[ExprId]) -> Fallible<Vec<Stored>> {
        self.map(batch, &trailing_axes(shape.len()).collect::<Vec<_>>(), shape, terms)
    }

    /// A value of the graph that holds `val`.
    pub(super) fn store(&mut self, val: &Val) -> Fallible<Stored> {
        match (val.stored, self.as_constant(val)) {
            (Some(stored), _) => Ok(stored),
            (_, Some(value)) => Ok(self
                .builder
                .constant(self.draft.name.clone(), Arc::new(Tensor::scalar(value)), self.draft.span)
                .into()),
            _ => Ok(self.map_whole(0, &val.shape, &[val.term])?[0]),
        }
    }

    /// The value with at least the mapped axes in `batch`.
    pub(super) fn spread(&mut self, stored: Stored, batch: u8) -> Fallible<Stored> {
        if stored.batch & batch == batch {
            return Ok(stored);
        }
        let val = self.load(stored, None, &[]);
        let spread = self.map_whole(batch, &val.shape, &[val.term])?[0];
        let values = &mut self.builder.graph.values;
        values[spread.id].name = values[stored.id].name.clone();
        Ok(spread)
    }

    /// Names a value after a definition, if this statement made it.
    pub(super) fn christen(&mut self, stored: Stored, name: &Arc<str>) {
        let value = &mut self.builder.graph.values[stored.id];
        if stored.id.index() >= self.draft.first_value && value.source == Source::Computed {
            value.name = name.clone();
        }
    }
}
