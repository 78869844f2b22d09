//! Turns a piece of a matrix of codes into floats.

use std::ops::Range;

use super::levels::{FLOATS, LINEAR, LOOKED_UP, Levels, PICKED, WRITTEN};
use super::{Codes, Packing, Shifts};
use crate::kernel::tiles::{Tile, steps};
use crate::kernel::{Backend, MAX_LANES, Nibbles, Simd, Table, Vector, dispatch};

/// The vectors of a line whose places are worked out at a time.
const CHUNK: usize = 32;

/// Where a vector's codes are in any line.
#[derive(Clone, Copy, Default)]
struct Place {
    byte: usize,
    /// The bit at which they start, if each has a byte of its own. Otherwise 4 if they are the second half of a byte.
    shift: u32,
    block: usize,
}

/// Brings a vector of codes into the low bits of its lanes.
#[derive(Clone, Copy)]
struct Reader<S: Simd> {
    simd: S,
    /// If neighbours share a byte: the word that has each lane's code, and the bit at which that starts.
    neighbours: Option<[Vector<i32, S>; 2]>,
}

impl<S: Simd> Reader<S> {
    #[inline(always)]
    fn new(simd: S, packing: Packing) -> Self {
        let (fields, bits) = (packing.fields(), packing.bits.ilog2());
        let byte = |lane: usize| lane << bits >> 3;
        let words = simd.vector(|lane| byte(lane) as i32 / 4);
        let shifts = simd.vector(|lane| (byte(lane) % 4 * 8 + packing.shift(lane & (fields - 1))) as i32);
        Self { simd, neighbours: (fields > 1 && packing.run == 1).then_some([words, shifts]) }
    }

    #[inline(always)]
    fn read(self, line: &[u8], place: &Place) -> Vector<i32, S> {
        let bytes = &line[place.byte..];
        match self.neighbours {
            Some([words, shifts]) => {
                let shifts = if S::LANES < 8 { shifts ^ place.shift.cast_signed() } else { shifts };
                Vector::from_bits(self.simd.load_quads(bytes)).pick(words).to_bits() >> shifts
            }
            None => self.simd.load_bytes(bytes) >> place.shift,
        }
    }
}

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
        let are_floats = self.are_floats(lines.clone(), positions.clone());
        dispatch!(backend, |simd| match self.format.linear {
            _ if are_floats => self.decode_as::<_, FLOATS>(simd, lines, positions, to),
            _ if self.format.count <= simd.lanes() => self.decode_as::<_, PICKED>(simd, lines, positions, to),
            Some(_) => self.decode_as::<_, LINEAR>(simd, lines, positions, to),
            None if self.format.count <= MAX_LANES =>
                self.decode_as::<_, WRITTEN>(simd, lines, positions, to),
            None => self.decode_as::<_, LOOKED_UP>(simd, lines, positions, to),
        });
    }

    /// The places of the vectors from a position on.
    #[inline(always)]
    fn find_places(&self, first: usize, lanes: usize, places: &mut [Place]) {
        let (packing, run) = (self.format.packing, self.format.packing.run);
        let (fields, runs) = (packing.fields(), first / run);
        let (mut group, mut field, mut within) = (runs / fields * run, runs % fields, first % run);
        let (mut block, mut in_block) = (first / self.block, first % self.block);
        let block_step = if self.block == 1 { lanes } else { 1 };
        let mut bit = first * packing.bits;
        for place in places {
            *place = match run {
                1 => Place { byte: bit / 8, shift: bit as u32 % 8, block },
                _ => Place { byte: group + within, shift: packing.shift(field) as u32, block },
            };
            (bit, within, in_block) = (bit + lanes * packing.bits, within + lanes, in_block + lanes);
            if within == run {
                (within, field, group) =
                    if field + 1 < fields { (0, field + 1, group) } else { (0, 0, group + run) };
            }
            if in_block >= self.block {
                (block, in_block) = (block + block_step, 0);
            }
        }
    }

    #[inline(always)]
    fn decode_as<S: Simd, const LEVELS: u8>(
        &self,
        simd: S,
        lines: Range<usize>,
        positions: Range<usize>,
        mut to: Tile<'_>,
    ) {
        let (packing, levels) = (self.format.packing, Levels::<S, LEVELS>::new(simd, self.format));
        let nibbles = if packing.high_first { Nibbles::HighFirst } else { Nibbles::LowFirst };
        let table = (LEVELS == WRITTEN).then(|| simd.table(&self.format.table[..MAX_LANES], nibbles));
        let (reader, mut places) = (Reader::new(simd, packing), [Place::default(); CHUNK]);
        for part in steps(positions.clone(), CHUNK * S::LANES) {
            let places = &mut places[..part.len().div_ceil(S::LANES)];
            self.find_places(part.start, S::LANES, places);
            let mut tile = to.block(0..lines.len(), part.start - positions.start..part.end - positions.start);
            for (number, to) in lines.clone().zip(tile.rows()) {
                let (bytes, scales) = (self.bytes.from(number), self.scales.from(number));
                if let Some(table) = &table {
                    write_levels(table, packing, bytes, places, to);
                }
                let line = Line { levels: &levels, reader, bytes, scales, places };
                macro_rules! write_with {
                    ($is_each:literal) => {
                        match self.shifts {
                            Shifts::None => line.write::<$is_each>(
                                to,
                                scales,
                                #[inline(always)]
                                |level, scale, _| level * scale,
                            ),
                            Shifts::Zeros(zeros) => line.write::<$is_each>(
                                to,
                                zeros.from(number),
                                #[inline(always)]
                                |level, scale, zero| (level - zero) * scale,
                            ),
                            Shifts::Offsets(offsets) => line.write::<$is_each>(
                                to,
                                offsets.from(number),
                                #[inline(always)]
                                |level, scale, offset| level * scale + offset,
                            ),
                        }
                    };
                }
                if self.block == 1 { write_with!(true) } else { write_with!(false) }
            }
        }
    }
}

