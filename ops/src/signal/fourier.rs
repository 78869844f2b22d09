//! Fourier transforms. They are computed in `f64`, and a last axis of size 2 holds a complex number.

use opweave::prelude::*;
use opweave::tensor::{normalize_axis, try_with_capacity};
use rustfft::{FftDirection, FftPlannerScalar};

use super::samples;
use crate::compose::arguments::{known_ints, known_size, single};
use crate::compose::math::cast;
use crate::compose::shape::{gather, move_axis, pad, reshape, slice};
use crate::compose::table::{entries, table};
use crate::{Mul, ONNX, OPWEAVE};

/// The discrete Fourier transform along an axis, or its inverse.
#[op(domain = ONNX, name = "DFT", since = 20, composite, samples = samples::dft)]
pub fn dft<T: Float>(
    g: &mut Graph,
    /// Its last axis has the size 1 if it is real, and 2 if it is complex.
    x: Value<T>,
    /// The length of the signal. The input is cut, or padded with zeros, to suit.
    #[known]
    dft_length: Option<Value>,
    /// By default, the one before the last.
    #[known]
    axis: Option<Value<i64>>,
    #[attr(default = false)] inverse: bool,
    /// Whether the signal is real, and the spectrum has only the half that is not redundant.
    #[attr(default = false)]
    onesided: bool,
) -> Result<Value<T>> {
    let axis = axis.map_or(Ok(-2), |axis| single("axis", &known_ints(g, axis)?))?;
    let len = dft_length.map(|len| known_size(g, "dft_length", len)).transpose()?;
    let wide = cast(g, x.erase(), DataType::F64)?;
    let spectrum = transform(g, wide, axis, len, inverse, onesided)?;
    Ok(cast(g, spectrum, T::DATA_TYPE)?.assume())
}

/// The discrete Fourier transform along an axis, or its inverse.
#[op(domain = ONNX, name = "DFT", since = 17, composite, samples = samples::dft_v17)]
pub(super) fn dft_v17(
    g: &mut Graph,
    x: Value,
    #[known] dft_length: Option<Value>,
    #[attr(default = 1)] axis: i64,
    #[attr(default = false)] inverse: bool,
    #[attr(default = false)] onesided: bool,
) -> Result<Value> {
    let axis = g.scalar(axis);
    Dft { inverse, onesided }.apply(g, x, dft_length, Some(axis))
}

/// The Fourier transform of each frame of a signal, as a window slides along it.
#[op(domain = ONNX, name = "STFT", since = 17, composite, samples = samples::stft)]
pub fn stft<T: Float>(
    g: &mut Graph,
    /// `[batch, samples, 1]` or `[batch, samples]` if it is real, and `[batch, samples, 2]` if it is complex.
    signal: Value<T>,
    #[known] frame_step: Value,
    /// What each frame is multiplied by.
    #[shape(_)]
    window: Option<Value<T>>,
    /// By default, the length of the window or else of the signal.
    #[known]
    frame_length: Option<Value>,
    /// Whether to keep only the half of the spectrum that is not redundant for a real signal.
    #[attr(default = true)]
    onesided: bool,
) -> Result<Value<T>> {
    let (signal, samples) = match *g.shape(signal)? {
        [batch, samples] => (reshape(g, signal, &[batch, samples, 1])?, samples),
        [_, samples, _] => (signal, samples),
        ref shape => bail!(Shape: "`signal` has the shape {shape:?}, but must have two or three axes"),
    };
    let step = known_size(g, "frame_step", frame_step)?;
    let len = frame_length.map(|len| known_size(g, "frame_length", len)).transpose()?;
    let frames = frames(g, signal.erase(), samples, step, window.map(Value::erase), len)?;
    let spectra = transform(g, frames, 2, None, false, onesided)?;
    Ok(cast(g, spectra, T::DATA_TYPE)?.assume())
}

