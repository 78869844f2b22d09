//! A whole product in `f32`, and the way that it takes when it has very few rows.

use super::micro::TILE_ROWS;
use super::{GemmShape, Left, Right, WIDEST_PANEL};
use crate::kernel::tiles::{Cpu, Parts, Rect, Tile, steps};
use crate::kernel::{Backend, Epilogue};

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
    /// each thread. It may be empty if the results are stacked, `a` has one row, and `b` is a plain matrix.
    pub fn run(&self, cpu: Cpu<'_>, c: &mut [f32], stride: usize, scratch: &mut [f32]) {
        let shape = self.shape();
        if shape.batch == 0 || shape.m == 0 || shape.n == 0 {
            return;
        }
        if shape.m <= self.b.most_vectors() && self.arrangement == Arrangement::Stacked {
            self.run_vectors(shape, cpu, c, stride);
        } else {
            self.run_blocks(shape, cpu, c, stride, scratch);
        }
    }

    /// Takes each row of `a` as a vector.
    fn run_vectors(
        &self,
        GemmShape { batch, m, n, k }: GemmShape,
        cpu: Cpu<'_>,
        c: &mut [f32],
        stride: usize,
    ) {
        const MOST_COLS: usize = 4096;
        /// Rows of `b` that are summed apart first, which keeps the rounding error of a long inner axis small.
        const RUN: usize = 4096;
        let vectors = batch * m;
        let Cpu { backend, pool } = cpu.for_work(&[vectors, TILE_ROWS, n, k]);
        // Threads that have a few vectors share the columns of each.
        let shared = if m == 1 { n * batch } else { n };
        let most_cols = shared.div_ceil(pool.threads()).next_multiple_of(WIDEST_PANEL).min(MOST_COLS);
        let task_cols = Parts::new(n, WIDEST_PANEL, most_cols).longest();
        assert!(c.len() >= (vectors - 1) * stride + n, "the output must hold every result");
        let tasks = c.chunks_mut(stride).take(vectors).enumerate().flat_map(|(vector, row)| {
            steps(0..n, task_cols).zip(row[..n].chunks_mut(task_cols)).map(move |task| (vector, task))
        });
        pool.for_each(tasks, |(vector, (cols, y))| {
            let (matrix, row) = (vector / m, vector % m);
            y.fill(0.0);
            self.add_vector_product(
                backend,
                row,
                Rect { matrix, rows: 0..k.min(RUN), cols: cols.clone() },
                y,
            );
            for rows in steps(k.min(RUN)..k, RUN) {
                let run = &mut [0.0; MOST_COLS][..y.len()];
                self.add_vector_product(backend, row, Rect { matrix, rows, cols: cols.clone() }, run);
                scale_and_add(y, 1.0, Some(run));
            }
            scale_and_add(y, self.alpha, self.bias.map(|bias| &bias[cols.clone()]));
            self.epilogue.apply(vector * stride + cols.start, y);
        });
    }

    /// Adds to `y` the product of a rectangle of `b` and the part of a row of `a` that meets it.
    fn add_vector_product(&self, backend: Backend, row: usize, rect: Rect, y: &mut [f32]) {
        const MOST_COPIED: usize = 1024;
        let meeting = |cols| Rect { matrix: rect.matrix, rows: row..row + 1, cols };
        if !self.a.copies()
            && let Some(x) = self.a.read(backend, meeting(rect.rows.clone()), &mut []).first_row()
        {
            return self.b.add_product(backend, x, rect, y);
        }
        let (mut spare, mut aligned) = ([0.0; MOST_COPIED], None);
        for depth in steps(rect.rows.clone(), MOST_COPIED) {
            let part = self.a.read(backend, meeting(depth.clone()), &mut spare);
            let x = part.first_row().unwrap_or_else(|| {
                let x = &mut aligned.get_or_insert([0.0; MOST_COPIED])[..depth.len()];
                part.copy_to(backend, Tile::new(x, part.shape(), depth.len()));
                x
            });
            self.b.add_product(backend, x, Rect { rows: depth, ..rect.clone() }, y);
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
