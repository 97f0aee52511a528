//! What a plan takes, gives and keeps.

use std::fmt;

use tegula_plan::{DimDef, Elem};

/// A pipeline's inputs, outputs, states, dims and extern tasks.
///
/// ```no_run
/// # fn show(plan: &tegula_runtime::Plan) {
/// for input in &plan.signature().inputs {
///     println!("{input}"); // img: f32[H <= 2160, 3840]
/// }
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signature {
    /// The pipeline's name.
    pub name: String,
    /// Its parameters, in order.
    pub inputs: Vec<TensorInfo>,
    /// Its results, in order.
    pub outputs: Vec<TensorInfo>,
    /// Its states. That of a task's K-th call is named `TASK.K.NAME`.
    pub states: Vec<TensorInfo>,
    /// The dims of its source.
    pub dims: Vec<DimInfo>,
    /// The extern tasks that it calls.
    pub externs: Vec<ExternInfo>,
}

/// The name and type of an input, an output or a state. It is displayed as in source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// Its name.
    pub name: String,
    /// The type of its elements.
    pub elem: Elem,
    /// Its axes, outermost first. A scalar has none.
    pub shape: Vec<Axis>,
    /// Whether it takes a row pitch with each run.
    pub pitched: bool,
}

/// The extent of one axis.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Axis {
    /// The same in every run.
    Fixed(usize),
    /// A per-run dim alone.
    #[non_exhaustive]
    Dim {
        /// The dim's name.
        name: String,
        /// Its bound.
        max: usize,
    },
    /// An expression of per-run dims.
    #[non_exhaustive]
    Derived {
        /// A value that it never exceeds.
        max: usize,
    },
}

/// A `dim` of the source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DimInfo {
    /// Its name.
    pub name: String,
    /// The value that it was compiled for, or the bound of a per-run dim.
    pub value: usize,
    /// Whether each run's inputs set it.
    pub per_run: bool,
}

/// An `extern task` of the source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExternInfo {
    /// Its name.
    pub name: String,
    /// The names of its parameters, in order.
    pub params: Vec<String>,
    /// The names of its results, in order.
    pub results: Vec<String>,
    /// Whether the plan can run it when it is not supplied, or fails.
    pub has_body: bool,
}

impl Signature {
    /// The signature that a plan's file holds.
    pub(crate) fn of(stored: &tegula_plan::Signature) -> Signature {
        let axis = |size: &tegula_plan::Size| {
            let max = size.upper(&stored.dims).max(0) as usize;
            match size.as_dim().map(|dim| &stored.dims[dim].def) {
                Some(DimDef::Given(name)) => Axis::Dim { name: name.clone(), max },
                _ if size.as_const().is_some() => Axis::Fixed(max),
                _ => Axis::Derived { max },
            }
        };
        let tensors = |tensors: &[tegula_plan::Tensor]| {
            let info = |tensor: &tegula_plan::Tensor| TensorInfo {
                name: tensor.name.clone(),
                elem: tensor.elem,
                shape: tensor.shape.iter().map(axis).collect(),
                pitched: tensor.pitch.is_some(),
            };
            tensors.iter().map(info).collect()
        };

        let fixed = |(name, value): &(String, i64)| DimInfo {
            name: name.clone(),
            value: *value as usize,
            per_run: false,
        };
        let mut dims: Vec<DimInfo> = stored.fixed_dims.iter().map(fixed).collect();
        for (id, dim) in (0..).zip(&stored.dims) {
            if let DimDef::Given(name) = &dim.def
                && stored.inputs.iter().all(|input| input.pitch != Some(id))
            {
                dims.push(DimInfo { name: name.clone(), value: dim.max as usize, per_run: true });
            }
        }
        let task = |task: &tegula_plan::Extern| {
            let tegula_plan::Extern { name, params, results, has_body } = task.clone();
            ExternInfo { name, params, results, has_body }
        };
        Signature {
            name: stored.name.clone(),
            inputs: tensors(&stored.inputs),
            outputs: tensors(&stored.outputs),
            states: tensors(&stored.states),
            dims,
            externs: stored.externs.iter().map(task).collect(),
        }
    }
}

impl TensorInfo {
    /// A shape that it exceeds in no run.
    pub fn max_shape(&self) -> Vec<usize> {
        self.shape.iter().map(Axis::max).collect()
    }
}

impl Axis {
    /// An extent that it exceeds in no run.
    pub fn max(&self) -> usize {
        match *self {
            Axis::Fixed(max) | Axis::Dim { max, .. } | Axis::Derived { max } => max,
        }
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.elem)?;
        for (at, axis) in self.shape.iter().enumerate() {
            write!(f, "{}{axis}", if at == 0 { "[" } else { ", " })?;
        }
        f.write_str(if self.shape.is_empty() { "" } else { "]" })
    }
}

impl fmt::Display for Axis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Axis::Fixed(extent) => write!(f, "{extent}"),
            Axis::Dim { name, max } => write!(f, "{name} <= {max}"),
            Axis::Derived { max } => write!(f, "<= {max}"),
        }
    }
}
