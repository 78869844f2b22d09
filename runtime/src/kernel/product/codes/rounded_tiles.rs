//! Many rounded rows times lines of codes. A piece of the codes is turned into a panel of bytes, once for all the rows.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use super::rounded::{self, CHUNK, SHORT_STEPS, add_halves, field_of};
use super::{Codes, Lines, RoundedRows, Shifts};
use crate::kernel::product::may_have_dot;
use crate::kernel::product::{Matrix, TILE_ROWS, Upcoming, WIDEST_PANEL};
use crate::kernel::simd::Instructions;
use crate::kernel::tiles::{Parts, Tile, steps};
use crate::kernel::{MAX_LANES, Simd, Vector, dispatch};

/// The codes of a line in a panel, unless a block has more. The panel then stays in the level-1 cache.
const DEPTH: usize = 256;
/// The rows that share a panel.
const MOST_ROWS: usize = 44 * TILE_ROWS;
const MOST_BLOCKS: usize = DEPTH / MAX_LANES;
const MOST_VECTORS: usize = WIDEST_PANEL / MAX_LANES;

/// A piece of the codes, with a column for each line.
#[repr(align(64))]
struct Panel {
    /// `[block, field, word, column]`. A word holds that field of its four bytes.
    words: [i32; CHUNK / 4 * WIDEST_PANEL],
    /// `[block, column]`.
    scales: [f32; MOST_BLOCKS * WIDEST_PANEL],
    zeros: [f32; MOST_BLOCKS * WIDEST_PANEL],
}

/// The results of a strip of lines so far. Those of the output may lie so far apart that they share a set of the cache.
#[repr(align(64))]
struct Totals([[f32; WIDEST_PANEL]; MOST_ROWS]);

/// What the innermost loop needs beside its rows.
struct Operands<'a> {
    panel: &'a Panel,
    blocks: usize,
    fields: usize,
    words: usize,
    plane_len: usize,
    parts: rounded::Parts,
    stride: usize,
    zero: Option<f32>,
}

impl RoundedRows<'_> {
    pub(super) fn add_tiles(&self, first: usize, codes: &Codes<'_>, mut y: Tile<'_>) {
        let ([lines, len], backend) = (codes.shape, self.backend);
        let (width, depth) = (backend.panel_width(), DEPTH.max(self.block));
        // Clearing them for each piece of a weight would take a twentieth of the time. Totals are left at zero.
        thread_local!(static SPARE: Cell<Option<Box<(Panel, Totals)>>> = const { Cell::new(None) });
        let mut spare =
            SPARE.take().unwrap_or_else(|| Box::new((Panel::ZERO, Totals([[0.0; WIDEST_PANEL]; MOST_ROWS]))));
        let (panel, totals) = &mut *spare;
        for rows in Parts::new(self.shape[0], 1, MOST_ROWS).iter() {
            let tiles = Parts::new(rows.len(), 1, TILE_ROWS);
            for lines in steps(0..lines, width) {
                for positions in steps(0..len, depth) {
                    panel.fill(self, codes, lines.clone(), positions.clone());
                    let operands = Operands {
                        panel,
                        blocks: positions.len() / self.block,
                        fields: self.fields,
                        words: self.block / self.fields / 4,
                        plane_len: self.shape[1] / self.fields,
                        parts: self.parts(first + positions.start),
                        stride: self.stride(),
                        zero: self.rest_of_zero(codes),
                    };
                    // Each panel asks for its share of the next lines, whole, since memory is far quicker in order.
                    let edge = |position: usize| lines.end + width * position / len;
                    let upcoming = upcoming(codes, edge(positions.start)..edge(positions.end));
                    let mut upcoming = upcoming.lines();
                    let burst = upcoming.total().div_ceil(tiles.count());
                    for tile in tiles.iter() {
                        let x = &self.data[(rows.start + tile.start) * operands.stride..];
                        crate::__select!(backend, |simd| {
                            upcoming.by_ref().take(burst).for_each(|line| simd.prefetch(line));
                            operands.run(simd, x, &mut totals.0[tile])
                        });
                    }
                }
                let mut y = y.block(rows.clone(), lines);
                dispatch!(backend, |simd| {
                    for (y, totals) in y.rows().zip(&mut totals.0) {
                        simd.update_with(
                            y,
                            [&totals[..y.len()]],
                            #[inline(always)]
                            |y, [total]| y + total,
                        );
                        totals[..simd.backend().panel_width()].fill(0.0);
                    }
                });
            }
        }
        SPARE.set(Some(spare));
    }
}

