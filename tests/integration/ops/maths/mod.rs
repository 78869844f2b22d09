//! Elementwise ops, casts, reductions and random ops.

mod cast;
mod compiled;
mod elementwise;
mod random;
mod reduce;

use super::rows::{run, table, tensor};
