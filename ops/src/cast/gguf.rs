//! The block formats of GGUF files, except those that need a codebook of vectors.

use opweave::prelude::*;
use opweave::tensor::{F4E2M1, F8E4M3Fn};

use super::fields::Fields;
use crate::ONNX;
use crate::compose::arguments::product;
use crate::compose::layers::narrow;
use crate::compose::shape::reshape;

/// Declares each format with its name, the elements and bytes in a block, and the formula of its elements.
macro_rules! formats {
    (|$block:ident| $($variant:ident $name:literal $elements:literal $bytes:literal => $value:expr;)*) => {
        /// A layout of quantised blocks.
        #[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum PackedFormat {$(
            #[doc = concat!("`", $name, "`: ", $elements, " elements in ", $bytes, " bytes.")]
            #[attr(name = $name)]
            $variant,
        )*}

        impl PackedFormat {
            /// The elements and the bytes in a block.
            fn block_size(self) -> (usize, usize) {
                match self {
                    $(Self::$variant => ($elements, $bytes),)*
                }
            }

            fn decode(self, $block: &Fields<'_>) -> Result<Value> {
                match self {
                    $(Self::$variant => $value,)*
                }
            }
        }
    };
}

formats! { |b|
    Q1_0 "gguf:q1_0" 128 18 => b.mul(b.half(0)?, b.levels(b.field(2, 1, 1, 128)?, &[-1.0, 1.0])?);
    Q2_0 "gguf:q2_0" 64 18 => b.mul(b.half(0)?, b.less(b.field(2, 2, 1, 64)?, 1.0)?);
    Q4_0 "gguf:q4_0" 32 18 => b.mul(b.half(0)?, b.less(b.field(2, 4, 16, 32)?, 8.0)?);
    Q4_1 "gguf:q4_1" 32 20 => b.add(b.mul(b.half(0)?, b.float(b.field(4, 4, 16, 32)?)?)?, b.half(2)?);
    Q5_0 "gguf:q5_0" 32 22 => b.mul(b.half(0)?, b.less(b.join(b.field(6, 4, 16, 32)?, 4, b.field(2, 1, 1, 32)?)?, 16.0)?);
    Q5_1 "gguf:q5_1" 32 24 =>
        b.add(b.mul(b.half(0)?, b.float(b.join(b.field(8, 4, 16, 32)?, 4, b.field(4, 1, 1, 32)?)?)?)?, b.half(2)?);
    Q8_0 "gguf:q8_0" 32 34 => b.mul(b.half(0)?, b.signed(2, 32)?);
    Q8_1 "gguf:q8_1" 32 36 => b.mul(b.half(0)?, b.signed(4, 32)?);
    Q2K "gguf:q2_k" 256 84 => {
        let [scales, lows] = [(80, 0), (82, 4)].map(|(at, shift)| b.mul(b.half(at)?, b.float(b.bits(0, 16, shift, 4)?)?));
        b.sub(b.mul(scales?, b.float(b.field(16, 2, 32, 256)?)?)?, lows?)
    };
    Q3K "gguf:q3_k" 256 110 => {
        let scales = b.less(b.join(b.field(96, 4, 8, 16)?, 4, b.field(104, 2, 4, 16)?)?, 32.0)?;
        let codes = b.join(b.field(32, 2, 32, 256)?, 2, b.field(0, 1, 32, 256)?)?;
        b.mul(b.mul(b.half(108)?, scales)?, b.less(codes, 4.0)?)
    };
    Q4K "gguf:q4_k" 256 144 => rescale(b, b.field(16, 4, 32, 256)?);
    Q5K "gguf:q5_k" 256 176 => rescale(b, b.join(b.field(48, 4, 32, 256)?, 4, b.field(16, 1, 32, 256)?)?);
    Q6K "gguf:q6_k" 256 210 => {
        let codes = b.join(b.field(0, 4, 64, 256)?, 4, b.field(128, 2, 32, 256)?)?;
        b.mul(b.mul(b.half(208)?, b.signed(192, 16)?)?, b.less(codes, 32.0)?)
    };
    Q8K "gguf:q8_k" 256 292 => b.mul(b.single(0)?, b.signed(4, 256)?);
    Iq4Nl "gguf:iq4_nl" 32 18 => b.mul(b.half(0)?, b.levels(b.field(2, 4, 16, 32)?, &NEAR_ZERO)?);
    Iq4Xs "gguf:iq4_xs" 256 136 => {
        let scales = b.less(b.join(b.field(4, 4, 1, 8)?, 4, b.field(2, 2, 1, 8)?)?, 32.0)?;
        b.mul(b.mul(b.half(0)?, scales)?, b.levels(b.field(8, 4, 16, 256)?, &NEAR_ZERO)?)
    };
    Tq1_0 "gguf:tq1_0" 256 54 => b.mul(b.half(52)?, trits(b)?);
    Tq2_0 "gguf:tq2_0" 256 66 => b.mul(b.half(64)?, b.less(b.field(0, 2, 32, 256)?, 1.0)?);
    Mxfp4 "gguf:mxfp4" 32 17 => {
        // The greatest power is beyond `f32`, so the levels take one factor of two.
        let scales = b.levels(b.bytes(0, 1)?, &by_byte(|byte| libm::scalbnf(1.0, i32::from(byte) - 128)))?;
        b.mul(scales, b.levels(b.field(1, 4, 16, 32)?, &float4().map(|level| 2.0 * level))?)
    };
    Nvfp4 "gguf:nvfp4" 64 36 => b.mul(b.levels(b.bytes(0, 4)?, &by_byte(float8))?, b.levels(b.field(4, 4, 8, 64)?, &float4())?);
}

