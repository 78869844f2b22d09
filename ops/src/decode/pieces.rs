//! Goes through a rectangle of a weight in pieces that stay in the cache.

use std::cell::Cell;
use std::ops::Range;

use opweave::kernel::Backend;
use opweave::kernel::product::{Codes, Lines, Matrix, Shifts};
use opweave::kernel::tiles::{LINE, Tile, steps};

use super::boxes::{Cover, Extent, axes_in, each};
use super::program::{CodeSlots, Outcome};
use super::weight::{Buffer, Found, Values, Weight};
use super::words::Words;
use super::{Axes, zero_of_levels};

/// The most bytes of any one value of a box.
const VALUE_BYTES: usize = 16 << 10;
/// The floats that are decoded before they are used.
const DECODED: usize = 4096;

/// A rectangle of a weight.
#[derive(Clone)]
pub(super) struct Area {
    pub lines: Range<usize>,
    pub positions: Range<usize>,
}

/// How a caller wants a rectangle to be cut.
#[derive(Clone, Copy)]
pub(super) struct Cutting {
    /// A piece has so many lines, if there are, even if it must then be short.
    pub least_lines: usize,
    /// The same for its positions.
    pub least_positions: usize,
    /// Whether all the lines are gone through before the next positions are.
    pub by_positions: bool,
}

impl Cutting {
    pub(super) fn by_lines(least_lines: usize) -> Self {
        Self { least_lines, least_positions: 1, by_positions: false }
    }
}

