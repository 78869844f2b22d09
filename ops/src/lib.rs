//! The standard ops of opweave.

mod cast;
mod compose;
mod elementwise;
mod index;
mod kernels;
mod random;
mod reduce;
mod sampling;
mod shape;
mod signal;

pub use cast::*;
pub use elementwise::*;
pub use index::*;
pub use random::*;
pub use reduce::*;
pub use shape::*;
pub use signal::*;

/// The domain of the standard ops.
pub const ONNX: &str = "ai.onnx";

/// The domain of the ops that come from PopART.
pub const GRAPHCORE: &str = "ai.graphcore";

/// The domain of the ops that the standard ones are built from.
pub const OPWEAVE: &str = "ai.opweave";
