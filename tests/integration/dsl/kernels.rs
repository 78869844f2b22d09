//! Functions over whole tensors.

use opweave::kernel::{Optional, Sequence};
use opweave::prelude::*;
use opweave::{eval, eval_all};

use super::{DOMAIN, check, strings, tensors};

// ANCHOR: affine
/// Scales and shifts each row.
#[op(domain = DOMAIN, types(T = [f32, f16]), vectorize, flops = 2 * rows * d)]
pub fn affine<T: Float>(
    /// The rows.
    #[shape(..rows, d)]
    #[inplace(priority = 3)]
    mut x: InOut<T>,
    #[shape(d)] bias: Option<In<T>>,
    #[shape(d)] scale: In<T>,
    #[dim] d: usize,
) {
    for (i, value) in x.iter_mut().enumerate() {
        *value = *value * scale[i % d] + bias.map_or(T::ZERO, |bias| bias[i % d]);
    }
}
// ANCHOR_END: affine

#[op(domain = DOMAIN, types(T = [i32, f32]), flops = n * times)]
pub fn repeat<T: Number>(
    #[shape(n)] x: In<T>,
    #[attr(name = "N")] times: i64,
    #[shape(n * times + 1)] mut y: Out<T>,
    #[shape()] total: Option<Out<T>>,
) -> Result<()> {
    ensure!(times > 0, "{times} is too few times");
    y.iter_mut().zip(x.iter().cycle()).for_each(|(slot, &value)| *slot = value);
    if let Some(mut total) = total {
        total[0] = y.iter().copied().sum();
    }
    Ok(())
}

#[op(domain = DOMAIN)]
pub fn reverse_order(#[shape(..all)] parts: &[In<Any>], #[shape(..all)] reversed: &mut [Out<Any>]) {
    for (part, output) in parts.iter().rev().zip(reversed) {
        output.bytes_mut().copy_from_slice(part.bytes());
    }
}

// ANCHOR: ramp
#[op(domain = DOMAIN, infer = ramp_infer)]
pub fn ramp(length: Known<i64>, extra: &[Known<Any>], mut y: Out<i64>) -> Result<()> {
    let start = extra[0].to_i64s()?[0] + length.len() as i64;
    y.iter_mut().zip(start..).for_each(|(slot, value)| *slot = value);
    Ok(())
}

fn ramp_infer(_: &Ramp, infer: &mut Infer) -> Result<()> {
    infer.set_shape("y", [infer.known::<i64>("length")?[0] as usize])
}
// ANCHOR_END: ramp

#[op(domain = DOMAIN)]
fn zero_like(like: Meta, #[shape(n)] source: Strided<f32>, #[shape(n)] mut y: Overwrite<f32>) {
    y.iter_mut().zip(source.iter()).for_each(|(slot, value)| *slot = value * like.shape().len() as f32);
}

// ANCHOR: row_medians
#[op(domain = DOMAIN)]
fn row_medians(
    #[shape(rows, d)] x: In<i32>,
    #[shape(d)]
    #[per_thread]
    mut sorted: Scratch<i32>,
    #[shape(rows)] mut y: Out<i32>,
    #[dim] d: usize,
    pool: &Pool,
) {
    pool.for_each_with(sorted.per_thread(), x.chunks(d).zip(y.iter_mut()), |sorted, (row, median)| {
        sorted.copy_from_slice(row);
        sorted.sort_unstable();
        *median = sorted[d / 2];
    });
}
// ANCHOR_END: row_medians

#[op(domain = DOMAIN)]
fn head(#[shape(_)] x: In<Any>, #[attr] count: usize, #[shape(_)] mut y: DynOut<Any>) -> Result<()> {
    let bytes = y.alloc(&[count])?;
    bytes.copy_from_slice(&x.bytes()[..bytes.len()]);
    Ok(())
}

#[op(domain = DOMAIN)]
fn lengths(words: &[Host<String>], mut sizes: HostOut<Sequence>, mut first: HostOut<Optional>) {
    let measure =
        |words: &Host<String>| Tensor::from(words.iter().map(|word| word.len() as u8).collect::<Vec<_>>());
    sizes.set(words.iter().map(measure).collect());
    first.set(words.first().map(measure));
}

#[op(domain = DOMAIN)]
fn unpack(sequence: Host<Sequence>, items: &mut [HostOut<Tensor>]) {
    items.iter_mut().zip(sequence.iter()).for_each(|(item, tensor)| item.set(tensor.clone()));
}

#[op(domain = DOMAIN)]
pub fn noise(rng: &mut Rng, #[attr] n: usize, #[shape(n)] mut y: Out<f64>) {
    y.fill_with(|| rng.uniform());
}

