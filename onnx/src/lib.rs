//! Internal to Tegula: ONNX models as `.tg` text and weights.
//!
//! [`Model::parse`] reads a model without copying its weights, and [`Model::import`] writes it as
//! source. This crate opens no file, and knows nothing of the IR.

#![forbid(unsafe_code)]

/// Gives up on the node in hand, with a reason.
macro_rules! refuse {
    ($($reason:tt)*) => {
        return Err(format!($($reason)*).into())
    };
}

mod attributes;
mod body;
mod define;
mod elem;
mod interface;
mod limits;
mod names;
mod op;
mod ops;
pub mod proto;
mod size;
mod source;
mod tensor;
mod translate;
mod value;

use std::ops::RangeInclusive;

use prost::Message;
pub use prost::bytes::Bytes;

pub use elem::Elem;
pub use names::legal_name;
pub use tensor::Tensor;

/// The operator sets that are understood. An older one is too, for the operators that have not changed since.
const OPSETS: RangeInclusive<i64> = 7..=25;

/// Why a model cannot be imported. It does not name the model's file.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl From<String> for Error {
    fn from(message: String) -> Error {
        Error(message)
    }
}

/// A parsed model. Its tensors borrow the bytes that it was read from.
pub struct Model {
    graph: proto::Graph,
    opset: i64,
    inputs: Vec<Input>,
}

/// An input that a run must give.
pub struct Input {
    pub name: String,
    pub elem: Elem,
    /// `None` if the model does not even state its rank.
    pub axes: Option<Vec<Axis>>,
}

pub enum Axis {
    Fixed(usize),
    /// A symbolic axis. One that the model leaves unnamed is named after its input and its place.
    Named(String),
}

/// What an import may ask about, beyond the model's own bytes.
pub trait Surroundings {
    /// The shape of the input of this name, if it was given.
    fn shape(&self, input: &str) -> Option<Vec<usize>>;

    /// Its contents. Only an input that decides a shape is asked for.
    fn value(&self, input: &str) -> Option<Tensor>;

    /// The outputs of a pipeline that has no inputs. The arithmetic of all calls together must be bounded.
    fn evaluate(&self, pipeline: Imported) -> Result<Vec<Tensor>, String>;

    /// The whole of a file of external data. `location` is as the model wrote it, and is not to be trusted.
    fn external(&self, location: &str) -> Result<Bytes, String>;
}

/// What to make of a model. Symbolic axes go by the model's names or by their legal ones.
pub struct Request<'a> {
    /// What the task and the pipeline are named after.
    pub name: &'a str,
    /// The file in which the source says that its weights are.
    pub weights_file: Option<&'a str>,
    /// Values of symbolic axes, which become the defaults of their dims.
    pub dims: &'a [(String, i64)],
    /// The symbolic axes that each run sets, with their bounds.
    pub per_run: &'a [(String, i64)],
    /// Tensors of the graph to give as further outputs. Other names are passed over.
    pub expose: &'a [String],
    pub surroundings: &'a dyn Surroundings,
}

pub struct Imported {
    pub source: String,
    /// The tensors that the source's `weight`s name, by key.
    pub weights: Vec<(String, Tensor)>,
    /// Each input's and output's name in the source, with its name in the model.
    pub names: Vec<(String, String)>,
}

impl Model {
    pub fn parse(bytes: Bytes) -> Result<Model, Error> {
        if bytes.starts_with(b"version https://git-lfs") {
            refuse!("this is a Git LFS pointer, not the model; run `git lfs pull`");
        }
        limits::check_parts(&bytes)?;
        let damaged = "this is not a whole ONNX model";
        let model = proto::Model::decode(bytes).map_err(|cause| format!("{damaged}: {cause}"))?;
        let Some(graph) = model.graph else { refuse!("{damaged}: it has no graph") };
        if model.opset_import.is_empty() {
            refuse!("{damaged}: it names no operator set");
        }
        let standard = model.opset_import.iter().find(|set| proto::is_standard(&set.domain));
        let opset = standard.map_or(*OPSETS.end(), |set| set.version);
        if !(1..=*OPSETS.end()).contains(&opset) {
            refuse!("it uses opset {opset}; opsets {} to {} are supported", OPSETS.start(), OPSETS.end());
        }
        Ok(Model { inputs: interface::inputs(&graph)?, graph, opset })
    }

    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// Fails with one error that lists every node that cannot be imported.
    pub fn import(&self, request: &Request) -> Result<Imported, Error> {
        translate::translate(self, request)
    }
}

/// The names of the operators that can be imported.
pub fn operators() -> impl Iterator<Item = &'static str> {
    ops::OPERATORS.iter().flat_map(|operator| operator.names.split(' '))
}
