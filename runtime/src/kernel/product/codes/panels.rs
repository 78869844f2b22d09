//! Turns lines of codes into the columns of panels.
//!
//! The words of several lines are transposed while they are still packed, which is a fraction of the work of transposing
//! their floats. Each field of such a vector of words is then a row of a panel, and its scales are a vector too.

use std::ops::Range;

use super::levels::{FLOATS, LINEAR, LOOKED_UP, Levels, PICKED, WRITTEN};
use super::{Codes, Lines, Shifts};
use crate::kernel::tiles::steps;
use crate::kernel::{Backend, MAX_LANES, Nibbles, Simd, Vector, dispatch};

/// The most positions that are decoded at a time.
const CHUNK: usize = 384;
/// The words that hold so many codes, in whole squares. Those that start or end within a run have shorter codes.
const MOST_WORDS: usize = CHUNK / 4 + MAX_LANES;
const MOST_RUN: usize = 64;
const MOST_BLOCKS: usize = (CHUNK / MAX_LANES + 1).next_multiple_of(MAX_LANES);

/// Two vectors of a panel's row. On AVX2 they are a cache line, which is then written once.
type Pair<S> = [Vector<f32, S>; 2];

/// Where a position's code is among the words of a chunk.
#[derive(Clone, Copy, Default)]
struct Place {
    word: u8,
    shift: u8,
}

/// Some positions, as they lie in any line.
struct Chunk {
    positions: Range<usize>,
    words: Range<usize>,
    places: [Place; CHUNK],
}

impl Codes<'_> {
    /// Whether [`decode_panels`](Self::decode_panels) can take these codes.
    pub fn has_panels(&self) -> bool {
        self.block > 1 && self.format.packing.run <= MOST_RUN
    }

    /// Writes the weights of some positions of some lines into panels that start `stride` apart, with a column for each
    /// line from column `first` on. `to` starts at the row of the first position.
    ///
    /// # Panics
    /// Unless it [has panels](Self::has_panels), the piece lies inside the matrix, and `to` has room for it.
    pub fn decode_panels(
        &self,
        backend: Backend,
        [lines, positions]: [Range<usize>; 2],
        to: &mut [f32],
        [first, stride]: [usize; 2],
    ) {
        assert!(lines.end <= self.shape[0] && positions.end <= self.shape[1], "a piece must fit the matrix");
        assert!(self.has_panels() && Self::has_block(self.block, self.shape[1]));
        if lines.is_empty() || positions.is_empty() {
            return;
        }
        let (last, width) = (first + lines.len() - 1, backend.panel_width());
        assert!(
            last / width * stride + (positions.len() - 1) * width + last % width < to.len(),
            "the panels must have room for a piece"
        );
        for part in steps(positions.clone(), CHUNK) {
            let to = &mut to[(part.start - positions.start) * width..];
            let chunk = self.chunk(part);
            dispatch!(backend, |simd| self.decode_chunk(simd, &chunk, lines.clone(), to, [first, stride]));
        }
    }

    fn chunk(&self, positions: Range<usize>) -> Chunk {
        let packing = self.format.packing;
        let (run, fields) = (packing.run, packing.fields());
        let mut group = positions.start / (run * fields) * run;
        let (mut field, mut within) = (positions.start / run % fields, positions.start % run);
        let words = group / 4..(positions.end.div_ceil(run * fields) * run).div_ceil(4);
        let mut places = [Place::default(); CHUNK];
        for place in &mut places[..positions.len()] {
            let byte = group + within;
            *place = Place {
                word: (byte / 4 - words.start) as u8,
                shift: (byte % 4 * 8 + packing.shift(field)) as u8,
            };
            within += 1;
            if within == run {
                (within, field) = (0, field + 1);
            }
            if field == fields {
                (field, group) = (0, group + run);
            }
        }
        Chunk { positions, words, places }
    }

    #[inline(always)]
    fn decode_chunk<S: Simd>(
        &self,
        simd: S,
        chunk: &Chunk,
        lines: Range<usize>,
        to: &mut [f32],
        [first, stride]: [usize; 2],
    ) {
        let (width, zero) = (S::LANES * S::TILE_VECTORS, [simd.splat(0.0); 2]);
        let blocks = chunk.positions.start / self.block..chunk.positions.end.div_ceil(self.block);
        let are_floats = self.are_floats(lines.clone(), chunk.positions.clone());
        let (mut words, mut scales, mut shifts) =
            ([zero; MOST_WORDS], [zero; MOST_BLOCKS], [zero; MOST_BLOCKS]);
        // A strip is the columns of one pair.
        for columns in steps(first - first % (2 * S::LANES)..first + lines.len(), 2 * S::LANES) {
            let column = columns.start.max(first);
            let own = lines.start + column - first..lines.start + columns.end - first;
            turn(simd, self.bytes, &own, chunk.words.clone(), &mut words);
            turn(simd, bytes_of(self.scales), &own, blocks.clone(), &mut scales);
            if let Shifts::Zeros(list) | Shifts::Offsets(list) = self.shifts {
                turn(simd, bytes_of(list), &own, blocks.clone(), &mut shifts);
            }
            let strip = Strip {
                simd,
                codes: self,
                chunk,
                columns: own.len(),
                words: &words,
                scales: &scales,
                shifts: &shifts,
            };
            let to = &mut to[column / width * stride + column % width..];
            match self.format.linear {
                _ if are_floats => strip.write::<FLOATS>(to),
                _ if self.format.count <= S::LANES => strip.write::<PICKED>(to),
                Some(_) => strip.write::<LINEAR>(to),
                None if self.format.count <= MAX_LANES => strip.write::<WRITTEN>(to),
                None => strip.write::<LOOKED_UP>(to),
            }
        }
    }
}

