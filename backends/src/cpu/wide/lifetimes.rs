//! Where each value is live, as a span of positions in the function's instructions.

use std::ops::Range;

use cranelift_entity::SecondaryMap;

use super::code::{Function, Kind};
use crate::cpu::emitter::{Block, BlockKind, Value};

pub struct Lifetimes {
    /// From the definition to the last use, or to the end of the outermost loop that repeats a use.
    /// A value that has a home starts at 0.
    pub spans: SecondaryMap<Value, Range<usize>>,
    /// The routine's innermost loops, each from its label to the jump back there.
    pub inner_loops: Vec<Range<usize>>,
}

impl Lifetimes {
    pub fn of(function: &Function) -> Lifetimes {
        let mut labels = SecondaryMap::<Block, Option<usize>>::new();
        let mut loop_ends = SecondaryMap::<Block, Option<usize>>::new();
        let mut inner_loops: Vec<Range<usize>> = Vec::new();
        let mut last_end = 0;
        for (position, inst) in function.insts.iter().enumerate() {
            match inst.kind {
                Kind::Label(block) => labels[block] = Some(position),
                Kind::Jump(block) => {
                    let Some(start) = labels[block] else { continue };
                    loop_ends[block] = Some(position);
                    if function.blocks[block] == BlockKind::Loop {
                        if last_end < start {
                            inner_loops.push(start..position);
                        }
                        last_end = position;
                    }
                }
                _ => {}
            }
        }

        let mut spans = SecondaryMap::<Value, Range<usize>>::with_capacity(function.values.len());
        let mut open: Vec<Range<usize>> = Vec::new();
        for (position, inst) in function.insts.iter().enumerate() {
            if let Kind::Label(block) = inst.kind {
                open.retain(|around| around.end > position);
                open.extend(loop_ends[block].map(|end| position..end));
            }
            inst.for_each_use(|value| {
                let span = &mut spans[value];
                let repeated = open.iter().find(|around| around.start > span.start);
                // One past the jump, since the value is still wanted after it.
                span.end = span.end.max(repeated.map_or(position, |around| around.end + 1));
            });
            inst.defs().for_each(|value| spans[value] = position..position);
        }
        Lifetimes { spans, inner_loops }
    }
}
