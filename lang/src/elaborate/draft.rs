//! The scalar expressions of one statement, from which those of its nodes are cut.

use std::sync::Arc;

use cranelift_entity::EntityRef;
use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};
use tegula_ir::bounds::{Interval, Limits};
use tegula_ir::expr::{Binder, Expr, ExprId, Func, FuncBuilder, VarId};
use tegula_ir::graph::{Graph, Source, Span, ValueId};
use tegula_ir::size::Size;

use super::operand::Deferred;
use super::proof::Obligation;
use crate::limits::RANK;
use crate::syntax::ast::Name;

/// The position along an axis of a whole tensor, counted from its last axis. Operands that broadcast
/// agree on these whatever their ranks.
pub fn trailing_axis(from_last: usize) -> VarId {
    VarId::new(from_last)
}

/// The positions along the axes of a whole tensor, first axis first.
pub fn trailing_axes(rank: usize) -> impl Iterator<Item = VarId> {
    (0..rank).rev().map(trailing_axis)
}

/// The positions along those of the axes that tasks are being mapped over that are in `batch`.
pub fn batch_axes(batch: u8) -> impl Iterator<Item = VarId> {
    (0..RANK).filter(move |axis| batch >> axis & 1 == 1).map(|axis| VarId::new(RANK + axis))
}

/// What an expression holds, at any depth.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    /// A bit for each mapped axis that it varies along.
    pub batch: u8,
    pub has_loop: bool,
    pub has_dim: bool,
    /// Whether it has a variable or a load.
    pub has_data: bool,
}

pub struct BinderInfo {
    pub name: Name,
    /// The binder around this one.
    pub outer: Option<VarId>,
    /// The start and end. A bare binder gets them once its uses are seen, unless it is unbounded.
    pub range: Option<(ExprId, ExprId)>,
    pub is_bare: bool,
    /// Of a stored axis, or of a bare binder: its extent, and the place that gave it.
    pub extent: Option<(Size, Span)>,
}

pub struct Draft {
    pub func: FuncBuilder,
    traits: Vec<Traits>,
    /// What the `arg` of a load stands for.
    inputs: IndexSet<ValueId, FxBuildHasher>,
    /// The range of each input that is a table of integers.
    pub tables: Vec<(u32, Limits)>,
    /// For the load of a scalar whose range is known, the variable that stands in for it in proofs.
    pub ranged: IndexMap<ExprId, (VarId, Interval), FxBuildHasher>,
    /// Variables that are replaced by expressions when a node is cut.
    pub stand_ins: FxHashMap<VarId, ExprId>,
    pub binders: FxHashMap<VarId, BinderInfo>,
    pub innermost: Option<VarId>,
    /// The condition under which the per-element code now running has any effect.
    pub guard: Option<ExprId>,
    pub obligations: Vec<Obligation>,
    pub deferred: Vec<Deferred>,
    /// The name and place of the definition, which its nameless values take.
    pub name: Arc<str>,
    pub span: Span,
    /// Values from this number on were made by this statement.
    pub first_value: usize,
}

impl Default for Draft {
    fn default() -> Draft {
        Draft::new(Arc::default(), Span::default(), 0)
    }
}

/// The expressions and inputs of one node.
pub struct Cut {
    pub func: Func,
    pub inputs: Vec<ValueId>,
    pub roots: Vec<ExprId>,
}

impl Draft {
    pub fn new(name: Arc<str>, span: Span, first_value: usize) -> Draft {
        Draft {
            func: FuncBuilder::new(2 * RANK),
            traits: Vec::new(),
            inputs: IndexSet::default(),
            tables: Vec::new(),
            ranged: IndexMap::default(),
            stand_ins: FxHashMap::default(),
            binders: FxHashMap::default(),
            innermost: None,
            guard: None,
            obligations: Vec::new(),
            deferred: Vec::new(),
            name,
            span,
            first_value,
        }
    }

    pub fn var(&mut self, var: VarId) -> ExprId {
        self.func.add(Expr::Var(var))
    }

