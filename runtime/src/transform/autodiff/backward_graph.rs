//! The backward graph of a subgraph, and how the two are connected.

use crate::ir::{Graph, Subgraph, Value};
use crate::{Result, ensure};

/// What an input or an output of a backward graph stands for. The value is one of the forward graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Connection {
    /// The value itself.
    Forward(Value),
    /// Its gradient.
    Gradient(Value),
}

/// A backward graph, with the forward graph that it goes with.
#[derive(Clone, Debug)]
pub struct BackwardGraph {
    pub(super) forward: Subgraph,
    pub(super) backward: Subgraph,
    pub(super) inputs: Vec<Connection>,
    pub(super) outputs: Vec<Connection>,
}

impl BackwardGraph {
    /// A hand-written gradient, for [`Autodiff::supply`](super::Autodiff::supply).
    ///
    /// Each of `inputs` is any value of `forward`, or the gradient of one of its outputs. Each of `outputs` is
    /// the gradient of one of its inputs.
    pub fn new(
        forward: &Subgraph,
        backward: &Subgraph,
        inputs: &[Connection],
        outputs: &[Connection],
    ) -> Result<Self> {
        let (graph, counts) = (forward.graph(), (backward.input_count(), backward.output_count()));
        ensure!(backward.captures().is_empty(), Graph: "a backward graph cannot capture values");
        ensure!(
            counts == (inputs.len(), outputs.len()),
            Graph: "{backward:?} has {} inputs and {} outputs, but {} and {} are connected", counts.0, counts.1, inputs.len(), outputs.len()
        );
        for (index, &connection) in inputs.iter().enumerate() {
            let id = graph.id_of(connection.value())?;
            let is_given = matches!(connection, Connection::Forward(_)) || graph[id].output_uses > 0;
            ensure!(is_given, Graph: "input {index} is the gradient of {}, which is not an output of {forward:?}", graph.describe(id));
        }
        for (index, &connection) in outputs.iter().enumerate() {
            let id = graph.id_of(connection.value())?;
            let is_taken = matches!(connection, Connection::Gradient(_)) && graph.inputs.contains(&id);
            ensure!(is_taken, Graph: "output {index} must be the gradient of an input of {forward:?}");
        }
        Ok(Self {
            forward: forward.clone(),
            backward: backward.clone(),
            inputs: inputs.to_vec(),
            outputs: outputs.to_vec(),
        })
    }

    /// The forward graph to call. It has the outputs of the original, then any that stitching added.
    pub fn forward(&self) -> &Subgraph {
        &self.forward
    }

    /// The backward graph.
    pub fn backward(&self) -> &Subgraph {
        &self.backward
    }

    /// What each input of the backward graph is. If it was derived, the provided gradients come first, and
    /// the rest are inputs and outputs of [`forward`](Self::forward).
    pub fn inputs(&self) -> &[Connection] {
        &self.inputs
    }

    /// What each output of the backward graph is.
    pub fn outputs(&self) -> &[Connection] {
        &self.outputs
    }

    /// Calls a derived backward graph, given the `arguments` and `results` of a call of
    /// [`forward`](Self::forward), and the provided `gradients` in order.
    #[track_caller]
    pub fn call(
        &self,
        graph: &mut Graph,
        arguments: &[Value],
        results: &[Value],
        gradients: &[Value],
    ) -> Result<Vec<Value>> {
        let forward = self.forward.graph();
        let outer = arguments.iter().chain(self.forward.captures()).chain(results);
        let counts = (arguments.len() + self.forward.captures().len(), results.len());
        let wanted = (self.forward.input_count(), self.forward.output_count());
        ensure!(counts == wanted, Graph: "{:?} has {} inputs and {} outputs, not {} and {}", self.forward, wanted.0, wanted.1, counts.0, counts.1);
        let pairs: Vec<_> = forward.inputs.iter().chain(forward.output_ids()).zip(outer).collect();
        let supply = |connection: &Connection| match connection {
            Connection::Forward(value) => {
                pairs.iter().find(|(inner, _)| **inner == value.id).map(|(_, outer)| **outer)
            }
            Connection::Gradient(_) => None,
        };
        let inputs: Vec<_> = gradients.iter().copied().chain(self.inputs.iter().filter_map(supply)).collect();
        graph.call(&self.backward, &inputs)
    }
}

impl Connection {
    /// The value of the forward graph.
    pub fn value(self) -> Value {
        let (Self::Forward(value) | Self::Gradient(value)) = self;
        value
    }
}
