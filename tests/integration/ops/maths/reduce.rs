use opweave::ir::Operator;
use opweave::prelude::*;
use opweave_ops::{LogSoftmax, ReduceMax, ReduceSum, Softmax};

use super::table;

#[test]
fn reductions() {
    table(
        "ReduceSum 13 | f32[2,2] 1 2 3 4 -> f32[1,1] 10
        ReduceSum 13 keepdims=0 | i32[2,2,2] 1 2 3 4 5 6 7 8 | i64[2] -1 0 -> i32[2] 14 22
        ReduceSum 11 axes=[0] | f16[3] 2048 1 1 -> f16[1] 2050
        ReduceSum 13 | f32[] 3 -> f32[] 3
        ReduceSum 13 | f32[2] 1 2 | i64[1] 1 -> ! axis
        ReduceSumSquare 18 noop_with_empty_axes=1 | f32[2] 2 3 | i64[0] -> f32[2] 4 9
        ReduceMean 13 axes=[0,2] keepdims=0 | i32[2,1,2] 1 2 2 3 -> i32[1] 2
        ReduceMean 18 | f32[0] -> f32[1] nan
        ReduceProd 18 | f32[2,0] | i64[1] 1 -> f32[2,1] 1 1
        ReduceMax 20 | f32[2,2] 1 nan 3 4 | i64[1] 0 -> f32[1,2] 3 nan
        ReduceMax 20 | i32[0] -> i32[1] -2147483648
        ReduceMin 20 | bool[0] -> bool[1] 1
        ReduceMin 20 | bool[2,2] 1 1 0 1 | i64[1] 1 -> bool[2,1] 1 0
        ReduceL1 18 | i64[2] -3 4 -> i64[1] 7
        ReduceL2 18 | f16[2] 300 400 -> f16[1] 500
        ReduceLogSum 18 | f32[0] -> f32[1] -inf
        ReduceLogSumExp 18 keepdims=0 | f32[3,2] 200 200 -inf -inf inf 1 | i64[1] 1 -> f32[3] 200.69315 -inf inf",
    );
}

#[test]
fn positions_and_running_totals() {
    table(
        "ArgMax 13 axis=1 | f32[2,3] 1 3 3 1 nan nan -> i64[2,1] 1 1
        ArgMax 13 axis=1 select_last_index=1 | f32[2,3] 1 3 3 nan nan 1 -> i64[2,1] 2 1
        ArgMin 11 keepdims=0 | u8[2,2] 1 3 2 0 -> i64[2] 0 1
        ArgMin 13 | f32[0,2] -> ! is empty
        Hardmax 13 axis=0 | f32[2,2] 1 3 2 3 -> f32[2,2] 0 1 1 0
        Hardmax 11 | f32[1,2,2] 1 3 2 3 -> f32[1,2,2] 0 1 0 0
        CumSum 14 | i32[2,2] 1 2 3 4 | i32[] 0 -> i32[2,2] 1 2 4 6
        CumSum 14 exclusive=1 reverse=1 | f32[3] 1 2 3 | i64[1] -1 -> f32[3] 5 3 0
        CumSum 14 | f32[1] 1 | i64[2] 0 0 -> ! one element
        CumProd 26 exclusive=1 | f32[3] 2 3 4 | i64[] 0 -> f32[3] 1 2 6
        LogCumSumExp 29 | f32[5] -inf 200 200 inf nan -> f32[5] -inf 200 200.69315 inf nan",
    );
}

#[test]
fn softmax_and_losses() {
    table(
        "Softmax 13 | f32[2,2] 1000 1000 0 -inf -> f32[2,2] 0.5 0.5 1 0
        Softmax 13 axis=0 | f16[2,2] 1 0 1 -inf -> f16[2,2] 0.5 1 0.5 0
        Softmax 11 | f32[1,2,2] 7 7 7 7 -> f32[1,2,2] 0.25 0.25 0.25 0.25
        Softmax 13 | f32[2,0] -> f32[2,0]
        Softmax 13 axis=2 | f32[1,1] 1 -> ! axis
        LogSoftmax 13 | f32[2] 0 -30 -> f32[2] -9.357623e-14 -30
        LogSoftmax 13 axis=0 | f32[2,2] 0 5 -30 5 -> f32[2,2] -9.357623e-14 -0.6931472 -30 -0.6931472
        NegativeLogLikelihoodLoss 22 | f32[2,2] -1 -2 -3 -4 | i64[2] 1 0 | f32[2] 1 3 -> f32[] 2.25
        NegativeLogLikelihoodLoss 22 ignore_index=-5 | f32[2,2] -inf -2 -3 -4 | i32[2] -5 1 -> f32[] 4
        NegativeLogLikelihoodLoss 22 reduction=none | f32[1,2,2] -1 -2 -3 -4 | i64[1,2] 1 0 -> f32[1,2] 3 2
        NegativeLogLikelihoodLoss 22 | f32[1,2] 1 2 | i64[1] 2 -> ! there are 2 classes
        SoftmaxCrossEntropyLoss 13 | f32[1,2] 3 3 | i64[1] 0 -> f32[] 0.6931472 | f32[1,2] -0.6931472 -0.6931472",
    );
}

/// Checks an op along the middle axis against `reference`, at sizes either side of every chunk and tile.
fn check_lanes(op: impl Into<Operator>, axes: Option<Tensor>, reference: fn(&[f64]) -> Vec<f64>) {
    let (op, mut random) = (op.into(), fastrand::Rng::with_seed(7));
    for shape @ [outer, len, inner] in [[3, 15, 1], [3, 339, 1], [2, 70_001, 1], [900, 40, 3], [2, 33, 1100]]
    {
        let x: Vec<_> = (0..outer * len * inner).map(|_| random.f32() * 4.0).collect();
        let inputs = [Tensor::new(shape, &x).unwrap()].into_iter().chain(axes.clone());
        let y = opweave::eval(op.clone(), inputs).unwrap().to_f64s().unwrap();
        for (plane, column) in (0..outer * inner).map(|lane| (lane / inner, lane % inner)) {
            let lane: Vec<_> = (0..len).map(|i| f64::from(x[(plane * len + i) * inner + column])).collect();
            let wanted = reference(&lane);
            for (i, value) in wanted.iter().enumerate() {
                let found = y[(plane * wanted.len() + i) * inner + column];
                assert!(
                    (found - value).abs() <= 3e-6 * value.abs(),
                    "{op} of {shape:?}: {found} for {value}"
                );
            }
        }
    }
}

#[test]
fn long_lanes_agree_with_plain_loops() {
    fn softmax(lane: &[f64]) -> Vec<f64> {
        let total: f64 = lane.iter().map(|x| x.exp()).sum();
        lane.iter().map(|x| x.exp() / total).collect()
    }
    let middle = || Some(Tensor::from([1_i64]));
    check_lanes(ReduceSum::default(), middle(), |lane| vec![lane.iter().sum()]);
    check_lanes(ReduceMax::default(), middle(), |lane| vec![lane.iter().copied().fold(0.0, f64::max)]);
    check_lanes(Softmax { axis: 1 }, None, softmax);
    check_lanes(LogSoftmax { axis: 1 }, None, |lane| softmax(lane).into_iter().map(f64::ln).collect());
}
