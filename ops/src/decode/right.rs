//! A weight that a recipe makes, as the right operand of a product.

use opweave::kernel::product::{Matrix, Right, Upcoming, add_product};
use opweave::kernel::tiles::{Rect, Tile, steps};
use opweave::kernel::{Backend, MAX_LANES};

use super::boxes::each;
use super::pieces::{Area, Cutting, Piece, with_floats};
use super::program::Outcome;
use super::weight::Weight;

/// With more rows on the left, turning the weight into panels pays.
const MOST_VECTORS: usize = 8;
/// The rows or columns that a vector is multiplied with side by side.
const STREAMS: usize = 8;
/// The elements of all the rows that are arranged at a time, which stay in the level-1 cache.
const MOST_ARRANGED: usize = 8192;

pub(super) struct WeightMatrix<'a> {
    pub weight: &'a Weight<'a>,
    /// Whether each line belongs to an output. If not, it belongs to a step of the inner axis.
    pub by_outputs: bool,
}

impl WeightMatrix<'_> {
    fn area(&self, Rect { rows: depth, cols: outputs, .. }: Rect) -> Area {
        if self.by_outputs {
            Area { lines: outputs, positions: depth }
        } else {
            Area { lines: depth, positions: outputs }
        }
    }

    /// A piece with a row for each step of the inner axis, and where it is.
    fn upright<'m>(&self, Area { lines, positions }: Area, piece: Matrix<'m>) -> (Rect, Matrix<'m>) {
        let (rows, cols, piece) =
            if self.by_outputs { (positions, lines, piece.transposed()) } else { (lines, positions, piece) };
        (Rect { matrix: 0, rows, cols }, piece)
    }

    /// `x` has the columns that meet the area.
    fn add_area(&self, backend: Backend, x: Matrix<'_>, area: &Area, y: &mut Tile<'_>) {
        let has_codes = matches!(self.weight.program.result, Outcome::Codes(_));
        // Whole lines are read where they lie. The same arranged rows serve all those of codes.
        let cutting = match self.by_outputs {
            true => Cutting { by_positions: has_codes, ..Cutting::by_lines(1) },
            false => Cutting::by_lines(if has_codes { 2 * STREAMS } else { STREAMS }),
        };
        with_floats(|floats| {
            let mut arranged = None;
            self.weight.for_each_piece(area, cutting, |held, piece| {
                let common = held.overlap(area);
                if let (Piece::Codes(codes), true) =
                    (piece, self.by_outputs && common.positions == held.positions)
                {
                    let Area { lines, positions } = common.within(area);
                    let (x, spare) = (
                        x.block(0..x.rows(), positions.clone()),
                        floats.arranged.reserve(x.rows() * codes.arranged_len()),
                    );
                    let is_new = arranged.as_ref().is_none_or(|(held, _)| *held != positions);
                    if is_new {
                        arranged = Some((positions, codes.arrange(backend, x, spare)));
                    }
                    if let Some((_, Some(order))) = &arranged {
                        let codes = codes.lines(common.within(held).lines);
                        return codes.add_dots(order, spare, y.block(0..x.rows(), lines));
                    }
                }
                if !self.by_outputs && common.positions == held.positions {
                    let (Area { lines, positions }, own) = (common.within(area), common.within(held).lines);
                    let (x, y) = (x.block(0..x.rows(), lines), y.block(0..x.rows(), positions));
                    let is_done = match piece {
                        Piece::Codes(codes) => codes.lines(own).add_lines(backend, x, y),
                        Piece::Words(words) => words.add_lines(backend, x, own.start, y),
                        Piece::Values(_) => false,
                    };
                    if is_done {
                        return;
                    }
                }
                piece.for_each_matrix(backend, [held, area], STREAMS, &mut floats.decoded, |part, piece| {
                    let (Rect { rows, cols, .. }, piece) = self.upright(part, piece);
                    for (x, y) in x.f32_rows().zip(y.rows()) {
                        add_product(backend, &x[rows.clone()], piece, &mut y[cols.clone()]);
                    }
                });
            });
        });
    }
}