/// Part of one line.
struct Line<'a, S: Simd, const LEVELS: u8> {
    levels: &'a Levels<'a, S, LEVELS>,
    reader: Reader<S>,
    bytes: &'a [u8],
    scales: &'a [f32],
    places: &'a [Place],
}

impl<S: Simd, const LEVELS: u8> Line<'_, S, LEVELS> {
    /// `IS_EACH` says that each weight has a scale and a shift of its own.
    #[inline(always)]
    fn write<const IS_EACH: bool>(
        &self,
        to: &mut [f32],
        shifts: &[f32],
        weight: impl Fn(Vector<f32, S>, Vector<f32, S>, Vector<f32, S>) -> Vector<f32, S>,
    ) {
        let simd = self.reader.simd;
        for (to, place) in to.chunks_mut(S::LANES).zip(self.places) {
            let spread = {
                #[inline(always)]
                |list: &[f32]| {
                    if IS_EACH { simd.load(&list[place.block..]) } else { simd.splat(list[place.block]) }
                }
            };
            let levels = if LEVELS == WRITTEN {
                simd.load(to)
            } else {
                self.levels.of(self.reader.read(self.bytes, place))
            };
            simd.store(to, weight(levels, spread(self.scales), spread(shifts)));
        }
    }
}

/// Writes the levels of up to 16 codes with byte shuffles, which beat picking from two vectors.
#[inline(always)]
fn write_levels<S: Simd>(table: &Table<S>, packing: Packing, line: &[u8], places: &[Place], to: &mut [f32]) {
    let first = &line[places[0].byte..];
    if packing.bits == 8 {
        return table.look_up_bytes(&first[..to.len()], to);
    }
    if packing.run == 1 {
        return table.decode(first, to);
    }
    let mut codes = [0; CHUNK * MAX_LANES];
    for (to, place) in codes.as_chunks_mut::<16>().0.iter_mut().zip(places.iter().step_by(16 / S::LANES)) {
        let words: [u64; 2] = bytemuck::pod_read_unaligned(&line[place.byte..][..16]);
        *to = bytemuck::cast(words.map(|word| word >> place.shift & u64::from_ne_bytes([15; 8])));
    }
    table.look_up_bytes(&codes[..to.len()], to);
}
