//! The operands of a product of bytes, and the panels that the right one is packed into.

use std::ops::{BitOrAssign, Range, Shl};

use bytemuck::{cast_slice, cast_slice_mut};

use super::dot::Dot;
use super::outliers::{self, Outlier};
use super::{SIGN, widen};
use crate::kernel::product::WIDEST_PANEL;
use crate::kernel::tiles::{Buffer, Cpu, steps};
use crate::kernel::{Backend, Byte, Prepared, dispatch};
use crate::tensor::DataType;
use crate::{Result, ensure};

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
}

/// The right operand of an [`IntGemm`](super::IntGemm), with a row for each step of the inner axis.
#[derive(Clone, Copy)]
pub enum IntRight<'a> {
    /// It is packed a panel at a time.
    Plain(ByteMatrix<'a>),
    /// It was packed for the same instructions.
    Packed(&'a PackedBytes),
    /// A weight in a format of your own, which is decoded a panel at a time.
    Decoded {
        /// `[n, k]`: the weight has a row for each output.
        shape: [usize; 2],
        /// `decode(row, first, values)` writes the elements of a row from `first` on, which is a multiple of 256.
        /// There are 256 `values`, or fewer at the end.
        decode: &'a (dyn Fn(usize, usize, &mut [i8]) + Sync),
    },
}

impl<'a> From<ByteMatrix<'a>> for IntRight<'a> {
    fn from(matrix: ByteMatrix<'a>) -> Self {
        Self::Plain(matrix)
    }
}

impl IntRight<'_> {
    /// `[k, n]`.
    pub(super) fn shape(&self) -> [usize; 2] {
        match *self {
            Self::Plain(b) => b.shape,
            Self::Packed(b) => b.shape,
            Self::Decoded { shape: [n, k], .. } => [k, n],
        }
    }

    pub(super) fn is_signed(&self) -> bool {
        match *self {
            Self::Plain(b) => b.signed,
            Self::Packed(b) => b.signed,
            Self::Decoded { .. } => true,
        }
    }
}

/// The right operand of an [`IntGemm`](super::IntGemm), packed once.
pub struct PackedBytes {
    buffer: Buffer,
    signed: bool,
    shape: [usize; 2],
    pub(super) dot: Dot,
    /// Those of each panel, if `dot` saturates.
    pub(super) outliers: Vec<Box<[Outlier]>>,
}

impl PackedBytes {
    /// Packs a plain or a decoded operand.
    pub fn new<'a>(cpu: Cpu<'_>, b: impl Into<IntRight<'a>>) -> Result<Self> {
        let b = b.into();
        ensure!(!matches!(b, IntRight::Packed(_)), "the weight is packed already");
        if let Some(dot) = Dot::saturating(cpu.backend) {
            let mut packed = Self::for_dot(cpu, dot, b)?;
            let panels = packed.buffer.as_mut_slice().chunks_mut(panel_len(dot, b.shape()[0]));
            let outliers =
                panels.map(|panel| outliers::take(dot, &mut panel[dot.width * size_of::<i32>()..]));
            if let Some(outliers) = outliers.collect() {
                return Ok(Self { outliers, ..packed });
            }
        }
        Self::for_dot(cpu, Dot::new(cpu.backend), b)
    }

    fn for_dot(cpu: Cpu<'_>, dot: Dot, b: IntRight<'_>) -> Result<Self> {
        let shape @ [depth, cols] = b.shape();
        let panel_len = panel_len(dot, depth);
        let mut buffer = Buffer::zeroed(&[cols.div_ceil(dot.width), panel_len])?;
        let panels = steps(0..cols, dot.width).zip(buffer.as_mut_slice().chunks_mut(panel_len));
        cpu.for_work(&shape)
            .pool
            .for_each(panels, |(cols, panel)| pack_panel(cpu.backend, dot, b, cols, panel));
        Ok(Self { buffer, signed: b.is_signed(), shape, dot, outliers: Vec::new() })
    }

    pub(super) fn panel(&self, index: usize) -> (&[u8], &[Outlier]) {
        let len = panel_len(self.dot, self.shape[0]);
        (&self.buffer.as_slice()[index * len..][..len], self.outliers.get(index).map_or(&[], |panel| panel))
    }
}