impl Right for WeightMatrix<'_> {
    fn shape(&self) -> [usize; 2] {
        let [lines, positions] =
            [self.weight.lines(), self.weight.positions()].map(|axes| self.weight.whole().count(axes));
        if self.by_outputs { [positions, lines] } else { [lines, positions] }
    }

    fn pack(&self, backend: Backend, rect: Rect, to: &mut [f32]) {
        let (width, depth) = (backend.panel_width(), rect.rows.len());
        if !rect.cols.len().is_multiple_of(width) {
            to[rect.cols.len() / width * depth * width..][..depth * width].fill(0.0);
        }
        let area = self.area(rect);
        with_floats(|floats| {
            self.weight.for_each_piece(&area, Cutting::by_lines(MAX_LANES), |held, piece| {
                if let Piece::Codes(codes) = piece
                    && self.by_outputs
                    && codes.has_panels()
                {
                    let common = held.overlap(&area);
                    let (Area { lines, positions }, place) = (common.within(held), common.within(&area));
                    let to = &mut to[place.positions.start * width..];
                    return codes.decode_panels(
                        backend,
                        [lines, positions],
                        to,
                        [place.lines.start, depth * width],
                    );
                }
                piece.for_each_matrix(
                    backend,
                    [held, &area],
                    MAX_LANES,
                    &mut floats.decoded,
                    |part, piece| {
                        let (Rect { rows, cols, .. }, piece) = self.upright(part, piece);
                        for panel in steps(cols.start - cols.start % width..cols.end, width) {
                            let first = panel.start.max(cols.start);
                            let part = piece.block(0..rows.len(), first - cols.start..panel.end - cols.start);
                            let corner = panel.start * depth + rows.start * width + first - panel.start;
                            part.copy_to(backend, Tile::new(&mut to[corner..], part.shape(), width));
                        }
                    },
                );
            });
        });
    }

    fn upcoming(&self, rect: Rect) -> Upcoming<'_> {
        let (weight, Area { lines, positions }) = (self.weight, self.area(rect));
        let (whole, mut upcoming) = (weight.whole(), Upcoming::default());
        for (slot, operand) in
            weight.program.operands.iter().enumerate().filter(|(_, operand)| !operand.is_table)
        {
            let (bytes, place) = weight.operand(slot);
            let is_large = operand.axes & weight.lines() != 0 && operand.axes & weight.positions() != 0;
            if !is_large || lines.is_empty() || positions.is_empty() {
                continue;
            }
            let at = |line, position| {
                whole
                    .advanced(whole.advanced(place, weight.lines(), line), weight.positions(), position)
                    .offset
            };
            let first = at(lines.start, positions.start);
            let len = at(lines.start, positions.end - 1).saturating_sub(first) + 1;
            let inner = each(operand.axes & weight.lines())
                .next_back()
                .map_or(0, |axis| place.strides[axis].unsigned_abs());
            let runs = at(lines.end - 1, positions.start).saturating_sub(first) / inner.max(1) + 1;
            let bytes = bytes.get(first * operand.size..).unwrap_or_default();
            upcoming = upcoming.and(bytes, [runs.min(lines.len()), len * operand.size], inner * operand.size);
        }
        upcoming
    }

    fn grain(&self) -> usize {
        let inner = if self.by_outputs {
            &self.weight.shape[self.weight.line_axes..]
        } else {
            &self.weight.shape[..self.weight.line_axes]
        };
        inner.iter().skip(1).product()
    }

    fn most_vectors(&self) -> usize {
        MOST_VECTORS
    }

    fn add_product(&self, backend: Backend, x: Matrix<'_>, rect: Rect, mut y: Tile<'_>) {
        let first = rect.rows.start;
        for rows in steps(rect.rows.clone(), MOST_ARRANGED / x.rows().next_power_of_two()) {
            let x = x.block(0..x.rows(), rows.start - first..rows.end - first);
            self.add_area(backend, x, &self.area(Rect { rows, ..rect.clone() }), &mut y);
        }
    }
}
