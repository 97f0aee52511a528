//! The schedule as text made for diffs.
//!
//! Steps are listed in the program's order and go by their names, so that no line holds anything that
//! an edit elsewhere would shift: no line numbers, ids, start times, offsets or aligned columns.

use std::collections::HashMap;

use tegula_ir::schedule::{Action, Block, Bytes, Joules, Nanos, Phase, Step};

use super::Report;

const INDENT: &str = "    ";

impl Report<'_> {
    pub fn text(&self) -> String {
        let schedule = self.schedule;
        let mut lines = vec![format!("pipeline {} on {}", self.graph.name, self.machine.name)];
        self.phase(&schedule.main, &mut lines);
        for (heading, phase) in [("once per plan", &schedule.prepare), ("once per instance", &schedule.init)]
        {
            if !phase.block.steps.is_empty() {
                lines.extend([String::new(), heading.into()]);
                self.phase(phase, &mut lines);
            }
        }
        lines.join("\n") + "\n"
    }

    fn phase(&self, phase: &Phase, lines: &mut Vec<String>) {
        let (makespan, bound) = (Nanos(phase.block.makespan_ns()), Nanos(phase.lower_bound_ns));
        lines.push(format!("makespan {makespan}, lower bound {bound}"));
        let arenas = self.machine.memories.values().zip(&phase.arenas).filter(|(_, bytes)| **bytes > 0);
        let arenas: Vec<_> =
            arenas.map(|(memory, &bytes)| format!("{} in {}", Bytes(bytes), memory.name)).collect();
        lines.push(format!("arenas {}", if arenas.is_empty() { "empty".into() } else { arenas.join(", ") }));
        let energy = || format!("energy {}, as modelled", Joules(phase.block.joules(self.machine)));
        lines.extend(self.machine.lists_watts().then(energy));
        lines.extend((!phase.block.steps.is_empty()).then(String::new));
        self.block(&phase.block, "", lines);
    }

    fn block(&self, block: &Block, indent: &str, lines: &mut Vec<String>) {
        let mut order: Vec<usize> = (0..block.steps.len()).collect();
        order.sort_by_key(|&at| (block.steps[at].position, self.rank_among_transfers(&block.steps[at])));
        let (mut listed_at, mut labels) = (vec![0; order.len()], vec![String::new(); order.len()]);
        let mut counts: HashMap<String, u32> = HashMap::new();
        for (position, &at) in order.iter().enumerate() {
            let title = block.steps[at].title();
            let count = counts.entry(title.clone()).and_modify(|count| *count += 1).or_insert(1);
            labels[at] = if *count == 1 { title } else { format!("{title} #{count}") };
            listed_at[at] = position;
        }

        let inner = format!("{indent}{INDENT}");
        for at in order {
            let step = &block.steps[at];
            lines.push(format!("{indent}{}: {}", labels[at], self.facts(step).join(", ")));
            if step.names.iter().any(|name| !labels[at].contains(&**name)) {
                let verb = if matches!(step.action, Action::Run(_)) { "computes" } else { "gives" };
                lines.push(format!("{inner}{verb} {}", step.names.join(", ")));
            }
            let mut after = step.after.clone();
            after.sort_by_key(|&earlier| listed_at[earlier as usize]);
            let after: Vec<&str> = after.iter().map(|&earlier| labels[earlier as usize].as_str()).collect();
            lines.extend((!after.is_empty()).then(|| format!("{inner}after {}", after.join("; "))));
            lines.extend(step.reasons.iter().map(|reason| format!("{inner}- {reason}")));
            for (heading, body) in step.action.headings().iter().zip(step.action.blocks()) {
                if !body.steps.is_empty() {
                    lines.push(format!("{inner}{heading}:"));
                    self.block(body, &format!("{inner}{INDENT}"), lines);
                }
            }
        }
    }

    /// Orders the transfers that come before one step by something other than their times.
    fn rank_among_transfers(&self, step: &Step) -> impl Ord {
        let Action::Transfer { from, .. } = &step.action else { return (true, None) };
        let leaves_host = self.schedule.buffers[from.buffer].memory == self.machine.host();
        (false, Some((step.names.clone(), leaves_host, from.offset.constant)))
    }

    fn facts(&self, step: &Step) -> Vec<String> {
        let place = self.schedule.whereabouts(step, self.machine);
        let kind = match &step.action {
            Action::Run(_) => "kernel ",
            Action::Call(_) if step.is_collective() => "collective ",
            Action::Call(_) => "extern ",
            _ => "",
        };
        let mut facts = vec![format!("{kind}on {place}")];
        let is_shared = step.workers.len() > 1 && self.machine.devices[step.device].is_cpu();
        facts.extend(is_shared.then(|| format!("{} workers", step.workers.len())));
        match &step.action {
            Action::Copy { to, .. } | Action::Transfer { to, .. } => {
                facts.push(Bytes(self.graph.dims.upper(&to.bytes).max(0) as u64).to_string());
            }
            Action::Repeat(repeat) => facts.push(format!("up to {} rounds", repeat.max_rounds)),
            _ => {}
        }
        facts.push(format!(
            "{}{}",
            Nanos(step.duration_ns()),
            if step.worst_case { " at worst" } else { "" }
        ));
        facts.extend(step.level.map(|level| format!("slowed to {}%", (level.speed * 1e4).round() / 1e2)));
        facts.extend((step.priority != 0).then(|| format!("priority {}", step.priority)));
        facts.extend(step.deadline_ns.map(|due| format!("due by {}", Nanos(due))));
        facts
    }
}
