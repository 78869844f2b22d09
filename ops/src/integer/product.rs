//! The op that products of bytes come to.

use opweave::ir::Split;
use opweave::kernel::Byte;
use opweave::kernel::product::{GemmShape, IntGemm, IntOutput, IntRight, PackedBytes, Rescale};
use opweave::kernel::tiles::Cpu;
use opweave::prelude::*;

use super::sums::{Steps, by_column, bytes_of, check_lists, rescale};
use crate::OPWEAVE;
use crate::linear::{Operand, infer_product};
use crate::sampling::samples;

const BY_COLUMN: [&str; 4] = ["b_zero", "bias", "scales", "addends"];

/// `(a - a_zero) * (b - b_zero) + bias`, exactly, for batches of matrices that broadcast together. Unless `to` is
/// `i32`, that is multiplied by `scales` and has `addends` added; and if it is a byte, is then rounded to `grid`.
///
/// `a_zero` has one number or one for each row, and the other lists one or one for each column.
#[op(
    domain = OPWEAVE, private, types(A = [u8, i8], B = [i8, u8], Y = [i32, f32, u8, i8]),
    infer = infer, split = split, grad = none, samples = samples, same_as = super::formulas::ByteProductFormula,
)]
pub(crate) fn byte_product<A: Byte, B: Byte, Y: IntOutput>(
    #[shape(..left, _, k)] a: Strided<A>,
    #[shape(..right, k, _)] b: Strided<B>,
    #[shape(_)] a_zero: Option<In<A>>,
    #[shape(_)] b_zero: Option<In<B>>,
    #[shape(_)] bias: Option<In<i32>>,
    #[shape(_)] scales: Option<In<f32>>,
    #[shape(_)] addends: Option<In<f32>>,
    #[attr(default = DataType::I32)] to: TypeOf<Y>,
    #[attr] grid: Option<Steps>,
    #[prepare(pack, from = b, restore = unpack)] packed: Option<&PackedBytes>,
    #[per_thread] mut scratch: Scratch<f32>,
    y: Out<Y>,
    epilogue: Epilogue<Y>,
    pool: &Pool,
) -> Result<()> {
    let b = match packed {
        Some(packed) => Weights::Packed(packed),
        None => Weights::Plain(Operand::new(b)?),
    };
    let (zeros, rescale) = ([bytes_of(a_zero), bytes_of(b_zero)], rescale(bias, [scales, addends], grid));
    Batch { a: Operand::new(a)?, b, zeros, rescale, epilogue }.run(pool, y, &mut scratch);
    Ok(())
}

#[expect(clippy::large_enum_variant, reason = "there is one for each call, on the stack")]
enum Weights<'a> {
    Plain(Operand<'a>),
    Packed(&'a PackedBytes),
}

struct Batch<'a, Y> {
    a: Operand<'a>,
    b: Weights<'a>,
    zeros: [&'a [u8]; 2],
    rescale: Rescale<'a>,
    epilogue: Epilogue<'a, Y>,
}

impl<Y: IntOutput> Batch<'_, Y> {
    fn run(&self, pool: &Pool, mut y: Out<'_, Y>, scratch: &mut [f32]) {
        let (&[ref batch @ .., m, n], false) = (y.shape(), y.is_empty()) else { return };
        let Self { a, b, zeros: [a_zero, b_zero], rescale, epilogue } = self;
        let right = |index: usize| match b {
            Weights::Plain(b) => IntRight::Plain(b.byte_matrix(b.batch_offset(batch, index))),
            Weights::Packed(packed) => IntRight::Packed(packed),
        };
        // The rows of a batch that shares everything else make one tall product.
        let is_shared = a_zero.len() <= 1 && !matches!(b, Weights::Plain(b) if !b.is_one_matrix());
        if let Some(rows) = a.stacked_bytes().filter(|_| is_shared) {
            let product =
                IntGemm { a: &rows, a_zero, b: right(0), b_zero, rescale: *rescale, epilogue: *epilogue };
            return product.run(Cpu::new(pool), &mut y, n, scratch);
        }
        let multiply = |pool: &Pool, scratch: &mut [f32], index: usize, y: &mut [Y]| {
            let finish = |first, stride, rows: &mut dyn Iterator<Item = &mut [Y]>| {
                epilogue.apply_rows(index * m * n + first, stride, rows);
            };
            let rows = a.byte_matrix(a.batch_offset(batch, index));
            let epilogue = Epilogue::new(&finish);
            let product = IntGemm { a: &rows, a_zero, b: right(index), b_zero, rescale: *rescale, epilogue };
            product.run(Cpu::new(pool), y, n, scratch);
        };
        let products = y.chunks_mut(m * n).enumerate();
        if products.len() >= 4 * pool.threads() {
            let shares =
                scratch.chunks_exact_mut(GemmShape { batch: 1, m, n, k: a.dim(0) }.int_scratch_len(1));
            pool.for_each_with(shares, products, |scratch, (index, y)| {
                multiply(&Pool::serial(), scratch, index, y)
            });
        } else {
            for (index, y) in products {
                multiply(pool, scratch, index, y);
            }
        }
    }
}

fn pack<B: Byte>(_: &ByteProduct, b: Strided<B>) -> Result<Option<PackedBytes>> {
    let b = Operand::new(b)?;
    b.is_one_matrix().then(|| PackedBytes::new(Cpu::new(&Pool::serial()), b.byte_matrix(0))).transpose()
}

fn unpack<B: Byte>(_: &ByteProduct, packed: &PackedBytes, mut b: Out<B>) -> Result<()> {
    packed.unpack(&mut b, [packed.shape()[1], 1]);
    Ok(())
}

fn infer(_: &ByteProduct, infer: &mut Infer) -> Result<()> {
    let (shape, a) = (infer_product(infer)?, infer.shape("a")?);
    check_lists(infer, &["a_zero"], a[a.len() - 2])?;
    check_lists(infer, &BY_COLUMN, shape.n)?;
    infer.set_shape("scratch", [shape.int_scratch_len(1)])
}

fn split(_: &ByteProduct, infer: &Infer) -> Result<Option<Split>> {
    let (left, right) = (infer.shape("a")?.len(), infer.shape("b")?.len());
    let mut inputs = by_column(infer, &BY_COLUMN)?;
    inputs.push(("b", right - 1));
    Ok(Some(Split::Along { output_axis: left.max(right) - 1, inputs }))
}

samples! {
    samples:
        ByteProduct::default() => random([2, 3, 5]).random([5, 2]).random([1]).random([2]).absent().absent().absent(),
        ByteProduct::default() => random([3, 2]).random([2, 2, 4]).random([3]).absent().absent().absent().absent(),
        ByteProduct { to: DataType::F32, grid: None }
            => random([13, 2, 5]).random([13, 5, 2]).absent().random([1]).random([2]).random([2]).random([1]),
        ByteProduct { to: DataType::I8, grid: Some(Steps::default()) }
            => random([3, 5]).random([5, 2]).random([1]).absent().absent().input([0.25_f32, 0.125]).absent();
}
