//! Tensors drawn from a distribution.

use opweave::prelude::*;

use crate::ONNX;
use crate::compose::math::{cast, widen};
use crate::elementwise::Less;

/// Elements drawn from one stream. It is fixed, so that the result does not depend on the threads.
const RUN: usize = 4096;
/// Normal draws that are computed together.
const BATCH: usize = 64;

/// Fills `y` with draws from the stream that `seed` picks.
pub(super) fn fill<T: Send>(
    pool: &Pool,
    rng: &Rng,
    seed: u64,
    y: &mut [T],
    draw: impl Fn(&mut Rng) -> T + Sync,
) {
    fill_runs(pool, rng, seed, y, |rng, run| run.fill_with(|| draw(rng)));
}

fn fill_runs<T: Send>(
    pool: &Pool,
    rng: &Rng,
    seed: u64,
    y: &mut [T],
    draw: impl Fn(&mut Rng, &mut [T]) + Sync,
) {
    let stream = rng.fork(seed);
    pool.for_each(y.chunks_mut(RUN).zip(0..u64::MAX), |(run, index)| draw(&mut stream.fork(index), run));
}

/// The draws of [`Rng::normal`], but computed in `f32`, which vectorises.
fn narrow_normals(rng: &mut Rng) -> [f32; BATCH] {
    let [mut sizes, mut turns] = [[0.0; BATCH]; 2];
    for (size, turn) in sizes.iter_mut().zip(&mut turns) {
        (*size, *turn) = (1.0 - rng.uniform(), rng.uniform());
    }
    let mut normals = [0.0; BATCH];
    vectorize(
        #[inline(always)]
        || {
            for i in 0..BATCH {
                // Near 1, what the rounding loses is most of the logarithm.
                let size = sizes[i] as f32;
                let log = Real::ln(size) + (sizes[i] - f64::from(size)) as f32 / size;
                normals[i] = (-2.0 * log).sqrt() * Real::cos((std::f64::consts::TAU * turns[i]) as f32);
            }
        },
    );
    normals
}

fn stream_of(seed: Option<f32>) -> u64 {
    seed.map_or(u64::MAX, |seed| seed.to_bits().into())
}

/// Numbers drawn evenly from `low` up to, but not including, `high`.
#[op(domain = ONNX, since = [1, 22], grad = none, infer = uniform_infer)]
pub fn random_uniform<T: Float>(
    #[attr] shape: &[usize],
    #[attr(default = DataType::F32)] dtype: TypeOf<T>,
    #[attr(default = 0.0)] low: f32,
    #[attr(default = 1.0)] high: f32,
    #[attr] seed: Option<f32>,
    mut y: Out<T>,
    rng: &mut Rng,
    pool: &Pool,
) {
    let (low, high) = (f64::from(low), f64::from(high));
    fill(pool, rng, stream_of(seed), &mut y, |rng| {
        let value = T::of(low + (high - low) * rng.uniform());
        // Rounding can reach the excluded end.
        if value.to_f64() >= high && low < high { T::of(low) } else { value }
    });
}

fn uniform_infer(op: &RandomUniform, infer: &mut Infer) -> Result<()> {
    infer.set_shape("y", &op.shape[..])
}

/// Numbers drawn from the normal distribution whose standard deviation is `scale`.
#[op(domain = ONNX, since = [1, 22], grad = none, infer = normal_infer)]
pub fn random_normal<T: Float>(
    #[attr] shape: &[usize],
    #[attr(default = DataType::F32)] dtype: TypeOf<T>,
    #[attr(default = 0.0)] mean: f32,
    #[attr(default = 1.0)] scale: f32,
    #[attr] seed: Option<f32>,
    mut y: Out<T>,
    rng: &mut Rng,
    pool: &Pool,
) {
    let moved = |normal: f64| T::of(f64::from(mean) + f64::from(scale) * normal);
    if T::DATA_TYPE == DataType::F64 {
        return fill(pool, rng, stream_of(seed), &mut y, |rng| moved(rng.normal()));
    }
    fill_runs(pool, rng, stream_of(seed), &mut y, |rng, run| {
        for batch in run.chunks_mut(BATCH) {
            batch.iter_mut().zip(narrow_normals(rng)).for_each(|(y, normal)| *y = moved(normal.into()));
        }
    });
}

fn normal_infer(op: &RandomNormal, infer: &mut Infer) -> Result<()> {
    infer.set_shape("y", &op.shape[..])
}

/// `RandomUniform` in the shape of `x`, and in its type unless `dtype` is given.
#[op(domain = ONNX, since = [1, 22], composite)]
pub fn random_uniform_like(
    g: &mut Graph,
    x: Value,
    #[attr] dtype: Option<DataType>,
    #[attr(default = 0.0)] low: f32,
    #[attr(default = 1.0)] high: f32,
    #[attr] seed: Option<f32>,
) -> Result<Value> {
    RandomUniform { shape: g.shape(x)?.to_vec(), dtype: dtype.unwrap_or(g.dtype(x)?), low, high, seed }
        .apply(g)
}

/// `RandomNormal` in the shape of `x`, and in its type unless `dtype` is given.
#[op(domain = ONNX, since = [1, 22], composite)]
pub fn random_normal_like(
    g: &mut Graph,
    x: Value,
    #[attr] dtype: Option<DataType>,
    #[attr(default = 0.0)] mean: f32,
    #[attr(default = 1.0)] scale: f32,
    #[attr] seed: Option<f32>,
) -> Result<Value> {
    RandomNormal { shape: g.shape(x)?.to_vec(), dtype: dtype.unwrap_or(g.dtype(x)?), mean, scale, seed }
        .apply(g)
}

/// One with each `probability`, and otherwise zero, in its type unless `dtype` is given.
#[op(domain = ONNX, since = [15, 22], composite)]
pub fn bernoulli<T: Float>(
    g: &mut Graph,
    probability: Value<T>,
    #[attr] dtype: Option<DataType>,
    #[attr] seed: Option<f32>,
) -> Result<Value> {
    let probability = widen(g, probability)?;
    let draws = random_uniform_like(g, probability, None, 0.0, 1.0, seed)?;
    let hits = Less.apply(g, draws, probability)?;
    cast(g, hits, dtype.unwrap_or(T::DATA_TYPE))
}

/// Draws `sample_size` classes for each row, whose values are the logarithms of the classes' odds.
#[op(domain = ONNX, since = [7, 22], grad = none, types(I = [i32, i64]))]
pub fn multinomial<T: Float, I: Int>(
    #[shape(batch, classes)] x: In<T>,
    #[attr(default = DataType::I32)] dtype: TypeOf<I>,
    #[attr(default = 1)] sample_size: usize,
    #[attr] seed: Option<f32>,
    #[shape(classes)] mut running: Scratch<f64>,
    #[shape(batch, sample_size)] mut y: Out<I>,
    rng: &mut Rng,
) -> Result<()> {
    let classes = running.len();
    let mut rng = rng.fork(stream_of(seed));
    for (row, draws) in y.chunks_exact_mut(sample_size.max(1)).enumerate() {
        let logs = x[row * classes..][..classes].iter().map(|log| log.to_f64());
        let top = logs.clone().fold(f64::NEG_INFINITY, Arith::maximum);
        ensure!(top.is_finite(), "row {row} gives no probabilities: its greatest value is {top}");
        let mut total = 0.0;
        for (slot, log) in running.iter_mut().zip(logs) {
            total += (log - top).exp();
            *slot = total;
        }
        draws.fill_with(|| {
            let point = rng.uniform() * total;
            I::of(running.partition_point(|&sum| sum <= point))
        });
    }
    Ok(())
}
