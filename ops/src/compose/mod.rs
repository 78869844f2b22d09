//! Helpers for composites and gradients.

pub(crate) mod arguments;
pub(crate) mod inline;
pub(crate) mod layers;
pub(crate) mod math;
pub(crate) mod precision;
pub(crate) mod shape;
pub(crate) mod table;
