//! Graphs and their nodes as messages.

use cranelift_entity::SecondaryMap;

use super::calls::may_be_random;
use super::draft::Draft;
use super::functions::Functions;
use super::names::Names;
use super::opsets::{Imports, written_domain};
use super::schemas::Standards;
use super::versions::is_default;
use super::{bodies, ir_version, outputs};
use crate::format::onnx::metadata::write_properties;
use crate::format::onnx::proto::{
    AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, StringStringEntryProto,
    TensorProto, TypeProto, ValueInfoProto,
};
use crate::format::onnx::reserved::{self, INPLACE_DOMAIN, Reserved, VARIABLE};
use crate::ir::{
    Annotations, Declared, Entry, Graph, Node, NodeId, Notes, ONNX_DOMAIN, Registry, ValueId, ValueKind,
    ValueSettings, canonical_domain, mix, positions,
};
use crate::system::Loop;
use crate::tensor::Tensor;
use crate::{Context, Result, ensure, error};

type ValueNames = SecondaryMap<ValueId, String>;

pub(super) struct Writer {
    imports: Imports,
    ir_version: i64,
    values: Names,
    nodes: Names,
    functions: Functions,
}

impl Writer {
    pub fn new(imports: Imports, main: &Draft) -> Self {
        let versions = imports.iter().map(|(domain, &opset)| ir_version::of_opset(domain, opset));
        let functions = Functions::for_model(main);
        let oldest = if functions.is_empty() { ir_version::OLDEST } else { ir_version::WITH_FUNCTIONS };
        let ir_version = versions.fold(oldest, i64::max);
        Self { imports, ir_version, values: Names::default(), nodes: Names::default(), functions }
    }

    /// Enters the version of the file format that what was written needs, the opsets and the functions.
    pub fn finish(self, model: &mut ModelProto) {
        let mut imports = Vec::new();
        for (domain, opset) in self.imports {
            imports.push(OperatorSetIdProto { domain: written_domain(domain).into(), version: opset.into() });
        }
        imports.sort_by(|one, other| one.domain.cmp(&other.domain));
        model.ir_version = self.ir_version;
        model.functions = self.functions.finish(&imports);
        model.opset_import = imports;
    }

    pub fn main(&mut self, draft: &Draft) -> Result<GraphProto> {
        let (mut proto, names) = self.body(draft, &[], true)?;
        for &id in draft.graph.output_ids() {
            let declared = outputs::declared(draft, id)?;
            proto.output.push(self.value_info(&draft.graph, id, &names, Some(&declared)));
        }
        Ok(proto)
    }

    /// Writes a subgraph whose last inputs are the outer values of these names.
    fn subgraph(&mut self, draft: &Draft, outer: &[&str]) -> Result<GraphProto> {
        let (mut proto, names) = self.body(draft, outer, false)?;
        for &id in draft.graph.output_ids() {
            let declared = outputs::stored(draft, id);
            proto.output.push(self.value_info(&draft.graph, id, &names, declared.as_ref()));
        }
        Ok(proto)
    }

    /// Writes a node's function, if it has one, and returns the overload by which the node calls it.
    fn function(&mut self, draft: &Draft, id: NodeId) -> Result<String> {
        let node = &draft.graph[id];
        let overload = if let Some(Some(function)) = draft.functions.get(&id) {
            // It has names of its own, so that equal functions are written alike.
            let outer = (std::mem::take(&mut self.values), std::mem::take(&mut self.nodes));
            let body = self.subgraph(function, &[]);
            (self.values, self.nodes) = outer;
            self.functions.add(node, body?)?
        } else {
            self.functions.overload_without(node)
        };
        if !overload.is_empty() {
            self.ir_version = self.ir_version.max(ir_version::WITH_OVERLOADS);
        }
        Ok(overload)
    }

