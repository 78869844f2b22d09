//! The text form of a graph. It is deterministic, and numbers unnamed values in order of appearance, so that
//! it does not show what a pass made and removed on the way.

use std::fmt::{self, Write};

use rustc_hash::FxHashMap;

use super::{Graph, NodeId, ValueId, ValueKind, positions};

struct Printer<'a> {
    graph: &'a Graph,
    numbers: FxHashMap<ValueId, usize>,
}

impl Printer<'_> {
    fn name(&mut self, id: ValueId) -> String {
        let is_plain = |name: &str| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_alphanumeric() || "_./".contains(c))
        };
        match self.graph[id].name.as_deref() {
            Some(name) if is_plain(name) => format!("%{name}"),
            Some(name) => format!("%{name:?}"),
            None => {
                let next = self.numbers.len();
                format!("%{}", self.numbers.entry(id).or_insert(next))
            }
        }
    }

    fn typed(&mut self, id: ValueId) -> String {
        let (name, value) = (self.name(id), &self.graph[id]);
        match (&value.info, &value.declared, value.dtype) {
            (Some(info), ..) => format!("{name}: {}", info.brief()),
            (_, Some(declared), _) => format!("{name}: {declared}"),
            (.., Some(dtype)) => format!("{name}: {}", dtype.rust_name()),
            _ => name,
        }
    }

    fn list(&mut self, values: &[Option<ValueId>], show: fn(&mut Self, ValueId) -> String) -> String {
        values
            .iter()
            .map(|value| value.map_or("_".to_owned(), |id| show(self, id)))
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn graph(&mut self, out: &mut String) -> fmt::Result {
        let graph = self.graph;
        let inputs: Vec<_> =
            graph.inputs.iter().copied().chain(graph.captures.values().copied()).map(Some).collect();
        let name = if graph.name.is_empty() { String::new() } else { format!(" {:?}", graph.name) };
        writeln!(out, "graph{name}({}) {{", self.list(&inputs, Self::typed))?;
        for (id, value) in graph.values.iter().filter(|(_, value)| !value.erased) {
            match (value.kind, &value.data) {
                (ValueKind::Constant, Some(data)) if value.is_used() => {
                    let small = (data.len() <= 8).then(|| data.to_f64s().ok()).flatten();
                    let numbers = small.map(|values| {
                        values.iter().map(|&value| number(value)).collect::<Vec<_>>().join(", ")
                    });
                    writeln!(
                        out,
                        "  const {}{}",
                        self.typed(id),
                        numbers.map(|list| format!(" = [{list}]")).unwrap_or_default()
                    )?;
                }
                (ValueKind::Variable, _) => writeln!(out, "  var {}", self.typed(id))?,
                _ => {}
            }
        }
        // A graph with a cycle is printed too, since that is when one most wants to see it.
        let order = graph.order().unwrap_or_else(|_| graph.iter_nodes().map(|(id, _)| id).collect());
        let positions = positions(&order);
        order.iter().try_for_each(|&id| self.node(id, |node| positions[node], out))?;
        let outputs: Vec<_> = graph.outputs.iter().copied().map(Some).collect();
        writeln!(out, "  return {}\n}}", self.list(&outputs, Self::name))
    }

    /// A node in a constraint is tagged with its position, as `@2`.
    fn node(&mut self, id: NodeId, position: impl Fn(NodeId) -> u32, out: &mut String) -> fmt::Result {
        let (graph, node) = (self.graph, &self.graph[id]);
        let (inputs, outputs) = (self.list(&node.inputs, Self::name), self.list(&node.outputs, Self::typed));
        write!(out, "  {outputs}{}{:?}({inputs})", if outputs.is_empty() { "" } else { " = " }, node.op)?;
        if graph.topo_cons.afters(id).next().is_some() {
            write!(out, " @{}", position(id))?;
        }
        graph.topo_cons.befores(id).try_for_each(|before| write!(out, " after @{}", position(before)))?;
        out.push('\n');
        for body in node.op.attributes().subgraphs() {
            body.graph().to_string().lines().try_for_each(|line| writeln!(out, "    {line}"))?;
        }
        Ok(())
    }
}

fn number(value: f64) -> String {
    if f64::from(value as f32) == value && value.fract() != 0.0 {
        (value as f32).to_string()
    } else {
        value.to_string()
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        Printer { graph: self, numbers: FxHashMap::default() }.graph(&mut text)?;
        f.write_str(&text)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
