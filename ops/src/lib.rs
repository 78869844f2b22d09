//! The standard ops of opweave, and the optimizers that train with them.
//!
//! Each op is a struct of its attributes, named as in ONNX, whose `apply` adds a node to an [`opweave::Graph`].
//! Linking the crate registers them all: a program that only loads models needs `use opweave_ops as _;`.
//! A formula is written in [`Expr`]s, with `use opweave_ops::prelude::*;`. Training starts from [`Training`].

mod algebra;
mod attention;
mod cast;
mod compose;
mod control;
mod conv;
mod decode;
mod elementwise;
mod experimental;
mod export;
mod expr;
mod formulas;
mod image;
mod index;
mod integer;
mod kernels;
mod linear;
#[cfg(feature = "microsoft")]
mod microsoft;
mod migrations;
#[cfg(feature = "ml")]
mod ml;
mod norm;
mod patterns;
mod pool;
#[cfg(feature = "python")]
mod python;
mod random;
mod recurrent;
mod reduce;
mod sampling;
mod sequence;
mod shape;
mod signal;
#[cfg(feature = "text")]
mod text;
#[cfg(feature = "training")]
mod training;

pub use algebra::*;
pub use attention::*;
pub use cast::*;
pub use control::*;
pub use conv::*;
pub use elementwise::*;
pub use expr::{Axes, Expr, ExprGroup, ExprOperand, ExprResults, concat, einsum, formula, scan};
pub use image::*;
pub use index::*;
pub use linear::*;
#[cfg(feature = "microsoft")]
pub use microsoft::*;
#[cfg(feature = "ml")]
pub use ml::*;
pub use norm::*;
use opweave::ir::{GRAPHCORE_DOMAIN as GRAPHCORE, ONNX_DOMAIN as ONNX, OPWEAVE_DOMAIN as OPWEAVE};
pub use pool::*;
pub use random::*;
pub use recurrent::*;
pub use reduce::*;
pub use sequence::*;
pub use shape::*;
pub use signal::*;
#[cfg(feature = "text")]
pub use text::*;
#[cfg(feature = "training")]
pub use training::*;

/// All that the author of an op needs: opweave's own prelude, expressions, and the standard ops.
pub mod prelude {
    // Named, so that it is not the op `Shape`.
    pub use opweave::prelude::Shape;
    pub use opweave::prelude::*;

    pub use crate::*;
}

// ANCHOR: onnxruntime
#[cfg(feature = "onnxruntime")]
opweave::onnxruntime_library!();
// ANCHOR_END: onnxruntime