#[op(domain = DOMAIN, split = weigh_split)]
pub fn weigh<T: Float>(
    #[shape(n)] x: In<T>,
    #[shape(n)] w: In<T>,
    #[prepare(pack, from = w)] packed: Option<&Vec<T>>,
    #[shape(n)] mut y: Out<T>,
    epilogue: Epilogue<T>,
) {
    let w = packed.map_or(&*w, Vec::as_slice);
    y.iter_mut().enumerate().for_each(|(i, slot)| *slot = x[i] * w[i]);
    epilogue.apply(0, &mut y);
}

fn pack<T: Float>(_: &Weigh, w: Strided<T>) -> Result<Option<Vec<T>>> {
    Ok(Some(w.iter().collect()))
}

fn weigh_split(_: &Weigh, _: &Infer) -> Result<Option<opweave::ir::Split>> {
    Ok(None)
}

#[op(domain = DOMAIN, types(T = [f32]))]
pub fn save<T: Element>(
    x: In<T>,
    #[shape()] offset: Option<In<i64>>,
    #[attr(name = "buffer")] id: i64,
    #[buffer(id = id, row = offset, like = x)] remote: &mut Remote,
) -> Result<()> {
    remote.store(id, offset.map_or(0, |row| row[0]), &x)
}

#[op(domain = DOMAIN)]
pub fn restore(mut x: Overwrite<f32>, remote: &Remote) -> Result<()> {
    remote.load(0, 0, &mut x)
}

#[test]
fn a_required_input_can_follow_an_optional_one() {
    let [x, bias, scale] = tensors![[[1.0f32, 2.0]], [10.0f32, 20.0], [2.0f32, 3.0]].map(Some);
    assert_eq!(eval_all(Affine, &[x.clone(), bias, scale.clone()], 1).unwrap(), tensors![[[12.0f32, 26.0]]]);
    assert_eq!(eval_all(AffineInplace, &[x, None, scale], 1).unwrap(), tensors![[[2.0f32, 6.0]]]);
}

#[test]
fn contracts_compute_outputs_and_refuse_inputs() {
    check(Repeat { times: 2 }, tensors![[1, 2]], [1, 2, 1, 2, 1]);
    let both = eval_all(Repeat { times: 1 }, &[Some([1, 2].into())], 2).unwrap();
    assert_eq!(both, tensors![[1, 2, 1], Tensor::scalar(4)]);
    let refusal = |op, x: Tensor| eval(op, [x]).unwrap_err().to_string();
    assert!(refusal(Repeat { times: 1 }, [[1]].into()).contains("`x` must be [n]"));
    assert!(refusal(Repeat { times: 0 }, [1].into()).contains("0 is too few times"));
    assert_eq!(eval(Repeat { times: 1 }, [[1u8]]).unwrap_err().kind(), opweave::ErrorKind::Type);
}

#[test]
fn erased_ports_take_any_type() {
    let outputs = eval_all(ReverseOrder, &tensors![[1u16], [2u16]].map(Some), 2).unwrap();
    assert_eq!(outputs, tensors![[2u16], [1u16]]);
    check(Head { count: 1 }, tensors![[1.5f64, 2.5]], [1.5f64]);
}

#[test]
fn infer_reads_known_inputs() {
    check(Ramp, tensors![[3i64], [6u8]], [7i64, 8, 9]);
}

#[test]
fn meta_strided_and_overwrite_arrive() {
    check(ZeroLike, tensors![[[true]], [1.0f32, 2.0], [9.0f32, 9.0]], [2.0f32, 4.0]);
}

#[test]
fn scratch_comes_per_thread() {
    check(RowMedians, tensors![[[3, 1, 2], [9, 7, 7]]], [2, 7]);
}

#[test]
fn host_values_pass_through() {
    let outputs = eval_all(Lengths, &[Some(strings(&["ab", "c"])), Some(strings(&[""]))], 2).unwrap();
    let items = tensors![[2u8, 1], [0u8]];
    assert_eq!(outputs, [Tensor::sequence(items.to_vec()), Tensor::optional(Some([2u8, 1].into()))]);
    assert_eq!(eval_all(Unpack, &[Some(outputs[0].clone())], 2).unwrap(), items);
}

#[test]
fn randomness_replays() {
    let draw = || eval_all(Noise { n: 2 }, &[], 1).unwrap().remove(0).data::<f64>().unwrap().to_vec();
    assert_eq!(draw(), draw());
    assert_ne!(draw()[0], draw()[1]);
}

#[test]
fn a_kernel_runs_with_nothing_prepared_or_fused() {
    check(Weigh, tensors![[2.0f64], [4.0f64]], [8.0f64]);
}