impl Prepared for PackedBytes {
    fn bytes(&self) -> usize {
        let outliers = self.outliers.iter().map(|panel| size_of_val(panel) + size_of_val(&**panel));
        self.buffer.bytes() + outliers.sum::<usize>()
    }
}

/// A panel holds the sum of each of its columns, and then its signed bytes.
pub(super) fn panel_len(dot: Dot, depth: usize) -> usize {
    depth.next_multiple_of(dot.group).saturating_add(size_of::<i32>()).saturating_mul(dot.width)
}

pub(super) fn pack_panel(backend: Backend, dot: Dot, b: IntRight<'_>, cols: Range<usize>, panel: &mut [u8]) {
    panel.fill(0);
    let (sums, bytes) = panel.split_at_mut(dot.width * size_of::<i32>());
    let sums = &mut cast_slice_mut(sums)[..cols.len()];
    dispatch!(backend, |_simd| match (b, dot.group) {
        (IntRight::Plain(b), 2) => interleave::<u16>(b, cols.start, dot.width, sums, cast_slice_mut(bytes)),
        (IntRight::Plain(b), _) => interleave::<u32>(b, cols.start, dot.width, sums, cast_slice_mut(bytes)),
        (IntRight::Decoded { shape: [_, depth], decode }, group) => {
            for (place, (col, sum)) in cols.zip(sums).enumerate() {
                let decode = |first, values: &mut [i8]| decode(col, first, values);
                let bytes: &mut [i8] = cast_slice_mut(bytes.get_mut(place * group..).unwrap_or_default());
                *sum = match group {
                    2 => interleave_decoded::<2>(decode, depth, dot.width, bytes.as_chunks_mut().0),
                    _ => interleave_decoded::<4>(decode, depth, dot.width, bytes.as_chunks_mut().0),
                };
            }
        }
        (IntRight::Packed(_), _) => unreachable!("a packed weight has its panels"),
    });
}

/// Gathers each column's bytes, from column `first` on, into zeroed groups of the size of `G`.
#[inline(always)]
fn interleave<G>(b: ByteMatrix<'_>, first: usize, width: usize, sums: &mut [i32], groups: &mut [G])
where
    G: From<u8> + Shl<usize, Output = G> + BitOrAssign,
{
    let (flip, [down, across]) = (if b.signed { 0 } else { SIGN }, b.strides);
    let mut bytes = [0u8; WIDEST_PANEL];
    for row in 0..b.shape[0] {
        widen(&b.bytes[row * down + first * across..], across, flip, &mut bytes[..sums.len()]);
        let (step, place) = (row / size_of::<G>(), row % size_of::<G>());
        let shift = 8 * if cfg!(target_endian = "little") { place } else { size_of::<G>() - 1 - place };
        for ((group, sum), &byte) in groups[step * width..].iter_mut().zip(&mut *sums).zip(&bytes) {
            *group |= G::from(byte) << shift;
            *sum = sum.wrapping_add(byte.cast_signed().into());
        }
    }
}

/// Puts the decoded weights of one column into its zeroed groups, and returns their sum.
#[inline(always)]
fn interleave_decoded<const GROUP: usize>(
    decode: impl Fn(usize, &mut [i8]),
    depth: usize,
    width: usize,
    groups: &mut [[i8; GROUP]],
) -> i32 {
    const DECODED_AT_ONCE: usize = 256;
    let mut sum = 0_i32;
    for rows in steps(0..depth, DECODED_AT_ONCE) {
        let mut values = [0; DECODED_AT_ONCE];
        decode(rows.start, &mut values[..rows.len()]);
        sum = sum.wrapping_add(values.iter().map(|&value| i32::from(value)).sum());
        let decoded = &values.as_chunks().0[..rows.len().div_ceil(GROUP)];
        for (step, group) in (rows.start / GROUP..).zip(decoded) {
            groups[step * width] = *group;
        }
    }
    sum
}
