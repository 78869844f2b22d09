//! The right operand in panels: strips of columns as wide as a tile of sums, each stored row after row.

use std::ops::Range;

use super::{Matrix, MatrixElement, Right, Upcoming, add_product};
use crate::Result;
use crate::kernel::simd::Format;
use crate::kernel::tiles::{Buffer, Cpu, Rect, Tile, steps};
use crate::kernel::{Backend, Prepared};

/// A multiple of every backend's panel width. Work is cut at multiples of it.
pub const WIDEST_PANEL: usize = 64;
/// Rows that are copied to every panel before the next are, so that the source is read in long runs.
const BAND: usize = 32;
/// Columns that one task packs.
const PACKED_AT_ONCE: usize = 4 * WIDEST_PANEL;

/// A right operand of [`multiply`](super::multiply): strips of [`Backend::panel_width`] columns, each stored row
/// after row.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    pub(super) data: &'a [f32],
    pub(super) stride: usize,
    /// The panel that is needed after these, to be fetched meanwhile.
    pub(super) next: &'a [f32],
    /// The block that will be packed after these, likewise.
    pub(super) upcoming: Option<&'a Upcoming<'a>>,
}

impl<'a> Panels<'a> {
    /// Panels that start `stride` elements apart.
    #[inline]
    pub fn new(data: &'a [f32], stride: usize) -> Self {
        Self { data, stride, next: data, upcoming: None }
    }

    /// With a hint: the first panel of `next` is fetched while the last of these is used.
    #[inline]
    pub fn followed_by(self, next: Self) -> Self {
        Self { next: next.data, ..self }
    }

    /// The panels from the one that starts at column `col`, from row `row` down.
    pub(super) fn at(self, backend: Backend, row: usize, col: usize) -> Self {
        let width = backend.panel_width();
        self.skip(col / width * self.stride + row * width)
    }

    /// The panels that start so much further on.
    #[inline]
    pub fn skip(self, elements: usize) -> Self {
        Self::new(self.data.get(elements..).unwrap_or_default(), self.stride)
    }
}

/// Copies `b` to the rows from `first` on of panels that are `depth` rows deep.
pub fn pack_rows(backend: Backend, b: Matrix<'_>, first: usize, depth: usize, to: &mut [f32]) {
    let width = backend.panel_width();
    let band = if b.has_contiguous_rows() { BAND } else { b.rows().max(1) };
    for rows in steps(0..b.rows(), band) {
        for cols in steps(0..b.cols(), width) {
            let part = &mut to[cols.start * depth + (first + rows.start) * width..][..rows.len() * width];
            if cols.len() < width {
                // The spare lanes are computed and dropped, but stale denormals would slow them.
                part.fill(0.0);
            }
            b.block(rows.clone(), cols.clone())
                .copy_to(backend, Tile::new(part, [rows.len(), cols.len()], width));
        }
    }
}

/// A right operand that is packed once and used many times. 16-bit elements stay 16 bits wide.
pub struct PackedB {
    buffer: Buffer,
    format: Format,
    shape: [usize; 2],
    width: usize,
}

impl PackedB {
    /// Packs `b`, which has a row for each step of the inner axis.
    pub fn new(cpu: Cpu<'_>, b: Matrix<'_>) -> Result<Self> {
        if b.format() == Format::F32 {
            return Self::of(cpu, &b, 0);
        }
        Self::build(cpu, b.format(), b.shape(), |cols, to| {
            pack_halves(b.block(0..b.rows(), cols), cpu.backend.panel_width(), to);
        })
    }

    /// Packs one matrix of any operand, as `f32`.
    pub fn of(cpu: Cpu<'_>, b: &dyn Right, matrix: usize) -> Result<Self> {
        let shape = b.shape();
        Self::build(cpu, Format::F32, shape, |cols, to| {
            b.pack(cpu.backend, Rect { matrix, rows: 0..shape[0], cols }, to)
        })
    }

