//! Substitutes a producer into its readers where computing it again costs less than storing it.

use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};
use tegula_ir::expr::{Expr, ExprId, Func};
use tegula_ir::graph::{Graph, Layout, Node, Op, ValueId};
use tegula_ir::size::Size;

use super::strategy::{SHORT, STENCIL_ROWS};
use super::substitute::Inlined;
use super::{Region, Story, siblings};
use crate::analysis::{self, Affine, Facts};
use crate::rewrite::is_empty_with;

/// The instructions that a store and the loop around it cost for each element.
const STORE: f64 = 3.0;
/// Longer bodies run out of registers.
const MOST_OPS: f64 = 64.0;

/// One load of a producer.
struct Use {
    reader: usize,
    load: ExprId,
    /// How often it is computed in all, and for each element of its reader.
    count: f64,
    weight: f64,
}

/// The nodes that remain, in order.
pub(super) fn inline(graph: &mut Graph, nodes: &[Node], region: &Region) -> Vec<(Node, Story)> {
    let stories = nodes.iter().enumerate().map(|(place, node)| Story::of(graph, place, node)).collect();
    let mut kept = round(graph, nodes, stories, region);
    // Readers that were inlined into one node, or joined, now share their reads.
    let is_joined = region.merge && siblings::join(graph, &mut kept, region);
    if !is_joined && kept.len() == nodes.len() {
        return kept;
    }
    let (nodes, stories): (Vec<Node>, _) = kept.into_iter().unzip();
    round(graph, &nodes, stories, region)
}

fn round(graph: &mut Graph, nodes: &[Node], stories: Vec<Story>, region: &Region) -> Vec<(Node, Story)> {
    let mut uses: FxHashMap<ValueId, Vec<Use>> = FxHashMap::default();
    for (reader, node) in nodes.iter().enumerate() {
        if !region.merge || !node.inputs.iter().any(|input| region.inside.contains(input)) {
            continue;
        }
        let func = analysis::func(node);
        let facts = analysis::has_loops(func).then(|| Facts::of_node(graph, node));
        let elements = analysis::points(graph, node);
        for (load, arg, ..) in analysis::loads(func) {
            let weight = facts.as_ref().map_or(1.0, |facts| facts.weight(load));
            uses.entry(node.inputs[arg]).or_default().push(Use {
                reader,
                load,
                count: elements * weight,
                weight,
            });
        }
    }

    let mut has_loops: Vec<bool> =
        nodes.iter().map(|node| analysis::has_loops(analysis::func(node))).collect();
    let (mut inlined, mut kept) = (Inlined::new(nodes, region), Vec::new());
    for (place, mut story) in stories.into_iter().enumerate() {
        let node = inlined.substitute(graph, place, &mut story);
        let own: Vec<&Use> = node.outputs.iter().filter_map(|value| uses.get(value)).flatten().collect();
        let (is_stored, places) = (inlined.is_stored(&node), || own.iter().map(|own| own.reader));
        let readers = Readers { nodes, has_loops: &has_loops, uses: &own, region };
        let is_allowed = inlined.admits(&node, &story, places());
        let why = is_allowed.then(|| readers.why_inline(graph, &node, is_stored)).flatten();
        if let Some(why) = why {
            places().for_each(|reader| has_loops[reader] |= has_loops[place]);
            inlined.add(graph, (&node, &story), why, places());
        }
        if is_stored || why.is_none() {
            kept.push((node, story));
        }
    }
    kept
}

struct Readers<'a> {
    nodes: &'a [Node],
    has_loops: &'a [bool],
    uses: &'a [&'a Use],
    region: &'a Region,
}

