//! The ops of the book's cookbook.

use opweave::{Options, Session, eval, eval_all};
use opweave_ops::prelude::*;

const DOMAIN: &str = "com.example.cookbook";

// ANCHOR: gated
#[op(domain = DOMAIN, composite)]
fn gated_layer<T: Float>(
    #[shape(..rows, d)] x: Expr<T>,
    #[shape(d, 2 * hidden)] up: Expr<T>,
    #[shape(hidden, d)] down: Expr<T>,
) -> Expr<T> {
    let (gate, value) = x.matmul(up).halves(-1);
    (gate.silu() * value).matmul(down)
}
// ANCHOR_END: gated

// ANCHOR: distil
#[op(domain = DOMAIN, composite)]
fn distillation_loss<T: Float>(
    #[shape(..rows, classes)] student: Expr<T>,
    #[shape(..rows, classes)] teacher: Expr<T>,
    #[attr(default = 2.0)] temperature: f32,
) -> Expr<T> {
    let [p, q] = [teacher, student].map(|logits| (logits / temperature).log_softmax(-1));
    (p.exp() * (p - q)).sum(-1).mean(..).squeeze(..) * (temperature * temperature)
}
// ANCHOR_END: distil

// ANCHOR: grouped
#[op(domain = DOMAIN, composite)]
fn capped_attention<T: Float>(
    #[shape(batch, _, length, d)] q: Expr<T>,
    #[shape(batch, groups, length, d)] k: Expr<T>,
    #[shape(batch, groups, length, d)] v: Expr<T>,
    #[attr(default = 50.0)] cap: f32,
    #[dim] groups: usize,
    #[dim] d: usize,
) -> Expr<T> {
    let scores = q.unflatten(1, [groups as i64, -1]).matmul(k.unsqueeze(2).t()) / (d as f64).sqrt();
    let is_past = scores.positions(-1).le(scores.positions(-2));
    let scores = is_past.select((scores / cap).tanh() * cap, f32::NEG_INFINITY);
    scores.softmax(-1).matmul(v.unsqueeze(2)).flatten(1, 2)
}
// ANCHOR_END: grouped

// ANCHOR: add_rms_norm
/// Adds `x` to `residual`, and replaces `x` by the RMS norm of the sum.
#[op(domain = DOMAIN, independent(rows), flops = 5 * rows * d)]
fn add_rms_norm<T: Float>(
    #[shape(..rows, d)] mut x: InOut<T>,
    #[shape(..rows, d)] mut residual: InOut<T>,
    #[shape(d)] scale: In<T>,
    #[attr(default = 1e-6)] epsilon: f32,
    simd: impl Simd,
) {
    for (x, sum) in x.rows_mut().zip(residual.rows_mut()) {
        simd.update_with(sum, [x], |sum, [x]| sum + x);
        let factor = (simd.mean_of(sum, |sum| sum * sum) + T::Acc::of(epsilon)).sqrt().recip();
        simd.write(x, [sum, &scale], |[sum, scale]| sum * factor * scale);
    }
}
// ANCHOR_END: add_rms_norm

// ANCHOR: rotary
/// Rotates the pairs `(x[i], x[h + i])` of each row by the angles of the row's position.
#[op(domain = DOMAIN, independent(heads, s), vectorize)]
fn rotary<T: Float>(
    #[shape(..heads, s, 2 * h)] mut x: InOut<T>,
    #[shape(s, h)] cos: In<T>,
    #[shape(s, h)] sin: In<T>,
    #[dim] h: usize,
) {
    for (row, (cos, sin)) in x.rows_mut().zip(cos.rows().zip(sin.rows()).cycle()) {
        let (first, second) = row.split_at_mut(h);
        for ((a, b), (cos, sin)) in first.iter_mut().zip(second).zip(cos.iter().zip(sin)) {
            let (x, y, cos, sin) = (a.widen(), b.widen(), cos.widen(), sin.widen());
            *a = T::narrow(x * cos - y * sin);
            *b = T::narrow(x * sin + y * cos);
        }
    }
}
// ANCHOR_END: rotary

