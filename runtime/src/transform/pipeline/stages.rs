//! Gives each node of a micro-batch its stage.
//!
//! A value that crosses to another device starts a new stage, so a forward pass climbs through the devices and its
//! backward pass comes down again. A node with time to spare runs as late as it can, which leaves less to wait.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use crate::ir::{ExecutionContext, Graph, Mutations, NodeId};
use crate::{Result, error};

pub(super) type Stages = SecondaryMap<NodeId, u32>;

/// `nodes` are those of the normal context, in order, and every conflict between them is a constraint.
pub(super) fn assign(graph: &Graph, nodes: &[NodeId], mutations: &Mutations) -> Result<Stages> {
    let mut stages = Stages::new();
    let is_inside = |id: &NodeId| graph[*id].settings().context == ExecutionContext::Normal;
    let hop = |from: NodeId, to: NodeId| {
        u32::from(graph[from].settings().virtual_graph != graph[to].settings().virtual_graph)
    };
    for &id in nodes {
        let befores = || graph.predecessors(id).filter(is_inside);
        stages[id] = match graph[id].settings().pipeline_stage {
            Some(own) => own,
            None => befores().map(|before| stages[before].saturating_add(hop(before, id))).max().unwrap_or(0),
        };
        if let Some(before) = befores().find(|&before| stages[before] > stages[id]) {
            let (own, theirs) = (stages[id], stages[before]);
            let error = error!(Graph: "it is in stage {own}, but waits for {}, in stage {theirs}", graph[before].describe());
            return Err(error.at(graph[id].describe()).with_help("give it a later stage, or none"));
        }
    }
    for &id in nodes.iter().rev() {
        if graph[id].settings().pipeline_stage.is_none() && !graph[id].has_side_effect() {
            let latest = graph
                .successors(id)
                .filter(is_inside)
                .map(|after| stages[after].saturating_sub(hop(id, after)));
            stages[id] = latest.min().unwrap_or(0).max(stages[id]);
        }
    }
    check_effects(graph, nodes, mutations, &stages)?;
    Ok(stages)
}

/// Stages of different micro-batches overlap, so what a micro-batch changes must be touched in one stage only.
fn check_effects(graph: &Graph, nodes: &[NodeId], mutations: &Mutations, stages: &Stages) -> Result<()> {
    let root = |value| mutations.alias(value).map(|alias| alias.root);
    let mut writers = FxHashMap::default();
    for &id in nodes {
        let written =
            graph[id].mutated_inputs().into_iter().filter_map(|input| root(graph[id].input(input)?));
        // Memory that a micro-batch makes is its own.
        writers.extend(written.filter(|&root| graph[root].producer.is_none()).map(|root| (root, id)));
    }
    let remote_writers: Vec<_> =
        nodes.iter().copied().filter(|&id| graph[id].effects.writes_remote).collect();
    for &id in nodes {
        let in_memory = graph[id].input_values().filter_map(|input| writers.get(&root(input)?).copied());
        let shares_buffer = |&writer: &NodeId| graph.remote_accesses_overlap(id, writer);
        let remote = remote_writers.iter().copied().filter(shares_buffer);
        if let Some(writer) = in_memory.chain(remote).find(|&writer| stages[writer] != stages[id]) {
            let (own, theirs) = (stages[id], stages[writer]);
            let error = error!(Graph: "in stage {own}, it uses what {} changes in stage {theirs}", graph[writer].describe());
            return Err(error
                .at(graph[id].describe())
                .with_help("put the two in one stage, or the change in the context `AccumulateOuter`"));
        }
    }
    Ok(())
}
