//! Turns a graph, for the tensors that a run holds, into one whose shapes are all known.
//!
//! Nodes are taken in order: shapes are inferred, constants folded, and composites, calls and decided
//! branches inlined. It stops, which is a *cut*, at a node that needs a value that the run has yet to compute,
//! or that cannot be planned at all (a loop, strings, a `DynOut`). What it built is a [`Segment`]. The segment
//! records, as [`Guard`]s, the facts that it relied on, and serves any later run that satisfies them.

mod boundary;
mod copies;
mod emit;
mod ends;
mod source;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub(crate) use boundary::specialize;
pub(crate) use source::Source;

use crate::ir::{Graph, NodeId, Subgraph, ValueId};
use crate::tensor::{Tensor, TensorInfo};

/// The values of a source graph that a run holds between segments.
pub(crate) type Environment = FxHashMap<ValueId, Held>;

#[derive(Clone, Debug)]
pub(crate) struct Held {
    pub tensor: Tensor,
    pub knowledge: Knowledge,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Knowledge {
    /// It is the same in every run with these shapes, so it is worth treating as a constant.
    Fixed,
    Runtime,
    /// Only its info is real: the graph is being planned, not run.
    Placeholder,
}

impl Knowledge {
    /// What is known of a value that the run may change.
    pub(crate) fn changeable(self) -> Self {
        if self == Self::Fixed { Self::Runtime } else { self }
    }
}

/// Where in a source graph a segment starts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Cursor {
    /// An index into the source's order.
    pub position: usize,
    /// Aliases to which the cut before it wrote. The environment holds what is to be copied into them.
    pub written: SmallVec<[ValueId; 2]>,
}

/// A fact about a held value that a segment relies on.
#[derive(Debug)]
pub(crate) struct Guard {
    pub value: ValueId,
    info: TensorInfo,
    knowledge: Knowledge,
    /// Its very contents, if they were used.
    data: Option<Tensor>,
}

impl Guard {
    /// Whether it is on contents that may differ from one replica to another.
    pub(crate) fn reads_computed_data(&self) -> bool {
        self.data.is_some() && self.knowledge != Knowledge::Fixed
    }

    pub(crate) fn holds(&self, environment: &Environment) -> bool {
        environment.get(&self.value).is_some_and(|Held { tensor, knowledge }| {
            let same_data = |data: &Tensor| {
                *knowledge != Knowledge::Placeholder
                    && (data.identity() == tensor.identity() || data == tensor)
            };
            let same_use = (self.knowledge == Knowledge::Fixed) == (*knowledge == Knowledge::Fixed);
            same_use && *tensor.info() == self.info && self.data.as_ref().is_none_or(same_data)
        })
    }
}

/// How the session runs the node at which a segment stopped.
#[derive(Debug)]
pub(crate) enum Cut {
    /// On host tensors, with no plan.
    Evaluate,
    /// As this graph, planned by itself. Its arguments are these inputs of the node, less absent ones.
    Nested(Subgraph, std::ops::Range<usize>),
    /// As a loop of this body.
    Loop(Subgraph),
}

/// A run of a source graph's nodes, specialised.
pub(crate) struct Segment {
    pub graph: Graph,
    /// The source value that each input of the graph is.
    pub imports: Vec<ValueId>,
    /// The source value that each output is; in the last segment, the source's outputs.
    pub exports: Vec<ValueId>,
    pub guards: Vec<Guard>,
    /// The position of the first node that it does not cover.
    pub end: usize,
    /// Set if that node runs between segments; otherwise the next segment starts with it.
    pub cut: Option<(NodeId, Cut)>,
}
