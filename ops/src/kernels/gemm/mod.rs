//! Matrix products in `f32`.

pub(super) mod blocked;
pub(super) mod micro;
pub(super) mod pack;
#[cfg(test)]
mod tests;
pub(super) mod vector;

use blocked::{Arrangement, Blocked, GemmShape, Left, Right};
use pack::{PackedB, WIDEST_PANEL, pack_rows};

use super::cpu::{Cpu, Split, steps};
use super::format::Format;
use super::matrix::Matrix;
use super::rows::scale;
use super::simd::Backend;
use super::tile::{Block, Epilogue, Tile};

/// One matrix, or a batch of them that are laid out alike.
#[derive(Clone, Copy)]
pub(crate) struct Matrices<'a> {
    first: Matrix<'a>,
    offset: &'a (dyn Fn(usize) -> usize + Sync),
}

impl<'a> Matrices<'a> {
    /// Matrix `i` starts `offset(i)` elements after `first`.
    pub(crate) fn new(first: Matrix<'a>, offset: &'a (dyn Fn(usize) -> usize + Sync)) -> Self {
        Self { first, offset }
    }

    fn get(&self, index: usize) -> Matrix<'a> {
        self.first.offset((self.offset)(index))
    }
}

/// The same matrix for the whole batch.
impl<'a> From<Matrix<'a>> for Matrices<'a> {
    fn from(matrix: Matrix<'a>) -> Self {
        Self::new(matrix, &|_| 0)
    }
}

impl Left for Matrices<'_> {
    fn copies(&self) -> bool {
        self.first.format() != Format::F32 || !self.first.has_contiguous_rows()
    }

    fn block<'s>(&'s self, backend: Backend, block: Block, spare: &'s mut [f32]) -> Matrix<'s> {
        self.get(block.matrix).block(block.rows, block.cols).as_f32_rows(backend, spare)
    }
}

impl Right for Matrices<'_> {
    fn source(&self, block: Block) -> Option<Matrix<'_>> {
        Some(self.get(block.matrix).block(block.rows, block.cols))
    }

    fn pack(&self, backend: Backend, block: Block, to: &mut [f32]) {
        let b = self.get(block.matrix).block(block.rows, block.cols);
        pack_rows(backend, b, 0, b.rows(), to);
    }
}

/// The right operand of a [`Gemm`].
#[derive(Clone, Copy)]
pub(crate) enum Rhs<'a> {
    Plain(Matrices<'a>),
    /// One matrix for the whole batch.
    Packed(&'a PackedB),
}

impl<'a> From<Matrix<'a>> for Rhs<'a> {
    fn from(matrix: Matrix<'a>) -> Self {
        Self::Plain(matrix.into())
    }
}

impl<'a> From<Matrices<'a>> for Rhs<'a> {
    fn from(matrices: Matrices<'a>) -> Self {
        Self::Plain(matrices)
    }
}

impl<'a> From<&'a PackedB> for Rhs<'a> {
    fn from(packed: &'a PackedB) -> Self {
        Self::Packed(packed)
    }
}

/// `c = epilogue(alpha * a * b + bias)`, for each of a batch.
#[derive(Clone, Copy)]
pub(crate) struct Gemm<'a> {
    pub(crate) a: Matrices<'a>,
    pub(crate) b: Rhs<'a>,
    pub(crate) batch: usize,
    pub(crate) alpha: f32,
    /// One value for each column.
    pub(crate) bias: Option<&'a [f32]>,
    pub(crate) epilogue: Option<Epilogue<'a>>,
}

impl<'a> Gemm<'a> {
    /// The plain product of two matrices. Set the other fields for more.
    pub(crate) fn new(a: impl Into<Matrices<'a>>, b: impl Into<Rhs<'a>>) -> Self {
        Self { a: a.into(), b: b.into(), batch: 1, alpha: 1.0, bias: None, epilogue: None }
    }

