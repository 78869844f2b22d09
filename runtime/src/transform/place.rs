//! Puts each node on a device, and copies each tensor that crosses between devices.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;

use super::offload::add;
use crate::ir::{
    Graph, Label, Mutations, Node, NodeId, NodeSettings, PortKind, Slot, ValueId, ValueKind, positions,
};
use crate::profile::Profile;
use crate::system::DeviceCopy;
use crate::{Result, ensure, error};

/// A constant up to this size is part of the code of every device that reads it.
const INLINED_BYTES: usize = 1024;
/// The fullest device may hold this share more than it must, if less then has to cross.
const SLACK: usize = 32;
const MAX_DEVICES: u32 = 1024;

/// What a tensor counts as while its shape is unknown.
const UNKNOWN_BYTES: usize = 1 << 20;

impl Graph {
    /// Gives every node one of `devices`, in parts of even work, as a pipeline wants. A backward pass that is
    /// added later follows the choice. If some nodes have a device or a pipeline stage, the others go where their inputs are.
    pub fn place(&mut self, devices: u32) -> Result<()> {
        ensure!(
            (1..=MAX_DEVICES).contains(&devices),
            "the number of devices must be from 1 to {MAX_DEVICES}, but is {devices}"
        );
        let order = self.order()?;
        for &id in &order {
            let NodeSettings { virtual_graph, pipeline_stage, .. } = *self[id].settings();
            if let (None, Some(stage)) = (virtual_graph, pipeline_stage) {
                self.node_settings_mut(id)?.virtual_graph = Some(stage % devices);
            }
        }
        if order.iter().all(|&id| self[id].settings().virtual_graph.is_none()) {
            assign(self, &order, &super::work::loads(self, &order), devices as usize);
        }
        inherit_devices(self, &order, |_| true);
        Ok(())
    }
}

/// Puts each chosen node that has no device where the tensor that it changes is, or else its largest input.
pub(super) fn inherit_devices(graph: &mut Graph, order: &[NodeId], is_chosen: impl Fn(&Node) -> bool) {
    for &id in order {
        let (node, device) = (&graph[id], |id: NodeId| graph[id].settings().virtual_graph);
        if device(id).is_some() || !is_chosen(node) {
            continue;
        }
        let home = |value: ValueId| match graph.producer_of(value) {
            Some(producer) => device(producer),
            None if is_inlined(graph, value) => None,
            None => graph[value].uses.iter().filter_map(|slot| device(slot.node)).min(),
        };
        let changed = node
            .mutated_inputs()
            .into_iter()
            .chain(node.target_inputs())
            .find_map(|input| home(node.input(input)?));
        let largest = || {
            let placed = node.input_values().filter_map(|input| Some((bytes(graph, input), home(input)?)));
            placed.min_by_key(|&(bytes, _)| std::cmp::Reverse(bytes)).map(|(_, home)| home)
        };
        let chosen = changed.or_else(largest).unwrap_or(0);
        std::sync::Arc::make_mut(graph[id].label.settings.get_or_insert_default()).virtual_graph =
            Some(chosen);
    }
}

/// If no node has a device, chooses them all; otherwise every node before the loss must have one.
pub(crate) fn place(graph: &mut Graph, profile: &Profile) -> Result<()> {
    let device = |graph: &Graph, id: NodeId| graph[id].settings().virtual_graph;
    let placed = graph.iter_nodes().filter_map(|(id, _)| Some((device(graph, id)?, id))).max();
    if let Some((highest, id)) = placed.filter(|&(highest, _)| highest >= profile.devices) {
        let error = error!(Graph: "it is placed on device {highest}, but `{}` has {}", profile.name.escape_debug(), profile.devices);
        return Err(error
            .at(graph[id].describe())
            .with_help("raise `devices` in the profile, or give --devices"));
    }
    if profile.devices == 1 {
        return Ok(());
    }
    graph.pin_all("the graph is divided among several devices");
    let order = graph.order()?;
    if placed.is_some() {
        inherit_devices(graph, &order, |node| node.settings().after_loss);
    }
    match (placed, order.iter().find(|&&id| device(graph, id).is_none())) {
        (None, _) => assign(graph, &order, &loads(graph, &order), profile.devices as usize),
        (Some(_), Some(&id)) => {
            let error = error!(Graph: "it has no device, though other nodes do").at(graph[id].describe());
            return Err(error.with_help("give every node a `virtual_graph`, or none, to have them chosen"));
        }
        (Some(_), None) => {}
    }
    insert_copies(graph, &order)
}

