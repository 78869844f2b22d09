//! Ops that make tensors, or rearrange their elements in a way that shapes alone decide.

pub(crate) mod blocks;
mod concat;
mod generate;
mod measure;
mod reshape;
mod samples;
mod slice;
mod transpose;

pub use concat::Concat;
pub use generate::{Constant, ConstantOfShape, Range};
pub use measure::{Shape, Size};
pub use reshape::{Expand, Flatten, Identity, Reshape, Squeeze, Unsqueeze};
pub use slice::{Slice, Split};
pub use transpose::Transpose;
