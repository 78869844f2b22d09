//! The block formats of GGUF files, except those that need a codebook of vectors.

use opweave::prelude::*;
use opweave::tensor::{F4E2M1, F8E4M3Fn};

use crate::ONNX;
use crate::compose::arguments::product;

/// Declares each format with its name, the elements and bytes in a block, and element `i` of a block.
macro_rules! formats {
    (|$block:ident, $i:ident| $($variant:ident $name:literal $elements:literal $bytes:literal => $value:expr;)*) => {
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

            fn decode(self, $block: Block<'_>, values: &mut [f32]) {
                match self {
                    $(Self::$variant => values[..$elements].iter_mut().zip(0..).for_each(|(slot, $i)| *slot = $value),)*
                }
            }
        }
    };
}

formats! { |b, i|
    Q1_0 "gguf:q1_0" 128 18 => b.half(0) * (2.0 * b.field(2, 1, 1, i) - 1.0);
    Q2_0 "gguf:q2_0" 64 18 => b.half(0) * (b.field(2, 2, 1, i) - 1.0);
    Q4_0 "gguf:q4_0" 32 18 => b.half(0) * (b.field(2, 4, 16, i) - 8.0);
    Q4_1 "gguf:q4_1" 32 20 => b.half(0) * b.field(4, 4, 16, i) + b.half(2);
    Q5_0 "gguf:q5_0" 32 22 => b.half(0) * (b.field(6, 4, 16, i) + 16.0 * b.field(2, 1, 1, i) - 16.0);
    Q5_1 "gguf:q5_1" 32 24 => b.half(0) * (b.field(8, 4, 16, i) + 16.0 * b.field(4, 1, 1, i)) + b.half(2);
    Q8_0 "gguf:q8_0" 32 34 => b.half(0) * b.signed(2 + i);
    Q8_1 "gguf:q8_1" 32 36 => b.half(0) * b.signed(4 + i);
    Q2K "gguf:q2_k" 256 84 =>
        b.half(80) * b.field(0, 4, 16, i / 16) * b.field(16, 2, 32, i) - b.half(82) * b.field(0, 4, 16, 16 + i / 16);
    Q3K "gguf:q3_k" 256 110 =>
        b.half(108) * (b.field(96, 4, 8, i / 16) + 16.0 * b.field(104, 2, 4, i / 16) - 32.0)
            * (b.field(32, 2, 32, i) + 4.0 * b.field(0, 1, 32, i) - 4.0);
    Q4K "gguf:q4_k" 256 144 => b.rescale(i / 32, b.field(16, 4, 32, i));
    Q5K "gguf:q5_k" 256 176 => b.rescale(i / 32, b.field(48, 4, 32, i) + 16.0 * b.field(16, 1, 32, i));
    Q6K "gguf:q6_k" 256 210 =>
        b.half(208) * b.signed(192 + i / 16) * (b.field(0, 4, 64, i) + 16.0 * b.field(128, 2, 32, i) - 32.0);
    Q8K "gguf:q8_k" 256 292 => f32::from_le_bytes(b.bytes(0)) * b.signed(4 + i);
    Iq4Nl "gguf:iq4_nl" 32 18 => b.half(0) * b.level(2, i);
    Iq4Xs "gguf:iq4_xs" 256 136 =>
        b.half(0) * (b.field(4, 4, 1, i / 32) + 16.0 * b.field(2, 2, 1, i / 32) - 32.0) * b.level(8, i);
    Tq1_0 "gguf:tq1_0" 256 54 => b.half(52) * (b.trit(i) - 1.0);
    Tq2_0 "gguf:tq2_0" 256 66 => b.half(64) * (b.field(0, 2, 32, i) - 1.0);
    Mxfp4 "gguf:mxfp4" 32 17 => libm::scalbnf(b.float4(1, 16, i), i32::from(b.0[0]) - 127);
    Nvfp4 "gguf:nvfp4" 64 36 => b.float8(i / 16) * b.float4(4, 8, i);
}

/// The most elements in a block of any format.
const LARGEST_BLOCK: usize = 256;

