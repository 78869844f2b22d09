//! How a kernel shares its work, its working memory and its output among threads.
//!
//! A [`Tiling`] cuts an output into rectangles, and lends each to one task as a [`Tile`], although their rows
//! interleave. Extents and overlap are checked once, without wrapping, so no kernel can make that unsound. Arguments
//! that do not fit together are a mistake in the kernel, and panic.

mod buffer;
mod patches;
mod tile;
mod work;

pub use buffer::Buffer;
pub use patches::{PatchRow, PatchTask, PatchTiling, image_rows};
pub(super) use tile::extent;
pub use tile::{Rect, Tile, Tiling};
pub(crate) use work::LINE_BYTES;
pub use work::{Cpu, LINE, Parts, scratch_for, shares, steps};