fn frames(
    g: &mut Graph,
    signal: Value,
    samples: usize,
    step: usize,
    window: Option<Value>,
    len: Option<usize>,
) -> Result<Value> {
    let window_len = window.map(|window| g.info(window).map(TensorInfo::len)).transpose()?;
    let len = len.or(window_len).unwrap_or(samples);
    ensure!(window_len.is_none_or(|own| own == len), Shape: "the window must have the length of a frame, {len}");
    ensure!(
        step > 0 && len <= samples,
        "{samples} samples hold no frames of length {len} in steps of {step}"
    );
    let positions = table(g, &[(samples - len) / step + 1, len], |at| (at / len * step + at % len) as i64)?;
    let signal = cast(g, signal, DataType::F64)?;
    let frames = gather(g, signal, 1, positions)?;
    let Some(window) = window else { return Ok(frames) };
    let window = cast(g, window, DataType::F64)?;
    let window = reshape(g, window, &[len, 1])?;
    Mul.apply(g, frames, window)
}

fn transform(
    g: &mut Graph,
    x: Value,
    axis: i64,
    len: Option<usize>,
    inverse: bool,
    onesided: bool,
) -> Result<Value> {
    let shape = g.shape(x)?;
    let (axis, last) = (normalize_axis(axis, shape.len())?, shape.len() - 1);
    let is_valid = axis < last && matches!(shape[last], 1 | 2);
    ensure!(is_valid, Shape: "the last axis of {shape} must hold one or two parts of a number, and cannot be transformed");
    let to_real = inverse && onesided;
    let len = len.unwrap_or(if to_real { 2 * shape[axis].saturating_sub(1) } else { shape[axis] });
    ensure!(entries(&[len])? > 0, Shape: "a transform needs at least one sample");
    let half = len / 2 + 1;

    let kept = shape[axis].min(if to_real { half } else { len });
    let mut y = move_axis(g, x, axis, last - 1)?;
    y = slice(g, y, last - 1, 0..kept)?;
    if inverse {
        // The missing half of a spectrum mirrors the given one, so it adds as much again to the real part.
        let is_mirrored = |bin: usize| to_real && bin > 0 && 2 * bin < len;
        let factors = table(g, &[kept, 1], |bin| if is_mirrored(bin) { 2.0 } else { 1.0 } / len as f64)?;
        y = Mul.apply(g, y, factors.erase())?;
    }
    y = pad(g, y, last, [0, 2 - shape[last]], None)?;
    y = pad(g, y, last - 1, [0, len - kept], None)?;
    y = Fft { inverse }.apply(g, y)?.erase();
    if onesided {
        y = if inverse { slice(g, y, last, 0..1)? } else { slice(g, y, last - 1, 0..half)? };
    }
    move_axis(g, y, last - 1, axis)
}

/// The transform of each row, unscaled in both directions.
#[op(domain = OPWEAVE, private, grad = fft_back, samples = samples::fft, checks_first)]
pub(super) fn fft(
    #[shape(..rows, n, 2)] mut x: InOut<f64>,
    #[attr] inverse: bool,
    #[dim] n: usize,
    pool: &Pool,
) -> Result<()> {
    if !x.is_empty() {
        // The planner allocates as it likes: for an awkward length, several tables of up to four times that length.
        let tables = n.saturating_mul(16 + 8 * pool.threads().min(x.len() / 2 / n));
        std::hint::black_box(try_with_capacity::<[f64; 2]>(tables)?);
        let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let plan = FftPlannerScalar::<f64>::new().plan_fft(n, direction);
        pool.rows(bytemuck::cast_slice_mut(&mut x), n, |_, rows| plan.process(rows));
    }
    Ok(())
}

/// Each direction is the other's transpose.
fn fft_back(op: &Fft, g: &mut Graph, back: &mut Backward) -> Result<()> {
    back.set("x", Fft { inverse: !op.inverse }.apply(g, back.gradient("x")?)?)
}
