//! Recognises a convolution: a sum of products of a filter with data that slides under it.

use cranelift_entity::EntityRef;
use tegula_ir::expr::{Binder, Expr, ExprId, Func, VarId};
use tegula_ir::graph::{Graph, Node, Op, ValueId};
use tegula_ir::scalar::{BinOp, Reducer};

use crate::analysis::{self, Affine, FreeVars};

pub struct Product {
    pub sum: ExprId,
    /// The two factors. The filter is one load, perhaps converted.
    pub data: ExprId,
    pub filter: ExprId,
    pub slides: bool,
    pub channel: Option<Channel>,
}

/// The axis of the result that picks a filter.
#[derive(Clone, Copy)]
pub struct Channel {
    pub axis: usize,
    /// How many neighbours on it read the same data, unless all do.
    pub group: Option<i64>,
}

impl Product {
    /// The first sum of a map whose data slides, or reads a value that `is_data` by its last subscript.
    pub fn find(graph: &Graph, node: &Node, is_data: &dyn Fn(ValueId) -> bool) -> Option<Product> {
        let Op::Map(map) = &node.op else { return None };
        let (func, extents) = (&map.func, analysis::extents(graph, node));
        if extents.is_empty() || !analysis::has_loops(func) {
            return None;
        }
        let free = FreeVars::of(func);
        func.iter().filter(|(e, _)| free.only_axes(*e, extents.len())).find_map(|(sum, expr)| {
            let Expr::Reduce { op: Reducer::Sum, binders, term } = expr else { return None };
            let (a, b) = match func[*term] {
                Expr::Fma(a, b, zero) if func.as_const(zero)?.as_float()? == 0.0 => (a, b),
                Expr::Binary(BinOp::Mul, a, b) => (a, b),
                _ => return None,
            };
            let is_fixed = |b: &Binder| free.get(b.start).is_empty() && free.get(b.end).is_empty();
            let slides = |e: ExprId| is_sliding(func, e, binders, extents.len());
            [(a, b), (b, a)].into_iter().find_map(|(data, filter)| {
                let Expr::Load { mode: None, index, .. } = &func[converted(func, filter)] else {
                    return None;
                };
                let inside = func.reachable([data]);
                let loads = || analysis::loads(func).filter(|load| inside[load.0.index()]);
                let data_slides = loads().any(|load| load.3.iter().any(|&e| slides(e)));
                let is_found = data_slides || loads().any(|load| is_data(node.inputs[load.1]));
                if !is_found || index.iter().any(|&e| slides(e)) || !binders.iter().all(is_fixed) {
                    return None;
                }
                let channels = index.iter().filter_map(|&e| {
                    let axis = analysis::as_axis(func, e, extents.len())?;
                    let group = if free.has_axis(data, axis) { Some(group(func, &inside, e)?) } else { None };
                    let is_whole = |length| extents[axis].as_const().is_some_and(|all| all % length == 0);
                    group.is_none_or(is_whole).then_some(Channel { axis, group })
                });
                let channel = channels.max_by_key(|channel| graph.dims.upper(&extents[channel.axis]));
                Some(Product { sum, data, filter, slides: data_slides, channel })
            })
        })
    }

    pub fn binders<'a>(&self, func: &'a Func) -> &'a [Binder] {
        func[self.sum].binders()
    }
}

/// What `e` converts, or itself.
pub fn converted(func: &Func, e: ExprId) -> ExprId {
    if let Expr::Cast(_, inner) = func[e] { converted(func, inner) } else { e }
}

/// Whether a subscript adds an axis and one of `binders`.
fn is_sliding(func: &Func, e: ExprId, binders: &[Binder], rank: usize) -> bool {
    let terms = Affine::of(func, e).terms;
    let has = |var: VarId| terms.iter().any(|term| func[term.0] == Expr::Var(var));
    (0..rank).map(VarId::axis).any(has) && binders.iter().any(|binder| has(binder.var))
}

/// The constant by which the expressions `inside` divide `axis`, if they use it in no other way.
fn group(func: &Func, inside: &[bool], axis: ExprId) -> Option<i64> {
    let mut users = func.iter().filter(|(e, expr)| inside[e.index()] && expr.operands().contains(&axis));
    match (users.next()?.1, users.next()) {
        (&Expr::Binary(BinOp::Div, a, by), None) if a == axis => func.as_int(by).filter(|&by| by > 1),
        _ => None,
    }
}
