//! Whether two layouts over one storage share an element.
//!
//! Count up from the lowest element of one and down from the highest of the other: they meet if the distance
//! between those two is a sum of strides, each taken no more often than its axis allows.

use smallvec::SmallVec;

use super::Layout;

/// The candidates tried before giving up. The problem is NP-hard, but slices of one tensor need a handful.
const WORK_BOUND: usize = 1 << 14;

/// Contributes `step` times any count up to `most`.
#[derive(Clone, Copy)]
struct Term {
    step: u128,
    most: u128,
}

impl Layout {
    /// Whether the two share an element. Exact, except that a pathological pair is said to overlap.
    pub(crate) fn overlaps(&self, other: &Layout) -> bool {
        let (ours, theirs) = (self.span(), other.span());
        if ours.start.max(theirs.start) >= ours.end.min(theirs.end) {
            return false;
        }
        if ours.start == theirs.start || self.is_contiguous() && other.is_contiguous() {
            return true;
        }
        let terms = simplified(self.moving_axes().chain(other.moving_axes()));
        sums_to(&terms, (theirs.end - 1 - ours.start) as u128, &mut { WORK_BOUND })
    }
}

/// Terms in ascending order of step, those that together leave no gap being made one.
fn simplified(axes: impl Iterator<Item = (usize, isize)>) -> SmallVec<[Term; 12]> {
    let mut terms: SmallVec<[Term; 12]> = axes
        .filter(|&(_, stride)| stride != 0)
        .map(|(dim, stride)| Term { step: stride.unsigned_abs() as u128, most: dim as u128 - 1 })
        .collect();
    terms.sort_unstable_by_key(|term| term.step);
    terms.dedup_by(|large, small| {
        let ratio = large.step / small.step;
        let gapless = large.step % small.step == 0 && small.most >= ratio - 1;
        if gapless {
            small.most = small.most.saturating_add(large.most * ratio);
        }
        gapless
    });
    terms
}

fn sums_to(terms: &[Term], target: u128, work: &mut usize) -> bool {
    let Some((largest, rest)) = terms.split_last() else { return target == 0 };
    if !target.is_multiple_of(terms.iter().fold(0, |divisor, term| gcd(divisor, term.step))) {
        return false;
    }
    let reach =
        rest.iter().fold(0, |sum: u128, term| sum.saturating_add(term.step.saturating_mul(term.most)));
    let fewest = target.saturating_sub(reach).div_ceil(largest.step);
    (fewest..=largest.most.min(target / largest.step)).any(|count| {
        *work = work.saturating_sub(1);
        *work == 0 || sums_to(rest, target - count * largest.step, work)
    })
}

pub(super) fn gcd(mut a: u128, mut b: u128) -> u128 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
