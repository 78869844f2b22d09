//! The gradient of a convolution's weights: a matrix product over every output pixel, whose right
//! operand, the windows, exists only a block at a time.

use super::Filter;
use super::implicit::Windows;
use crate::kernels::cpu::{Cpu, steps};
use crate::kernels::gemm::Matrices;
use crate::kernels::gemm::blocked::{Arrangement, Block, Blocked, GemmShape, Right};
use crate::kernels::matrix::Matrix;
use crate::kernels::simd::Backend;
use crate::kernels::tile::Tile;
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
        let arrangement = Arrangement::Stacked;
        Blocked { shape, left: &left, right: &right, alpha: 1.0, bias: None, arrangement, epilogue: None }
            .run(cpu, dw, shape.n, scratch);
    }
}

impl Right for Windows<'_> {
    fn pack(&self, backend: Backend, Block { matrix, rows, cols }: Block, to: &mut [f32]) {
        let width = backend.panel_width();
        for (cols, panel) in steps(cols, width).zip(to.chunks_mut((rows.len() * width).max(1))) {
            if cols.len() < width {
                panel.fill(0.0);
            }
            let tile = Tile::new(panel, [rows.len(), cols.len()], width);
            self.copy(backend, Block { matrix, rows: rows.clone(), cols }, tile);
        }
    }
}
