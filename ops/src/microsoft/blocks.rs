//! Weights of a few bits, with a scale for each block.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::MICROSOFT;
use crate::compose::arguments::{product, with_dim};
use crate::compose::layers::{count, narrow, transposed};
use crate::compose::math::{cast, cast_like};
use crate::compose::shape::{gather, pad, reshape, slice};
use crate::compose::table::table;
use crate::decode::RoundBlocks;
use crate::linear::{affine, as_matrices};
use crate::sampling::samples;
use crate::{Add, BitShift, BitwiseAnd, DequantizeLinear, Div, Gather, Mul, ShiftDirection, Sub};

/// The `accuracy_level` that asks for activations of eight bits.
const IN_BYTES: u32 = 4;

/// The codes in the bytes of a last axis, which becomes as many times longer. `shifts` says where each starts.
fn unpack(g: &mut Graph, bytes: Value, shifts: &[u8]) -> Result<Value> {
    if shifts.len() == 1 {
        return Ok(bytes);
    }
    let shape = g.shape(bytes)?;
    let apart = reshape(g, bytes, &[&shape[..], &[1]].concat())?;
    let (mask, shifts_of) = (g.scalar(u8::MAX >> (8 - 8 / shifts.len())).erase(), g.vector(shifts).erase());
    let shifted = BitShift { direction: ShiftDirection::Right }.apply(g, apart, shifts_of)?;
    let codes = BitwiseAnd.apply(g, shifted, mask)?;
    let last = shape.len() - 1;
    reshape(g, codes, &with_dim(&shape, last, shape[last] * shifts.len()))
}

/// Where each code of a byte starts, lowest first.
fn low_first(bits: usize) -> Result<Vec<u8>> {
    ensure!(matches!(bits, 2 | 4 | 8), Attribute: "`bits` must be 2, 4 or 8, but is {bits}");
    Ok((0..8).step_by(bits).collect())
}

/// A tensor under a shape that must have its number of elements.
fn shaped(g: &mut Graph, name: &str, x: Value, shape: &[usize]) -> Result<Value> {
    let given = g.info(x)?;
    ensure!(given.len() == count(shape)?, Shape: "`{name}` is {given:?}, but must have the elements of {shape:?}");
    reshape(g, x, shape)
}

fn check_columns<T>(g: &Graph, a: Value<T>, k: usize) -> Result<usize> {
    let shape = g.shape(a)?;
    ensure!(shape.last() == Some(&k), Shape: "`a` has the shape {shape}, but `K` is {k}");
    Ok(shape.len() - 1)
}

