//! GPU kernels as text.

use std::fmt::{self, Display};

use super::{Form, Kernel, Place, Writes};
use crate::size::Dims;

impl Kernel {
    pub fn display<'a>(&'a self, dims: &'a Dims) -> impl Display + 'a {
        fmt::from_fn(move |f| {
            writeln!(f, "{} workgroups of {}: {}", self.workgroups(dims), self.invocations, self.form)?;
            for (at, slot) in self.slots.iter().enumerate() {
                let place = match slot.place {
                    Place::Arg => "argument",
                    Place::Result => "result",
                    Place::Workgroup => "in workgroup memory",
                };
                writeln!(f, "  s{at}: {}, {place}", slot.ty.display(dims))?;
            }
            for (at, stage) in self.stages.iter().enumerate() {
                match &self.form {
                    Form::Tiles(parts) => {
                        let part = &parts[at];
                        writeln!(f, "  stage {:?}, {} lanes to an element", part.shape, part.lanes)?;
                    }
                    _ => writeln!(f, "  stage")?,
                }
                stage.kind.write(f, &stage.func, &stage.results, dims)?;
            }
            Ok(())
        })
    }
}

impl Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Form::Elements(None) => f.write_str("an invocation for each element"),
            Form::Elements(Some(carry)) => {
                write!(
                    f,
                    "an invocation for each element, whose loop makes {} rounds a dispatch",
                    carry.steps
                )
            }
            Form::Tiles(parts) => {
                let shape = &parts[parts.len() - 1].shape;
                write!(f, "a workgroup for each tile of {shape:?}")?;
                match parts.iter().map(|part| part.lanes).max() {
                    Some(lanes @ 2..) => write!(f, ", reducing in trees of {lanes}"),
                    _ => Ok(()),
                }
            }
            Form::Contraction(contraction) => {
                let [rows, columns] = &contraction.operands;
                write!(f, "a contraction, in tiles of {} by {}", rows.tile(), columns.tile())
            }
            Form::Lines { steps } => {
                write!(f, "an invocation for each line, which takes up to {steps} steps a dispatch")
            }
            Form::Prefix(prefix) => write!(f, "a parallel scan, in blocks of {}", prefix.block),
            Form::Scatter(writes) => f.write_str(match writes {
                Writes::Distinct => "its writes never meet",
                Writes::Serial => "its writes are made in order",
                Writes::Ranked => "its writes first find the last for each element",
                Writes::Atomic => "its writes are atomic",
                Writes::Private { .. } => "each workgroup combines its writes in its own copy",
            }),
        }
    }
}
