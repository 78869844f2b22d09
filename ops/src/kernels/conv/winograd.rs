//! Dense 3×3 convolution with fewer multiplications, by Winograd's method.
//!
//! The output is cut into square patches. The input under each is transformed to a square of points,
//! each point is a matrix product over the channels, and the products are transformed back.
//! [`screen`] says which weights the method can take, and which patches have to be computed again without it.

use std::ops::Range;

use opweave::Result;
use opweave::kernel::product::{Addend, Matrix, Panels, TILE_ROWS, WIDEST_PANEL, multiply};
use opweave::kernel::tiles::{
    Buffer, Cpu, LINE, Parts, PatchRow, PatchTiling, Tile, image_rows, scratch_for, shares, steps,
};
use opweave::kernel::{Backend, MAX_LANES, Simd, dispatch};

use super::transforms::{FourPoints, Points, SixPoints, both_axes};
use super::{Conv, Filter, screen};
use crate::kernels::window::{Images, Window};

/// Output channels in a task.
const BAND: usize = WIDEST_PANEL;
/// The most pairs of an input and an output channel for each size of patch. Many channels come with
/// small images, where reading the larger weights would cost more than the multiplications saved.
const MOST_PAIRS_FOR_SIX: usize = 192 * 192;
const MOST_PAIRS_FOR_FOUR: usize = 512 * 512;
/// Weights of no more elements than this are cheap to read again for every few patches.
const SMALL_WEIGHTS: usize = 256 * 1024;
/// The most transformed inputs that a thread holds.
const MOST_POINTS: usize = 256 * 1024;
/// The most patches in a task.
const MOST_PATCHES: usize = 9 * TILE_ROWS;

/// The method, for a filter that it suits.
#[derive(Clone, Copy)]
pub(super) struct Winograd {
    /// The side of a square of points: 4 or 6.
    side: usize,
    inputs: usize,
    outputs: usize,
}

impl Winograd {
    pub(super) fn suiting(&Filter { window, groups, inputs, outputs }: &Filter) -> Option<Self> {
        let dense = window == Window { size: [3, 3], strides: [1, 1], dilations: [1, 1] } && groups == 1;
        let whole_vectors = inputs % MAX_LANES == 0 && outputs % MAX_LANES == 0;
        let side = match inputs.saturating_mul(outputs) {
            0 => return None,
            pairs if pairs <= MOST_PAIRS_FOR_SIX => 6,
            pairs if pairs <= MOST_PAIRS_FOR_FOUR => 4,
            _ => return None,
        };
        (dense && whole_vectors).then_some(Self { side, inputs, outputs })
    }

    #[cfg(test)]
    pub(super) fn with_small_patches(self) -> Self {
        Self { side: 4, ..self }
    }

    pub(super) fn scratch_len(&self, images: &Images, threads: usize) -> usize {
        scratch_for(threads, self.spare(self.most_patches().min(self.patches(images))))
    }

    /// Transforms the weights to `[band, point, panel, input, output]`. The gain of each input follows them.
    pub(super) fn pack(&self, cpu: Cpu<'_>, weights: Matrix<'_>) -> Result<Buffer> {
        let mut buffer = Buffer::zeroed(&[self.packed_len(), size_of::<f32>()])?;
        self.pack_into(cpu, weights, buffer.as_mut_slice());
        Ok(buffer)
    }

    pub(super) fn packed_len(&self) -> usize {
        self.transformed_len() + self.inputs
    }

    fn transformed_len(&self) -> usize {
        self.outputs.div_ceil(BAND) * self.points() * self.weights_stride()
    }

