//! The op that convolutions of `f32` with one or two spatial axes come to.

use opweave::ir::Split;
use opweave::kernel::product::MatrixElement;
use opweave::kernel::tiles::Cpu;
use opweave::prelude::*;

use super::Window;
use super::gradient::gradient;
use crate::OPWEAVE;
use crate::compose::layers::multiply_adds;
use crate::kernels::{Conv, Filter, Images, PackedFilter, Weights};
use crate::linear::{Operand, with_epilogue};

/// Convolves `[batch, ..pixels, channels]` and adds a bias. `w` has a row for each output channel, which
/// holds all the taps of each of its group's input channels in turn.
#[op(
    domain = OPWEAVE, private, types(W = [f32, f16, bf16]),
    infer = infer, grad = gradient, split = split, samples = samples,
    checks_first, same_as = crate::formulas::ConvFormula,
)]
pub(crate) fn conv_channels_last<W: MatrixElement>(
    x: In<f32>,
    #[shape(outputs, _)] w: Strided<W>,
    #[shape(outputs)] bias: Option<In<f32>>,
    /// A shift, a factor and another shift for each output channel, which follow the bias.
    #[shape(3, outputs)]
    affine: Option<In<f32>>,
    /// The least result and the greatest. They cannot be given with `affine`.
    #[shape(2)]
    limits: Option<In<f32>>,
    #[attr] window: &Window,
    #[attr(default = 1)] groups: usize,
    /// Whether `w` changes between runs, as in training, so that each run may set memory aside to transform it.
    #[attr(default = false)]
    variable: bool,
    #[prepare(pack, from = w, restore = unpack)] packed: Option<&PackedFilter>,
    #[per_thread] mut scratch: Scratch<f32>,
    mut transformed: Scratch<f32>,
    mut y: Out<f32>,
    epilogue: Epilogue<f32>,
    pool: &Pool,
) -> Result<()> {
    let (filter, images) = (filter(window, groups, w.shape())?, window.images(x.shape(), y.shape()));
    let plain;
    let weights = match packed {
        Some(packed) => Weights::Packed(packed),
        None => {
            plain = Operand::new(w)?;
            Weights::Plain(plain.matrix())
        }
    };
    let limits = limits.map(|limits| [limits[0], limits[1]]);
    with_epilogue(affine.as_deref(), epilogue, |epilogue| {
        let conv = Conv { filter, images, x: &x, weights, bias: bias.as_deref(), limits, epilogue };
        conv.run_transforming(Cpu::new(pool), &mut y, &mut scratch, &mut transformed);
    });
    Ok(())
}

/// The filter whose weights are a matrix of this shape.
pub(crate) fn filter(window: &Window, groups: usize, weights: &[usize]) -> Result<Filter> {
    let (Some(planar), &[outputs, row]) = (window.planar(), weights) else {
        bail!(Shape: "the window must have one or two axes, and the weights two");
    };
    let fits = groups > 0 && outputs.min(row) > 0 && outputs % groups == 0 && row % window.taps() == 0;
    ensure!(fits, Shape: "the weights {weights:?} do not fit {groups} groups and {} taps", window.taps());
    Ok(Filter { window: planar, groups, inputs: row / window.taps(), outputs: outputs / groups })
}

fn pack<W: Float>(op: &ConvChannelsLast, w: Strided<W>) -> Result<Option<PackedFilter>> {
    let filter = filter(&op.window, op.groups, w.shape())?;
    PackedFilter::new(Cpu::new(&Pool::serial()), &filter, Operand::new(w)?.matrix()).map(Some)
}

fn unpack<W: MatrixElement>(_: &ConvChannelsLast, packed: &PackedFilter, mut w: Out<W>) -> Result<()> {
    packed.unpack(&mut w)
}

/// Sets the shape of `y` and the cost, from the inputs `x` and `w`.
pub(crate) fn infer_convolution(
    window: &Window,
    groups: usize,
    infer: &mut Infer,
) -> Result<(Filter, Images)> {
    let (x, w) = (infer.shape("x")?, infer.shape("w")?);
    let (filter, mut y) = (filter(window, groups, w)?, window.slide(x)?);
    let (given, wanted) = (y.pop().unwrap_or(0), filter.groups * filter.inputs);
    ensure!(given == wanted, Shape: "the input has {given} channels, but the weights are for {wanted}");
    infer.set_flops(multiply_adds(y.iter().chain(w)));
    y.push(w[0]);
    TensorInfo::new(DataType::F32, &*y).bytes()?;
    let images = window.images(x, &y);
    infer.set_shape("y", y)?;
    Ok((filter, images))
}

fn infer(op: &ConvChannelsLast, infer: &mut Infer) -> Result<()> {
    let (filter, images) = infer_convolution(&op.window, op.groups, infer)?;
    ensure!(infer.optional("affine")?.and(infer.optional("limits")?).is_none(), Graph: "it has both affine steps and limits");
    infer.set_shape("scratch", [filter.scratch_len(&images, 1)])?;
    infer.set_shape("transformed", [if op.variable { filter.transformed_len(&images) } else { 0 }])
}

fn split(op: &ConvChannelsLast, infer: &Infer) -> Result<Option<Split>> {
    let output_axis = infer.shape("x")?.len() - 1;
    Ok((op.groups == 1)
        .then(|| Split::Along { output_axis, inputs: vec![("w", 0), ("bias", 0), ("affine", 1)] }))
}

fn samples() -> Result<Vec<Sample>> {
    let conv = |window, groups| Sample::new(ConvChannelsLast { window, groups, variable: true });
    Ok(vec![
        conv(Window::square(2, 3, 1, 1)?, 1)
            .random([2, 3, 4, 2])
            .random([3, 18])
            .random([3])
            .absent()
            .absent(),
        conv(Window::square(2, 2, 2, 1)?, 2).random([1, 3, 4, 4]).random([6, 8]).absent().absent().absent(),
        conv(Window::square(1, 3, 1, 0)?, 3).random([2, 5, 3]).random([3, 3]).random([3]).absent().absent(),
        conv(Window::square(1, 2, 1, 1)?, 2).random([1, 3, 4]).random([6, 4]).absent().absent().absent(),
        conv(Window::square(2, 1, 2, 0)?, 1).random([1, 4, 3, 2]).random([3, 2]).absent().absent().absent(),
    ])
}
