//! The `Reduce` ops. Each has a form whose axes are an input, and an older one where they are an attribute.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::export::{with_axes_attribute, with_axes_input};
use super::kernel::{Fold, reduce};
use super::lanes::reduced_shape;
use crate::compose::arguments::known_ints;
use crate::compose::math::{cast_like, sum, to_real, widen};
use crate::compose::shape::reshape;
use crate::elementwise::{Abs, Add, Exp, Log, Mul, NormRoot, Sub};
use crate::export::unchanged;
use crate::{ONNX, OPWEAVE};

/// What a `Reduce` op computes.
#[derive(Clone, Copy)]
enum Formula {
    Plain(Fold),
    L1,
    L2,
    SumSquare,
    LogSum,
    LogSumExp,
}

impl Formula {
    /// Reduces over `axes`. If there are none, that means all of them, unless `noop` is set.
    fn build(self, g: &mut Graph, x: Value, axes: &[i64], keep: bool, noop: bool) -> Result<Value> {
        let rank = g.shape(x)?.len();
        let axes: Vec<_> = match axes {
            [] if !noop => (0..rank).collect(),
            _ => axes.iter().map(|&axis| normalize_axis(axis, rank)).collect::<Result<_>>()?,
        };
        let wide = match self {
            Self::Plain(_) => x,
            Self::L1 | Self::SumSquare => widen(g, x)?,
            Self::L2 | Self::LogSum | Self::LogSumExp => to_real(g, x)?,
        };
        let y = self.of(g, wide, &axes, keep)?;
        cast_like(g, y, x)
    }

    fn of(self, g: &mut Graph, x: Value, axes: &[usize], keep: bool) -> Result<Value> {
        match self {
            Self::Plain(how) => reduce(g, how, x, axes, keep),
            Self::L1 => Abs.apply(g, x).and_then(|sizes| sum(g, sizes, axes, keep)),
            Self::SumSquare => Mul.apply(g, x, x).and_then(|squares| sum(g, squares, axes, keep)),
            Self::L2 => {
                Self::SumSquare.of(g, x, axes, keep).and_then(|total| NormRoot { p: 2 }.apply(g, total))
            }
            Self::LogSum => sum(g, x, axes, keep).and_then(|total| Log.apply(g, total)),
            Self::LogSumExp => {
                let top = reduce(g, Fold::Max, x, axes, true)?;
                let shift = ExponentShift.apply(g, top)?;
                let below = Sub.apply(g, x, shift)?;
                let powers = Exp.apply(g, below)?;
                let log = Self::LogSum.of(g, powers, axes, true)?;
                let y = Add.apply(g, log, shift)?;
                reshape(g, y, &reduced_shape(&g.shape(x)?, |axis| axes.contains(&axis), keep))
            }
        }
    }
}

/// What to take from exponents up to `top`, lest they overflow. It is added back, so it has no gradient.
#[op(domain = OPWEAVE, private, elementwise, grad = none, types(T = [f32, f64]))]
fn exponent_shift<T: Real>(top: T) -> T {
    if top.is_finite() { top } else { T::ZERO }
}

macro_rules! reductions {
    ($(
        #[doc = $doc:literal]
        ($function:ident $since:tt, $old_function:ident $old_since:tt): $name:literal, $formula:expr, $types:tt;
    )*) => {$(
        #[doc = $doc]
        ///
        /// With no `axes` it reduces them all, or none if `noop_with_empty_axes` is set. With `keepdims`,
        /// the reduced axes stay, at length 1.
        #[op(domain = ONNX, since = $since, composite, types(T = $types), opsets = unchanged, convert = with_axes_attribute)]
        pub fn $function<T: Element>(
            g: &mut Graph,
            x: Value<T>,
            #[known] axes: Option<Value<i64>>,
            #[attr(default = true)] keepdims: bool,
            #[attr(default = false)] noop_with_empty_axes: bool,
        ) -> Result<Value<T>> {
            let axes = axes.map_or(Ok(Vec::new()), |axes| known_ints(g, axes))?;
            $formula.build(g, x.erase(), &axes, keepdims, noop_with_empty_axes)?.typed(g)
        }

        /// The form whose axes are an attribute.
        #[op(domain = ONNX, name = $name, since = $old_since, composite, types(T = $types), convert = with_axes_input)]
        fn $old_function<T: Element>(
            g: &mut Graph,
            x: Value<T>,
            #[attr] axes: Option<&[i64]>,
            #[attr(default = true)] keepdims: bool,
        ) -> Result<Value<T>> {
            $formula.build(g, x.erase(), axes.unwrap_or_default(), keepdims, false)?.typed(g)
        }
    )*};
}

reductions! {
    /// The sum over some axes.
    (reduce_sum 13, reduce_sum_v1 [1, 11]):
        "ReduceSum", Formula::Plain(Fold::Sum), [f32, f16, bf16, f64, i64, i32, u64, u32];
    /// The mean over some axes.
    (reduce_mean 18, reduce_mean_v1 [1, 11, 13]):
        "ReduceMean", Formula::Plain(Fold::Mean), [f32, f16, bf16, f64, i64, i32, u64, u32];
    /// The product over some axes.
    (reduce_prod 18, reduce_prod_v1 [1, 11, 13]):
        "ReduceProd", Formula::Plain(Fold::Product), [f32, f16, bf16, f64, i64, i32, u64, u32];
    /// The greatest value over some axes, or NaN if there is one.
    (reduce_max [18, 20], reduce_max_v1 [1, 11, 12, 13]):
        "ReduceMax", Formula::Plain(Fold::Max), [f32, f16, bf16, f64, i64, i32, i8, u64, u32, u8, bool];
    /// The least value over some axes, or NaN if there is one.
    (reduce_min [18, 20], reduce_min_v1 [1, 11, 12, 13]):
        "ReduceMin", Formula::Plain(Fold::Min), [f32, f16, bf16, f64, i64, i32, i8, u64, u32, u8, bool];
    /// The sum of absolute values over some axes.
    (reduce_l1 18, reduce_l1_v1 [1, 11, 13]):
        "ReduceL1", Formula::L1, [f32, f16, bf16, f64, i64, i32, u64, u32];
    /// The Euclidean length over some axes. Its gradient at zero is zero.
    (reduce_l2 18, reduce_l2_v1 [1, 11, 13]):
        "ReduceL2", Formula::L2, [f32, f16, bf16, f64, i64, i32, u64, u32];
    /// The sum of squares over some axes.
    (reduce_sum_square 18, reduce_sum_square_v1 [1, 11, 13]):
        "ReduceSumSquare", Formula::SumSquare, [f32, f16, bf16, f64, i64, i32, u64, u32];
    /// The logarithm of the sum over some axes.
    (reduce_log_sum [18, 28], reduce_log_sum_v1 [1, 11, 13]):
        "ReduceLogSum", Formula::LogSum, [f32, f16, bf16, f64, i64, i32, u64, u32];
    /// The logarithm of the sum of exponentials over some axes, computed without overflow.
    (reduce_log_sum_exp [18, 28], reduce_log_sum_exp_v1 [1, 11, 13]):
        "ReduceLogSumExp", Formula::LogSumExp, [f32, f16, bf16, f64, i64, i32, u64, u32];
}
