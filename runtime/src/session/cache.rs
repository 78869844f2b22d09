//! The templates and bindings that are kept for one segment, and the samples from which the next is compiled.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::template::{Binding, Template};
use crate::device::MemoryUsage;
use crate::transform::{Environment, Given, Sample};

/// With no budget, the host memory that a session's plans may take beyond one for each segment.
const MOST_CACHED_BYTES: usize = 32 << 20;
/// Where weights are streamed, such plans take room from residents. They then have one part in this many of the budget...
const PARTS_BESIDE_RESIDENTS: usize = 8;
/// ...or this much, in which residents would save less than one compile costs.
const LEAST_BESIDE_RESIDENTS: usize = 2 << 20;
/// Each sample that a compile follows makes it slower.
const MOST_SAMPLES: usize = 8;
/// Each template that a new shape is tried against, and does not fit, costs part of a replay.
const MOST_TRIED: usize = 8;
/// After this many compiles in a row have served only their own shapes, fewer and fewer try to serve more.
const FREE_TRIES: u32 = 2;
/// How many bindings are made ahead for sizes that grow by a fixed step.
const AHEAD: usize = 7;

/// The host memory of all that a session keeps for other shapes than the latest.
pub(super) type CachedBytes = Arc<AtomicUsize>;

/// How much may be kept.
#[derive(Clone, Copy)]
pub(super) struct CacheLimits {
    /// The most templates, and the most further bindings of them all.
    pub count: usize,
    pub memory: Option<usize>,
}

/// A template, by its bindings.
struct Entry {
    /// The one that was compiled, from which the others are made.
    first: Arc<Binding>,
    template_bytes: usize,
    /// Most recently used last, each with its host bytes.
    others: VecDeque<(Arc<Binding>, usize)>,
}

impl Entry {
    fn bytes(&self) -> usize {
        self.template_bytes + self.others.iter().map(|(_, bytes)| bytes).sum::<usize>()
    }

    fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        std::iter::once(&self.first).chain(self.others.iter().map(|(binding, _)| binding))
    }

    fn find(&mut self, given: &Given) -> Option<Arc<Binding>> {
        if self.first.given == *given {
            return Some(self.first.clone());
        }
        let index = self.others.iter().rposition(|(binding, _)| binding.given == *given)?;
        let found = self.others.remove(index)?;
        self.others.push_back(found);
        self.others.back().map(|(binding, _)| binding.clone())
    }
}

pub(super) struct Cache {
    /// Most recently used last.
    entries: Vec<Entry>,
    samples: VecDeque<Arc<Sample>>,
    /// The compiles in a row that had samples, and yet served only their own shapes.
    pinned_compiles: u32,
    /// What pinned the last of those.
    pub pins: Vec<String>,
    /// How many nodes and values the latest compile made.
    pub graph_size: Option<[usize; 2]>,
    /// Its part of the session's total.
    counted_bytes: usize,
    total_bytes: CachedBytes,
}

impl Cache {
    pub(super) fn new(total_bytes: CachedBytes) -> Self {
        Self {
            entries: Vec::new(),
            samples: VecDeque::new(),
            pinned_compiles: 0,
            pins: Vec::new(),
            graph_size: None,
            counted_bytes: 0,
            total_bytes,
        }
    }

    /// Other runs use the cache too, so a template may have moved or gone since it was last seen.
    fn position(&self, template: &Arc<Template>) -> Option<usize> {
        self.entries.iter().position(|entry| Arc::ptr_eq(&entry.first.template, template))
    }

    /// A binding for these very values.
    pub(super) fn find(&mut self, environment: &Environment) -> Option<Arc<Binding>> {
        for index in (0..self.entries.len()).rev() {
            let entry = &mut self.entries[index];
            let given = entry.first.template.boundary.guards.check(environment);
            if let Some(binding) = given.and_then(|given| entry.find(&given)) {
                self.entries[index..].rotate_left(1);
                return Some(binding);
            }
        }
        None
    }

    /// The first binding of each template that may serve these values, and the numbers to bind it to.
    pub(super) fn candidates(&self, environment: &Environment) -> Vec<(Arc<Binding>, Given)> {
        let general = self.entries.iter().rev().filter(|entry| entry.first.template.family.is_some());
        let with_given = |entry: &Entry| {
            Some((entry.first.clone(), entry.first.template.boundary.guards.check(environment)?))
        };
        general.filter_map(with_given).take(MOST_TRIED).collect()
    }

    /// The numbers that are likely to follow `given`, if it and the last two bindings of the template of `first` go
    /// up by equal steps, as the length of a decoder's cache does.
    ///
    /// A run leaves the processor's caches cold, and a binding straight after another takes a fraction of the time.
    pub(super) fn likely_after(&self, first: &Binding, given: &Given, limits: CacheLimits) -> Vec<Given> {
        const SEEN: usize = 3;
        let Some(index) = self.position(&first.template) else { return Vec::new() };
        let mut latest = self.entries[index].others.iter().rev().map(|(binding, _)| &binding.given);
        let (Some(last), Some(before)) = (latest.next(), latest.next()) else { return Vec::new() };
        let after = |given: &Given| -> Option<Given> {
            let steps = last.iter().zip(before).map(|(new, old)| new.checked_sub(*old));
            given.iter().zip(steps).map(|(number, step)| number.checked_add(step?)).collect()
        };
        let has_room = || {
            let others: usize = self.entries[index].others.iter().map(|(_, bytes)| bytes).sum();
            let rest = self.total_bytes.load(Ordering::Relaxed).saturating_sub(others);
            let needed = others / self.entries[index].others.len() * (AHEAD + SEEN);
            limits.count > AHEAD + SEEN && rest + needed <= self.room(limits)
        };
        if after(last).as_ref() != Some(given) || !has_room() {
            return Vec::new();
        }
        // Sizes that fall must not be guessed below zero.
        let is_possible = |next: &Given| next.iter().zip(given).all(|(&next, &now)| next >= 0 || now < 0);
        std::iter::successors(after(given), after).take_while(is_possible).take(AHEAD).collect()
    }

