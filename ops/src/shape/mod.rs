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
pub use reshape::{
    Expand, ExpandInplace, Flatten, FlattenInplace, Identity, IdentityInplace, Reshape, ReshapeInplace,
    Squeeze, SqueezeInplace, Unsqueeze, UnsqueezeInplace,
};
pub use slice::{Slice, SliceInplace, Split, SplitInplace};
pub use transpose::{Transpose, TransposeInplace};
pub use triangle::{EyeLike, Trilu, TriluInplace};
