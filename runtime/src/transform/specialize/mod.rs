//! Turns a graph, for the tensors that a run holds, into one whose shapes are all known.
//!
//! Nodes are elaborated in order. It stops, which is a *cut*, at a node that needs a value that the run has yet to
//! compute, or that cannot be planned at all (a loop, strings, a `DynOut`). What it built is a [`Segment`]. Its
//! [`Guards`] say what it relied on of the run's values.

mod boundary;
mod guards;
mod source;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub(crate) use boundary::specialize;
pub(crate) use guards::{Given, Guards, Sample};
pub(crate) use source::Source;

use super::Cut;
use crate::ir::{Graph, NodeId, ValueId};
use crate::tensor::Tensor;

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

/// Consecutive nodes of a source graph, specialised.
pub(crate) struct Segment {
    pub graph: Graph,
    pub boundary: Boundary,
}

/// How a segment joins the run around it.
pub(crate) struct Boundary {
    /// The source value that each input of the segment is.
    pub imports: Vec<ValueId>,
    /// The source value that each output is; in the last segment, the source's outputs.
    pub exports: Vec<ValueId>,
    pub guards: Guards,
    /// The position of the first node that it does not cover.
    pub end: usize,
    /// Set if that node runs between segments; otherwise the next segment starts with it.
    pub cut: Option<(NodeId, Cut)>,
}
