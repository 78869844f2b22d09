//! What the masks do to each block of the scores, so that attention can skip blocks, or skip the masks.
//!
//! The masks add to a score or choose between it and something else. So they are known by what they make of two
//! probes: NaN, which survives unless something else is chosen, and a number so small that any addition shows.

use std::ops::Range;

use opweave::ir::TileMap;
use opweave::kernel::tiles::{LINE, steps};
use opweave::kernel::{Pool, vectorize};

use super::{MASKED, MOST_KEYS, STRIP};

/// The keys in a block. Its queries are a strip.
const SPAN: usize = LINE;
const PROBE: f32 = 1e-30;
/// A table starts with whether it differs from strip to strip, and from span to span.
const HEADER: usize = 2;

/// From the least reason to skip a block to the most.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Kind {
    /// The masks change nothing.
    Plain,
    Mixed,
    /// They add enough to take all weight from a modest score.
    Faint,
    /// They put a very low number in place of every score.
    Filled,
    /// They put minus infinity there.
    Hidden,
}

impl Kind {
    /// A table that says the same of every block.
    pub(crate) fn everywhere(self) -> [u8; HEADER + 1] {
        [0, 0, self as u8]
    }
}

/// The bytes of a table for masks of this many queries and keys, of which 1 stands for any number.
///
/// It has a spare byte for each query and key. Its length then changes whenever theirs do, so a plan that serves many
/// lengths does not take it for fixed.
pub(crate) fn table_len([queries, keys]: [usize; 2]) -> usize {
    let blocks = queries.div_ceil(STRIP).saturating_mul(keys.div_ceil(SPAN));
    blocks.saturating_add(queries).saturating_add(keys).saturating_add(HEADER)
}

/// Writes a table for each item and head of masks of this shape.
pub(crate) fn classify(pool: &Pool, masks: &TileMap<'_>, shape: [usize; 4], tables: &mut [u8]) {
    let [_, heads, queries, keys] = shape;
    tables.fill(Kind::Mixed as u8);
    let (strips, spans) = (queries.div_ceil(STRIP), keys.div_ceil(SPAN));
    let tables = tables.chunks_exact_mut(table_len([queries, keys])).enumerate();
    let tasks = tables.flat_map(|(matrix, table)| {
        let (header, kinds) = table.split_at_mut(HEADER);
        header.copy_from_slice(&[queries > 1, keys > 1].map(u8::from));
        let rows = kinds[..strips * spans].chunks_mut(spans.max(1));
        rows.zip(steps(0..queries, STRIP)).map(move |(kinds, rows)| (matrix, rows, kinds))
    });
    let serial = Pool::serial();
    let pool = if shape.iter().product::<usize>() < 1 << 16 { &serial } else { pool };
    pool.for_each(tasks, |(matrix, rows, kinds)| {
        classify_strip(masks, [matrix / heads, matrix % heads], rows, keys, kinds);
    });
}

