//! A read-only strided matrix. Every element of one is in bounds, which the vector code relies on.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use super::Upcoming;
use crate::kernel::isa::prefetch;
use crate::kernel::simd::Format;
use crate::kernel::tiles::{LINE_BYTES, Tile, extent};
use crate::kernel::{Backend, Float, MAX_LANES, Simd, dispatch};
use crate::tensor::{DataType, bf16, f16};

/// Evaluates `$body` with `$format` rebound to a constant, so that no loop in it tests the format.
macro_rules! specialize {
    ($format:ident, $body:expr) => {
        match $format {
            Format::F32 => {
                let $format = Format::F32;
                $body
            }
            Format::F16 => {
                let $format = Format::F16;
                $body
            }
            Format::Bf16 => {
                let $format = Format::Bf16;
                $body
            }
        }
    };
}

pub(super) use specialize;

/// The types that a [`Matrix`] can hold: `f32`, `f16` and `bf16`. All arithmetic is in `f32`.
#[diagnostic::on_unimplemented(
    message = "the products cannot read `{Self}`",
    note = "bound the type by `MatrixElement`, and list `f32`, `f16` and `bf16` in `types(..)`"
)]
pub trait MatrixElement: Float<FloatAcc = f32> + bytemuck::Pod {}

impl MatrixElement for f32 {}
impl MatrixElement for f16 {}
impl MatrixElement for bf16 {}

