//! The left operand of a product of bytes, and its rows in the form that the instructions take.

use std::ops::Range;

use bytemuck::cast_slice;

use super::runs::{Runs, sort_by_rows};
use super::{QUAD, SIGN};
use crate::kernel::product::TILE_ROWS;
use crate::kernel::tiles::{Parts, Tile};
use crate::kernel::{Backend, Byte, dispatch};
use crate::tensor::DataType;

/// A strided matrix of `u8` or `i8`.
#[derive(Clone, Copy)]
pub struct ByteMatrix<'a> {
    /// The data, from the first element on.
    pub bytes: &'a [u8],
    /// Whether they are `i8`s.
    pub signed: bool,
    /// The numbers of rows and of columns.
    pub shape: [usize; 2],
    /// The elements from one row, and from one column, to the next.
    pub strides: [usize; 2],
}

impl<'a> ByteMatrix<'a> {
    /// The matrix at the start of `data`, whose rows follow each other.
    pub fn row_major<B: Byte>(data: &'a [B], shape: [usize; 2]) -> Self {
        Self { bytes: cast_slice(data), signed: B::DATA_TYPE == DataType::I8, shape, strides: [shape[1], 1] }
    }

    /// With rows and columns exchanged.
    pub fn transposed(self) -> Self {
        let ([rows, cols], [down, across]) = (self.shape, self.strides);
        Self { shape: [cols, rows], strides: [across, down], ..self }
    }
}

/// The left operand of an [`IntGemm`](super::IntGemm). It is a trait, so that it can be a matrix that never exists
/// whole, as the windows of a convolution are.
pub trait ByteRows: Sync {
    /// The numbers of rows and of columns.
    fn shape(&self) -> [usize; 2];

    /// Whether the bytes are `i8`s.
    fn is_signed(&self) -> bool;

    /// Copies some whole rows into a tile of their shape.
    fn copy(&self, rows: Range<usize>, to: Tile<'_, u8>);

    /// The matrix, if it lies in memory, where it may then be read.
    fn in_memory(&self) -> Option<ByteMatrix<'_>> {
        None
    }
}

impl ByteRows for ByteMatrix<'_> {
    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn is_signed(&self) -> bool {
        self.signed
    }

    fn copy(&self, rows: Range<usize>, mut to: Tile<'_, u8>) {
        let [down, across] = self.strides;
        for (row, to) in rows.zip(to.rows()) {
            let from = self.bytes.get(row * down..).unwrap_or_default();
            if across == 1 {
                to.copy_from_slice(&from[..to.len()]);
            } else {
                for (col, to) in to.iter_mut().enumerate() {
                    *to = from[col * across];
                }
            }
        }
    }

    fn in_memory(&self) -> Option<ByteMatrix<'_>> {
        Some(*self)
    }
}

/// Some rows, unsigned, each as whole words. What fills the last word meets zeros in the other operand.
pub(super) struct Rows<'a> {
    pub range: Range<usize>,
    pub depth: usize,
    pub bytes: &'a [u8],
    pub stride: usize,
}

impl<'a> Rows<'a> {
    /// They are read where they lie if they can be. Otherwise `spare` gets them if `is_new`, and else has them.
    pub fn new(
        backend: Backend,
        source: &'a dyn ByteRows,
        range: Range<usize>,
        spare: &'a mut [u8],
        is_new: bool,
    ) -> Self {
        let depth = source.shape()[1];
        let stride = depth.next_multiple_of(QUAD);
        if let Some(ByteMatrix { bytes, signed: false, strides: [down, 1], .. }) = source.in_memory()
            && stride == depth
            && depth > 0
        {
            return Self { bytes: &bytes[range.start * down..], range, depth, stride: down };
        }
        let bytes = &mut spare[..range.len() * stride];
        if is_new && depth > 0 {
            source.copy(range.clone(), Tile::new(bytes, [range.len(), depth], stride));
            if source.is_signed() {
                dispatch!(backend, |_simd| {
                    for byte in bytes.iter_mut() {
                        *byte ^= SIGN;
                    }
                });
            }
        }
        Self { range, depth, bytes, stride }
    }

    /// Its rows, cut into tiles of nearly equal height: a last tile of one or two rows would wait on its own sums.
    pub fn tiles(&self) -> Parts {
        Parts::new(self.range.len(), 1, TILE_ROWS)
    }

    /// Finds the runs of each tile, which has an equal part of `rooms`.
    pub fn find_runs(&self, backend: Backend, rooms: &mut [u16]) {
        let steps = self.depth.div_ceil(QUAD);
        dispatch!(backend, |simd| {
            for (tile, room) in self.tiles().iter().zip(rooms.chunks_exact_mut(Runs::room(steps))) {
                let bytes = &self.bytes[tile.start * self.stride..];
                sort_by_rows(simd, (bytes, self.stride), [tile.len(), steps], room);
            }
        });
    }

    /// The sum of each row.
    pub fn sum_into(&self, backend: Backend, sums: &mut [i32]) {
        dispatch!(backend, |_simd| {
            for (row, sum) in sums[..self.range.len()].iter_mut().enumerate() {
                *sum = 0;
                for &byte in &self.bytes[row * self.stride..][..self.depth] {
                    *sum = sum.wrapping_add(byte.into());
                }
            }
        });
    }
}
