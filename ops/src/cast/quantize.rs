//! Linear quantisation with a scale for the tensor, for each slice of an axis, or for each block.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::codec::Overflow;
use super::convert::Conversion;
use super::export::quantize_opsets;
use crate::compose::math::{cast, single_constant};
use crate::compose::shape::{expand, reshape, slice};
use crate::elementwise::{Add, Div, Mul, Sub};
use crate::{ONNX, OPWEAVE};

/// `x / scale`, rounded to the nearest even and offset by `zero_point`, within the range of the output's type.
///
/// That type is the one of `zero_point`, or else `output_dtype`, or else `u8`. The division is done in
/// `precision`, or else in the type of `scale`.
#[op(
    domain = ONNX, since = [10, 13, 19, 21, 23, 24, 25, 28], composite, samples = quantize_samples,
    opsets = quantize_opsets,
)]
pub fn quantize_linear(
    g: &mut Graph,
    x: Value,
    scale: Value,
    zero_point: Option<Value>,
    #[attr(default = 1)] axis: i64,
    #[attr(default = 0)] block_size: usize,
    #[attr(default = DataType::Undefined)] output_dtype: DataType,
    #[attr(default = DataType::Undefined)] precision: DataType,
    #[attr(default = true)] saturate: bool,
) -> Result<Value> {
    let zero_type = zero_point.map(|zero| g.dtype(zero)).transpose()?;
    let to = given(output_dtype).or(zero_type).unwrap_or(DataType::U8);
    ensure!(zero_type.is_none_or(|dtype| dtype == to), Type: "`zero_point` is not of `output_dtype`, {to}");
    let precision = given(precision).unwrap_or(arithmetic_type(g.dtype(scale)?));
    ensure!(precision.is_float(), Type: "`precision` must be a float type, but is {precision}");

    let shape = g.shape(x)?;
    let Operands { x, scale, zero } = Operands::new(g, x, scale, zero_point, axis, block_size)?;
    let (x, scale) = (cast(g, x, precision)?, cast(g, scale, precision)?);
    let ratio = Div.apply(g, x, scale)?;
    let ratio = cast(g, ratio, DataType::F32)?;
    let rounded = match (to.bits(), to.is_int(), to.is_float()) {
        (Some(bits @ ..=16), true, _) => {
            let low = if to.is_signed_int() { -(1 << (bits - 1)) } else { 0 };
            let high = low + (1 << bits) - 1;
            let zero = zero.unwrap_or_else(|| g.scalar(0.0_f32).erase());
            let to = if bits < 8 { DataType::I8 } else { to };
            RoundInto { to, low: low as f32, high: high as f32 }.apply(g, ratio, zero)?
        }
        (Some(..=8), _, true) => zero.map_or(Ok(ratio), |zero| Add.apply(g, ratio, zero))?,
        _ => {
            bail!(Type: "{to} is not a quantised type: use an integer of at most 16 bits or a float of at most 8")
        }
    };
    let y = Conversion { overflow: Overflow::new(saturate), ..Conversion::to(to) }.build(g, rounded)?;
    reshape(g, y, &shape)
}

/// `(x - zero_point) * scale`, as `output_dtype` or else as the type of `scale`.
#[op(
    domain = ONNX, since = [10, 13, 19, 21, 23, 24, 25, 28], composite, samples = dequantize_samples,
    opsets = quantize_opsets,
)]
pub fn dequantize_linear(
    g: &mut Graph,
    x: Value,
    scale: Value,
    zero_point: Option<Value>,
    #[attr(default = 1)] axis: i64,
    #[attr(default = 0)] block_size: usize,
    #[attr(default = DataType::Undefined)] output_dtype: DataType,
) -> Result<Value> {
    let (from, shape) = (g.dtype(x)?, g.shape(x)?);
    let zero_type = zero_point.map_or(Ok(from), |zero| g.dtype(zero))?;
    ensure!(zero_type == from, Type: "`x` is {from}, but `zero_point` is {zero_type}");
    let to = given(output_dtype).unwrap_or(arithmetic_type(g.dtype(scale)?));
    ensure!(to.is_float(), Type: "`output_dtype` must be a float type, but is {to}");

    let Operands { x, scale, zero } = Operands::new(g, x, scale, zero_point, axis, block_size)?;
    let (x, scale) = (cast(g, x, DataType::F32)?, cast(g, scale, DataType::F32)?);
    let centred = zero.map_or(Ok(x), |zero| Sub.apply(g, x, zero))?;
    let y = Mul.apply(g, centred, scale)?;
    let y = cast(g, y, to)?;
    reshape(g, y, &shape)
}

fn given(dtype: DataType) -> Option<DataType> {
    (dtype != DataType::Undefined).then_some(dtype)
}

/// The float type in which a scale of this type is used.
fn arithmetic_type(scale: DataType) -> DataType {
    if matches!(scale, DataType::F16 | DataType::BF16 | DataType::F64) { scale } else { DataType::F32 }
}

