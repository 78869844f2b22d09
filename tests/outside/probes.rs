//! Ops that between them use all that the exporter to onnxruntime handles, and some that report how they were run.

use std::collections::HashSet;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use opweave::kernel::Sequence;
use opweave_ops::prelude::*;

const DOMAIN: &str = "org.probe";

#[op(domain = DOMAIN, elementwise, types(T = [f32, f16, i32]))]
fn pick<T: Element>(first: T, flag: bool, second: Option<T>) -> T {
    second.filter(|_| !flag).unwrap_or(first)
}

#[op(domain = DOMAIN, elementwise, types(T = [f32, i64]))]
fn total<T: Arith>(parts: &[T]) -> T {
    parts.iter().fold(T::ZERO, |sum, &part| sum + part)
}

#[op(domain = DOMAIN, elementwise, types(T = [i32, String]))]
fn same<T: Element>(a: T, b: T) -> bool {
    a == b
}

#[op(domain = DOMAIN, elementwise, types(T = [f32, i64], U = [f32, i32, u8]))]
fn convert<T: Number, U: Number>(x: T, #[attr] _to: TypeOf<U>) -> U {
    x.cast()
}

#[op(domain = DOMAIN, types(T = [f32, i32]))]
fn ones<T: Number>(#[attr] _len: usize, #[attr] _dtype: TypeOf<T>, #[shape(_len)] mut y: Out<T>) {
    y.fill(T::ONE);
}

#[op(domain = DOMAIN, types(T = [f32, f64], I = [i32, i64]))]
fn look_up<T: Float, I: Int>(
    #[shape(n)] table: In<T>,
    #[shape(..all)] at: In<I>,
    #[shape(..all)] mut y: Out<T>,
) {
    y.iter_mut().zip(at.iter()).for_each(|(y, at)| *y = table[at.to_i64() as usize]);
}

#[op(domain = DOMAIN)]
fn doubled(#[shape(n, ..rest)] x: In<Any>, #[shape(2 * n, ..rest)] mut y: Out<Any>) {
    y.bytes_mut().chunks_mut(x.bytes().len().max(1)).for_each(|half| half.copy_from_slice(x.bytes()));
}

#[op(domain = DOMAIN, infer = infer_bits)]
fn bits(#[shape(..all)] x: In<Any>, #[shape(..all)] mut y: Out<Any>) {
    y.bytes_mut().copy_from_slice(x.bytes());
}

fn infer_bits(_: &Bits, infer: &mut Infer) -> Result<()> {
    infer.set_dtype("y", DataType::U32)
}

/// Copies `x`, and ignores a second tensor of another type.
#[op(domain = DOMAIN)]
fn former(#[shape(..all)] x: In<Any>, _other: In<Any>, #[shape(..all)] mut y: Out<Any>) {
    y.bytes_mut().copy_from_slice(x.bytes());
}

#[op(domain = DOMAIN)]
fn summary(
    #[shape(n)] x: In<f32>,
    #[shape()] bias: Option<In<f32>>,
    #[shape()] scale: In<f32>,
    #[shape(1)] mut sum: Out<f32>,
    #[shape(n)] signs: Option<Out<bool>>,
    #[shape(1)] count: Option<Out<i64>>,
) {
    sum[0] = x.iter().sum::<f32>() * scale[0] + bias.map_or(0.0, |bias| bias[0]);
    signs.into_iter().for_each(|mut signs| signs.iter_mut().zip(x.iter()).for_each(|(s, &v)| *s = v < 0.0));
    count.into_iter().for_each(|mut count| count[0] = x.len() as i64);
}

#[op(domain = DOMAIN)]
fn multiples(#[shape(..all)] x: In<f32>, #[shape(..all)] ys: &mut [Out<f32>]) {
    for (y, factor) in ys.iter_mut().zip(1_u8..) {
        y.iter_mut().zip(x.iter()).for_each(|(y, x)| *y = x * f32::from(factor));
    }
}

#[op(domain = DOMAIN)]
fn exchange(#[shape(n)] mut a: InOut<f32>, #[shape(n)] mut b: InOut<f32>) {
    a.swap_with_slice(&mut b);
}

/// Adds `other` backwards, which goes wrong if the two share memory.
#[op(domain = DOMAIN)]
fn add_reversed(#[shape(n)] mut x: InOut<f32>, #[shape(n)] other: In<f32>) {
    x.iter_mut().zip(other.iter().rev()).for_each(|(x, other)| *x += other);
}

#[op(domain = DOMAIN, view)]
fn flipped(x: &Layout) -> Result<Layout> {
    x.permute(&(0..x.rank()).rev().collect::<Vec<_>>())
}

#[op(domain = DOMAIN, view)]
fn head(x: &Layout, #[shape()] rows: Known<i64>) -> Result<Layout> {
    x.slice(0, 0, rows[0] as usize, 1)
}

#[op(domain = DOMAIN)]
fn shout(words: Host<String>, mut loud: HostOut<String>) -> Result<()> {
    loud.set(words.shape(), words.iter().map(|word| word.to_uppercase()).collect())
}

