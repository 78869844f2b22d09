//! ONNX wants the type and rank of a model's outputs, which a graph with open dimensions does not store.

use super::draft::Draft;
use crate::ir::{Declared, Extent, ValueId};
use crate::{Result, error};

/// What the graph itself says of an output.
pub(super) fn stored(draft: &Draft, output: ValueId) -> Option<Declared> {
    let data = &draft.graph[output];
    let inferred = data.info.clone().filter(|info| !info.dtype().is_container()).map(Declared::from);
    inferred.or_else(|| data.declared.as_deref().cloned())
}

/// The type of an output of the model's graph. What is stored counts first, since it has the names of the axes.
pub(super) fn declared(draft: &Draft, output: ValueId) -> Result<Declared> {
    let dtype = draft.graph[output].dtype.filter(|&dtype| !dtype.is_container());
    let tried = dtype.zip(draft.usual_rank(output));
    let tried = tried.map(|(dtype, rank)| Declared::new(dtype, vec![Extent::Unknown; rank]));
    match (stored(draft, output), tried) {
        (Some(stored), Some(tried)) => Ok(Declared { shape: stored.shape.or(tried.shape), ..tried }),
        (Some(only), None) | (None, Some(only)) => Ok(only),
        (None, None) => {
            let error = error!(Type: "the type and rank of {} are not known before a run", draft.graph.describe(output));
            Err(error.with_help("state them with the graph's `declare_output`"))
        }
    }
}