/// The codes and the scales of some lines, which may lie beyond the matrix.
fn upcoming<'a>(codes: &Codes<'a>, lines: Range<usize>) -> Upcoming<'a> {
    let Codes { bytes, scales, block, shape: [_, len], format, .. } = *codes;
    let next_bytes = bytes.data.get(lines.start * bytes.stride..).unwrap_or_default();
    let next_scales = scales.data.get(lines.start * scales.stride..).unwrap_or_default();
    Upcoming::default().and(next_bytes, [lines.len(), len / format.packing.fields()], bytes.stride).and(
        bytemuck::cast_slice(next_scales),
        [lines.len(), len / block * size_of::<f32>()],
        scales.stride * size_of::<f32>(),
    )
}

impl Panel {
    const ZERO: Self = Self {
        words: [0; CHUNK / 4 * WIDEST_PANEL],
        scales: [0.0; MOST_BLOCKS * WIDEST_PANEL],
        zeros: [0.0; MOST_BLOCKS * WIDEST_PANEL],
    };

    fn fill(
        &mut self,
        rows: &RoundedRows<'_>,
        codes: &Codes<'_>,
        lines: Range<usize>,
        positions: Range<usize>,
    ) {
        let (backend, blocks) = (rows.backend, positions.start / rows.block..positions.end / rows.block);
        let turn = |list: Lines<'_, f32>, to: &mut [f32]| {
            let shape = [blocks.len(), lines.len()];
            let part = Matrix::new(&list.from(lines.start)[blocks.start..], shape, [1, list.stride]);
            part.copy_to(backend, Tile::new(to, shape, backend.panel_width()));
        };
        turn(codes.scales, &mut self.scales);
        if let Shifts::Zeros(zeros) = codes.shifts {
            turn(zeros, &mut self.zeros);
        }
        dispatch!(backend, |simd| match rows.fields {
            1 => self.fill_words::<_, 8>(simd, codes, lines, positions),
            2 => self.fill_words::<_, 4>(simd, codes, lines, positions),
            _ => self.fill_words::<_, 2>(simd, codes, lines, positions),
        });
    }

    #[inline(always)]
    fn fill_words<S: Simd, const BITS: u32>(
        &mut self,
        simd: S,
        codes: &Codes<'_>,
        lines: Range<usize>,
        positions: Range<usize>,
    ) {
        let signs = if S::DOT_IS_SIGNED && BITS == 8 { i32::from_ne_bytes([0x80; 4]) } else { 0 };
        let flips = codes.format.linear.unwrap_or_default().0 ^ signs;
        let (width, fields) = (S::LANES * S::TILE_VECTORS, (8 / BITS) as usize);
        let per_block = codes.block / fields / 4;
        for strip in steps(lines.clone(), S::LANES) {
            for words in steps(0..positions.len() / fields / 4, S::LANES) {
                let mut square = [simd.splat(0.0); MAX_LANES];
                for (line, vector) in square[..S::LANES].iter_mut().enumerate() {
                    let bytes = codes.bytes.from((strip.start + line).min(strip.end - 1));
                    *vector = Vector::from_bits(
                        simd.load_quads(&bytes[positions.start / fields + 4 * words.start..]),
                    );
                }
                simd.transpose(&mut square);
                for (word, vector) in words.zip(&square[..S::LANES]) {
                    // A block's words are a power of two.
                    let within = word & (per_block - 1);
                    for field in 0..8 / BITS {
                        let step = (word - within) * fields + field as usize * per_block + within;
                        let to = &mut self.words[step * width + strip.start - lines.start..][..S::LANES];
                        simd.store(to, field_of::<S, BITS>(vector.to_bits() ^ flips, field));
                    }
                }
            }
        }
    }
}

