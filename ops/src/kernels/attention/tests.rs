//! The loops, on every instruction set. Formulas and masks need a graph, so the integration tests cover them.

use super::*;
use crate::kernels::testing::{assert_close, on_every_cpu, poisoned, random, softmax_of};

const SMALL: AttentionShape =
    AttentionShape { batch: 2, heads: 4, key_heads: 2, queries: 7, keys: 19, depth: 9, value_depth: 18 };
/// Several tiles of keys, and several strips.
const LONG: AttentionShape =
    AttentionShape { batch: 1, heads: 1, key_heads: 1, queries: 50, keys: 300, depth: 8, value_depth: 3 };
/// The product of the two scales.
const SCALE: f64 = 2.0;

/// A tensor of `[item, position, head, depth]`, as a projection leaves it.
fn view(data: &[f32], len: usize, heads: usize, depth: usize) -> Heads<'_> {
    Heads {
        first: Matrix::new::<f32>(data, [len, depth], [heads * depth, 1]),
        strides: [len * heads * depth, depth],
    }
}

/// The output, and then the gradients with a matrix for each head of the queries.
fn expected(shape: AttentionShape, [q, k, v, dy]: [&[f32]; 4], first_key: usize) -> [Vec<f64>; 4] {
    let AttentionShape { batch, heads, key_heads, queries, keys, depth, value_depth } = shape;
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a * b)).sum::<f64>();
    let sizes = [queries * value_depth, queries * depth, keys * depth, keys * value_depth];
    let [mut y, mut dq, mut dk, mut dv] = sizes.map(|size| vec![0.0; batch * heads * size]);
    for row in 0..batch * queries * heads {
        let (item, query, head) = (row / heads / queries, row / heads % queries, row % heads);
        let (q, dy, matrix) =
            (&q[row * depth..][..depth], &dy[row * value_depth..][..value_depth], item * heads + head);
        let source = |key| (item * keys + key) * key_heads + head / (heads / key_heads);
        let weights =
            softmax_of((first_key..keys).map(|key| SCALE * dot(q, &k[source(key) * depth..])).collect());
        let dweight = |key: usize| dot(dy, &v[source(key) * value_depth..]);
        let level: f64 = (first_key..).zip(&weights).map(|(key, weight)| weight * dweight(key)).sum();
        for (key, weight) in (first_key..).zip(weights) {
            let dscore = SCALE * weight * (dweight(key) - level);
            for i in 0..value_depth {
                y[row * value_depth + i] += weight * f64::from(v[source(key) * value_depth + i]);
                dv[(matrix * keys + key) * value_depth + i] += weight * f64::from(dy[i]);
            }
            for i in 0..depth {
                dq[(matrix * queries + query) * depth + i] += dscore * f64::from(k[source(key) * depth + i]);
                dk[(matrix * keys + key) * depth + i] += dscore * f64::from(q[i]);
            }
        }
    }
    [y, dq, dk, dv]
}

/// The table hides the keys before `first_key`, which must start a panel.
fn check(shape: AttentionShape, first_key: usize) {
    let AttentionShape { batch, heads, key_heads, queries, keys, depth, value_depth } = shape;
    let (q, dy) =
        (random(1, batch * queries * heads * depth), random(4, batch * queries * heads * value_depth));
    let (k, v) =
        (random(2, batch * keys * key_heads * depth), random(3, batch * keys * key_heads * value_depth));
    let want = expected(shape, [&q, &k, &v, &dy], first_key);
    let kind = |key| if key < first_key { Kind::Hidden } else { Kind::Plain } as u8;
    let table: Vec<_> = [0, 1].into_iter().chain((0..keys).step_by(16).map(kind)).collect();
    let attention = Attention {
        shape,
        q: view(&q, queries, heads, depth),
        k: view(&k, keys, key_heads, depth),
        v: view(&v, keys, key_heads, value_depth),
        scoring: Scoring {
            formula: None,
            is_bounded: true,
            masks: None,
            tables: (&table, [1, 1, table.len()]),
        },
        query_scale: 0.5,
        scale: 4.0,
        cleared: Cleared::None,
    };
    on_every_cpu(|cpu| {
        let [mut y, mut dq, mut dk, mut dv] = want.each_ref().map(|want| poisoned(want.len()));
        let mut statistics = poisoned(batch * heads * queries * 2);
        let strides = [queries * heads * value_depth, value_depth, heads * value_depth];
        let threads = cpu.pool.threads();
        attention.run(
            cpu,
            &mut y,
            strides,
            Some(&mut statistics),
            [&mut poisoned(shape.scratch_len(threads)), &mut poisoned(shape.partials_len())],
        );
        assert_close(&y, &want[0], 5e-6, (shape, cpu));

        let level = |at: usize| {
            let row = (at / queries / heads * queries + at % queries) * heads + at / queries % heads;
            (row * value_depth..(row + 1) * value_depth).map(|i| y[i] * dy[i]).sum()
        };
        let levels: Vec<f32> = (0..batch * heads * queries).map(level).collect();
        let dy = view(&dy, queries, heads, value_depth);
        let gradient = Gradient {
            attention,
            dy,
            levels: &levels,
            statistics: Some(&statistics),
            slopes: None,
            parts: 1,
        };
        let mut scratch = poisoned(shape.gradient_scratch_len(threads, 0));
        gradient.run(cpu, [&mut dq, &mut dk, &mut dv], Default::default(), &mut scratch);
        for (got, want) in [dq, dk, dv].iter().zip(&want[1..]) {
            assert_close(got, want, 5e-5, (shape, cpu));
        }
    });
}

#[test]
fn attention_and_its_gradient_match_their_definitions() {
    for shape in [SMALL, LONG] {
        check(shape, 0);
        check(AttentionShape { queries: 1, ..shape }, 0);
    }
    check(AttentionShape { queries: 270, keys: 5, ..LONG }, 0);
    check(AttentionShape { keys: 0, ..SMALL }, 0);
    check(AttentionShape { queries: 0, ..SMALL }, 0);
}

#[test]
fn one_query_takes_any_number_of_heads_and_keys() {
    // The last has several tiles in each task.
    for (batch, heads, key_heads, keys) in [(1, 40, 8, 97), (1, 3, 3, 2), (2, 4, 1, 0), (8, 2, 1, 600)] {
        check(AttentionShape { batch, heads, key_heads, queries: 1, keys, ..SMALL }, 0);
    }
}

#[test]
fn hidden_blocks_are_not_read() {
    for first_key in [64, 256] {
        check(LONG, first_key);
        check(AttentionShape { queries: 1, ..LONG }, first_key);
    }
}
