//! What happens to the scores before the softmax. A mask of numbers is added, and one of `bool`s selects.

use std::ops::Range;

use opweave::kernel::tiles::Tile;
use opweave::kernel::{Backend, dispatch};

use super::{Heads, MOST_KEYS};
use crate::kernels::add_to;

/// A `bool` for each score.
#[derive(Clone, Copy)]
pub(crate) struct Flags<'a> {
    pub(crate) data: &'a [bool],
    /// The position of the first.
    pub(crate) offset: usize,
    /// By item, head, query and key. Zero broadcasts.
    pub(crate) strides: [isize; 4],
    /// The flag that keeps a score.
    pub(crate) kept_if: bool,
    /// What takes the place of any other score.
    pub(crate) fill: f32,
}

impl Flags<'_> {
    fn position(&self, index: [usize; 4]) -> usize {
        let distance = index.iter().zip(self.strides).map(|(&index, stride)| index as isize * stride).sum();
        self.offset.wrapping_add_signed(distance)
    }

    /// The flags of a query for at most a tile of keys.
    fn row<'s>(&'s self, query: usize, keys: Range<usize>, spare: &'s mut [bool; MOST_KEYS]) -> &'s [bool] {
        if self.strides[3] == 1 {
            return &self.data[self.position([0, 0, query, keys.start])..][..keys.len()];
        }
        for (flag, key) in spare.iter_mut().zip(keys.clone()) {
            *flag = self.data[self.position([0, 0, query, key])];
        }
        &spare[..keys.len()]
    }
}

/// The steps, in their order. Each matrix is `[queries, keys]`, and the methods are for the first head.
#[derive(Clone, Copy, Default)]
pub(crate) struct Masks<'a> {
    /// It is added.
    pub(crate) bias: Option<Heads<'a>>,
    pub(crate) flags: Option<Flags<'a>>,
    /// It is added.
    pub(crate) mask: Option<Heads<'a>>,
    /// If given, query `i` sees only the keys up to `i` plus this.
    pub(crate) causal: Option<isize>,
}

impl<'a> Masks<'a> {
    /// The masks with this head first.
    pub(super) fn of_head(&self, item: usize, head: usize) -> Self {
        let moved = |heads: Heads<'a>| Heads { first: heads.get(item, head), ..heads };
        Self {
            bias: self.bias.map(moved),
            flags: self.flags.map(|flags| Flags { offset: flags.position([item, head, 0, 0]), ..flags }),
            mask: self.mask.map(moved),
            causal: self.causal,
        }
    }

    /// Whether any step brings a number other than minus infinity.
    pub(super) fn has_amounts(&self) -> bool {
        self.bias.is_some()
            || self.mask.is_some()
            || self.flags.is_some_and(|flags| flags.fill != f32::NEG_INFINITY)
    }

    /// Whether, but for `causal`, all that happens is one addition.
    pub(super) fn is_one_addend(&self) -> bool {
        self.flags.is_none() && self.bias.is_some() != self.mask.is_some()
    }

    /// How many keys of a tile are not hidden by `causal`.
    fn causal_len(&self, query: usize, keys: Range<usize>) -> usize {
        let end = self.causal.map_or(keys.end, |offset| (query + 1).saturating_add_signed(offset));
        end.clamp(keys.start, keys.end) - keys.start
    }

    /// How many keys of a tile have to be read. The rest come to minus infinity, whatever their scores.
    pub(super) fn reach(&self, queries: Range<usize>, keys: Range<usize>) -> usize {
        let most = self.causal_len(queries.end - 1, keys.clone());
        let Some(flags) = self.flags.filter(|flags| flags.fill == f32::NEG_INFINITY && self.mask.is_none())
        else {
            return most;
        };
        let mut spare = [false; MOST_KEYS];
        let mut reach = 0;
        // Later queries usually see further, which leaves little of the earlier rows to search.
        for query in queries.rev() {
            if reach == most {
                break;
            }
            let rest = flags.row(query, keys.start + reach..keys.start + most, &mut spare);
            reach += rest.iter().rposition(|&flag| flag == flags.kept_if).map_or(0, |last| last + 1);
        }
        reach
    }

    /// Masks the scores of a query, for at most a tile of keys from `first` on.
    pub(super) fn apply(&self, backend: Backend, query: usize, first: usize, scores: &mut [f32]) {
        if let Some(bias) = self.bias {
            add(backend, bias, query, first, scores);
        }
        if let Some(flags @ Flags { kept_if, fill, .. }) = self.flags {
            let mut spare = [false; MOST_KEYS];
            let row = flags.row(query, first..first + scores.len(), &mut spare);
            dispatch!(backend, |_simd| select(row, kept_if, fill, scores));
        }
        if let Some(mask) = self.mask {
            add(backend, mask, query, first, scores);
        }
        self.hide_later_keys(query, first, scores);
    }

    /// The last step of [`apply`](Self::apply).
    pub(super) fn hide_later_keys(&self, query: usize, first: usize, scores: &mut [f32]) {
        let visible = self.causal_len(query, first..first + scores.len());
        scores[visible..].fill(f32::NEG_INFINITY);
    }

    /// Writes what scores of zero come to, from this query and this key on.
    pub(super) fn write(&self, backend: Backend, query: usize, key: usize, tile: &mut Tile<'_>) {
        let [rows, cols] = tile.shape();
        if let Some(addend) = self.bias.or(self.mask).filter(|_| self.is_one_addend()) {
            addend
                .first
                .block(query..query + rows, key..key + cols)
                .copy_to(backend, tile.block(0..rows, 0..cols));
            for (row, query) in tile.rows().zip(query..) {
                self.hide_later_keys(query, key, row);
            }
            return;
        }
        for (row, query) in tile.rows().zip(query..) {
            row.fill(0.0);
            self.apply(backend, query, key, row);
        }
    }
}

#[inline(always)]
fn select(flags: &[bool], kept_if: bool, fill: f32, scores: &mut [f32]) {
    for (score, &flag) in scores.iter_mut().zip(flags) {
        *score = std::hint::select_unpredictable(flag == kept_if, *score, fill);
    }
}

fn add(backend: Backend, addend: Heads<'_>, query: usize, first: usize, scores: &mut [f32]) {
    let row = addend.first.block(query..query + 1, first..first + scores.len());
    let mut copy = [0.0; MOST_KEYS];
    row.copy_to(backend, Tile::new(&mut copy, row.shape(), MOST_KEYS));
    dispatch!(backend, |_simd| add_to(scores, &copy));
}
