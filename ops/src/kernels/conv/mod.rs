//! Convolution of channels-last images in `f32`: the choice of a method, and the weights it needs.

mod bytes;
mod depthwise;
mod gradient;
mod implicit;
mod screen;
mod square;
#[cfg(test)]
mod tests;
mod transforms;
mod winograd;

use opweave::Result;
use opweave::kernel::product::{Matrix, MatrixElement, PackedB};
use opweave::kernel::tiles::{Buffer, Cpu, Tile, scratch_for, shares};
use opweave::kernel::{Epilogue, Prepared};
use opweave::tensor::try_with_capacity;

use super::window::{Images, Window};
pub(crate) use bytes::{ByteWeights, IntConv, PackedByteFilter};
use depthwise::Depthwise;
use winograd::Winograd;

/// All that is known of a convolution before the size of its images is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Filter {
    pub(crate) window: Window,
    pub(crate) groups: usize,
    /// Input channels of each group.
    pub(crate) inputs: usize,
    /// Output channels of each group.
    pub(crate) outputs: usize,
}

impl Filter {
    /// The shape of the weights, in the order `[output, input, row, column]`, taken as a matrix.
    pub(crate) fn weights_shape(&self) -> [usize; 2] {
        [self.groups * self.outputs, self.inputs * self.window.taps()]
    }

    /// The scratch that [`Conv::run`] needs, with weights that are packed or not.
    pub(crate) fn scratch_len(&self, images: &Images, threads: usize) -> usize {
        let arranged = scratch_for(1, depthwise::weights_len(self));
        if self.is_depthwise() {
            return arranged;
        }
        let winograd = Winograd::suiting(self).map_or(0, |method| method.scratch_len(images, threads));
        implicit::product_shape(self, images).scratch_len(threads).max(winograd).max(arranged)
    }

    /// The memory that [`Conv::run_transforming`] needs; none if the transform would not repay its cost.
    pub(crate) fn transformed_len(&self, images: &Images) -> usize {
        const LEAST_PIXELS: usize = 256;
        let method = Winograd::suiting(self).filter(|_| images.output_pixels() >= LEAST_PIXELS);
        method.map_or(0, |method| scratch_for(1, method.packed_len()))
    }

    /// A vast window goes to the product, which sums its taps in blocks.
    fn is_depthwise(&self) -> bool {
        self.inputs == 1 && self.outputs == 1 && !self.window.is_vast()
    }

    /// Whether each window is one pixel, and they are all the pixels in order.
    fn is_pointwise(&self, images: &Images) -> bool {
        (self.window.size, self.window.strides, images.pads, images.input)
            == ([1, 1], [1, 1], [0, 0], images.output)
    }

    fn check(&self, weights: Matrix<'_>) {
        assert_eq!(weights.shape(), self.weights_shape(), "the weights must fit the filter");
    }
}

/// Weights rearranged once for the fastest method that suits their filter.
///
/// Those of a dense 3×3 filter are transformed, which makes them up to four times larger.
pub(crate) struct PackedFilter {
    filter: Filter,
    method: Method,
}

enum Method {
    /// A matrix for each group.
    Product(Vec<PackedB>),
    Depthwise(Depthwise, Buffer),
    /// The transformed weights, and the plain ones, which the patches that it cannot take need.
    Winograd(Winograd, [Buffer; 2]),
}

impl PackedFilter {
    /// `weights` has the shape [`Filter::weights_shape`].
    pub(crate) fn new(cpu: Cpu<'_>, filter: &Filter, weights: Matrix<'_>) -> Result<Self> {
        filter.check(weights);
        let method = if let Some(method) = Depthwise::suiting(filter, cpu.backend) {
            let mut buffer = Buffer::zeroed(&[depthwise::weights_len(filter), size_of::<f32>()])?;
            method.arrange(cpu.backend, weights, buffer.as_mut_slice());
            Method::Depthwise(method, buffer)
        } else if let Some(method) = Winograd::suiting(filter)
            && screen::admits(cpu.backend, weights)
        {
            Method::transformed(method, cpu, weights)?
        } else {
            Method::Product(implicit::pack(cpu, filter, weights)?)
        };
        Ok(Self { filter: *filter, method })
    }

