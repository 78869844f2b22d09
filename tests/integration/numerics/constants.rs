//! Factors and shifts that a product or a convolution takes in.

use opweave::Options;
use opweave::prelude::*;
use opweave_ops::{Add, BatchNormalization, Conv, Div, MatMul, Mul, Sub};

use super::{Model, assert_near, check, filled, steps, tensor};

/// Adding this rounds to an integer.
const ROUNDER: f32 = 12_582_912.0;

fn product(m: &Model, x: &[f32], w: &[f32]) -> Value {
    m.op(MatMul, [m.feed(tensor(&[1, x.len()], x)), m.constant(tensor(&[w.len(), 1], w))])
}

fn convolution(m: &Model, x: &[f32], w: &[f32]) -> Value {
    m.op(
        Conv::default(),
        [m.feed(tensor(&[1, x.len(), 1, 1], x)), m.constant(tensor(&[1, w.len(), 1, 1], w))],
    )
}

#[test]
fn a_factor_before_a_product_stays_before_it() {
    for (size, factor) in [(1e20, 1e-20), (1e-25, 1e25), (2e19, 0.5)] {
        let want = f64::from(size) * f64::from(factor) * f64::from(size);
        let x = |m: &Model| m.feed(filled(&[1, 1], size));
        check("left", &[want], 1e-6, |m| m.op(MatMul, [m.op(Mul, [x(m), m.number(factor)]), x(m)]));
        check("right", &[want], 1e-6, |m| m.op(MatMul, [x(m), m.op(Div, [x(m), m.number(1.0 / factor)])]));
    }
}

#[test]
fn a_factor_after_a_sum_does_not_reach_its_terms() {
    type Case = (&'static str, &'static [f32], &'static [f32], f32, f64);
    let cases: [Case; 3] = [
        ("the weight would overflow", &[1e-30], &[1e30], 1e20, 1e20),
        ("the weight would vanish", &[1e30], &[1e-30], 1e-20, 1e-20),
        ("the terms would overflow", &[3e38, 3e38], &[1.0, -1.0], 4.0, 0.0),
    ];
    for kernel in [product, convolution] {
        for (why, x, w, factor, want) in cases {
            check(why, &[want], 1e-6, |m| m.op(Mul, [kernel(m, x, w), m.number(factor)]));
        }
        check("the bias would overflow", &[0.0], 0.0, |m| {
            m.op(Mul, [m.op(Add, [kernel(m, &[1e30], &[1.0]), m.number(-1e30)]), m.number(1e20)])
        });
    }
}

#[test]
fn shifts_are_added_in_their_order() {
    for kernel in [product, convolution] {
        let rounded = |m: &Model, y| m.op(Sub, [m.op(Add, [y, m.number(ROUNDER)]), m.number(ROUNDER)]);
        check("one term", &[1.0], 0.0, |m| rounded(m, kernel(m, &[1.3], &[1.0])));
        check("many terms", &[2.0], 0.0, |m| rounded(m, kernel(m, &[0.001; 2000], &[1.0; 2000])));
        check("a small shift after a large one", &[1.0], 0.0, |m| {
            m.op(Add, [m.op(Add, [kernel(m, &[-1e8], &[1.0]), m.number(1e8)]), m.number(1.0)])
        });
    }
}

#[test]
fn a_bias_is_added_to_the_whole_sum() {
    for rows in [1, 7] {
        check("product", &[f64::from(ROUNDER) + 2.0], 0.0, |m| {
            let y = m.op(MatMul, [m.feed(filled(&[rows, 2000], 0.001)), m.feed(filled(&[2000, 8], 1.0))]);
            m.op(Add, [y, m.number(ROUNDER)])
        });
    }
    check("depthwise", &[f64::from(ROUNDER) + 2.0], 0.0, |m| {
        let w = m.constant(filled(&[1, 1, 3, 3], 1.0));
        m.op(Conv::default(), [m.feed(filled(&[1, 1, 3, 3], 0.25)), w, m.constant([ROUNDER])])
    });
}

#[test]
fn batch_normalisation_takes_its_mean_off_first() {
    let normalised = |m: &Model, x| {
        let [scale, bias, mean, variance] = [0.3, 0.1, ROUNDER, 1.0].map(|value: f32| m.constant([value; 2]));
        m.op(BatchNormalization { epsilon: 0.0, ..Default::default() }, [x, scale, bias, mean, variance])
    };
    check("alone", &[0.4], 1e-6, |m| normalised(m, m.feed(filled(&[1, 2, 1, 1], ROUNDER + 1.0))));
    let convolved = |m: &Model| {
        let w = m.constant(filled(&[2, 1, 1, 1], 1.0));
        normalised(
            m,
            m.op(Conv::default(), [m.feed(filled(&[1, 1, 1, 1], 1.3)), w, m.constant([ROUNDER; 2])]),
        )
    };
    check("after a bias that the mean cancels", &[0.4], 1e-6, convolved);
    assert_eq!(steps(&Model::of(convolved)), "ConvChannelsLast");
}

#[test]
fn each_column_keeps_its_factor_when_a_product_is_split() {
    let factors: Vec<_> = (0..1024).map(|column| column as f32).collect();
    let model = Model::of(|m| {
        let y = m.op(MatMul, [m.feed(filled(&[2, 512], 1.0)), m.constant(filled(&[512, 1024], 1.0))]);
        m.op(Add, [m.op(Mul, [y, m.constant(factors.clone())]), m.number(1.0)])
    });
    let want: Vec<_> = factors.iter().map(|&factor| f64::from(512.0 * factor + 1.0)).collect();
    for (options, is_split) in [(Options::default(), false), (Options::default().memory(1 << 20), true)] {
        let (plan, outputs) = model.compile(options).unwrap();
        assert_eq!(plan.steps().iter().filter(|step| step.op == "Linear").count() > 1, is_split);
        assert_near("a factor for each column", &outputs[0].to_f64s().unwrap(), &want, 0.0);
    }
}
