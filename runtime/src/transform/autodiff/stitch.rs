//! Cuts a subgraph that holds both passes into a forward and a backward graph.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashSet;

use super::copier::Copier;
use super::{BackwardGraph, Connection, GRADIENT_PREFIX};
use crate::Result;
use crate::ir::{Graph, Label, NodeId, Subgraph, ValueId, ValueKind};

/// How a backward graph gets the forward graph's intermediate values.
///
/// What cannot be computed twice, such as a random draw, becomes an output whatever the choice. In the
/// branches of an `If`, which cannot gain outputs, a draw is replayed exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stitching {
    /// It recomputes those that are neither inputs nor outputs.
    RecomputeMinimal,
    /// It recomputes all but the inputs.
    #[default]
    RecomputeAllNonInputs,
    /// They become outputs of the forward graph. This cannot serve the branches of an `If`.
    AddFwdOutputs,
    /// As `AddFwdOutputs`, but in the branches of an `If` as `RecomputeMinimal`.
    SafeAddFwdOutputs,
}

/// A forward graph to which its backward pass was added.
pub(super) struct Joint {
    pub graph: Graph,
    /// Nodes from this index on are the backward pass.
    pub first_backward: usize,
    /// Outputs, each with the stream that stands for its gradient.
    pub seeds: Vec<(ValueId, ValueId)>,
    /// Inputs, each with its gradient.
    pub gradients: Vec<(ValueId, ValueId)>,
}

impl Joint {
    pub(super) fn split(
        mut self,
        original: &Subgraph,
        stitching: Stitching,
        is_branch: bool,
    ) -> Result<BackwardGraph> {
        let (taken, copied) = self.needs(stitching, is_branch);
        let graph = &self.graph;
        let (mut backward, mut copier) =
            (Graph::named(format!("{GRADIENT_PREFIX}{}", graph.name)), Copier::new(graph));
        self.seeds
            .iter()
            .map(|seed| &seed.1)
            .chain(&taken)
            .for_each(|&input| copier.input(&mut backward, input));
        let order: Vec<_> = graph.order()?.into_iter().filter(|&id| copied.contains(id)).collect();
        copier.nodes(&mut backward, &order, Label::clone);
        for &(_, gradient) in &self.gradients {
            let output = copier.value(&mut backward, gradient);
            backward.push_output(output);
        }
        let gradient_of = |&(value, _): &(ValueId, ValueId)| Connection::Gradient(graph.handle(value));
        let forward_values = taken.iter().map(|&value| Connection::Forward(graph.handle(value)));
        let (inputs, outputs) = (
            self.seeds.iter().map(gradient_of).chain(forward_values).collect(),
            self.gradients.iter().map(gradient_of).collect(),
        );

        let added: Vec<_> =
            self.graph.iter_nodes().map(|(id, _)| id).filter(|&id| self.is_backward(id)).collect();
        let graph = &mut self.graph;
        for id in added.into_iter().rev() {
            graph.remove(id).output_values().for_each(|output| graph[output].erased = true);
        }
        self.seeds.iter().for_each(|&(_, stream)| graph[stream].erased = true);
        for value in taken {
            if graph[value].kind != ValueKind::Stream && graph[value].output_uses == 0 {
                graph.push_output(value);
            }
        }
        Ok(BackwardGraph {
            forward: original.revised(self.graph)?,
            backward: Subgraph::new(backward)?,
            inputs,
            outputs,
        })
    }

    fn is_backward(&self, id: NodeId) -> bool {
        id.as_u32() as usize >= self.first_backward
    }

    /// The forward values that the backward graph takes, and the nodes that it runs.
    fn needs(&self, stitching: Stitching, is_branch: bool) -> (Vec<ValueId>, EntitySet<NodeId>) {
        let graph = &self.graph;
        let adds_outputs =
            !is_branch && matches!(stitching, Stitching::AddFwdOutputs | Stitching::SafeAddFwdOutputs);
        let recomputes = |value: ValueId, id: NodeId| {
            let effects = graph[id].effects;
            let is_repeatable = !effects.reads_remote && (is_branch || !(effects.random || effects.unknown));
            let is_at_hand = graph[value].output_uses > 0
                && (stitching != Stitching::RecomputeAllNonInputs || !is_repeatable);
            is_repeatable && !adds_outputs && !is_at_hand
        };
        let (mut taken, mut copied) = (Vec::new(), EntitySet::new());
        let mut seen: FxHashSet<_> = self.seeds.iter().map(|seed| seed.1).collect();
        let mut pending: Vec<_> = self.gradients.iter().map(|pair| pair.1).collect();
        while let Some(value) = pending.pop() {
            if !seen.insert(value) || graph[value].kind == ValueKind::Constant {
                continue;
            }
            match graph.producer_of(value).filter(|&id| self.is_backward(id) || recomputes(value, id)) {
                Some(id) => {
                    pending.extend(copied.insert(id).then(|| graph[id].input_values()).into_iter().flatten())
                }
                None => taken.push(value),
            }
        }
        taken.sort_unstable();
        (taken, copied)
    }
}