    /// Writes the weights back, row after row.
    pub(crate) fn unpack<W: MatrixElement>(&self, to: &mut [W]) -> Result<()> {
        let Filter { window, inputs, outputs, .. } = self.filter;
        let (taps, row) = (window.taps(), self.filter.weights_shape()[1]);
        match &self.method {
            _ if to.is_empty() => {}
            Method::Winograd(_, [_, plain]) => {
                for (to, &weight) in to.iter_mut().zip(plain.as_slice::<f32>()) {
                    *to = W::narrow(weight);
                }
            }
            Method::Depthwise(method, arranged) => {
                for (at, to) in to.iter_mut().enumerate() {
                    *to = W::narrow(arranged.as_slice::<f32>()[method.position(&self.filter, at)]);
                }
            }
            Method::Product(packed) => {
                let mut by_tap = try_with_capacity(row)?;
                for (packed, to) in packed.iter().zip(to.chunks_mut(outputs * row)) {
                    packed.unpack(to, [1, row]);
                    for weights in to.chunks_mut(row) {
                        by_tap.clear();
                        by_tap.extend_from_slice(weights);
                        for (at, weight) in weights.iter_mut().enumerate() {
                            *weight = by_tap[at % taps * inputs + at / taps];
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

impl Method {
    fn transformed(method: Winograd, cpu: Cpu<'_>, weights: Matrix<'_>) -> Result<Self> {
        let mut plain = Buffer::zeroed(&[weights.rows(), weights.cols(), size_of::<f32>()])?;
        weights.copy_to(cpu.backend, Tile::new(plain.as_mut_slice(), weights.shape(), weights.cols()));
        Ok(Self::Winograd(method, [method.pack(cpu, weights)?, plain]))
    }
}

impl Prepared for PackedFilter {
    fn bytes(&self) -> usize {
        match &self.method {
            Method::Product(groups) => groups.iter().map(PackedB::bytes).sum(),
            Method::Depthwise(_, buffer) => buffer.bytes(),
            Method::Winograd(_, buffers) => buffers.iter().map(Buffer::bytes).sum(),
        }
    }
}

/// The weights of a [`Conv`].
#[derive(Clone, Copy)]
pub(crate) enum Weights<'a> {
    /// Of the shape [`Filter::weights_shape`]. They are packed a block at a time, on every run.
    Plain(Matrix<'a>),
    Packed(&'a PackedFilter),
}

/// `y = epilogue(limits(x ⋆ weights + bias))`, where `x` and `y` are `[image, row, column, channel]`.
#[derive(Clone, Copy)]
pub(crate) struct Conv<'a> {
    pub(crate) filter: Filter,
    pub(crate) images: Images,
    pub(crate) x: &'a [f32],
    pub(crate) weights: Weights<'a>,
    /// One value for each output channel.
    pub(crate) bias: Option<&'a [f32]>,
    /// The least result and the greatest.
    pub(crate) limits: Option<[f32; 2]>,
    pub(crate) epilogue: Epilogue<'a, f32>,
}

impl Conv<'_> {
    /// The channels at a position of the padded input, unless that is in the padding.
    #[inline(always)]
    fn pixel(&self, image: usize, row: usize, col: usize) -> Option<&[f32]> {
        let Images { input: [height, width], pads, .. } = self.images;
        let row = row.checked_sub(pads[0]).filter(|&row| row < height)?;
        let col = col.checked_sub(pads[1]).filter(|&col| col < width)?;
        let channels = self.filter.groups * self.filter.inputs;
        Some(&self.x[((image * height + row) * width + col) * channels..][..channels])
    }

    /// The weights as they were, which Winograd's method keeps.
    fn plain(&self) -> Matrix<'_> {
        match self.weights {
            Weights::Plain(plain) => plain,
            Weights::Packed(PackedFilter { filter, method: Method::Winograd(_, [_, plain]) }) => {
                Matrix::row_major(plain.as_slice::<f32>(), filter.weights_shape())
            }
            Weights::Packed(_) => unreachable!("only Winograd's method asks for the plain weights"),
        }
    }

    /// As [`run`](Self::run), but plain weights are first transformed into `spare`, unless that is empty.
    /// It is sized by [`Filter::transformed_len`].
    pub(crate) fn run_transforming(
        &self,
        cpu: Cpu<'_>,
        y: &mut [f32],
        scratch: &mut [f32],
        spare: &mut [f32],
    ) {
        if let Some(method) = Winograd::suiting(&self.filter)
            && let Weights::Plain(weights) = self.weights
            && !spare.is_empty()
            && screen::admits(cpu.backend, weights)
        {
            self.filter.check(weights);
            let transformed = shares(spare, method.packed_len()).next().unwrap_or_default();
            method.pack_into(cpu, weights, transformed);
            method.run(cpu, self, transformed, y, scratch);
        } else {
            self.run(cpu, y, scratch);
        }
    }

    /// `scratch` is sized by [`Filter::scratch_len`].
    pub(crate) fn run(&self, cpu: Cpu<'_>, y: &mut [f32], scratch: &mut [f32]) {
        let Self { filter, images, .. } = self;
        assert_eq!(self.x.len(), images.input_pixels() * filter.groups * filter.inputs);
        assert_eq!(y.len(), images.output_pixels() * filter.groups * filter.outputs);
        if y.is_empty() {
            return;
        }
        match self.weights {
            Weights::Packed(packed) => {
                assert_eq!(packed.filter, *filter, "the weights must fit the filter");
                match &packed.method {
                    Method::Product(groups) => {
                        implicit::run(cpu, self, &implicit::Groups(groups), y, scratch)
                    }
                    Method::Depthwise(method, weights) => method.run(cpu, self, weights.as_slice(), y),
                    Method::Winograd(method, [weights, _]) => {
                        method.run(cpu, self, weights.as_slice(), y, scratch)
                    }
                }
            }
            Weights::Plain(weights) => {
                filter.check(weights);
                let Some(method) = Depthwise::suiting(filter, cpu.backend) else {
                    return implicit::run(cpu, self, &implicit::TapMajor { filter, weights }, y, scratch);
                };
                let arranged = shares(scratch, depthwise::weights_len(filter)).next().unwrap_or_default();
                method.arrange(cpu.backend, weights, arranged);
                method.run(cpu, self, arranged, y);
            }
        }
    }
}