/// Decodes the bytes of a block-quantised tensor, whose last axis is a whole number of blocks.
#[op(domain = ONNX, since = 29, grad = none, infer = infer, samples = samples)]
pub fn dequantize_packed<T: Float>(
    #[shape(_)] x: In<u8>,
    #[attr] format: PackedFormat,
    #[attr] shape: &[usize],
    #[attr(default = DataType::F32)] output_dtype: TypeOf<T>,
    mut y: Out<T>,
    pool: &Pool,
) {
    let (x, (elements, bytes)) = (x.as_slice(), format.block_size());
    pool.rows(&mut y, elements, |first, run| {
        let mut values = [0.0; LARGEST_BLOCK];
        for (y, block) in run.chunks_exact_mut(elements).zip(x[first * bytes..].chunks_exact(bytes)) {
            format.decode(Block(block), &mut values);
            y.iter_mut().zip(&values).for_each(|(y, &value)| *y = T::of(value));
        }
    });
}

fn infer(op: &DequantizePacked, infer: &mut Infer) -> Result<()> {
    let (shape, (elements, bytes)) = (&op.shape[..], op.format.block_size());
    let is_whole = shape.last().is_some_and(|last| last.is_multiple_of(elements));
    ensure!(is_whole, Shape: "the last axis of {shape:?} must be a multiple of the block's {elements} elements");
    let (needed, found) = ((product(shape) / elements).saturating_mul(bytes), product(infer.shape("x")?));
    ensure!(needed == found, Shape: "{shape:?} takes {needed} bytes in this format, but `x` has {found}");
    infer.set_shape("y", shape)
}

fn samples() -> Result<Vec<Sample>> {
    let op = DequantizePacked { format: PackedFormat::Q4_0, shape: vec![2, 32], output_dtype: DataType::F32 };
    Ok(vec![Sample::new(op).input((0..36).collect::<Vec<u8>>())])
}

/// The bytes of one block. Its methods read the fields that the formats are made of, at a byte offset.
#[derive(Clone, Copy)]
struct Block<'a>(&'a [u8]);

impl Block<'_> {
    fn bytes<const N: usize>(self, at: usize) -> [u8; N] {
        std::array::from_fn(|i| self.0[at + i])
    }

    fn half(self, at: usize) -> f32 {
        f16::from_le_bytes(self.bytes(at)).to_f32_const()
    }

    fn signed(self, at: usize) -> f32 {
        self.0[at].cast_signed().into()
    }

    /// Number `i` of the codes of `bits` bits. They fill the low bits of `run` bytes, then the next bits
    /// of the same bytes, and go on to the next run once those are full.
    fn code(self, at: usize, bits: usize, run: usize, i: usize) -> u8 {
        let per_byte = 8 / bits;
        self.0[at + i / (run * per_byte) * run + i % run] >> (i / run % per_byte * bits) & ((1 << bits) - 1)
    }

    fn field(self, at: usize, bits: usize, run: usize, i: usize) -> f32 {
        self.code(at, bits, run, i).into()
    }

    /// One of 16 levels that lie closer together near zero.
    fn level(self, at: usize, i: usize) -> f32 {
        const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
        LEVELS[usize::from(self.code(at, 4, 16, i))].into()
    }

    /// A 4-bit float, of which the formats have no negative zero.
    fn float4(self, at: usize, run: usize, i: usize) -> f32 {
        F4E2M1::from_bits(self.code(at, 4, run, i)).to_f32() + 0.0
    }

    /// An unsigned 8-bit float, whose code for NaN stands for zero.
    fn float8(self, at: usize) -> f32 {
        let scale = F8E4M3Fn::from_bits(self.0[at] & 0x7f).to_f32();
        if scale.is_nan() { 0.0 } else { scale }
    }

    /// Digit `i` in base 3. Each byte is a fraction of 256, whose digits go to a run of elements in turn.
    fn trit(self, i: usize) -> f32 {
        let (at, run, i) = match i {
            0..160 => (0, 32, i),
            160..240 => (32, 16, i - 160),
            _ => (48, 4, i - 240),
        };
        let fraction = self.0[at + i % run].wrapping_mul(3_u8.pow((i / run) as u32));
        ((u16::from(fraction) * 3) >> 8).into()
    }

    /// Applies the 6-bit scale and offset of one of a block's eight parts.
    fn rescale(self, part: usize, code: f32) -> f32 {
        let six_bits = |at: usize, shift: u8| match part {
            0..4 => self.0[at + part] & 63,
            _ => self.0[8 + part] >> shift & 15 | (self.0[at + part - 4] >> 6) << 4,
        };
        self.half(0) * f32::from(six_bits(4, 0)) * code - self.half(2) * f32::from(six_bits(8, 4))
    }
}
