//! The weights that stay on the device while segments take turns.
//!
//! Each segment keeps what the others have left, beside a *reserve* for the one that has needed most room to work in.
//! A loop's body reads its weights many times in a run, so it comes before the segments that run once.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashSet;

use crate::tensor::{Excerpt, Layout};

/// Part of a weight, which segments that read the same part share.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Part {
    identity: (u64, usize),
    layout: Layout,
    bytes: usize,
}

impl Part {
    fn of(excerpt: &Excerpt) -> Self {
        Self {
            identity: excerpt.tensor.identity(),
            layout: excerpt.layout.coalesced(),
            bytes: excerpt.bytes(),
        }
    }
}

/// What one template keeps.
pub(super) struct Keeping {
    parts: Vec<Part>,
    pub repeats: bool,
}

impl Keeping {
    pub(super) fn new<'a>(excerpts: impl Iterator<Item = &'a Excerpt>, repeats: bool) -> Self {
        Self { parts: excerpts.map(Part::of).collect(), repeats }
    }

    pub(super) fn bytes(&self) -> usize {
        self.parts.iter().map(|part| part.bytes).sum()
    }
}

/// The room in which one segment may keep weights.
#[derive(Default)]
pub(super) struct Allowance {
    /// It must leave this much to work in, even if it needs less itself.
    pub reserve: usize,
    /// What other segments keep, or will.
    pub taken: usize,
    held: FxHashSet<Part>,
}

impl Allowance {
    /// The room that it takes to keep this too.
    pub(super) fn cost(&self, excerpt: &Excerpt) -> usize {
        if self.held.contains(&Part::of(excerpt)) { 0 } else { excerpt.bytes() }
    }
}

/// Which templates have to go, to free their weights.
#[derive(Clone, Copy)]
pub(super) enum Eviction {
    /// Those that keep all their weights, from before the segments took turns.
    Shared,
    /// Those that keep some and run once.
    Once,
    /// All that keep some.
    All,
}

#[derive(Default)]
pub(super) struct Residents {
    keepings: Vec<Weak<Keeping>>,
    reserve: usize,
    /// The most that the bodies of loops have kept. It outlasts their templates, or the segment before a loop would
    /// take their room again.
    claim: usize,
}

impl Residents {
    fn parts(&self, is_wanted: impl Fn(&Keeping) -> bool) -> FxHashSet<Part> {
        let live = self.keepings.iter().filter_map(Weak::upgrade).filter(|keeping| is_wanted(keeping));
        live.flat_map(|keeping| keeping.parts.clone()).collect()
    }

    fn bytes_of(&self, is_wanted: impl Fn(&Keeping) -> bool) -> usize {
        self.parts(is_wanted).iter().map(|part| part.bytes).sum()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes_of(|_| true)
    }

    pub(super) fn reserve(&self) -> usize {
        self.reserve
    }

    pub(super) fn allowance(&self, repeats: bool) -> Allowance {
        let held = self.parts(|keeping| keeping.repeats || !repeats);
        let unused_claim =
            if repeats { 0 } else { self.claim.saturating_sub(self.bytes_of(|keeping| keeping.repeats)) };
        Allowance {
            reserve: self.reserve,
            taken: held.iter().map(|part| part.bytes).sum::<usize>() + unused_claim,
            held,
        }
    }

    /// Whether a segment that needs so much to work in can run beside all that is kept. Room for it is then reserved.
    pub(super) fn admit(&mut self, working: usize, room: usize) -> bool {
        let fits = working <= self.reserve || self.bytes().saturating_add(working) <= room;
        self.reserve = self.reserve.max(if fits { working } else { 0 });
        fits
    }

    /// Adds a segment that has chosen within its [`allowance`](Self::allowance), and says who must make room for it.
    pub(super) fn add(&mut self, keeping: &Arc<Keeping>, working: usize, room: usize) -> Option<Eviction> {
        self.reserve = self.reserve.max(working.min(room));
        self.keepings.retain(|keeping| keeping.strong_count() > 0);
        self.keepings.push(Arc::downgrade(keeping));
        let fits = |bytes: usize| bytes <= room - self.reserve.min(room);
        let is_spared = |other: &Keeping| other.repeats || std::ptr::eq(other, &**keeping);
        let eviction = match (fits(self.bytes()), fits(self.bytes_of(is_spared))) {
            (true, _) => None,
            (false, true) => Some(Eviction::Once),
            (false, false) => Some(Eviction::All),
        };
        self.keepings.retain(|other| match (other.upgrade(), eviction) {
            (Some(other), Some(Eviction::Once)) => is_spared(&other),
            (Some(other), Some(_)) => Arc::ptr_eq(&other, keeping),
            (other, _) => other.is_some(),
        });
        self.claim = self.claim.max(self.bytes_of(|keeping| keeping.repeats));
        eviction
    }
}
