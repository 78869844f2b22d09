//! The largest or smallest elements along an axis.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::{GatherElements, samples};
use crate::compose::arguments::known_size;
use crate::compose::shape::move_axis;
use crate::{ONNX, OPWEAVE};

/// The `k` largest or smallest elements along an axis, the most extreme first, and their indices.
///
/// Of equal elements the earlier comes first. NaN counts as the largest value.
#[op(domain = ONNX, since = [10, 11, 24], composite, samples = samples::top_k)]
pub fn top_k<T: Number>(
    g: &mut Graph,
    x: Value<T>,
    #[known] k: Value<i64>,
    #[attr(default = -1)] axis: i64,
    #[attr(default = true)] largest: bool,
    /// Whether the order matters. The result is sorted either way.
    #[attr(default = true)]
    _sorted: bool,
) -> Result<(Value<T>, Value<i64>)> {
    let (values, indices) = select(g, x.erase(), known_size(g, "k", k)?, axis, largest)?;
    Ok((values.assume(), indices))
}

/// The `k` largest elements along an axis, the largest first, and their indices.
#[op(domain = ONNX, name = "TopK", composite)]
fn top_k_v1<T: Float>(
    g: &mut Graph,
    x: Value<T>,
    #[attr] k: i64,
    #[attr(default = -1)] axis: i64,
) -> Result<(Value<T>, Value<i64>)> {
    let k = g.vector([k]);
    let (values, indices) = TopK { axis, ..TopK::default() }.apply(g, x.erase(), k)?;
    Ok((values.assume(), indices))
}

fn select(g: &mut Graph, x: Value, k: usize, axis: i64, largest: bool) -> Result<(Value, Value<i64>)> {
    let shape = g.shape(x)?;
    let (along, last) = (normalize_axis(axis, shape.len())?, shape.len() - 1);
    let rows = move_axis(g, x, along, last)?;
    let indices = TopIndices { k, largest }.apply(g, rows)?;
    let indices = move_axis(g, indices, last, along)?;
    Ok((GatherElements { axis }.apply(g, x, indices)?, indices))
}

/// The indices of the `k` most extreme elements of each row.
#[op(domain = OPWEAVE, private, independent(rows), infer = infer_indices, grad = none)]
fn top_indices<T: Number>(
    #[shape(..rows, n)] x: In<T>,
    #[attr] k: usize,
    #[attr(default = true)] largest: bool,
    #[shape(2 * k + 8, 2)] mut candidates: Scratch<u64>,
    #[shape(..rows, k)] mut y: Out<i64>,
    #[dim] n: usize,
) {
    const PART: usize = 16;
    let (candidates, flip) = (candidates.as_chunks_mut().0, if largest { u64::MAX } else { 0 });
    for (row, indices) in x.chunks_exact(n.max(1)).zip(y.chunks_exact_mut(k.max(1))) {
        if k <= FEW && n <= 16 * PART {
            insert_each(row, largest, flip, indices);
            continue;
        }
        // Once `k` candidates are known to beat a value, most parts of a long row fail one vector comparison.
        let (mut len, mut worst, mut bar) = (0, u64::MAX, None);
        for (number, part) in row.chunks(PART).enumerate() {
            if let (Some(bar), Some(part)) = (bar, part.first_chunk::<PART>()) {
                let loses = |value: T| if largest { value < bar } else { value > bar };
                if part.iter().fold(true, |all, &value| all & loses(value)) {
                    continue;
                }
            }
            for (&value, at) in part.iter().zip((number * PART) as u64..) {
                let key = sort_key(value) ^ flip;
                candidates[len] = [key, at];
                len += usize::from(key <= worst);
                if len == candidates.len() {
                    let [key, at] = *candidates.select_nth_unstable(k - 1).1;
                    (len, worst, bar) = (k, key, Some(row[at as usize]));
                }
            }
        }
        write_least(&mut candidates[..len], indices);
    }
}

/// In a short row, so few are quicker kept in order than selected.
const FEW: usize = 4;

fn insert_each<T: Number>(row: &[T], largest: bool, flip: u64, indices: &mut [i64]) {
    let (mut keys, last) = ([0; FEW], indices.len() - 1);
    let mut bar = row[0];
    for (at, &value) in row.iter().enumerate() {
        if at > last && if largest { value <= bar } else { value >= bar } {
            continue;
        }
        let key = sort_key(value) ^ flip;
        if at > last && key >= keys[last] {
            continue;
        }
        let mut place = at.min(last);
        while place > 0 && key < keys[place - 1] {
            (keys[place], indices[place]) = (keys[place - 1], indices[place - 1]);
            place -= 1;
        }
        (keys[place], indices[place]) = (key, at as i64);
        bar = row[indices[at.min(last)] as usize];
    }
}

fn infer_indices(op: &TopIndices, cx: &mut Infer) -> Result<()> {
    let n = cx.shape("x")?.last().copied().unwrap_or(0);
    ensure!(op.k <= n, Shape: "`k` is {}, but the axis has only {n} elements", op.k);
    Ok(())
}

fn write_least(candidates: &mut [[u64; 2]], indices: &mut [i64]) {
    candidates.sort_unstable();
    indices.iter_mut().zip(candidates).for_each(|(slot, [_, at])| *slot = *at as i64);
}

/// A number that compares as `value` does. The two zeros are equal, and so are all NaNs, above all else.
#[inline(always)]
pub(crate) fn sort_key<T: Number>(value: T) -> u64 {
    const SIGN: u64 = 1 << 63;
    if T::DATA_TYPE.is_float() {
        let bits = (value.to_f64() + 0.0).to_bits();
        if value.is_nan() { u64::MAX } else { bits ^ (SIGN | (bits.cast_signed() >> 63).cast_unsigned()) }
    } else if T::DATA_TYPE.is_signed_int() {
        value.cast::<i64>().cast_unsigned() ^ SIGN
    } else {
        value.cast()
    }
}