#[op(domain = DOMAIN)]
fn count_items(items: Host<Sequence>, #[shape()] mut count: Out<i64>) {
    count[0] = items.len() as i64;
}

#[op(domain = DOMAIN)]
fn noise(#[shape(..all)] _like: Meta, rng: &mut Rng, #[shape(..all)] mut y: Out<f64>) {
    y.fill_with(|| rng.uniform());
}

#[op(domain = DOMAIN, name = "Version", since = 1)]
fn first_version(mut x: Overwrite<f32>) {
    x.fill(1.0);
}

#[op(domain = DOMAIN, name = "Version", since = [2, 4])]
fn second_version(mut x: Overwrite<f32>) {
    x.fill(2.0);
}

#[derive(Attr, Clone, Copy, Debug)]
enum Side {
    Left,
    Right,
}

/// Its attributes as text. The shape callback reads them by other means, and shows that in the output's length.
#[op(domain = DOMAIN, infer = infer_echo)]
fn echo(
    _x: Meta,
    #[attr(default = 7)] int: i32,
    #[attr(default = 0.5)] float: f64,
    #[attr(default = false)] flag: bool,
    #[attr(default = "none")] text: &str,
    #[attr(default = &[1])] ints: &[i64],
    #[attr(default = &[1.0])] floats: &[f32],
    #[attr] texts: Option<&[String]>,
    #[attr] tensor: Option<&Tensor>,
    #[attr] dtype: Option<DataType>,
    #[attr(default = Side::Left)] side: Side,
    mut y: Out<u8>,
) {
    let (text, ints, floats) = (text.to_owned(), ints.to_vec(), floats.to_vec());
    let (texts, tensor) = (texts.map(<[_]>::to_vec), tensor.cloned());
    let op = Echo { int, float, flag, text, ints, floats, texts, tensor, dtype, side };
    y.copy_from_slice(format!("{op:?}").as_bytes());
}

fn infer_echo(op: &Echo, infer: &mut Infer) -> Result<()> {
    infer.set_shape("y", [format!("{op:?}").len()])
}

/// Panics at the stage that `when` names, if `x` starts with 1.
#[op(domain = DOMAIN, infer = infer_panics)]
fn panics(x: InOut<f32>, #[attr] when: &str, pool: &Pool) {
    assert!(when != "run" || x[0] != 1.0, "spoiled \0 run");
    pool.for_each_index(64, |task| assert!(when != "task" || x[0] != 1.0 || task < 63, "spoiled task"));
}

fn infer_panics(op: &Panics, _: &mut Infer) -> Result<()> {
    assert!(op.when != "infer", "spoiled inference");
    Ok(())
}

