//! The steps of a run and their edges, for Graphviz.

use tegula_ir::schedule::{Action, Block, Nanos};

use super::Report;

/// Fills for devices, in turn.
const FILLS: [&str; 6] = ["#cfe2f8", "#cdeccf", "#fbe3bd", "#e5d5f5", "#c9ecee", "#f6d3e2"];
const CRITICAL: &str = ", color=\"#c62828\", penwidth=2";

impl Report<'_> {
    pub fn dot(&self) -> String {
        let mut lines = vec![
            format!("digraph {} {{", quoted(&self.graph.name)),
            "node [shape=box, style=\"filled,rounded\", fontname=\"sans-serif\"];".into(),
            "graph [fontname=\"sans-serif\"];".into(),
        ];
        self.nodes(&self.schedule.main.block, &mut 0, &mut lines);
        lines.join("\n    ") + "\n}\n"
    }

    /// Nodes go by their steps' ids. The critical path of each block is red.
    fn nodes(&self, block: &Block, next_id: &mut usize, lines: &mut Vec<String>) {
        let path = block.critical_path();
        let mut ids = Vec::new();
        for (at, step) in block.steps.iter().enumerate() {
            let id = *next_id;
            *next_id += 1;
            ids.push(id);
            let place = self.schedule.whereabouts(step, self.machine);
            let label = quoted(&format!("{}\n{place}, {}", step.title(), Nanos(step.duration_ns())));
            let fill = match step.action {
                Action::Transfer { .. } => "#eeeeee",
                _ => FILLS[step.device.as_u32() as usize % FILLS.len()],
            };
            let on_path = path.binary_search(&at).ok();
            lines.push(format!(
                "s{id} [label={label}, fillcolor=\"{fill}\"{}];",
                on_path.map_or("", |_| CRITICAL)
            ));
            let cause = on_path.and_then(|position| position.checked_sub(1)).map(|position| path[position]);
            for &earlier in &step.after {
                let look = if cause == Some(earlier as usize) { CRITICAL } else { "" };
                lines.push(format!("s{} -> s{id} [style=solid{look}];", ids[earlier as usize]));
            }
            for (heading, body) in step.action.headings().iter().zip(step.action.blocks()) {
                let first = *next_id;
                if !body.steps.is_empty() {
                    lines.push(format!("subgraph cluster_{first} {{ label=\"{heading}\";"));
                    self.nodes(body, next_id, lines);
                    lines.extend(["}".into(), format!("s{id} -> s{first} [style=dotted];")]);
                }
            }
        }
    }
}

/// A DOT string that shows exactly `text`. Graphviz also reads HTML entities in a label.
fn quoted(text: &str) -> String {
    format!(
        "\"{}\"",
        text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace('\n', "\\n")
    )
}