/// `a` times the transpose of a weight of `[N, K]`, plus a bias. Each weight is a code of `bits` bits, less the zero
/// point of its block of a row, times that block's scale.
///
/// The first code of a byte has its lowest bits. Zero points are packed like codes, with each row in whole bytes, or are
/// floats; with none, each is half the number of codes. `g_idx` gives the block of each column, in place of its position.
/// An `accuracy_level` of 4 first rounds each block of `a` to 8 bits, unless zero points are floats or there is `g_idx`.
#[op(domain = MICROSOFT, composite, overridable, types(T = [f32, f16, bf16]), samples = n_bits_samples)]
pub fn mat_mul_n_bits<T: Float>(
    g: &mut Graph,
    a: Value<T>,
    b: Value<u8>,
    scales: Value<T>,
    zero_points: Option<Value>,
    g_idx: Option<Value<i32>>,
    bias: Option<Value<T>>,
    #[attr(name = "K")] k: usize,
    #[attr(name = "N")] n: usize,
    #[attr(default = 4)] bits: usize,
    #[attr] block_size: usize,
    #[attr(default = 0)] accuracy_level: u32,
    #[attr(default = 0)] weight_prepacked: u32,
) -> Result<Value<T>> {
    ensure!(weight_prepacked == 0, Unsupported: "`weight_prepacked` is set, so the weight is in the layout of a GPU");
    ensure!(accuracy_level <= IN_BYTES, Attribute: "`accuracy_level` must be from 0 to 4, but is {accuracy_level}");
    ensure!(block_size >= 16 && block_size.is_power_of_two(), Attribute: "`block_size` must be a power of two from 16 on, but is {block_size}");
    let (shifts, last, blocks) = (low_first(bits)?, check_columns(g, a, k)?, k.div_ceil(block_size));
    let padded = count(&[blocks, block_size])?;

    let bytes = shaped(g, "b", b.erase(), &[n, blocks, block_size / shifts.len()])?;
    let codes = unpack(g, bytes, &shifts)?;
    let mut codes = cast(g, codes, DataType::F32)?;
    let scales = shaped(g, "scales", scales.erase(), &[n, blocks])?;
    let is_whole = zero_points.is_none_or(|zeros| g.dtype(zeros).is_ok_and(|dtype| dtype == DataType::U8));
    let zeros = match zero_points {
        Some(packed) if is_whole => {
            let packed = shaped(g, "zero_points", packed, &[n, blocks.div_ceil(shifts.len())])?;
            let zeros = unpack(g, packed, &shifts)?;
            Some(slice(g, zeros, 1, 0..blocks)?)
        }
        floats => floats.map(|floats| shaped(g, "zero_points", floats, &[n, blocks])).transpose()?,
    };
    let groups = g_idx.map(|groups| groups_of_columns(g, groups.erase(), k, padded)).transpose()?;
    if groups.is_some() {
        codes = reshape(g, codes, &[n, padded])?;
    }
    let spread = |g: &mut Graph, list: Value| {
        let list = match groups {
            Some(groups) => Gather { axis: 1 }.apply(g, list, groups)?,
            None => reshape(g, list, &[n, blocks, 1])?,
        };
        cast(g, list, DataType::F32)
    };
    let zeros = match zeros {
        Some(zeros) => spread(g, zeros)?,
        None => g.scalar((1 << (bits - 1)) as f32).erase(),
    };
    let (centred, scales) = (Sub.apply(g, codes, zeros)?, spread(g, scales)?);
    let w = Mul.apply(g, centred, scales)?;
    let w = reshape(g, w, &[n, padded])?;

    // The end of a short last block meets zeros, so that the weight keeps its blocks.
    let a = cast(g, a, DataType::F32)?;
    let mut a = if padded > k { pad(g, a, last, [0, padded - k], None)? } else { a };
    if accuracy_level == IN_BYTES && is_whole && groups.is_none() {
        a = RoundBlocks { block: block_size }.apply(g, a)?.erase();
    }
    let (w, bias) = (transposed(g, w)?, bias.map(|bias| shaped(g, "bias", bias.erase(), &[n])).transpose()?);
    let y = as_matrices(g, a, w, &|g, a, w| affine(g, a, w, bias))?;
    narrow(g, y)
}

/// `g_idx`, for as many columns as the blocks have.
fn groups_of_columns(g: &mut Graph, groups: Value, k: usize, padded: usize) -> Result<Value> {
    if g.info(groups)?.len() == padded {
        return reshape(g, groups, &[padded]);
    }
    let groups = shaped(g, "g_idx", groups, &[k])?;
    pad(g, groups, 0, [0, padded - k], None)
}

/// The levels of bitsandbytes' 4-bit float, in twelfths. The eight that follow are their opposites.
const FP4_TWELFTHS: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];
/// The levels of its NormalFloat.
const NF4: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// `a` times the transpose of a weight of `[N, K]`, or without `transB`, times the weight itself. Each weight is the level
/// of a 4-bit code times the `absmax` of its block, as bitsandbytes stores them.
///
/// `quant_type` is 0 for FP4 and 1 for NF4. The first code of a byte has its highest bits, and blocks run on from row to row.
#[op(domain = MICROSOFT, composite, overridable, types(T = [f32, f16, bf16]), samples = bnb4_samples)]
pub fn mat_mul_bnb4<T: Float>(
    g: &mut Graph,
    a: Value<T>,
    b: Value<u8>,
    absmax: Value<T>,
    #[attr(name = "K")] k: usize,
    #[attr(name = "N")] n: usize,
    #[attr] block_size: usize,
    #[attr] quant_type: u32,
    /// It changes nothing.
    #[attr(default = false)]
    training_mode: bool,
    #[attr(name = "transB", default = true)] trans_b: bool,
) -> Result<Value<T>> {
    let _ = training_mode;
    ensure!(block_size > 0, Attribute: "`block_size` must be positive");
    let levels = match quant_type {
        0 => table(g, &[16], |code| FP4_TWELFTHS[code % 8] / if code < 8 { 12.0 } else { -12.0 })?,
        1 => g.vector(NF4),
        _ => bail!(Attribute: "`quant_type` must be 0 for FP4 or 1 for NF4, but is {quant_type}"),
    };
    let len = count(&[n, k])?;
    let bytes = shaped(g, "b", b.erase(), &[len.div_ceil(2)])?;
    let codes = unpack(g, bytes, &[4, 0])?;
    let codes = slice(g, codes, 0, 0..len)?;
    let codes = cast(g, codes, DataType::I32)?;
    let levels = Gather { axis: 0 }.apply(g, levels.erase(), codes)?;

    let scales = shaped(g, "absmax", absmax.erase(), &[len.div_ceil(block_size)])?;
    let (levels, scales) = if k.is_multiple_of(block_size) {
        (reshape(g, levels, &[len / block_size, block_size])?, reshape(g, scales, &[len / block_size, 1])?)
    } else {
        let (rows, columns) =
            (table(g, &[n, 1], |row| (row * k) as i64)?, table(g, &[k], |column| column as i64)?);
        let (positions, block) = (Add.apply(g, rows, columns)?, g.scalar(block_size as i64));
        let blocks = Div.apply(g, positions, block)?;
        (reshape(g, levels, &[n, k])?, gather(g, scales, 0, blocks)?)
    };
    let scales = cast(g, scales, DataType::F32)?;
    let w = Mul.apply(g, levels, scales)?;
    let w = reshape(g, w, &[n, k])?;
    let w = if trans_b { transposed(g, w)? } else { w };
    let a = cast(g, a, DataType::F32)?;
    let y = as_matrices(g, a, w, &|g, a, w| affine(g, a, w, None))?;
    narrow(g, y)
}

