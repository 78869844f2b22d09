//! The one way in which an op enters a graph that is being compiled or differentiated.
//!
//! [`Elaborator::add`] infers the op's shapes, and then folds it, inlines its body, or adds it as a node. Its
//! [`Policy`] chooses among those. The rules for a body's arguments, labels, random streams and constraints are the
//! same under each.

mod as_written;
mod copies;
mod ends;
mod inline;
mod primitive;

use std::ops::Range;

use cranelift_entity::EntitySet;

pub(super) use self::as_written::expand_in_place;
pub(super) use self::inline::Scope;
pub(super) use self::primitive::{KnownInputs, ToPrimitives};
use crate::Result;
use crate::ir::{Graph, Inputs, Label, Mutations, Node, NodeId, Outputs, Subgraph, ValueId};
use crate::limits::Limit;
use crate::watch::Watch;

/// What became of an op.
pub(super) enum Outcome {
    /// These are the values of its wanted outputs.
    Added(Outputs),
    /// It needs the contents of a value that the run has yet to compute, or may change.
    Waits,
    Cut(Cut),
}

/// How the session runs a node that cannot be part of a plan.
#[derive(Debug)]
pub(crate) enum Cut {
    /// On host tensors, with no plan.
    Evaluate,
    /// As this graph, planned by itself. Its arguments are these inputs of the node, less absent ones.
    Nested(Subgraph, Range<usize>),
    /// As a loop of this body.
    Loop(Subgraph),
}

/// A node that is to be elaborated, and how it stands in the graph that it comes from.
pub(super) struct Request<'a> {
    pub node: &'a Node,
    pub mutations: &'a Mutations,
    /// Whether a constraint orders it against another node.
    pub is_ordered: bool,
    /// The label of the nodes that it becomes.
    pub label: Label,
    /// The random stream of the innermost call around it, and its own within that call.
    pub streams: [u64; 2],
    /// How many composites it is within.
    pub depth: u32,
}

impl Request<'_> {
    fn place(&self) -> String {
        self.label.describe(&self.node.op)
    }
}

/// How far an op is taken.
pub(super) trait Policy: Sized {
    /// Whether the graph is made functional next, for which the order of its nodes says which of two accesses to the
    /// same memory comes first. If not, a constraint has to say so.
    const ORDERS_BY_POSITION: bool;

    fn add(elaborator: &mut Elaborator<'_, Self>, request: &Request<'_>, inputs: Inputs) -> Result<Outcome>;
}

pub(super) struct Elaborator<'a, P> {
    pub graph: &'a mut Graph,
    pub policy: P,
    /// The values whose memory a node changes, in this graph or in another segment.
    volatile: EntitySet<ValueId>,
    watch: Watch,
}

impl<'a, P: Policy> Elaborator<'a, P> {
    pub(super) fn new(graph: &'a mut Graph, policy: P) -> Self {
        Self { graph, policy, volatile: EntitySet::new(), watch: Watch::current() }
    }

    /// Adds an op on values of the graph. Unless the outcome is `Added`, the graph gains no node.
    pub(super) fn add(&mut self, request: &Request<'_>, inputs: Inputs) -> Result<Outcome> {
        let first = self.graph.node_bound();
        Limit::nodes()
            .check(first + 1, || "inlining the graph's calls and composites makes ever more nodes")?;
        self.watch.check()?;
        let outcome = P::add(self, request, inputs)?;
        if !matches!(outcome, Outcome::Added(_)) {
            let added: Vec<NodeId> = self.graph.nodes_in(first..self.graph.node_bound()).rev().collect();
            for id in added {
                self.graph.remove(id);
            }
        }
        Ok(outcome)
    }
}
