//! The op that exact products of bytes come to.

use opweave::ir::Split;
use opweave::kernel::Byte;
use opweave::kernel::product::{ByteMatrix, GemmShape, IntGemm, IntRight, PackedBytes};
use opweave::kernel::tiles::Cpu;
use opweave::prelude::*;

use super::kernel::infer_product;
use super::plain::matrix_index;
use crate::OPWEAVE;
use crate::sampling::samples;

/// `(a - a_zero) * (b - b_zero)`, for batches of matrices that broadcast together. There is one zero
/// point, or one for each row of `a` and each column of `b`.
#[op(
    domain = OPWEAVE, private, types(A = [u8, i8], B = [i8, u8]),
    infer = infer, split = split, grad = none, samples = samples,
)]
pub(crate) fn byte_product<A: Byte, B: Byte>(
    #[shape(..left, m, k)] a: In<A>,
    #[shape(..right, k, n)] b: In<B>,
    #[shape(_)] a_zero: Option<In<A>>,
    #[shape(_)] b_zero: Option<In<B>>,
    #[dim] m: usize,
    #[dim] k: usize,
    #[dim] n: usize,
    #[dim] right: usize,
    #[prepare(pack, from = b)] packed: Option<&PackedBytes>,
    #[per_thread] mut scratch: Scratch<f32>,
    mut y: Out<i32>,
    epilogue: Epilogue<i32>,
    pool: &Pool,
) {
    if y.is_empty() {
        return;
    }
    let a_zero: &[u8] = bytemuck::cast_slice(a_zero.as_deref().unwrap_or_default());
    let b_zero = bytemuck::cast_slice(b_zero.as_deref().unwrap_or_default());
    // The rows of a batch that shares everything else make one tall product.
    let (shape, m) = (y.shape(), if right == 1 && a_zero.len() <= 1 { y.len() / n } else { m });
    for (index, y) in y.chunks_mut(m * n).enumerate() {
        let a = ByteMatrix::row_major(&a[matrix_index(a.shape(), shape, index) * m * k..], [m, k]);
        let plain = || {
            IntRight::Plain(ByteMatrix::row_major(
                &b[matrix_index(b.shape(), shape, index) * k * n..],
                [k, n],
            ))
        };
        let finish = |first, stride, rows: &mut dyn Iterator<Item = &mut [i32]>| {
            epilogue.apply_rows(index * m * n + first, stride, rows);
        };
        let b = packed.map_or_else(plain, IntRight::Packed);
        let epilogue = Epilogue::new(&finish);
        IntGemm { a, a_zero, b, b_zero, epilogue }.run(Cpu::new(pool), y, n, &mut scratch);
    }
}

fn pack<B: Byte>(_: &ByteProduct, b: Strided<B>) -> Result<Option<PackedBytes>> {
    let (&[ref batch @ .., k, n], &[.., down, across]) = (b.shape(), b.layout().strides()) else {
        return Ok(None);
    };
    if b.layout().is_empty() || down.min(across) < 0 || batch.iter().any(|&dim| dim != 1) {
        return Ok(None);
    }
    let strides = [down, across].map(isize::unsigned_abs);
    let b = ByteMatrix { strides, ..ByteMatrix::row_major(&b.storage()[b.layout().offset()..], [k, n]) };
    PackedBytes::new(Cpu::new(&Pool::serial()), b).map(Some)
}

fn infer(_: &ByteProduct, infer: &mut Infer) -> Result<()> {
    let (shape, a) = (infer_product(infer)?, infer.shape("a")?);
    let rows = a[a.len() - 2];
    for (name, most) in [("a_zero", rows), ("b_zero", shape.n)] {
        let given = infer.optional(name)?.map_or(1, TensorInfo::len);
        ensure!(given == 1 || given == most, Shape: "`{name}` has {given} values, but must have 1 or {most}");
    }
    let [stacked, apart] = [shape.m, rows].map(|m| IntGemm::scratch_len(GemmShape { m, ..shape }, 1));
    infer.set_shape("scratch", [stacked.max(apart)])
}

fn split(_: &ByteProduct, infer: &Infer) -> Result<Option<Split>> {
    let (left, right) = (infer.shape("a")?.len(), infer.shape("b")?.len());
    let per_column = infer.optional("b_zero")?.is_some_and(|zeros| zeros.len() > 1);
    let inputs = [("b", right - 1)].into_iter().chain(per_column.then_some(("b_zero", 0))).collect();
    Ok(Some(Split::Along { output_axis: left.max(right) - 1, inputs }))
}

samples! {
    samples:
        ByteProduct => random([2, 3, 5]).random([5, 2]).random([1]).random([2]),
        ByteProduct => random([3, 2]).random([2, 2, 4]).random([3]).absent();
}