    /// All of a graph but its outputs.
    fn body(&mut self, draft: &Draft, outer: &[&str], is_main: bool) -> Result<(GraphProto, ValueNames)> {
        let graph = &draft.graph;
        let (own, captured) = graph.inputs.split_at(graph.inputs.len() - outer.len());
        let names = self.name_values(graph, captured.iter().copied().zip(outer.iter().copied()));
        let name = if graph.name.is_empty() { "graph" } else { &graph.name };
        let mut proto = GraphProto { name: name.into(), ..GraphProto::default() };
        (proto.doc_string, proto.metadata_props) = self.notes(graph, |all| Some(&all.graph));
        for &id in own {
            proto.input.push(self.value_info(graph, id, &names, graph[id].declared.as_deref()));
        }
        for (id, data) in graph.values.iter().filter(|(id, _)| !names[*id].is_empty()) {
            if data.settings.as_deref().is_some_and(|settings| settings != ValueSettings::DEFAULT) {
                let error =
                    error!(Unsupported: "{} has settings, which a model cannot hold", graph.describe(id));
                return Err(error.with_help("export the graph before giving its values settings"));
            }
            self.ir_version = self.ir_version.max(data.dtype.map_or(0, ir_version::of_type));
            // Nothing can leave out an input of a subgraph, so its default is never used.
            let is_needed = data.kind != ValueKind::Stream || is_main;
            if let Some(tensor) = data.data.as_ref().filter(|_| is_needed) {
                proto
                    .initializer
                    .push(self.initializer(graph, id, &names, tensor).at(|| graph.describe(id))?);
            } else if data.producer.is_some() && data.output_uses == 0 {
                let info = self.value_info(graph, id, &names, None);
                if !info.doc_string.is_empty() || !info.metadata_props.is_empty() {
                    let declared = outputs::declared(draft, id).ok();
                    proto.value_info.push(self.value_info(graph, id, &names, declared.as_ref()));
                }
            }
        }
        let order = graph.order()?;
        let mut reserved = reserved_of(graph, &order);
        for id in order {
            let reserved = std::mem::take(&mut reserved[id]);
            proto.node.push(self.node(draft, id, &names, reserved).at(|| graph[id].describe())?);
        }
        Ok((proto, names))
    }

    fn initializer(
        &mut self,
        graph: &Graph,
        id: ValueId,
        names: &ValueNames,
        tensor: &Tensor,
    ) -> Result<TensorProto> {
        let mut proto = TensorProto::from_tensor(&names[id], tensor)?;
        (proto.doc_string, proto.metadata_props) = self.value_notes(graph, id);
        if graph[id].kind == ValueKind::Variable {
            proto.metadata_props.push(StringStringEntryProto { key: VARIABLE.into(), value: "true".into() });
            self.ir_version = self.ir_version.max(ir_version::WITH_PROPERTIES);
        }
        Ok(proto)
    }

