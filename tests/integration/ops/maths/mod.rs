//! Elementwise ops, casts, reductions and random ops.

mod cast;
mod elementwise;
mod random;
mod reduce;

use super::rows::{run, table, tensor};