/// Cuts the order into parts whose loads are as even as they can be, where little is live. `loads` has the
/// total before each position.
fn assign(graph: &mut Graph, order: &[NodeId], loads: &[usize], devices: usize) {
    let crossing = crossing_bytes(graph, order);
    // The end of the longest part from `start` that holds at most `most`.
    let reach =
        |start: usize, most: usize| loads.partition_point(|&load| load - loads[start].min(load) <= most) - 1;
    let suffices = |start: usize, devices: usize, most: usize| {
        (0..devices).fold(start, |at, _| reach(at, most)) == order.len()
    };
    let (mut low, mut high) = (0, loads[order.len()]);
    while low < high {
        let middle = low.midpoint(high);
        if suffices(0, devices, middle) { high = middle } else { low = middle + 1 }
    }
    let (most, mut start) = (high.saturating_add(high / SLACK), 0);
    for device in 0..devices {
        let ends = (start..=reach(start, most)).filter(|&end| suffices(end, devices - device - 1, most));
        let end = ends.min_by_key(|&end| (crossing[end], std::cmp::Reverse(end))).unwrap_or(order.len());
        for &id in &order[start..end] {
            std::sync::Arc::make_mut(graph[id].label.settings.get_or_insert_default()).virtual_graph =
                Some(device as u32);
        }
        start = end;
    }
}

/// For each position, the bytes of the weights that are first read before it. Each node adds one more, so that
/// a graph without weights is divided too.
fn loads(graph: &Graph, order: &[NodeId]) -> Vec<usize> {
    let (mut loads, mut seen, mut total) = (vec![0], EntitySet::new(), 0_usize);
    for &id in order {
        for input in graph[id].input_values() {
            if matches!(graph[input].kind, ValueKind::Constant | ValueKind::Variable) && !seen.contains(input)
            {
                seen.insert(input);
                total = total.saturating_add(bytes(graph, input));
            }
        }
        total = total.saturating_add(1);
        loads.push(total);
    }
    loads
}

/// For each position, the bytes that nodes both before it and from it on touch. Memory that is changed in
/// place cannot cross, so it counts as far more.
fn crossing_bytes(graph: &Graph, order: &[NodeId]) -> Vec<u128> {
    let (positions, mut changes) = (positions(order), vec![0_i128; order.len() + 2]);
    let mutations = Mutations::of(graph, order).unwrap_or_default();
    for (id, value) in
        graph.values.iter().filter(|(id, value)| !value.uses.is_empty() && !is_inlined(graph, *id))
    {
        let touched = || value.uses.iter().chain(&value.producer).map(|slot| positions[slot.node] as usize);
        let bytes = (bytes(graph, id) as i128)
            << if mutations.is_volatile(id) || graph.is_written_in_place(id) { 32 } else { 0 };
        changes[touched().min().unwrap_or(0) + 1] += bytes;
        changes[touched().max().unwrap_or(0) + 1] -= bytes;
    }
    (1..changes.len()).for_each(|position| changes[position] += changes[position - 1]);
    changes.into_iter().map(i128::unsigned_abs).collect()
}

fn bytes(graph: &Graph, value: ValueId) -> usize {
    graph[value].info.as_ref().map_or(UNKNOWN_BYTES, |info| info.bytes().unwrap_or(0))
}

fn is_inlined(graph: &Graph, value: ValueId) -> bool {
    graph[value].kind == ValueKind::Constant && bytes(graph, value) <= INLINED_BYTES
}

/// A value lives where it is produced or, if it is an input or a weight, on the lowest device that reads it.
fn insert_copies(graph: &mut Graph, order: &[NodeId]) -> Result<()> {
    let device = |graph: &Graph, id: NodeId| graph[id].settings().virtual_graph.unwrap_or(0);
    let mut homes = SecondaryMap::<ValueId, u32>::new();
    for (id, value) in &graph.values {
        let lowest_reader = || value.uses.iter().map(|slot| device(graph, slot.node)).min();
        homes[id] = value.producer.map(|slot| device(graph, slot.node)).or_else(lowest_reader).unwrap_or(0);
    }
    let mut copies = FxHashMap::default();
    for &id in order {
        let (node, to) = (graph[id].clone(), device(graph, id));
        for (index, input) in node.indexed_inputs() {
            let is_read = !matches!(node.definition().input_kind(index), PortKind::Meta | PortKind::Known);
            if homes[input] == to || !is_read || is_inlined(graph, input) {
                continue;
            }
            if node.target_inputs().any(|target| target == index) {
                let error = error!(Graph: "it is on device {to}, but changes {}, which is on device {}", graph.describe(input), homes[input]);
                return Err(error
                    .at(node.describe())
                    .with_help("put every inplace op of a tensor on the lowest device that uses it"));
            }
            let copy = match copies.get(&(input, to)) {
                Some(&copy) => copy,
                None => copy_for(graph, id, input, homes[input])?,
            };
            copies.insert((input, to), copy);
            graph.set_input(Slot { node: id, index: index as u32 }, copy);
        }
    }
    Ok(())
}

fn copy_for(graph: &mut Graph, reader: NodeId, value: ValueId, from: u32) -> Result<ValueId> {
    let mut label = Label { writes_in_place: false, ..graph[reader].label.clone() };
    let to = label.settings().virtual_graph.unwrap_or(0);
    label.name = graph[value].name.as_ref().map(|name| format!("{name}_c{to}").into());
    // The later a copy runs, the shorter it takes room on both devices.
    std::sync::Arc::make_mut(label.settings.get_or_insert_default()).schedule_priority = f32::MIN;
    let (_, copy) = add(graph, DeviceCopy { from }, &[value], &label)?;
    graph[copy].name = label.name;
    Ok(copy)
}
