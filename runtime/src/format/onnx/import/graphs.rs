//! A graph's inputs, initializers and outputs.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::Importer;
use crate::format::onnx::proto::{GraphProto, TypeProto, ValueInfoProto};
use crate::format::onnx::reserved::VARIABLE;
use crate::ir::{Declared, Extent, Graph, Notes, ValueKind};
use crate::tensor::{DataType, Tensor};
use crate::{Context, Result, ensure, error};

struct Initializer {
    tensor: Tensor,
    is_variable: bool,
}

type Initializers<'m> = IndexMap<&'m str, Initializer, FxBuildHasher>;

/// Where a subgraph is written.
#[derive(Clone, Copy)]
pub(super) struct Nesting {
    /// The index of the scope whose names it sees.
    pub scope: usize,
    /// Whether its first two inputs are a loop's iteration number and condition.
    pub is_loop: bool,
    /// Whether a kernel runs it, on inputs that are as they are declared.
    pub is_in_kernel: bool,
}

impl<'m> Importer<'m> {
    /// Reads the model's graph, or a subgraph.
    pub(super) fn graph(&mut self, proto: &'m GraphProto, nesting: Option<Nesting>) -> Result<Graph> {
        let parent = nesting.map(|nesting| nesting.scope);
        self.graphs.push(Graph::named(&proto.name));
        keep_notes(self.current_graph(), proto);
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
                self.input(input, default, nesting)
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

    fn input(
        &mut self,
        proto: &'m ValueInfoProto,
        default: Option<Tensor>,
        nesting: Option<Nesting>,
    ) -> Result<()> {
        ensure!(!proto.name.is_empty(), Graph: "it has no name");
        let mut declared = declared(proto)?;
        if let Some(nesting) = nesting.filter(|nesting| !nesting.is_in_kernel) {
            let is_counter = nesting.is_loop && self.current_graph().inputs.len() < 2;
            let has_axis = declared.shape.as_ref().is_some_and(|shape| !shape.is_empty());
            // A loop may change a carried value's shape, and may carry an optional's content in its place.
            declared.shape = (is_counter && has_axis).then(|| vec![Extent::Fixed(1)]);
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

/// Keeps the descriptions and properties of a graph and its values, for export.
fn keep_notes(graph: &mut Graph, proto: &GraphProto) {
    if let Some(notes) = Notes::read(&proto.doc_string, &proto.metadata_props) {
        graph.annotations_mut().graph = notes;
    }
    let infos = proto.value_info.iter().chain(&proto.output).chain(&proto.input);
    let infos = infos.map(|info| (&info.name, &info.doc_string, &info.metadata_props));
    let tensors = proto.initializer.iter();
    let tensors = tensors.map(|tensor| (&tensor.name, &tensor.doc_string, &tensor.metadata_props));
    for (name, doc_string, properties) in infos.chain(tensors) {
        if let Some(notes) = Notes::read(doc_string, properties) {
            graph.annotations_mut().values.insert(name.clone(), notes);
        }
    }
}
