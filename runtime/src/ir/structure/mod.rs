//! What a graph is made of, and how it is built, read and changed.

pub(super) mod build;
mod compact;
pub(super) mod edit;
pub(super) mod graph;
pub(super) mod location;
pub(super) mod metadata;
pub(super) mod model;
pub(super) mod node;
pub(super) mod query;
pub(super) mod seed;
pub(super) mod settings;
mod stored;
pub(super) mod subgraph;
pub(super) mod topo_cons;
pub(super) mod value;

use super::*;
