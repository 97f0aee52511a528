//! Kernels as text.

use std::fmt::{self, Display, Write};

use super::{Code, Kernel, Place, Stage, StageKind, Window};
use crate::expr::Func;
use crate::graph::Layout;
use crate::size::Dims;

impl Kernel {
    pub fn display<'a>(&'a self, dims: &'a Dims) -> impl Display + 'a {
        fmt::from_fn(move |f| {
            let axis = |axis: &super::GridAxis| format!("{} by {}", dims.display(&axis.extent), axis.tile);
            let grid: Vec<String> = self.grid.iter().map(axis).collect();
            writeln!(
                f,
                "grid [{}], {} tiles, {} bytes of scratch",
                grid.join(", "),
                dims.display(&self.tiles),
                self.scratch_bytes
            )?;
            for (at, slot) in self.slots.iter().enumerate() {
                write!(f, "  s{at}: {}", slot.ty.display(dims))?;
                match slot.layout {
                    Layout::RowMajor => {}
                    Layout::Pitched(_) => f.write_str(", pitched")?,
                    Layout::Panels { width, .. } => write!(f, ", in panels of {width}")?,
                }
                match &slot.place {
                    Place::Arg => writeln!(f, ", argument")?,
                    Place::ArgOrZero => writeln!(f, ", argument that may be empty")?,
                    Place::Result => writeln!(f, ", result")?,
                    Place::Scratch { offset, shape } => writeln!(f, ", scratch {shape:?} at {offset}")?,
                }
            }
            self.stages.iter().try_for_each(|stage| write_stage(f, stage, dims))
        })
    }
}

impl Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Code::Cpu(id) => write!(f, "{id}"),
            Code::Gpu(id) => write!(f, "{id}"),
        }
    }
}

impl Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tile{}", self.axis)?;
        if (self.num, self.den) != (1, 1) {
            write!(f, " * {}/{}", self.num, self.den)?;
        }
        if (self.lo, self.hi) != (0, 0) {
            write!(f, " {:+}..{:+}", self.lo, self.hi)?;
        }
        Ok(())
    }
}

fn write_stage(f: &mut impl Write, stage: &Stage, dims: &Dims) -> fmt::Result {
    let part = |(window, extent): (&Option<Window>, _)| {
        window.map_or_else(|| dims.display(extent).to_string(), |w| w.to_string())
    };
    let parts: Vec<String> = stage.windows.iter().zip(&stage.extents).map(part).collect();
    let strategy = stage.strategy;
    let along = strategy.vector.map_or("its reductions".into(), |axis| format!("i{axis}"));
    write!(f, "  stage [{}], {} lanes along {along}", parts.join(", "), strategy.lanes)?;
    if let Some(phases) = strategy.phases {
        write!(f, ", {phases} phases")?;
    }
    if let Some((axis, rows)) = strategy.rows {
        write!(f, ", {rows} rows of i{axis}")?;
    }
    let notes = [
        (strategy.flat, "flat"),
        (stage.slides, "sliding"),
        (stage.streams, "streaming"),
        (!stage.prefetch.is_empty(), "prefetching"),
    ];
    notes.iter().filter(|note| note.0).try_for_each(|note| write!(f, ", {}", note.1))?;
    writeln!(f)?;
    stage.kind.write(f, &stage.func, &stage.results, dims)
}

impl StageKind {
    /// Writes what a stage computes, and into which slots.
    pub(crate) fn write(&self, f: &mut impl Write, func: &Func, results: &[u32], dims: &Dims) -> fmt::Result {
        let text = func.text(dims, &self.roots(), |slot| format!("s{slot}"));
        text.lines.iter().try_for_each(|line| writeln!(f, "    {line}"))?;
        match self {
            StageKind::Map(_) => results
                .iter()
                .zip(&text.roots)
                .try_for_each(|(slot, value)| writeln!(f, "    s{slot} = {value}")),
            StageKind::Scan { axis, reverse, .. } => {
                let direction = if *reverse { "rev " } else { "" };
                text.roots.chunks(2).enumerate().try_for_each(|(at, pair)| {
                    let slot = results.get(at).map_or("_".into(), |slot| format!("s{slot}"));
                    writeln!(f, "    {slot} = scan[{direction}i{axis}]({}; {})", pair[0], pair[1])
                })
            }
            StageKind::Scatter { index, combine, .. } => {
                let (index, value) = (text.roots[..index.len()].join(", "), &text.roots[index.len()]);
                let op = combine.map_or("", |op| op.symbol().unwrap_or(op.name()));
                writeln!(f, "    s{}[{index}] {op}= {value}", results[0])
            }
        }
    }
}
