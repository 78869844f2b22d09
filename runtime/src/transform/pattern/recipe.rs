//! Remembers where patterns matched, so that the same graph at another length skips the search.
//!
//! Matching reads only a graph's structure and its scalars; shapes matter only to the authors' functions. So a
//! recipe lists every attempt that reached such a function, whether it rewrote or declined. Replaying them runs
//! each one's match, guards and function again, and the search takes over at the first that ends differently.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::declaration::Pattern;
use super::rewrite::Rewriter;
use crate::Result;
use crate::ir::{Graph, NodeId};

/// More structures than this in one session means that they do not recur.
const MOST_RECIPES: usize = 256;

pub(super) struct Attempt {
    pub pattern: &'static Pattern,
    pub root: NodeId,
    pub applied: bool,
    /// The graph's `node_bound` afterwards, which shows whether the function built the same again.
    pub nodes: usize,
}

/// The recipes of one session, by the fingerprint of the graph that they start from.
#[derive(Default)]
pub(crate) struct Recipes(Mutex<FxHashMap<u64, Arc<[Attempt]>>>);

impl Recipes {
    pub(super) fn get(&self, fingerprint: u64) -> Option<Arc<[Attempt]>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(&fingerprint).cloned()
    }

    pub(super) fn insert(&self, fingerprint: u64, recipe: Vec<Attempt>) {
        let mut recipes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if recipes.len() >= MOST_RECIPES {
            recipes.clear();
        }
        recipes.insert(fingerprint, recipe.into());
    }
}

/// A hash of what matching and the guards can see. A collision could cost a rewrite, but not a wrong one.
pub(super) fn fingerprint(graph: &Graph) -> u64 {
    let mut whole = DefaultHasher::new();
    for (id, node) in graph.iter_nodes() {
        let mut hasher = rustc_hash::FxHasher::default();
        (id, std::ptr::from_ref(node.definition()), &node.inputs, node.label.settings.is_some())
            .hash(&mut hasher);
        for value in node.input_values().chain(node.output_values()).map(|value| &graph[value]) {
            let scalar = value.constant().map(|tensor| if tensor.len() == 1 { tensor.bytes() } else { &[] });
            (value.dtype, value.info.as_ref().map(|info| info.rank()), value.output_uses, scalar)
                .hash(&mut hasher);
        }
        whole.write_u64(hasher.finish());
    }
    graph.topo_cons.iter().for_each(|constraint| constraint.hash(&mut whole));
    whole.finish()
}

/// Whether every attempt ended as it did before.
pub(super) fn replay(recipe: &[Attempt], rewriter: &mut Rewriter<'_, '_>) -> Result<bool> {
    for &Attempt { pattern, root, applied, nodes } in recipe {
        let is_same = rewriter.graph.contains_node(root) && rewriter.attempt(pattern, root)? == applied;
        rewriter.disturbed.clear();
        if !is_same || rewriter.graph.node_bound() != nodes {
            return Ok(false);
        }
    }
    Ok(true)
}