#[op(domain = DOMAIN)]
fn forgets(#[shape(n)] _x: In<f32>, #[shape(n)] _y: DynOut<f32>) {}

/// Notes in `x[slot]` where `x` lies.
#[op(domain = DOMAIN)]
fn stamp(mut x: InOut<i64>, #[attr] slot: usize) {
    x[slot] = x.as_ptr().addr() as i64;
}

#[op(domain = DOMAIN)]
fn addresses(x: In<i64>, #[shape(2)] mut y: Out<i64>) {
    let both = [x.as_ptr(), y.as_ptr()].map(|pointer| pointer.addr() as i64);
    y.copy_from_slice(&both);
}

static INFERENCES: AtomicI64 = AtomicI64::new(0);
static PREPARATIONS: AtomicI64 = AtomicI64::new(0);

/// `len` copies of how often this op has been inferred.
#[op(domain = DOMAIN, infer = infer_inferences)]
fn inferences(#[shape(1)] _len: Known<i64>, mut y: Out<i64>) {
    y.fill(INFERENCES.load(Relaxed));
}

fn infer_inferences(_: &Inferences, infer: &mut Infer) -> Result<()> {
    INFERENCES.fetch_add(1, Relaxed);
    infer.set_shape("y", [infer.known::<i64>("len")?[0] as usize])
}

/// The prepared sum of `w`, or -1 if there is none, and how often this op has been prepared.
#[op(domain = DOMAIN)]
fn prepared_sum(
    _x: Meta,
    _w: In<i64>,
    #[prepare(prepare_sum, from = _w)] sum: Option<&Vec<i64>>,
    #[shape(2)] mut y: Out<i64>,
) {
    y.copy_from_slice(&[sum.map_or(-1, |sum| sum[0]), PREPARATIONS.load(Relaxed)]);
}

fn prepare_sum(_: &PreparedSum, w: Strided<i64>) -> Result<Option<Vec<i64>>> {
    PREPARATIONS.fetch_add(1, Relaxed);
    Ok(Some(vec![w.iter().sum()]))
}

/// Sorts each row by way of its thread's scratch memory.
#[op(domain = DOMAIN)]
fn sort_rows(
    #[shape(rows, d)] mut x: InOut<i64>,
    #[dim] d: usize,
    #[shape(3)] mut unused: Scratch<u8>,
    #[shape(d)]
    #[per_thread]
    mut copies: Scratch<i64>,
    pool: &Pool,
) {
    unused.fill(0xff);
    pool.for_each_with(copies.per_thread(), x.chunks_mut(d.max(1)), |copy, row| {
        copy.copy_from_slice(row);
        copy.sort_unstable();
        row.copy_from_slice(copy);
    });
}

/// Holds a loop until `wanted` threads are in it. It gives how many came, how many of them Rust started, and the
/// size of the pool.
#[op(domain = DOMAIN)]
fn threads(_x: Meta, #[attr] wanted: usize, pool: &Pool, #[shape(3)] mut y: Out<i64>) {
    let (seen, arrival) = (Mutex::new(HashSet::new()), Condvar::new());
    pool.for_each_index(8, |_| {
        let (thread, mut seen) = (std::thread::current(), seen.lock().unwrap());
        seen.insert((thread.id(), thread.name().is_some_and(|name| name.starts_with("opweave"))));
        arrival.notify_all();
        let is_short = |seen: &mut HashSet<_>| seen.len() < wanted.min(pool.threads());
        drop(arrival.wait_timeout_while(seen, Duration::from_secs(10), is_short));
    });
    let seen = seen.into_inner().unwrap();
    let ours = seen.iter().filter(|(_, ours)| *ours).count();
    y.copy_from_slice(&[seen.len(), ours, pool.threads()].map(|count| count as i64));
}

/// The results of every method of an expression, end to end.
#[op(domain = DOMAIN, composite)]
fn every_method<T: Float>(#[shape(_, _)] x: Expr<T>) -> Expr<T> {
    let size = x.abs() + 0.5;
    let (left, right) = x.halves(-1);
    let flags = (x.gt(0) & x.le(1) | x.lt(-1)) ^ (x.ge(0.5) & x.ne(1) & !x.eq(2));
    let mut all = vec![x.sign(), x.relu(), x.sin(), x.cos(), x.tanh().tan(), x.erf(), x.softplus(), x.gelu()];
    all.extend([
        size.rsqrt(),
        size.ln(),
        size.ln_1p(),
        x.exp2(),
        x.exp_m1(),
        x.silu(),
        size.pow(x),
        x.pow(3),
    ]);
    all.extend([x.floor(), x.ceil(), x.round(), x % 0.75, x.maximum(0.5), x.minimum(-x), x.clamp(-1, 1)]);
    all.extend([x.clamp(-size / 2, 1), flags.select(x, 2), (x.ln().is_nan() | x.is_infinite()).cast()]);
    all.extend([x.sum(0), x.prod(0), x.max(..), x.min([0, 1]), x.var(1), x.norm(1), x.logsumexp(-1)]);
    all.extend([(x.argmax(0) - x.argmin(0)).cast(), flags.any(0).cast(), flags.all(1).cast(), x.cumsum(1)]);
    all.extend([x.softmax(0), x.log_softmax(1), x.matmul(x.t()), einsum("ij,ik->jk", &[x, x]), left * right]);
    all.extend([x.unflatten(1, [2, -1]).permute([2, 0, 1]), x.reshape([2, -1]), x.t().reshape_like(x)]);
    all.extend([x.max(0).expand_like(x), x.unsqueeze(0).expand([2, 1, 1]), x.slice_by(1, 1.., 2)]);
    all.extend([x.pick(1, x.argmax(1)), x.take(0, x.positions(0) / 2), (x.positions(1) % x.size(0)).cast()]);
    let flat: Vec<_> = all.into_iter().map(|part| part.flatten(0, -1)).collect();
    concat(&flat, 0)
}

/// Each row's mean, and the row less that mean.
#[op(domain = DOMAIN, grad = centre_gradient)]
fn centre<T: Float>(
    #[shape(..rows, d)] x: In<T>,
    #[dim] d: usize,
    #[shape(..rows, d)] mut rest: Out<T>,
    #[shape(..rows, 1)] mut mean: Out<T>,
) {
    for ((x, rest), mean) in x.chunks(d.max(1)).zip(rest.chunks_mut(d.max(1))).zip(mean.iter_mut()) {
        *mean = T::of(x.iter().map(|x| x.to_f64()).sum::<f64>() / d as f64);
        rest.iter_mut().zip(x).for_each(|(rest, &x)| *rest = x - *mean);
    }
}

fn centre_gradient(_: &Centre, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let [rest, mean] = [node.gradient("rest")?, node.gradient("mean")?].map(Expr::from);
    node.set("x", formula(g, || rest - rest.mean(-1) + mean / rest.size(-1).cast_like(mean))?)
}

/// Multiplies each element by the square of another tensor's.
#[op(domain = DOMAIN, grad = weigh_gradient)]
fn weigh<T: Float>(#[shape(..all)] mut x: InOut<T>, #[shape(..all)] by: In<T>) {
    x.iter_mut().zip(by.iter()).for_each(|(x, &by)| *x = *x * by * by);
}

fn weigh_gradient(_: &Weigh, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let [x, by, dy] = [node.input("x")?, node.input("by")?, node.gradient("x")?].map(Expr::from);
    let (of_x, of_by) = formula(g, || (dy * by * by, dy * x * (by + by)))?;
    node.set("x", of_x)?;
    node.set("by", of_by)
}