    pub(super) fn pack_into(&self, cpu: Cpu<'_>, weights: Matrix<'_>, to: &mut [f32]) {
        let (to, gains) = to.split_at_mut(self.transformed_len());
        screen::measure_gains(cpu.backend, weights, &mut gains[..self.inputs]);
        let bands = steps(0..self.outputs, BAND).zip(to.chunks_mut(self.points() * self.weights_stride()));
        cpu.pool.for_each(bands, |(outputs, to)| {
            if outputs.len() < BAND {
                to.fill(0.0);
            }
            let weights = weights.block(outputs, 0..weights.cols()).transposed();
            match self.side {
                4 => self.pack_band::<FourPoints, 4>(cpu.backend, weights, to),
                _ => self.pack_band::<SixPoints, 6>(cpu.backend, weights, to),
            }
        });
    }

    pub(super) fn run(
        &self,
        cpu: Cpu<'_>,
        conv: &Conv<'_>,
        weights: &[f32],
        y: &mut [f32],
        scratch: &mut [f32],
    ) {
        match self.side {
            4 => self.run_with::<FourPoints, 4>(cpu, conv, weights, y, scratch),
            _ => self.run_with::<SixPoints, 6>(cpu, conv, weights, y, scratch),
        }
    }

    fn points(&self) -> usize {
        self.side * self.side
    }

    /// How many patches an image has, down and across.
    fn grid(&self, images: &Images) -> [usize; 2] {
        images.output.map(|len| len.div_ceil(self.side - 2))
    }

    fn patches(&self, images: &Images) -> usize {
        images.count * self.grid(images).iter().product::<usize>()
    }

    fn most_patches(&self) -> usize {
        let small = self.points() * self.inputs * self.outputs <= SMALL_WEIGHTS;
        (MOST_POINTS / (self.points() * self.inputs))
            .clamp(1, if small { MOST_PATCHES / 3 } else { MOST_PATCHES })
    }

    /// Blocks of patches which, times the bands, make tasks that the threads can share evenly.
    fn blocks(&self, images: &Images, threads: usize) -> Parts {
        let mut blocks = Parts::new(self.patches(images), 1, self.most_patches());
        let even = |blocks: Parts| {
            let tasks = blocks.count() * self.outputs.div_ceil(BAND);
            tasks.is_multiple_of(threads) || tasks >= 8 * threads
        };
        while !even(blocks)
            && let Some(finer) = blocks.finer(TILE_ROWS)
        {
            blocks = finer;
        }
        blocks
    }

    fn weights_stride(&self) -> usize {
        point_stride(BAND, self.inputs)
    }

    /// A thread's memory: a pixel of zeros, transformed inputs, and products.
    fn spare(&self, patches: usize) -> usize {
        self.inputs + self.points() * (point_stride(patches, self.inputs) + point_stride(patches, BAND))
    }

    /// `weights` has a row for each tap of each input, and a column for each output of the band.
    fn pack_band<P: Points<N>, const N: usize>(&self, backend: Backend, weights: Matrix<'_>, to: &mut [f32]) {
        const TAPS: usize = 9;
        let (width, stride) = (backend.panel_width(), self.weights_stride());
        let mut taps = [0.0; MAX_LANES * TAPS * WIDEST_PANEL];
        for outputs in steps(0..weights.cols(), width) {
            for inputs in steps(0..self.inputs, MAX_LANES) {
                let part = weights.block(inputs.start * TAPS..inputs.end * TAPS, outputs.clone());
                part.copy_to(backend, Tile::new(&mut taps, part.shape(), width));
                let to = &mut to[outputs.start * self.inputs + inputs.start * width..];
                dispatch!(backend, |simd| {
                    for input in 0..inputs.len() {
                        for lane in (0..outputs.len()).step_by(simd.lanes()) {
                            both_axes(
                                simd,
                                (3, N),
                                #[inline(always)]
                                |row, col| simd.load(&taps[(input * TAPS + row * 3 + col) * width + lane..]),
                                #[inline(always)]
                                |line| P::of_taps(line),
                                #[inline(always)]
                                |row, col, point| {
                                    simd.store(
                                        &mut to[(row * N + col) * stride + input * width + lane..],
                                        point,
                                    )
                                },
                            );
                        }
                    }
                });
            }
        }
    }

