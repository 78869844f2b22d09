//! Orders the nodes of a plan.

use super::aliases::Aliases;
use crate::Result;
use crate::ir::{Graph, NodeId};

pub(super) fn schedule(graph: &Graph, _aliases: &Aliases) -> Result<Vec<NodeId>> {
    graph.order()
}
