//! What an op says of itself, and the registry that finds it.

pub(super) mod attribute;
pub(super) mod backward;
pub(super) mod contract;
pub(super) mod definition;
pub(super) mod derivative;
pub(super) mod exported;
pub(super) mod expression;
pub mod formula;
pub(super) mod independent;
#[cfg(any(feature = "cli", feature = "python"))]
pub(crate) mod listing;
pub(super) mod op;
pub mod reduction;
pub(super) mod registry;
pub(super) mod rows;
pub(super) mod sample;
pub mod support;
pub(super) mod typed;

use super::*;
