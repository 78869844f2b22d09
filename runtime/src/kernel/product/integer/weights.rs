//! The right operand of a product of bytes.

use super::dot::Dot;
use super::outliers::{self, Outlier};
use super::panels::{pack_panel, panel_len, place, spare_len};
use super::{ByteMatrix, SIGN};
use crate::kernel::tiles::{Buffer, Cpu, steps};
use crate::kernel::{Byte, Prepared};
use crate::{Result, ensure};

/// The right operand of an [`IntGemm`](super::IntGemm), with a row for each step of the inner axis.
#[derive(Clone, Copy)]
pub enum IntRight<'a> {
    /// It is packed a panel at a time.
    Plain(ByteMatrix<'a>),
    /// The same, for a convolution. The rows of `weights` run over channels and, within each, over taps. The inner
    /// axis of the product runs over taps and, within each, over channels.
    Filter {
        /// `[k, n]`.
        weights: ByteMatrix<'a>,
        /// It must divide `k`.
        taps: usize,
    },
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
    #[inline]
    pub(super) fn shape(&self) -> [usize; 2] {
        match *self {
            Self::Plain(b) | Self::Filter { weights: b, .. } => b.shape,
            Self::Packed(b) => b.shape,
            Self::Decoded { shape: [n, k], .. } => [k, n],
        }
    }

    #[inline]
    pub(super) fn is_signed(&self) -> bool {
        match *self {
            Self::Plain(b) | Self::Filter { weights: b, .. } => b.signed,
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
    taps: usize,
    pub(super) dot: Dot,
    /// Those of each panel, if `dot` saturates.
    pub(super) outliers: Vec<Box<[Outlier]>>,
}

impl PackedBytes {
    /// Packs an operand that is not packed yet.
    pub fn new<'a>(cpu: Cpu<'_>, b: impl Into<IntRight<'a>>) -> Result<Self> {
        let b = b.into();
        ensure!(!matches!(b, IntRight::Packed(_)), "the weight is packed already");
        let (shape @ [depth, cols], dot) = (b.shape(), Dot::new(cpu.backend));
        let taps = if let IntRight::Filter { taps, .. } = b { taps } else { 1 };
        ensure!(taps > 0 && depth.is_multiple_of(taps), "{taps} taps do not divide {depth} rows");
        let (len, pool) = (panel_len(dot.width, depth), cpu.for_work(&shape).pool);
        let mut buffer = Buffer::zeroed(&[cols.div_ceil(dot.width), len])?;
        let spare = || Buffer::zeroed(&[if taps > 1 { spare_len(depth) } else { 0 }]);
        let spares = (0..pool.threads()).map(|_| spare()).collect::<Result<Vec<_>>>()?;
        let panels = steps(0..cols, dot.width).zip(buffer.as_mut_slice().chunks_mut(len));
        pool.for_each_with(spares.into_iter(), panels, |spare, (cols, panel)| {
            pack_panel(cpu.backend, b, cols, panel, spare.as_mut_slice());
        });
        let mut packed = Self { buffer, signed: b.is_signed(), shape, taps, dot, outliers: Vec::new() };
        if let Some(dot) = Dot::saturating(cpu.backend) {
            packed.set_outliers_aside(dot);
        }
        Ok(packed)
    }

    /// Takes the quicker way to multiply, if few weights are too large for it.
    fn set_outliers_aside(&mut self, dot: Dot) {
        let firsts = (0..self.shape[1]).step_by(dot.width);
        let found = firsts.map(|col| outliers::find(dot.width, &self.panel(col).0[place(dot.width, 0, 0)..]));
        let Some(found) = found.collect::<Option<Vec<_>>>() else { return };
        let panels = self.buffer.as_mut_slice::<u8>().chunks_mut(panel_len(dot.width, self.shape[0]));
        for (panel, outliers) in panels.zip(&found) {
            for outlier in outliers {
                panel[place(dot.width, outlier.row as usize, outlier.col.into())] = 0;
            }
        }
        (self.dot, self.outliers) = (dot, found);
    }

    /// The panel that starts at a column.
    pub(super) fn panel(&self, col: usize) -> (&[u8], &[Outlier]) {
        let (index, len) = (col / self.dot.width, panel_len(self.dot.width, self.shape[0]));
        (&self.buffer.as_slice()[index * len..][..len], self.outliers.get(index).map_or(&[], |panel| panel))
    }

    /// `[k, n]`.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// Writes the elements back as they were given, with these distances from one row and from one column to the next.
    ///
    /// # Panics
    /// If they do not lie inside `to`.
    pub fn unpack<B: Byte>(&self, to: &mut [B], [down, across]: [usize; 2]) {
        let ([depth, cols], width) = (self.shape, self.dot.width);
        let (to, flip) = (bytemuck::cast_slice_mut::<B, u8>(to), if self.signed { 0 } else { SIGN });
        let channels = depth / self.taps;
        let start = |row: usize| (row % channels * self.taps + row / channels) * down;
        for cols in steps(0..cols, width) {
            let (panel, outliers) = self.panel(cols.start);
            for row in 0..depth {
                let start = start(row);
                for col in cols.clone() {
                    to[start + col * across] = panel[place(width, row, col - cols.start)] ^ flip;
                }
            }
            for &Outlier { row, col, weight } in outliers {
                to[start(row as usize) + (cols.start + usize::from(col)) * across] =
                    weight.cast_unsigned() ^ flip;
            }
        }
    }
}

impl Prepared for PackedBytes {
    fn bytes(&self) -> usize {
        let outliers = self.outliers.iter().map(|panel| size_of_val(panel) + size_of_val(&**panel));
        self.buffer.bytes() + outliers.sum::<usize>()
    }
}
