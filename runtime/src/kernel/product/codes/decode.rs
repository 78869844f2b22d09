//! Turns a piece of a matrix of codes into floats.

use std::ops::Range;

use super::{Codes, Packing, Shifts};
use crate::kernel::tiles::{Tile, steps};
use crate::kernel::{Backend, MAX_LANES, Simd, Vector, dispatch};

/// The codes of a line that are unpacked at a time.
const CHUNK: usize = 512;

/// How a vector of codes becomes its levels. They are numbers so that they can be generic parameters.
pub(super) const LINEAR: u8 = 0;
/// The levels fit one vector.
pub(super) const PICKED: u8 = 1;
pub(super) const LOOKED_UP: u8 = 2;
/// They fit two, and a pass of its own has written them already.
const WRITTEN: u8 = 3;

impl Codes<'_> {
    /// What a piece must start at a multiple of, along a line.
    pub const GRAIN: usize = 32;

    /// Writes the weights of some positions of some lines into a tile of that shape.
    ///
    /// # Panics
    /// If they lie outside the matrix, or do not start at a multiple of [`GRAIN`](Self::GRAIN).
    pub fn decode(&self, backend: Backend, lines: Range<usize>, positions: Range<usize>, to: Tile<'_>) {
        let is_inside = lines.end <= self.shape[0] && positions.end <= self.shape[1];
        assert!(
            is_inside && to.shape() == [lines.len(), positions.len()],
            "a piece must fit the matrix and the tile"
        );
        assert!(positions.start.is_multiple_of(Self::GRAIN) && Self::has_block(self.block, self.shape[1]));
        dispatch!(backend, |simd| match self.format.linear {
            _ if self.format.count <= simd.lanes() => self.decode_as::<_, PICKED>(simd, lines, positions, to),
            Some(_) => self.decode_as::<_, LINEAR>(simd, lines, positions, to),
            None if self.format.count <= MAX_LANES =>
                self.decode_as::<_, WRITTEN>(simd, lines, positions, to),
            None => self.decode_as::<_, LOOKED_UP>(simd, lines, positions, to),
        });
    }

    #[inline(always)]
    fn decode_as<S: Simd, const LEVELS: u8>(
        &self,
        simd: S,
        lines: Range<usize>,
        positions: Range<usize>,
        mut to: Tile<'_>,
    ) {
        let format = self.format;
        let (flips, zero) = format.linear.unwrap_or_default();
        let flip = flips & ((1 << format.packing.bits) - 1);
        let levels =
            Levels::<S, LEVELS> { simd, table: &format.table, picks: simd.load(&format.table), flip, zero };
        let lookup = (LEVELS == WRITTEN)
            .then(|| simd.table(&format.table[..MAX_LANES], crate::kernel::Nibbles::LowFirst));
        let mut unpacked = [0; CHUNK];
        for part in steps(positions.clone(), CHUNK) {
            let (first_block, within) = (part.start / self.block, part.start % self.block);
            let mut tile = to.block(0..lines.len(), part.start - positions.start..part.end - positions.start);
            for (line, to) in lines.clone().zip(tile.rows()) {
                let codes = match format.packing.bits {
                    8 => &self.bytes.from(line)[part.clone()],
                    _ => unpack(format.packing, self.bytes.from(line), part.clone(), &mut unpacked),
                };
                if let Some(lookup) = &lookup {
                    lookup.look_up_bytes(codes, to);
                }
                let scales = &self.scales.from(line)[first_block..];
                let (shifts, is_zero) = match self.shifts {
                    Shifts::None => (None, false),
                    Shifts::Zeros(zeros) => (Some(&zeros.from(line)[first_block..]), true),
                    Shifts::Offsets(offsets) => (Some(&offsets.from(line)[first_block..]), false),
                };
                let line = Line { codes, scales, shifts, is_zero };
                if self.block == 1 {
                    levels.scale_each(line, to);
                } else {
                    levels.scale_blocks(line, [self.block - within, self.block], to);
                }
            }
        }
    }
}

/// Part of a line, from its first code and that one's block on.
#[derive(Clone, Copy)]
struct Line<'a> {
    codes: &'a [u8],
    scales: &'a [f32],
    shifts: Option<&'a [f32]>,
    is_zero: bool,
}

struct Levels<'a, S: Simd, const LEVELS: u8> {
    simd: S,
    table: &'a [f32; 256],
    picks: Vector<f32, S>,
    flip: i32,
    zero: f32,
}

