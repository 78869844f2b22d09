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
    /// `scratch` is sized by [`GemmShape::scratch_len`]. It may be empty if `a` has contiguous rows
    /// of `f32` and `b` was packed from `f32`.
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
        const MOST_DEPTH: usize = 1024;
        let GemmShape { batch, n, k, .. } = self.shape();
        let Cpu { backend, pool, .. } = cpu.for_work(&[batch, micro::TILE_ROWS, n, k]);
        let most_cols = (n * batch).div_ceil(pool.threads()).next_multiple_of(WIDEST_PANEL).min(MOST_COLS);
        let task_cols = Split::new(n, WIDEST_PANEL, most_cols).longest();
        assert!(batch == 0 || c.len() >= (batch - 1) * stride + n, "the output must hold every result");
        let tasks = c.chunks_mut(stride).take(batch).enumerate().flat_map(|(matrix, row)| {
            steps(0..n, task_cols).zip(row[..n].chunks_mut(task_cols)).map(move |task| (matrix, task))
        });
        pool.for_each(tasks, |(matrix, (cols, y))| {
            match self.bias {
                Some(bias) => y.copy_from_slice(&bias[cols.clone()]),
                None => y.fill(0.0),
            }
            let mut x = [0.0; MOST_DEPTH];
            for depth in steps(0..k, MOST_DEPTH) {
                let x = &mut x[..depth.len()];
                self.a
                    .get(matrix)
                    .block(0..1, depth.clone())
                    .copy_to(backend, Tile::new(x, [1, depth.len()], k));
                let add = |b: Matrix<'_>, cols, y: &mut [f32]| {
                    vector::add_product(backend, self.alpha, x, b.block(depth.clone(), cols), y);
                };
                match self.b {
                    Rhs::Plain(b) => add(b.get(matrix), cols.clone(), y),
                    Rhs::Packed(b) => {
                        let width = backend.panel_width();
                        for (col, y) in cols.clone().step_by(width).zip(y.chunks_mut(width)) {
                            add(b.panel(col), 0..y.len(), y);
                        }
                    }
                }
            }
            if let Some(epilogue) = self.epilogue {
                epilogue(matrix * stride + cols.start, stride, &mut std::iter::once(y));
            }
        });
    }
}