    /// The samples to compile with for these values. `lengths` are taken to vary even before they are seen to.
    pub(super) fn samples(&mut self, environment: &Environment, lengths: &[usize]) -> Vec<Arc<Sample>> {
        if self.samples.is_empty() && !lengths.is_empty() {
            return vec![Arc::new(Sample::with_other_lengths(environment, lengths))];
        }
        // A compile that follows samples in vain is done twice.
        if self.pinned_compiles > FREE_TRIES && !self.pinned_compiles.is_power_of_two() {
            self.pinned_compiles = self.pinned_compiles.saturating_add(1);
            return Vec::new();
        }
        let siblings: Vec<_> =
            self.samples.iter().filter(|sample| sample.is_sibling(environment)).cloned().collect();
        if !siblings.is_empty() {
            return siblings;
        }
        let guess = self.samples.iter().rev().find_map(|sample| sample.next_after(environment));
        guess.filter(|guess| guess.is_sibling(environment)).map(Arc::new).into_iter().collect()
    }

    /// Notes a compile that had samples, and yet serves only its own shapes.
    pub(super) fn note_pinned(&mut self, pins: Vec<String>) {
        self.pinned_compiles = self.pinned_compiles.saturating_add(1);
        self.pins = pins;
    }

    /// Keeps a binding that has just been compiled.
    pub(super) fn add_template(&mut self, first: Arc<Binding>, limits: CacheLimits) {
        if first.template.family.is_some() {
            self.pinned_compiles = 0;
        }
        if self.samples.len() == MOST_SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(Arc::new(first.template.boundary.guards.sample()));
        self.entries.push(Entry { template_bytes: first.template_bytes(), first, others: VecDeque::new() });

        let is_crowded = limits.memory.is_some_and(|memory| self.is_crowded(memory));
        let kept = if is_crowded { 1 } else { limits.count.max(1) };
        self.entries.drain(..self.entries.len().saturating_sub(kept));
        self.shrink(limits);
    }

    /// Whether the weights that the templates hold are too many to keep together. One that is offloaded holds none, but
    /// its residents take all the room that it leaves.
    fn is_crowded(&self, memory: usize) -> bool {
        let executables = || self.entries.iter().map(|entry| &entry.first.executable);
        match executables().filter(|executable| executable.provision.is_offloaded).count() {
            0 => self.entries.len() > 1 && MemoryUsage::together(executables()).peak_bytes() > memory,
            offloaded => offloaded < self.entries.len(),
        }
    }

    /// Keeps another binding of a template, unless that has gone or has it already.
    pub(super) fn add_binding(&mut self, binding: Arc<Binding>, limits: CacheLimits) {
        let Some(index) = self.position(&binding.template) else { return };
        if self.entries[index].bindings().any(|kept| kept.given == binding.given) {
            return;
        }
        let count: usize = self.entries.iter().map(|entry| entry.others.len()).sum();
        if count >= limits.count.max(1)
            && let Some(fullest) = self.entries.iter_mut().max_by_key(|entry| entry.others.len())
        {
            fullest.others.pop_front();
        }
        let bytes = binding.executable.host_bytes();
        self.entries[index].others.push_back((binding, bytes));
        self.entries[index..].rotate_left(1);
        self.shrink(limits);
    }

    /// Forgets the templates that share the device with other segments, and so frees their weights.
    pub(super) fn evict_shared(&mut self) {
        self.entries.retain(|entry| entry.first.share.shared.is_none());
        self.count_bytes();
    }

    /// Forgets bindings, and then templates, until the session's fit their room. The latest of each stays: a
    /// template holds what the next will share, such as packed weights.
    fn shrink(&mut self, limits: CacheLimits) {
        let room = self.room(limits);
        while self.count_bytes() > room {
            let latest = self.entries.len().saturating_sub(1);
            let has_old_bindings =
                |(index, entry): &(usize, &mut Entry)| entry.others.len() > usize::from(*index == latest);
            if let Some((_, entry)) = self.entries.iter_mut().enumerate().find(has_old_bindings) {
                entry.others.pop_front();
            } else if latest > 0 {
                self.entries.remove(0);
            } else {
                break;
            }
        }
    }

    /// The host memory that the session's plans may take. Under a budget, it is what the runs of these leave unused.
    fn room(&self, limits: CacheLimits) -> usize {
        let Some(memory) = limits.memory else { return MOST_CACHED_BYTES };
        let mut room = MOST_CACHED_BYTES;
        for binding in self.entries.iter().flat_map(Entry::bindings) {
            room = room.min(binding.share.spare.unwrap_or(0));
            if binding.executable.provision.is_offloaded {
                room = room.min((memory / PARTS_BESIDE_RESIDENTS).max(LEAST_BESIDE_RESIDENTS));
            }
        }
        room
    }

    /// Brings the session's total up to date, and returns it.
    fn count_bytes(&mut self) -> usize {
        let all: usize = self.entries.iter().map(Entry::bytes).sum();
        let latest =
            |entry: &Entry| entry.template_bytes + entry.others.back().map_or(0, |(_, bytes)| *bytes);
        let bytes = all - self.entries.last().map_or(0, latest);
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.counted_bytes, bytes));
        self.total_bytes.fetch_add(change, Ordering::Relaxed).wrapping_add(change)
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.total_bytes.fetch_sub(self.counted_bytes, Ordering::Relaxed);
    }
}