    pub(crate) fn shape(&self) -> GemmShape {
        let [k, n] = match self.b {
            Rhs::Plain(b) => b.first.shape(),
            Rhs::Packed(b) => b.shape(),
        };
        assert_eq!(self.a.first.cols(), k, "the operands must agree on the inner axis");
        GemmShape { batch: self.batch, m: self.a.first.rows(), n, k }
    }

    /// Writes the results one below another into `c`, whose rows are `stride` apart.
    ///
    /// `scratch` is sized by [`GemmShape::scratch_len`]. It may be empty if `a` has one row and `b` is plain.
    pub(crate) fn run(&self, cpu: Cpu<'_>, c: &mut [f32], stride: usize, scratch: &mut [f32]) {
        let Self { alpha, bias, epilogue, .. } = *self;
        let shape = self.shape();
        let right: &dyn Right = match &self.b {
            Rhs::Plain(b) => b,
            Rhs::Packed(b) => &std::slice::from_ref(*b),
        };
        if shape.m == 1 && shape.n > 0 && right.packed(cpu.backend, 0).is_none() {
            return self.run_vectors(cpu, c, stride);
        }
        Blocked { shape, left: &self.a, right, alpha, bias, arrangement: Arrangement::Stacked, epilogue }
            .run(cpu, c, stride, scratch);
    }

    fn run_vectors(&self, cpu: Cpu<'_>, c: &mut [f32], stride: usize) {
        const MOST_COLS: usize = 4096;
        /// Rows of `b` that are summed apart first, which keeps the rounding error of a long inner axis small.
        const RUN: usize = 4096;
        let GemmShape { batch, n, k, .. } = self.shape();
        let Cpu { backend, pool, .. } = cpu.for_work(&[batch, micro::TILE_ROWS, n, k]);
        let most_cols = (n * batch).div_ceil(pool.threads()).next_multiple_of(WIDEST_PANEL).min(MOST_COLS);
        let task_cols = Split::new(n, WIDEST_PANEL, most_cols).longest();
        assert!(batch == 0 || c.len() >= (batch - 1) * stride + n, "the output must hold every result");
        let tasks = c.chunks_mut(stride).take(batch).enumerate().flat_map(|(matrix, row)| {
            steps(0..n, task_cols).zip(row[..n].chunks_mut(task_cols)).map(move |task| (matrix, task))
        });
        pool.for_each(tasks, |(matrix, (cols, y))| {
            y.fill(0.0);
            self.add_vector_product(backend, Block { matrix, rows: 0..k.min(RUN), cols: cols.clone() }, y);
            for rows in steps(k.min(RUN)..k, RUN) {
                let run = &mut [0.0; MOST_COLS][..y.len()];
                self.add_vector_product(backend, Block { matrix, rows, cols: cols.clone() }, run);
                scale_and_add(y, 1.0, Some(run));
            }
            scale_and_add(y, self.alpha, self.bias.map(|bias| &bias[cols.clone()]));
            if let Some(epilogue) = self.epilogue {
                epilogue(matrix * stride + cols.start, stride, &mut std::iter::once(y));
            }
        });
    }

    /// Adds to `y` the product of a block of `b` and the part of the one row of `a` that meets it.
    fn add_vector_product(&self, backend: Backend, Block { matrix, rows, cols }: Block, y: &mut [f32]) {
        const MOST_DEPTH: usize = 1024;
        let mut x = [0.0; MOST_DEPTH];
        for depth in steps(rows, MOST_DEPTH) {
            let x = &mut x[..depth.len()];
            let part = self.a.get(matrix).block(0..1, depth.clone());
            part.copy_to(backend, Tile::new(x, part.shape(), depth.len()));
            match self.b {
                Rhs::Plain(b) => vector::add_product(backend, x, b.get(matrix).block(depth, cols.clone()), y),
                Rhs::Packed(b) => {
                    let width = backend.panel_width();
                    for (col, y) in cols.clone().step_by(width).zip(y.chunks_mut(width)) {
                        vector::add_product(backend, x, b.panel(col).block(depth.clone(), 0..y.len()), y);
                    }
                }
            }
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
        None => scale(factor, row),
    }
}
