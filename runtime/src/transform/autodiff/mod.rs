//! Reverse-mode differentiation, as a transform that adds a backward pass to a graph.
//!
//! `trace` finds the nodes between the required values and the provided gradients, and opens the composites
//! among them. `sweep` visits those in reverse; `node` gives the gradient of one op, `formula` that of a
//! kernel with `same_as`, and `calls` that of a `Call` or an `If`. `saved` adds the outputs that only a gradient reads.
//! A subgraph is swept like any graph, and `stitch` then cuts it into its two halves. `loops` and `picks` give the
//! gradient of a `Loop`. For a session, `redo` differentiates once more, after `patterns` has rewritten the forward pass.

mod backward_graph;
mod calls;
mod copier;
mod formula;
mod loops;
mod node;
mod patterns;
mod picks;
mod redo;
mod saved;
mod stitch;
mod sweep;
mod trace;

pub use backward_graph::{BackwardGraph, Connection};
pub(crate) use node::forgotten_inputs;
use redo::{History, Pass};
pub use stitch::Stitching;
use sweep::Sweeper;
use trace::Trace;

use crate::ir::{Contents, Graph, Subgraph, Value, ValueId, ValueKind};
use crate::system::Same;
use crate::{Error, ErrorKind, Result, ensure, error};

/// The gradient of `x` is named this, followed by the name of `x`.
pub const GRADIENT_PREFIX: &str = "Gradient___";

/// How to differentiate. [`Graph::gradients`] is the short way to the defaults.
#[derive(Clone, Debug, Default)]
pub struct Autodiff {
    stitching: Stitching,
    supplied: Vec<BackwardGraph>,
    /// Contents of inputs that may be built into the graph where they decide a shape.
    pub(crate) assumed: Contents,
    allows_unused: bool,
}

impl Autodiff {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how the backward graph of a subgraph gets the forward values that it needs.
    #[must_use]
    pub fn stitching(mut self, stitching: Stitching) -> Self {
        self.stitching = stitching;
        self
    }

    /// Uses this backward graph wherever its forward graph is called, in place of deriving one.
    #[must_use]
    pub fn supply(mut self, backward: BackwardGraph) -> Self {
        self.supplied.push(backward);
        self
    }

    /// Gives a gradient of zero, and no error, for a value that nothing provided depends on.
    #[must_use]
    pub fn allowing_unused(mut self) -> Self {
        self.allows_unused = true;
        self
    }

    /// Adds a backward pass to a graph, and returns the gradient of each `required` value.
    ///
    /// `provided` pairs values with their gradients; `None` stands for ones. A failure leaves the graph as it
    /// was. Otherwise its values are all still there, but composites on the way are replaced by their parts.
    /// A session [derives the pass again](Graph::optimize_gradients) once its patterns have applied.
    pub fn gradients(
        &self,
        graph: &mut Graph,
        provided: &[(Value, Option<Value>)],
        required: &[Value],
    ) -> Result<Vec<Value>> {
        ensure!(!provided.is_empty() && !required.is_empty(), Graph: "differentiating needs at least one provided and one required gradient");
        let (mut draft, mut sweeper) = (graph.clone(), Sweeper::new(self));
        let (outputs, required) =
            (ids(graph, provided.iter().map(|pair| pair.0))?, ids(graph, required.iter().copied())?);
        let mut known = self.assumed.clone();
        sweeper.settler.settle(&mut draft, &mut known)?;
        let forward = draft.clone();
        let trace = Trace::new(&mut draft, &outputs, &required)?;
        trace.check(&draft, &outputs, if self.allows_unused { &[] } else { &required })?;
        let mut seeds = Vec::new();
        for (&output, (_, gradient)) in outputs.iter().zip(provided) {
            let seed = match gradient {
                Some(gradient) => graph.id_of(*gradient)?,
                None => node::filled(&mut draft, output, 1.0)?,
            };
            let (wanted, given) = (draft.info_of(output), draft.info(draft.handle::<()>(seed))?);
            ensure!(wanted == given, Shape: "{} is {wanted:?}, but its gradient is {given:?}", draft.describe(output));
            seeds.push((output, seed));
        }
        let found = sweeper.sweep(&mut draft, &trace, &seeds, &required, &mut known)?;
        let finish = |(&of, gradient): (&ValueId, Option<ValueId>)| {
            let gradient = gradient.map_or_else(|| node::filled(&mut draft, of, 0.0), Ok)?;
            named(&mut draft, gradient, of, graph.values.len())
        };
        let gradients: Vec<Value> = required.iter().zip(found).map(finish).collect::<Result<_>>()?;
        let pass = Pass {
            options: self.clone(),
            provided: provided.iter().map(|(value, seed)| (value.id, seed.map(|seed| seed.id))).collect(),
            required: required
                .iter()
                .zip(&gradients)
                .map(|(&value, gradient)| (value, gradient.id))
                .collect(),
            nodes: trace.first_backward..draft.node_bound(),
        };
        History::record(graph, forward, &mut draft, pass);
        *graph = draft;
        Ok(gradients)
    }