// ANCHOR: append
/// Writes `n` new rows into each head of a cache, from row `position` on.
#[op(domain = DOMAIN)]
fn cache_append<T: Element>(
    #[shape(..heads, capacity, d)] mut cache: InOut<T>,
    #[shape(..heads, n, d)] new: In<T>,
    #[shape()] position: In<i64>,
    #[dim] heads: usize,
    #[dim] capacity: usize,
    #[dim] n: usize,
    #[dim] d: usize,
) -> Result<()> {
    let at = position[0] as usize;
    ensure!(at <= capacity && n <= capacity - at, "{n} rows at {} do not fit in {capacity}", position[0]);
    for head in 0..heads {
        cache[(head * capacity + at) * d..][..n * d].copy_from_slice(&new[head * n * d..][..n * d]);
    }
    Ok(())
}
// ANCHOR_END: append

// ANCHOR: quantize
/// `x / scale`, rounded, in the integer type that `to` names.
#[op(domain = DOMAIN, elementwise, types(Q = [i8, u8, i16]), grad = none)]
fn quantize<T: Float, Q: Int>(x: T, scale: T, #[attr] to: TypeOf<Q>) -> Q {
    let _ = to;
    (x / scale).round_ties_even().cast()
}
// ANCHOR_END: quantize

// ANCHOR: suppress
/// The indices of the boxes that no better box overlaps by more than `threshold`, best first.
#[op(domain = DOMAIN, grad = none)]
fn suppress(
    #[shape(n, 4)] boxes: In<f32>,
    #[shape(n)] scores: In<f32>,
    #[attr(default = 0.5)] threshold: f32,
    #[shape(n)] mut order: Scratch<i64>,
    #[shape(n)] mut kept: DynOut<i64>,
) -> Result<()> {
    let area = |[x0, y0, x1, y1]: [f32; 4]| (x1 - x0).max(0.0) * (y1 - y0).max(0.0);
    let overlaps = |i: i64, j: i64| {
        let [a, b] = [i, j].map(|index| boxes.as_chunks().0[index as usize]);
        let common = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
        common > threshold * (area(a) + area(b) - common)
    };
    order.iter_mut().zip(0..).for_each(|(slot, i)| *slot = i);
    order.sort_by(|&i, &j| scores[j as usize].total_cmp(&scores[i as usize]));
    let mut count = 0;
    for next in 0..order.len() {
        if !order[..count].iter().any(|&better| overlaps(better, order[next])) {
            order.swap(count, next);
            count += 1;
        }
    }
    kept.alloc(&[count])?.copy_from_slice(&order[..count]);
    Ok(())
}
// ANCHOR_END: suppress

// ANCHOR: sample
/// Draws one token for each row, from the softmax of its `k` largest logits.
#[op(domain = DOMAIN, grad = none)]
fn sample_top_k<T: Float>(
    #[shape(..rows, v)] logits: In<T>,
    #[attr] k: usize,
    #[attr(default = 1.0)] temperature: f64,
    #[shape(v)] mut order: Scratch<u32>,
    #[shape(..rows)] mut tokens: Out<i64>,
    #[dim] v: usize,
    rng: &mut Rng,
) -> Result<()> {
    ensure!((1..=v).contains(&k), "k is {k}, but must be from 1 to {v}");
    for (row, token) in logits.rows().zip(tokens.iter_mut()) {
        let logit = |i: &u32| row[*i as usize].to_f64() / temperature;
        order.iter_mut().zip(0..).for_each(|(slot, i)| *slot = i);
        order.select_nth_unstable_by(k - 1, |a, b| logit(b).total_cmp(&logit(a)));
        // The largest of the logits plus Gumbel noise is a draw from their softmax.
        let noisy = order[..k].iter().map(|i| (logit(i) - (-rng.uniform().ln()).ln(), *i));
        *token = noisy.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(0, |(_, i)| i.into());
    }
    Ok(())
}
// ANCHOR_END: sample

