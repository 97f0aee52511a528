//! Small models, written as protobuf.

use tegula_onnx::Elem;
use tegula_onnx::proto::{self, Attribute, AttributeType, Dimension, Message, Node, Tensor, ValueInfo};

#[derive(Clone)]
pub struct Graph(pub proto::Graph, pub i64);

pub fn graph() -> Graph {
    Graph(proto::Graph::default(), 17)
}

pub fn int(name: &str, i: i64) -> Attribute {
    Attribute { name: name.into(), i, r#type: AttributeType::Int as i32, ..Attribute::default() }
}

pub fn ints(name: &str, ints: &[i64]) -> Attribute {
    Attribute {
        name: name.into(),
        ints: ints.into(),
        r#type: AttributeType::Ints as i32,
        ..Attribute::default()
    }
}

impl Graph {
    /// Each word of `shape` is an extent or the name of a symbolic axis.
    pub fn input(mut self, name: &str, elem: Elem, shape: &str) -> Graph {
        let axis = |word: &str| Dimension { dim_value: word.parse().ok(), dim_param: word.into() };
        let shape = Some(proto::Shape { dim: shape.split_whitespace().map(axis).collect() });
        let tensor_type = Some(proto::TensorType { elem_type: elem as i32, shape });
        self.0.input.push(ValueInfo { name: name.into(), r#type: Some(proto::Type { tensor_type }) });
        self
    }

    pub fn output(mut self, name: &str) -> Graph {
        self.0.output.push(ValueInfo { name: name.into(), r#type: None });
        self
    }

    pub fn stored(mut self, name: &str, elem: Elem, dims: &[i64], data: Tensor) -> Graph {
        self.0.initializer.push(Tensor {
            name: name.into(),
            data_type: elem as i32,
            dims: dims.into(),
            ..data
        });
        self
    }

    pub fn floats(self, name: &str, dims: &[i64], values: &[f32]) -> Graph {
        let raw_data = bytemuck::cast_slice::<f32, u8>(values).to_vec().into();
        self.stored(name, Elem::F32, dims, Tensor { raw_data, ..Tensor::default() })
    }

    pub fn ints(self, name: &str, dims: &[i64], values: &[i64]) -> Graph {
        self.stored(name, Elem::I64, dims, Tensor { int64_data: values.into(), ..Tensor::default() })
    }

    pub fn node(self, kind: &str, inputs: &[&str], output: &str) -> Graph {
        self.node_with(kind, inputs, output, [])
    }

    pub fn node_with<const N: usize>(
        mut self,
        kind: &str,
        inputs: &[&str],
        output: &str,
        attributes: [Attribute; N],
    ) -> Graph {
        self.0.node.push(Node {
            op_type: kind.into(),
            input: inputs.iter().map(|&name| name.into()).collect(),
            output: vec![output.into()],
            attribute: attributes.into(),
            ..Node::default()
        });
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let opset_import = vec![proto::OperatorSet { domain: String::new(), version: self.1 }];
        proto::Model { graph: Some(self.0.clone()), opset_import }.encode_to_vec()
    }
}
