//! Gives each buffer an offset in one arena, so that two which are live at once never overlap.
//!
//! The problem is NP-hard, and the floor (the most bytes live at one step) is not always reachable. A sweep in
//! time order gives a first layout in O(n log n). If that misses the floor, a search looks for a lower one.

mod search;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{ALIGNMENT, Buffer, Home, Plan};
use crate::ir::TileSet;
use crate::{Result, error};

#[derive(Clone, Copy, Debug)]
struct Request {
    bytes: usize,
    first: usize,
    last: usize,
}

impl Request {
    /// None for a buffer that no step touches.
    fn of(buffer: &Buffer) -> Option<Self> {
        buffer.life.map(|(first, last)| Self { bytes: buffer.bytes.next_multiple_of(ALIGNMENT), first, last })
    }
}

pub(super) fn lay_out(plan: &mut Plan) -> Result<()> {
    plan.floor_bytes = plan.live_bytes().into_iter().max().unwrap_or(0);
    let last_device = plan.graph.iter_nodes().filter_map(|(_, node)| node.settings().virtual_graph).max();
    for device in 0..=last_device.unwrap_or(0) {
        let bytes = lay_out_tiles(plan, TileSet::Compute, Some(device), plan.arena_bytes)?;
        plan.device_arenas.push(bytes);
        plan.arena_bytes += bytes;
    }
    plan.io_bytes = lay_out_tiles(plan, TileSet::Io, None, plan.arena_bytes)?;
    plan.arena_bytes += plan.io_bytes;
    Ok(())
}

/// Lays out, from `base` on, the buffers that these tiles write first, on one device or on any. Returns the bytes
/// that they take.
fn lay_out_tiles(plan: &mut Plan, tiles: TileSet, device: Option<u32>, base: usize) -> Result<usize> {
    let (mut ids, mut requests, mut total) = (Vec::new(), Vec::new(), base);
    for (id, buffer) in
        plan.buffers.iter().filter(|(_, buffer)| matches!(buffer.home, Home::Arena(_)) && buffer.bytes > 0)
    {
        let is_here =
            plan.tiles_of(id) == tiles && device.is_none_or(|device| plan.device_of(buffer) == device);
        let Some(request) = Request::of(buffer).filter(|_| is_here) else { continue };
        total = total
            .checked_add(request.bytes)
            .ok_or_else(|| error!(OutOfMemory: "the graph's tensors exceed the address space"))?;
        ids.push(id);
        requests.push(request);
    }
    let offsets = offsets(&requests, plan.steps.len());
    ids.into_iter().zip(&offsets).for_each(|(id, offset)| plan.buffers[id].home = Home::Arena(base + offset));
    Ok(height(&requests, &offsets))
}

impl Plan {
    /// The arena bytes that are live at each step.
    pub(crate) fn live_bytes(&self) -> Vec<usize> {
        let in_arena = self.buffers.values().filter(|buffer| matches!(buffer.home, Home::Arena(_)));
        live_bytes(in_arena.filter_map(Request::of), self.steps.len())
    }
}

fn live_bytes(requests: impl Iterator<Item = Request>, steps: usize) -> Vec<usize> {
    let mut changes = vec![0_usize; steps + 1];
    for Request { bytes, first, last } in requests {
        changes[first] = changes[first].wrapping_add(bytes);
        changes[last + 1] = changes[last + 1].wrapping_sub(bytes);
    }
    changes.pop();
    (1..steps).for_each(|step| changes[step] = changes[step].wrapping_add(changes[step - 1]));
    changes
}

fn height(requests: &[Request], offsets: &[usize]) -> usize {
    requests.iter().zip(offsets).map(|(request, offset)| offset + request.bytes).max().unwrap_or(0)
}

fn offsets(requests: &[Request], steps: usize) -> Vec<usize> {
    let mut by_time: Vec<_> = (0..requests.len()).collect();
    by_time.sort_by_key(|&index| (requests[index].first, Reverse(requests[index].bytes)));
    let floor = live_bytes(requests.iter().copied(), steps).into_iter().max().unwrap_or(0);
    search::improve(requests, &by_time, floor, sweep(requests, &by_time))
}

/// Allocates and frees in time order, each buffer into the smallest gap that holds it.
fn sweep(requests: &[Request], by_time: &[usize]) -> Vec<usize> {
    let mut by_end = by_time.to_vec();
    by_end.sort_by_key(|&index| requests[index].last);
    let mut ended = by_end.into_iter().peekable();
    let (mut offsets, mut gaps) = (vec![0; requests.len()], Gaps::default());
    for &index in by_time {
        while let Some(done) = ended.next_if(|&done| requests[done].last < requests[index].first) {
            gaps.release(offsets[done], requests[done].bytes);
        }
        offsets[index] = gaps.take(requests[index].bytes);
    }
    offsets
}

/// The free ranges below `top`; all above it is free.
#[derive(Default)]
struct Gaps {
    by_offset: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
    top: usize,
}

impl Gaps {
    fn take(&mut self, bytes: usize) -> usize {
        let Some(&(size, offset)) = self.by_size.range((bytes, 0)..).next() else {
            self.top += bytes;
            return self.top - bytes;
        };
        self.remove(offset);
        if size > bytes {
            self.add(offset + bytes, size - bytes);
        }
        offset
    }

    fn release(&mut self, mut offset: usize, mut bytes: usize) {
        bytes += self.remove(offset + bytes);
        if let Some((&before, _)) =
            self.by_offset.range(..offset).next_back().filter(|&(start, size)| start + size == offset)
        {
            (offset, bytes) = (before, bytes + self.remove(before));
        }
        if offset + bytes == self.top { self.top = offset } else { self.add(offset, bytes) }
    }

    fn add(&mut self, offset: usize, bytes: usize) {
        self.by_offset.insert(offset, bytes);
        self.by_size.insert((bytes, offset));
    }

    /// Returns the size of the gap that started at `offset`; 0 if none did.
    fn remove(&mut self, offset: usize) -> usize {
        self.by_offset
            .remove(&offset)
            .inspect(|&bytes| _ = self.by_size.remove(&(bytes, offset)))
            .unwrap_or(0)
    }
}
