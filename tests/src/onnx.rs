//! Writes small ONNX models through their messages.
//!
//! ```
//! use opweave_tests::onnx::{Model, graph, node};
//! let model = Model::new(13, graph("x", [node("Neg", "x", "y")], "y"));
//! assert!(model.import().is_ok());
//! ```
//!
//! Lists of names are separated by spaces, and `_` is the empty name of an omitted operand.

use std::path::Path;

use opweave::Result;
use opweave::format::onnx::proto::{
    AttributeProto, FunctionProto, GraphProto, Message, ModelProto, NodeProto, OperatorSetIdProto,
    TensorProto, TypeProto, ValueInfoProto,
};
use opweave::ir::{Attr, Declared, Graph};
use opweave::tensor::Tensor;
// Links the standard ops, which the models name.
use opweave_ops as _;

fn names(list: &str) -> Vec<String> {
    list.split_whitespace().map(|name| if name == "_" { "" } else { name }.to_owned()).collect()
}

/// A node. `op` is a name of the standard domain, or `domain.Name`.
pub fn node(op: &str, inputs: &str, outputs: &str) -> NodeProto {
    let (domain, op) = op.rsplit_once('.').unwrap_or(("", op));
    let (input, output) = (names(inputs), names(outputs));
    NodeProto { domain: domain.into(), op_type: op.into(), input, output, ..NodeProto::default() }
}

/// An attribute of any kind but a graph.
pub fn attribute(name: &str, value: impl Attr) -> AttributeProto {
    let value = value.to_value().expect("the attribute has a value");
    AttributeProto::from_value(name, &value, |_| panic!("give graphs with `with_graph`"))
        .expect("it fits a message")
}

/// Adds to a node.
pub trait NodeParts {
    /// Sets its name.
    fn named(self, name: &str) -> Self;
    /// Adds an attribute.
    fn with(self, name: &str, value: impl Attr) -> Self;
    /// Adds a graph attribute.
    fn with_graph(self, name: &str, graph: GraphProto) -> Self;
    /// Adds an attribute that takes its value from the enclosing function's.
    fn with_reference(self, name: &str, outer: &str) -> Self;
}

impl NodeParts for NodeProto {
    fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    fn with(mut self, name: &str, value: impl Attr) -> Self {
        self.attribute.push(attribute(name, value));
        self
    }

    fn with_graph(mut self, name: &str, graph: GraphProto) -> Self {
        self.attribute.push(AttributeProto {
            name: name.into(),
            g: Some(graph.into()),
            ..Default::default()
        });
        self
    }

    fn with_reference(mut self, name: &str, outer: &str) -> Self {
        self.attribute.push(AttributeProto {
            name: name.into(),
            ref_attr_name: outer.into(),
            ..Default::default()
        });
        self
    }
}

/// A graph whose inputs and outputs have no declared type.
pub fn graph(inputs: &str, nodes: impl IntoIterator<Item = NodeProto>, outputs: &str) -> GraphProto {
    let infos =
        |list| names(list).into_iter().map(|name| ValueInfoProto { name, ..Default::default() }).collect();
    GraphProto {
        input: infos(inputs),
        node: Vec::from_iter(nodes),
        output: infos(outputs),
        ..Default::default()
    }
}

/// Adds to a graph.
pub trait GraphParts {
    /// Declares the type of some inputs or outputs.
    fn typed(self, names: &str, declared: impl Into<Declared>) -> Self;
    /// Adds an initializer.
    fn constant(self, name: &str, tensor: impl Into<Tensor>) -> Self;
}

impl GraphParts for GraphProto {
    fn typed(mut self, list: &str, declared: impl Into<Declared>) -> Self {
        let (names, proto) = (names(list), TypeProto::from(&declared.into()));
        for info in self.input.iter_mut().chain(&mut self.output).filter(|info| names.contains(&info.name)) {
            info.r#type = Some(proto.clone());
        }
        self
    }

    fn constant(mut self, name: &str, tensor: impl Into<Tensor>) -> Self {
        self.initializer.push(TensorProto::from_tensor(name, &tensor.into()).expect("it fits a message"));
        self
    }
}

/// A function called `domain.Name`, with no attributes and no imports of its own.
pub fn function(
    name: &str,
    inputs: &str,
    nodes: impl IntoIterator<Item = NodeProto>,
    outputs: &str,
) -> FunctionProto {
    let NodeProto { domain, op_type, input, output, .. } = node(name, inputs, outputs);
    FunctionProto { domain, name: op_type, input, output, node: Vec::from_iter(nodes), ..Default::default() }
}

/// The import of a domain.
pub fn opset(domain: &str, version: i64) -> OperatorSetIdProto {
    OperatorSetIdProto { domain: domain.into(), version }
}

/// A model.
#[derive(Clone)]
pub struct Model(pub ModelProto);

impl Model {
    /// A model that imports the standard domain.
    pub fn new(version: i64, graph: GraphProto) -> Self {
        Self(ModelProto { ir_version: 10, graph: Some(graph), ..ModelProto::default() })
            .importing("", version)
    }

    /// Imports another domain.
    #[must_use]
    pub fn importing(mut self, domain: &str, version: i64) -> Self {
        self.0.opset_import.push(opset(domain, version));
        self
    }

    /// Adds functions.
    #[must_use]
    pub fn defining(mut self, functions: impl IntoIterator<Item = FunctionProto>) -> Self {
        self.0.functions.extend(functions);
        self
    }

    /// Its encoding.
    pub fn bytes(&self) -> Vec<u8> {
        self.0.encode_to_vec()
    }

    /// Writes it to a file.
    pub fn write(&self, path: impl AsRef<Path>) {
        std::fs::write(path, self.bytes()).expect("the file can be written");
    }

    /// Reads it as a graph.
    pub fn import(&self) -> Result<Graph> {
        opweave::format::onnx::from_bytes(self.bytes())
    }
}
