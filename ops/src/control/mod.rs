//! Ops that run a graph for each slice of a tensor, or each tensor of a sequence. They are loops in disguise.

mod map;
mod repeat;
mod samples;
mod scan;

pub use map::SequenceMap;
pub use scan::Scan;
