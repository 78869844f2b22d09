//! Weights that are made from smaller constants by a formula, and are decoded a piece at a time, inside the cache.
//!
//! The patterns move a formula's views onto its constants, which leaves elementwise ops and look-ups over one set of
//! axes: a [`Recipe`]. Any *box* of those axes can then be computed by itself. Where the recipe ends in codes that are
//! scaled in blocks, the box stops short of that step, and the toolkit's tuned loops take it.

mod boxes;
mod kernel;
mod look_up;
mod pieces;
mod program;
mod recipe;
mod right;
mod rounding;
mod spread;
mod steps;
mod weight;
mod words;

pub(crate) use kernel::{Decode, DecodedProduct};
pub(crate) use recipe::Recipe;
pub(crate) use rounding::RoundBlocks;
pub(crate) use steps::{FieldOfWord, FromCodes, Pick};
pub(crate) use words::zero_of_levels;

/// The most axes that a recipe can have.
pub(crate) const MOST_AXES: usize = 10;

/// A set of a recipe's axes, a bit for each.
pub(crate) type Axes = u32;