    fn value_info(
        &mut self,
        graph: &Graph,
        id: ValueId,
        names: &ValueNames,
        declared: Option<&Declared>,
    ) -> ValueInfoProto {
        let says_something = |declared: &&Declared| match declared.dtype {
            Some(dtype) if dtype.is_container() => declared.content.is_some(),
            dtype => dtype.is_some() || declared.shape.is_some(),
        };
        let (doc_string, metadata_props) = self.value_notes(graph, id);
        let r#type = declared.filter(says_something).map(TypeProto::from);
        ValueInfoProto { name: names[id].clone(), r#type, doc_string, metadata_props }
    }

    fn value_notes(&mut self, graph: &Graph, id: ValueId) -> (String, Vec<StringStringEntryProto>) {
        self.notes(graph, |all| all.values.get(graph[id].name.as_deref()?))
    }

    /// The description and the properties of a part of a graph.
    fn notes<'a>(
        &mut self,
        graph: &'a Graph,
        find: impl FnOnce(&'a Annotations) -> Option<&'a Notes>,
    ) -> (String, Vec<StringStringEntryProto>) {
        let notes = graph.annotations.as_deref().and_then(find).cloned().unwrap_or_default();
        if !notes.properties.is_empty() {
            self.ir_version = self.ir_version.max(ir_version::WITH_PROPERTIES);
        }
        (notes.doc_string, write_properties(notes.properties))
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

    fn node(
        &mut self,
        draft: &Draft,
        id: NodeId,
        names: &ValueNames,
        reserved: Reserved,
    ) -> Result<NodeProto> {
        let node = &draft.graph[id];
        let definition = node.definition();
        let mut domain = canonical_domain(definition.domain);
        let opset = self.imports[domain];
        let entry = Registry::global()?.find(domain, definition.name, opset)?;
        let mut op_type = node.op.to_string();
        if domain == ONNX_DOMAIN && node.op.is_inplace() {
            domain = INPLACE_DOMAIN;
            op_type = definition.name.to_owned();
            self.imports.insert(domain, opset);
        }
        let (input, output) = operands(node, entry, names)?;
        let (doc_string, metadata_props) = self.notes(&draft.graph, |all| all.nodes.get(&id));
        Ok(NodeProto {
            name: node.label.name.as_ref().map(|name| self.nodes.unique(name)).unwrap_or_default(),
            domain: written_domain(domain).into(),
            op_type,
            input,
            output,
            attribute: self.attributes(draft, id, entry, names, reserved)?,
            doc_string,
            metadata_props,
            overload: self.function(draft, id)?,
        })
    }

    /// The attributes of a node that is written as the version `entry`.
    fn attributes(
        &mut self,
        draft: &Draft,
        id: NodeId,
        entry: Entry,
        names: &ValueNames,
        mut reserved: Reserved,
    ) -> Result<Vec<AttributeProto>> {
        let node = &draft.graph[id];
        let definition = node.definition();
        let is_standard = canonical_domain(definition.domain).starts_with(ONNX_DOMAIN);
        let (listed, bodies) = bodies::split(node)?;
        if !bodies.is_empty() {
            let is_lost = node.mutated_inputs().iter().any(|&input| is_standard || input >= listed.len());
            ensure!(!is_lost, Unsupported: "a model cannot say that its body modifies these inputs");
        }
        let mut bodies = bodies.iter().zip(draft.bodies.get(&id).into_iter().flatten());

        let values = node.op.attributes();
        let mut attributes = Vec::new();
        for declared in definition.attributes {
            let Some(value) = values.get(declared.name) else { continue };
            // The version that is written may lack the attribute, and mean its default, or have another default.
            let is_implied =
                match entry.definition.attributes.iter().find(|other| other.name == declared.name) {
                    Some(written) => is_standard && is_default(written, value),
                    None => is_default(declared, value),
                };
            if is_implied {
                continue;
            }
            attributes.push(AttributeProto::from_value(declared.name, value, |_| {
                let (body, inner) =
                    bodies.next().ok_or_else(|| error!(Internal: "a subgraph has no draft"))?;
                let outer: Vec<_> = body.outer.iter().map(|&value| name_of(value, names)).collect();
                self.subgraph(inner, &outer)
            })?);
            reserved.exact.extend(reserved::beyond_f32(value).map(|value| (declared.name.to_owned(), value)));
        }
        for (name, value) in reserved.write(definition.name).iter() {
            let no_graph = |_: &_| Err(error!(Internal: "a reserved attribute holds a graph"));
            attributes.push(AttributeProto::from_value(name, value, no_graph)?);
        }
        Ok(attributes)
    }
}

fn name_of(operand: Option<ValueId>, names: &ValueNames) -> &str {
    operand.map_or("", |id| &names[id])
}

/// The names of the inputs and the outputs of a node that is written as the version `entry`.
fn operands(node: &Node, entry: Entry, names: &ValueNames) -> Result<(Vec<String>, Vec<String>)> {
    let list = |operands: &[Option<ValueId>]| -> Vec<String> {
        operands.iter().map(|&operand| name_of(operand, names).to_owned()).collect()
    };
    let mut inputs = list(bodies::split(node)?.0);
    let mut outputs = list(&node.outputs);
    if let Some(schema) = Standards::global()?.of(entry) {
        // Even an operand that is left out must be one that the version has.
        for (given, allowed) in [(&mut inputs, &schema.inputs), (&mut outputs, &schema.outputs)] {
            while given.last().is_some_and(String::is_empty) && allowed.at(given.len() - 1).is_none() {
                given.pop();
            }
        }
    }
    if node.op.downcast::<Loop>().is_some() {
        // Other readers want a place for the limit and the condition.
        inputs.resize(inputs.len().max(2), String::new());
    }
    Ok((inputs, outputs))
}

/// What each node needs beyond its op, when the nodes are written in this order.
fn reserved_of(graph: &Graph, order: &[NodeId]) -> SecondaryMap<NodeId, Reserved> {
    let (positions, mut reserved) = (positions(order), SecondaryMap::<NodeId, Reserved>::new());
    for (id, node) in graph.iter_nodes() {
        let moved = node.label.stream != mix(0, positions[id].into());
        reserved[id].stream = (moved && may_be_random(node)).then_some(node.label.stream);
        reserved[id].settings = node.label.settings.clone();
    }
    for (before, after, tied) in graph.topo_cons.iter() {
        let list = if tied { &mut reserved[after].just_after } else { &mut reserved[after].after };
        list.push(positions[before] as usize);
    }
    reserved
}
