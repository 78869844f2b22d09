//! Correct ops, most of them with something that could mislead a self-test.

use opweave::prelude::*;
use opweave_ops::{Mul, ReduceSum, Sigmoid, Sin};

const DOMAIN: &str = "test.sound";

// ANCHOR: auto
/// `x` where it is positive, `alpha * x` elsewhere.
#[op(domain = DOMAIN, elementwise, grad = auto)]
fn leaky<T: Real>(x: T, #[attr(default = 0.01)] alpha: f32) -> T {
    if x < T::ZERO { x * T::of(alpha) } else { x }
}
// ANCHOR_END: auto

// ANCHOR: hook
/// `x` cubed.
#[op(domain = DOMAIN, grad = cube_gradient)]
fn cube<T: Float>(mut x: InOut<T>) {
    x.iter_mut().for_each(|value| *value = value.powi(3));
}

fn cube_gradient(_: &Cube, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let slope = CubeSlope.apply(g, node.input("x")?)?;
    node.set("x", Mul.apply(g, node.gradient("x")?, slope)?)
}

#[op(domain = DOMAIN, elementwise, private)]
fn cube_slope<T: Real>(x: T) -> T {
    T::of(3) * x * x
}
// ANCHOR_END: hook

#[op(domain = DOMAIN, composite)]
fn silu<T: Float>(g: &mut Graph, x: Value<T>) -> Result<Value<T>> {
    let gate = Sigmoid.apply(g, x)?;
    Mul.apply(g, x, gate)
}

/// Jumps and kinks lie closer together than a step of the finite differences.
#[op(domain = DOMAIN, elementwise, grad = auto)]
fn staircase<T: Real>(x: T) -> T {
    (x * T::of(100)).floor() + (x * T::of(40)).sin().abs()
}

/// It is NaN on half of its domain, and steep near a pole.
#[op(domain = DOMAIN, elementwise, grad = auto)]
fn singular<T: Real>(x: T, y: T) -> T {
    x.ln() / (y * y * y)
}

/// The short steps of the finite differences are lost in its results.
#[op(domain = DOMAIN, elementwise, grad = auto)]
fn large<T: Real>(x: T, y: T) -> T {
    T::of(1e6) + x.sin() * y
}

/// They are lost inside it, and its results do not show that.
#[op(domain = DOMAIN, elementwise, grad = auto, types(T = [f32]))]
fn large_within<T: Real>(x: T) -> T {
    (x + T::of(1e5)) - T::of(1e5)
}

/// Its inputs are too large to take a short step.
#[op(domain = DOMAIN, elementwise, grad = auto, samples = far_samples)]
fn far_out<T: Real>(x: T) -> T {
    x * T::of(3)
}

fn far_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(FarOut).input([1e6_f32, -3e5, 1e9, 1000.5])])
}

// ANCHOR: omit
#[op(domain = DOMAIN, elementwise, grad = masked_gradient)]
fn masked<T: Real>(x: T, mask: T) -> T {
    x * mask
}

fn masked_gradient(_: &Masked, g: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("x", Mul.apply(g, node.gradient("output")?, node.input("mask")?)?)?;
    node.omit("mask")
}
// ANCHOR_END: omit

/// For large inputs it is so ill-conditioned that it differs from its formula, which rounds once more.
#[op(domain = DOMAIN, same_as = SineOfSquaresFormula, grad = none)]
fn sine_of_squares(#[shape(n)] x: In<f32>, #[shape()] mut y: Out<f32>) {
    y[0] = x.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>().sin() as f32;
}

#[op(domain = DOMAIN, composite, private)]
fn sine_of_squares_formula(g: &mut Graph, x: Value<f32>) -> Result<Value<f32>> {
    let squares = Mul.apply(g, x, x)?;
    let sum = ReduceSum { keepdims: false, ..Default::default() }.apply(g, squares, None)?;
    Sin.apply(g, sum)
}