/// Levels that lie closer together near zero.
const NEAR_ZERO: [f32; 16] = [
    -127.0, -104.0, -83.0, -65.0, -49.0, -35.0, -22.0, -10.0, 1.0, 13.0, 25.0, 38.0, 53.0, 69.0, 89.0, 113.0,
];

/// The 4-bit floats, of which the formats have no negative zero.
fn float4() -> [f32; 16] {
    std::array::from_fn(|code| F4E2M1::from_bits(code as u8).to_f32() + 0.0)
}

/// An unsigned 8-bit float, whose code for NaN stands for zero.
fn float8(byte: u8) -> f32 {
    let scale = F8E4M3Fn::from_bits(byte & 0x7f).to_f32();
    if scale.is_nan() { 0.0 } else { scale }
}

fn by_byte(level: impl Fn(u8) -> f32) -> [f32; 256] {
    std::array::from_fn(|byte| level(byte as u8))
}

/// Digits in base 3, less one. Each byte is a fraction of 256, whose digits go to a run of elements in turn.
fn trits(b: &Fields<'_>) -> Result<Value> {
    let place = |element: usize| match element {
        0..160 => (element % 32, element / 32),
        160..240 => (32 + element % 16, (element - 160) / 16),
        _ => (48 + element % 4, (element - 240) / 4),
    };
    let fractions =
        b.wrapping_multiples(256, |element| (place(element).0, 3_u8.pow(place(element).1 as u32)))?;
    b.levels(fractions, &by_byte(|fraction| f32::from((u16::from(fraction) * 3) >> 8) - 1.0))
}

/// Applies the 6-bit scale and offset of each of a block's eight parts.
fn rescale(b: &Fields<'_>, codes: Value) -> Result<Value> {
    let six_bits = |half: usize, at: usize, shift: u8| {
        let last = b.join(b.bits(12, 4, shift, 4)?, 4, b.bits(at, 4, 6, 2)?)?;
        b.mul(b.half(half)?, b.float(b.concat([b.bits(at, 4, 0, 6)?, last])?)?)
    };
    b.sub(b.mul(six_bits(0, 4, 0)?, b.float(codes)?)?, six_bits(2, 8, 4)?)
}

/// Decodes the bytes of a block-quantised tensor, whose last axis is a whole number of blocks.
#[op(domain = ONNX, since = 29, composite, samples = samples)]
pub fn dequantize_packed<T: Float>(
    g: &mut Graph,
    #[shape(len)] x: Value<u8>,
    #[attr] format: PackedFormat,
    #[attr] shape: &[usize],
    #[attr(default = DataType::F32)] output_dtype: TypeOf<T>,
    #[dim] len: usize,
) -> Result<Value<T>> {
    let (elements, bytes) = format.block_size();
    let is_whole = shape.last().is_some_and(|last| last.is_multiple_of(elements));
    ensure!(is_whole, Shape: "the last axis of {shape:?} must be a multiple of the block's {elements} elements");
    let count = product(shape) / elements;
    let needed = count.saturating_mul(bytes);
    ensure!(needed == len, Shape: "{shape:?} takes {needed} bytes in this format, but `x` has {len}");
    let blocks = reshape(g, x.erase(), &[count, bytes])?;
    let y = format.decode(&Fields::new(g, blocks, count))?;
    let y = reshape(g, y, shape)?;
    narrow(g, y)
}

fn samples() -> Result<Vec<Sample>> {
    let op = DequantizePacked { format: PackedFormat::Q4_0, shape: vec![2, 32], output_dtype: DataType::F32 };
    Ok(vec![Sample::new(op).input((0..36).collect::<Vec<u8>>())])
}
