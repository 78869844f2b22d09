//! Prints a graph.

mod attributes;
mod literals;
mod names;
mod settings;

use std::borrow::Cow;
use std::fmt::{self, Write};

use cranelift_entity::SecondaryMap;

use self::attributes::Bodies;
use self::names::Names;
use super::types::Type;
use super::{default_stream, op_names};
use crate::ir::{Effects, Graph, NodeId, PortKind, ValueData, ValueId, ValueKind, positions};

/// The most elements of a value that are printed, unless they may decide a shape.
const SMALL: usize = 8;
/// The most integers that are printed for a value that a subgraph is given, and may use as a shape.
const SHAPE_LIKE: usize = 128;

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pin_all("the graph is written as text");
        let graph = with_remote_order(self);
        let mut bodies = Bodies::of(&graph);
        Printer::new(&graph, &mut bodies, f, 0).graph(0)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Remote accesses run in their order of creation. Where the lines are in another order, constraints must say so.
fn with_remote_order(graph: &Graph) -> Cow<'_, Graph> {
    if Effects::of_graph(graph).writes_remote && graph.order().is_ok_and(|order| !order.is_sorted()) {
        let mut pinned = graph.clone();
        if pinned.pin_remote_accesses().is_ok() {
            return Cow::Owned(pinned);
        }
    }
    Cow::Borrowed(graph)
}

struct Printer<'a> {
    graph: &'a Graph,
    names: Names<'a>,
    bodies: &'a mut Bodies,
    out: &'a mut dyn Write,
    indent: usize,
}

impl<'a> Printer<'a> {
    fn new(graph: &'a Graph, bodies: &'a mut Bodies, out: &'a mut dyn Write, indent: usize) -> Self {
        Self { graph, names: Names::of(graph), bodies, out, indent }
    }

    fn line(&mut self, text: &str) -> fmt::Result {
        writeln!(self.out, "{:1$}{text}", "", self.indent)
    }

    /// A frozen graph has its captured values as its last `captured` inputs.
    fn graph(&mut self, captured: usize) -> fmt::Result {
        let graph = self.graph;
        self.header(captured)?;
        for (id, value) in &graph.values {
            if self.names.has_own_line(id) {
                let keyword = if value.kind == ValueKind::Variable { "var" } else { "const" };
                let source = self.source(id, false);
                self.line(&format!("  {keyword} {source}"))?;
            }
        }
        // A graph with a cycle is printed too, since that is when one most wants to see it.
        let order = graph.order().unwrap_or_else(|_| graph.iter_nodes().map(|(id, _)| id).collect());
        let positions = positions(&order);
        for &id in &order {
            self.node(id, &positions)?;
        }
        let outputs: Vec<_> = graph.outputs.iter().map(|&id| self.names.get(id)).collect();
        self.line(format!("  return {}", outputs.join(", ")).trim_end())?;
        self.line("}")
    }

    fn header(&mut self, captured: usize) -> fmt::Result {
        let graph = self.graph;
        let first_captured = graph.inputs.len().saturating_sub(captured);
        let mut inputs = Vec::new();
        for (index, &id) in graph.inputs.iter().chain(graph.captures.values()).enumerate() {
            let capture = if index >= first_captured { "capture " } else { "" };
            let var = if graph[id].kind == ValueKind::Variable { "var " } else { "" };
            inputs.push(format!("{capture}{var}{}", self.source(id, true)));
        }
        let name = if graph.name.is_empty() { String::new() } else { format!(" {:?}", graph.name) };
        self.line(&format!("graph{name}({}) {{", inputs.join(", ")))
    }

    /// A value that no node computes, with its data.
    fn source(&mut self, id: ValueId, is_input: bool) -> String {
        let value = &self.graph[id];
        let definition = self.definition(id);
        let Some(data) = &value.data else { return definition };
        let most = self.most_elements(value);
        let has_own_type = value.info.as_ref() == Some(data.info());
        match literals::elements(data, most) {
            Some(elements) if has_own_type => format!("{definition} = {elements}"),
            // An input needs the `=` to show that it has a default.
            None if has_own_type && !is_input => definition,
            _ => format!("{definition} = {}", literals::tensor(data, most)),
        }
    }

    /// How many elements a value may have and still be printed with them.
    fn most_elements(&self, value: &ValueData) -> usize {
        let mut most = SMALL;
        for slot in &value.uses {
            let user = self.graph[slot.node].definition();
            if user.input_kind(slot.index as usize) == PortKind::Known {
                return usize::MAX;
            }
            if user.has_subgraphs() && value.dtype.is_some_and(|dtype| dtype.is_int()) {
                most = SHAPE_LIKE;
            }
        }
        most
    }

    /// A value's name, type and settings.
    fn definition(&mut self, id: ValueId) -> String {
        let value = &self.graph[id];
        let name = self.names.get(id);
        let own_type = Type::of(value);
        let settings = settings::of_value(value, &own_type, &mut self.names);
        format!("{name}: {}{settings}", literals::value_type(&own_type))
    }

    fn node(&mut self, id: NodeId, positions: &SecondaryMap<NodeId, u32>) -> fmt::Result {
        let node = &self.graph[id];
        let mut inputs = Vec::new();
        for input in &node.inputs {
            inputs.push(input.map_or("_".to_owned(), |input| self.names.get(input)));
        }
        let mut outputs = Vec::new();
        for output in &node.outputs {
            outputs.push(output.map_or("_".to_owned(), |output| self.definition(output)));
        }
        let assignment = if outputs.is_empty() { String::new() } else { outputs.join(", ") + " = " };
        let op = op_names::spelling(&node.op);
        let (attributes, bodies) = attributes::of(&node.op, self.bodies);
        let may_draw = node.effects.random || node.effects.unknown;
        let is_moved = node.label.stream != default_stream(positions[id] as usize);
        let settings =
            settings::of_node(node.settings(), (may_draw && is_moved).then_some(node.label.stream));
        let constraints = self.constraints(id, positions);
        self.line(&format!("  {assignment}{op}{attributes}({}){settings}{constraints}", inputs.join(", ")))?;
        for body in &bodies {
            Printer::new(body.graph(), self.bodies, self.out, self.indent + 4)
                .graph(body.captures().len())?;
        }
        Ok(())
    }

    /// A node that others must follow is tagged with its position, as `@2`.
    fn constraints(&self, id: NodeId, positions: &SecondaryMap<NodeId, u32>) -> String {
        let mut text = String::new();
        if self.graph.topo_cons.afters(id).next().is_some() {
            text += &format!(" @{}", positions[id]);
        }
        let mut befores = Vec::new();
        for (before, after, tied) in self.graph.topo_cons.of(id) {
            if after == id {
                befores.push((positions[before], tied));
            }
        }
        befores.sort_unstable();
        for (position, tied) in befores {
            text += &format!(" {}after @{position}", if tied { "just " } else { "" });
        }
        text
    }
}