impl Operands<'_> {
    /// `x` starts with the rows, of which there is one for each of `totals`.
    fn run<S: Simd>(&self, simd: S, x: &[f32], totals: &mut [[f32; WIDEST_PANEL]]) {
        let rounded::Parts { scales, sums, starts, bytes } = self.parts;
        let last_byte = bytes + (self.fields - 1) * self.plane_len + 4 * self.blocks * self.words;
        let covers = last_byte <= self.stride * size_of::<f32>()
            && scales.max(sums).max(starts) + self.blocks <= self.stride;
        let fits = self.blocks <= MOST_BLOCKS && self.blocks * self.fields * self.words <= CHUNK / 4;
        assert!(
            fits && covers && totals.len() * self.stride <= x.len(),
            "the rows and the panel must cover the product"
        );
        macro_rules! by_height {
            ($product:ident: $($rows:literal)+) => {
                match totals.len() {
                    // SAFETY: that was just checked.
                    $($rows => simd.enable(#[inline(always)] || unsafe { self.tile::<S, $product, $rows>(simd, x.as_ptr(), totals) }),)+
                    _ => unreachable!("there are enough rows for every tile to be at least half as high as can be"),
                }
            };
        }
        if S::DOT_IS_SIGNED && self.fields == 1 {
            if const { S::DOT_IS_SIGNED } {
                by_height!(MADE_SIGNED: 3 4 5 6);
            }
        } else if simd.has_dot() {
            if const { may_have_dot::<S>(true) } {
                by_height!(ONE_INSTRUCTION: 3 4 5 6);
            }
        } else if self.fields == 1 {
            if const { may_have_dot::<S>(false) } {
                by_height!(ANY_BYTES: 3 4 5 6);
            }
        } else if const { may_have_dot::<S>(false) } {
            by_height!(SMALL_BYTES: 3 4 5 6);
        }
    }

    /// # Safety
    /// `x` must have `ROWS` rows, each with an entry in its lists for each block and the blocks' words in each of its
    /// planes. The panel must have room for them.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    unsafe fn tile<S: Simd, const PRODUCT: u8, const ROWS: usize>(
        &self,
        simd: S,
        x: *const f32,
        totals: &mut [[f32; WIDEST_PANEL]],
    ) {
        // This takes the test for the instruction out of the loop.
        assert!(S::DOT_IS_SIGNED || simd.has_dot() == (PRODUCT == ONE_INSTRUCTION));
        let Self { panel, blocks, fields, words, plane_len, parts, stride, zero } = *self;
        let (width, totals) = (S::LANES * S::TILE_VECTORS, &mut totals[..ROWS]);
        let mut codes_at = panel.words.as_ptr();
        for block in 0..blocks {
            // SAFETY: the caller's promise.
            let entry = |list: usize, row: usize| unsafe { x.add(row * stride + list + block).read() };
            let start = |row: usize| entry(parts.starts, row).to_bits().cast_signed();
            let quads = x.cast::<u8>().wrapping_add(parts.bytes + 4 * block * words);
            let (scales, zeros) =
                (&panel.scales[block * width..][..width], &panel.zeros[block * width..][..width]);
            macro_rules! add_scaled {
                ($zero:expr, |$i:ident, $j:ident| $sum:expr) => {
                    match $zero {
                        None => add_scaled!(|$i, $j| Vector::<i32, S>::of_ints(simd, $sum).cast::<f32>()),
                        Some(zero) => add_scaled!(|$i, $j| (simd.load(&zeros[$j * S::LANES..]) + zero)
                            .mul_add(-entry(parts.sums, $i), Vector::<i32, S>::of_ints(simd, $sum).cast::<f32>())),
                    }
                };
                (|$i:ident, $j:ident| $centred:expr) => {{
                    unrolled!($i < ROWS => {
                        let scale = simd.splat(entry(parts.scales, $i));
                        unrolled!($j < S::TILE_VECTORS => {
                            let total = &mut totals[$i][$j * S::LANES..][..S::LANES];
                            simd.store(total, $centred.mul_add(simd.load(&scales[$j * S::LANES..]) * scale, simd.load(total)));
                        });
                        compiler_fence(Ordering::SeqCst);
                    });
                }};
            }
            let mut sums = [[simd.splat_int(0); MOST_VECTORS]; ROWS];
            if PRODUCT == SMALL_BYTES {
                let run = SHORT_STEPS.min(fields * words);
                let mut first = 0;
                while first < fields * words {
                    sums = [[simd.splat_int(0); MOST_VECTORS]; ROWS];
                    let mut step = first;
                    while step < first + run {
                        // A block's words are a power of two.
                        let offset = (step >> words.trailing_zeros()) * plane_len + 4 * (step & (words - 1));
                        macro_rules! add_steps {
                            ($count:literal) => {{
                                unrolled!(k < $count => {
                                    // SAFETY: the caller's promise.
                                    unsafe { add_step::<S, PRODUCT, ROWS>(simd, &mut sums, codes_at.add(k * width), quads.add(offset + 4 * k), stride) };
                                });
                                (codes_at, step) = (codes_at.wrapping_add($count * width), step + $count);
                            }};
                        }
                        if words >= 4 { add_steps!(4) } else { add_steps!(1) }
                    }
                    // The zero points are taken off once for each block.
                    if first == 0 {
                        add_scaled!(zero, |i, j| add_halves(simd, simd.splat_int(start(i)), sums[i][j]));
                    } else {
                        add_scaled!(None::<f32>, |i, j| add_halves(simd, simd.splat_int(0), sums[i][j]));
                    }
                    first += run;
                }
                continue;
            }
            for i in 0..ROWS {
                let lost =
                    if PRODUCT == MADE_SIGNED { (entry(parts.sums, i) as i32).wrapping_mul(128) } else { 0 };
                sums[i] = [simd.splat_int(start(i).wrapping_add(lost)); MOST_VECTORS];
            }
            for field in 0..fields {
                let mut quads = quads.wrapping_add(field * plane_len);
                for _ in 0..words {
                    // SAFETY: the caller's promise.
                    unsafe { add_step::<S, PRODUCT, ROWS>(simd, &mut sums, codes_at, quads, stride) };
                    (codes_at, quads) = (codes_at.wrapping_add(width), quads.wrapping_add(4));
                }
            }
            add_scaled!(zero, |i, j| sums[i][j]);
        }
    }
}

