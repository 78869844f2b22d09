//! Replaces weights by loads, each as late as it can be or one op earlier.

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::weights::Weights;
use super::{Kept, OwnBuffers, add, chain, load, serving};
use crate::Result;
use crate::ir::{Graph, NodeId, Slot, ValueId};
use crate::system::Permute;
use crate::tensor::{DataType, Excerpt, Layout};
use crate::transform::prune;

/// A constant up to this size always stays on the device. A transfer would take as much room as it does.
const PINNED_BYTES: usize = 64;

/// The part of a constant that some op reads, with its axes in the order in which they are stored.
struct Unit {
    excerpt: Excerpt,
    constant: ValueId,
}

/// An input that reads a unit, with its axes reordered by `perm`.
struct Reading {
    input: u32,
    unit: usize,
    perm: Vec<usize>,
}

/// All that can be streamed in a graph that runs in a given order.
pub(crate) struct Units {
    graph: Graph,
    units: Vec<Unit>,
    order: Vec<(NodeId, Vec<Reading>)>,
}

/// Sorts the axes by falling stride, and returns the permutation that undoes this.
fn in_stored_order(layout: &Layout) -> Result<(Layout, Vec<usize>)> {
    let mut axes: Vec<_> = (0..layout.rank()).collect();
    if !layout.is_contiguous() {
        axes.sort_by_key(|&axis| Reverse(layout.strides()[axis]));
    }
    let mut back: Vec<_> = (0..axes.len()).collect();
    back.sort_by_key(|&position| axes[position]);
    Ok((layout.permute(&axes)?, back))
}

impl Units {
    /// `order` has the nodes that do work; views that only alias may be missing.
    pub(crate) fn of(graph: Graph, order: &[NodeId]) -> Result<Self> {
        let weights = Weights::of(&graph, &graph.order()?);
        // A view that cannot be read out by itself reads its weight just before its own first reader.
        let (mut all, mut listed) = (Vec::new(), cranelift_entity::EntitySet::new());
        order.iter().for_each(|&id| _ = listed.insert(id));
        let working = listed.clone();
        for &id in order {
            let mut pending = vec![(id, false)];
            while let Some((id, is_ready)) = pending.pop() {
                if is_ready {
                    all.push(id);
                    continue;
                }
                pending.push((id, true));
                pending.extend(
                    graph
                        .predecessors(id)
                        .filter(|&source| listed.insert(source))
                        .map(|source| (source, false)),
                );
            }
        }

        let (mut units, mut order) = (IndexMap::<_, _, FxBuildHasher>::default(), Vec::new());
        for id in all.into_iter().filter(|&id| !weights.views.contains(id)) {
            let mut readings = Vec::new();
            for (input, _) in graph[id].indexed_inputs() {
                let weight = weights.read_by(&graph, id, input);
                let Some((constant, Excerpt { tensor, layout })) =
                    weight.filter(|(_, weight)| weight.tensor.byte_len() > PINNED_BYTES)
                else {
                    continue;
                };
                let (layout, perm) = in_stored_order(&layout)?;
                let key: (_, DataType, _) = (tensor.identity(), tensor.dtype(), layout.clone());
                let entry = units.entry(key);
                readings.push(Reading { input: input as u32, unit: entry.index(), perm });
                entry.or_insert(Unit { excerpt: Excerpt { tensor, layout }, constant });
            }
            if working.contains(id) || !readings.is_empty() {
                order.push((id, readings));
            }
        }
        Ok(Self { graph, units: units.into_values().collect(), order })
    }

    /// The graph with a load for each reading, and its buffers. With `early`, an op's loads start before the previous op
    /// that has any, so that the two overlap.
    pub(crate) fn stream(&self, early: bool, mut buffers: OwnBuffers) -> Result<(Graph, OwnBuffers)> {
        let mut graph = self.graph.clone();
        let mut ids = vec![None; self.units.len()];
        // The loads that start just before each node.
        let mut loads = vec![Vec::new(); self.order.len()];
        let mut previous = None;
        for (position, (id, readings)) in self.order.iter().enumerate() {
            let start = previous.filter(|_| early).unwrap_or(position);
            let mut loaded = SmallVec::<[(usize, ValueId); 4]>::new();
            for Reading { input, unit, perm } in readings {
                let Unit { excerpt, constant } = &self.units[*unit];
                let (label, name) = (serving(&graph, *id, *constant), graph[*constant].name.clone());
                let found = loaded.iter().find(|(held, _)| held == unit).map(|&(_, value)| value);
                let mut value = match found {
                    Some(value) => value,
                    None => {
                        let buffer =
                            *ids[*unit].get_or_insert_with(|| buffers.add(Kept::Weight(excerpt.clone())));
                        let (node, value) = load(&mut graph, buffer, &excerpt.info(), &label)?;
                        loads[start].push(node);
                        loaded.push((*unit, value));
                        value
                    }
                };
                graph[value].name = name;
                if !perm.is_sorted() {
                    value = add(&mut graph, Permute { perm: perm.clone() }, &[value], &label)?.1;
                }
                graph.set_input(Slot { node: *id, index: *input }, value);
            }
            previous = if loaded.is_empty() { previous } else { Some(position) };
        }
        let with_loads =
            self.order.iter().zip(loads).flat_map(|((id, _), loads)| loads.into_iter().chain([*id]));
        chain(&mut graph, &with_loads.collect::<Vec<_>>());
        prune(&mut graph)?;
        Ok((graph, buffers))
    }
}
