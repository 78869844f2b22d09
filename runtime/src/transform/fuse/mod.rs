//! Joins ops into regions that each run as one step. It reads only declarations, so an op from any crate fuses.

mod body;
mod elementwise;
mod recompute;
mod rows;

use self::elementwise::Wanted;
use crate::Result;
use crate::ir::rowwise::rows_of;
use crate::ir::{Form, Graph, Node, NodeId, NodeSettings};
use crate::system::Region;

/// The name under which a node's settings exclude it from fusion.
const NAME: &str = "Fuse";

pub(crate) fn fuse(graph: &mut Graph) -> Result<()> {
    recompute::recompute_in_backward_pass(graph)?;
    if graph.iter_nodes().any(|(id, _)| rows_of(graph, id).is_some()) {
        // An epilogue costs no step at all, so the products choose first.
        elementwise::fuse(graph, Wanted::EpiloguesOfLargeKernels)?;
        rows::fuse(graph)?;
    }
    elementwise::fuse(graph, Wanted::All)
}

fn may_fuse(node: &Node) -> bool {
    node.effects.is_pure() && !node.settings().excludes(NAME)
}

/// Whether two nodes may be one step. The end of a forward pass may join the start of its backward pass.
fn have_same_settings(one: &Node, other: &Node) -> bool {
    let settings = |node: &Node| NodeSettings { after_loss: false, ..node.settings().clone() };
    settings(one) == settings(other)
}

/// Whether a node is a kernel, such as a product, that no region of rows can take in.
fn is_large_kernel(graph: &Graph, id: NodeId) -> bool {
    match graph[id].definition().form {
        Form::Kernel => rows_of(graph, id).is_none(),
        _ => Region::of(&graph[id]).kernel().is_some(),
    }
}
