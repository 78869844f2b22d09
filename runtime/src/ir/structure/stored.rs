//! Finds the weights of a graph that are still in their files.

use rustc_hash::FxHashSet;

use super::{AttrValue, Graph, Subgraph};
use crate::tensor::Tensor;

impl Graph {
    /// Its constants, defaults, variables and attributes that have not been read, and those of its subgraphs.
    pub(crate) fn tensors_in_files(&self) -> Vec<Tensor> {
        let mut tensors = Vec::new();
        let mut pending = Vec::new();
        self.own_tensors_in_files(&mut tensors, &mut pending);
        let mut seen = FxHashSet::default();
        while let Some(body) = pending.pop() {
            if seen.insert(body.identity()) {
                body.graph().own_tensors_in_files(&mut tensors, &mut pending);
                pending.push(body.original().clone());
            }
        }
        tensors
    }

    fn own_tensors_in_files(&self, tensors: &mut Vec<Tensor>, bodies: &mut Vec<Subgraph>) {
        for value in self.values.values() {
            tensors.extend(value.data.as_ref().filter(|tensor| tensor.is_in_file()).cloned());
        }
        for (_, node) in self.iter_nodes() {
            for (_, attribute) in node.op.attributes().iter() {
                match attribute {
                    AttrValue::Tensor(tensor) if tensor.is_in_file() => tensors.push(tensor.clone()),
                    other => bodies.extend_from_slice(other.subgraphs()),
                }
            }
        }
    }
}
