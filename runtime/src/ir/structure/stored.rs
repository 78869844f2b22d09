//! Finds the weights of a graph that are still in their files.

use rustc_hash::FxHashSet;

use super::{AttrValue, Graph, Subgraph};
use crate::tensor::Tensor;

/// The tensors of a graph and its subgraphs that have not been read.
#[derive(Default)]
struct Unread {
    /// Constants, defaults and variables.
    values: Vec<Tensor>,
    attributes: Vec<Tensor>,
}

impl Graph {
    /// Its constants, defaults, variables and attributes that have not been read, and those of its subgraphs.
    pub(crate) fn tensors_in_files(&self) -> Vec<Tensor> {
        let Unread { mut values, attributes } = self.unread();
        values.extend(attributes);
        values
    }

    /// Those among [`tensors_in_files`](Self::tensors_in_files) that are attributes.
    pub(crate) fn attributes_in_files(&self) -> Vec<Tensor> {
        self.unread().attributes
    }

    fn unread(&self) -> Unread {
        let mut unread = Unread::default();
        let mut pending = Vec::new();
        self.add_own_unread(&mut unread, &mut pending);
        let mut seen = FxHashSet::default();
        while let Some(body) = pending.pop() {
            if seen.insert(body.identity()) {
                body.graph().add_own_unread(&mut unread, &mut pending);
                pending.push(body.original().clone());
            }
        }
        unread
    }

    fn add_own_unread(&self, unread: &mut Unread, bodies: &mut Vec<Subgraph>) {
        for value in self.values.values() {
            unread.values.extend(value.data.as_ref().and_then(Tensor::unread));
        }
        for (_, node) in self.iter_nodes() {
            for (_, attribute) in node.op.attributes().iter() {
                match attribute {
                    AttrValue::Tensor(tensor) => unread.attributes.extend(tensor.unread()),
                    other => bodies.extend_from_slice(other.subgraphs()),
                }
            }
        }
    }
}
