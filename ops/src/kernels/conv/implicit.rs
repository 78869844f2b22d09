//! Any convolution as a matrix product whose left operand, a row for each window, exists only a
//! block at a time. The inner axis runs over taps and, within each, over input channels.

use std::ops::Range;

use opweave::Result;
use opweave::kernel::Backend;
use opweave::kernel::product::{
    Arrangement, Gemm, GemmShape, Left, Matrices, Matrix, PackedB, Panels, Right, Upcoming, pack_rows,
};
use opweave::kernel::tiles::{Cpu, Rect, Tile, image_rows};

use super::{Conv, Filter};
use crate::kernels::window::{Axis, Images};

pub(super) fn product_shape(filter: &Filter, images: &Images) -> GemmShape {
    GemmShape {
        batch: filter.groups,
        m: images.output_pixels(),
        n: filter.outputs,
        k: filter.weights_shape()[1],
    }
}

pub(super) fn pack(cpu: Cpu<'_>, filter: &Filter, weights: Matrix<'_>) -> Result<Vec<PackedB>> {
    (0..filter.groups).map(|group| PackedB::of(cpu, &TapMajor { filter, weights }, group)).collect()
}

/// The packed weights of each group, as a right operand.
pub(super) struct Groups<'a>(pub(super) &'a [PackedB]);

impl Right for Groups<'_> {
    fn shape(&self) -> [usize; 2] {
        self.0[0].shape()
    }

    fn pack(&self, backend: Backend, rect: Rect, to: &mut [f32]) {
        self.0[rect.matrix].pack(backend, rect, to);
    }

    fn packed(&self, backend: Backend, group: usize) -> Option<Panels<'_>> {
        self.0[group].packed(backend, 0)
    }
}

pub(super) fn run(cpu: Cpu<'_>, conv: &Conv<'_>, right: &dyn Right, y: &mut [f32], scratch: &mut [f32]) {
    let Conv { filter, images, bias, limits, epilogue, .. } = *conv;
    let shape = product_shape(&filter, &images);
    let mut run = |left: &dyn Left| {
        let product = Gemm {
            batch: shape.batch,
            arrangement: Arrangement::Abreast,
            bias,
            limits,
            epilogue,
            ..Gemm::new(left, right)
        };
        product.run(cpu, y, filter.groups * filter.outputs, scratch);
    };
    if filter.is_pointwise(&images) {
        let pixels = Matrix::new(conv.x, [shape.m, shape.k], [filter.groups * filter.inputs, 1]);
        run(&Matrices::new(pixels, &|group| group * filter.inputs));
    } else {
        run(&Windows { filter: &filter, images: &images, x: conv.x });
    }
}

/// The part of `range` that is in `bounds`.
fn overlap(range: Range<usize>, bounds: &Range<usize>) -> Range<usize> {
    range.start.clamp(bounds.start, bounds.end)..range.end.clamp(bounds.start, bounds.end)
}

/// The units of length `unit` that `range` touches.
fn touched(range: &Range<usize>, unit: usize) -> Range<usize> {
    if range.is_empty() { 0..0 } else { range.start / unit..range.end.div_ceil(unit) }
}

/// Weights in their usual order, as a right operand.
pub(super) struct TapMajor<'a> {
    pub(super) filter: &'a Filter,
    pub(super) weights: Matrix<'a>,
}

impl Right for TapMajor<'_> {
    fn shape(&self) -> [usize; 2] {
        [self.weights.cols(), self.filter.outputs]
    }

    fn upcoming(&self, Rect { matrix, rows, cols }: Rect) -> Upcoming<'_> {
        if self.filter.window.taps() > 1 {
            return Upcoming::default();
        }
        let first = matrix * self.filter.outputs;
        self.weights.block(first + cols.start..first + cols.end, rows).upcoming()
    }

    fn pack(&self, backend: Backend, Rect { matrix, rows, cols }: Rect, to: &mut [f32]) {
        let (inputs, taps, width) = (self.filter.inputs, self.filter.window.taps(), backend.panel_width());
        let [per_output, per_weight] = self.weights.strides();
        // A panel at a time, so that its weights stay in cache from one tap to the next.
        for col in (0..cols.len()).step_by(width) {
            let (output, outputs) =
                (matrix * self.filter.outputs + cols.start + col, width.min(cols.len() - col));
            for tap in touched(&rows, inputs) {
                let part = overlap(tap * inputs..(tap + 1) * inputs, &rows);
                let first = output * per_output + (part.start % inputs * taps + tap) * per_weight;
                let weights =
                    self.weights.view(first, [part.len(), outputs], [taps * per_weight, per_output]);
                pack_rows(backend, weights, part.start - rows.start, rows.len(), &mut to[col * rows.len()..]);
            }
        }
    }
}

/// The windows of the input: a matrix for each group, with a row for each output pixel.
pub(super) struct Windows<'a> {
    pub(super) filter: &'a Filter,
    pub(super) images: &'a Images,
    pub(super) x: &'a [f32],
}

impl Left for Windows<'_> {
    fn shape(&self) -> [usize; 2] {
        [self.images.output_pixels(), self.filter.weights_shape()[1]]
    }

    fn copies(&self) -> bool {
        true
    }

    fn read<'s>(&'s self, backend: Backend, block: Rect, spare: &'s mut [f32]) -> Matrix<'s> {
        let shape = [block.rows.len(), block.cols.len()];
        self.copy(backend, block, Tile::new(spare, shape, shape[1]));
        Matrix::row_major(spare, shape)
    }
}

impl Windows<'_> {
    /// Copies a block into a tile of its shape.
    pub(super) fn copy(&self, backend: Backend, block: Rect, mut all: Tile<'_>) {
        let Self { filter, images, x } = *self;
        let [down, across] = Axis::both(&filter.window, images);
        let (inputs, channels, depth) = (filter.inputs, filter.groups * filter.inputs, &block.cols);
        // Where the taps of a row lie next to each other in the input, they are copied as one.
        let joined = if filter.groups == 1 && across.dilation == 1 { across.size } else { 1 };
        let mut done = 0;
        for (image, row, cols) in image_rows(images.output, block.rows.clone()) {
            let row_taps = down.inside(row);
            for (cols, col_taps) in across.runs(cols) {
                let mut windows = all.block(done..done + cols.len(), 0..depth.len());
                done += cols.len();
                if row_taps.len() < down.size || col_taps.len() < across.size {
                    windows.rows().for_each(|window| window.fill(0.0));
                }
                for row_tap in overlap(touched(depth, across.size * inputs), &row_taps) {
                    let line = (image * down.input + down.source(row, row_tap)) * across.input;
                    let position = |col_tap: usize| (row_tap * across.size + col_tap) * inputs;
                    for col_tap in col_taps.clone().step_by(joined) {
                        let part =
                            overlap(position(col_tap)..position(col_taps.end.min(col_tap + joined)), depth);
                        if part.is_empty() {
                            continue;
                        }
                        let pixel = line + across.source(cols.start, col_tap);
                        let first = pixel * channels + block.matrix * inputs + part.start - position(col_tap);
                        let step = across.stride.saturating_mul(channels);
                        let to =
                            windows.block(0..cols.len(), part.start - depth.start..part.end - depth.start);
                        Matrix::new(&x[first..], to.shape(), [step, 1]).copy_to(backend, to);
                    }
                }
            }
        }
    }
}
