//! Changing a graph that is already built. A call that fails changes nothing.

use std::sync::Arc;

use cranelift_entity::{EntitySet, SecondaryMap};

use super::{Graph, NodeId, NodeSettings, Value, ValueData, ValueId, ValueKind, ValueSettings, mix};
use crate::tensor::Tensor;
use crate::{Result, ensure, error};

/// The unconnected values that [`Graph::remove_isolated`] spares, besides the graph's inputs and outputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retain {
    /// Spare variables.
    pub variables: bool,
    /// Spare constants.
    pub constants: bool,
    /// Spare streams that are no longer inputs.
    pub streams: bool,
}

/// What [`Graph::copy_from`] made of the other graph's values and nodes.
#[derive(Clone, Debug)]
pub struct Copied {
    tags: (u32, u32),
    values: SecondaryMap<ValueId, Option<ValueId>>,
    nodes: SecondaryMap<NodeId, Option<NodeId>>,
}

impl Copied {
    /// The value that stands for one of the other graph's.
    pub fn value<T>(&self, original: Value<T>) -> Option<Value<T>> {
        self.values[original.id]
            .filter(|_| original.graph == self.tags.0)
            .map(|id| Value::new(id, self.tags.1))
    }

    /// The copy of one of the other graph's nodes.
    pub fn node(&self, original: NodeId) -> Option<NodeId> {
        self.nodes[original]
    }
}

impl Graph {
    /// Moves an input to a position, shifting those between.
    pub fn move_input<T>(&mut self, input: Value<T>, index: usize) -> Result<()> {
        self.check_editable(None)?;
        let value = self.value(input)?;
        let from = value.input_index().ok_or_else(|| error!(Graph: "{value} is not an input"))?;
        check_index(index, self.inputs.len(), "inputs")?;
        let id = self.inputs.remove(from);
        self.inputs.insert(index, id);
        Ok(())
    }

    /// Removes an input from the list. The value stays, and must have no use by the time the graph runs.
    pub fn remove_input(&mut self, index: usize) -> Result<Value> {
        self.check_editable(None)?;
        check_index(index, self.inputs.len(), "inputs")?;
        let id = self.inputs.remove(index);
        Ok(self.handle(id))
    }

    /// Makes a value the output at a position, shifting later ones.
    pub fn insert_output<T>(&mut self, index: usize, value: Value<T>) -> Result<()> {
        ensure!(index <= self.outputs.len(), Graph: "position {index} is past the end of the graph's {} outputs", self.outputs.len());
        self.add_output(value)?;
        self.outputs[index..].rotate_right(1);
        Ok(())
    }

    /// Makes a value the output at a position, and returns the one that was.
    pub fn replace_output<T>(&mut self, index: usize, value: Value<T>) -> Result<Value> {
        self.check_editable(None)?;
        check_index(index, self.outputs.len(), "outputs")?;
        self.insert_output(index, value)?;
        self.remove_output(index + 1)
    }

    /// Removes an output from the list. The value stays.
    pub fn remove_output(&mut self, index: usize) -> Result<Value> {
        self.check_editable(None)?;
        check_index(index, self.outputs.len(), "outputs")?;
        let id = self.outputs.remove(index);
        self[id].output_uses -= 1;
        Ok(self.handle(id))
    }

    /// Points every use of `old`, and every output, at `new`, which must have its type and shape. The uses that
    /// `new` is computed from stay, so this also inserts nodes after a value. An output keeps its name.
    pub fn replace_value<T, U>(&mut self, old: Value<T>, new: Value<U>) -> Result<()> {
        self.check_editable(None)?;
        let (from, to) = (self.value(old)?, self.value(new)?);
        let agree = from.dtype().zip(to.dtype()).is_none_or(|(one, other)| one == other)
            && (from.info().is_none() || from.info() == to.info());
        let show = |value: super::ValueRef<'_>| {
            value.info().map_or("of unknown shape".to_owned(), |info| info.brief().to_string())
        };
        ensure!(agree, Shape: "{from} is {}, so {to}, which is {}, cannot replace it", show(from), show(to));
        let is_known = |(node, input): &(super::NodeRef<'_>, usize)| {
            node.stored().definition().input_kind(*input) == super::PortKind::Known
        };
        if let Some((user, _)) =
            from.uses().iter().find(|used| is_known(used) && from.stored().constant().is_some())
        {
            ensure!(from.stored().constant() == to.stored().constant(), Shape: "the shapes after {user} follow from the values of {from}, so those cannot change");
        }
        let (old, new) = (from.id, to.id);

