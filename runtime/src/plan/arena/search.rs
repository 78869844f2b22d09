//! Looks for a lower layout than the sweep's, within a budget.
//!
//! Buffers are placed one at a time, each at the lowest offset that is free for all its life. Some order of
//! placing gives the best layout there is, so the search is over orders: it starts from a few that tend to do
//! well, and moves forward the buffers that end up too high.

use std::cmp::Reverse;

use super::{Request, height};
use crate::ir::mix;

/// How many pairs of buffers the tries may look at in all, and the most tries.
const BUDGET: usize = 4_000_000;
const MAX_TRIES: usize = 8000;
/// After so many tries, a layout within a twenty-fifth of the floor will do.
const EAGER_TRIES: usize = 24;
/// The tries that one starting order gets without getting lower.
const PATIENCE: usize = 24;

/// Returns `best`, or a lower layout.
pub(super) fn improve(
    requests: &[Request],
    by_time: &[usize],
    floor: usize,
    mut best: Vec<usize>,
) -> Vec<usize> {
    let is_close =
        |height: usize, tries: usize| height - floor <= floor / if tries < EAGER_TRIES { 100 } else { 25 };
    let mut lowest = height(requests, &best);
    let Some(conflicts) = (!is_close(lowest, 0)).then(|| conflicts(requests, by_time)).flatten() else {
        return best;
    };
    let pairs: usize = conflicts.iter().map(Vec::len).sum();
    let (mut order, mut starts, mut stale, mut record) = (by_time.to_vec(), 0.., PATIENCE, usize::MAX);
    for tries in 0..(BUDGET / (pairs + requests.len())).clamp(1, MAX_TRIES) {
        if stale == PATIENCE {
            let start = starts.next().unwrap_or(0);
            order.sort_by_cached_key(|&index| Reverse(weight(&requests[index], start, index)));
            record = usize::MAX;
        }
        let tried = lowest_fit(requests, &order, &conflicts);
        let reached = height(requests, &tried);
        (stale, record) = if reached < record { (0, reached) } else { (stale + 1, record) };
        let limit = if tries < EAGER_TRIES { floor } else { floor + floor / 25 };
        let is_low = |index: usize| tried[index] + requests[index].bytes <= limit;
        if tries < EAGER_TRIES {
            order.sort_by_key(|&index| is_low(index));
        } else {
            // Moving all of them to the very front tends to go round in circles.
            let mut places = 0_u64..;
            order.sort_by_cached_key(|&index| {
                let place = places.next().unwrap_or(0);
                if is_low(index) { place + 1 } else { mix(tries as u64, place) % (place + 1) }
            });
        }
        if reached < lowest {
            (best, lowest) = (tried, reached);
        }
        if is_close(lowest, tries) {
            break;
        }
    }
    best
}

/// The heaviest buffer is placed first: by size, by size and length of life, and then by those with noise.
fn weight(request: &Request, start: u64, index: usize) -> u128 {
    let life = if start % 2 == 1 { request.last - request.first + 1 } else { 1 };
    let noise = if start < 2 { 1 } else { 16 + mix(start, index as u64) % 48 };
    request.bytes as u128 * life as u128 * u128::from(noise)
}

/// For each buffer, those that are live with it; `None` if there are too many pairs to search.
fn conflicts(requests: &[Request], by_time: &[usize]) -> Option<Vec<Vec<usize>>> {
    let (mut conflicts, mut live, mut budget) =
        (vec![Vec::new(); requests.len()], Vec::<usize>::new(), BUDGET);
    for &index in by_time {
        live.retain(|&other| requests[other].last >= requests[index].first);
        budget = budget.checked_sub(live.len())?;
        live.iter().for_each(|&other| conflicts[other].push(index));
        conflicts[index].clone_from(&live);
        live.push(index);
    }
    Some(conflicts)
}

/// Puts each buffer in turn at the lowest offset that is free for all its life.
fn lowest_fit(requests: &[Request], order: &[usize], conflicts: &[Vec<usize>]) -> Vec<usize> {
    let (mut offsets, mut taken) = (vec![usize::MAX; requests.len()], Vec::new());
    for &index in order {
        taken.clear();
        let placed = conflicts[index].iter().filter(|&&other| offsets[other] != usize::MAX);
        taken.extend(placed.map(|&other| (offsets[other], offsets[other] + requests[other].bytes)));
        taken.sort_unstable();
        let mut offset = 0;
        for &(start, end) in &taken {
            if offset + requests[index].bytes <= start {
                break;
            }
            offset = offset.max(end);
        }
        offsets[index] = offset;
    }
    offsets
}
