//! `--grad`.

use super::inputs::Inputs;
use crate::ir::Graph;
use crate::transform::Autodiff;
use crate::{Context, Result, Session, error};

/// Adds an output for the gradient of each name. The graph is then right only for `inputs`.
pub(super) fn append(graph: &mut Graph, names: &[String], forward: &Session, inputs: &Inputs) -> Result<()> {
    let mut autodiff = Autodiff::new();
    for (id, input) in graph.inputs.clone().into_iter().zip(forward.inputs()) {
        let given = inputs.named().find(|(name, _)| *name == input.name).map(|(_, tensor)| tensor);
        let Some(tensor) = given.or(input.default.as_ref().map(|default| &default.0)) else {
            // A name was misspelt, and the session knows best how to say so.
            return forward.plan(inputs.named()).map(drop);
        };
        let (leading, place) = (if given.is_some() { &input.leading[..] } else { &[] }, || {
            format!("input `{}`", input.name.escape_debug())
        });
        let tensor =
            if leading.is_empty() { tensor.clone() } else { tensor.unstack(leading, 0).at(place)? };
        let tensor = input.declared.admit(tensor).at(place)?;
        // The declaration stays, since `--dim` refers to its names.
        (graph[id].dtype, graph[id].info) = (Some(tensor.dtype()), Some(tensor.info().clone()));
        autodiff.assumed.insert(id, leading.is_empty().then_some(tensor));
    }
    graph.bind_replicas(forward.replicas())?;

    let sources = || {
        graph
            .values
            .iter()
            .filter(|(_, value)| value.producer.is_none())
            .filter_map(|(id, value)| Some((id, value.name.as_deref()?)))
    };
    let find = |name: &String| {
        let unknown =
            || error!("--grad {}: the model has no input or initializer of that name", name.escape_debug());
        let found = sources().find(|(_, held)| held == name).map(|(id, _)| graph.handle(id));
        found.ok_or_else(|| unknown().suggest(name, sources().map(|(_, held)| held)))
    };
    let names: indexmap::IndexSet<_> = names.iter().collect();
    let required = names.into_iter().map(find).collect::<Result<Vec<_>>>()?;
    let first = graph
        .output_ids()
        .first()
        .ok_or_else(|| error!(Graph: "the model has no output to differentiate"))?;
    let provided = [(graph.handle(*first), None)];
    autodiff
        .gradients(graph, &provided, &required)?
        .into_iter()
        .try_for_each(|gradient| graph.add_output(gradient))
}