    /// The `arg` by which loads name a value, and whether it is new.
    pub fn input(&mut self, value: ValueId) -> (u32, bool) {
        let (arg, is_new) = self.inputs.insert_full(value);
        (arg as u32, is_new)
    }

    pub fn binder(&self, var: VarId) -> Option<Binder> {
        self.binders[&var].range.map(|(start, end)| Binder { var, start, end })
    }

    pub fn traits(&mut self, e: ExprId) -> Traits {
        while self.traits.len() <= e.index() {
            let expr = &self.func[ExprId::new(self.traits.len())];
            let mut traits = Traits {
                batch: 0,
                has_loop: matches!(expr, Expr::Reduce { .. } | Expr::Loop(_)),
                has_dim: matches!(expr, Expr::Dim(_)),
                has_data: matches!(expr, Expr::Var(_) | Expr::Load { .. }),
            };
            let mut parts = expr.operands();
            if let Expr::Var(var) = expr {
                if (RANK..2 * RANK).contains(&var.index()) {
                    traits.batch = 1 << (var.index() - RANK);
                }
                parts.extend(self.stand_ins.get(var).copied());
            }
            for part in parts.iter().filter_map(|part| self.traits.get(part.index())) {
                traits.batch |= part.batch;
                traits.has_loop |= part.has_loop;
                traits.has_dim |= part.has_dim;
                traits.has_data |= part.has_data;
            }
            self.traits.push(traits);
        }
        self.traits[e.index()]
    }

    /// The mapped axes that any of `terms` varies along.
    pub fn batch(&mut self, terms: &[ExprId]) -> u8 {
        terms.iter().fold(0, |batch, &term| batch | self.traits(term).batch)
    }

    /// Copies what `roots` need into a function of `axes`. Its inputs start with `first_input`.
    pub fn cut(&self, graph: &Graph, axes: &[VarId], first_input: Option<ValueId>, roots: &[ExprId]) -> Cut {
        let mut func = FuncBuilder::new(axes.len());
        let mut inputs: IndexSet<ValueId, FxBuildHasher> = first_input.into_iter().collect();
        let mut vars: FxHashMap<VarId, VarId> = axes.iter().copied().zip((0..).map(VarId::axis)).collect();
        let mut copies: FxHashMap<ExprId, ExprId> = FxHashMap::default();
        let mut pending: Vec<ExprId> = roots.iter().rev().copied().collect();
        while let Some(&e) = pending.last() {
            if copies.contains_key(&e) {
                pending.pop();
                continue;
            }
            let expr = &self.func[e];
            let stand_in = if let Expr::Var(var) = expr { self.stand_ins.get(var).copied() } else { None };
            let waiting = pending.len();
            pending.extend(
                expr.operands().into_iter().chain(stand_in).rev().filter(|part| !copies.contains_key(part)),
            );
            if pending.len() > waiting {
                continue;
            }
            if let Some(stand_in) = stand_in {
                copies.insert(e, copies[&stand_in]);
                continue;
            }
            let mut rename = |var: &mut VarId| {
                *var = *vars.entry(*var).or_insert_with(|| func.var(self.func.var_elem(*var)))
            };
            let mut copy = expr.map(|part| copies[&part]);
            match &mut copy {
                Expr::Var(var) => rename(var),
                Expr::Reduce { binders, .. } => binders.iter_mut().for_each(|binder| rename(&mut binder.var)),
                Expr::Loop(repeat) => {
                    rename(&mut repeat.counter.var);
                    repeat.carried.iter_mut().for_each(|carried| rename(&mut carried.var));
                }
                Expr::Load { arg, index, .. } => {
                    let value = self.inputs[*arg as usize];
                    match &graph.values[value].source {
                        Source::Constant(tensor) if index.is_empty() => copy = Expr::Const(tensor.get(0)),
                        _ => *arg = inputs.insert_full(value).0 as u32,
                    }
                }
                _ => {}
            }
            copies.insert(e, func.typed(copy, self.func.elem(e)));
        }
        Cut {
            func: func.finish(),
            inputs: inputs.into_iter().collect(),
            roots: roots.iter().map(|e| copies[e]).collect(),
        }
    }
}