    fn run_with<P: Points<N>, const N: usize>(
        &self,
        cpu: Cpu<'_>,
        conv: &Conv<'_>,
        weights: &[f32],
        y: &mut [f32],
        scratch: &mut [f32],
    ) {
        let Cpu { backend, pool } = cpu.for_work(&[y.len(), self.inputs, 2]);
        let (images, bands) = (&conv.images, self.outputs.div_ceil(BAND));
        let blocks = self.blocks(images, pool.threads());
        let spare = self.spare(blocks.longest());
        let gains = &weights[self.transformed_len()..][..self.inputs];
        let weights = Panels::new(weights, self.inputs * backend.panel_width());
        let weights_at = |band: usize, point| weights.skip((band * N * N + point) * self.weights_stride());

        let tiling = PatchTiling {
            images: images.count,
            size: images.output,
            side: N - 2,
            patches: blocks,
            channels: Parts::new(self.outputs, BAND, BAND),
        };
        // A thread remembers which block it has transformed: its next task is most often another band.
        let states = shares(scratch, spare).map(|spare| (spare, None, [false; MOST_PATCHES]));
        tiling.for_each(pool, y, states, |(spare, transformed, doubtful), task| {
            let (block, band) = (task.run(), task.band());
            let (patches, channels) = (blocks.part(block), tiling.channels.part(band));
            let (point_step, product_step) =
                (point_stride(patches.len(), self.inputs), point_stride(patches.len(), BAND));
            let (zeros, spare) = spare.split_at_mut(self.inputs);
            let (points, products) = spare.split_at_mut(N * N * point_step);
            if transformed.replace(block) != Some(block) {
                zeros.fill(0.0);
                dispatch!(backend, |simd| self.transform_inputs::<_, P, N>(
                    simd,
                    conv,
                    patches.clone(),
                    [zeros, gains],
                    points,
                    doubtful
                ));
            }

            for point in 0..N * N {
                let a = Matrix::row_major(&points[point * point_step..], [patches.len(), self.inputs]);
                let next = if point + 1 < N * N {
                    weights_at(band, point + 1)
                } else {
                    weights_at((band + 1) % bands, 0)
                };
                let c =
                    Tile::new(&mut products[point * product_step..], [patches.len(), channels.len()], BAND);
                multiply(backend, 1.0, a, weights_at(band, point).followed_by(next), Addend::Nothing, c);
            }

            let bias = conv.bias.map_or(&[0.0; BAND][..], |bias| &bias[channels.clone()]);
            let mut done = 0;
            for PatchRow { image, row: first_row, cols, mut lines } in task.into_rows::<N>() {
                let count = cols.len().div_ceil(N - 2);
                let products = Tile::new(&mut products[done * BAND..], [N * N, count * BAND], product_step);
                dispatch!(backend, |simd| transform_products::<_, P, N>(simd, products, bias, &mut lines));
                let doubtful = &doubtful[done..done + count];
                let has_doubts = doubtful.contains(&true);
                for (row, mut line) in lines.into_iter().flatten().enumerate() {
                    if has_doubts {
                        for (col, y) in line.rows().enumerate() {
                            if doubtful[col / (N - 2)] {
                                let pixel = [image, first_row + row, cols.start + col];
                                screen::recompute(backend, conv, pixel, channels.clone(), y);
                            }
                        }
                    }
                    if conv.limits.is_some() {
                        dispatch!(cpu.backend, |simd| {
                            for pixel in line.rows() {
                                simd.update(
                                    pixel,
                                    #[inline(always)]
                                    |x| x.within(conv.limits),
                                );
                            }
                        });
                    }
                    line.finish(conv.epilogue);
                }
                done += count;
            }
        });
    }

