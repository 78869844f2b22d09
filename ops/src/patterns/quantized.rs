//! Runs in integers what a model wrote as float ops between `DequantizeLinear` and `QuantizeLinear`.
//!
//! An op first takes in the dequantising of its inputs, and then the quantising of its result.

use opweave::kernel::product::Grid;
use opweave::prelude::*;

use super::INTEGERS;
use super::layout::{fixed_columns, have_one_count, view_chain, with_views_of};
use crate::cast::Convert;
use crate::compose::math::single_constant;
use crate::compose::shape::reshape_to;
use crate::conv::ConvChannelsLast;
use crate::integer::{
    ByteConv, BytePool, ByteProduct, Dequantize, MOST_TERMS, Quantize, QuantizedAdd, Steps, SumInputs,
};
use crate::linear::{Linear, scaled};
use crate::pool::{GlobalAverageChannelsLast, PoolChannelsLast, PoolMode};
use crate::{Add, Clip, Div, Mul, Relu};

/// A value that is some view of dequantised bytes.
struct Dequantized {
    /// From the value back to the result of `Dequantize`.
    chain: Vec<Value>,
    bytes: Value,
    scale: Value,
    zero: Value,
}

impl Dequantized {
    fn of(g: &Graph, x: Value) -> Option<Self> {
        let chain = view_chain(g, x).to_vec();
        let node = g.writer(*chain.last()?).filter(|node| node.op().downcast::<Dequantize>().is_some())?;
        let (bytes, scale, zero) = (node.input(0)?, node.input(1)?, node.input(2)?);
        let is_whole = g.count(bytes).ok()?.always_equals(g.count(*chain.last()?).ok()?)
            && g.rank(bytes).ok()? == g.rank(*chain.last()?).ok()?;
        is_whole.then_some(Self { chain, bytes, scale, zero })
    }

    fn is_per_tensor(&self, g: &Graph) -> bool {
        [self.scale, self.zero].iter().all(|&list| is_single(g, list))
    }

    /// Whether the scale and the zero point each have one number, or one for each position on an axis of the value.
    fn varies_only_along(&self, g: &Graph, axis: usize) -> bool {
        [self.scale, self.zero]
            .iter()
            .all(|&list| is_single(g, list) || self.follows(g, list, axis).unwrap_or(false))
    }

    fn follows(&self, g: &Graph, list: Value, axis: usize) -> Option<bool> {
        let (&source, views) = self.chain.split_last().filter(|_| g.is_fixed(self.bytes))?;
        let given = g.info(list).ok()?;
        let spread = Layout::contiguous(given.shape()).broadcast_to(&g.shape(source).ok()?).ok()?;
        let layout = views.iter().rev().try_fold(spread, |layout, &view| g.layout_after(view, &layout))?;
        let mut axes = layout.shape().iter().zip(layout.strides()).enumerate();
        let is_in_order = axes.all(|(at, (&len, &stride))| len == 1 || stride == isize::from(at == axis));
        Some(is_in_order && layout.shape()[axis] == given.len())
    }

    /// The scale and the zero point, if each is one constant, and the scale is positive.
    fn numbers(&self, g: &Graph) -> Option<[f32; 2]> {
        let [scale, zero] = [self.scale, self.zero].map(|list| single_constant(g, list));
        Some([scale? as f32, zero? as f32]).filter(|[scale, _]| scale.is_normal() && *scale > 0.0)
    }

    /// The same views of the bytes.
    fn viewed(&self, g: &mut Graph) -> Result<Value> {
        with_views_of(g, &self.chain, self.bytes)
    }
}

fn is_single(g: &Graph, list: Value) -> bool {
    g.count(list).is_ok_and(|count| count.fixed() == Some(1))
}

fn as_list(g: &mut Graph, list: Value) -> Result<Value> {
    reshape_to(g, list, &[g.count(list)?])
}

/// Whether no constant among these has overflowed or vanished, as joining two scales could make it.
fn are_ordinary(g: &Graph, scales: Value) -> bool {
    let numbers = g.constant_of(scales).and_then(Tensor::data::<f32>);
    !numbers.is_ok_and(|numbers| numbers.iter().any(|number| !number.is_normal()))
}

/// The inputs of the sums of `x` and `w`, whose outputs lie along an axis of `w`.
fn sum_inputs(g: &mut Graph, [x, w]: [Value; 2], axis: usize, alpha: f32) -> Result<Option<SumInputs>> {
    let Some((x, w)) = Dequantized::of(g, x).zip(Dequantized::of(g, w)) else { return Ok(None) };
    if !x.is_per_tensor(g) || !w.varies_only_along(g, axis) {
        return Ok(None);
    }
    let (left, right) = (as_list(g, x.scale)?, as_list(g, w.scale)?);
    let scales = Mul.apply(g, left, right)?;
    let scales = scaled(g, scales, alpha)?;
    let zeros = [Some(as_list(g, x.zero)?), Some(as_list(g, w.zero)?)];
    let inputs = SumInputs { scales: Some(scales), ..SumInputs::new([x.viewed(g)?, w.viewed(g)?], zeros) };
    Ok(are_ordinary(g, scales).then_some(inputs))
}

