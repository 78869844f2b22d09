//! Puts on the tape the calls of an op's own code: inference, folding, views and expansion.
//!
//! That code sees only plain numbers, and is called again with others at each replay. So an op needs no effort to
//! serve a family of shapes. Nodes that make the same call, as the layers of a model do, share one entry.

mod call;
mod expansion;
mod fold;
mod infer;
mod reading;
mod same;
mod view;

pub(crate) use expansion::{Expansions, note_contents_read};
pub(crate) use fold::fold_varying;
pub(crate) use infer::VaryingSignature;
pub(crate) use same::{have_same_nodes, have_same_op};
