//! Makes a node of each constant that is still held as a stream of bits, so that only the stream is a weight.

use super::PassContext;
use super::offload::add;
use crate::Result;
use crate::ir::{Graph, PortKind, Slot};
use crate::system::UnpackBits;

pub(crate) fn expose_bit_streams(graph: &mut Graph, context: &mut PassContext<'_>) -> Result<()> {
    let mut found = Vec::new();
    for (id, value) in &graph.values {
        let Some(tensor) = value.constant().filter(|tensor| tensor.dtype().packed_bits().is_some()) else {
            continue;
        };
        let decides_shape =
            |slot: &Slot| graph[slot.node].definition().input_kind(slot.index as usize) == PortKind::Known;
        if let (Some(stream), Some(reader)) = (tensor.bit_stream(), value.uses.first())
            && !value.uses.iter().any(decides_shape)
        {
            let op = UnpackBits { dtype: tensor.dtype(), shape: tensor.shape().to_vec() };
            found.push((id, op, stream, reader.node));
        }
    }
    for (constant, op, stream, reader) in found {
        let stream = graph.push_constant(stream);
        graph[stream].name = graph[constant].name.take();
        let label = crate::ir::Label { writes_in_place: false, ..graph[reader].label.clone() };
        let (node, unpacked) = add(graph, op, &[stream], &label)?;
        context.folder.note_added(graph, node);
        context.lineage.replace_uses(graph, constant, unpacked);
    }
    Ok(())
}
