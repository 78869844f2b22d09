//! The standard patterns that move and cancel views.

use opweave::prelude::*;
use opweave_ops::{
    Add, BatchNormalization, Clip, Concat, Conv, Gather, GlobalAveragePool, InstanceNormalization, MatMul,
    MaxPool, Mul, ReduceMean, Relu, Sigmoid, Slice, Split, Tanh,
};

use super::declared::Squash;
use super::{Model, check};

pub(super) fn conv(m: &Model, x: Value, outputs: usize) -> Value {
    let shape = m.graph.borrow().shape(x).unwrap();
    let weights: Vec<_> = [outputs, shape[1]].into_iter().chain(shape[2..].iter().map(|_| 1)).collect();
    m.op(Conv::default(), [x, m.weight(&weights)])
}

#[test]
fn a_norm_over_time_stays_channels_last() {
    let model = Model::of(|m| {
        let x = conv(m, m.input(&[2, 3, 50]), 16);
        let y = m.op(InstanceNormalization::default(), [x, m.weight(&[16]), m.weight(&[16])]);
        m.op(GlobalAveragePool, [conv(m, y, 2)])
    });
    let steps = model.steps();
    assert!(steps.matches("Transpose").count() == 1 && !steps.contains("RowNorm"), "{steps}");
}

#[test]
fn a_network_has_one_transpose() {
    let first = |m: &Model| conv(m, m.input(&[2, 3, 4, 5]), 4);
    let head = |m: &Model, x| m.op(GlobalAveragePool, [conv(m, x, 2)]);
    let between = |build: &dyn Fn(&Model, Value) -> Value| {
        let steps = Model::of(|m| head(m, build(m, first(m)))).steps().replace("ChannelsLast", "");
        steps
            .strip_prefix("Transpose ")
            .and_then(|rest| rest.strip_suffix(" Conv GlobalAverage"))
            .unwrap_or(&steps)
            .to_owned()
    };
    let normalised = |m: &Model, x| {
        let variance = m.constant([0.5_f32, 1.0, 2.0, 3.0]);
        m.op(BatchNormalization::default(), [x, m.weight(&[4]), m.weight(&[4]), m.weight(&[4]), variance])
    };
    assert_eq!(between(&|m, x| m.op(Relu, [normalised(m, x)])), "Conv+Relu");
    assert_eq!(between(&|m, x| m.op(Relu, [x])), "Conv");
    assert_eq!(between(&|m, x| m.op(Clip, [x, m.number(-0.1), m.number(0.2)])), "Conv");
    assert_eq!(between(&|m, x| m.op(Clip, [x, m.number(0.2), m.number(-0.1)])), "Conv");
    assert_eq!(between(&|m, x| m.op(Clip, [x, m.number(f32::NAN)])), "Conv");
    assert_eq!(between(&|m, x| m.op(Clip, [x, m.number(-1.0), m.input(&[])])), "Conv+Clip");
    assert_eq!(between(&|m, x| m.op(Mul, [x, m.number(3.0)])), "Conv");
    assert_eq!(between(&|m, x| m.op(Squash, [x])), "Conv+Squash", "an op of another crate");
    assert_eq!(between(&|m, x| m.op(Add, [x, m.weight(&[4, 5])])), "Conv+Add");
    assert_eq!(between(&|m, x| m.op(Add, [x, m.input(&[2, 4, 4, 5])])), "Conv+Add");
    assert_eq!(between(&|m, x| m.op(Relu, [m.op(Add, [conv(m, x, 4), x])])), "Conv Conv+Add+Relu");
    assert_eq!(between(&|m, x| m.op(Concat { axis: 1 }, [x, conv(m, x, 3)])), "Conv Conv Concat");
    assert_eq!(between(&|m, x| m.op(Gather { axis: 2 }, [x, m.ints(&[0, 0, 1, 1])])), "Conv Gather");
    let pool = MaxPool {
        kernel_shape: vec![2, 2],
        auto_pad: opweave_ops::AutoPad::NotSet,
        ceil_mode: false,
        dilations: None,
        pads: None,
        storage_order: Default::default(),
        strides: None,
    };
    assert_eq!(between(&|m, x| m.op(Relu, [m.op(pool.clone(), [x])])), "Conv Pool Relu");

    let excite =
        |m: &Model, x| m.op(Sigmoid, [conv(m, m.op(ReduceMean::default(), [x, m.ints(&[2, 3])]), 4)]);
    assert_eq!(between(&|m, x| m.op(Mul, [x, excite(m, x)])), "Conv ReduceRun Conv+Sigmoid Mul");
    let gated = |m: &Model, [a, b]: [Value; 2]| m.op(Mul, [a, m.op(Tanh, [b])]);
    let half = |m: &Model, x, start| m.op(Slice, [x, m.ints(&[start]), m.ints(&[start + 2]), m.ints(&[1])]);
    assert_eq!(between(&|m, x| gated(m, [half(m, x, 0), half(m, x, 2)])), "Conv Tanh+Mul");
    let halves = |m: &Model, x| {
        m.graph.borrow_mut().apply(Split { axis: 1, num_outputs: None }, &[Some(x)], 2).unwrap()
    };
    assert_eq!(between(&|m, x| gated(m, [0, 1].map(|part| halves(m, x)[part]))), "Conv Tanh+Mul");
}

#[test]
fn a_tail_reaches_its_product_through_a_reshape() {
    let product = |m: &Model| m.reshape(m.op(MatMul, [m.input(&[6, 3]), m.weight(&[3, 4])]), &[2, 3, 4]);
    check(&[
        ("a residual", &|m| m.op(Relu, [m.op(Add, [m.input(&[2, 3, 4]), product(m)])]), "Linear+Add+Relu"),
        ("a bias", &|m| m.op(Add, [product(m), m.weight(&[1, 1, 4])]), "Linear"),
        ("read twice", &|m| [product(m)].map(|y| m.op(Mul, [y, m.op(Tanh, [y])]))[0], "Linear+Tanh+Mul"),
        ("an operand that needs the new axes", &|m| m.op(Add, [product(m), m.input(&[3, 1])]), "Linear Add"),
    ]);
}

#[test]
fn chains_of_views_collapse() {
    let x = |m: &Model| m.op(Tanh, [m.input(&[2, 3, 4])]);
    let there = |m: &Model| m.transpose(x(m), &[1, 2, 0]);
    let folded = |m: &Model| m.reshape(m.transpose(m.reshape(x(m), &[6, 4]), &[1, 0]), &[4, 2, 3]);
    check(&[
        ("there and back", &|m| m.op(Relu, [m.transpose(there(m), &[2, 0, 1])]), "Tanh+Relu"),
        ("through reshapes", &|m| m.op(Relu, [m.transpose(folded(m), &[1, 2, 0])]), "Tanh+Relu"),
        ("further on", &|m| m.op(Relu, [m.transpose(there(m), &[1, 2, 0])]), "Tanh Relu"),
    ]);
}
