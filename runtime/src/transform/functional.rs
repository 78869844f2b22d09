//! Turns each write in place into a new value, so that no later pass has to think of memory that changes.
//!
//! Values that share memory for certain form a tree, whose *root* owns the memory. A write gives the root a new
//! version, and each later read takes its views again from that. A root that is an input of the graph is a *state*:
//! its last version becomes an output, which the planner puts back in the input's memory.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::PassContext;
use super::offload::add;
use crate::Result;
use crate::ir::{Graph, Label, Mutations, Node, NodeId, Slot, ValueId};
use crate::sizes::TrackedLayout;
use crate::system::{Assign, Insert, Reshaped};

/// The nodes must be in the order of their ids, as specialising leaves them.
pub(crate) fn make_functional(graph: &mut Graph, context: &mut PassContext<'_>) -> Result<()> {
    let order: Vec<_> = graph.iter_nodes().map(|(id, _)| id).collect();
    if order.iter().all(|&id| !graph[id].op.is_inplace()) {
        return Ok(());
    }
    let mutations = Mutations::of(graph, &order)?;
    let mut versions = Versions::new(graph, mutations);
    let mut composites = context.lineage.inputs_by_first_node().into_iter().peekable();
    for id in order {
        // A pattern that names a composite reads what its first part did.
        while let Some((_, inputs)) = composites.next_if(|(first, _)| *first <= id.as_u32() as usize) {
            for input in inputs.iter_mut().flatten() {
                *input = versions.read(*input, Some(id))?;
            }
        }
        versions.convert(id)?;
    }

    // Outputs are read when the graph ends.
    for index in 0..versions.graph.output_ids().len() {
        let last = versions.read(versions.graph.output_ids()[index], None)?;
        versions.graph.set_output(index, last);
    }
    for (index, input) in versions.graph.inputs.clone().into_iter().enumerate() {
        if versions.mutations.is_volatile(input) {
            let last = versions.read(input, None)?;
            versions.graph.push_output(last);
            context.states.push(index);
        }
    }
    Ok(())
}

/// A value that shares its root's memory, or the root itself.
struct Alias {
    root: ValueId,
    /// The alias that it is a view of, and which output of which node it is.
    view: Option<(ValueId, Slot)>,
    /// Within the root.
    layout: TrackedLayout,
    /// A value with its contents, as they were after so many writes to the root.
    contents: (usize, ValueId),
}

struct Versions<'a> {
    graph: &'a mut Graph,
    mutations: Mutations,
    aliases: FxHashMap<ValueId, Alias>,
    /// For the output of each write, the alias that it wrote.
    targets: FxHashMap<ValueId, ValueId>,
    /// How often each root has been written.
    writes: FxHashMap<ValueId, usize>,
}

impl<'a> Versions<'a> {
    fn new(graph: &'a mut Graph, mutations: Mutations) -> Self {
        let (aliases, targets, writes) = Default::default();
        Self { graph, mutations, aliases, targets, writes }
    }

    /// The key of a volatile value in `aliases`.
    fn key(&mut self, value: ValueId) -> ValueId {
        let key = self.targets.get(&value).copied().unwrap_or(value);
        let root =
            || Alias { root: key, view: None, layout: self.graph.contiguous_layout(key), contents: (0, key) };
        self.aliases.entry(key).or_insert_with(root);
        key
    }

    fn write_count(&self, root: ValueId) -> usize {
        self.writes.get(&root).copied().unwrap_or(0)
    }

    /// Makes a node read the present versions, and give new ones for what it writes.
    fn convert(&mut self, id: NodeId) -> Result<()> {
        let node = self.graph[id].clone();
        for (index, input) in node.indexed_inputs() {
            let version = self.read(input, Some(id))?;
            if version != input {
                self.graph.set_input(Slot { node: id, index: index as u32 }, version);
            }
        }
        if !node.op.is_inplace() {
            return Ok(());
        }
        self.graph[id].op = node.op.with_inplace(false);
        if node.is_certain_view() {
            self.add_views(id, &node);
            return Ok(());
        }
        for index in 0..node.outputs.len() {
            if let Some((target, result)) = node.certain_source(index).zip(node.output(index)) {
                self.write(id, target, result)?;
            }
        }
        Ok(())
    }

