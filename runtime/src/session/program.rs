//! A graph with the plans that have been made for it.

use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::cache::{Cache, CachedBytes};
use super::lock;
use crate::ir::Subgraph;
use crate::transform::{Cursor, Source};

pub(super) struct Program {
    pub source: Source,
    /// For the segment that starts at each place.
    caches: Mutex<FxHashMap<Cursor, Cache>>,
    cached_bytes: CachedBytes,
}

impl Program {
    pub(super) fn new(subgraph: Subgraph, cached_bytes: CachedBytes) -> Self {
        Self { source: Source::new(subgraph), caches: Mutex::default(), cached_bytes }
    }

    /// Lends `work` the cache of the segment that starts at `cursor`.
    pub(super) fn with_cache<R>(&self, cursor: &Cursor, work: impl FnOnce(&mut Cache) -> R) -> R {
        let mut caches = lock(&self.caches);
        match caches.get_mut(cursor) {
            Some(cache) => work(cache),
            None => work(caches.entry(cursor.clone()).or_insert(Cache::new(self.cached_bytes.clone()))),
        }
    }

    /// Forgets the templates that share the device with other segments, and so frees their weights.
    pub(super) fn evict_shared(&self) {
        for cache in lock(&self.caches).values_mut() {
            cache.evict_shared();
        }
    }
}