/// A view of floats, at any alignment, with strides counted in elements.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    bytes: &'a [u8],
    format: Format,
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a> Matrix<'a> {
    /// The matrix of `[rows, columns]` at the start of `data`.
    ///
    /// # Panics
    /// If an element would lie outside `data`.
    #[inline]
    pub fn new<T: MatrixElement>(data: &'a [T], shape: [usize; 2], strides: [usize; 2]) -> Self {
        Self::from_bytes(bytemuck::cast_slice(data), T::DATA_TYPE, shape, strides)
    }

    /// Like [`new`](Self::new), for rows that follow each other.
    #[inline]
    pub fn row_major<T: MatrixElement>(data: &'a [T], shape: [usize; 2]) -> Self {
        Self::new(data, shape, [shape[1], 1])
    }

    /// Like [`new`](Self::new), for elements that may be misaligned.
    ///
    /// # Panics
    /// Also unless the type is that of a [`MatrixElement`].
    #[inline]
    pub fn from_bytes(bytes: &'a [u8], dtype: DataType, shape: [usize; 2], strides: [usize; 2]) -> Self {
        let format = match dtype {
            DataType::F32 => Format::F32,
            DataType::F16 => Format::F16,
            DataType::BF16 => Format::Bf16,
            _ => panic!("a matrix cannot hold {dtype}"),
        };
        Self::with_format(bytes, format, shape, strides)
    }

    #[inline]
    pub(super) fn with_format(
        bytes: &'a [u8],
        format: Format,
        shape: [usize; 2],
        strides: [usize; 2],
    ) -> Self {
        let needed = extent(shape, strides).saturating_mul(format.size());
        assert!(needed <= bytes.len(), "a matrix must lie inside its data");
        Self { bytes, format, shape, strides }
    }

    /// With rows and columns exchanged.
    #[inline]
    pub fn transposed(self) -> Self {
        let ([rows, cols], [down, across]) = (self.shape, self.strides);
        Self { shape: [cols, rows], strides: [across, down], ..self }
    }

    /// The like matrix that starts `elements` further on in the data: another of a batch.
    #[inline]
    pub fn offset(self, elements: usize) -> Self {
        self.view(elements, self.shape, self.strides)
    }

    /// Another matrix in the same data, starting `offset` elements after this one.
    #[inline]
    pub fn view(self, offset: usize, shape: [usize; 2], strides: [usize; 2]) -> Self {
        let bytes = self.bytes.get(offset.saturating_mul(self.format.size())..).unwrap_or_default();
        Self::with_format(bytes, self.format, shape, strides)
    }

    /// Some of its rows and columns.
    #[inline]
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        assert!(rows.end <= self.rows() && cols.end <= self.cols(), "a block must lie inside its matrix");
        self.view(
            rows.start * self.strides[0] + cols.start * self.strides[1],
            [rows.len(), cols.len()],
            self.strides,
        )
    }

    /// How many rows it has.
    #[inline]
    pub fn rows(&self) -> usize {
        self.shape[0]
    }

    /// How many columns it has.
    #[inline]
    pub fn cols(&self) -> usize {
        self.shape[1]
    }

    /// The numbers of rows and of columns.
    #[inline]
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// The elements from one row, and from one column, to the next.
    #[inline]
    pub fn strides(&self) -> [usize; 2] {
        self.strides
    }

    pub(super) fn format(&self) -> Format {
        self.format
    }

    /// The data from the first element on.
    pub(super) fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub(super) fn has_contiguous_rows(&self) -> bool {
        self.strides[1] == 1 || self.cols() <= 1
    }

    /// Its memory, as a hint to fetch it. That is nothing unless rows or columns are contiguous.
    pub fn upcoming(self) -> Upcoming<'a> {
        let along = if self.has_contiguous_rows() { self } else { self.transposed() };
        let runs = if along.has_contiguous_rows() { along.rows() } else { 0 };
        let size = self.format.size();
        Upcoming::default().and(self.bytes, [runs, along.cols() * size], along.strides[0].wrapping_mul(size))
    }

    /// This matrix as contiguous rows of `f32`: itself if it is so, or else a copy in `spare`.
    pub(super) fn as_f32_rows<'s>(self, backend: Backend, spare: &'s mut [f32]) -> Matrix<'s>
    where
        'a: 's,
    {
        if self.format == Format::F32 && self.has_contiguous_rows() {
            return self;
        }
        self.copy_to(backend, Tile::new(spare, self.shape, self.cols()));
        Matrix::row_major(spare, self.shape)
    }

    /// Whether each row is a slice of `f32`: of that type, contiguous and aligned.
    pub(super) fn has_f32_rows(&self) -> bool {
        self.format == Format::F32
            && self.has_contiguous_rows()
            && self.bytes.as_ptr().cast::<f32>().is_aligned()
    }

    /// Its rows.
    ///
    /// # Panics
    /// Unless each is a slice of `f32`: of that type, contiguous and aligned.
    pub fn f32_rows(self) -> impl Iterator<Item = &'a [f32]> {
        assert!(self.has_f32_rows() || self.cols() == 0, "the rows must be slices of `f32`");
        (0..self.rows()).map(move |row| match self.cols() {
            0 => &[],
            cols => bytemuck::cast_slice(&self.block(row..row + 1, 0..cols).bytes[..cols * size_of::<f32>()]),
        })
    }

    /// Asks the processor to fetch its rows, if they are contiguous, since they will be read soon.
    #[inline]
    pub fn prefetch(self) {
        let ([rows, cols], size) = (self.shape, self.format.size());
        for row in 0..if self.strides[1] == 1 { rows } else { 0 } {
            let start = self.bytes.as_ptr().wrapping_add(row * self.strides[0] * size);
            (0..cols * size).step_by(LINE_BYTES).for_each(|at| prefetch(start.wrapping_add(at)));
        }
    }

    /// Widens the elements into a tile of the same shape.
    pub fn copy_to(self, backend: Backend, mut to: Tile<'_>) {
        assert_eq!(self.shape, to.shape(), "a copy keeps the shape");
        if self.shape.contains(&0) {
            return;
        }
        let (format, to) = (self.format, (to.as_mut_ptr(), to.stride()));
        // SAFETY: the tile has this shape, and `format` is this matrix's.
        dispatch!(backend, |simd| specialize!(format, unsafe { self.copy(simd, format, to) }));
    }

    /// # Safety
    /// `to` must be the start and stride of writable rows of this shape, and `format` this matrix's.
    #[inline(always)]
    unsafe fn copy<S: Simd>(self, simd: S, format: Format, (to, stride): (*mut f32, usize)) {
        let ([rows, cols], [down, across]) = (self.shape, self.strides);
        let from =
            |i: usize, j: usize| self.bytes.as_ptr().wrapping_add((i * down + j * across) * format.size());
        // A ragged end is covered by a last vector or square that overlaps the one before it.
        let starts =
            |len: usize, step: usize| (0..len.div_ceil(step)).map(move |i| (i * step).min(len - step));
        // SAFETY: every vector, square and element lies inside both matrices.
        unsafe {
            if across == 1 && cols >= S::WIDTH {
                for i in 0..rows {
                    let (from, to, last) = (from(i, 0), to.add(i * stride), cols - S::WIDTH);
                    let mut j = 0;
                    while j < last {
                        simd.write_floats(to.add(j), simd.read_floats(format, from.add(j * format.size())));
                        // Keeps the compiler from making a call to `memcpy` of each short row.
                        compiler_fence(Ordering::SeqCst);
                        j += S::WIDTH;
                    }
                    simd.write_floats(to.add(last), simd.read_floats(format, from.add(last * format.size())));
                }
            } else if down == 1 && rows >= S::WIDTH && cols >= S::WIDTH / 2 {
                // A few columns make a square with copies of the last.
                let width = cols.min(S::WIDTH);
                for j in starts(cols, width) {
                    for i in starts(rows, S::WIDTH) {
                        let mut square = [simd.splat_float(0.0); MAX_LANES];
                        for (col, vector) in square[..S::WIDTH].iter_mut().enumerate() {
                            *vector = simd.read_floats(format, from(i, j + col.min(width - 1)));
                        }
                        simd.transpose_floats(&mut square);
                        let to = |row: usize| to.add((i + row) * stride + j);
                        if width == S::WIDTH {
                            for (row, &vector) in square[..S::WIDTH].iter().enumerate() {
                                simd.write_floats(to(row), vector);
                            }
                        } else {
                            for (row, &vector) in square[..S::WIDTH].iter().enumerate() {
                                simd.write_some_floats(
                                    std::slice::from_raw_parts_mut(to(row), width),
                                    vector,
                                );
                            }
                        }
                    }
                }
            } else {
                for i in 0..rows {
                    for j in 0..cols {
                        *to.add(i * stride + j) = format.read(from(i, j));
                    }
                }
            }
        }
    }
}
