//! A graph's inputs, initializers and outputs.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::Importer;
use crate::format::onnx::proto::{GraphProto, TypeProto, ValueInfoProto};
use crate::format::onnx::reserved::VARIABLE;
use crate::ir::{Declared, Graph, ValueKind};
use crate::tensor::{DataType, Tensor};
use crate::{Context, Result, ensure, error};

struct Initializer {
    tensor: Tensor,
    is_variable: bool,
}

type Initializers<'m> = IndexMap<&'m str, Initializer, FxBuildHasher>;

impl<'m> Importer<'m> {
    /// Reads the model's graph or, given the scope in which it is written, a subgraph.
    pub(super) fn graph(&mut self, proto: &'m GraphProto, parent: Option<usize>) -> Result<Graph> {
        self.graphs.push(Graph::named(&proto.name));
        self.enter(parent, parent.and_then(|parent| self.scopes[parent].call.clone()))?;
        let values = proto.node.len() + proto.input.len() + proto.initializer.len();
        self.current_graph().reserve(proto.node.len(), values);
        self.current_graph().reserve_names(values);
        let mut initializers = self.initializers(proto)?;
        for input in &proto.input {
            // Old models list every initializer as an input, but only the model's own can be fed.
            let is_fed = |initializer: &Initializer| parent.is_none() && !initializer.is_variable;
            if initializers.get(&*input.name).is_none_or(is_fed) {
                let default = initializers.swap_remove(&*input.name).map(|initializer| initializer.tensor);
                self.input(input, default, parent.is_some())
                    .at(|| format!("input `{}`", input.name.escape_debug()))?;
            }
        }
        for (name, Initializer { tensor, is_variable }) in initializers {
            let graph = self.current_graph();
            let value = if is_variable { graph.variable(name, tensor)? } else { graph.constant(tensor) };
            graph.set_name(value, name)?;
            self.define(name, Some(value))?;
        }
        self.nodes(&proto.node, true)?;
        for output in &proto.output {
            self.output(output).at(|| format!("output `{}`", output.name.escape_debug()))?;
        }
        self.scopes.pop();
        Ok(self.graphs.pop().expect("the graph was pushed above"))
    }

    /// Of two with one name, the later counts, as in other runtimes.
    fn initializers(&self, proto: &'m GraphProto) -> Result<Initializers<'m>> {
        let dense = proto.initializer.iter().map(|tensor| (Some(tensor), self.file.tensor(tensor)));
        let sparse = proto.sparse_initializer.iter();
        let sparse = sparse.map(|tensor| (tensor.values.as_ref(), self.file.sparse_tensor(tensor)));
        let mut initializers = Initializers::default();
        for (header, tensor) in dense.chain(sparse) {
            self.watch.check()?;
            let tensor = tensor?;
            if let Some(header) = header.filter(|header| !header.name.is_empty()) {
                let is_variable = header.metadata_props.iter().any(|entry| entry.key == VARIABLE);
                initializers.insert(&header.name, Initializer { tensor, is_variable });
            }
        }
        Ok(initializers)
    }

    fn input(&mut self, proto: &'m ValueInfoProto, default: Option<Tensor>, is_nested: bool) -> Result<()> {
        ensure!(!proto.name.is_empty(), Graph: "it has no name");
        let mut declared = declared(proto)?;
        if is_nested {
            // A loop may change a carried value's shape, and may carry an optional's content in its place.
            declared.shape = None;
            declared.dtype = declared.dtype.filter(|&dtype| dtype != DataType::Optional);
        }
        let graph = self.current_graph();
        let value = match default {
            Some(default) => {
                declared.dtype.get_or_insert(default.dtype());
                graph.add_input_with_default(&proto.name, declared, default)?
            }
            None => graph.add_input(&proto.name, declared)?,
        };
        self.define(&proto.name, Some(value))
    }

    fn output(&mut self, proto: &ValueInfoProto) -> Result<()> {
        let value = self.resolve(&proto.name)?.ok_or_else(|| error!(Graph: "it has no value"))?;
        let graph = self.current_graph();
        graph.add_output(value)?;
        if graph[value.id].kind == ValueKind::Activation {
            graph.declare_output(value, declared(proto).unwrap_or_default())?;
        }
        Ok(())
    }
}

fn declared(proto: &ValueInfoProto) -> Result<Declared> {
    Ok(proto.r#type.as_ref().map(TypeProto::to_declared).transpose()?.unwrap_or_default())
}
