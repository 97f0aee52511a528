//! Moves an expression of a map to a table, with an axis for each variable that it uses.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use tegula_ir::expr::{Expr, ExprId, VarId};
use tegula_ir::graph::{Graph, Node, ValueId};
use tegula_ir::scalar::BinOp;
use tegula_ir::size::Size;

use crate::analysis::{self, Facts};
use crate::rewrite::{Import, Rewriter, copy_all, rewrite};

/// A table that an expression could have.
pub struct Table {
    e: ExprId,
    /// Each variable, and its value at the table's first place.
    origins: Vec<(VarId, i64)>,
    pub shape: Vec<Size>,
}

impl Table {
    /// Nothing if `e` uses a carried value, or a counter with too wide a range.
    pub fn of(graph: &mut Graph, node: &Node, facts: &Facts, e: ExprId) -> Option<Table> {
        let (func, extents) = (analysis::func(node), analysis::extents(graph, node).to_vec());
        let mut bounds = analysis::bounds(&graph.dims, func, &extents);
        let axis = |&var: &VarId| {
            let binds = |(_, expr): (_, &Expr)| expr.binders().iter().any(|binder| binder.var == var);
            let (counter, _) = func.iter().find(|(_, expr)| **expr == Expr::Var(var))?;
            let is_counter = var.index() < extents.len() || func.iter().any(binds);
            let range = is_counter.then(|| bounds.interval(func, &mut graph.dims, counter))?;
            let origin = graph.dims.lower(&range.lo).min(0);
            (origin > -1 << 30 && graph.dims.upper(&range.hi) - origin < 1 << 30)
                .then(|| ((var, origin), graph.dims.at_least_zero(&(range.hi + (1 - origin)))))
        };
        let vars = Some(facts.free.get(e)).filter(|vars| vars.len() <= 8)?;
        let (origins, shape) = vars.iter().map(axis).collect::<Option<_>>()?;
        Some(Table { e, origins, shape })
    }

    pub fn elements(&self, graph: &Graph) -> f64 {
        analysis::volume(&graph.dims, &self.shape)
    }
}

/// The tables of one map.
#[derive(Default)]
pub struct Tables(FxHashMap<ExprId, (ValueId, Table)>);

impl Tables {
    /// Gives the map that fills the table.
    pub fn add(&mut self, graph: &mut Graph, node: &Node, table: Table) -> Node {
        let mut r = Rewriter::new(graph, &table.shape, 0);
        r.reprove = true;
        let from = &mut Import::new(node, &[], &copy_all);
        for (&(var, origin), axis) in table.origins.iter().zip(r.axes()) {
            from.vars.insert(var, r.with(BinOp::Add, axis, origin));
        }
        let element = r.copy(from, table.e);
        let map = r.finish_part(&[element], node);
        self.0.insert(table.e, (map.outputs[0], table));
        map
    }

    /// The map, reading its tables.
    pub fn finish(self, graph: &mut Graph, node: Node) -> Node {
        if self.0.is_empty() {
            return node;
        }
        rewrite(graph, &node, &|r, from, e| {
            let (value, table) = self.0.get(&e)?;
            let place = |(var, origin): &(VarId, i64)| r.with(BinOp::Sub, from.vars[var], *origin);
            let index: Vec<ExprId> = table.origins.iter().map(place).collect();
            Some(r.load(*value, None, &index))
        })
    }
}

/// The fewest and the most elements of a map that share each value of `e`.
pub fn sharers(graph: &Graph, node: &Node, facts: &Facts, e: ExprId) -> (f64, f64) {
    let unused =
        analysis::extents(graph, node).iter().enumerate().filter(|(axis, _)| !facts.free.has_axis(e, *axis));
    unused.fold((1.0, 1.0), |(fewest, most), (_, extent)| {
        (fewest * graph.dims.lower(extent).max(0) as f64, most * graph.dims.upper(extent) as f64)
    })
}
