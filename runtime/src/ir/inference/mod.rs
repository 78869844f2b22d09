//! What one node gives: its types and shapes and, where its inputs are known, its values.

pub(super) mod check;
pub(crate) mod composite;
pub(super) mod evaluate;
pub(super) mod infer;
mod nested;
mod pieces;
mod sharding;
pub(super) mod traversal;
pub(crate) mod view;

use super::*;
