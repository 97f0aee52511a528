//! Gathers stages into kernels, from the last reader back, wherever the tile model says it pays.
//!
//! A group's height is its longest path to the end of the region. A producer joins only the highest
//! of its readers, and only groups of one height merge, so no cycle can form.

use rustc_hash::FxHashMap;
use tegula_ir::expr::Expr;
use tegula_ir::graph::{Graph, Layout, Op, ValueId};
use tegula_ir::kernel::Window;

use super::strategy::SHORT;
use super::tile::{Member, Model, Stages, Tiling};
use super::{Def, Region, Windows, reach};
use crate::analysis::{self, Affine};

const MOST_STAGES: usize = 16;
/// Kernels of fewer cycles than this are run as one.
const TINY: f64 = 1500.0;
/// A kernel may be predicted to take so much longer, rather than store a value that overflows the
/// caches and is several times the size of its result.
const SAVING_MEMORY: f64 = 1.5;

pub(super) struct Group {
    pub stages: Stages,
    pub tiling: Tiling,
    pub reasons: Vec<String>,
    height: usize,
}

struct Grouping<'a> {
    graph: &'a Graph,
    defs: &'a [Def],
    region: &'a Region,
    /// A group that was merged into another has no members.
    groups: Vec<Group>,
    group_of: Vec<Option<usize>>,
}

/// The groups, each after those that it reads.
pub(super) fn group(graph: &Graph, defs: &[Def], region: &Region) -> Vec<Group> {
    let mut grouping = Grouping { graph, defs, region, groups: Vec::new(), group_of: vec![None; defs.len()] };
    let mut readers: FxHashMap<ValueId, Vec<usize>> = FxHashMap::default();
    for (at, def) in defs.iter().enumerate().rev() {
        let own: Vec<usize> =
            def.node.outputs.iter().filter_map(|value| readers.get(value)).flatten().copied().collect();
        let is_stored = def.node.outputs.iter().any(|value| region.stored.contains(value));
        if is_stored || !own.is_empty() {
            grouping.place(at, &own, is_stored);
            def.node.inputs.iter().for_each(|&input| readers.entry(input).or_default().push(at));
        }
    }
    if region.merge {
        grouping.merge_siblings();
    }
    let mut groups: Vec<Group> = std::mem::take(&mut grouping.groups);
    groups.retain(|group| !group.stages.members.is_empty());
    groups.sort_by_key(|group| (std::cmp::Reverse(group.height), group.stages.members[0].def));
    if region.merge { grouping.merge_tiny(groups) } else { groups }
}

