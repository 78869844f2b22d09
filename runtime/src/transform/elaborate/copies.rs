//! What each value of a source graph has become in the new one.

use std::ops::{Index, IndexMut};

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use crate::ir::ValueId;

pub(in crate::transform) enum Copies {
    /// For a graph that is taken from its start.
    Dense(SecondaryMap<ValueId, Option<ValueId>>),
    /// For a later segment. A table as long as the source for each would make many cuts cost their square.
    Sparse(FxHashMap<ValueId, Option<ValueId>>),
}

impl Index<ValueId> for Copies {
    type Output = Option<ValueId>;

    #[inline]
    fn index(&self, value: ValueId) -> &Option<ValueId> {
        match self {
            Self::Dense(copies) => &copies[value],
            Self::Sparse(copies) => copies.get(&value).unwrap_or(&None),
        }
    }
}

impl IndexMut<ValueId> for Copies {
    #[inline]
    fn index_mut(&mut self, value: ValueId) -> &mut Option<ValueId> {
        match self {
            Self::Dense(copies) => &mut copies[value],
            Self::Sparse(copies) => copies.entry(value).or_default(),
        }
    }
}
