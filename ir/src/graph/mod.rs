//! What a program computes. Values are tensors, and none is ever overwritten.

mod print;
mod source;
mod verify;

use std::sync::Arc;

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;

use crate::attrs::Attrs;
use crate::expr::{Carried, ExprId, Func};
use crate::scalar::{BinOp, Elem};
use crate::size::{DimId, Dims, Size};
use crate::tensor::Tensor;
pub use print::FuncText;
pub use source::{SourceFile, Span};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(u32);
entity_impl!(ValueId, "v");

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub elem: Elem,
    /// No extent is negative in any run.
    pub shape: Vec<Size>,
}

/// How a value lies in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Layout {
    #[default]
    RowMajor,
    /// An input whose first axis steps by this many elements.
    Pitched(DimId),
    /// Cut along `axis` into panels of `width` elements, the last one padded. A panel is row-major
    /// over the axes after the first `outer`, with `axis` moved last. Only kernels see this layout.
    Panels { outer: u8, axis: u8, width: u32 },
}

/// Where a value comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// An index into [`Graph::inputs`].
    Input(u32),
    Constant(Arc<Tensor>),
    /// An index into [`Graph::weights`].
    Weight(u32),
    /// An index into [`Graph::states`]: the state as the run finds it.
    State(u32),
    /// An output of a node, or the counter or a carried value of a [`Repeat`].
    Computed,
}

#[derive(Clone, Debug)]
pub struct Value {
    /// The definition that this is, or is a part of. Names need not be unique.
    pub name: Arc<str>,
    pub ty: Type,
    pub source: Source,
    pub layout: Layout,
    /// A bit for each axis with no extent, whose entry in the shape is 0. Only a map gives such a
    /// value, and only loads with no mode read it. Simplifying leaves none.
    pub unbounded: u8,
    pub span: Span,
}

/// A tensor for each of `results`, all of the shape of the node's outputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Map {
    pub func: Func,
    pub results: Vec<ExprId>,
}

/// A tensor for each of `carried`, holding its `next`. An `init` does not use the scanned axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    pub func: Func,
    pub axis: usize,
    pub reverse: bool,
    pub carried: Vec<Carried>,
}

/// The node's first input, with one write for each point of `extents` in row-major order. A write
/// out of range is dropped. Loads see that input as it was.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scatter {
    /// Its axes run from 0 over `extents`.
    pub func: Func,
    pub extents: Vec<Size>,
    /// A subscript of any integer type for every axis of the target.
    pub index: Vec<ExprId>,
    pub value: ExprId,
    /// The element becomes `combine(element, value)`, or without one `value`.
    pub combine: Option<BinOp>,
}

/// The node's inputs are the counter's start and end, two `i32` scalars, and then the first value
/// of each of `carried`. Its outputs are their last values.
#[derive(Clone, Debug)]
pub struct Repeat {
    pub counter: ValueId,
    pub carried: Vec<ValueId>,
    /// The most rounds that any run can take.
    pub max_rounds: u64,
    /// Run before each round, with the counter in range. Its one result is a `bool` scalar.
    pub test: Option<Body>,
    /// Its results are the next values of `carried`.
    pub body: Body,
}

/// A call of a task that the embedding program supplies.
#[derive(Clone, Debug)]
pub struct Extern {
    pub task: Arc<str>,
    /// Numbers the calls of a pipeline, so that two schedules of it can tell which is which.
    pub site: u32,
    /// The declared name of each input, and of each output. An output named like an input arrives
    /// holding its value. A `const` parameter is an input like any other.
    pub params: Vec<Arc<str>>,
    pub results: Vec<Arc<str>>,
    /// Computes the outputs when nothing is supplied, or that fails.
    pub body: Option<Body>,
}

/// An operation over the processes of a distributed run. It has one output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Collective {
    /// The sum of every rank's input.
    Reduce,
    /// Every rank's input, along a new first axis. The run fails unless that has one place for each.
    Gather,
    /// This process's number, and how many there are: `i32` scalars, with no input.
    Rank,
    Ranks,
}

impl Collective {
    pub const ALL: [Collective; 4] = [Self::Reduce, Self::Gather, Self::Rank, Self::Ranks];

    /// The runtime's task that gives the results of a `Reduce` or a `Gather`.
    pub const WAIT: &'static str = "collective.wait";

    /// The name in source.
    pub fn name(self) -> &'static str {
        &self.task()["collective.".len()..]
    }

    /// The runtime's task that does it, or starts it.
    pub fn task(self) -> &'static str {
        ["collective.allreduce", "collective.allgather", "collective.rank", "collective.ranks"][self as usize]
    }

    /// Whether a task is one of those.
    pub fn is_task(name: &str) -> bool {
        name.starts_with("collective.")
    }
}

