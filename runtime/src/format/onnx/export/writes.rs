//! Replaces inplace ops by plain ones, since no node of a model changes its input.
//!
//! Whoever reads memory after a write reads the writer's result instead. That cannot be done for a write that
//! outlasts the run, or that reaches a reader through a view.

use rustc_hash::FxHashMap;

use super::identity::identity;
use crate::Result;
use crate::ir::{
    Form, Graph, Mutations, Node, NodeId, ONNX_DOMAIN, OPWEAVE_DOMAIN, Slot, ValueId, ValueKind,
    canonical_domain,
};

/// Returns whether it could. If not, the graph is unchanged. A write to one of `kept` outlasts the run.
pub(super) fn remove(graph: &mut Graph, mutations: &Mutations, kept: &[ValueId]) -> Result<bool> {
    let order = graph.order()?;
    let mut history = History { mutations, versions: FxHashMap::default(), memories: FxHashMap::default() };
    let Some(Redirections { inputs, outputs }) = history.follow(graph, &order, kept) else {
        return Ok(false);
    };
    for (slot, value) in inputs {
        graph.set_input(slot, value);
    }
    for id in order {
        if has_plain_form(&graph[id]) {
            graph[id].op = graph[id].op.with_inplace(false);
        }
    }
    let mut copies = FxHashMap::default();
    for (index, latest) in outputs {
        let stale = graph.output_ids()[index];
        if let std::collections::hash_map::Entry::Vacant(slot) = copies.entry(stale) {
            let copy = *slot.insert(identity(graph, latest)?);
            graph[copy].name = graph[stale].name.take();
            graph[copy].declared = graph[stale].declared.take();
        }
        graph.replace_output(index, graph.handle::<()>(copies[&stale]))?;
    }
    Ok(true)
}

/// An author's own inplace op keeps its name, which no other runtime knows.
fn has_plain_form(node: &Node) -> bool {
    let domain = canonical_domain(node.definition().domain);
    node.definition().form != Form::Intrinsic && (domain.starts_with(ONNX_DOMAIN) || domain == OPWEAVE_DOMAIN)
}

/// What node inputs, and graph outputs by their positions, must read instead.
#[derive(Default)]
struct Redirections {
    inputs: Vec<(Slot, ValueId)>,
    outputs: Vec<(usize, ValueId)>,
}

/// What a value shows of the memory that it shares.
#[derive(Clone, Copy)]
struct Version {
    /// The first value that had this view of the memory.
    view: ValueId,
    /// How many writes it has seen.
    writes: usize,
}

/// A tensor's memory that has been written.
#[derive(Clone, Copy)]
struct Memory {
    writes: usize,
    /// The result of the last write.
    latest: ValueId,
}

struct History<'a> {
    mutations: &'a Mutations,
    versions: FxHashMap<ValueId, Version>,
    /// By the value that owns the memory.
    memories: FxHashMap<ValueId, Memory>,
}

impl History<'_> {
    fn follow(&mut self, graph: &Graph, order: &[NodeId], kept: &[ValueId]) -> Option<Redirections> {
        let mut redirections = Redirections::default();
        for &id in order {
            let node = &graph[id];
            for (index, value) in node.indexed_inputs().filter(|&(index, _)| node.touches(index)) {
                let current = self.current(value)?;
                if current != value {
                    redirections.inputs.push((Slot { node: id, index: index as u32 }, current));
                }
            }
            if node.is_certain_view() {
                for output in node.output_values() {
                    let writes = self.memory(output).map_or(0, |memory| memory.writes);
                    self.versions.insert(output, Version { view: output, writes });
                }
            }
            for input in node.mutated_inputs() {
                self.write(graph, node, input, kept)?;
            }
        }
        for (index, &output) in graph.output_ids().iter().enumerate() {
            let current = self.current(output)?;
            if current != output {
                // An input cannot give its name to the output that would replace it.
                if graph[output].kind != ValueKind::Activation {
                    return None;
                }
                redirections.outputs.push((index, current));
            }
        }
        Some(redirections)
    }

    fn write(&mut self, graph: &Graph, node: &Node, input: usize, kept: &[ValueId]) -> Option<()> {
        let target = node.input(input)?;
        let root = self.mutations.alias(target)?.root;
        if !has_plain_form(node) || graph[root].kind == ValueKind::Variable || kept.contains(&root) {
            return None;
        }
        let pair = node.definition().inplace.iter().find(|pair| pair.input == input)?;
        let latest = node.output(pair.output)?;
        let writes = self.memory(target).map_or(0, |memory| memory.writes) + 1;
        self.versions.insert(latest, Version { view: self.version(target).view, writes });
        self.memories.insert(root, Memory { writes, latest });
        Some(())
    }

    /// The value that holds what reading this one would give now, if one does.
    fn current(&self, value: ValueId) -> Option<ValueId> {
        let version = self.version(value);
        match self.memory(value) {
            Some(memory) if memory.writes > version.writes => {
                (self.version(memory.latest).view == version.view).then_some(memory.latest)
            }
            _ => Some(value),
        }
    }

    fn version(&self, value: ValueId) -> Version {
        self.versions.get(&value).copied().unwrap_or(Version { view: value, writes: 0 })
    }

    fn memory(&self, value: ValueId) -> Option<Memory> {
        self.memories.get(&self.mutations.alias(value)?.root).copied()
    }
}
