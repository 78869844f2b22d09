//! The standard ops of opweave.

mod algebra;
mod attention;
mod cast;
mod compose;
mod control;
mod conv;
mod elementwise;
mod image;
mod index;
mod kernels;
mod linear;
mod ml;
mod norm;
mod patterns;
mod pool;
mod random;
mod recurrent;
mod reduce;
mod sampling;
mod sequence;
mod shape;
mod signal;
mod text;
mod training;

pub use algebra::*;
pub use attention::*;
pub use cast::*;
pub use control::*;
pub use conv::*;
pub use elementwise::*;
pub use image::*;
pub use index::*;
pub use linear::*;
pub use ml::*;
pub use norm::*;
pub use pool::*;
pub use random::*;
pub use recurrent::*;
pub use reduce::*;
pub use sequence::*;
pub use shape::*;
pub use signal::*;
pub use text::*;
pub use training::*;

/// The domain of the standard ops.
pub const ONNX: &str = "ai.onnx";

/// The domain of the ops that come from PopART.
pub const GRAPHCORE: &str = "ai.graphcore";

/// The domain of the ops that the standard ones are built from.
pub const OPWEAVE: &str = "ai.opweave";