impl Grouping<'_> {
    fn search(&self, stages: &Stages, near: Option<&Tiling>) -> Tiling {
        Model::new(self.graph, self.defs, stages, &self.region.cpu)
            .search(near.filter(|_| stages.members.len() > 6))
    }

    fn groups_of(&self, defs: &[usize]) -> Vec<usize> {
        let mut groups: Vec<usize> = defs.iter().filter_map(|&def| self.group_of[def]).collect();
        groups.sort_by_key(|&group| (std::cmp::Reverse(self.groups[group].height), group));
        groups.dedup();
        groups
    }

    fn place(&mut self, at: usize, readers: &[usize], is_stored: bool) {
        let def = &self.defs[at];
        let extents = analysis::extents(self.graph, &def.node).to_vec();
        let whole = (0..extents.len()).map(|axis| Some(Window::exact(axis))).collect();
        let mut alone = Stages { extents, ..Stages::default() };
        self.add(&mut alone, at, whole, true);
        let tiling = self.search(&alone, None);
        let mut groups = self.groups_of(readers);
        while self.region.merge && groups.len() > 1 && self.merge(groups[0], groups[1], tiling.time) {
            groups.remove(1);
        }
        let name = def.name(self.graph);
        let reason = match self.join(at, &groups, is_stored, &tiling) {
            Ok(()) => return,
            Err(why) => format!("{name}: own kernel, as {why}"),
        };
        let height = groups.first().map_or(0, |&group| self.groups[group].height + 1);
        self.group_of[at] = Some(self.groups.len());
        self.groups.push(Group { stages: alone, tiling, reasons: vec![reason], height });
    }

    /// Makes a producer a stage of the highest of its readers' groups, or says why not.
    fn join(
        &mut self,
        at: usize,
        groups: &[usize],
        is_stored: bool,
        alone: &Tiling,
    ) -> Result<(), &'static str> {
        let (def, node) = (&self.defs[at], &self.defs[at].node);
        let Some(&first) = groups.first() else { return Err("its result must be stored") };
        let group = &self.groups[first];
        let mut members = group.stages.members.iter().map(|member| &self.defs[member.def]);
        let is_result = is_stored || groups.len() > 1;
        let is_scatter = |def: &Def| matches!(def.node.op, Op::Scatter(_));
        if !self.region.merge {
            return Err("fusion is off");
        } else if node.attrs.keep {
            return Err("it is marked @keep");
        } else if is_scatter(def)
            || members
                .clone()
                .any(|m| is_scatter(m) && (is_result || self.region.would_alias(self.graph, node, &m.node)))
        {
            return Err("an update in place stands alone");
        } else if groups.get(1).is_some_and(|&second| self.groups[second].height == group.height) {
            return Err("several kernels read it");
        } else if members.any(|m| node.outputs.iter().any(|value| m.or_zero.contains(value))) {
            return Err("it is read with a mode and may be empty");
        } else if group.stages.members.len() >= MOST_STAGES {
            return Err("its reader has as many stages as a kernel may");
        }
        let mut stages = group.stages.clone();
        let windows = reach::take(&mut stages.inputs, &node.outputs);
        self.add(&mut stages, at, windows, is_result);
        let tiling = self.search(&stages, Some(&group.tiling));
        let elements = analysis::points(self.graph, node);
        let is_huge = elements > 2.0 * analysis::volume(&self.graph.dims, &stages.extents)
            && 4.0 * elements > self.region.cpu.cache_bytes[2] as f64;
        if tiling.time > (group.tiling.time + alone.time) * if is_huge { SAVING_MEMORY } else { 1.0 } {
            return Err("computing it tile by tile would cost more than storing it");
        }
        let place = if is_result { "and stored" } else { "so it stays in cache" };
        let group = &mut self.groups[first];
        group.reasons.push(format!("{}: a stage of its reader's tile, {place}", def.name(self.graph)));
        (group.stages, group.tiling) = (stages, tiling);
        self.group_of[at] = Some(first);
        Ok(())
    }

    /// Adds a stage of which these parts are needed, with whole axes where it cannot be cut.
    fn add(&self, stages: &mut Stages, at: usize, mut windows: Windows, is_result: bool) {
        let def = &self.defs[at];
        let (strategy, extents) = (def.profile.strategy, analysis::extents(self.graph, &def.node));
        for (axis, window) in windows.iter_mut().enumerate() {
            let is_serial = match &def.node.op {
                Op::Scan(scan) => scan.axis == axis,
                Op::Scatter(scatter) => !scatter.index.iter().any(|&e| {
                    let mut form = Affine::of(&scatter.func, e);
                    let own = form
                        .take(|term, _| analysis::as_axis(&scatter.func, term, extents.len()) == Some(axis));
                    own.terms.iter().any(|term| term.1.abs() == 1)
                        && form.terms.iter().all(|term| matches!(scatter.func[term.0], Expr::Dim(_)))
                }),
                _ => false,
            };
            let is_short = axis > 0 && analysis::volume(&self.graph.dims, &extents[axis..]) < SHORT as f64;
            let is_misaligned = strategy.aligned
                && strategy.vector == Some(axis)
                && window.is_some_and(|w| w != Window::exact(w.axis));
            if is_serial || is_short || is_misaligned {
                *window = None;
            }
        }
        reach::include(&mut stages.inputs, &def.reads, &windows);
        stages.members.push(Member { def: at, windows, is_result });
    }

    fn can_share(&self, group: &Group) -> bool {
        let stands_alone = |def: &Def| {
            def.node.attrs.keep || def.node.attrs.grain.is_some() || matches!(def.node.op, Op::Scatter(_))
        };
        !group.stages.members.iter().any(|member| stands_alone(&self.defs[member.def]))
    }

    /// Moves group `b` into `a` if they are alike and that costs no more than `allowance` extra.
    fn merge(&mut self, a: usize, b: usize, allowance: f64) -> bool {
        let (first, second) = (&self.groups[a], &self.groups[b]);
        if first.height != second.height
            || first.stages.extents != second.stages.extents
            || first.stages.members.len() + second.stages.members.len() > MOST_STAGES
            || !(self.can_share(first) && self.can_share(second))
        {
            return false;
        }
        let mut stages = first.stages.clone();
        stages.members.extend(second.stages.members.iter().cloned());
        stages.members.sort_by_key(|member| std::cmp::Reverse(member.def));
        for (&value, needed) in &second.stages.inputs {
            reach::widen(&mut stages.inputs, value, needed.clone());
        }
        let tiling = self.search(&stages, Some(&first.tiling));
        if tiling.time > first.tiling.time + second.tiling.time + 0.1 * allowance {
            return false;
        }
        let (members, mut reasons) =
            (std::mem::take(&mut self.groups[b].stages.members), std::mem::take(&mut self.groups[b].reasons));
        members.iter().for_each(|member| self.group_of[member.def] = Some(a));
        reasons[0] = format!(
            "{}: beside a result of its shape that reads the same data",
            self.defs[members[0].def].name(self.graph)
        );
        let group = &mut self.groups[a];
        group.reasons.append(&mut reasons);
        (group.stages, group.tiling) = (stages, tiling);
        true
    }

    /// Merges groups that read one large input, so that it is fetched once.
    fn merge_siblings(&mut self) {
        let mut last_reader: FxHashMap<(ValueId, usize), usize> = FxHashMap::default();
        for at in 0..self.groups.len() {
            let group = &self.groups[at];
            let is_large = |&&value: &&ValueId| {
                analysis::bytes(self.graph, value) > self.region.cpu.cache_bytes[1] as f64
                    && self.graph.values[value].layout == Layout::RowMajor
            };
            let keys: Vec<_> =
                group.stages.inputs.keys().filter(is_large).map(|&value| (value, group.height)).collect();
            let sibling = keys.iter().find_map(|key| last_reader.get(key).copied());
            if !group.stages.members.is_empty()
                && !sibling.is_some_and(|sibling| self.merge(sibling, at, 0.0))
            {
                last_reader.extend(keys.into_iter().map(|key| (key, at)));
            }
        }
    }

    /// Runs neighbours that each take less time than a few launches as one kernel of one tile.
    fn merge_tiny(&self, groups: Vec<Group>) -> Vec<Group> {
        let is_tiny = |group: &Group| {
            group.tiling.order.is_empty() && group.tiling.arithmetic < TINY && self.can_share(group)
        };
        let mut merged: Vec<Group> = Vec::new();
        let mut open = false;
        for mut group in groups {
            let tiny = is_tiny(&group);
            let members = || group.stages.members.iter().map(|member| &self.defs[member.def]);
            let fits = |last: &Group| {
                last.stages.members.len() + members().count() <= MOST_STAGES
                    && members().all(|def| def.or_zero.is_empty())
            };
            match merged.last_mut().filter(|last| open && tiny && fits(last)) {
                Some(last) => {
                    group.reasons[0] = format!(
                        "{}: with its neighbours, as it is too small for a kernel",
                        self.defs[group.stages.members[0].def].name(self.graph)
                    );
                    last.reasons.append(&mut group.reasons);
                    last.stages.members.splice(0..0, group.stages.members);
                    last.tiling.arithmetic += group.tiling.arithmetic;
                }
                None => {
                    open = tiny;
                    merged.push(group);
                }
            }
        }
        merged
    }
}
