//! Graphs and their nodes as messages.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;

use super::names::Names;
use super::opsets::{Opsets, written_domain};
use super::outputs;
use crate::format::onnx::proto::{
    AttributeProto, GraphProto, NodeProto, StringStringEntryProto, TensorProto, TypeProto, ValueInfoProto,
};
use crate::format::onnx::reserved::{self, Reserved, VARIABLE};
use crate::ir::{
    Declared, Graph, Node, NodeId, ONNX_DOMAIN, Subgraph, ValueId, ValueKind, ValueSettings,
    canonical_domain, mix, positions,
};
use crate::system::If;
use crate::tensor::DataType;
use crate::{Context, Result, ensure, error};

/// Protobuf readers stop at 100 nested messages, and each subgraph takes three.
const MAX_DEPTH: usize = 30;

type ValueNames = SecondaryMap<ValueId, String>;

#[derive(Default)]
pub(super) struct Writer {
    pub opsets: Opsets,
    values: Names,
    nodes: Names,
    depth: usize,
}

impl Writer {
    pub fn main(&mut self, main: &Subgraph) -> Result<GraphProto> {
        let (mut proto, names) = self.body(main.graph(), &[])?;
        let outputs = main.graph().output_ids().iter().zip(outputs::types(main)?);
        proto.output = outputs.map(|(&id, declared)| value_info(&names[id], Some(&declared))).collect();
        Ok(proto)
    }

    /// Writes a subgraph whose last inputs are the outer values of these names.
    fn subgraph(&mut self, subgraph: &Subgraph, outer: &[&str]) -> Result<GraphProto> {
        ensure!(self.depth < MAX_DEPTH, Limit: "a model cannot nest subgraphs more than {MAX_DEPTH} deep");
        let graph = subgraph.graph();
        self.depth += 1;
        let (mut proto, names) = self.body(graph, outer)?;
        self.depth -= 1;
        let mut listed = FxHashSet::default();
        for &id in graph.output_ids() {
            let mut name = names[id].clone();
            // Other readers want each output of a subgraph to come from a node of its own.
            if graph[id].producer.is_none() || !listed.insert(id) {
                self.opsets.has_identity = true;
                let input = std::mem::replace(&mut name, self.values.unique(&names[id]));
                let (input, output) = (vec![input], vec![name.clone()]);
                proto.node.push(NodeProto {
                    op_type: "Identity".into(),
                    input,
                    output,
                    ..NodeProto::default()
                });
            }
            proto.output.push(value_info(&name, outputs::stored(graph, id).as_ref()));
        }
        Ok(proto)
    }

    /// All of a graph but its outputs.
    fn body(&mut self, graph: &Graph, outer: &[&str]) -> Result<(GraphProto, ValueNames)> {
        let (own, captured) = graph.inputs.split_at(graph.inputs.len() - outer.len());
        let names = self.name_values(graph, captured.iter().copied().zip(outer.iter().copied()));
        let name = if graph.name.is_empty() { "graph" } else { &graph.name };
        let input = own.iter().map(|&id| value_info(&names[id], graph[id].declared.as_deref())).collect();
        let mut proto = GraphProto { name: name.into(), input, ..GraphProto::default() };
        for (id, data) in graph.values.iter().filter(|(id, _)| !names[*id].is_empty()) {
            if data.settings.as_deref().is_some_and(|settings| settings != ValueSettings::DEFAULT) {
                let error =
                    error!(Unsupported: "{} has settings, which a model cannot hold", graph.describe(id));
                return Err(error.with_help("export the graph before giving its values settings"));
            }
            // Nothing can leave out an input of a subgraph, so its default is never used.
            let is_needed = data.kind != ValueKind::Stream || self.depth == 0;
            if let Some(tensor) = data.data.as_ref().filter(|_| is_needed) {
                let mut tensor = TensorProto::from_tensor(&names[id], tensor).at(|| graph.describe(id))?;
                let mark = || StringStringEntryProto { key: VARIABLE.into(), value: "true".into() };
                tensor.metadata_props.extend((data.kind == ValueKind::Variable).then(mark));
                proto.initializer.push(tensor);
            }
        }
        let order = graph.order()?;
        let mut reserved = reserved_of(graph, &order);
        for id in order {
            let reserved = std::mem::take(&mut reserved[id]);
            proto.node.push(self.node(&graph[id], &names, reserved).at(|| graph[id].describe())?);
        }
        Ok((proto, names))
    }