// ANCHOR: scatter
/// How a row is combined with the one that it lands on.
#[derive(Attr, Clone, Copy, Debug)]
enum Combine {
    Sum,
    Product,
    Max,
}

/// Combines row `i` of `updates` into row `indices[i]` of `x`.
#[op(domain = DOMAIN, types(I = [i32, i64]))]
fn scatter_reduce<T: Number, I: Int>(
    #[shape(m, ..row)] mut x: InOut<T>,
    #[shape(n)] indices: In<I>,
    #[shape(n, ..row)] updates: In<T>,
    #[attr(default = Combine::Sum)] combine: Combine,
    #[dim] m: usize,
    #[dim] row: usize,
) -> Result<()> {
    for (i, index) in indices.iter().map(|index| index.to_i64()).enumerate() {
        ensure!((0..m as i64).contains(&index), "the index {index} is not among the {m} rows");
        for (old, &new) in x[index as usize * row..][..row].iter_mut().zip(&updates[i * row..]) {
            *old = match combine {
                Combine::Sum => old.wrapping_add(new),
                Combine::Product => old.wrapping_mul(new),
                Combine::Max => old.maximum(new),
            };
        }
    }
    Ok(())
}
// ANCHOR_END: scatter

fn given<const N: usize>(tensors: [Tensor; N]) -> [Option<Tensor>; N] {
    tensors.map(Some)
}

#[test]
fn add_rms_norm_gives_the_norm_and_the_sum() -> Result<()> {
    let inputs = given([[[1.0_f32, -1.0]].into(), [[1.0_f32, -1.0]].into(), [3.0_f32, 5.0].into()]);
    assert_eq!(
        eval_all(AddRmsNorm { epsilon: 0.0 }, &inputs, 2)?,
        [[[3.0_f32, -5.0]].into(), [[2.0_f32, -2.0]].into()]
    );
    Ok(())
}

#[test]
fn rotary_turns_each_position_by_its_angle() -> Result<()> {
    let inputs: [Tensor; 3] =
        [[[1.0_f32, 2.0], [3.0, 4.0]].into(), [[1.0_f32], [0.0]].into(), [[0.0_f32], [1.0]].into()];
    assert_eq!(eval(Rotary, inputs)?, [[1.0_f32, 2.0], [-4.0, 3.0]].into());
    Ok(())
}

#[test]
fn a_cache_grows_in_place_from_run_to_run() -> Result<()> {
    // ANCHOR: append_use
    let mut g = Graph::new();
    let cache = g.variable("cache", [[0_i32; 2]; 3])?;
    let (new, position) = (g.input::<i32>("new", [1, 2])?, g.input::<i64>("position", [])?);
    CacheAppendInplace.apply(&mut g, cache, new, position)?;
    // ANCHOR_END: append_use
    let session = Session::new(g)?;
    let append =
        |row: [i32; 2], at: i64| session.run([("new", &[row].into()), ("position", &Tensor::scalar(at))]);
    append([1, 2], 0)?;
    append([3, 4], 1)?;
    assert!(append([5, 6], 3).is_err() && append([5, 6], -1).is_err());
    assert_eq!(session.read_variable("cache")?, [[1, 2], [3, 4], [0, 0]].into());
    let plan = session.plan_shapes([])?;
    assert_eq!((plan.steps().len(), plan.memory().activation_bytes), (1, 0));
    Ok(())
}

#[test]
fn quantize_saturates_in_the_named_type() -> Result<()> {
    let inputs = || [[-3.0_f32, 1.25, 100.0].into(), Tensor::scalar(0.5_f32)];
    assert_eq!(eval(Quantize { to: DataType::I8 }, inputs())?, [-6_i8, 2, 127].into());
    assert_eq!(eval(Quantize { to: DataType::U8 }, inputs())?, [0_u8, 2, 200].into());
    Ok(())
}