/// A piece may reach beyond the rectangle that was asked for.
#[derive(Clone, Copy)]
pub(super) enum Piece<'a> {
    Values(Matrix<'a>),
    Codes(Codes<'a>),
    Words(Words<'a>),
}

/// Lends memory that this thread keeps, which is allocated once.
macro_rules! with_kept {
    ($type:ty, |$kept:ident| $work:expr) => {{
        thread_local!(static KEPT: Cell<$type> = Cell::default());
        let mut $kept = KEPT.take();
        let result = $work;
        KEPT.set($kept);
        result
    }};
}

/// Lends this thread's room for floats.
pub(super) fn with_floats<R>(work: impl FnOnce(&mut Floats) -> R) -> R {
    with_kept!(Floats, |floats| work(&mut floats))
}

#[derive(Default)]
pub(super) struct Floats {
    pub decoded: Buffer,
    pub arranged: Buffer,
}

impl Area {
    pub(super) fn overlap(&self, other: &Self) -> Self {
        let common =
            |one: &Range<usize>, other: &Range<usize>| one.start.max(other.start)..one.end.min(other.end);
        Self {
            lines: common(&self.lines, &other.lines),
            positions: common(&self.positions, &other.positions),
        }
    }

    /// Counted from the corner of another.
    pub(super) fn within(&self, outer: &Self) -> Self {
        let from =
            |range: &Range<usize>, outer: &Range<usize>| range.start - outer.start..range.end - outer.start;
        Self { lines: from(&self.lines, &outer.lines), positions: from(&self.positions, &outer.positions) }
    }
}

impl Weight<'_> {
    /// Calls `take` with pieces that cover an area, and where each is.
    pub(super) fn for_each_piece(
        &self,
        area: &Area,
        cutting: Cutting,
        mut take: impl FnMut(&Area, Piece<'_>),
    ) {
        if area.lines.is_empty() || area.positions.is_empty() {
            return;
        }
        let most = self.most_in_box();
        let (rank, whole) = (self.shape.len(), self.field_axes());
        let longest = (most / cutting.least_lines.min(area.lines.len())).max(cutting.least_positions);
        let positions = Cover::new(&self.shape, self.line_axes..rank, whole, &area.positions, longest);
        let lines =
            Cover::new(&self.shape, 0..self.line_axes, whole, &area.lines, most / positions.longest());
        let (outer, inner) = if cutting.by_positions { (&positions, &lines) } else { (&lines, &positions) };
        with_kept!(Vec<Buffer>, |buffers| {
            let (mut values, mut extent) = (Values::new(self, &mut buffers), Extent::POINT);
            for outer_part in outer.clone() {
                outer.apply(&outer_part, &mut extent);
                for inner_part in inner.clone() {
                    inner.apply(&inner_part, &mut extent);
                    values.compute(extent);
                    let (first, second) = (outer_part.positions.clone(), inner_part.positions);
                    let (lines, positions) =
                        if cutting.by_positions { (second, first) } else { (first, second) };
                    self.take_box(&mut values, &Area { lines, positions }, area, &mut take);
                }
            }
        });
    }

    /// The most weights in a box, which is the more the smaller what is computed for each is.
    fn most_in_box(&self) -> usize {
        let (program, whole) = (self.program, self.whole());
        let all = axes_in(0..self.shape.len());
        let weights_for = |size: usize, axes: Axes| {
            (VALUE_BYTES / size).saturating_mul(whole.count(all & !axes).min(VALUE_BYTES))
        };
        let computed = (0..program.slots.len()).filter(|&slot| program.is_computed(slot));
        let stages =
            computed.map(|slot| weights_for(program.slots[slot].size.max(2), program.slots[slot].axes));
        // The results may have to be copied.
        let results = match &program.result {
            Outcome::Values(_) => weights_for(size_of::<f32>(), all),
            Outcome::Codes(slots) => {
                let codes = self.operand_is_dense(slots.bytes, self.positions() & !slots.fields);
                let codes = weights_for(program.slots[slots.bytes].size, all & !slots.fields)
                    .saturating_mul(if codes { 64 } else { 1 });
                let (axes, own) =
                    (self.block_axes(&whole, slots), |slot: usize| program.slots[slot].axes & self.lines());
                let lists = [Some(slots.scales), slots.shifts].into_iter().flatten().map(|slot| {
                    let leeway = if self.operand_is_dense(slot, axes) { 64 } else { 1 };
                    weights_for(size_of::<f32>(), own(slot) | axes).saturating_mul(leeway)
                });
                lists.fold(codes, usize::min)
            }
        };
        stages.fold(results, usize::min)
    }

    fn operand_is_dense(&self, slot: usize, axes: Axes) -> bool {
        slot < self.program.operands.len() && self.whole().is_dense(&self.operand(slot).1, axes)
    }

    fn has_words_across(&self) -> bool {
        self.field_axes() & self.lines() != 0
    }

    /// The axes of a line that count its blocks.
    fn block_axes(&self, extent: &Extent, slots: &CodeSlots) -> Axes {
        let own = |slot: usize| self.program.slots[slot].axes;
        let varying = (own(slots.scales) | slots.shifts.map_or(0, own)) & self.positions();
        let axes = axes_in(self.line_axes..each(varying).next_back().map_or(self.line_axes, |last| last + 1));
        let is_usual =
            Codes::has_block(extent.count(self.positions() & !axes), extent.count(self.positions()));
        if is_usual && !self.has_words_across() { axes } else { self.positions() }
    }

    /// Lends a box as pieces, in each of which the lines are evenly spaced.
    fn take_box(
        &self,
        values: &mut Values<'_>,
        held: &Area,
        wanted: &Area,
        take: &mut impl FnMut(&Area, Piece<'_>),
    ) {
        let extent = values.extent;
        let mut find = |slot: usize, inner: Axes| {
            (slot, values.dense(slot, inner, inner | self.program.slots[slot].axes & self.lines()))
        };
        let (main, blocks) = match &self.program.result {
            Outcome::Values(slot) => (find(*slot, self.positions()), None),
            Outcome::Codes(slots) => {
                let axes = self.block_axes(&extent, slots);
                let main = find(slots.bytes, self.positions() & !slots.fields);
                (
                    main,
                    Some((slots, axes, find(slots.scales, axes), slots.shifts.map(|slot| find(slot, axes)))),
                )
            }
        };
        let lists = blocks.iter().flat_map(|&(_, _, scales, shifts)| [Some(scales), shifts]).flatten();
        let is_even = |&first: &usize| {
            let axes = axes_in(first..self.line_axes) & !self.field_axes();
            lists.clone().chain([main]).all(|(_, found)| extent.even_stride(&found.place, axes).is_some())
        };
        let first_even = (0..self.line_axes).find(is_even).unwrap_or(self.line_axes);
        let (outer, even) = (axes_in(0..first_even), axes_in(first_even..self.line_axes));
        let shape = [extent.count(even), held.positions.len()];

        for (group, lines) in steps(held.lines.clone(), shape[0]).enumerate() {
            if lines.end <= wanted.lines.start || wanted.lines.end <= lines.start {
                continue;
            }
            let bytes = |(slot, mut found): (usize, Found)| {
                found.place = extent.advanced(found.place, outer, group);
                Lines {
                    data: values.bytes(slot, &found),
                    stride: extent.even_stride(&found.place, even & !self.field_axes()).unwrap_or(0),
                }
            };
            let piece = match blocks {
                None => {
                    let Lines { data, stride } = typed::<f32>(bytes(main));
                    Piece::Values(Matrix::new(data, shape, [stride, 1]))
                }
                Some((slots, axes, scales, shifts)) => {
                    let shifts = match shifts.map(bytes).map(typed) {
                        None => Shifts::None,
                        Some(offsets) if slots.adds => Shifts::Offsets(offsets),
                        Some(zeros) => Shifts::Zeros(zeros),
                    };
                    let block = extent.count(self.positions() & !axes);
                    let (format, scales) = (&slots.format, typed(bytes(scales)));
                    self.piece_of(slots, Codes { format, shape, bytes: bytes(main), block, scales, shifts })
                }
            };
            take(&Area { lines, positions: held.positions.clone() }, piece);
        }
    }

    /// The stride of `codes.bytes` counts elements of their slot, which may be words.
    fn piece_of<'a>(&self, slots: &CodeSlots, mut codes: Codes<'a>) -> Piece<'a> {
        let Codes { format, bytes, scales, shifts, .. } = codes;
        if self.has_words_across() {
            let zero = zero_of_levels(format.levels()).expect("inference checked the levels");
            return Piece::Words(Words {
                bits: format.packing().bits,
                zero,
                words: typed(bytes),
                scales,
                shifts,
            });
        }
        codes.bytes.stride *= self.program.slots[slots.bytes].size;
        if let Some(code) = codes.invalid_code() {
            let count = format.levels().len();
            self.fail(opweave::error!("a weight's code is {code}, but its table has {count} entries"));
        }
        Piece::Codes(codes)
    }
}

/// Lines of aligned bytes as elements, which their stride counts already.
fn typed<T: bytemuck::Pod>(Lines { data, stride }: Lines<'_, u8>) -> Lines<'_, T> {
    Lines { data: bytemuck::cast_slice(&data[..data.len() - data.len() % size_of::<T>()]), stride }
}

impl Piece<'_> {
    /// Calls `take` with matrices of floats that make up what it has of `wanted`, and where each is in that.
    pub(super) fn for_each_matrix(
        self,
        backend: Backend,
        [held, wanted]: [&Area; 2],
        least_lines: usize,
        buffer: &mut Buffer,
        mut take: impl FnMut(Area, Matrix<'_>),
    ) {
        let common = held.overlap(wanted);
        let own = common.within(held);
        let decode = |lines: Range<usize>, positions: Range<usize>, to: Tile<'_>| match self {
            Self::Values(matrix) => matrix.block(lines, positions).copy_to(backend, to),
            Self::Codes(codes) => codes.decode(backend, lines, positions, to),
            Self::Words(words) => words.decode(backend, lines, positions, to),
        };
        // Floats need no copy.
        if let Self::Values(matrix) = self {
            return take(common.within(wanted), matrix.block(own.lines, own.positions));
        }
        let start = own.positions.start - own.positions.start % Codes::GRAIN;
        let longest = (DECODED / least_lines.min(own.lines.len())).next_multiple_of(Codes::GRAIN);
        let width = longest.min((own.positions.end - start).next_multiple_of(Codes::GRAIN));
        // The extra line keeps the rows from all falling into the same set of the cache.
        let (height, stride) = ((DECODED / width).max(1), width + LINE);
        let height = if height > least_lines { height - height % least_lines } else { height };
        let floats = buffer.reserve::<f32>(height * stride);
        for lines in steps(own.lines.clone(), height) {
            for positions in steps(start..own.positions.end, width) {
                let shape = [lines.len(), positions.len()];
                decode(lines.clone(), positions.clone(), Tile::new(floats, shape, stride));
                let skipped = own.positions.start.saturating_sub(positions.start);
                let shifted = |range: Range<usize>, by: usize| range.start + by..range.end + by;
                let area = Area {
                    lines: shifted(lines.clone(), held.lines.start),
                    positions: shifted(positions.start + skipped..positions.end, held.positions.start),
                };
                take(
                    area.within(wanted),
                    Matrix::new(floats, shape, [stride, 1]).block(0..shape[0], skipped..shape[1]),
                );
            }
        }
    }
}