        let (mut upstream, mut stack) = (EntitySet::new(), Vec::from_iter(self.producer_of(new)));
        while let Some(node) = stack.pop() {
            if !upstream.contains(node) {
                upstream.insert(node);
                stack.extend(self.predecessors(node));
            }
        }
        let moved: Vec<_> =
            self[old].uses.iter().copied().filter(|slot| !upstream.contains(slot.node)).collect();
        moved.into_iter().for_each(|slot| self.set_input(slot, new));
        if old != new && self[old].output_uses > 0 {
            self[new].output_uses += std::mem::take(&mut self[old].output_uses);
            self.outputs.iter_mut().filter(|output| **output == old).for_each(|output| *output = new);
            if self[old].kind == ValueKind::Activation && self[new].name.is_none() {
                self[old].name.take().into_iter().for_each(|name| self.enter_name(new, name));
            }
            if self[new].kind == ValueKind::Activation && self[new].declared.is_none() {
                self[new].declared = self[old].declared.clone();
            }
        }
        Ok(())
    }

    /// Erases a node and its constraints. Its outputs stay, and must have no use by the time the graph runs.
    pub fn erase_node(&mut self, node: NodeId) -> Result<()> {
        self.check_editable(Some(node))?;
        self.node_of(node)?;
        self.remove(node);
        Ok(())
    }

    /// Removes the values that have no producer and no use, and returns how many there were.
    pub fn remove_isolated(&mut self, retain: Retain) -> usize {
        let mut fed = EntitySet::new();
        self.inputs.iter().chain(self.captures.values()).for_each(|&input| _ = fed.insert(input));
        let is_spared = |value: &ValueData| match value.kind {
            ValueKind::Activation => false,
            ValueKind::Constant => retain.constants,
            ValueKind::Stream => retain.streams,
            ValueKind::Variable => retain.variables,
        };
        let is_isolated = |(id, value): &(ValueId, &ValueData)| {
            !(value.erased
                || value.is_used()
                || value.producer.is_some()
                || fed.contains(*id)
                || is_spared(value))
        };
        let isolated: Vec<_> = self.values.iter().filter(is_isolated).map(|(id, _)| id).collect();
        isolated.iter().for_each(|&id| self.erase_value(id));
        isolated.len()
    }

    /// Makes the handle and the name of a value invalid.
    pub(crate) fn erase_value(&mut self, id: ValueId) {
        self.forget_name(id);
        (self[id].erased, self[id].data) = (true, None);
    }

    /// Replaces a variable's first contents or an input's default by a tensor of the same type and shape.
    pub fn set_data<T>(&mut self, value: Value<T>, data: impl Into<Tensor>) -> Result<()> {
        let (value, data) = (self.value(value)?, data.into());
        let held = value.tensor_info().filter(|_| value.kind() != ValueKind::Constant);
        let held = held.ok_or_else(|| {
            error!(Graph: "{value} is neither a variable nor an input with a default")
                .with_help("replace a constant with `Graph::replace_value`")
        })?;
        ensure!(held == data.info(), Shape: "{value} is {held:?}, but was given {:?}", data.info());
        let id = value.id;
        self[id].data = Some(data);
        Ok(())
    }

    /// A value's settings, to change.
    pub fn value_settings_mut<T>(&mut self, value: Value<T>) -> Result<&mut ValueSettings> {
        let id = self.id_of(value)?;
        Ok(Arc::make_mut(self[id].settings.get_or_insert_default()))
    }

    /// A node's settings, to change.
    pub fn node_settings_mut(&mut self, node: NodeId) -> Result<&mut NodeSettings> {
        self.check_editable(Some(node))?;
        self.node_of(node)?;
        Ok(Arc::make_mut(self[node].label.settings.get_or_insert_default()))
    }

    /// Names a node, for errors and plans. The name need not be unique.
    pub fn set_node_name(&mut self, node: NodeId, name: &str) -> Result<()> {
        self.node_of(node)?;
        self[node].label.name = Some([&self.scope, name].concat().into());
        Ok(())
    }

    /// Removes an ordering constraint, and returns whether it did. A pattern can remove only its own.
    pub fn remove_constraint(&mut self, before: NodeId, after: NodeId) -> bool {
        self.check_editable(Some(before.min(after))).is_ok() && self.topo_cons.remove(before, after)
    }

    /// Moves every constraint of a node to each of the nodes that replace it; with none, drops them.
    pub fn transfer_constraints(&mut self, from: NodeId, to: &[NodeId]) -> Result<()> {
        self.check_editable(Some(from))?;
        to.iter().chain([&from]).try_for_each(|&node| self.node_of(node).map(drop))?;
        self.topo_cons.transfer(from, to);
        Ok(())
    }

    /// Adds copies of another graph's values, nodes, settings and constraints, named within the current scope.
    ///
    /// An input, variable or constant whose name this graph already has is not copied: that value stands for it.
    /// The other inputs, and all the outputs, are appended to this graph's. Data and subgraphs are shared.
    pub fn copy_from(&mut self, other: &Graph) -> Result<Copied> {
        other.pin_all("the graph is copied");
        let mut graph = self.clone();
        let mut copied =
            Copied { tags: (other.tag, self.tag), values: SecondaryMap::new(), nodes: SecondaryMap::new() };
        for original in other.values() {
            copied.values[original.id] = Some(graph.copy_value(original)?);
        }
        let new = |value: &Option<ValueId>| copied.values[(*value)?];
        let first_new = ValueId::from_u32(self.values.len() as u32);
        graph.inputs.extend(
            other.inputs.iter().filter_map(|&input| new(&Some(input))).filter(|&input| input >= first_new),
        );
        for (&outer, &inner) in &other.captures {
            match (graph.captures.get(&outer).copied(), new(&Some(inner))) {
                (None, Some(inner)) => _ = graph.captures.insert(outer, inner),
                (held, _) => {
                    ensure!(held == new(&Some(inner)), Graph: "both graphs capture {}; give it a name, so that they can share it", other.describe(inner))
                }
            }
        }
        for (id, node) in other.iter_nodes() {
            let (inputs, outputs) =
                (node.inputs.iter().map(new).collect(), node.outputs.iter().map(new).collect());
            let label = super::Label {
                stream: mix(node.label.stream, self.node_bound() as u64),
                ..node.label.clone()
            };
            copied.nodes[id] = Some(graph.connect(
                node.op.clone(),
                inputs,
                outputs,
                node.signature.clone(),
                node.effects,
                label,
            ));
        }
        for (before, after, tied) in other.topo_cons.iter() {
            copied.nodes[before]
                .zip(copied.nodes[after])
                .into_iter()
                .for_each(|(before, after)| graph.topo_cons.insert(before, after, tied));
        }
        other
            .outputs
            .iter()
            .filter_map(|&output| copied.values[output])
            .for_each(|output| graph.push_output(output));
        for id in copied.values.values().flatten().copied().filter(|&id| id >= first_new) {
            if let Some(super::Update::Copy(source)) =
                graph[id].settings.as_mut().map(|settings| &mut Arc::make_mut(settings).update)
            {
                *source = copied.value(*source).unwrap_or(*source);
            }
            if let Some(settings) = graph[id].settings.as_mut().map(Arc::make_mut) {
                settings.master = settings.master.and_then(|master| copied.value(master));
            }
        }
        *self = graph;
        Ok(copied)
    }

    fn copy_value(&mut self, original: super::ValueRef<'_>) -> Result<ValueId> {
        let name: Option<Arc<str>> = original.name().map(|name| [&self.scope, name].concat().into());
        if let Some(&existing) = name.as_ref().and_then(|name| self.names.get(name)) {
            let clash = error!(Graph: "both graphs compute a value named {original}")
                .with_help("copy the graph within a `Graph::scope`");
            if original.producer().is_some() {
                return Err(clash);
            }
            let same_type = original.dtype().is_none() || original.dtype() == self[existing].dtype;
            let same_shape = original.info().is_none() || original.info() == self[existing].info.as_ref();
            let same_data =
                original.stored().constant().is_none_or(|data| Some(data) == self[existing].constant());
            ensure!(same_type && same_shape && same_data, Shape: "{original} differs from the value of that name in this graph");
            return Ok(existing);
        }
        let id = self.values.push(ValueData {
            name: None,
            producer: None,
            uses: Default::default(),
            output_uses: 0,
            ..original.stored().clone()
        });
        name.into_iter().for_each(|name| self.enter_name(id, name));
        Ok(id)
    }
}

fn check_index(index: usize, count: usize, what: &str) -> Result<()> {
    ensure!(index < count, Graph: "there is no position {index} among the graph's {count} {what}");
    Ok(())
}
