//! Linear quantisation with a scale for the tensor, for each slice of an axis, or for each block.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::codec::Overflow;
use super::convert::Conversion;
use super::export::quantize_opsets;
use crate::ONNX;
use crate::compose::math::cast;
use crate::compose::shape::{gather, reshape, zeros};
use crate::compose::table::table;
use crate::elementwise::{Add, Div, Mul, Sub};
use crate::integer::{Dequantize, Quantize};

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
    let zero = zero.map(|zero| cast(g, zero, DataType::F32)).transpose()?;
    let ratio = |g: &mut Graph| {
        let ratio = Div.apply(g, x, scale)?;
        cast(g, ratio, DataType::F32)
    };
    let rounded = match (to.bits(), to.is_int(), to.is_float()) {
        (Some(bits @ ..=16), true, _) => {
            let low = if to.is_signed_int() { -(1 << (bits - 1)) } else { 0 };
            let high = low + (1 << bits) - 1;
            let zero = zero.unwrap_or_else(|| g.scalar(0.0_f32).erase());
            let to = if bits < 8 { DataType::I8 } else { to };
            let (x, scale) =
                if precision == DataType::F32 { (x, scale) } else { (ratio(g)?, g.scalar(1.0_f32).erase()) };
            Quantize { to, low: low as f32, high: high as f32 }.apply(g, x, scale, zero)?
        }
        (Some(..=8), _, true) => {
            let ratio = ratio(g)?;
            zero.map_or(Ok(ratio), |zero| Add.apply(g, ratio, zero))?
        }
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
    let scale = cast(g, scale, DataType::F32)?;
    let y = if matches!(from, DataType::U8 | DataType::I8) {
        let zero = zero.map_or_else(|| zeros(g, x, &[]), Ok)?;
        Dequantize.apply(g, x, scale, zero)?.erase()
    } else {
        let x = cast(g, x, DataType::F32)?;
        let zero = zero.map(|zero| cast(g, zero, DataType::F32)).transpose()?;
        let centred = zero.map_or(Ok(x), |zero| Sub.apply(g, x, zero))?;
        Mul.apply(g, centred, scale)?
    };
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

/// Whether a zero point is a constant with no bit set. A large one is not looked at, so that it stays in its file.
fn is_zero(g: &Graph, zero: Value) -> bool {
    const MOST_READ: usize = 16 << 10;
    let is_small =
        g.value(zero).is_ok_and(|zero| zero.tensor_info().is_some_and(|info| info.len() <= MOST_READ));
    is_small && g.constant_of(zero).is_ok_and(|zero| zero.bytes().iter().all(|&byte| byte == 0))
}

/// The inputs, reshaped so that they broadcast together.
struct Operands {
    x: Value,
    scale: Value,
    /// None if it is known to be zero.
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
        let zero = zero.filter(|&zero| !is_zero(g, zero));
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
        if blocks * block == len {
            let x = reshape(g, x, &replacing_axis(&[blocks, block]))?;
            let spread = replacing_axis(&[blocks, 1]);
            return Self { x, ..operands }.map_parameters(|parameter| reshape(g, parameter, &spread));
        }
        // The last block is short, so `x` cannot be split, and each position picks the parameters of its block.
        let picks = table(g, &[len], |at| (at / block) as i64)?;
        operands.map_parameters(|parameter| gather(g, parameter, axis, picks))
    }

    fn map_parameters(self, mut change: impl FnMut(Value) -> Result<Value>) -> Result<Self> {
        Ok(Self { x: self.x, scale: change(self.scale)?, zero: self.zero.map(change).transpose()? })
    }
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
