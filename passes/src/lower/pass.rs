//! One nest of loops over a part of a stage's box.

use std::rc::Rc;

use tegula_ir::expr::VarId;
use tegula_ir::kernel::StageKind;
use tegula_ir::strip::{Reg, WordOp};

use super::context::{Context, Frame, Value};
use super::linear::Linear;
use super::vectors::Tail;
use crate::analysis::Lanes;

#[derive(Clone)]
pub struct Pass {
    pub view: Rc<Lanes>,
    /// Its part of each axis.
    pub ranges: Vec<Range>,
    pub rows: u16,
    pub lanes: u16,
    pub tail: Tail,
    pub flat: bool,
    /// Whether its range has fewer rows than it computes, so that it repeats the last.
    pub repeats: bool,
}

impl Pass {
    pub fn over(&self, axis: usize, range: Range) -> Pass {
        let mut pass = self.clone();
        pass.ranges[axis] = range;
        pass
    }
}

/// A start and an end, which is excluded.
pub type Range = (Reg, Reg);

impl Context<'_> {
    pub fn pass(&mut self, pass: &Pass) {
        let (stage, strategy) = (self.stage, self.stage.strategy);
        let row = strategy.rows.map(|rows| rows.0).filter(|_| pass.rows > 1);
        let is_inner = |axis: usize| {
            matches!(stage.kind, StageKind::Scan { axis: scanned, .. } if scanned == axis && !strategy.sweeps)
                || strategy.vector.is_some_and(|vector| axis == vector || axis > vector && pass.flat)
                || row == Some(axis)
        };
        let mut order: Vec<usize> = (0..stage.extents.len()).filter(|&axis| !is_inner(axis)).collect();
        match strategy.vector.filter(|_| strategy.rows_inside) {
            Some(vector) => order = self.panel_order(order, vector).into_iter().chain(row).collect(),
            None => order.extend(row.into_iter().chain(strategy.vector)),
        }
        let frame = Frame {
            view: pass.view.clone(),
            lanes: pass.lanes,
            count: None,
            active: None,
            rows: 0..pass.rows.into(),
        };
        self.framed(frame, |context| context.nest(pass, &order));
    }

    pub fn nest(&mut self, pass: &Pass, axes: &[usize]) {
        let Some((&axis, rest)) = axes.split_first() else {
            let is_quick = pass.tail != Tail::Masked && pass.lanes > 1;
            if is_quick {
                self.prefetch();
            }
            return self.write(is_quick && self.stage.streams);
        };
        let strategy = self.stage.strategy;
        if strategy.vector == Some(axis) {
            return self.vectors(pass, axis, rest);
        }
        let rows = if strategy.rows.is_some_and(|rows| rows.0 == axis) { i64::from(pass.rows) } else { 1 };
        let range = pass.ranges[axis];
        if pass.repeats && rows > 1 {
            let last = self.b.word_imm(WordOp::Sub, range.1, 1);
            let row = |row: i64| {
                let at = self.b.word_imm(WordOp::Add, range.0, row);
                let at = self.b.word_op(WordOp::Min, at, last);
                Value::Index(Linear::of(&self.b, at))
            };
            let rows = (0..rows).map(row).collect();
            self.bind_rows(VarId::axis(axis), rows);
            return self.framed(self.frame.clone(), |context| context.nest(pass, rest));
        }
        self.each(range, rows, |context, mut first| {
            if rows > 1 {
                let latest = context.b.word_imm(WordOp::Sub, range.1, rows);
                first = context.b.word_op(WordOp::Min, first, latest);
            }
            let first = Linear::of(&context.b, first);
            context.bind_rows(
                VarId::axis(axis),
                (0..rows).map(|row| Value::Index(first.clone().plus(row))).collect(),
            );
            context.nest(pass, rest);
        });
    }
}