    /// Notes the outputs of a certain view, as `node` was written.
    fn add_views(&mut self, id: NodeId, node: &Node) {
        let Some(input) = node.input(0).filter(|&input| self.mutations.is_volatile(input)) else { return };
        let parent = self.key(input);
        let Alias { root, ref layout, .. } = self.aliases[&parent];
        let layouts =
            self.graph.tracked_view_layouts(id, layout).expect("a certain view was found to need no copy");
        for (index, layout) in layouts.into_iter().enumerate() {
            let Some(output) = node.output(index) else { continue };
            let view = Some((parent, Slot { node: id, index: index as u32 }));
            self.aliases
                .insert(output, Alias { root, view, layout, contents: (self.write_count(root), output) });
        }
    }

    /// A value with what `value` holds now. Without a reader, that is at the end of the graph.
    fn read(&mut self, value: ValueId, reader: Option<NodeId>) -> Result<ValueId> {
        if !self.mutations.is_volatile(value) {
            return Ok(value);
        }
        let mut key = self.key(value);
        let count = self.write_count(self.aliases[&key].root);
        let mut stale = Vec::new();
        while let Alias { view: Some((parent, slot)), contents: (seen, _), .. } = self.aliases[&key]
            && seen != count
        {
            stale.push((key, slot));
            key = parent;
        }
        let mut contents = self.aliases[&key].contents.1;
        for (key, slot) in stale.into_iter().rev() {
            contents = self.view_again(slot, contents, reader)?;
            self.set_contents(key, contents);
        }
        Ok(contents)
    }

    fn set_contents(&mut self, key: ValueId, contents: ValueId) {
        let count = self.write_count(self.aliases[&key].root);
        self.aliases.entry(key).and_modify(|alias| alias.contents = (count, contents));
    }

    /// Applies a view to a later version of its input.
    fn view_again(&mut self, slot: Slot, input: ValueId, reader: Option<NodeId>) -> Result<ValueId> {
        let view = self.graph[slot.node].clone();
        // It runs when its reader does, or else when the write did, but on the view's own device.
        let beside = reader.or(self.graph.producer_of(input)).unwrap_or(slot.node);
        let mut label = Label { settings: self.graph[beside].label.settings.clone(), ..view.label.clone() };
        if label.settings().virtual_graph != view.settings().virtual_graph {
            Arc::make_mut(label.settings.get_or_insert_default()).virtual_graph =
                view.settings().virtual_graph;
        }
        let mut inputs = view.inputs.clone();
        inputs[0] = Some(input);
        let again = self.graph.insert(view.op.clone(), inputs, &view.wanted_outputs(), label)?;
        let [old, new] =
            [slot.node, again].map(|id| self.graph[id].output(slot.index as usize).expect("it is wanted"));
        self.graph[new].name = self.graph[old].name.clone();
        Ok(new)
    }

    /// Gives the root of `target` the version in which `target` holds `result`, an output of `writer`.
    fn write(&mut self, writer: NodeId, target: ValueId, result: ValueId) -> Result<()> {
        let key = self.key(target);
        let Alias { root, ref layout, .. } = self.aliases[&key];
        let layout = layout.clone();
        let label = Label { writes_in_place: true, ..self.graph[writer].label.clone() };
        let is_whole = layout.is_contiguous() && layout.count().always_equals(self.graph.count_of(root));
        let is_sharded = self.graph.info_of(root).meta_shape().is_some();

        let mut piece = result;
        let version = if key == root || (is_whole && self.graph.always_have_one_shape(root, result)) {
            self.graph[writer].label = label;
            result
        } else if is_whole && !is_sharded {
            self.graph[writer].label = label.clone();
            let shape = self.graph.vector_of_numbers(&self.graph.axes(root));
            add(self.graph, Reshaped, &[result, shape], &Label { writes_in_place: false, ..label })?.1
        } else {
            // An assignment needs no step of its own before its source is inserted.
            if self.graph[writer].op.downcast::<Assign>().is_some() {
                piece = self.graph[writer].input(1).unwrap_or(result);
            }
            let whole = self.read(root, Some(writer))?;
            let place = self.graph.vector_of_numbers(&layout.strides_and_offset());
            let (insert, version) = add(self.graph, Insert, &[whole, piece, place], &label)?;
            self.order_like(insert, writer);
            version
        };
        *self.writes.entry(root).or_default() += 1;
        self.set_contents(root, version);
        if piece == result {
            self.set_contents(key, result);
        }
        self.targets.insert(result, key);
        Ok(())
    }

    /// Gives the node that finishes a write the constraints of the one that starts it.
    fn order_like(&mut self, insert: NodeId, writer: NodeId) {
        for (before, after, tied) in self.graph.topo_cons.of(writer).collect::<Vec<_>>() {
            let (before, after) = if before == writer { (insert, after) } else { (before, insert) };
            self.graph.topo_cons.insert(before, after, tied);
        }
    }
}