    /// Lets `pack` fill the zeroed panels of each range of columns.
    fn build<T: bytemuck::Pod + Send>(
        cpu: Cpu<'_>,
        format: Format,
        shape @ [depth, cols]: [usize; 2],
        pack: impl Fn(Range<usize>, &mut [T]) + Sync,
    ) -> Result<Self> {
        let width = cpu.backend.panel_width();
        let mut buffer = Buffer::zeroed(&[depth, cols.div_ceil(width), width, format.size()])?;
        if depth > 0 {
            let parts =
                steps(0..cols, PACKED_AT_ONCE).zip(buffer.as_mut_slice().chunks_mut(depth * PACKED_AT_ONCE));
            cpu.for_work(&shape).pool.for_each(parts, |(cols, to)| pack(cols, to));
        }
        Ok(Self { buffer, format, shape, width })
    }

    /// Writes the elements back, with these distances from one row and from one column to the next.
    ///
    /// # Panics
    /// If they do not lie inside `to`.
    pub fn unpack<T: MatrixElement>(&self, to: &mut [T], [down, across]: [usize; 2]) {
        let [depth, cols] = self.shape;
        let is_same_type = self.format.size() == size_of::<T>();
        assert!(is_same_type || self.format == Format::F32, "16-bit elements are unpacked as they were");
        for (panel, cols) in steps(0..cols, self.width).enumerate() {
            for row in 0..depth {
                let first = (panel * depth + row) * self.width;
                for (at, col) in (first..).zip(cols.clone()) {
                    to[row * down + col * across] = if is_same_type {
                        self.buffer.as_slice::<T>()[at]
                    } else {
                        T::narrow(self.buffer.as_slice::<f32>()[at])
                    };
                }
            }
        }
    }

    /// The whole width of the panel that starts at column `col`.
    fn panel(&self, col: usize) -> Matrix<'_> {
        let shape = [self.shape[0], self.width];
        Matrix::with_format(self.buffer.as_slice(), self.format, shape, [self.width, 1])
            .offset(col * shape[0])
    }
}

impl Prepared for PackedB {
    fn bytes(&self) -> usize {
        self.buffer.bytes()
    }
}

/// The one matrix serves the whole batch.
impl Right for PackedB {
    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn pack(&self, backend: Backend, Rect { rows, cols, .. }: Rect, to: &mut [f32]) {
        let len = rows.len() * self.width;
        for (panel, col) in cols.step_by(self.width).enumerate() {
            let run = self.panel(col).view(rows.start * self.width, [1, len], [len, 1]);
            run.copy_to(backend, Tile::new(&mut to[panel * len..], [1, len], len));
        }
    }

    fn upcoming(&self, Rect { rows, cols, .. }: Rect) -> Upcoming<'_> {
        let row = self.width * self.format.size();
        let first = (cols.start / self.width * self.shape[0] + rows.start) * row;
        let bytes = self.buffer.as_slice::<u8>().get(first..).unwrap_or_default();
        Upcoming::default().and(
            bytes,
            [cols.len().div_ceil(self.width), rows.len() * row],
            self.shape[0] * row,
        )
    }

    fn packed(&self, backend: Backend, _: usize) -> Option<Panels<'_>> {
        assert_eq!(
            self.width,
            backend.panel_width(),
            "weights are packed for the instructions that use them"
        );
        (self.format == Format::F32).then(|| Panels::new(self.buffer.as_slice(), self.shape[0] * self.width))
    }

    fn most_vectors(&self) -> usize {
        usize::from(self.format != Format::F32)
    }

    fn add_product(&self, backend: Backend, x: Matrix<'_>, Rect { rows, cols, .. }: Rect, mut y: Tile<'_>) {
        for (x, y) in x.f32_rows().zip(y.rows()) {
            for (col, y) in cols.clone().step_by(self.width).zip(y.chunks_mut(self.width)) {
                add_product(backend, x, self.panel(col).block(rows.clone(), 0..y.len()), y);
            }
        }
    }
}

fn pack_halves(b: Matrix<'_>, width: usize, to: &mut [[u8; 2]]) {
    let (from, [down, across]) = (b.bytes().as_chunks::<2>().0, b.strides());
    let band = if across == 1 { BAND } else { b.rows() };
    for rows in steps(0..b.rows(), band) {
        for cols in steps(0..b.cols(), width) {
            for row in rows.clone() {
                let to = &mut to[cols.start * b.rows() + row * width..][..cols.len()];
                let from = &from[row * down + cols.start * across..];
                match across {
                    1 => to.copy_from_slice(&from[..cols.len()]),
                    _ => to.iter_mut().enumerate().for_each(|(col, to)| *to = from[col * across]),
                }
            }
        }
    }
}
