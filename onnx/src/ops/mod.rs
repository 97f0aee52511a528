//! The operators. Each checks its node, and writes the definitions that give its outputs.

mod arithmetic;
mod convolution;
mod index;
mod layout;
mod normalise;
mod pool;
mod product;
mod recurrent;
mod reduce;
mod resize;
mod shape;
mod unary;
mod window;

use crate::op::{Op, Result};
use crate::value::Value;
use crate::{Elem, proto};

/// What an operator does about `f16` and `bf16`, which cannot be computed with.
#[derive(Clone, Copy, PartialEq)]
enum Halves {
    /// It is given `f32` in their place, and its results are rounded back.
    Widened,
    /// It only moves them, or converts them itself.
    Given,
}

pub struct Operator {
    /// The operators that `import` serves, with spaces between them.
    pub names: &'static str,
    halves: Halves,
    import: fn(&Op) -> Result<Vec<Value>>,
}

macro_rules! operators {
    ($($names:literal, $halves:ident => $import:path;)*) => {
        pub const OPERATORS: &[Operator] = &[
            $(Operator { names: $names, halves: Halves::$halves, import: |op| $import(op).map(Vec::from) }),*
        ];
    };
}

operators! {
    "Ceil Cos Erf Exp Floor Log Round Sin Sqrt Tan Tanh", Widened => unary::built_in;
    "Abs BitwiseNot Neg Not Reciprocal Sign", Widened => unary::simple;
    "IsInf IsNaN", Widened => unary::classify;
    "Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Selu", Widened => unary::activate;
    "Sigmoid Softplus Softsign ThresholdedRelu", Widened => unary::activate;
    "Cast CastLike", Given => unary::cast;
    "Clip", Widened => unary::clip;
    "PRelu", Widened => arithmetic::prelu;
    "Add Div Mod Mul Sub", Widened => arithmetic::binary;
    "Equal Greater GreaterOrEqual Less LessOrEqual", Widened => arithmetic::compare;
    "And BitShift BitwiseAnd BitwiseOr BitwiseXor Or Xor", Given => arithmetic::bitwise;
    "Max Mean Min Sum", Widened => arithmetic::variadic;
    "Pow", Given => arithmetic::power;
    "Where", Given => arithmetic::select;

    "Constant", Given => shape::constant;
    "ConstantOfShape", Given => shape::constant_of_shape;
    "Dropout", Given => shape::dropout;
    "Expand", Given => shape::expand;
    "Flatten", Given => shape::flatten;
    "Identity", Given => shape::identity;
    "Range", Widened => shape::range;
    "Reshape", Given => shape::reshape;
    "Shape", Given => shape::shape;
    "Size", Given => shape::size;
    "Squeeze", Given => shape::squeeze;
    "Unsqueeze", Given => shape::unsqueeze;

    "Concat", Given => layout::concat;
    "DepthToSpace", Given => layout::depth_to_space;
    "Pad", Given => layout::pad;
    "Slice", Given => layout::slice;
    "SpaceToDepth", Given => layout::space_to_depth;
    "Split", Given => layout::split;
    "Tile", Given => layout::tile;
    "Transpose", Given => layout::transpose;
    "Trilu", Given => layout::triangle;

    "Gather", Given => index::gather;
    "GatherElements", Given => index::gather_elements;
    "GatherND", Given => index::gather_nd;
    "Scatter ScatterElements", Widened => index::scatter_elements;
    "ScatterND", Widened => index::scatter_nd;

    "ArgMax ArgMin", Widened => reduce::position;
    "CumSum", Widened => reduce::running_sum;
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean", Widened => reduce::reduce;
    "ReduceMin ReduceProd ReduceSum ReduceSumSquare", Widened => reduce::reduce;
    "TopK", Widened => reduce::top_k;

    "Einsum", Widened => product::einsum;
    "Gemm", Widened => product::gemm;
    "MatMul", Widened => product::matmul;
    "Conv", Widened => convolution::forward;
    "ConvTranspose", Widened => convolution::transposed;
    "AveragePool", Widened => pool::average;
    "GlobalAveragePool GlobalMaxPool", Widened => pool::global;
    "MaxPool", Widened => pool::maximum;
    "Resize Upsample", Given => resize::resize;

    "BatchNormalization", Given => normalise::batch;
    "GroupNormalization InstanceNormalization", Widened => normalise::group;
    "LayerNormalization", Given => normalise::layer;
    "LRN", Widened => normalise::local_response;
    "LogSoftmax Softmax", Widened => normalise::softmax;
    "RMSNormalization", Given => normalise::root_mean_square;
    "GRU LSTM RNN", Widened => recurrent::recurrent;
}

impl From<Value> for Vec<Value> {
    fn from(only: Value) -> Vec<Value> {
        vec![only]
    }
}

pub fn find(node: &proto::Node) -> Result<&'static Operator> {
    let serves = |operator: &&Operator| operator.names.split(' ').any(|name| name == node.op_type);
    match OPERATORS.iter().find(serves) {
        Some(operator) if proto::is_standard(&node.domain) => Ok(operator),
        _ => refuse!("this operator is not supported"),
    }
}

impl Operator {
    pub fn apply(&self, mut op: Op) -> Result<Vec<Value>> {
        let floats = || op.inputs.iter().flatten().map(|input| input.elem).filter(|elem| elem.is_float());
        let half = floats().find(|elem| elem.is_storage() && self.halves == Halves::Widened);
        if let Some(half) = half {
            if let Some(other) = floats().find(|&elem| elem != half) {
                refuse!("it mixes {half} with {other}");
            }
            op.inputs = op.inputs.iter().map(|input| input.as_ref().map(|input| op.widened(input))).collect();
        }
        let outputs = (self.import)(&op)?;
        op.check_all_read()?;
        let narrowed = |output: Value| match half {
            Some(half) if output.elem == Elem::F32 => op.cast(&output, half),
            _ => output,
        };
        Ok(outputs.into_iter().map(narrowed).collect())
    }
}