fn classify_strip(
    masks: &TileMap<'_>,
    [item, head]: [usize; 2],
    rows: Range<usize>,
    keys: usize,
    kinds: &mut [u8],
) {
    // For each key, what holds for all the queries; and for each query, the most that any key gets.
    const HIDDEN: u8 = 1;
    const FILLED: u8 = 2;
    const FAINT: u8 = 4;
    const PLAIN: u8 = 8;
    let mut tops = [f32::NEG_INFINITY; STRIP];
    let mut probes = [0.0; 4 * MOST_KEYS];
    for (keys, kinds) in steps(0..keys, MOST_KEYS).zip(kinds.chunks_mut(MOST_KEYS / SPAN)) {
        let facts = &mut [HIDDEN | FILLED | FAINT | PLAIN; MOST_KEYS][..keys.len()];
        for some in steps(rows.clone(), probes.len() / keys.len()) {
            let corner = [item, head, some.start, keys.start];
            let probes = &mut probes[..some.len() * keys.len()];
            probes.fill(f32::NAN);
            masks.apply(&corner, keys.len(), probes, &[], &mut []);
            note(probes, facts, |x| {
                FAINT
                    | bit(x == f32::NEG_INFINITY, HIDDEN)
                    | bit(x <= MASKED, FILLED)
                    | bit(x.is_nan(), PLAIN)
            });
            if facts.iter().fold(HIDDEN, |all, fact| all & fact) != 0 {
                continue;
            }
            probes.fill(PROBE);
            masks.apply(&corner, keys.len(), probes, &[], &mut []);
            note(probes, facts, |x| HIDDEN | FILLED | bit(x <= MASKED, FAINT) | bit(x == PROBE, PLAIN));
            for (top, row) in tops[some.start - rows.start..].iter_mut().zip(probes.chunks_exact(keys.len()))
            {
                if *top <= MASKED {
                    *top = row.iter().copied().fold(*top, f32::max);
                }
            }
        }
        for (kind, facts) in kinds.iter_mut().zip(facts.chunks(SPAN)) {
            let all = facts.iter().fold(u8::MAX, |all, fact| all & fact);
            let kinds =
                [(HIDDEN, Kind::Hidden), (FILLED, Kind::Filled), (FAINT, Kind::Faint), (PLAIN, Kind::Plain)];
            *kind =
                kinds.into_iter().find(|(fact, _)| all & fact != 0).map_or(Kind::Mixed, |pair| pair.1) as u8;
        }
    }
    // A finite mask on every key cancels out, so such a query needs them all.
    if tops.iter().any(|&top| top > f32::NEG_INFINITY && top <= MASKED) {
        for kind in kinds.iter_mut().filter(|kind| (Kind::Faint as u8..Kind::Hidden as u8).contains(kind)) {
            *kind = Kind::Mixed as u8;
        }
    }
}

#[inline(always)]
fn bit(is_set: bool, bit: u8) -> u8 {
    u8::from(is_set) * bit
}

/// Keeps, of the facts about each key, those that `holds` gives for all its probes.
fn note(probes: &[f32], facts: &mut [u8], holds: impl Fn(f32) -> u8) {
    vectorize(
        #[inline(always)]
        move || {
            for row in probes.chunks_exact(facts.len()) {
                for (fact, &probe) in facts.iter_mut().zip(row) {
                    *fact &= holds(probe);
                }
            }
        },
    );
}

/// The table of one head.
#[derive(Clone, Copy)]
pub(crate) struct Blocks<'a> {
    kinds: &'a [u8],
    /// From one strip, and from one span, to the next. Zero broadcasts.
    strides: [usize; 2],
}

impl<'a> Blocks<'a> {
    /// `None` if the table is too short for so many queries and keys.
    pub(crate) fn new(table: &'a [u8], [queries, keys]: [usize; 2]) -> Option<Self> {
        let (&[by_query, by_key], kinds) = table.split_first_chunk()?;
        let strips = if by_query == 0 { 1 } else { queries.div_ceil(STRIP) };
        let spans = if by_key == 0 { 1 } else { keys.div_ceil(SPAN) };
        let strides = [if by_query == 0 { 0 } else { spans }, usize::from(by_key != 0)];
        Some(Self { kinds: kinds.get(..strips.checked_mul(spans)?)?, strides })
    }

    /// The kinds of the blocks that some queries have with the span of a key.
    fn kinds(&self, queries: &Range<usize>, key: usize) -> impl Iterator<Item = u8> {
        let strips = queries.start / STRIP..queries.end.div_ceil(STRIP);
        strips.map(move |strip| self.kinds[strip * self.strides[0] + key / SPAN * self.strides[1]])
    }

    /// The keys of a tile, less those at its ends whose blocks are of the kind `skipped` or a later one.
    pub(super) fn needed(&self, queries: &Range<usize>, keys: &Range<usize>, skipped: Kind) -> Range<usize> {
        let is_needed = |&key: &usize| self.kinds(queries, key).any(|kind| kind < skipped as u8);
        let mut spans = keys.clone().step_by(SPAN);
        let Some(first) = spans.find(is_needed) else { return keys.start..keys.start };
        first..keys.end.min(spans.rfind(is_needed).unwrap_or(first) + SPAN)
    }

    pub(super) fn is_plain(&self, queries: &Range<usize>, keys: &Range<usize>) -> bool {
        let mut spans = (keys.start / SPAN * SPAN..keys.end).step_by(SPAN);
        spans.all(|key| self.kinds(queries, key).all(|kind| kind == Kind::Plain as u8))
    }
}
