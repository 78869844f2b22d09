//! The standard ops of opweave.

mod cast;
mod compose;
mod elementwise;
mod index;
mod kernels;
mod ml;
mod random;
mod reduce;
mod sampling;
mod sequence;
mod shape;
mod signal;
mod text;

pub use cast::*;
pub use elementwise::*;
pub use index::*;
pub use ml::*;
pub use random::*;
pub use reduce::*;
pub use sequence::*;
pub use shape::*;
pub use signal::*;
pub use text::*;

/// The domain of the standard ops.
pub const ONNX: &str = "ai.onnx";

/// The domain of the ops that come from PopART.
pub const GRAPHCORE: &str = "ai.graphcore";

/// The domain of the ops that the standard ones are built from.
pub const OPWEAVE: &str = "ai.opweave";
