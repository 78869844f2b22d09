//! Attention, and the ops that go with it.

mod flex;
mod formula;
mod kernel;
mod legacy;
mod linear;
mod linear_formula;
mod mask;
mod plain;
mod rotary;
mod standard;

pub use flex::FlexAttention;
pub(crate) use kernel::ScaledDotProduct;
pub use linear::{LinearAttention, UpdateRule};
pub(crate) use mask::Band;
pub use rotary::RotaryEmbedding;
pub use standard::Attention;
