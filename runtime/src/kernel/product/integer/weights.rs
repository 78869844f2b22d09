//! The right operand of a product of bytes.

use super::panels::{pack_panel, panel_len, place, spare_len};
use super::{ByteMatrix, SIGN};
use crate::kernel::tiles::{Buffer, Cpu, steps};
use crate::kernel::{Backend, Byte, Prepared};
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
    pub(super) backend: Backend,
}

impl PackedBytes {
    /// Packs an operand that is not packed yet.
    pub fn new<'a>(cpu: Cpu<'_>, b: impl Into<IntRight<'a>>) -> Result<Self> {
        let b = b.into();
        ensure!(!matches!(b, IntRight::Packed(_)), "the weight is packed already");
        let (shape @ [depth, cols], width) = (b.shape(), cpu.backend.panel_width());
        let taps = if let IntRight::Filter { taps, .. } = b { taps } else { 1 };
        ensure!(taps > 0 && depth.is_multiple_of(taps), "{taps} taps do not divide {depth} rows");
        let (len, pool) = (panel_len(cpu.backend, depth), cpu.for_work(&shape).pool);
        let mut buffer = Buffer::zeroed(&[cols.div_ceil(width), len])?;
        let spare = || Buffer::zeroed(&[if taps > 1 { spare_len(depth) } else { 0 }]);
        let spares = (0..pool.threads()).map(|_| spare()).collect::<Result<Vec<_>>>()?;
        let panels = steps(0..cols, width).zip(buffer.as_mut_slice().chunks_mut(len));
        pool.for_each_with(spares.into_iter(), panels, |spare, (cols, panel)| {
            pack_panel(cpu.backend, b, cols, panel, spare.as_mut_slice());
        });
        Ok(Self { buffer, signed: b.is_signed(), shape, taps, backend: cpu.backend })
    }

    /// The panel that starts at a column.
    pub(super) fn panel(&self, col: usize) -> &[u8] {
        let len = panel_len(self.backend, self.shape[0]);
        &self.buffer.as_slice()[col / self.backend.panel_width() * len..][..len]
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
        let ([depth, cols], width) = (self.shape, self.backend.panel_width());
        let (to, flip) = (bytemuck::cast_slice_mut::<B, u8>(to), if self.signed { 0 } else { SIGN });
        let channels = depth / self.taps;
        let start = |row: usize| (row % channels * self.taps + row / channels) * down;
        for cols in steps(0..cols, width) {
            let panel = self.panel(cols.start);
            for row in 0..depth {
                let start = start(row);
                for col in cols.clone() {
                    to[start + col * across] = panel[place(width, row, col - cols.start)] ^ flip;
                }
            }
        }
    }
}

impl Prepared for PackedBytes {
    fn bytes(&self) -> usize {
        self.buffer.bytes()
    }
}
