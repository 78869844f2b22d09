//! The checker's picture of memory: which elements were written when, and which buffer holds each part of the arena.

use std::collections::BTreeMap;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;

use crate::plan::{ALIGNMENT, BufferId, Home, Placement, Plan};
use crate::tensor::{Layout, TensorInfo};
use crate::{Result, ensure};

/// Counts writes.
type Time = usize;

/// A place where a value was seen.
#[derive(Clone)]
pub(super) struct Sighting {
    pub placement: Placement,
    /// Any write to those elements after this destroys it.
    since: Time,
}

impl Sighting {
    /// The same memory under another layout.
    pub(super) fn through(&self, layout: Layout) -> Self {
        Self { placement: Placement { layout: layout.into(), ..self.placement }, ..*self }
    }
}

/// Whether two placements are the same elements in the same order.
pub(super) fn same_elements(one: &Placement, other: &Placement) -> bool {
    (one.buffer, one.dtype) == (other.buffer, other.dtype)
        && (*one.layout == *other.layout || one.layout.coalesced() == other.layout.coalesced())
}

#[derive(Clone, Default)]
struct History {
    writes: Vec<(Time, Layout)>,
    /// When another buffer last took any of its bytes.
    evicted: Time,
}

pub(super) struct Memory<'a> {
    plan: &'a Plan,
    now: Time,
    histories: SecondaryMap<BufferId, History>,
    /// The buffers that hold the arena now, by offset. They are disjoint.
    tenants: BTreeMap<usize, BufferId>,
}

impl<'a> Memory<'a> {
    pub(super) fn new(plan: &'a Plan) -> Result<Self> {
        let mut outputs = FxHashSet::default();
        for (id, buffer) in &plan.buffers {
            let value = match buffer.home {
                Home::Arena(_) => continue,
                Home::Input(index) | Home::State(index) => plan.graph.inputs.get(index).copied(),
                Home::Output(index) => {
                    plan.fresh_outputs.get(index).copied().filter(|_| outputs.insert(index))
                }
                Home::Constant(_) => buffer.owner,
            };
            let bytes = value.map(|value| plan.graph.info_of(value).bytes().unwrap_or(0));
            ensure!(bytes == Some(buffer.bytes), Internal: "{id} is not all of a tensor of its own");
        }
        Ok(Self { plan, now: 0, histories: SecondaryMap::new(), tenants: BTreeMap::new() })
    }

    /// A value that is there before the first step.
    pub(super) fn given(&self, placement: Placement) -> Result<Sighting> {
        self.check_bounds(&placement)?;
        Ok(Sighting { placement, since: 0 })
    }

    pub(super) fn is_intact(&self, Sighting { placement, since }: &Sighting) -> bool {
        let history = &self.histories[placement.buffer];
        let mut later_writes = history.writes.iter().rev().take_while(|(time, _)| time > since);
        placement.layout.is_empty()
            || !(history.evicted > *since
                || later_writes.any(|(_, layout)| layout.overlaps(&placement.layout)))
    }

    /// Writes a new tensor of `info`.
    pub(super) fn write(&mut self, placement: &Placement, info: &TensorInfo) -> Result<Sighting> {
        let fits = placement.dtype == info.dtype() && placement.layout.shape() == info.shape();
        ensure!(fits, Internal: "{info:?} is written as {placement:?}");
        if !placement.layout.is_empty() {
            self.claim(placement)?;
            self.histories[placement.buffer].writes.push((self.now, Layout::clone(&placement.layout)));
        }
        Ok(Sighting { placement: placement.clone(), since: self.now })
    }

    fn check_bounds(&self, placement: &Placement) -> Result<()> {
        let bytes = self.plan.buffers[placement.buffer].bytes;
        ensure!(placement.span().end <= bytes, Internal: "{placement:?} reaches outside its {bytes} bytes");
        Ok(())
    }

    /// Checks that a write is allowed, and evicts the buffers that share bytes with the one that it goes to.
    fn claim(&mut self, placement: &Placement) -> Result<()> {
        self.check_bounds(placement)?;
        ensure!(!placement.layout.has_repeats(), Internal: "{placement:?} is written, but holds elements twice");
        self.now += 1;
        let (id, buffers) = (placement.buffer, &self.plan.buffers);
        let is_writable = !matches!(buffers[id].home, Home::Input(_) | Home::Constant(_));
        ensure!(is_writable, Internal: "{id} is written, but is an input or a constant");
        let Home::Arena(start) = buffers[id].home else { return Ok(()) };
        let end = start.saturating_add(buffers[id].bytes);
        ensure!(start.is_multiple_of(ALIGNMENT), Internal: "{id} is misaligned, at {start}");
        ensure!(end <= self.plan.arena_bytes, Internal: "{id} reaches outside the arena");
        while let Some((&offset, &tenant)) = self.tenants.range(..end).next_back()
            && tenant != id
            && offset + buffers[tenant].bytes > start
        {
            self.tenants.remove(&offset);
            self.histories[tenant].evicted = self.now;
        }
        self.tenants.insert(start, id);
        Ok(())
    }
}
