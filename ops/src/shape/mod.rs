//! Ops that make tensors, or rearrange their elements in a way that shapes alone decide.

pub(crate) mod blocks;
mod concat;
mod generate;
mod measure;
mod pad;
mod rearrange;
mod reshape;
mod samples;
mod slice;
mod transpose;
mod triangle;

pub use concat::Concat;
pub use generate::{Constant, ConstantOfShape, Range};
pub use measure::{Shape, Size};
pub use pad::{CenterCropPad, Pad, PadMode};
pub use rearrange::{BlockOrder, DepthToSpace, ReverseSequence, SpaceToDepth, Tile};
pub use reshape::{Expand, Flatten, Identity, Reshape, Squeeze, Unsqueeze};
pub use slice::{Slice, Split};
pub use transpose::Transpose;
pub use triangle::{EyeLike, Trilu, TriluInplace};
