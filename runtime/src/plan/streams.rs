//! The inputs and outputs that lie on the IO tiles.

use super::{Buffer, BufferId, Home, Plan};
use crate::ir::{ExchangeStrategy, TileSet};
use crate::system::Direction;
use crate::transform::IoStream;

impl Plan {
    /// Each of those that is transferred, with its buffer.
    pub(crate) fn io_buffers(&self) -> impl Iterator<Item = (&IoStream, BufferId)> {
        self.io_streams.iter().filter_map(|stream| {
            let id = match stream.direction {
                Direction::Load => self.table.get(self.graph.inputs[stream.index]).ok()?.buffer,
                Direction::Store => self.results[stream.index],
            };
            let buffer = &self.buffers[id];
            let is_computed = matches!(buffer.home, Home::Output(_));
            (buffer.life.is_some() && is_computed == (stream.direction == Direction::Store))
                .then_some((stream, id))
        })
    }

    /// Those whose transfers run while another batch computes.
    pub(crate) fn overlapped_buffers(&self) -> impl Iterator<Item = (&IoStream, BufferId)> {
        self.io_buffers().filter(|(stream, _)| stream.strategy != ExchangeStrategy::JustInTime)
    }

    /// What those need for that other batch.
    pub(crate) fn second_buffer_bytes(&self) -> usize {
        self.overlapped_buffers().map(|(_, id)| self.buffers[id].bytes).fold(0, usize::saturating_add)
    }

    /// All that is on the IO tiles.
    pub(crate) fn io_tile_bytes(&self) -> usize {
        let first_buffers = self.io_buffers().map(|(_, id)| self.buffers[id].bytes);
        first_buffers.chain([self.second_buffer_bytes()]).fold(self.io_bytes, usize::saturating_add)
    }

    /// The tiles that hold a buffer.
    pub(crate) fn tiles_of(&self, id: BufferId) -> TileSet {
        let Buffer { home, life, .. } = &self.buffers[id];
        match (home, life.and_then(|(first, _)| self.steps[first].node)) {
            (Home::Arena(_), Some(writer)) => self.graph[writer].settings().tile_set,
            _ if self.io_buffers().any(|(_, buffer)| buffer == id) => TileSet::Io,
            _ => TileSet::Compute,
        }
    }
}
