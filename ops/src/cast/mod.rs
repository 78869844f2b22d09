//! Conversions between data types, and quantisation.

mod bits;
mod codec;
mod convert;
mod dynamic;
mod export;
mod fields;
mod gguf;
mod packing;
mod quantize;
mod scaled;
mod text;

pub use bits::BitCast;
pub use codec::RoundMode;
pub(crate) use codec::scalar_of;
pub use convert::{Cast, CastLike};
pub(crate) use convert::{Conversion, Convert, ConvertAny, ConvertWords};
pub use dynamic::DynamicQuantizeLinear;
pub use gguf::{DequantizePacked, PackedFormat};
pub use packing::{Pack, Unpack};
pub use quantize::{DequantizeLinear, QuantizeLinear};
pub use scaled::{CastThenPow2Scale, Pow2ScaleThenCast};
