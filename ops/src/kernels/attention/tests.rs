use super::*;
use crate::kernels::testing::{assert_close, on_every_cpu, poisoned, random, softmax_of};

const INF: f32 = f32::INFINITY;
const SMALL: AttentionShape =
    AttentionShape { batch: 2, heads: 4, key_heads: 2, queries: 7, keys: 19, depth: 9, value_depth: 18 };
/// Several tiles of keys, and several strips.
const LONG: AttentionShape =
    AttentionShape { batch: 1, heads: 1, key_heads: 1, queries: 50, keys: 300, depth: 8, value_depth: 3 };

/// A mask's value for a query and a key.
type Mask = fn(usize, usize) -> f32;

/// All tensors are `[item, position, head, depth]`, as a projection leaves them.
fn check(shape: AttentionShape, mask: Option<Mask>, causal: Option<isize>, zero_if_all_masked: bool) {
    let AttentionShape { batch, heads, key_heads, queries, keys, depth, value_depth } = shape;
    let q = random(1, batch * queries * heads * depth);
    let (k, v) =
        (random(2, batch * keys * key_heads * depth), random(3, batch * keys * key_heads * value_depth));
    let masks = mask.map(|mask| (0..queries * keys).map(|i| mask(i / keys, i % keys)).collect::<Vec<_>>());

    let mut want = Vec::new();
    for (row, q) in q.chunks(depth).enumerate() {
        let (item, query, head) = (row / heads / queries, row / heads % queries, row % heads);
        let source = |key| (item * keys + key) * key_heads + head / (heads / key_heads);
        let score = |key: usize| {
            let product: f64 = q.iter().zip(&k[source(key) * depth..]).map(|(&q, &k)| f64::from(q * k)).sum();
            let hidden = causal.is_some_and(|offset| key as isize > query as isize + offset);
            2.0 * product + f64::from(if hidden { -INF } else { mask.map_or(0.0, |mask| mask(query, key)) })
        };
        let zero = zero_if_all_masked && (0..keys).all(|key| score(key) == f64::NEG_INFINITY);
        let weights = if zero { vec![0.0; keys] } else { softmax_of((0..keys).map(score).collect()) };
        let gather =
            |i| (0..keys).map(|key| weights[key] * f64::from(v[source(key) * value_depth + i])).sum::<f64>();
        want.extend((0..value_depth).map(gather));
    }

    let view = |data, len: usize, heads: usize, depth: usize| Heads {
        first: Matrix::new::<f32>(data, [len, depth], [heads * depth, 1]),
        strides: [len * heads * depth, depth],
    };
    let attention = Attention {
        shape,
        q: view(&q, queries, heads, depth),
        k: view(&k, keys, key_heads, depth),
        v: view(&v, keys, key_heads, value_depth),
        masks: Masks {
            bias: masks
                .as_ref()
                .map(|masks| Heads { first: Matrix::row_major(masks, [queries, keys]), strides: [0, 0] }),
            causal,
            ..Masks::default()
        },
        query_scale: 0.5,
        scale: 4.0,
        cleared: if zero_if_all_masked { Cleared::Masked } else { Cleared::None },
    };
    on_every_cpu(|cpu| {
        let (mut y, strides) =
            (poisoned(want.len()), [queries * heads * value_depth, value_depth, heads * value_depth]);
        attention.run(cpu, &mut y, strides, &mut poisoned(shape.scratch_len(cpu.pool.threads())));
        assert_close(&y, &want, 5e-6, (shape, causal, cpu));
    });
}

#[test]
fn attention_matches_its_definition() {
    for shape in [SMALL, LONG] {
        for shape in [shape, AttentionShape { queries: 1, ..shape }] {
            check(shape, None, None, false);
            check(shape, Some(|query, key| ((query + key) % 5) as f32), None, false);
        }
    }
    check(AttentionShape { queries: 270, keys: 5, ..LONG }, None, None, false);
    check(AttentionShape { keys: 0, ..SMALL }, None, None, false);
    check(AttentionShape { queries: 0, ..SMALL }, None, None, false);
}

#[test]
fn causal_attention_sees_no_later_key() {
    check(LONG, None, Some(250), false);
    check(LONG, Some(|query, key| if key > query { f32::MIN } else { 0.0 }), None, false);
    check(SMALL, Some(|_, key| key as f32 / 8.0), Some(0), false);
}

#[test]
fn keys_may_be_masked_at_the_start() {
    check(LONG, Some(|_, key| if key < 280 { -INF } else { 0.0 }), None, false);
    check(LONG, Some(|_, key| if key < 280 { f32::MIN } else { 0.0 }), None, false);
}

#[test]
fn a_wholly_masked_query_gives_nan_or_zeros() {
    for zero in [false, true] {
        check(SMALL, Some(|query, _| if query == 2 { -INF } else { 0.0 }), None, zero);
        check(SMALL, None, Some(-3), zero);
    }
}

#[test]
fn a_finite_mask_on_every_key_weighs_them_equally() {
    check(LONG, Some(|query, key| if query == 30 || key > 9 { f32::MIN } else { 0.0 }), None, true);
}

#[test]
fn hidden_keys_and_values_may_hold_anything() {
    let is_used = |key: usize| key < 280 && key % 3 != 1;
    let flags: Vec<_> = (0..LONG.keys).map(is_used).collect();
    let values: Vec<_> = flags.iter().map(|&used| if used { 3.0 } else { f32::NAN }).collect();
    let junk = [f32::NAN, INF, -INF, f32::MAX, 1e20];
    let keys: Vec<_> = (0..LONG.keys).map(|key| if is_used(key) { 1.0 } else { junk[key % 5] }).collect();
    let ones = [1.0; LONG.queries];
    let column = |data, rows| Heads { first: Matrix::row_major::<f32>(data, [rows, 1]), strides: [0, 0] };
    for (queries, fill) in [(1, -INF), (1, -1e20), (LONG.queries, -INF), (LONG.queries, f32::MIN)] {
        let shape = AttentionShape { queries, depth: 1, value_depth: 1, ..LONG };
        let flags = Flags { data: &flags, offset: 0, strides: [0, 0, 0, 1], kept_if: true, fill };
        let attention = Attention {
            shape,
            q: column(&ones, queries),
            k: column(&keys, shape.keys),
            v: column(&values, shape.keys),
            masks: Masks { flags: Some(flags), ..Masks::default() },
            query_scale: 1.0,
            scale: 1.0,
            cleared: Cleared::None,
        };
        on_every_cpu(|cpu| {
            let mut y = poisoned(queries);
            attention.run(cpu, &mut y, [0, 0, 1], &mut poisoned(shape.scratch_len(cpu.pool.threads())));
            assert_close(&y, &vec![3.0; queries], 5e-6, (queries, fill, cpu));
        });
    }
}