/// The inputs, reshaped so that they broadcast together.
struct Operands {
    x: Value,
    scale: Value,
    /// As `f32`; none if it is known to be zero.
    zero: Option<Value>,
}

impl Operands {
    fn new(
        g: &mut Graph,
        x: Value,
        scale: Value,
        zero: Option<Value>,
        axis: i64,
        block: usize,
    ) -> Result<Self> {
        let (shape, scales) = (g.shape(x)?, g.shape(scale)?);
        let is_single = |shape: &[usize]| shape.iter().all(|&dim| dim == 1);
        let zeros = zero.map_or(Ok(scales.clone()), |zero| g.shape(zero))?;
        let agree = zeros == scales || is_single(&zeros) && is_single(&scales);
        ensure!(agree, Shape: "`scale` is {scales}, but `zero_point` is {zeros}");
        let zero = zero.filter(|&zero| single_constant(g, zero) != Some(0.0));
        let zero = zero.map(|zero| cast(g, zero, DataType::F32)).transpose()?;
        let operands = Self { x, scale, zero };
        if is_single(&scales) {
            return operands.map_parameters(|parameter| reshape(g, parameter, &[]));
        }

        let axis = normalize_axis(axis, shape.len())?;
        let len = shape[axis];
        if block == 0 {
            ensure!(*scales == [len], Shape: "`scale` is {scales}, but axis {axis} of {shape} needs [{len}]");
            let column: Shape = (axis..shape.len()).map(|at| if at == axis { len } else { 1 }).collect();
            return operands.map_parameters(|parameter| reshape(g, parameter, &column));
        }

        let (blocks, block) = (len.div_ceil(block), block.min(len));
        let replacing_axis =
            |dims: &[usize]| Shape::from(&[&shape[..axis], dims, &shape[axis + 1..]].concat()[..]);
        let needed = replacing_axis(&[blocks]);
        ensure!(scales == needed, Shape: "`scale` is {scales}, but {shape} in blocks of {block} needs {needed}");
        let split = replacing_axis(&[blocks, block]);
        let operands =
            operands.map_parameters(|parameter| reshape(g, parameter, &replacing_axis(&[blocks, 1])))?;
        if blocks * block == len {
            return Ok(Self { x: reshape(g, x, &split)?, ..operands });
        }
        // The last block is short, so `x` cannot be split and the parameters are repeated instead.
        operands.map_parameters(|parameter| {
            let repeated = expand(g, parameter, &split)?;
            let merged = reshape(g, repeated, &replacing_axis(&[blocks * block]))?;
            slice(g, merged, axis, 0..len)
        })
    }

    fn map_parameters(self, mut change: impl FnMut(Value) -> Result<Value>) -> Result<Self> {
        Ok(Self { x: self.x, scale: change(self.scale)?, zero: self.zero.map(change).transpose()? })
    }
}

/// Rounds `x` to the nearest even, adds the integer `zero`, and keeps the result from `low` to `high`.
#[op(domain = OPWEAVE, private, elementwise, grad = none, types(T = [u8, i8, u16, i16]))]
fn round_into<T: Int>(x: f32, zero: f32, #[attr] to: TypeOf<T>, #[attr] low: f32, #[attr] high: f32) -> T {
    T::of(rounded_bits(x, zero, low, high))
}

/// The result of [`round_into`], in the low 16 bits. It avoids `as`, whose range check does not vectorise.
#[inline(always)]
pub(super) fn rounded_bits(x: f32, zero: f32, low: f32, high: f32) -> u32 {
    /// Adding this rounds a small number to an integer, and leaves that in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    (x.clip(low - zero, high - zero) + ROUNDER + zero).to_bits()
}

fn quantize_samples() -> Result<Vec<Sample>> {
    let op = |block_size| QuantizeLinear { block_size, ..QuantizeLinear::default() };
    let x = || [[0.3_f32, -1.2, 7.0], [2.2, 0.0, -4.1]];
    Ok(vec![
        Sample::new(op(0)).input(x()).input(Tensor::scalar(0.5_f32)).absent(),
        Sample::new(op(0)).input(x()).input([0.5_f32, 1.0, 2.0]).input([1_i8, -2, 3]),
        Sample::new(op(2)).input(x()).input([[0.5_f32, 1.0], [2.0, 4.0]]).absent(),
    ])
}

fn dequantize_samples() -> Result<Vec<Sample>> {
    let op = |block_size| DequantizeLinear { block_size, ..DequantizeLinear::default() };
    let x = || [[3_i8, -12, 70], [22, 0, -41]];
    Ok(vec![
        Sample::new(op(0)).input(x()).input(Tensor::scalar(0.5_f32)).absent(),
        Sample::new(op(0)).input(x()).input([0.5_f32, 1.0, 2.0]).input([1_i8, -2, 3]),
        Sample::new(op(2)).input(x()).input([[0.5_f32, 1.0], [2.0, 4.0]]).absent(),
    ])
}
