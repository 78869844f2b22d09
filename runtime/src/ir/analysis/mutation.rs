//! The aliasing and mutation that a user asked for, by calling inplace variants.
//!
//! Everywhere else a graph has value semantics. The values that share memory for certain form a tree, whose
//! root owns the memory. If a node writes to any of them they are all *volatile*: what a reader sees depends
//! on when it runs, so no pass may fold, merge or alias them.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::hazard::{Footprint, Hazards};
use super::{Graph, NodeId, ValueId, ValueKind, positions};
use crate::tensor::Layout;
use crate::{Result, error};

/// Where a volatile value lies.
#[derive(Clone, Debug)]
pub(crate) struct Alias {
    pub root: ValueId,
    /// Within the root's memory; `None` if that is unknown, and it may touch all of it.
    pub layout: Option<Layout>,
}

impl Footprint for Option<Layout> {
    fn overlaps(&self, other: &Self) -> bool {
        self.as_ref().zip(other.as_ref()).is_none_or(|(one, other)| one.overlaps(other))
    }

    fn covers(&self, other: &Self) -> bool {
        let Some(one) = self else { return true };
        let within =
            |other: &Layout| one.span().start <= other.span().start && other.span().end <= one.span().end;
        other.as_ref().is_some_and(|other| one == other || (one.is_contiguous() && within(other)))
    }
}

/// The volatile values of a graph.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mutations(FxHashMap<ValueId, Alias>);

impl Mutations {
    /// `order` is a legal order of the nodes.
    pub(crate) fn of(graph: &Graph, order: &[NodeId]) -> Result<Self> {
        let mut roots = SecondaryMap::<ValueId, Option<ValueId>>::new();
        let mut aliases = FxHashMap::default();
        for node in order.iter().map(|&id| &graph[id]) {
            for input in node.mutated_inputs() {
                let value = node.input(input).ok_or_else(|| {
                    error!(Graph: "there is no input {input} to modify").at(node.describe())
                })?;
                let root = roots[value].unwrap_or(value);
                if graph[root].kind == ValueKind::Constant {
                    let error =
                        error!(Graph: "it would change {}, which is a constant", graph.describe(root));
                    return Err(error
                        .at(node.describe())
                        .with_help("make it a variable, or use the op's plain variant"));
                }
                let layout = graph[root].info.as_ref().map(|info| Layout::contiguous(info.shape()));
                aliases.insert(root, Alias { root, layout });
            }
            for (output, source) in certain_outputs(node).map(|(_, output, source)| (output, source)) {
                roots[output] = Some(roots[source].unwrap_or(source));
            }
        }
        let mut mutations = Self(aliases);
        if !mutations.is_empty() {
            order.iter().try_for_each(|&id| mutations.follow(graph, id))?;
        }
        Ok(mutations)
    }

    /// Records the outputs of a node that alias a volatile input.
    fn follow(&mut self, graph: &Graph, id: NodeId) -> Result<()> {
        let node = &graph[id];
        for (index, output, source) in certain_outputs(node) {
            let Some(Alias { root, mut layout }) = self.alias(source).cloned() else { continue };
            if node.is_certain_view() {
                let input = layout.filter(|_| node.signature.is_some());
                let needs_copy = || {
                    error!(Graph: "its input's layout cannot be viewed this way without a copy")
                        .at(node.describe())
                        .with_help("use the op's plain variant, which copies when it must")
                };
                layout = input
                    .map(|input| {
                        Ok::<_, crate::Error>(
                            graph.view_layouts(id, &input).ok_or_else(needs_copy)?.swap_remove(index),
                        )
                    })
                    .transpose()?;
            }
            self.0.insert(output, Alias { root, layout });
        }
        let written: Vec<_> =
            node.mutated_inputs().into_iter().filter_map(|input| node.input(input)).collect();
        for (index, &value) in written.iter().enumerate() {
            if let Some(&other) = written[..index].iter().find(|&&other| self.surely_overlap(value, other)) {
                let (one, other) = (graph.describe(other), graph.describe(value));
                let error = error!(Graph: "it would change both {one} and {other}, which share memory");
                return Err(error.at(node.describe()).with_help("pass a `Duplicate` of one of them"));
            }
            if self.alias(value).and_then(|alias| alias.layout.as_ref()).is_some_and(Layout::has_repeats) {
                let error = error!(Graph: "it would write to {}, which holds some elements twice", graph.describe(value));
                return Err(error
                    .at(node.describe())
                    .with_help("expand with the plain variant, which copies"));
            }
        }
        Ok(())
    }

