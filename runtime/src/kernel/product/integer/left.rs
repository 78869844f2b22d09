//! The left operand of a product of bytes, and its rows in the form that the instructions take.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::dot::Dot;
use super::{QUAD, SIGN};
use crate::kernel::tiles::Tile;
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
    pub dot: Dot,
    pub range: Range<usize>,
    pub depth: usize,
    pub bytes: &'a [u8],
    pub stride: usize,
}

impl<'a> Rows<'a> {
    /// They are read where they lie if they can be. Otherwise `spare` gets them if `is_new`, and else has them.
    pub fn new(
        backend: Backend,
        dot: Dot,
        source: &'a dyn ByteRows,
        range: Range<usize>,
        spare: &'a mut [u8],
        is_new: bool,
    ) -> Self {
        let depth = source.shape()[1];
        let stride = dot.row_bytes(depth);
        if let Some(ByteMatrix { bytes, signed: false, strides: [down, 1], .. }) = source.in_memory()
            && stride == depth
            && depth > 0
        {
            return Self { dot, bytes: &bytes[range.start * down..], range, depth, stride: down };
        }
        let bytes = &mut spare[..range.len() * stride];
        if is_new && depth > 0 {
            source.copy(range.clone(), Tile::new(bytes, [range.len(), depth], stride));
            let flip = if source.is_signed() { u32::from_ne_bytes([SIGN; QUAD]) } else { 0 };
            if flip != 0 || dot.takes_pairs() {
                let (words, len) = (cast_slice_mut(bytes), depth.div_ceil(QUAD));
                dispatch!(backend, |_simd| adapt(words, len, flip, dot.takes_pairs()));
            }
        }
        Self { dot, range, depth, bytes, stride }
    }

    /// The sum of each row.
    pub fn sum_into(&self, backend: Backend, sums: &mut [i32]) {
        let (whole, words) = (self.depth - self.depth % QUAD, self.depth.next_multiple_of(QUAD));
        dispatch!(backend, |_simd| {
            for (row, sum) in sums[..self.range.len()].iter_mut().enumerate() {
                let row = &self.bytes[row * self.stride..];
                *sum = if self.dot.takes_pairs() {
                    let rest = (whole..self.depth).map(|at| i32::from(row[at % 2 * words + at - at % 2]));
                    rest.fold(
                        total(&row[..whole]).wrapping_add(total(&row[words..][..whole])),
                        i32::wrapping_add,
                    )
                } else {
                    total(&row[..self.depth])
                };
            }
        });
    }
}

#[inline(always)]
fn total(bytes: &[u8]) -> i32 {
    let mut sum = 0_i32;
    for &byte in bytes {
        sum = sum.wrapping_add(byte.into());
    }
    sum
}

/// Flips bits in rows of `len` words. For pairs, each row's even bytes are widened where they are, and its odd ones
/// into the `len` words after them.
#[inline(always)]
fn adapt(words: &mut [u32], len: usize, flip: u32, takes_pairs: bool) {
    const LOW_BYTES: u32 = 0x00ff_00ff;
    if !takes_pairs {
        for word in words {
            *word ^= flip;
        }
        return;
    }
    for row in words.chunks_exact_mut(2 * len) {
        let (even, odd) = row.split_at_mut(len);
        for (even, odd) in even.iter_mut().zip(odd) {
            let word = *even ^ flip;
            *even = word & LOW_BYTES;
            *odd = word >> 8 & LOW_BYTES;
        }
    }
}