/// Its sums are long and its results may leave the range of `f16`, but it rounds only once.
#[op(domain = DOMAIN)]
fn sum_of_squares<T: Float>(#[shape(n)] x: In<T>, #[shape()] mut y: Out<T>) {
    y[0] = T::narrow(x.iter().fold(<T::Acc>::ZERO, |sum, x| sum + x.widen() * x.widen()));
}

/// Its output has one axis for all those of `..rows`.
#[op(domain = DOMAIN, independent(rows, d))]
fn scale_flat(#[shape(..rows, d)] x: In<f32>, #[shape(d)] w: In<f32>, #[shape(rows, d)] mut y: Out<f32>) {
    for (at, y) in y.iter_mut().enumerate() {
        *y = x[at] * w[at % w.len()];
    }
}

#[op(domain = DOMAIN, elementwise, grad = none)]
fn detach<T: Real>(x: T) -> T {
    x
}

/// Its gradient is meant to differ from finite differences.
#[op(domain = DOMAIN, composite)]
fn half_detached<T: Float>(g: &mut Graph, x: Value<T>) -> Result<Value<T>> {
    let fixed = Detach.apply(g, x)?;
    Mul.apply(g, x, fixed)
}

#[op(domain = DOMAIN)]
fn jitter(mut x: InOut<f32>, rng: &mut Rng) {
    x.iter_mut().for_each(|value| *value += rng.uniform() as f32);
}

/// Its contracts, its attribute and its optional input all have to be guessed together.
#[op(domain = DOMAIN)]
fn pair_sums<T: Float>(
    #[shape(..rows, 2 * h)] x: In<T>,
    #[shape(h)] bias: In<T>,
    #[shape(k)] shifts: Option<In<T>>,
    #[attr] k: usize,
    #[shape(..rows, h)] mut y: Out<T>,
) {
    let offset =
        |i: usize| bias[i % bias.len()] + shifts.filter(|_| k > 0).map_or(T::ZERO, |shifts| shifts[i % k]);
    y.iter_mut().enumerate().for_each(|(i, slot)| *slot = x[2 * i] + x[2 * i + 1] + offset(i));
}

#[op(domain = DOMAIN)]
fn blend<T: Float>(
    #[shape(..all)] parts: &[In<T>],
    #[attr] weights: &[f32],
    #[shape(..all)] mut y: Out<T>,
) -> Result<()> {
    ensure!(weights.len() == parts.len(), "{} weights for {} inputs", weights.len(), parts.len());
    y.fill(T::ZERO);
    for (part, &weight) in parts.iter().zip(weights) {
        y.iter_mut().zip(part.iter()).for_each(|(sum, &value)| *sum += value * T::of(weight));
    }
    Ok(())
}

#[op(domain = DOMAIN)]
fn shout(words: Host<String>, mut loud: HostOut<String>) -> Result<()> {
    loud.set(words.shape(), words.iter().map(|word| word.to_uppercase()).collect())
}

// ANCHOR: samples
/// Multiplies `x` by a factor that is written in words.
#[op(domain = DOMAIN, samples = scale_samples)]
fn scale_by<T: Number>(mut x: InOut<T>, #[attr] factor: &str) -> Result<()> {
    let factor = match factor {
        "twice" => T::of(2),
        "thrice" => T::of(3),
        other => bail!("`{other}` is not a factor"),
    };
    x.iter_mut().for_each(|value| *value = value.wrapping_mul(factor));
    Ok(())
}

fn scale_samples() -> Result<Vec<Sample>> {
    let call = |factor: &str| Sample::new(ScaleBy { factor: factor.into() });
    Ok(vec![call("twice").random([2, 3]), call("thrice").input([i32::MAX, -1])])
}
// ANCHOR_END: samples

mod by_module {
    use opweave::prelude::*;

    #[op(domain = super::DOMAIN)]
    fn positives<T: Number>(#[shape(n)] x: In<T>, #[shape(n)] mut y: DynOut<T>) -> Result<()> {
        let kept = || x.iter().copied().filter(|&value| value > T::ZERO);
        y.alloc(&[kept().count()])?.iter_mut().zip(kept()).for_each(|(slot, value)| *slot = value);
        Ok(())
    }
}
