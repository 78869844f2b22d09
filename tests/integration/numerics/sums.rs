//! Long sums, sums that overflow on the way, and gradients at singular points.

use opweave::Opt;
use opweave::prelude::*;
use opweave_ops::{
    Add, AutoPad, AveragePool, Cast, Conv, CumSum, Gather, GlobalAveragePool, GlobalLpPool,
    LayerNormalization, LogSoftmax, LpNormalization, MatMul, Mul, ReduceL2, ReduceMean, ReduceSum, Softmax,
};

use super::{Model, assert_near, check, filled, gradient, results, tensor};

/// Long enough for a running sum of [`TERM`] in `f32` to be out by 0.1%.
const LONG: usize = 300_000;
const TERM: f32 = 200.3;
const TOTAL: f64 = LONG as f64 * TERM as f64;

#[test]
fn the_mean_of_a_large_image_is_its_value() {
    let model = Model::of(|m| {
        let w = m.constant(filled(&[2, 1, 1, 1], 1.0));
        let y = m.op(Conv::default(), [m.feed(filled(&[1, 1, 1500, 1500], TERM)), w]);
        m.op(ReduceMean::default(), [y, m.ints(&[2, 3])])
    });
    assert_near("after a convolution", &results(&model, Opt::Full), &[TERM.into()], 1e-5);
}

#[test]
fn long_sums_keep_their_precision() {
    let long = |m: &Model, shape: &[usize]| m.feed(filled(shape, TERM));
    let mean = f64::from(TERM);
    check("columns", &[TOTAL], 1e-5, |m| m.op(ReduceSum::default(), [long(m, &[LONG, 2]), m.ints(&[0])]));
    check("a global pool", &[mean], 1e-5, |m| m.op(GlobalAveragePool, [long(m, &[1, 2, LONG])]));
    check("a vast window", &[mean], 1e-5, |m| {
        let pool = AveragePool {
            auto_pad: AutoPad::NotSet,
            ceil_mode: false,
            count_include_pad: false,
            dilations: None,
            kernel_shape: vec![LONG],
            pads: None,
            strides: None,
        };
        m.op(pool, [long(m, &[1, 1, LONG])])
    });
    check("a vast filter", &[TOTAL], 1e-5, |m| {
        m.op(Conv::default(), [long(m, &[1, 1, LONG]), m.feed(filled(&[1, 1, LONG], 1.0))])
    });
    check("a running sum", &[TOTAL], 1e-6, |m| {
        let sums = m.op(CumSum::default(), [long(m, &[LONG]), m.constant(Tensor::scalar(0_i64))]);
        m.op(Gather { axis: 0 }, [sums, m.ints(&[LONG - 1])])
    });
    for (rows, columns) in [(1, 1), (1, 8), (2, 1)] {
        check("an inner product", &[TOTAL], 1e-5, |m| {
            m.op(MatMul, [long(m, &[rows, LONG]), m.feed(filled(&[LONG, columns], 1.0))])
        });
    }
}

#[test]
fn long_softmaxes_and_norms_keep_their_precision() {
    let mut column = vec![-0.3; 2 * LONG];
    column[..2].fill(0.0);
    let first = 1.0 / (1.0 + (LONG - 1) as f64 * f64::from(-0.3_f32).exp());
    check("softmax down columns", &[first], 1e-5, |m| {
        let y = m.op(Softmax { axis: 0 }, [m.feed(tensor(&[LONG, 2], &column))]);
        m.op(Gather { axis: 0 }, [y, m.ints(&[0])])
    });
    check("its logarithm", &[first.ln()], 1e-6, |m| {
        let y = m.op(LogSoftmax { axis: 0 }, [m.feed(tensor(&[LONG, 2], &column))]);
        m.op(Gather { axis: 0 }, [y, m.ints(&[0])])
    });
    check("a norm", &[-1.0, 1.0], 1e-3, |m| {
        let x = m.feed([TERM - 1.0, TERM + 1.0].repeat(LONG));
        m.op(LayerNormalization::default(), [x, m.constant([1.0_f32])])
    });
}