#[pattern(op @ Linear(x, w, bias?), priority = INTEGERS)]
fn product_of_bytes(
    g: &mut Graph,
    op: &Linear,
    x: Value,
    w: Value,
    bias: Option<Value>,
) -> Result<Option<Value>> {
    let Some(inputs) = sum_inputs(g, [x, w], g.rank(w)? - 1, op.alpha)? else { return Ok(None) };
    if g.sizes(x)?.last().is_some_and(|&terms| terms > MOST_TERMS) {
        return Ok(None);
    }
    SumInputs { addends: bias, ..inputs }.apply(g, ByteProduct { to: DataType::F32, grid: None }).map(Some)
}

#[pattern(op @ ConvChannelsLast(x, w, bias?), priority = INTEGERS)]
fn convolution_of_bytes(
    g: &mut Graph,
    op: &ConvChannelsLast,
    x: Value,
    w: Value,
    bias: Option<Value>,
) -> Result<Option<Value>> {
    let Some(inputs) = sum_inputs(g, [x, w], 0, 1.0)? else { return Ok(None) };
    if fixed_columns(g, w).is_none_or(|terms| terms > MOST_TERMS) {
        return Ok(None);
    }
    let op = ByteConv { window: op.window.clone(), groups: op.groups, to: DataType::F32, grid: None };
    SumInputs { addends: bias, ..inputs }.apply(g, op).map(Some)
}

/// The type of the result of a product or a convolution of bytes.
fn result_type(op: &Operator) -> Option<DataType> {
    op.downcast::<ByteProduct>().map(|op| op.to).or(op.downcast::<ByteConv>().map(|op| op.to))
}

fn with_result(op: &Operator, to: DataType, grid: Option<Steps>) -> Operator {
    match op.downcast::<ByteConv>() {
        Some(conv) => ByteConv { to, grid, ..conv.clone() }.into(),
        None => ByteProduct { to, grid }.into(),
    }
}

/// The ops on the floats can then be the kernel's epilogue.
#[pattern(cast @ Convert(sums @ op @ (ByteProduct(..) | ByteConv(..))), priority = INTEGERS)]
fn sums_as_floats(g: &mut Graph, cast: &Convert, sums: Value, op: &Operator) -> Result<Option<Value>> {
    let is_widened = cast.to == DataType::F32 && result_type(op) == Some(DataType::I32);
    let Some(inputs) = SumInputs::of(g, sums).filter(|_| is_widened) else { return Ok(None) };
    let exact = SumInputs { scales: None, addends: None, ..inputs };
    exact.apply(g, with_result(op, DataType::F32, None)).map(Some)
}

/// The grid of a `Quantize` to bytes.
fn grid_of(op: &Quantize, zero: f64) -> Option<Steps> {
    let grid = Grid { zero: zero as i16, low: op.low as i16, high: op.high as i16 };
    let is_exact = [grid.zero, grid.low, grid.high].map(f64::from) == [zero, op.low.into(), op.high.into()];
    (is_exact && matches!(op.to, DataType::U8 | DataType::I8)).then_some(Steps(grid))
}

#[pattern(last @ Quantize(y @ op @ (ByteProduct(..) | ByteConv(..)), scale, zero), priority = INTEGERS)]
fn sums_as_bytes(
    g: &mut Graph,
    last: &Quantize,
    y: Value,
    op: &Operator,
    scale: f64,
    zero: f64,
) -> Result<Option<Value>> {
    let Some((mut inputs, grid)) = SumInputs::of(g, y).zip(grid_of(last, zero)) else { return Ok(None) };
    if scale != 1.0 {
        let (one, step) = (g.vector([1.0_f32]).erase(), g.scalar(scale as f32).erase());
        let scales = Div.apply(g, inputs.scales.unwrap_or(one), step)?;
        if !are_ordinary(g, scales) {
            return Ok(None);
        }
        inputs.scales = Some(scales);
        inputs.addends = inputs.addends.map(|addends| Div.apply(g, addends, step)).transpose()?;
    }
    inputs.apply(g, with_result(op, last.to, Some(grid))).map(Some)
}

/// Quantising keeps order, so limits before it are limits after it.
#[pattern(op @ Quantize(relu @ Relu(x) | Clip(x, min?, max?), scale, zero), priority = INTEGERS + 1)]
fn limits_after_rounding(
    g: &mut Graph,
    op: &Quantize,
    relu: Option<Value>,
    x: Value,
    min: Option<f64>,
    max: Option<f64>,
    scale: f64,
    zero: f64,
) -> Result<Option<Value>> {
    let min = if relu.is_some() { 0.0 } else { min.unwrap_or(f64::NEG_INFINITY) };
    let max = max.unwrap_or(f64::INFINITY);
    let (scale, zero) = (scale as f32, zero as f32);
    if !(scale > 0.0 && scale.is_finite() && min <= max && op.low <= op.high) {
        return Ok(None);
    }
    let [low, high] =
        [min, max].map(|limit| ((limit as f32 / scale).round_ties_even() + zero).clamp(op.low, op.high));
    let [scale, zero] = [scale, zero].map(|number| g.scalar(number));
    Quantize { low, high, ..op.clone() }.apply(g, x, scale, zero).map(Some)
}

