//! Chooses what to recompute.
//!
//! The forward pass is cut into segments where little is live. What crosses a cut is kept; within a segment,
//! either the cheap nodes are recomputed, or all. Finer cuts keep more, and coarser ones recompute more at once.

use cranelift_entity::{EntitySet, SecondaryMap};

use super::is_repeatable;
use crate::Result;
use crate::ir::{Form, Graph, NodeId, ValueId};

/// The numbers of segments that are tried.
const SEGMENTS: [usize; 11] = [2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 64];
/// The arithmetic that takes about as long as writing a byte does. A node that does more is costly.
const FLOPS_PER_BYTE: u64 = 16;
/// A choice must save this share of the memory of the one before, to be worth planning.
const LEAST_SAVING: u64 = 32;

/// A node of the forward pass that has memory of its own.
struct Work {
    id: NodeId,
    bytes: u64,
    flops: u64,
    is_repeatable: bool,
    /// The work that it reads, by index.
    reads: Vec<usize>,
    /// The last work that reads it.
    last_reader: usize,
    /// Whether the backward pass reads it.
    is_needed: bool,
}

struct Choice {
    nodes: Vec<NodeId>,
    flops: u64,
    bytes: u64,
}

/// Sets of nodes to recompute. Each is estimated to need less memory and more time than the one before.
pub(crate) fn recomputations(graph: &Graph) -> Result<Vec<Vec<NodeId>>> {
    let forward = forward_pass(graph)?;
    let mut choices = Vec::new();
    for count in SEGMENTS {
        let segments = segments(&forward, count);
        choices.extend([false, true].map(|costly_too| choose(&forward, &segments, costly_too)));
    }
    choices.sort_by_key(|choice| (choice.flops, choice.bytes));
    let mut least = choose(&forward, &vec![0; forward.len()], false).bytes;
    choices.retain(|choice| {
        let saves = choice.bytes < least - least / LEAST_SAVING;
        least = if saves { choice.bytes } else { least };
        saves
    });
    Ok(choices.into_iter().map(|choice| choice.nodes).collect())
}

fn forward_pass(graph: &Graph) -> Result<Vec<Work>> {
    let order = graph.order()?;
    let (mut forward, mut makers) = (Vec::<Work>::new(), SecondaryMap::<ValueId, Option<usize>>::new());
    for (id, node) in order.into_iter().map(|id| (id, &graph[id])) {
        let read = node.indexed_inputs().filter(|&(index, _)| node.touches(index));
        let (reads, own): (Vec<_>, _) =
            (read.filter_map(|(_, input)| makers[input]).collect(), forward.len());
        if node.settings().after_loss {
            reads.iter().for_each(|&read| forward[read].is_needed = true);
        } else if node.definition().form == Form::View {
            node.output_values().for_each(|output| makers[output] = reads.first().copied());
        } else {
            reads.iter().for_each(|&read| forward[read].last_reader = own);
            node.output_values().for_each(|output| makers[output] = Some(own));
            let sizes = node.output_values().map(|output| graph.info_of(output).bytes().unwrap_or(0) as u64);
            forward.push(Work {
                id,
                bytes: sizes.fold(0, u64::saturating_add).min(u64::MAX >> 24),
                flops: node.signature.as_ref().and_then(|signature| signature.flops).unwrap_or(0),
                is_repeatable: is_repeatable(node),
                reads,
                last_reader: own,
                is_needed: false,
            });
        }
    }
    Ok(forward)
}

/// The segment of each work. They make about as many bytes each, and end where the fewest are live.
fn segments(forward: &[Work], count: usize) -> Vec<usize> {
    let share = (forward.iter().map(|work| work.bytes).sum::<u64>() / count as u64).max(1);
    let (mut freed, mut live, mut made) = (vec![0; forward.len()], 0, 0);
    // For each cut, the bytes that cross it, its distance from the ideal place, and the work that it follows.
    let mut cuts = vec![None; count];
    for (index, work) in forward.iter().enumerate() {
        freed[work.last_reader] += work.bytes;
        (live, made) = (live + work.bytes - freed[index], made + work.bytes);
        let nearest = (made + share / 2) / share;
        if let Some(cut) = cuts.get_mut(nearest as usize).filter(|_| nearest > 0) {
            let here = (live, made.abs_diff(nearest * share), index);
            *cut = Some(cut.map_or(here, |best| here.min(best)));
        }
    }
    let ends: Vec<_> = cuts.into_iter().flatten().map(|(.., index)| index).collect();
    (0..forward.len()).map(|index| ends.partition_point(|&end| end < index)).collect()
}

fn choose(forward: &[Work], segments: &[usize], costly_too: bool) -> Choice {
    // The backward pass starts with the last segment, so recomputing that would save nothing.
    let last = segments.last().copied().unwrap_or(0);
    let (mut kept, mut remade) = (vec![0; last + 1], vec![0; last + 1]);
    let (mut nodes, mut flops, mut needed) = (Vec::new(), 0_u64, EntitySet::new());
    for (work, &segment) in forward.iter().zip(segments).rev() {
        if !work.is_needed && !needed.contains(work.id) {
            continue;
        }
        let is_inner = segment < last && segments[work.last_reader] == segment;
        if is_inner && work.is_repeatable && (costly_too || work.flops <= FLOPS_PER_BYTE * work.bytes) {
            needed.extend(work.reads.iter().map(|&read| forward[read].id));
            nodes.push(work.id);
            remade[segment] += work.bytes;
            flops = flops.saturating_add(work.flops.max(FLOPS_PER_BYTE * work.bytes));
        } else {
            kept[segment] += work.bytes;
        }
    }
    let peaks = kept.iter().zip(remade).scan(0, |earlier, (kept, remade)| {
        *earlier += kept;
        Some(*earlier + remade)
    });
    Choice { nodes, flops, bytes: peaks.max().unwrap_or(0) }
}