impl<S: Simd, const LEVELS: u8> Levels<'_, S, LEVELS> {
    /// Writes one vector of weights, or as much as there is room for.
    #[inline(always)]
    fn write(
        &self,
        codes: &[u8],
        to: &mut [f32],
        scale: Vector<f32, S>,
        shift: Option<Vector<f32, S>>,
        is_zero: bool,
    ) {
        let simd = self.simd;
        let levels = match LEVELS {
            LINEAR => (simd.load_bytes(codes) ^ self.flip).cast::<f32>() - self.zero,
            PICKED => self.picks.pick(simd.load_bytes(codes)),
            LOOKED_UP => simd.look_up_bytes(self.table, simd.load_bytes(codes)),
            _ => simd.load(to),
        };
        let weights = match shift {
            None => levels * scale,
            Some(zero) if is_zero => (levels - zero) * scale,
            Some(offset) => levels * scale + offset,
        };
        simd.store(to, weights);
    }

    #[inline(always)]
    fn scale_each(&self, Line { codes, scales, shifts, is_zero }: Line<'_>, to: &mut [f32]) {
        let (simd, len) = (self.simd, to.len());
        let (codes, scales, shifts) = (&codes[..len], &scales[..len], shifts.map(|shifts| &shifts[..len]));
        let mut at = 0;
        while at + S::LANES <= len {
            let (range, shift) =
                (at..at + S::LANES, shifts.map(|shifts| simd.load(&shifts[at..at + S::LANES])));
            self.write(
                &codes[range.clone()],
                &mut to[range.clone()],
                simd.load(&scales[range]),
                shift,
                is_zero,
            );
            at += S::LANES;
        }
        if at < len {
            let shift = shifts.map(|shifts| simd.load(&shifts[at..]));
            self.write(&codes[at..], &mut to[at..], simd.load(&scales[at..]), shift, is_zero);
        }
    }

    /// `left` codes remain in the first block.
    #[inline(always)]
    fn scale_blocks(
        &self,
        Line { codes, scales, shifts, is_zero }: Line<'_>,
        [mut left, block]: [usize; 2],
        to: &mut [f32],
    ) {
        let (simd, whole) = (self.simd, to.len() - to.len() % S::LANES);
        let (to, rest) = to.split_at_mut(whole);
        let mut index = 0;
        for (codes, to) in codes.chunks_exact(S::LANES).zip(to.chunks_exact_mut(S::LANES)) {
            let shift = shifts.map(|shifts| simd.splat(shifts[index]));
            self.write(codes, to, simd.splat(scales[index]), shift, is_zero);
            left -= S::LANES;
            if left == 0 {
                (index, left) = (index + 1, block);
            }
        }
        if !rest.is_empty() {
            let shift = shifts.map(|shifts| simd.splat(shifts[index]));
            self.write(&codes[whole..], rest, simd.splat(scales[index]), shift, is_zero);
        }
    }
}

/// The codes at some positions of a line, a byte for each.
#[inline(always)]
fn unpack<'a>(packing: Packing, line: &[u8], positions: Range<usize>, to: &'a mut [u8; CHUNK]) -> &'a [u8] {
    let (Packing { bits, run, .. }, fields, len) = (packing, packing.fields(), positions.len());
    if run == 1 {
        let bytes = &line[positions.start / fields..positions.end.div_ceil(fields)];
        match (bits, packing.high_first) {
            (4, false) => spread(bytes, to, |byte| [byte & 15, byte >> 4]),
            (4, true) => spread(bytes, to, |byte| [byte >> 4, byte & 15]),
            (_, false) => spread(bytes, to, |byte| [byte & 3, byte >> 2 & 3, byte >> 4 & 3, byte >> 6]),
            (_, true) => spread(bytes, to, |byte| [byte >> 6, byte >> 4 & 3, byte >> 2 & 3, byte & 3]),
        }
        return &to[..len];
    }
    let mask = u64::from_ne_bytes([(1 << bits) - 1; 8]);
    let runs = positions.start / run;
    let (mut group, mut field, mut within) = (runs / fields * run, runs % fields, positions.start % run);
    for to in to[..len.next_multiple_of(16)].as_chunks_mut::<16>().0 {
        let words: [u64; 2] = bytemuck::pod_read_unaligned(&line[group + within..][..16]);
        let shift = packing.shift(field);
        *to = bytemuck::cast([words[0] >> shift & mask, words[1] >> shift & mask]);
        within += 16;
        if within == run {
            (within, field) = (0, field + 1);
            if field == fields {
                (field, group) = (0, group + run);
            }
        }
    }
    &to[..len]
}

#[inline(always)]
fn spread<const N: usize>(bytes: &[u8], to: &mut [u8; CHUNK], fields: impl Fn(u8) -> [u8; N]) {
    // Whole vectors, whatever the compiler would make of a loop this short.
    let (runs, rest) = bytes.as_chunks::<16>();
    let (whole, last) = to.as_chunks_mut::<N>().0.split_at_mut(16 * runs.len());
    for (to, run) in whole.as_chunks_mut::<16>().0.iter_mut().zip(runs) {
        for i in 0..16 {
            to[i] = fields(run[i]);
        }
    }
    for (to, &byte) in last.iter_mut().zip(rest) {
        *to = fields(byte);
    }
}