    fn surely_overlap(&self, one: ValueId, other: ValueId) -> bool {
        let place = |value| self.alias(value).and_then(|alias| Some((alias.root, alias.layout.as_ref()?)));
        place(one).zip(place(other)).is_some_and(|(one, other)| one.0 == other.0 && one.1.overlaps(other.1))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn is_volatile(&self, value: ValueId) -> bool {
        self.0.contains_key(&value)
    }

    /// Whether any operand of a node is volatile.
    pub(crate) fn involves(&self, node: &super::Node) -> bool {
        !self.is_empty()
            && node.input_values().chain(node.output_values()).any(|value| self.is_volatile(value))
    }

    pub(crate) fn alias(&self, value: ValueId) -> Option<&Alias> {
        self.0.get(&value)
    }

    /// Whether one of two nodes writes memory that the other may touch.
    pub(crate) fn are_in_conflict(&self, one: &super::Node, other: &super::Node) -> bool {
        let aliases = |node: &super::Node, inputs: &[usize]| -> Vec<_> {
            inputs.iter().filter_map(|&input| self.alias(node.input(input)?)).collect()
        };
        let writes_to = |writer: &super::Node, reader: &super::Node| {
            let touched = aliases(reader, &Vec::from_iter(0..reader.inputs.len()));
            let is_touched = |written: &&Alias| {
                touched.iter().any(|read| read.root == written.root && read.layout.overlaps(&written.layout))
            };
            aliases(writer, &writer.mutated_inputs()).iter().any(is_touched)
        };
        !self.is_empty() && (writes_to(one, other) || writes_to(other, one))
    }

    /// The pairs of a write and another access to the same memory, each in the order that `order` has them.
    pub(crate) fn conflicts(&self, graph: &Graph, order: &[NodeId]) -> Vec<(NodeId, NodeId)> {
        let (mut by_root, mut pairs) = (FxHashMap::<ValueId, Hazards<_>>::default(), Vec::new());
        for &id in order.iter().filter(|_| !self.is_empty()) {
            let (node, mutated) = (&graph[id], graph[id].mutated_inputs());
            // A certain view only renames memory.
            let accesses = |&(input, _): &(usize, ValueId)| {
                node.touches(input) && !(input == 0 && node.is_certain_view())
            };
            for (input, value) in node.indexed_inputs().filter(accesses) {
                if let Some(alias) = self.alias(value) {
                    by_root.entry(alias.root).or_default().access(
                        id,
                        alias.layout.clone(),
                        mutated.contains(&input),
                        &mut pairs,
                    );
                }
            }
        }
        pairs
    }

    /// Refuses a graph in which a write and another access to the same memory could run in either order.
    pub(in crate::ir) fn check_unambiguous(&self, graph: &Graph, order: &[NodeId]) -> Result<()> {
        let pairs = self.conflicts(graph, order);
        let positions = positions(if pairs.is_empty() { &[] } else { order });
        for (first, second) in pairs {
            if !graph.reaches(first, second, |between| positions[between] > positions[first]) {
                let (first, second) = (graph[first].describe(), graph[second].describe());
                let error = error!(Graph: "{first} and {second} use the same memory, one of them writes it, and nothing says which runs first");
                return Err(error.with_help("feed the later one from the earlier one's output, or order them with `Graph::run_before`"));
            }
        }
        Ok(())
    }
}

impl Graph {
    /// Makes an inplace node run after every other node that so far uses what it writes, or a certain view of that.
    pub fn run_after_readers(&mut self, writer: NodeId) -> Result<()> {
        let node = self.node_of(writer)?;
        let mut aliases: Vec<_> =
            node.mutated_inputs().into_iter().filter_map(|input| node.input(input)).collect();
        while let Some(value) = aliases.pop() {
            for slot in self[value].uses.clone().into_iter().filter(|slot| slot.node != writer) {
                let user = &self[slot.node];
                aliases
                    .extend(certain_outputs(user).filter(|shared| shared.2 == value).map(|shared| shared.1));
                if user.touches(slot.index as usize) {
                    self.topo_cons.insert(slot.node, writer, false);
                }
            }
        }
        Ok(())
    }
}

/// Each output that shares an input's memory for certain: its index, its value, and that input.
fn certain_outputs(node: &super::Node) -> impl Iterator<Item = (usize, ValueId, ValueId)> + '_ {
    let count = if node.op.is_inplace() { node.outputs.len() } else { 0 };
    (0..count).filter_map(|index| Some((index, node.output(index)?, node.certain_source(index)?)))
}
