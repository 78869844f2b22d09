//! The gradient of a convolution's weights: a matrix product over every output pixel, whose right
//! operand, the windows, exists only a block at a time.

use opweave::kernel::Backend;
use opweave::kernel::product::{Gemm, GemmShape, Left, Matrices, Matrix, Right};
use opweave::kernel::tiles::{Cpu, Rect, Tile, steps};

use super::Filter;
use super::implicit::Windows;
use crate::kernels::window::Images;

impl Filter {
    /// The product that [`gradient`](Self::gradient) runs, which sizes its scratch.
    pub(crate) fn gradient_shape(&self, images: &Images) -> GemmShape {
        GemmShape {
            batch: self.groups,
            m: self.outputs,
            n: self.weights_shape()[1],
            k: images.output_pixels(),
        }
    }

    /// Writes `[output, tap, input]`, from the channels-last input and the gradient of the output.
    pub(crate) fn gradient(
        &self,
        cpu: Cpu<'_>,
        images: &Images,
        [x, dy]: [&[f32]; 2],
        dw: &mut [f32],
        scratch: &mut [f32],
    ) {
        let (shape, group) = (self.gradient_shape(images), |group| group * self.outputs);
        let left =
            Matrices::new(Matrix::new(dy, [shape.m, shape.k], [1, self.groups * self.outputs]), &group);
        let right = Windows { filter: self, images, x };
        Gemm { batch: shape.batch, ..Gemm::new(&left, &right) }.run(cpu, dw, shape.n, scratch);
    }
}

impl Right for Windows<'_> {
    fn shape(&self) -> [usize; 2] {
        Left::shape(self)
    }

    fn pack(&self, backend: Backend, Rect { matrix, rows, cols }: Rect, to: &mut [f32]) {
        let width = backend.panel_width();
        for (cols, panel) in steps(cols, width).zip(to.chunks_mut((rows.len() * width).max(1))) {
            if cols.len() < width {
                panel.fill(0.0);
            }
            let tile = Tile::new(panel, [rows.len(), cols.len()], width);
            self.copy(backend, Rect { matrix, rows: rows.clone(), cols }, tile);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::Window;
    use crate::kernels::testing::{assert_close, on_every_cpu, poisoned, random, sources};

    #[test]
    fn the_gradient_matches_its_definition() {
        let window = Window { size: [3, 2], strides: [2, 1], dilations: [1, 2] };
        let images = Images { count: 3, input: [17, 16], output: [9, 16], pads: [1, 1] };
        for (groups, inputs, outputs) in [(1, 23, 9), (2, 3, 5), (4, 1, 1)] {
            let filter = Filter { window, groups, inputs, outputs };
            let x = random(1, images.input_pixels() * groups * inputs);
            let dy = random(2, images.output_pixels() * groups * outputs);
            let mut want = vec![0.0; groups * outputs * 6 * inputs];
            for (pixel, dy) in dy.chunks(groups * outputs).enumerate() {
                for (tap, from) in sources(&window, &images, pixel) {
                    for (output, &dy) in dy.iter().enumerate() {
                        let x = &x[(from * groups + output / outputs) * inputs..][..inputs];
                        let sums = want[(output * 6 + tap) * inputs..].iter_mut();
                        sums.zip(x).for_each(|(sum, &x)| *sum += f64::from(x * dy));
                    }
                }
            }
            on_every_cpu(|cpu| {
                let mut dw = poisoned(want.len());
                let mut scratch = poisoned(filter.gradient_shape(&images).scratch_len(cpu.pool.threads()));
                filter.gradient(cpu, &images, [&x, &dy], &mut dw, &mut scratch);
                assert_close(&dw, &want, 1e-4, (filter, cpu));
            });
        }
    }
}
