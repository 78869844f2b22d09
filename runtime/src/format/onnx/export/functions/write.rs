//! A model's functions as messages.
//!
//! A function has its node's attributes, types and ranks built in. So an op may have several, which ONNX tells apart
//! by their *overloads*.

use rustc_hash::FxHashSet;

use crate::Result;
use crate::format::onnx::export::draft::Draft;
use crate::format::onnx::proto::{
    AttributeProto, AttributeType, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto, TensorProto,
};
use crate::ir::Node;
use crate::tensor::Tensor;

/// The overload of a node that has no function, though others of its op do.
const WITHOUT_FUNCTION: &str = "op";

pub(in crate::format::onnx::export) struct Functions {
    /// A function comes after those that it calls. None has its overload yet.
    written: Vec<FunctionProto>,
    /// The domain and name of each op that has a function anywhere in the model.
    ops: FxHashSet<(&'static str, &'static str)>,
}

impl Functions {
    pub fn for_model(main: &Draft) -> Self {
        let mut ops = FxHashSet::default();
        let mut pending = vec![main];
        while let Some(draft) = pending.pop() {
            pending.extend(draft.bodies.values().flatten());
            for (&id, function) in &draft.functions {
                if let Some(function) = function {
                    let definition = draft.graph[id].definition();
                    ops.insert((definition.domain, definition.name));
                    pending.push(function);
                }
            }
        }
        Self { written: Vec::new(), ops }
    }

    pub fn is_empty(&self) -> bool {
        self.ops.is_empty()
    }

    /// The overload of a node that has no function.
    pub fn overload_without(&self, node: &Node) -> String {
        let definition = node.definition();
        let is_needed = self.ops.contains(&(definition.domain, definition.name));
        if is_needed { WITHOUT_FUNCTION.to_owned() } else { String::new() }
    }

    /// Adds the function of a node, unless an equal one is there, and returns its overload.
    pub fn add(&mut self, node: &Node, body: GraphProto) -> Result<String> {
        let function = function(node, body)?;
        let mut earlier = 0;
        for other in self.written.iter().filter(|other| is_same_op(other, &function)) {
            if *other == function {
                return Ok(overload(earlier));
            }
            earlier += 1;
        }
        self.written.push(function);
        Ok(overload(earlier))
    }

    /// The functions, which import what the model does.
    pub fn finish(mut self, imports: &[OperatorSetIdProto]) -> Vec<FunctionProto> {
        for index in 0..self.written.len() {
            let (earlier, rest) = self.written.split_at_mut(index);
            let function = &mut rest[0];
            function.overload = overload(earlier.iter().filter(|other| is_same_op(other, function)).count());
            function.opset_import = imports.to_vec();
        }
        self.written
    }
}

fn is_same_op(one: &FunctionProto, other: &FunctionProto) -> bool {
    (&one.domain, &one.name) == (&other.domain, &other.name)
}

/// The first has none, so that a reader from before overloads takes a model in which each op has one function.
fn overload(earlier: usize) -> String {
    if earlier == 0 { String::new() } else { (earlier + 1).to_string() }
}

/// The body has only the inputs and outputs that are there, but a function needs a name for each place.
fn function(node: &Node, body: GraphProto) -> Result<FunctionProto> {
    let definition = node.definition();
    let mut nodes: Vec<_> = body.initializer.into_iter().map(constant).collect();
    nodes.extend(body.node);

    let mut given = body.input.into_iter();
    let mut input = Vec::new();
    for (index, operand) in node.inputs.iter().enumerate() {
        let name = operand.and_then(|_| given.next()).map(|info| info.name);
        input.push(name.unwrap_or_else(|| format!("__absent_input_{index}")));
    }
    let mut given = body.output.into_iter();
    let mut output = Vec::new();
    for (index, operand) in node.outputs.iter().enumerate() {
        if let Some(info) = operand.and_then(|_| given.next()) {
            output.push(info.name);
        } else {
            let name = format!("__absent_output_{index}");
            nodes.push(constant(TensorProto::from_tensor(&name, &Tensor::scalar(0.0_f32))?));
            output.push(name);
        }
    }
    Ok(FunctionProto {
        domain: definition.domain.to_owned(),
        name: definition.name.to_owned(),
        attribute: definition.attributes.iter().map(|attribute| attribute.name.to_owned()).collect(),
        input,
        output,
        node: nodes,
        ..FunctionProto::default()
    })
}

/// A function has no initializers.
fn constant(mut tensor: TensorProto) -> NodeProto {
    let output = vec![std::mem::take(&mut tensor.name)];
    let value = AttributeProto {
        name: "value".into(),
        r#type: AttributeType::Tensor.into(),
        t: Some(tensor.into()),
        ..AttributeProto::default()
    };
    NodeProto { op_type: "Constant".into(), output, attribute: vec![value], ..NodeProto::default() }
}
