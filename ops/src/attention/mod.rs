//! Attention, and the ops that go with it.

mod blocks;
mod flex;
mod formula;
mod gradient;
mod kernel;
mod legacy;
mod linear;
mod linear_formula;
mod mask;
mod plain;
mod rotary;
mod scoring;
mod standard;

pub use flex::FlexAttention;
pub(crate) use kernel::ScaledDotProduct;
pub use linear::{LinearAttention, UpdateRule};
pub(crate) use mask::{Band, Mask};
#[cfg(feature = "microsoft")]
pub(crate) use plain::{join_heads, split_heads};
pub use rotary::RotaryEmbedding;
pub(crate) use scoring::{ScoreOps, Scoring, is};
pub use standard::Attention;