impl Readers<'_> {
    fn why_inline(&self, graph: &mut Graph, node: &Node, is_stored: bool) -> Option<&'static str> {
        let Op::Map(map) = &node.op else { return None };
        let (func, output) = (&map.func, &graph.values[node.outputs[0]]);
        if output.layout != Layout::RowMajor {
            return None;
        }
        let shape = output.ty.shape.clone();
        let row = (1..shape.len())
            .rfind(|&axis| analysis::volume(&graph.dims, &shape[axis..]) >= SHORT as f64)
            .map(|axis| axis - 1);
        let (mut places, mut columns) = (FxHashSet::default(), FxHashSet::default());
        let (mut reads, mut is_scalar, mut is_moded_in_loop) = (0.0, false, false);
        let cases = analysis::case_axis(func, &shape);
        for own in self.uses {
            let reader = &self.nodes[own.reader];
            let Expr::Load { mode, index, .. } = &analysis::func(reader)[own.load] else { return None };
            let extents = analysis::extents(graph, reader);
            if mode.is_some() && is_empty_with(&graph.dims, &shape, extents)
                || self.region.would_alias(graph, node, reader)
                || cases.is_some_and(|axis| {
                    !keeps_cases(analysis::func(reader), extents, index[axis], &shape[axis])
                })
            {
                return None;
            }
            if places.insert((own.reader, mode, index)) {
                // Rows that are computed together share all but the first and last of a column.
                let column = row
                    .filter(|&row| own.weight == 1.0 && is_shifted_axis(analysis::func(reader), index[row]));
                let column =
                    column.map(|row| (own.reader, mode, [&index[..row], &index[row + 1..]].concat()));
                let is_shared =
                    column.is_some_and(|column| !columns.insert(column)) && !self.has_loops[own.reader];
                reads += if is_shared { own.count / f64::from(STENCIL_ROWS) } else { own.count };
            }
            is_moded_in_loop |= own.weight > 1.0 && analysis::loads(func).any(|load| load.2.is_some());
            is_scalar |= match &reader.op {
                Op::Scan(scan) => scan.axis + 1 == extents.len(),
                op => matches!(op, Op::Scatter(_)),
            };
        }
        let repeats = reads / analysis::volume(&graph.dims, &shape).max(1.0) - f64::from(!is_stored);
        if analysis::has_loops(func) {
            let is_only = places.len() == 1 && repeats <= 0.0 && !is_stored;
            return (is_only && self.is_epilogue(graph, self.uses[0]))
                .then_some("its one reader finishes each element");
        }
        let facts = Facts::of_node(graph, node);
        let ops = facts.ops(func);
        let is_stencil = self.uses.iter().all(|own| !self.has_loops[own.reader]);
        let shares = row
            .filter(|_| is_stencil)
            .map(|row| analysis::row_shares(func, &facts.free, row, STENCIL_ROWS.into()));
        let share = |load: ExprId| shares.as_ref().map_or(1.0, |shares| shares[load.index()]);
        let loads: f64 =
            analysis::loads(func).map(|(e, ..)| share(e) * load_cost(func, &facts, e, shape.len())).sum();
        let is_conversion =
            ops <= 1.0 && loads <= 1.2 && map.results.iter().all(|&e| matches!(func[e], Expr::Cast(..)));
        let cost = if is_conversion { 0.1 } else { (ops + loads - 1.0).max(0.0) };
        if is_scalar && ops > 2.0 || ops > MOST_OPS || is_moded_in_loop || is_stored && cost > 0.0 {
            None
        } else if repeats <= 0.0 {
            Some("each element is read at most once")
        } else {
            (repeats * cost <= STORE).then_some("computing it again costs less than storing it")
        }
    }

    /// Whether the reader is a map with no loop of its own, which reads one element for each of its own.
    fn is_epilogue(&self, graph: &Graph, own: &Use) -> bool {
        let reader = &self.nodes[own.reader];
        let (Op::Map(map), rank) = (&reader.op, analysis::extents(graph, reader).len()) else { return false };
        let Expr::Load { mode: None, index, .. } = &map.func[own.load] else { return false };
        let axes: Vec<usize> = index.iter().filter_map(|&e| analysis::as_axis(&map.func, e, rank)).collect();
        let constants = index.iter().filter(|&&e| map.func.as_int(e).is_some()).count();
        axes.len() + constants == index.len()
            && axes.iter().collect::<FxHashSet<_>>().len() == axes.len()
            && !self.has_loops[own.reader]
            && graph.values[reader.outputs[0]].layout == Layout::RowMajor
            && analysis::loads(&map.func).all(|load| load.2.is_none())
    }
}

/// Whether a reader with this subscript on an axis of cases would still know each case when compiled.
fn keeps_cases(func: &Func, extents: &[Size], e: ExprId, cases: &Size) -> bool {
    let axis = analysis::as_axis(func, e, extents.len());
    func.as_int(e).is_some() || axis.is_some_and(|axis| extents[axis] == *cases && !analysis::has_loops(func))
}

fn is_shifted_axis(func: &Func, e: ExprId) -> bool {
    matches!(Affine::of(func, e).terms[..], [(term, 1)] if matches!(func[term], Expr::Var(_)))
}

/// The instructions of a load, if lanes run along the last axis.
fn load_cost(func: &Func, facts: &Facts, load: ExprId, rank: usize) -> f64 {
    let Expr::Load { mode, index, .. } = &func[load] else { return 0.0 };
    let Some((&last, leading)) = index.split_last() else { return 0.0 };
    let moves = |e: ExprId| facts.free.get(e).iter().any(|var| var.index() + 1 == rank);
    let is_dense = Affine::of(func, last)
        .terms
        .iter()
        .all(|&(e, k)| !moves(e) || k == 1 && matches!(func[e], Expr::Var(_)));
    match mode {
        _ if !is_dense || leading.iter().any(|&e| moves(e)) => 6.0,
        Some(_) => 1.1,
        None => 1.0,
    }
}