#[derive(Clone, Debug)]
pub enum Op {
    Map(Map),
    Scan(Scan),
    Scatter(Scatter),
    /// The input's elements, in order, in the output's shape.
    Reshape,
    /// The input's sub-tensor at these leading subscripts.
    Slice(Vec<u32>),
    /// Sub-tensors put at leading subscripts, all of one length and all different. The inputs are a
    /// part for each, then the tensor that supplies the rest, which is left out if there is no rest.
    Join(Vec<Vec<u32>>),
    /// The input is a `bool` scalar. The outputs are the results of the body that is taken.
    When {
        then: Body,
        otherwise: Body,
    },
    Repeat(Box<Repeat>),
    Extern(Box<Extern>),
    /// A pass turns each into calls of tasks that the runtime supplies.
    Collective(Collective),
    /// Fails the run with this text unless the input, a `bool` scalar, is true.
    Assert(String),
}

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    /// What the operation itself reads. Nested bodies also read values around them, unlisted.
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    pub attrs: Arc<Attrs>,
    pub span: Span,
}

/// Nodes, each after those that it reads. They and the results may use any value of an enclosing
/// body that is defined by then, and any that is not [`Source::Computed`].
#[derive(Clone, Debug, Default)]
pub struct Body {
    pub nodes: Vec<Node>,
    pub results: Vec<ValueId>,
}

/// A tensor read from a safetensors file when the plan is built or loaded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Weight {
    /// The file that its own source names, if that is not the main source; else `None`.
    pub file: Option<String>,
    pub key: String,
    pub value: ValueId,
}

#[derive(Clone, Debug)]
pub struct State {
    /// The name in a checkpoint: `NAME`, or `TASK.K.NAME`.
    pub name: String,
    /// The state as a run finds it.
    pub value: ValueId,
}

/// One pipeline, with every task call expanded.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub name: String,
    pub sources: Vec<SourceFile>,
    pub dims: Dims,
    /// The main source's other dims, with the values that they were given.
    pub fixed_dims: Vec<(String, i64)>,
    pub values: PrimaryMap<ValueId, Value>,
    pub inputs: Vec<ValueId>,
    /// The name of each output.
    pub outputs: Vec<String>,
    pub weights: Vec<Weight>,
    /// The file that the main source names with `weights`.
    pub weights_file: Option<String>,
    pub states: Vec<State>,
    /// Work on constants and weights, done once per loaded plan. The other two bodies may use its
    /// results, which ascend. It is empty until the passes fill it.
    pub prepare: Body,
    /// Its results are the first value of each state, made of constants and weights.
    pub init: Body,
    /// Its results are the outputs, then the next value of each state. Any may repeat, or be an input.
    pub main: Body,
}

impl Graph {
    /// Adds a row-major value for a node to give.
    pub fn computed(&mut self, name: Arc<str>, ty: Type, span: Span) -> ValueId {
        self.values.push(Value {
            name,
            ty,
            source: Source::Computed,
            layout: Layout::RowMajor,
            unbounded: 0,
            span,
        })
    }
}

impl Op {
    pub fn bodies(&self) -> Vec<&Body> {
        match self {
            Op::When { then, otherwise } => vec![then, otherwise],
            Op::Repeat(repeat) => repeat.test.iter().chain([&repeat.body]).collect(),
            Op::Extern(call) => call.body.iter().collect(),
            _ => Vec::new(),
        }
    }

    pub fn bodies_mut(&mut self) -> Vec<&mut Body> {
        match self {
            Op::When { then, otherwise } => vec![then, otherwise],
            Op::Repeat(repeat) => repeat.test.iter_mut().chain([&mut repeat.body]).collect(),
            Op::Extern(call) => call.body.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    /// The expressions of a map, scan or scatter: the operations that become kernels.
    pub fn func(&self) -> Option<&Func> {
        match self {
            Op::Map(Map { func, .. }) | Op::Scan(Scan { func, .. }) | Op::Scatter(Scatter { func, .. }) => {
                Some(func)
            }
            _ => None,
        }
    }
}

impl Node {
    /// Whether it must run even when nothing uses its outputs.
    pub fn has_effect(&self) -> bool {
        matches!(
            self.op,
            Op::Extern(_) | Op::Assert(_) | Op::Collective(Collective::Reduce | Collective::Gather)
        ) || self.op.bodies().iter().any(|body| body.nodes.iter().any(Node::has_effect))
    }

    /// Has this node and those inside it read other values in place of some.
    pub fn replace_uses(&mut self, by: &FxHashMap<ValueId, ValueId>) {
        let replace = |value: &mut ValueId| *value = *by.get(value).unwrap_or(value);
        self.inputs.iter_mut().for_each(replace);
        for body in self.op.bodies_mut() {
            body.nodes.iter_mut().for_each(|node| node.replace_uses(by));
            body.results.iter_mut().for_each(replace);
        }
    }

    /// Visits every use of a value by this node or inside its bodies.
    pub fn for_each_use(&self, visit: &mut impl FnMut(ValueId)) {
        self.inputs.iter().copied().for_each(&mut *visit);
        for body in self.op.bodies() {
            body.nodes.iter().for_each(|node| node.for_each_use(visit));
            body.results.iter().copied().for_each(&mut *visit);
        }
    }
}