#[pattern(op @ Quantize(Add(a, b), scale, zero), priority = INTEGERS)]
fn sum_of_bytes(
    g: &mut Graph,
    op: &Quantize,
    a: Value,
    b: Value,
    scale: f64,
    zero: f64,
) -> Result<Option<Value>> {
    let Some((a, b)) = Dequantized::of(g, a).zip(Dequantized::of(g, b)) else { return Ok(None) };
    let Some(([a_scale, a_zero], [b_scale, b_zero])) = a.numbers(g).zip(b.numbers(g)) else {
        return Ok(None);
    };
    let [a_scale, b_scale] = [a_scale, b_scale].map(|own| own / scale as f32);
    let is_ordinary = |scale: f32| scale.is_normal() && (scale * 512.0).is_finite();
    if g.dtype(a.bytes)? != op.to
        || g.dtype(b.bytes)? != op.to
        || !is_ordinary(a_scale)
        || !is_ordinary(b_scale)
    {
        return Ok(None);
    }
    let (a, b) = (a.viewed(g)?, b.viewed(g)?);
    let add =
        QuantizedAdd { a_zero, a_scale, b_zero, b_scale, zero: zero as f32, low: op.low, high: op.high };
    add.apply(g, a, b).map(Some)
}

/// Quantisers put such a pair around each op that only moves elements.
#[pattern(op @ Quantize(x, scale, zero), priority = INTEGERS)]
fn there_and_back(g: &mut Graph, op: &Quantize, x: Value, scale: f64, zero: f64) -> Result<Option<Value>> {
    let Some(x) = Dequantized::of(g, x) else { return Ok(None) };
    let (scale, zero) = (scale as f32, zero as f32);
    let is_same_grid = x.numbers(g) == Some([scale, zero]) && (scale * 512.0).is_finite();
    if !is_same_grid || g.dtype(x.bytes)? != op.to || op.high - op.low < 255.0 {
        return Ok(None);
    }
    x.viewed(g).map(Some)
}

#[pattern(op @ PoolChannelsLast(x) | GlobalAverageChannelsLast(x), priority = INTEGERS)]
fn pooling_of_bytes(g: &mut Graph, op: Option<&PoolChannelsLast>, x: Value) -> Result<Option<Value>> {
    let Some(given) = Dequantized::of(g, x) else { return Ok(None) };
    let Some([scale, zero]) = given.numbers(g) else { return Ok(None) };
    let suits = match op {
        Some(op) => op.window.planar().is_some() && op.window.taps() <= BytePool::MOST_TAPS,
        None => {
            let sizes = g.sizes(x)?;
            let pixels = sizes[1..sizes.len() - 1].iter().fold(opweave::Size::from(1), |all, &len| all * len);
            pixels > 0 && pixels <= BytePool::MOST_TAPS
        }
    };
    if !suits {
        return Ok(None);
    }
    let (window, mode) = (op.map(|op| op.window.clone()), op.map_or(PoolMode::Average, |op| op.mode));
    let bytes = given.viewed(g)?;
    BytePool { window, mode, zero: zero as i32, scale, to: DataType::F32, grid: None }
        .apply(g, bytes)
        .map(Some)
}

#[pattern(last @ Quantize(op @ BytePool(x), scale, zero), priority = INTEGERS)]
fn pooling_to_bytes(
    g: &mut Graph,
    last: &Quantize,
    op: &BytePool,
    x: Value,
    scale: f64,
    zero: f64,
) -> Result<Option<Value>> {
    let scale = op.scale / scale as f32;
    let Some(grid) = grid_of(last, zero).filter(|_| scale.is_normal() && scale > 0.0) else {
        return Ok(None);
    };
    BytePool { scale, to: last.to, grid: Some(grid), ..op.clone() }.apply(g, x).map(Some)
}

/// It then fuses with the op that makes its floats, and the views move bytes.
#[pattern(op @ Quantize(x @ view(..), scale, zero), priority = INTEGERS - 1)]
fn quantized_before_views(
    g: &mut Graph,
    op: &Quantize,
    x: Value,
    scale: Value,
    zero: Value,
) -> Result<Option<Value>> {
    let chain = view_chain(g, x);
    let source = chain[chain.len() - 1];
    let is_own = g.writer(source).is_some() && chain.iter().all(|&value| g.is_read_once(value));
    if !is_own || !have_one_count(g, x, source) || g.rank(scale)? + g.rank(zero)? > 0 {
        return Ok(None);
    }
    let bytes = op.clone().apply(g, source, scale, zero)?;
    with_views_of(g, &chain, bytes).map(Some)
}