fn bytes_of(list: Lines<'_, f32>) -> Lines<'_, u8> {
    Lines { data: bytemuck::cast_slice(list.data), stride: list.stride * size_of::<f32>() }
}

/// Writes a pair for each of some words of a line, with a lane for each of `lines`.
#[inline(always)]
fn turn<S: Simd>(
    simd: S,
    bytes: Lines<'_, u8>,
    lines: &Range<usize>,
    words: Range<usize>,
    to: &mut [Pair<S>],
) {
    for (half, lines) in steps(lines.clone(), S::LANES).enumerate() {
        for (first, to) in words.clone().step_by(S::LANES).zip(to.chunks_exact_mut(S::LANES)) {
            let mut square = [simd.splat(0.0); MAX_LANES];
            for (line, vector) in square[..S::LANES].iter_mut().enumerate() {
                let line = bytes.from((lines.start + line).min(lines.end - 1));
                *vector = Vector::from_bits(simd.load_quads(&line[4 * first..]));
            }
            simd.transpose(&mut square);
            for (to, &vector) in to.iter_mut().zip(&square) {
                to[half] = vector;
            }
        }
    }
}

/// A chunk of up to a pair's worth of lines, transposed.
struct Strip<'a, S: Simd> {
    simd: S,
    codes: &'a Codes<'a>,
    chunk: &'a Chunk,
    columns: usize,
    words: &'a [Pair<S>],
    scales: &'a [Pair<S>],
    shifts: &'a [Pair<S>],
}

impl<S: Simd> Strip<'_, S> {
    #[inline(always)]
    fn write<const LEVELS: u8>(&self, to: &mut [f32]) {
        let Self { simd, codes, chunk: Chunk { positions, places, .. }, columns, words, .. } = *self;
        let (width, levels) = (S::LANES * S::TILE_VECTORS, Levels::<S, LEVELS>::new(simd, codes.format));
        let table =
            (LEVELS == WRITTEN).then(|| simd.table(&codes.format.table[..MAX_LANES], Nibbles::LowFirst));
        let blocks = steps(positions.start - positions.start % codes.block..positions.end, codes.block);
        for (block, (&scales, &shifts)) in blocks.zip(self.scales.iter().zip(self.shifts)) {
            let rows = block.start.saturating_sub(positions.start)..block.end - positions.start;
            let (zeros, offsets) = match codes.shifts {
                Shifts::Offsets(_) => ([simd.splat(levels.zero); 2], shifts),
                _ => ([shifts[0] + levels.zero, shifts[1] + levels.zero], [simd.splat(0.0); 2]),
            };
            let weights = {
                #[inline(always)]
                |place: Place, half: usize| {
                    let codes = words[usize::from(place.word)][half].to_bits() >> u32::from(place.shift);
                    let level = match &table {
                        Some(table) if LEVELS == WRITTEN => table.get(codes),
                        _ => levels.uncentred(codes),
                    };
                    (level - zeros[half]).mul_add(scales[half], offsets[half])
                }
            };
            let rows = to[rows.start * width..].chunks_mut(width).zip(&places[rows]);
            if columns == 2 * S::LANES {
                for (row, &place) in rows {
                    let (row, pair) = (&mut row[..2 * S::LANES], [weights(place, 0), weights(place, 1)]);
                    simd.store(row, pair[0]);
                    simd.store(&mut row[S::LANES..], pair[1]);
                }
            } else {
                for (row, &place) in rows {
                    for (half, to) in row[..columns].chunks_mut(S::LANES).enumerate() {
                        simd.store(to, weights(place, half));
                    }
                }
            }
        }
    }
}