/// Adds the products of a row of a panel and four bytes of each row of `quads`.
///
/// # Safety
/// `codes` must have a panel's width of words, and `quads` `ROWS` words that are `stride` apart.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn add_step<S: Simd, const PRODUCT: u8, const ROWS: usize>(
    simd: S,
    sums: &mut [[S::Ints; MOST_VECTORS]; ROWS],
    codes: *const i32,
    quads: *const u8,
    stride: usize,
) {
    let mut vectors = [simd.splat_int(0); MOST_VECTORS];
    for j in 0..S::TILE_VECTORS {
        // SAFETY: the caller's promise.
        vectors[j] = unsafe { simd.read_quads(codes.add(j * S::LANES).cast()) };
    }
    for i in 0..ROWS {
        // SAFETY: the caller's promise.
        let quad = simd.splat_int(unsafe { quads.cast::<i32>().add(i * stride).read_unaligned() });
        for j in 0..S::TILE_VECTORS {
            sums[i][j] = match PRODUCT {
                SMALL_BYTES => simd.dot_halves(sums[i][j], vectors[j], quad),
                ONE_INSTRUCTION | MADE_SIGNED => simd.dot_once(sums[i][j], vectors[j], quad),
                _ => simd.dot_quads(sums[i][j], vectors[j], quad),
            };
        }
        // Keeps the compiler from loading more than it has registers for.
        compiler_fence(Ordering::SeqCst);
    }
}

/// Which of an instruction set's products is used.
const ONE_INSTRUCTION: u8 = 0;
const SMALL_BYTES: u8 = 1;
const ANY_BYTES: u8 = 2;
/// For an instruction that takes only signed bytes. With its top bit flipped in the panel, a code is 128 less as one.
const MADE_SIGNED: u8 = 3;
