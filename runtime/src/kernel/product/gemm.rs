//! A whole product in `f32`, and the way that it takes when it has very few rows.

use super::micro::TILE_ROWS;
use super::{GemmShape, Left, Matrix, Right, WIDEST_PANEL};
use crate::kernel::tiles::{Cpu, Parts, Rect, Tile, Tiling, steps};
use crate::kernel::{Backend, Epilogue, Simd, dispatch};

/// The most rows on the left that are taken as vectors, whatever the right operand says.
const MOST_VECTORS: usize = 16;
/// The most elements of those that are copied at a time.
const MOST_COPIED: usize = 1024;

/// Where the results of a batch lie in the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrangement {
    /// One below another, sharing the bias.
    Stacked,
    /// Side by side, each with its own part of the bias.
    Abreast,
}

/// `c = epilogue(alpha * a * b + bias)`, for each of a batch.
///
/// ```
/// use opweave::kernel::Pool;
/// use opweave::kernel::product::{Gemm, Matrix};
/// use opweave::kernel::tiles::Cpu;
///
/// let a = Matrix::row_major(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2]);
/// let b = a.transposed();
/// let gemm = Gemm { bias: Some(&[0.0, 100.0]), ..Gemm::new(&a, &b) };
/// let (mut c, mut scratch) = ([0.0; 4], vec![0.0; gemm.shape().scratch_len(1)]);
/// gemm.run(Cpu::new(&Pool::serial()), &mut c, 2, &mut scratch);
/// assert_eq!(c, [5.0, 111.0, 11.0, 125.0]);
/// ```
#[derive(Clone, Copy)]
pub struct Gemm<'a> {
    /// `[m, k]`.
    pub a: &'a dyn Left,
    /// `[k, n]`.
    pub b: &'a dyn Right,
    /// How many products there are.
    pub batch: usize,
    /// Where their results lie.
    pub arrangement: Arrangement,
    /// The factor.
    pub alpha: f32,
    /// One value for each column.
    pub bias: Option<&'a [f32]>,
    /// The least result and the greatest. They cost less here than in the epilogue, which follows them.
    pub limits: Option<[f32; 2]>,
    /// It is given positions in the slice that [`run`](Self::run) writes.
    pub epilogue: Epilogue<'a, f32>,
}

impl<'a> Gemm<'a> {
    /// The plain product of two matrices. Set the other fields for more.
    pub fn new(a: &'a dyn Left, b: &'a dyn Right) -> Self {
        Self {
            a,
            b,
            batch: 1,
            arrangement: Arrangement::Stacked,
            alpha: 1.0,
            bias: None,
            limits: None,
            epilogue: Epilogue::NONE,
        }
    }

    /// Its sizes.
    ///
    /// # Panics
    /// If the operands differ on the inner axis.
    pub fn shape(&self) -> GemmShape {
        let ([m, k], [depth, n]) = (self.a.shape(), self.b.shape());
        assert_eq!(k, depth, "the operands must agree on the inner axis");
        GemmShape { batch: self.batch, m, n, k }
    }

    /// Writes the results into `c`, whose rows are `stride` apart.
    ///
    /// `scratch` is sized by [`GemmShape::scratch_len`], or has [`GEMM_SCRATCH`](super::GEMM_SCRATCH) elements for
    /// each thread. It may be empty if `a` has no more rows than [`Right::most_vectors`] says, as one row with a plain matrix has.
    pub fn run(&self, cpu: Cpu<'_>, c: &mut [f32], stride: usize, scratch: &mut [f32]) {
        let shape = self.shape();
        if shape.batch == 0 || shape.m == 0 || shape.n == 0 {
            return;
        }
        if shape.m <= self.b.most_vectors().min(MOST_VECTORS) {
            self.run_vectors(shape, cpu, c, stride);
        } else {
            self.run_blocks(shape, cpu, c, stride, scratch);
        }
    }

    /// How far apart the results of the batch are in the output, and their parts in the bias.
    pub(super) fn distances(&self, GemmShape { m, n, .. }: GemmShape, stride: usize) -> [usize; 2] {
        match self.arrangement {
            Arrangement::Stacked => [m.saturating_mul(stride), 0],
            Arrangement::Abreast => [n, n],
        }
    }

