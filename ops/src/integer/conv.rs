//! The op that convolutions of bytes with one or two spatial axes come to.

use opweave::ir::Split;
use opweave::kernel::Byte;
use opweave::kernel::product::IntOutput;
use opweave::kernel::tiles::Cpu;
use opweave::prelude::*;

use super::sums::{Steps, by_column, bytes_of, check_lists, rescale};
use crate::OPWEAVE;
use crate::conv::{Window, filter, infer_convolution};
use crate::kernels::{ByteWeights, IntConv, PackedByteFilter};
use crate::linear::Operand;

const BY_CHANNEL: [&str; 4] = ["w_zero", "bias", "scales", "addends"];

/// `ConvChannelsLast` for bytes less their zero points, whose sums are finished as those of `ByteProduct` are.
#[op(
    domain = OPWEAVE, private, types(X = [u8, i8], W = [i8, u8], Y = [i32, f32, u8, i8]),
    infer = infer, split = split, grad = none, samples = samples, same_as = super::formulas::ByteConvFormula,
)]
pub(crate) fn byte_conv<X: Byte, W: Byte, Y: IntOutput>(
    x: In<X>,
    #[shape(_, _)] w: Strided<W>,
    #[shape(1)] x_zero: Option<In<X>>,
    #[shape(_)] w_zero: Option<In<W>>,
    #[shape(_)] bias: Option<In<i32>>,
    #[shape(_)] scales: Option<In<f32>>,
    #[shape(_)] addends: Option<In<f32>>,
    #[attr] window: &Window,
    #[attr(default = 1)] groups: usize,
    #[attr(default = DataType::I32)] to: TypeOf<Y>,
    #[attr] grid: Option<Steps>,
    #[prepare(pack, from = w, restore = unpack)] packed: Option<&PackedByteFilter>,
    #[per_thread] mut scratch: Scratch<f32>,
    mut y: Out<Y>,
    epilogue: Epilogue<Y>,
    pool: &Pool,
) -> Result<()> {
    let plain;
    let weights = match packed {
        Some(packed) => ByteWeights::Packed(packed),
        None => {
            plain = Operand::new(w)?;
            ByteWeights::Plain(plain.byte_matrix(0))
        }
    };
    let conv = IntConv {
        filter: filter(window, groups, w.shape())?,
        images: window.images(x.shape(), y.shape()),
        x: bytemuck::cast_slice(&x),
        is_signed: X::DATA_TYPE == DataType::I8,
        x_zero: bytes_of(x_zero).first().copied().unwrap_or(0),
        weights,
        w_zero: bytes_of(w_zero),
        rescale: rescale(bias, [scales, addends], grid),
    };
    conv.run(Cpu::new(pool), &mut y, epilogue, &mut scratch);
    Ok(())
}

fn pack<W: Byte>(op: &ByteConv, w: Strided<W>) -> Result<Option<PackedByteFilter>> {
    let filter = filter(&op.window, op.groups, w.shape())?;
    PackedByteFilter::new(Cpu::new(&Pool::serial()), &filter, Operand::new(w)?.byte_matrix(0))
}

fn unpack<W: Byte>(_: &ByteConv, packed: &PackedByteFilter, mut w: Out<W>) -> Result<()> {
    packed.unpack(&mut w);
    Ok(())
}

fn infer(op: &ByteConv, infer: &mut Infer) -> Result<()> {
    let (filter, images) = infer_convolution(&op.window, op.groups, infer)?;
    check_lists(infer, &BY_CHANNEL, filter.groups * filter.outputs)?;
    infer.set_shape("scratch", [filter.int_scratch_len(&images, 1)])
}

fn split(op: &ByteConv, infer: &Infer) -> Result<Option<Split>> {
    let mut inputs = by_column(infer, &BY_CHANNEL)?;
    inputs.push(("w", 0));
    let output_axis = infer.shape("x")?.len() - 1;
    Ok((op.groups == 1).then_some(Split::Along { output_axis, inputs }))
}

fn samples() -> Result<Vec<Sample>> {
    let conv = |window, groups, to| Sample::new(ByteConv { window, groups, to, grid: None });
    let exact = |sample: Sample| sample.absent().absent().absent();
    Ok(vec![
        exact(
            conv(Window::square(2, 3, 1, 1)?, 1, DataType::I32)
                .random([2, 3, 4, 2])
                .random([3, 18])
                .random([1])
                .random([3]),
        ),
        exact(
            conv(Window::square(2, 2, 2, 1)?, 2, DataType::I32)
                .random([1, 3, 4, 4])
                .random([6, 8])
                .random([1])
                .random([6]),
        ),
        exact(
            conv(Window::square(2, 1, 1, 0)?, 1, DataType::I32)
                .random([1, 4, 3, 4])
                .random([3, 4])
                .absent()
                .absent(),
        ),
        conv(Window::square(1, 3, 1, 1)?, 3, DataType::F32)
            .random([2, 5, 3])
            .random([3, 3])
            .random([1])
            .random([3])
            .random([3])
            .random([3])
            .random([1]),
    ])
}