/// `Gather` from a tensor that is quantised in blocks along `quantize_axis`.
///
/// If `data` is `u8`, its last axis packs codes of `bits` bits, lowest first, as that of `zero_points` does, and with none,
/// a zero point is half the number of codes. For any other type it is zero.
#[op(domain = MICROSOFT, composite, overridable, types(I = [i64, i32], T = [f32, f16, bf16]), samples = gather_samples)]
pub fn gather_block_quantized<I: Int, T: Float>(
    g: &mut Graph,
    #[shape(_, ..rest)] data: Value,
    indices: Value<I>,
    scales: Value<T>,
    zero_points: Option<Value>,
    #[attr(default = 4)] bits: usize,
    #[attr(default = 128)] block_size: usize,
    #[attr(default = 0)] gather_axis: i64,
    #[attr(default = 1)] quantize_axis: i64,
) -> Result<Value<T>> {
    let (rank, blocks) = (g.rank(data)?, g.shape(scales)?);
    let axis = normalize_axis(quantize_axis, rank)?;
    ensure!(block_size > 0 && blocks.len() == rank, Shape: "`scales` must have the rank of `data`, and `block_size` be positive");
    let (mut codes, mut zeros) = (data, zero_points);
    if g.dtype(data)? == DataType::U8 {
        let shifts = low_first(bits)?;
        ensure!(bits == 8 || axis == rank - 1, Attribute: "codes that are packed in bytes must be quantised along their last axis");
        codes = unpack(g, data, &shifts)?;
        zeros = Some(match zero_points {
            Some(packed) => {
                let packed = shaped(
                    g,
                    "zero_points",
                    packed,
                    &with_dim(&blocks, rank - 1, blocks[rank - 1].div_ceil(shifts.len())),
                )?;
                let zeros = unpack(g, packed, &shifts)?;
                slice(g, zeros, rank - 1, 0..blocks[rank - 1])?
            }
            None => {
                let half = g.scalar(1_u8 << (bits - 1)).erase();
                crate::compose::shape::expand(g, half, &blocks)?
            }
        });
    }
    ensure!(product(&blocks) > 0 || g.info(codes)?.is_empty(), Shape: "`scales` is empty");
    let op = DequantizeLinear { axis: axis as i64, block_size, output_dtype: DataType::F32 };
    let table = op.apply(g, codes, scales.erase(), Maybe::from(zeros))?;
    let rows = Gather { axis: gather_axis }.apply(g, table, indices.erase())?;
    cast_like(g, rows, scales)
}

fn n_bits(bits: usize, k: usize) -> MatMulNBits {
    MatMulNBits { k, n: 3, bits, block_size: 16, accuracy_level: 0, weight_prepacked: 0 }
}

fn bnb4(k: usize, quant_type: u32, trans_b: bool) -> MatMulBnb4 {
    MatMulBnb4 { k, n: 3, block_size: 4, quant_type, training_mode: false, trans_b }
}

samples! {
    n_bits_samples:
        n_bits(4, 32) => random([2, 32]).random([3, 2, 8]).random([6]).absent().absent().random([3]),
        n_bits(2, 20) => random([20]).random([3, 2, 4]).random([3, 2]).input([6_u8, 9, 3]).absent().absent();
    bnb4_samples:
        bnb4(8, 1, true) => random([2, 8]).random([12]).random([6]),
        bnb4(5, 0, false) => random([2, 3]).random([8]).random([4]);
    gather_samples:
        GatherBlockQuantized { block_size: 4, ..Default::default() }
            => input([[7_u8, 200, 31, 4], [90, 0, 255, 18]]).random([0]).random([2, 2]).absent();
}
