//! Adds a list of nodes to the innermost graph.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Importer;
use super::library::Callee;
use super::sort::sorted;
use crate::format::onnx::proto::NodeProto;
use crate::format::onnx::reserved::Reserved;
use crate::ir::{Arity, Attributes, Entry, Form, Label, NodeId, Notes, OpDefinition, Origin, Value};
use crate::{Context, Result, error};

/// A node's inputs or outputs. `None` is one that is left out.
pub(super) type Operands = SmallVec<[Option<Value>; 4]>;

fn label(node: &NodeProto, index: usize) -> Label {
    let name = (!node.name.is_empty()).then(|| node.name.as_str().into());
    Label { name, ..Label::new(Origin::Onnx(index as u32)) }
}

/// How an error names the node at this index of its list.
pub(super) fn describe(node: &NodeProto, index: usize) -> String {
    label(node, index).describe(node.op_type.escape_debug())
}

impl<'m> Importer<'m> {
    /// Adds a graph's own nodes, whose outputs keep their names, or else a function's.
    pub(super) fn nodes(&mut self, nodes: &'m [NodeProto], keep_names: bool) -> Result<()> {
        let (mut ids, mut constraints) = (vec![None; nodes.len()], Vec::new());
        for index in sorted(nodes)? {
            self.watch.check()?;
            let node = &nodes[index];
            let (id, outputs, reserved) = self.node(node, index)?;
            for (name, value) in node.output.iter().zip(outputs).filter(|(name, _)| !name.is_empty()) {
                let value =
                    value.map(|value| if keep_names { self.name(value, name, index) } else { Ok(value) });
                value.transpose().and_then(|value| self.define(name, value)).at(|| describe(node, index))?;
            }
            ids[index] = id;
            constraints.extend(reserved.after.iter().map(|&before| (before, index, false)));
            constraints.extend(reserved.just_after.iter().map(|&before| (before, index, true)));
        }
        for (before, after, tied) in constraints {
            let graph = self.current_graph();
            let constrained = match ids.get(before).copied().flatten().zip(ids[after]) {
                Some((first, second)) if tied => graph.run_just_before(first, second),
                Some((first, second)) => graph.run_before(first, second),
                None => {
                    Err(error!(Attribute: "it cannot run after node {before}: both must be ops of one graph"))
                }
            };
            constrained.at(|| describe(&nodes[after], after))?;
        }
        Ok(())
    }

    /// Adds a node, or the body of the function that it calls.
    fn node(&mut self, node: &'m NodeProto, index: usize) -> Result<(Option<NodeId>, Operands, Reserved)> {
        let place = || describe(node, index);
        let call = self.current_call().cloned();
        let callee = self.library.find(node, call.as_ref().map(|call| call.function)).at(place)?;
        let mut inputs =
            node.input.iter().map(|name| self.resolve(name)).collect::<Result<Operands>>().at(place)?;
        let inherited = call.as_ref().and_then(|call| call.settings.clone());
        let op_name = node.op_type.trim_end_matches("Inplace");
        let attributes = self.attributes(node, None).at(place)?;
        let reserved = Reserved::read(&attributes, op_name, inherited).at(place)?;
        let mut label = Label { settings: reserved.settings.clone(), ..label(node, index) };
        if let Some(call) = &call {
            let own = label.name.as_deref().map_or_else(|| index.to_string(), str::to_owned);
            let name = format!("{}/{own}", call.name);
            self.spend(1, name.len()).at(place)?;
            label.name = Some(Arc::from(name));
        }
        let entry = match callee {
            Callee::Function(function) => {
                return Ok((None, self.inline(function, node, &inputs, label).at(place)?, reserved));
            }
            Callee::Op(entry) => Entry { inplace: entry.inplace || reserved.inplace, ..entry },
        };
        let mut attributes = self.attributes(node, Some(entry.definition)).at(place)?;
        reserved.exact.iter().for_each(|(name, value)| attributes.set(name.clone(), value.clone()));
        let op = entry.create(&attributes).at(place)?;
        append_captures(entry.definition, &attributes, &mut inputs);
        label.imported = Some(entry);
        let graph = self.current_graph();
        let id = graph.add_labelled(op, &inputs, &wanted_outputs(entry.definition, node), label)?;
        graph[id].label.stream = reserved.stream.unwrap_or(graph[id].label.stream);
        // Those of a function's nodes would be repeated for each call.
        if let Some(notes) = Notes::read(&node.doc_string, &node.metadata_props).filter(|_| call.is_none()) {
            graph.annotations_mut().nodes.insert(id, notes);
        }
        let outputs = graph[id].outputs.iter().map(|output| output.map(|output| graph.handle(output)));
        Ok((Some(id), outputs.collect(), reserved))
    }

    /// Names a node's output. A function may return a value that has a name already, and that is copied.
    fn name(&mut self, mut value: Value, name: &str, index: usize) -> Result<Value> {
        let registry = self.library.registry;
        let graph = self.current_graph();
        if graph[value.id].name.is_some() {
            let copy =
                registry.find("", "Identity", super::super::NEWEST_OPSET)?.create(&Attributes::new())?;
            let node =
                graph.add_labelled(copy, &[Some(value)], &[true], Label::new(Origin::Onnx(index as u32)))?;
            value = graph.handle(graph[node].output(0).expect("the output is wanted"));
        }
        graph.set_name(value, name).map_err(|_| super::scope::defined_twice(name))?;
        Ok(value)
    }
}

/// Adds to a node's inputs the outer values that its subgraphs read.
fn append_captures(definition: &OpDefinition, attributes: &Attributes, inputs: &mut Operands) {
    while inputs.last() == Some(&None) {
        inputs.pop();
    }
    let values = definition.attributes.iter().filter_map(|attribute| attributes.get(attribute.name));
    let mut captures = values.flat_map(|value| value.subgraphs()).flat_map(|body| body.captures()).peekable();
    if captures.peek().is_some() {
        let fixed = definition.inputs.iter().filter(|port| port.arity != Arity::Variadic).count();
        inputs.resize(inputs.len().max(fixed), None);
        inputs.extend(captures.copied().map(Some));
    }
}

/// An output with no name is still computed if the op cannot leave it out.
fn wanted_outputs(definition: &OpDefinition, node: &NodeProto) -> SmallVec<[bool; 8]> {
    let is_required = |index| match definition.output(index).map(|port| port.arity) {
        Some(Arity::Required) => true,
        Some(Arity::Variadic) => definition.form != Form::Composite,
        Some(Arity::Optional) | None => false,
    };
    let mut wanted: SmallVec<[bool; 8]> =
        node.output.iter().enumerate().map(|(index, name)| !name.is_empty() || is_required(index)).collect();
    if definition.output(wanted.len()).is_none() {
        let beyond = wanted.iter().skip(definition.outputs.len()).all(|wanted| !wanted);
        wanted.truncate(if beyond { definition.outputs.len() } else { wanted.len() });
    }
    wanted
}