    /// Takes whole sums through the factor, the bias and the limits.
    pub(super) fn finish_sums(&self, backend: Backend, bias: Option<&[f32]>, sums: &mut Tile<'_>) {
        dispatch!(backend, |simd| {
            for row in sums.rows() {
                scale_and_add(row, self.alpha, bias);
                if self.limits.is_some() {
                    simd.update(
                        row,
                        #[inline(always)]
                        |x| x.within(self.limits),
                    );
                }
            }
        });
    }

    /// Reads `b` once, where it lies, for all the rows of `a`.
    fn run_vectors(&self, shape: GemmShape, cpu: Cpu<'_>, c: &mut [f32], stride: usize) {
        /// The most elements in the result of a task.
        const TASK: usize = 4096;
        /// Rows of `b` that are summed apart first, which keeps the rounding error of a long inner axis small.
        const RUN: usize = 4096;
        let GemmShape { batch, m, n, k } = shape;
        let Cpu { backend, pool } = cpu.for_work(&[batch, m.max(TILE_ROWS), n, k]);
        let most_cols = (n * batch).div_ceil(pool.threads()).next_multiple_of(WIDEST_PANEL).min(TASK / m);
        let (rows, cols) = (Parts::new(m, 1, m), Parts::new(n, WIDEST_PANEL, most_cols));
        let tiling = Tiling { matrices: [1, batch], ..Tiling::new(rows, cols) };
        let [apart, bias_apart] = self.distances(shape, stride);
        tiling.for_each(
            pool,
            (c, [0, apart, stride]),
            std::iter::repeat(()),
            |(), _, Rect { matrix, cols, .. }, mut y| {
                for row in y.rows() {
                    row.fill(0.0);
                }
                let rect = |rows| Rect { matrix, rows, cols: cols.clone() };
                self.add_vector_products(backend, rect(0..k.min(RUN)), &mut y);
                for rows in steps(k.min(RUN)..k, RUN) {
                    let mut sums = [0.0; TASK];
                    let mut run = Tile::new(&mut sums, y.shape(), cols.len());
                    self.add_vector_products(backend, rect(rows), &mut run);
                    for (y, run) in y.rows().zip(run.rows()) {
                        scale_and_add(y, 1.0, Some(run));
                    }
                }
                let bias = self.bias.map(|bias| &bias[matrix * bias_apart..][cols.clone()]);
                self.finish_sums(backend, bias, &mut y);
                y.finish(self.epilogue);
            },
        );
    }

    /// Adds to `y` the product of a rectangle of `b` and the columns of `a` that meet it.
    fn add_vector_products(&self, backend: Backend, rect: Rect, y: &mut Tile<'_>) {
        let [m, n] = y.shape();
        let meeting = |cols| Rect { matrix: rect.matrix, rows: 0..m, cols };
        if !self.a.copies() {
            let x = self.a.read(backend, meeting(rect.rows.clone()), &mut []);
            if x.has_f32_rows() {
                return self.b.add_product(backend, x, rect, y.block(0..m, 0..n));
            }
        }
        let mut spare = [0.0; MOST_COPIED];
        for depth in steps(rect.rows.clone(), MOST_COPIED / m.next_power_of_two()) {
            let x = if self.a.copies() {
                self.a.read(backend, meeting(depth.clone()), &mut spare)
            } else {
                let misaligned = self.a.read(backend, meeting(depth.clone()), &mut []);
                misaligned.copy_to(backend, Tile::new(&mut spare, [m, depth.len()], depth.len()));
                Matrix::row_major(&spare, [m, depth.len()])
            };
            self.b.add_product(backend, x, Rect { rows: depth, ..rect.clone() }, y.block(0..m, 0..n));
        }
    }
}

/// `row = row * factor + addend`.
#[inline(always)]
pub(super) fn scale_and_add(row: &mut [f32], factor: f32, addend: Option<&[f32]>) {
    match addend {
        Some(addend) => {
            for (x, addend) in row.iter_mut().zip(addend) {
                *x = *x * factor + addend;
            }
        }
        None => {
            for x in row {
                *x *= factor;
            }
        }
    }
}
