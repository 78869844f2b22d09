//! What follows from a whole graph: order, effects, aliasing, placement, and whether it is well formed.

pub(super) mod effects;
pub(super) mod hazard;
pub(super) mod mutation;
mod neighbours;
pub(super) mod order;
mod pinning;
pub(super) mod placement;
pub(super) mod regions;
pub(super) mod roles;
pub(super) mod verify;

use super::*;
