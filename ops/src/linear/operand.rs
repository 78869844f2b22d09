//! An op's arguments in the form that the tuned kernels take.

use std::borrow::Cow;

use opweave::kernel::product::{ByteMatrix, Matrix};
use opweave::prelude::*;

/// A strided input of `f32`, `f16`, `bf16` or bytes, none of whose strides is negative.
pub(crate) struct Operand<'a> {
    bytes: &'a [u8],
    /// Stands in for `bytes` if an axis was reversed, which no kernel can follow.
    copy: Option<Tensor>,
    layout: Cow<'a, Layout>,
    dtype: DataType,
    element_size: usize,
}

impl<'a> Operand<'a> {
    pub(crate) fn new<T: Element>(input: Strided<'a, T>) -> Result<Self> {
        Self::from_parts(input.dtype(), size_of::<T>(), input.bytes(), input.layout())
    }

    fn from_parts(dtype: DataType, element_size: usize, bytes: &'a [u8], layout: &'a Layout) -> Result<Self> {
        let is_readable =
            matches!(dtype, DataType::F32 | DataType::F16 | DataType::BF16 | DataType::U8 | DataType::I8);
        ensure!(is_readable, Internal: "the tuned kernels cannot read {dtype}");
        if layout.strides().iter().all(|&stride| stride >= 0) {
            return Ok(Self { bytes, copy: None, layout: Cow::Borrowed(layout), dtype, element_size });
        }
        let storage = Tensor::from_bytes(TensorInfo::new(dtype, [bytes.len() / element_size]), bytes)?;
        let (copy, layout) = (Some(storage.view(layout)?), Layout::contiguous(layout.shape()));
        Ok(Self { bytes, copy, layout: Cow::Owned(layout), dtype, element_size })
    }

    pub(crate) fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The length of the axis that is `back` before the last. Axes before the first have length 1.
    pub(crate) fn dim(&self, back: usize) -> usize {
        self.shape().iter().nth_back(back).copied().unwrap_or(1)
    }

    /// The stride of the axis that is `back` before the last; zero if it broadcasts.
    pub(crate) fn stride(&self, back: usize) -> usize {
        let stride = self.layout.strides().iter().nth_back(back).filter(|_| self.dim(back) > 1);
        stride.map_or(0, |stride| stride.unsigned_abs())
    }

    /// Whether the axes before the last two hold just one matrix.
    pub(crate) fn is_one_matrix(&self) -> bool {
        self.shape().iter().rev().skip(2).all(|&dim| dim == 1)
    }

    /// The first matrix of the last two axes.
    pub(crate) fn matrix(&self) -> Matrix<'_> {
        self.broadcast_matrix([self.dim(1), self.dim(0)])
    }

    /// The first matrix, repeated along whichever of its axes has length 1.
    pub(crate) fn broadcast_matrix(&self, shape: [usize; 2]) -> Matrix<'_> {
        self.matrix_with(shape, [self.stride(1), self.stride(0)])
    }

    /// The rows of all the matrices as one matrix, if they are evenly spaced.
    pub(crate) fn stacked(&self) -> Option<Matrix<'_>> {
        let (rows, step) = self.all_rows()?;
        Some(self.matrix_with([rows, self.dim(0)], [step, self.stride(0)]))
    }

    /// The same, for bytes.
    pub(crate) fn stacked_bytes(&self) -> Option<ByteMatrix<'_>> {
        let (rows, step) = self.all_rows()?;
        Some(ByteMatrix {
            shape: [rows, self.dim(0)],
            strides: [step, self.stride(0)],
            ..self.byte_matrix(0)
        })
    }

    /// How many rows the matrices have between them and how far apart, if that is evenly.
    fn all_rows(&self) -> Option<(usize, usize)> {
        let mut axes = (1..self.layout.rank()).filter(|&back| self.dim(back) != 1).peekable();
        let step = axes.peek().map_or(0, |&back| self.stride(back));
        let rows =
            axes.try_fold(1, |rows, back| (self.stride(back) == rows * step).then(|| rows * self.dim(back)))?;
        Some((rows, step))
    }

    /// The matrix of bytes that lies `offset` beyond the first.
    pub(crate) fn byte_matrix(&self, offset: usize) -> ByteMatrix<'_> {
        ByteMatrix {
            bytes: self.elements().get(offset..).unwrap_or_default(),
            signed: self.dtype == DataType::I8,
            shape: [self.dim(1), self.dim(0)],
            strides: [self.stride(1), self.stride(0)],
        }
    }

    /// How far matrix `index` of `batch`, to which the leading axes broadcast, lies beyond the first.
    pub(crate) fn batch_offset(&self, batch: &[usize], mut index: usize) -> usize {
        let mut offset = 0;
        for (back, &dim) in (2..).zip(batch.iter().rev()) {
            offset += index % dim * self.stride(back);
            index /= dim;
        }
        offset
    }

    fn matrix_with(&self, shape: [usize; 2], strides: [usize; 2]) -> Matrix<'_> {
        Matrix::from_bytes(self.elements(), self.dtype, shape, strides)
    }

    /// The bytes from the first element on.
    fn elements(&self) -> &[u8] {
        let bytes = self.copy.as_ref().map_or(self.bytes, Tensor::bytes);
        bytes.get(self.layout.offset() * self.element_size..).unwrap_or_default()
    }
}