    /// Writes `points` as `[point, patch, input]`, and marks the patches that need plain sums.
    #[inline(always)]
    fn transform_inputs<S: Simd, P: Points<N>, const N: usize>(
        &self,
        simd: S,
        conv: &Conv<'_>,
        patches: Range<usize>,
        [zeros, gains]: [&[f32]; 2],
        points: &mut [f32],
        doubtful: &mut [bool],
    ) {
        let inputs = self.inputs;
        let [height, width] = conv.images.output;
        let mut points =
            Tile::new(points, [N * N, patches.len() * inputs], point_stride(patches.len(), inputs));
        let mut done = 0;
        for (image, patch_row, patch_cols) in image_rows(self.grid(&conv.images), patches) {
            // Both are by column, then by row.
            let mut pixels = [[&zeros[..inputs]; N]; N];
            let mut energies = [[0.0; N]; N];
            for patch_col in patch_cols.clone() {
                // A patch starts with the last two columns of the one before.
                let shared = if patch_col == patch_cols.start { 0 } else { 2 };
                pixels.copy_within(N - 2.., 0);
                energies.copy_within(N - 2.., 0);
                for col in shared..N {
                    for (row, pixel) in pixels[col].iter_mut().enumerate() {
                        let found = conv.pixel(image, patch_row * (N - 2) + row, patch_col * (N - 2) + col);
                        *pixel = &found.unwrap_or(zeros)[..inputs];
                    }
                    energies[col] = screen::energies(simd, pixels[col], gains);
                }
                doubtful[done] =
                    screen::is_doubtful(&energies, height - patch_row * (N - 2), width - patch_col * (N - 2));
                for input in (0..inputs / S::LANES).map(|vector| vector * S::LANES) {
                    // With one shape for all the rows, one check of bounds serves them all.
                    let first = done * inputs + input;
                    let mut to = points.block(0..N * N, first..first + S::LANES);
                    both_axes(
                        simd,
                        (N, N),
                        #[inline(always)]
                        |row, col| simd.load(&pixels[col][row][input..input + S::LANES]),
                        #[inline(always)]
                        |line| P::of_inputs(line),
                        #[inline(always)]
                        |row, col, point| simd.store(to.row(row * N + col), point),
                    );
                }
                done += 1;
            }
        }
    }
}

/// The distance between the matrices of successive points. The extra line keeps them from all
/// falling into the same set of the cache.
fn point_stride(rows: usize, cols: usize) -> usize {
    rows * cols + LINE
}

/// Turns the products of a run of patches, `[point, patch, BAND]`, into their lines of output pixels.
#[inline(always)]
fn transform_products<S: Simd, P: Points<N>, const N: usize>(
    simd: S,
    mut products: Tile<'_>,
    bias: &[f32],
    lines: &mut [Option<Tile<'_>>; N],
) {
    let Some([pixels, channels]) = lines[0].as_ref().map(Tile::shape) else { return };
    for patch in 0..pixels.div_ceil(N - 2) {
        // Those beyond the edge of the image stay empty.
        let mut outputs: [[&mut [f32]; N]; N] = std::array::from_fn(|_| std::array::from_fn(|_| &mut [][..]));
        for (line, outputs) in lines.iter_mut().flatten().zip(&mut outputs) {
            let own = line.block(patch * (N - 2)..pixels, 0..channels);
            for (pixel, output) in own.into_rows().zip(&mut outputs[..N - 2]) {
                *output = pixel;
            }
        }
        for channel in (0..channels / S::LANES).map(|vector| vector * S::LANES) {
            let first = patch * BAND + channel;
            let mut from = products.block(0..N * N, first..first + S::LANES);
            let bias = simd.load(&bias[channel..]);
            both_axes(
                simd,
                (N, N - 2),
                #[inline(always)]
                |row, col| simd.load(from.row(row * N + col)),
                #[inline(always)]
                |line| P::to_outputs(line),
                #[inline(always)]
                |row, col, sum| {
                    if let Some(to) = outputs[row][col].get_mut(channel..channel + S::LANES) {
                        simd.store(to, sum + bias);
                    }
                },
            );
        }
    }
}
