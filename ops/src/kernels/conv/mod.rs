//! Convolution of channels-last images in `f32`: the choice of a method, and the weights it needs.

mod depthwise;
mod gradient;
mod implicit;
mod screen;
#[cfg(test)]
mod tests;
mod transforms;
mod winograd;

use opweave::Result;
use opweave::kernel::product::{Matrix, PackedB};
use opweave::kernel::tiles::{Buffer, Cpu, scratch_for, shares};
use opweave::kernel::{Epilogue, Prepared};

use super::window::{Images, Window};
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
        if self.is_depthwise() {
            return scratch_for(1, depthwise::weights_len(self));
        }
        let winograd = Winograd::suiting(self).map_or(0, |method| method.scratch_len(images, threads));
        implicit::product_shape(self, images).scratch_len(threads).max(winograd)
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
    Depthwise(Buffer),
    Winograd(Winograd, Buffer),
}

impl PackedFilter {
    /// `weights` has the shape [`Filter::weights_shape`].
    pub(crate) fn new(cpu: Cpu<'_>, filter: &Filter, weights: Matrix<'_>) -> Result<Self> {
        filter.check(weights);
        let method = if filter.is_depthwise() {
            let mut buffer = Buffer::zeroed(&[depthwise::weights_len(filter), size_of::<f32>()])?;
            depthwise::arrange(cpu, weights, buffer.as_mut_slice());
            Method::Depthwise(buffer)
        } else if let Some(method) = Winograd::suiting(filter)
            && screen::admits(cpu.backend, weights)
        {
            Method::Winograd(method, method.pack(cpu, weights)?)
        } else {
            Method::Product(implicit::pack(cpu, filter, weights)?)
        };
        Ok(Self { filter: *filter, method })
    }
}

impl Prepared for PackedFilter {
    fn bytes(&self) -> usize {
        match &self.method {
            Method::Product(groups) => groups.iter().map(PackedB::bytes).sum(),
            Method::Depthwise(buffer) | Method::Winograd(_, buffer) => buffer.bytes(),
        }
    }
}

/// `y = epilogue(x ⋆ weights + bias)`, where `x` and `y` are `[image, row, column, channel]`.
#[derive(Clone, Copy)]
pub(crate) struct Conv<'a> {
    pub(crate) filter: Filter,
    pub(crate) images: Images,
    pub(crate) x: &'a [f32],
    /// Of the shape [`Filter::weights_shape`].
    pub(crate) weights: Matrix<'a>,
    /// The same weights. Without this they are packed a block at a time, on every run.
    pub(crate) packed: Option<&'a PackedFilter>,
    /// One value for each output channel.
    pub(crate) bias: Option<&'a [f32]>,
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

    /// As [`run`](Self::run), but plain weights are first transformed into `spare`, unless that is empty.
    /// It is sized by [`Filter::transformed_len`].
    pub(crate) fn run_transforming(
        &self,
        cpu: Cpu<'_>,
        y: &mut [f32],
        scratch: &mut [f32],
        spare: &mut [f32],
    ) {
        self.filter.check(self.weights);
        if let Some(method) = Winograd::suiting(&self.filter)
            && self.packed.is_none()
            && !spare.is_empty()
            && screen::admits(cpu.backend, self.weights)
        {
            let transformed = shares(spare, method.packed_len()).next().unwrap_or_default();
            method.pack_into(cpu, self.weights, transformed);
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
        filter.check(self.weights);
        match self.packed {
            Some(packed) => {
                assert_eq!(packed.filter, *filter, "the weights must fit the filter");
                match &packed.method {
                    Method::Product(groups) => {
                        implicit::run(cpu, self, &implicit::Groups(groups), y, scratch)
                    }
                    Method::Depthwise(weights) => depthwise::run(cpu, self, weights.as_slice(), y),
                    Method::Winograd(method, weights) => {
                        method.run(cpu, self, weights.as_slice(), y, scratch)
                    }
                }
            }
            None if filter.is_depthwise() => {
                let arranged = shares(scratch, depthwise::weights_len(filter)).next().unwrap_or_default();
                depthwise::arrange(cpu, self.weights, arranged);
                depthwise::run(cpu, self, arranged, y);
            }
            None => {
                implicit::run(cpu, self, &implicit::TapMajor { filter, weights: self.weights }, y, scratch)
            }
        }
    }
}