#[test]
fn suppress_keeps_the_best_of_each_cluster() -> Result<()> {
    let boxes = [[0.0_f32, 0.0, 2.0, 2.0], [0.0, 0.0, 2.0, 2.2], [5.0, 5.0, 6.0, 6.0]];
    assert_eq!(
        eval(Suppress::default(), [Tensor::from(boxes), [0.5_f32, 0.9, 0.1].into()])?,
        [1_i64, 2].into()
    );
    Ok(())
}

#[test]
fn sampling_follows_the_softmax_of_the_top_k_and_replays() -> Result<()> {
    let mut g = Graph::new();
    let logits = g.constant(Tensor::new([4000, 3], [0.0_f32, -0.1, 3.0_f32.ln()].repeat(4000))?);
    let tokens = SampleTopK { k: 2, temperature: 1.0 }.apply(&mut g, logits)?;
    g.add_output(tokens)?;
    let session = Session::with_options(g, Options::default().seed(7))?;
    let first = session.run([])?;
    let share = |token| {
        first[0].data::<i64>().unwrap().iter().filter(|&&drawn| drawn == token).count() as f64 / 4000.0
    };
    assert!(share(1) == 0.0 && (share(2) - 0.75).abs() < 0.03, "{}", share(2));
    assert_ne!(session.run([])?[0], first[0]);
    session.set_seed(7);
    assert_eq!(session.run([])?[0], first[0]);
    Ok(())
}

#[test]
fn scatter_reduce_combines_rows_that_collide() -> Result<()> {
    let inputs = || [Tensor::from([[1, 1], [2, 2]]), [1_i64, 1].into(), [[3, 0], [4, 5]].into()];
    for (combine, row) in [(Combine::Sum, [9, 7]), (Combine::Product, [24, 0]), (Combine::Max, [4, 5])] {
        assert_eq!(eval(ScatterReduce { combine }, inputs())?, [[1, 1], row].into());
    }
    Ok(())
}

#[test]
fn every_recipe_passes_its_self_test() -> Result<()> {
    opweave::check_ops(&[DOMAIN])
}

#[test]
fn the_formulas_have_their_values() -> Result<()> {
    let is_near = |found: Tensor, wanted: &[f64]| -> Result<bool> {
        let found = found.to_f64s()?;
        Ok(found.len() == wanted.len() && found.iter().zip(wanted).all(|(a, b)| (a - b).abs() < 1e-12))
    };
    let y = eval(GatedLayer, [Tensor::from([[2.0_f64]]), [[0.5_f64, 3.0]].into(), [[10.0_f64]].into()])?;
    assert!(is_near(y, &[60.0 / (1.0 + (-1.0_f64).exp())])?);

    // The teacher's probabilities are 3/4 and 1/4, and the student's are even.
    let loss = eval(DistillationLoss::default(), [[0.0, 0.0], [2.0 * 3_f64.ln(), 0.0]])?;
    assert!(is_near(loss, &[4.0 * (0.75 * 1.5_f64.ln() + 0.25 * 0.5_f64.ln())])?);

    // The second query of each head scores the keys 0 and the cap, or 0 and minus the cap.
    let q = Tensor::new([1, 2, 2, 1], [0.0, 1e3, 0.0, -1e3])?;
    let [k, v] = [[0.0, 1.0], [0.0, 1.0]].map(|values| Tensor::new([1, 1, 2, 1], values));
    let share = 1.0 / (1.0 + (-2.0_f64).exp());
    assert!(is_near(eval(CappedAttention { cap: 2.0 }, [q, k?, v?])?, &[0.0, share, 0.0, 1.0 - share])?);
    Ok(())
}
