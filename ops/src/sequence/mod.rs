//! Sequences of tensors, and values that may be absent. Both live on the host, and share their tensors.

mod edit;
mod optional;
mod samples;
mod split;

pub use edit::{SequenceAt, SequenceConstruct, SequenceEmpty, SequenceErase, SequenceInsert, SequenceLength};
pub use optional::{Optional, OptionalGetElement, OptionalHasElement};
pub use split::{ConcatFromSequence, SplitToSequence};
