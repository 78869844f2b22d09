//! Transfers as data: what each one does, and several made together.

use super::{HostLoad, HostStore, Region, RemoteLoad, RemoteStore};
use crate::Result;
use crate::error::guard;
use crate::ir::{AttrValue, Graph, Infer, Inputs, NodeId, Operator, TileSet, Value};
use crate::replica::Collective;

/// One transfer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExchangeDescriptor {
    /// To the device, or from it.
    pub direction: Direction,
    /// The other end.
    pub target: ExchangeTarget,
    /// The device that makes it.
    pub virtual_graph: Option<u32>,
    /// The tiles that make it.
    pub tile_set: TileSet,
    /// Whether a load writes over its first input for certain.
    pub inplace: bool,
}

/// Which way a transfer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// To the device.
    Load,
    /// From the device.
    Store,
}

/// The end of a transfer that is off the device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExchangeTarget {
    /// A remote buffer. Those that offloading makes have ids below -1.
    Buffer(i64),
    /// A host stream.
    Stream(String),
}

impl ExchangeDescriptor {
    /// A transfer by the compute tiles, out of place.
    pub fn new(direction: Direction, target: ExchangeTarget) -> Self {
        Self { direction, target, virtual_graph: None, tile_set: TileSet::Compute, inplace: false }
    }

    fn op(&self) -> Operator {
        let op: Operator = match (self.direction, self.target.clone()) {
            (Direction::Load, ExchangeTarget::Buffer(bufferid)) => RemoteLoad { bufferid }.into(),
            (Direction::Store, ExchangeTarget::Buffer(bufferid)) => RemoteStore { bufferid }.into(),
            (Direction::Load, ExchangeTarget::Stream(stream)) => HostLoad { stream }.into(),
            (Direction::Store, ExchangeTarget::Stream(stream)) => HostStore { stream }.into(),
        };
        op.with_inplace(self.inplace)
    }
}

impl Graph {
    /// The transfer that a node makes, if its op declares a buffer or a stream.
    pub fn exchange_descriptor(&self, node: NodeId) -> Option<ExchangeDescriptor> {
        let data = self.node_of(node).ok()?;
        let target = match self.remote_access(node)?.resource? {
            AttrValue::Int(buffer) => ExchangeTarget::Buffer(buffer),
            AttrValue::String(stream) => ExchangeTarget::Stream(stream),
            _ => return None,
        };
        Some(ExchangeDescriptor {
            direction: if data.outputs.is_empty() { Direction::Store } else { Direction::Load },
            target,
            virtual_graph: data.settings().virtual_graph,
            tile_set: data.settings().tile_set,
            inplace: data.op.is_inplace(),
        })
    }

    /// What a node of a plan declares that it sends to the other replicas. A hook that fails declares nothing.
    pub(crate) fn collectives_of(&self, id: NodeId) -> Vec<Collective> {
        let region = Region::of(&self[id]);
        let Some(kernel) = region.kernel().filter(|kernel| kernel.definition().replicated) else {
            return Vec::new();
        };
        let inputs: Inputs = region.kernel_inputs().map(|input| self[id].input(input?)).collect();
        let facts = self.facts_of(&inputs);
        guard(|| kernel.op.collectives(&Infer::reading(kernel.definition(), &facts))).unwrap_or_default()
    }

    /// Adds transfers that run in this order and side by side, so that they merge. Each has its tensor and then,
    /// for a buffer, perhaps its row. Returns the result of each load.
    #[track_caller]
    pub fn multi_exchange(&mut self, entries: &[(ExchangeDescriptor, &[Value])]) -> Result<Vec<Value>> {
        let mut nodes = Vec::new();
        for (descriptor, inputs) in entries {
            let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
            let outputs: &[bool] = if descriptor.direction == Direction::Load { &[true] } else { &[] };
            match self.add_node(descriptor.op(), &inputs, outputs) {
                Ok(node) => nodes.push(node),
                Err(error) => {
                    nodes.into_iter().for_each(|node| _ = self.remove(node));
                    return Err(error);
                }
            }
        }
        for (&node, (descriptor, _)) in nodes.iter().zip(entries) {
            let settings = std::sync::Arc::make_mut(self[node].label.settings.get_or_insert_default());
            settings.virtual_graph = descriptor.virtual_graph.or(settings.virtual_graph);
            settings.tile_set = descriptor.tile_set;
        }
        nodes.windows(2).for_each(|pair| self.topo_cons.insert(pair[0], pair[1], true));
        Ok(nodes.iter().flat_map(|&node| self[node].output_values()).map(|id| self.handle(id)).collect())
    }
}
