//! Casts to and from the 8-bit floats without negative zero, scaled by a power of two.

use opweave::prelude::*;
use opweave::tensor::{F8E4M3Fnuz, F8E5M2Fnuz, check_log2_scale};

use crate::GRAPHCORE;

/// An 8-bit float that has scaled casts.
pub trait Scaled: Copy {
    /// Scales, then rounds.
    fn encode(value: f64, log2_scale: i32, nan_on_overflow: bool) -> Self;
    /// The scaled value, exactly.
    fn decode(self, log2_scale: i32) -> f32;
}

macro_rules! scaled {
    ($($float:ty),*) => {$(
        impl Scaled for $float {
            fn encode(value: f64, log2_scale: i32, nan_on_overflow: bool) -> Self {
                Self::encode_scaled(value, log2_scale, nan_on_overflow)
            }

            fn decode(self, log2_scale: i32) -> f32 {
                self.decode_scaled(log2_scale)
            }
        }
    )*};
}

scaled!(F8E4M3Fnuz, F8E5M2Fnuz);

/// Multiplies by 2 to the power `log2_scale`, which is from -32 to 31, and rounds once to an 8-bit float.
///
/// Overflow gives NaN, or without `nan_on_overflow` the largest value. Infinity always gives NaN.
#[op(domain = GRAPHCORE, types(U = [F8E4M3Fnuz, F8E5M2Fnuz]), samples = encode_samples, checks_first)]
pub fn pow2_scale_then_cast<T: Float, U: Element + Scaled>(
    #[shape(..all)] x: In<T>,
    #[shape()] log2_scale: In<i32>,
    #[attr] to: TypeOf<U>,
    #[attr(default = true)] nan_on_overflow: bool,
    #[shape(..all)] mut y: Out<U>,
) -> Result<()> {
    check_log2_scale(log2_scale[0])?;
    y.iter_mut().zip(x.iter()).for_each(|(y, x)| *y = U::encode(x.to_f64(), log2_scale[0], nan_on_overflow));
    Ok(())
}

/// Widens an 8-bit float and multiplies it by 2 to the power `log2_scale`, which is from -32 to 31.
#[op(domain = GRAPHCORE, types(T = [F8E4M3Fnuz, F8E5M2Fnuz]), samples = decode_samples, checks_first)]
pub fn cast_then_pow2_scale<T: Element + Scaled, U: Float>(
    #[shape(..all)] x: In<T>,
    #[shape()] log2_scale: In<i32>,
    #[attr] to: TypeOf<U>,
    #[shape(..all)] mut y: Out<U>,
) -> Result<()> {
    check_log2_scale(log2_scale[0])?;
    y.iter_mut().zip(x.iter()).for_each(|(y, x)| *y = U::of(x.decode(log2_scale[0])));
    Ok(())
}

fn encode_samples() -> Result<Vec<Sample>> {
    let op = Pow2ScaleThenCast { to: DataType::F8E4M3Fnuz, nan_on_overflow: true };
    Ok(vec![Sample::new(op).random([2, 3]).input(Tensor::scalar(2))])
}

fn decode_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(CastThenPow2Scale { to: DataType::F16 }).random([2, 3]).input(Tensor::scalar(-2))])
}
