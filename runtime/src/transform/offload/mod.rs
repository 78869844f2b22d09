//! The rewrites that make a graph need less memory: splitting ops, streaming weights and spilling activations.
//!
//! They decide nothing; the session chooses among them by planning. Their remote buffers belong to one plan and
//! have ids below -1, which no user's buffer can, so runs share no state through them.

mod spill;
mod split;
mod stream;
mod weights;

pub(crate) use spill::{Spill, spill, spill_located};
pub(crate) use split::split;
pub(crate) use stream::Units;

use crate::ir::{AttrValue, Graph, Label, NodeId, Operator, TileSet, ValueId};
use crate::system::{Init, RemoteLoad};
use crate::tensor::{Excerpt, TensorInfo};
use crate::{Result, error};

/// What one of a plan's own remote buffers holds.
#[derive(Clone, Debug)]
pub(crate) enum Kept {
    /// One row, which is read from where the model has it.
    Weight(Excerpt),
    /// The same, with a row for each index of the first axis.
    Table(Excerpt),
    /// One row, for the length of a run.
    Activation(TensorInfo),
}

/// The remote buffers of one plan.
#[derive(Clone, Debug, Default)]
pub(crate) struct OwnBuffers(Vec<Kept>);

impl OwnBuffers {
    const FIRST_ID: i64 = -2;

    /// None so far. The graph's own transfers must have ids that none of these will.
    pub(crate) fn beside(graph: &Graph) -> Result<Self> {
        for (id, node) in graph.iter_nodes() {
            if let Some(AttrValue::Int(buffer @ ..0)) =
                graph.remote_access(id).and_then(|access| access.resource)
            {
                let help = "give an id of 0 or more, or give -1 and take the row from `Graph::remote_row`";
                return Err(error!("no remote buffer has the id {buffer}")
                    .at(node.describe())
                    .with_help(help));
            }
        }
        Ok(Self::default())
    }

    fn add(&mut self, kept: Kept) -> i64 {
        self.0.push(kept);
        Self::FIRST_ID + 1 - self.0.len() as i64
    }

    pub(crate) fn get(&self, id: i64) -> Option<&Kept> {
        self.0.get(usize::try_from(Self::FIRST_ID.checked_sub(id)?).ok()?)
    }

    /// Whether a node's remote buffer is one of these.
    pub(crate) fn serve(&self, graph: &Graph, node: NodeId) -> bool {
        let resource = graph.remote_access(node).and_then(|access| access.resource);
        matches!(resource, Some(AttrValue::Int(id)) if self.get(id).is_some())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (i64, &Kept)> {
        self.0.iter().enumerate().map(|(index, kept)| (Self::FIRST_ID - index as i64, kept))
    }
}

/// Adds a node of one output.
pub(super) fn add(
    graph: &mut Graph,
    op: impl Into<Operator>,
    inputs: &[ValueId],
    label: &Label,
) -> Result<(NodeId, ValueId)> {
    let node = graph.insert(op.into(), inputs.iter().copied().map(Some).collect(), &[true], label.clone())?;
    Ok((node, graph[node].output(0).ok_or_else(|| error!(Internal: "a node has no output"))?))
}

/// Adds the load of row 0 of a buffer.
fn load(graph: &mut Graph, bufferid: i64, info: &TensorInfo, label: &Label) -> Result<(NodeId, ValueId)> {
    let (_, template) = add(graph, Init::like(info), &[], label)?;
    add(graph, RemoteLoad { bufferid }, &[template], label)
}

/// The label of a transfer that serves a node, named for the value that it moves.
fn serving(graph: &Graph, node: NodeId, value: ValueId) -> Label {
    let label = &graph[node].label;
    Label { name: graph[value].name.clone().or(label.name.clone()), writes_in_place: false, ..label.clone() }
}

pub(super) fn on_tiles(mut label: Label, tiles: TileSet) -> Label {
    if label.settings().tile_set != tiles {
        std::sync::Arc::make_mut(label.settings.get_or_insert_default()).tile_set = tiles;
    }
    label
}

/// Makes nodes run in this order.
fn chain(graph: &mut Graph, order: &[NodeId]) {
    order.windows(2).for_each(|pair| graph.topo_cons.insert(pair[0], pair[1], false));
}
