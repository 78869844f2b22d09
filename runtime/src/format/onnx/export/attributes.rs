//! [`AttrValue`] to `AttributeProto`.

use crate::Result;
use crate::format::onnx::proto::{AttributeProto, AttributeType, Bytes, GraphProto, TensorProto};
use crate::ir::{AttrValue, Subgraph};

impl AttributeProto {
    /// The message for a value, with floats rounded to `f32`. `graph` writes each graph that it holds.
    pub fn from_value(
        name: &str,
        value: &AttrValue,
        mut graph: impl FnMut(&Subgraph) -> Result<GraphProto>,
    ) -> Result<Self> {
        let blank = |kind: AttributeType| Self { name: name.into(), r#type: kind.into(), ..Self::default() };
        Ok(match value {
            AttrValue::Int(value) => Self { i: Some(*value), ..blank(AttributeType::Int) },
            AttrValue::Ints(values) => Self { ints: values.clone(), ..blank(AttributeType::Ints) },
            AttrValue::Float(value) => Self { f: Some(*value as f32), ..blank(AttributeType::Float) },
            AttrValue::Floats(values) => Self {
                floats: values.iter().map(|&value| value as f32).collect(),
                ..blank(AttributeType::Floats)
            },
            AttrValue::String(text) => Self { s: Some(text.clone().into()), ..blank(AttributeType::String) },
            AttrValue::Strings(texts) => Self {
                strings: texts.iter().cloned().map(Bytes::from).collect(),
                ..blank(AttributeType::Strings)
            },
            AttrValue::Tensor(tensor) => {
                Self { t: Some(TensorProto::from_tensor("", tensor)?.into()), ..blank(AttributeType::Tensor) }
            }
            AttrValue::Type(declared) => {
                Self { tp: Some(Box::new(declared.into())), ..blank(AttributeType::TypeProto) }
            }
            AttrValue::Graph(body) => Self { g: Some(graph(body)?.into()), ..blank(AttributeType::Graph) },
            AttrValue::Graphs(bodies) => Self {
                graphs: bodies.iter().map(graph).collect::<Result<_>>()?,
                ..blank(AttributeType::Graphs)
            },
        })
    }
}
