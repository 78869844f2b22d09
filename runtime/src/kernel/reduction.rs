//! Combines the members' values, element by element and in order of member.

use super::{Arith, Float, Number, vectorize};
use crate::replica::CollectiveOperator;
use crate::tensor::{DataType, Element, bf16, f16};
use crate::{Result, error};

/// The elements that are reduced at a time. They stay in the L1 cache.
const BLOCK: usize = 512;

/// Sets `result` to the reduction of `parts`, each of its length and aligned for the type.
pub(crate) fn reduce(
    op: CollectiveOperator,
    dtype: DataType,
    parts: &[&[u8]],
    result: &mut [u8],
) -> Result<()> {
    op.check(dtype)?;
    macro_rules! dispatch {
        ($($ty:ty),*) => {$(
            if dtype == <$ty>::DATA_TYPE {
                return typed::<$ty, $ty>(op, parts, result, |x| x, |x| x);
            }
        )*};
    }
    dispatch!(f32, f64, i8, i16, i32, i64, u8, u16, u32, u64);
    match (dtype, op) {
        (DataType::F16, _) => widened::<f16>(op, parts, result),
        (DataType::BF16, _) => widened::<bf16>(op, parts, result),
        (_, CollectiveOperator::LogicalAnd) => reduce(CollectiveOperator::Min, DataType::U8, parts, result),
        (_, CollectiveOperator::LogicalOr) => reduce(CollectiveOperator::Max, DataType::U8, parts, result),
        _ => Err(error!(Internal: "{op:?} has no reduction of {dtype}")),
    }
}

fn widened<T: Float + bytemuck::Pod>(
    op: CollectiveOperator,
    parts: &[&[u8]],
    result: &mut [u8],
) -> Result<()> {
    typed::<T, f32>(op, parts, result, |x| x.to_f32(), T::of)
}

fn typed<T: bytemuck::Pod, W: Number>(
    op: CollectiveOperator,
    parts: &[&[u8]],
    result: &mut [u8],
    widen: impl Fn(T) -> W,
    narrow: impl Fn(W) -> T,
) -> Result<()> {
    if result.is_empty() {
        return Ok(());
    }
    let misaligned = |_| error!(Internal: "a collective's data is misaligned");
    let result: &mut [T] = bytemuck::try_cast_slice_mut(result).map_err(misaligned)?;
    let parts = parts.iter().map(|part| bytemuck::try_cast_slice::<u8, T>(part).map_err(misaligned));
    let parts = parts.collect::<Result<smallvec::SmallVec<[_; 8]>>>()?;
    let count = W::of(parts.len());
    let mut sweep = {
        #[inline(always)]
        move || {
            let mut totals = [W::ZERO; BLOCK];
            for (block, result) in result.chunks_mut(BLOCK).enumerate() {
                for (member, part) in parts.iter().enumerate() {
                    let pairs = totals.iter_mut().zip(part[block * BLOCK..].iter().map(|&x| widen(x)));
                    combine(op, member == 0, pairs);
                }
                if op == CollectiveOperator::Mean {
                    totals.iter_mut().for_each(|total| *total = total.quotient(count));
                }
                result.iter_mut().zip(totals).for_each(|(result, total)| *result = narrow(total));
            }
        }
    };
    // Only `f32` is worth the build time of every instruction set.
    if const { matches!(W::DATA_TYPE, DataType::F32) } {
        vectorize(sweep);
    } else {
        sweep();
    }
    Ok(())
}

#[inline(always)]
fn combine<'a, W: Arith>(
    op: CollectiveOperator,
    is_first: bool,
    pairs: impl Iterator<Item = (&'a mut W, W)>,
) {
    use CollectiveOperator::{Max, Min, Mul, SquareAdd};
    macro_rules! each {
        (|$total:pat_param, $x:ident| $next:expr) => {
            for (total, $x) in pairs {
                let $total = *total;
                *total = $next;
            }
        };
    }
    match op {
        SquareAdd if is_first => each!(|_, x| x.wrapping_mul(x)),
        _ if is_first => each!(|_, x| x),
        SquareAdd => each!(|total, x| total.wrapping_add(x.wrapping_mul(x))),
        Mul => each!(|total, x| total.wrapping_mul(x)),
        Min => each!(|total, x| total.minimum(x)),
        Max => each!(|total, x| total.maximum(x)),
        _ => each!(|total, x| total.wrapping_add(x)),
    }
}