    /// Names the values that the model needs. Those by which a user feeds and reads it choose first.
    fn name_values<'a>(
        &mut self,
        graph: &Graph,
        outer: impl Iterator<Item = (ValueId, &'a str)>,
    ) -> ValueNames {
        let mut names = ValueNames::new();
        outer.for_each(|(id, name)| names[id] = name.to_owned());
        let needed = graph.values.iter().filter(|(_, data)| {
            !data.erased && (data.is_used() || data.producer.is_some() || data.kind == ValueKind::Variable)
        });
        let all = graph.inputs.iter().chain(graph.output_ids()).copied().chain(needed.map(|(id, _)| id));
        let (named, unnamed): (Vec<_>, Vec<_>) = all.partition(|&id| graph[id].name.is_some());
        for id in named.into_iter().chain(unnamed) {
            if names[id].is_empty() {
                names[id] = self.values.unique(graph[id].name.as_deref().unwrap_or("value"));
            }
        }
        names
    }

    fn node(&mut self, node: &Node, names: &ValueNames, mut reserved: Reserved) -> Result<NodeProto> {
        self.opsets.note(node);
        let (definition, attributes) = (node.definition(), node.op.attributes());
        let domain = canonical_domain(definition.domain);
        let is_standard = domain.starts_with(ONNX_DOMAIN);
        let name_of = |operand: &Option<ValueId>| operand.map_or("", |id| &names[id]);
        let inputs: Vec<_> = node.inputs.iter().map(name_of).collect();

        // A subgraph reads outer values by name. ONNX's branches have no other way to get one.
        let is_branch = node.op.downcast::<If>().is_some();
        let by_name = |body: &Subgraph| if is_branch { body.input_count() } else { body.captures().len() };
        let own = inputs.len().checked_sub(attributes.subgraphs().map(by_name).sum());
        let own =
            own.ok_or_else(|| error!(Graph: "it lacks inputs for the values that its subgraphs capture"))?;
        let (own, mut outer) = inputs.split_at(own);
        if attributes.subgraphs().next().is_some() {
            let is_lost = node.mutated_inputs().iter().any(|&input| is_standard || input >= own.len());
            ensure!(!is_lost, Unsupported: "a model cannot say that its body modifies these inputs");
        }

        let mut attribute = Vec::new();
        for declared in definition.attributes {
            let Some(value) = attributes.get(declared.name) else { continue };
            // An op's older versions may lack the attribute, and mean its default.
            if is_standard && declared.default.and_then(|default| default()).as_ref() == Some(value) {
                continue;
            }
            attribute.push(AttributeProto::from_value(declared.name, value, |body| {
                self.subgraph(body, outer.split_off(..by_name(body)).unwrap_or_default())
            })?);
            reserved.exact.extend(reserved::beyond_f32(value).map(|value| (declared.name.to_owned(), value)));
        }
        // ONNX's checker knows every name in its own domains.
        reserved.inplace = is_standard && node.op.is_inplace();
        let op_type = if is_standard { definition.name.to_owned() } else { node.op.to_string() };
        for (name, value) in reserved.write(definition.name).iter() {
            attribute.push(AttributeProto::from_value(name, value, |body| self.subgraph(body, &[]))?);
        }
        Ok(NodeProto {
            name: node.label.name.as_ref().map(|name| self.nodes.unique(name)).unwrap_or_default(),
            domain: written_domain(domain).into(),
            op_type,
            input: own.iter().map(|&name| name.to_owned()).collect(),
            output: node.outputs.iter().map(|output| name_of(output).to_owned()).collect(),
            attribute,
            ..NodeProto::default()
        })
    }
}

/// What each node needs beyond its op, when the nodes are written in this order.
fn reserved_of(graph: &Graph, order: &[NodeId]) -> SecondaryMap<NodeId, Reserved> {
    let (positions, mut reserved) = (positions(order), SecondaryMap::<NodeId, Reserved>::new());
    for (id, node) in graph.iter_nodes() {
        let moved = node.label.stream != mix(0, positions[id].into());
        reserved[id].stream =
            (moved && (node.effects.random || node.effects.unknown)).then_some(node.label.stream);
        reserved[id].settings = node.label.settings.clone();
    }
    for (before, after, tied) in graph.topo_cons.iter() {
        let list = if tied { &mut reserved[after].just_after } else { &mut reserved[after].after };
        list.push(positions[before] as usize);
    }
    reserved
}

fn value_info(name: &str, declared: Option<&Declared>) -> ValueInfoProto {
    let says_something = |declared: &&Declared| match declared.dtype {
        Some(DataType::Sequence | DataType::Optional) => declared.content.is_some(),
        dtype => dtype.is_some() || declared.shape.is_some(),
    };
    ValueInfoProto { name: name.into(), r#type: declared.filter(says_something).map(TypeProto::from) }
}
