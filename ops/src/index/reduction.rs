//! Combining a scatter's updates with the elements that they land on.

use opweave::prelude::*;

use crate::shape::blocks::copy_run;

/// How a scatter combines an element with the updates that name it.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// The last update replaces it.
    None,
    /// The sum; for `bool`, whether any is true.
    Add,
    /// The product; for `bool`, whether all are true.
    Mul,
    /// The largest.
    Max,
    /// The smallest.
    Min,
    /// The mean of the element and its updates; for integers, rounded down.
    Mean,
}

impl Reduction {
    pub(super) fn check(self, dtype: DataType) -> Result<()> {
        let is_allowed =
            self == Self::None || (reducer(dtype).is_some() && (self, dtype) != (Self::Mean, DataType::Bool));
        ensure!(is_allowed, Type: "the reduction {self:?} does not apply to {}", dtype.rust_name());
        Ok(())
    }
}

/// Where a run of updates goes in the data, and where it starts among the updates.
pub(super) type Move = [u64; 2];

/// Carries out moves of `len` elements each.
pub(super) fn apply(
    mut data: InOut<Any>,
    updates: In<Any>,
    moves: &mut [Move],
    len: usize,
    reduction: Reduction,
) -> Result<()> {
    if reduction == Reduction::Mean || (reduction == Reduction::Add && has_long_sums(data.dtype(), moves)) {
        moves.sort_unstable();
    }
    if let Some(reduce) = reducer(data.dtype()).filter(|_| reduction != Reduction::None) {
        return reduce(data, updates, moves, len, reduction);
    }
    let (size, data) = (data.element_size(), data.bytes_mut());
    for &mut [to, from] in moves {
        copy_run(&mut data[to as usize * size..][..len * size], &updates.bytes()[from as usize * size..]);
    }
    Ok(())
}

/// Whether adding the updates one by one could lose precision, as in the gradient of a common embedding.
fn has_long_sums(dtype: DataType, moves: &[Move]) -> bool {
    const BUCKETS: usize = 1021;
    const LONG: usize = 4096;
    if dtype != DataType::F32 || moves.len() <= LONG {
        return matches!(dtype, DataType::F16 | DataType::BF16);
    }
    // No target has more updates than its bucket.
    let mut counts = [0; BUCKETS];
    for &[to, _] in moves {
        counts[to as usize % BUCKETS] += 1;
    }
    counts.iter().any(|&count| count > LONG)
}

type Reducer = fn(InOut<Any>, In<Any>, &[Move], usize, Reduction) -> Result<()>;

fn reducer(dtype: DataType) -> Option<Reducer> {
    macro_rules! among {
        ($($ty:ty)*) => { [$((<$ty>::DATA_TYPE, numbers::<$ty> as Reducer),)* (DataType::Bool, truths)] };
    }
    let reducers = among!(f32 f16 bf16 f64 i64 i32 i16 i8 u64 u32 u16 u8);
    reducers.into_iter().find(|(handled, _)| *handled == dtype).map(|(_, reduce)| reduce)
}

fn numbers<T: Number>(
    mut data: InOut<Any>,
    updates: In<Any>,
    moves: &[Move],
    len: usize,
    reduction: Reduction,
) -> Result<()> {
    let (data, updates) = (&mut *data.typed::<T>()?, &*updates.typed::<T>()?);
    match reduction {
        Reduction::Add if T::DATA_TYPE.is_float() => add(data, updates, moves, len),
        Reduction::Add => combine(data, updates, moves, len, T::wrapping_add),
        Reduction::Mean => average(data, updates, moves, len),
        // The rare reductions share one loop, to keep the build small.
        _ => {
            let rule = match reduction {
                Reduction::Mul => T::wrapping_mul,
                Reduction::Max => T::maximum,
                _ => T::minimum,
            };
            combine(data, updates, moves, len, rule);
        }
    }
    Ok(())
}

fn truths(
    mut data: InOut<Any>,
    updates: In<Any>,
    moves: &[Move],
    len: usize,
    reduction: Reduction,
) -> Result<()> {
    let any = matches!(reduction, Reduction::Add | Reduction::Max);
    combine(
        data.bytes_mut(),
        updates.bytes(),
        moves,
        len,
        |old, new| if any { old | new } else { old & new },
    );
    Ok(())
}

fn combine<T: Copy>(data: &mut [T], updates: &[T], moves: &[Move], len: usize, rule: impl Fn(T, T) -> T) {
    for &[to, from] in moves {
        let pairs = data[to as usize..][..len].iter_mut().zip(&updates[from as usize..]);
        pairs.for_each(|(slot, &update)| *slot = rule(*slot, update));
    }
}

/// Neighbouring moves with one target are summed in `f64`, and rounded once.
fn add<T: Number>(data: &mut [T], updates: &[T], moves: &[Move], len: usize) {
    const SUMS: usize = 64;
    for group in moves.chunk_by(|a, b| a[0] == b[0]) {
        if group.len() == 1 {
            combine(data, updates, group, len, T::wrapping_add);
            continue;
        }
        let target = &mut data[group[0][0] as usize..][..len];
        for (first, slots) in (0..).step_by(SUMS).zip(target.chunks_mut(SUMS)) {
            let sums = &mut [-0.0; SUMS][..slots.len()];
            for &[_, from] in group {
                for (sum, update) in sums.iter_mut().zip(&updates[from as usize + first..]) {
                    *sum += update.to_f64();
                }
            }
            for (slot, sum) in slots.iter_mut().zip(sums) {
                *slot = T::of(slot.to_f64() + *sum);
            }
        }
    }
}

/// The moves are sorted, so those with one target are neighbours. Sums are wide enough not to overflow.
fn average<T: Number>(data: &mut [T], updates: &[T], moves: &[Move], len: usize) {
    for group in moves.chunk_by(|a, b| a[0] == b[0]) {
        let count = group.len() + 1;
        for (i, slot) in data[group[0][0] as usize..][..len].iter_mut().enumerate() {
            let terms = group.iter().map(|&[_, from]| updates[from as usize + i]).chain([*slot]);
            *slot = if T::DATA_TYPE.is_float() {
                T::of(terms.map(|term| term.to_f64() / count as f64).sum::<f64>())
            } else if T::DATA_TYPE.is_signed_int() {
                T::of(
                    terms.map(|term| i128::from(term.cast::<i64>())).sum::<i128>().div_euclid(count as i128)
                        as i64,
                )
            } else {
                T::of((terms.map(|term| u128::from(term.cast::<u64>())).sum::<u128>() / count as u128) as u64)
            };
        }
    }
}