    /// Makes the backward graph of a subgraph whose shapes are all known.
    ///
    /// `provided` lists the outputs whose gradients it takes, by default all that are floats. `required` lists
    /// the inputs whose gradients it gives, by default all that can be had.
    pub fn backward_graph(
        &self,
        forward: &Subgraph,
        provided: Option<&[Value]>,
        required: Option<&[Value]>,
    ) -> Result<BackwardGraph> {
        let graph = forward.graph();
        let listed = |chosen: Option<&[Value]>, all: &[ValueId], what: &str| {
            let floats = || all.iter().copied().filter(|&id| trace::may_vary(graph, id)).collect();
            let mut list: Vec<_> =
                chosen.map_or_else(|| Ok(floats()), |chosen| ids(graph, chosen.iter().copied()))?;
            if let Some(&stray) = list.iter().find(|id| !all.contains(id)) {
                return Err(error!(Graph: "{} is not an {what} of {forward:?}", graph.describe(stray)));
            }
            let mut seen = rustc_hash::FxHashSet::default();
            list.retain(|&id| seen.insert(id));
            ensure!(!list.is_empty(), Graph: "differentiating {forward:?} needs the gradient of at least one {what}");
            Ok(list)
        };
        let (outputs, mut inputs) =
            (listed(provided, graph.output_ids(), "output")?, listed(required, &graph.inputs, "input")?);
        let attempt = |inputs: &[ValueId]| Sweeper::new(self).derive_alone(forward, &outputs, inputs);
        let is_unobtainable = |error: &Error| {
            required.is_none() && matches!(error.kind(), ErrorKind::Graph | ErrorKind::Unsupported)
        };
        match attempt(&inputs) {
            Err(error) if is_unobtainable(&error) => {
                inputs.retain(|&input| attempt(&[input]).is_ok());
                if inputs.is_empty() { Err(error) } else { attempt(&inputs) }
            }
            other => other,
        }
    }
}

fn ids(graph: &Graph, values: impl Iterator<Item = Value>) -> Result<Vec<ValueId>> {
    values.map(|value| graph.id_of(value)).collect()
}

/// A gradient as a value that the caller can name, and that is named after `of` if that name is free.
fn named(graph: &mut Graph, gradient: ValueId, of: ValueId, first_new: usize) -> Result<Value> {
    let data = &graph[gradient];
    let is_own =
        data.name.is_none() && data.kind == ValueKind::Activation && gradient.as_u32() as usize >= first_new;
    let value = graph.handle(gradient);
    let value = if is_own { value } else { Same.apply(graph, value)? };
    if let Some(name) = graph[of].name.clone() {
        // Only a second gradient of the same value finds the name taken.
        graph.set_name(value, &format!("{GRADIENT_PREFIX}{name}")).ok();
    }
    Ok(value)
}

impl Graph {
    /// Adds the nodes that compute the gradient of the sum of `loss` with respect to each of `values`.
    ///
    /// These can be inputs, variables, constants or intermediate values. See [`Autodiff`] for more control.
    pub fn gradients<L, T>(&mut self, loss: Value<L>, values: &[Value<T>]) -> Result<Vec<Value<T>>> {
        let required: Vec<_> = values.iter().map(|value| value.erase()).collect();
        let gradients = Autodiff::new().gradients(self, &[(loss.erase(), None)], &required)?;
        Ok(gradients.into_iter().map(Value::assume).collect())
    }

    /// Sums a gradient over the axes along which `input` was broadcast. That is done to whatever a hook gives, so a
    /// hook needs it only to go on with the smaller result.
    pub fn undo_broadcast<T>(&mut self, gradient: Value<T>, input: Value<T>) -> Result<Value<T>> {
        let info = self.info(input)?.clone();
        node::undo_broadcast(self, gradient.erase(), &info).map(Value::assume)
    }

    /// Whether a gradient may be derived through a call of this graph. At first it may.
    pub fn can_be_recursively_autodiffed(&self) -> bool {
        self.recursively_autodiffed
    }

    /// If false, differentiating through a call of this graph is an error unless [`Autodiff::supply`] gives its
    /// backward graph. The graph can still be differentiated directly.
    pub fn set_can_be_recursively_autodiffed(&mut self, allowed: bool) {
        self.recursively_autodiffed = allowed;
    }
}