#[test]
fn long_sums_in_gradients_keep_their_precision() {
    for shape in [[LONG, 1], [LONG, 2]] {
        check("a broadcast", &[TOTAL], 1e-6, |m| {
            let bias = m.input(&shape[1..]);
            gradient(m, m.op(Mul, [m.op(Add, [m.input(&shape), bias]), m.number(TERM)]), bias)
        });
    }
    let embedding = |m: &Model, dtype, count, factor| {
        let table = m.op(Cast::to(dtype), [m.input(&[1, 2])]);
        let rows = m.op(Gather { axis: 0 }, [table, m.feed(vec![0_i64; count])]);
        gradient(m, m.op(Mul, [m.op(Cast::to(DataType::F32), [rows]), m.number(factor)]), table)
    };
    check("an embedding", &[TOTAL], 1e-6, |m| embedding(m, DataType::F32, LONG, TERM));
    check("one in f16", &[4096.0], 0.0, |m| embedding(m, DataType::F16, 4096, 1.0));
    check("one in bf16", &[1024.0], 0.0, |m| embedding(m, DataType::BF16, 1024, 1.0));
}

#[test]
fn a_mean_does_not_overflow() {
    let mean = |m: &Model, x: Tensor, axes: &[usize]| m.op(ReduceMean::default(), [m.feed(x), m.ints(axes)]);
    check("i32", &[f64::from(1 << 30)], 0.0, |m| mean(m, [1 << 30, 1 << 30].into(), &[0]));
    check("i64", &[i64::MIN as f64], 0.0, |m| mean(m, [i64::MIN; 3].into(), &[0]));
    check("u32", &[f64::from(u32::MAX - 1)], 0.0, |m| mean(m, [u32::MAX, u32::MAX - 1].into(), &[0]));
    check("axes apart", &[f64::from(i32::MAX), -1.0], 0.0, |m| {
        let x = [i32::MAX, i32::MAX, -1, -2, i32::MAX, i32::MAX, -2, -2];
        mean(m, Tensor::new([2, 2, 2], x).unwrap(), &[0, 2])
    });
    check("f64", &[1e308], 1e-15, |m| mean(m, [1e308_f64; 2].into(), &[0]));
    for axes in [&[0][..], &[2], &[0, 2]] {
        check("f32", &[3e38], 1e-6, |m| mean(m, filled(&[2, 2, 2], 3e38), axes));
    }
    check("a pool", &[3e38], 1e-6, |m| m.op(GlobalAveragePool, [m.feed(filled(&[1, 2, 3], 3e38))]));
    check("a sum that cancels", &[0.0], 0.0, |m| {
        m.op(ReduceSum::default(), [m.feed([3e38_f32, -3e38].repeat(64)), m.ints(&[0])])
    });
    check("a variance", &[1.0, -1.0], 1e-6, |m| {
        m.op(LayerNormalization::default(), [m.feed([1e19_f32, -1e19].repeat(64)), m.constant([1.0_f32])])
    });
}

#[test]
fn the_gradient_of_a_norm_at_zero_is_zero() {
    let x = |m: &Model| m.feed(tensor(&[1, 2, 2], &[0.0, 0.0, 3.0, 4.0]));
    let of = |m: &Model, norm: &dyn Fn(Value) -> Value| {
        let x = x(m);
        gradient(m, norm(x), x)
    };
    check("ReduceL2", &[0.0, 0.0, 0.6, 0.8], 1e-6, |m| {
        of(m, &|x| m.op(ReduceL2::default(), [x, m.ints(&[2])]))
    });
    for p in [1, 2, 3] {
        let length = (3_f64.powi(p) + 4_f64.powi(p)).powf(1.0 / f64::from(p));
        let want = [0.0, 0.0, (3.0 / length).powi(p - 1), (4.0 / length).powi(p - 1)];
        check("GlobalLpPool", &want, 1e-5, |m| of(m, &|x| m.op(GlobalLpPool { p: p as u32 }, [x])));
    }
    let normalised = Model::of(|m| of(m, &|x| m.op(LpNormalization::default(), [x])));
    assert_near("LpNormalization", &results(&normalised, Opt::Full), &[1.0, 1.0, 0.032, -0.024], 1e-4);
}
