//! The standard ops of opweave.

mod compose;
mod index;
mod kernels;
mod sampling;
mod shape;

pub use index::*;
pub use shape::*;

/// The domain of the standard ops.
pub const ONNX: &str = "ai.onnx";

/// The domain of the ops that the standard ones are built from.
pub const OPWEAVE: &str = "ai.opweave";
