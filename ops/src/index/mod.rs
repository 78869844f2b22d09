//! Ops that read, write or find elements by their indices.

mod gather;
mod locate;
mod samples;

pub use gather::Gather;
