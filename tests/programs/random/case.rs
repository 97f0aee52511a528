//! A generated program, in parts that can be taken away, and the data that it runs on.

use std::fmt::{self, Display};
use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use tegula_ir::scalar::{Elem, Scalar, cast};
use tegula_ir::tensor::Tensor;

use super::num::Num;

#[derive(Clone, Debug)]
pub struct Dim {
    pub name: String,
    pub value: usize,
    pub is_per_run: bool,
}

/// An input, a weight or an output.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: String,
    /// Its type in source.
    pub ty: String,
    pub num: Num,
}

/// A statement of the pipeline's outermost body.
#[derive(Clone, Debug)]
pub struct Line {
    pub text: String,
    /// The stored tensors that it defines.
    pub defines: Vec<Port>,
}

#[derive(Clone, Debug, Default)]
pub struct Case {
    pub seed: u64,
    pub dims: Vec<Dim>,
    pub items: Vec<String>,
    pub inputs: Vec<Port>,
    pub lines: Vec<Line>,
    pub outputs: Vec<Port>,
}

impl Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = |ports: &[Port]| {
            ports.iter().map(|p| format!("{}: {}", p.name, p.ty)).collect::<Vec<_>>().join(", ")
        };
        for dim in &self.dims {
            writeln!(f, "dim {} {} {};", dim.name, if dim.is_per_run { "<=" } else { "=" }, dim.value)?;
        }
        self.items.iter().try_for_each(|item| writeln!(f, "{item}"))?;
        writeln!(f, "pipeline random({}) -> ({}) {{", ports(&self.inputs), ports(&self.outputs))?;
        self.lines.iter().try_for_each(|line| writeln!(f, "    {}", line.text))?;
        writeln!(f, "}}")
    }
}

impl Case {
    /// A stream of its own for each purpose, so that the data stays as the program shrinks.
    pub fn rng(&self, purpose: impl Hash) -> Rng {
        let mut hasher = DefaultHasher::new();
        (self.seed, purpose).hash(&mut hasher);
        Rng::with_seed(hasher.finish())
    }

    /// The value of a per-run dim in a run. The first run has it at its bound.
    pub fn extent(&self, name: &str, bound: usize, run: usize) -> usize {
        let mut rng = self.rng((name, run));
        match rng.u32(..8) {
            _ if run == 0 => bound,
            0 => 0,
            1 => bound.min(1),
            2 => bound.saturating_sub(1),
            _ => rng.usize(..=bound),
        }
    }

    /// The contents of an input or a weight in a run.
    pub fn data(&self, name: &str, elem: Elem, shape: Vec<usize>, run: usize) -> Tensor {
        let mut ports = self.inputs.iter().chain(self.lines.iter().flat_map(|line| &line.defines));
        let num = ports.find(|port| port.name == name).map_or(Num::whole(1.0), |port| port.num);
        let mut rng = self.rng((name, run));
        let (style, mut tensor) = (rng.u32(..4), Tensor::zeros(elem, shape));
        for at in 0..tensor.len() {
            let value = match elem.int_range() {
                Some((min, max)) => Scalar::int(
                    elem,
                    match style {
                        0 => rng.i64(min..=max),
                        1 => rng
                            .choice([min, min + 1, -1, 0, 1, 2, 7, 31, 32, max / 2 + 1, max - 1, max])
                            .unwrap(),
                        _ => rng.i64(min.max(-9)..=40),
                    },
                ),
                None if elem == Elem::Bool => Scalar::bool(rng.bool()),
                None => cast(elem, Scalar::f64(float(&mut rng, num, style))),
            };
            tensor.set(at, value);
            if elem == Elem::Bool && style == 0 {
                // Any byte but 0 is true.
                tensor.bytes[at] *= rng.choice([1, 2, 128, 255]).unwrap();
            }
        }
        tensor
    }
}

fn float(rng: &mut Rng, num: Num, style: u32) -> f64 {
    const EDGES: [f64; 14] = [
        f64::NAN,
        f64::INFINITY,
        0.0,
        0.5,
        1.5,
        2.5,
        127.9,
        256.0,
        65520.0,
        8388609.0,
        2147483648.0,
        4294967296.0,
        1e19,
        1e-7,
    ];
    let sign = if rng.bool() { 1.0 } else { -1.0 };
    let magnitude = rng.f64() * num.max.min(64.0);
    match num.grid {
        _ if num.is_wild && rng.u32(..2 << (2 * style)) == 0 => sign * rng.choice(EDGES).unwrap(),
        _ if num.is_wild => sign * magnitude * 300.0,
        Some(grid) => sign * (magnitude * 2f64.powi(grid)).round() / 2f64.powi(grid),
        None => sign * magnitude,
    }
}
