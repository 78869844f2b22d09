//! Finds how the new value of each state can be computed in the state's own memory.
//!
//! A *state* is an input that the graph updates, such as a variable. Its new value is one of the graph's last
//! outputs. If a chain of ops, each writing over the one before, leads from the state to that value, nothing is
//! copied. Otherwise the plan ends by copying the value back.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashSet;

use super::aliases::Aliases;
use super::inplace::{Overwrite, overwrites_of};
use crate::ir::{Graph, ValueId};

/// The outputs that are returned, and each state with its new value.
pub(super) fn split_outputs<'a>(
    graph: &'a Graph,
    states: &[usize],
) -> (&'a [ValueId], Vec<(ValueId, ValueId)>) {
    let (returned, updated) = graph.output_ids().split_at(graph.output_ids().len() - states.len());
    (returned, states.iter().map(|&state| graph.inputs[state]).zip(updated.iter().copied()).collect())
}

/// The chain of each state that has one, first link first.
pub(super) fn chains(graph: &Graph, aliases: &Aliases, states: &[usize]) -> Vec<Overwrite> {
    let mut links = Vec::new();
    // No value is in two chains.
    let mut visited = EntitySet::new();
    for (state, last) in split_outputs(graph, states).1 {
        links.extend(chain(graph, aliases, state, last, &mut visited).into_iter().rev());
    }
    links
}

/// Searches back from `last`, through the ops that were placed by hand.
fn chain(
    graph: &Graph,
    aliases: &Aliases,
    state: ValueId,
    last: ValueId,
    visited: &mut EntitySet<ValueId>,
) -> Vec<Overwrite> {
    let whole_owner = |value: ValueId| match aliases.view(value) {
        Some((owner, layout)) => {
            (layout.is_contiguous() && layout.count().always_equals(graph.count_of(owner))).then_some(owner)
        }
        None => Some(value),
    };
    // The ways to compute a value over another, best last.
    let ways = |value: ValueId| {
        let writer = graph.producer_of(value).filter(|&id| graph[id].label.writes_in_place);
        let mut ways: Vec<_> = writer.into_iter().flat_map(|id| overwrites_of(graph, id)).collect();
        ways.retain(|way| way.output == value);
        ways.reverse();
        ways
    };
    let Some(last) = whole_owner(last).filter(|&last| !visited.contains(last)) else { return Vec::new() };

    let mut path: Vec<Overwrite> = Vec::new();
    let mut untried = vec![ways(last)];
    let mut tried = FxHashSet::default();
    while let Some(options) = untried.last_mut() {
        let Some(way) = options.pop() else {
            untried.pop();
            path.pop();
            continue;
        };
        let Some(owner) = whole_owner(way.input) else { continue };
        if owner == state {
            path.push(way);
            visited.extend(path.iter().map(|link| link.output));
            return path;
        }
        if !visited.contains(owner) && tried.insert(owner) {
            path.push(way);
            untried.push(ways(owner));
        }
    }
    Vec::new()
}
