//! Rewrites that `#[pattern]` declares.
//!
//! The driver offers each node to the patterns that can start at it. The matcher lists the ways in which one
//! fits, and the author's function builds a replacement. That is joined to the graph only once it has passed
//! every guard; until then nothing else has changed, so declining is just removing the new nodes.

mod bind;
mod declaration;
mod driver;
mod explain;
mod guards;
mod lineage;
mod matcher;
mod ranks;
mod rewrite;
mod site;

pub(crate) use declaration::{PATTERNS, Pattern, note_expansion};
pub(crate) use driver::{apply_counting, apply_only, apply_patterns};
pub(crate) use explain::Explanations;
pub(crate) use guards::{Admits, Proposal};
pub(crate) use lineage::Lineage;
pub use site::Site;

/// All that the expansion of `#[pattern]` names. It is not part of the public API.
pub mod support {
    pub use super::bind::{Demand, demand, erased};
    pub use super::declaration::{Head, Pattern, Registered, Term, Undeclared, has_room, head, is_enough};
    pub use crate::ir::Form;
}
