//! The standard patterns for activations, norms, products and attention.

use std::f32::consts::{FRAC_1_SQRT_2, SQRT_2};

use opweave::Options;
use opweave::prelude::*;
use opweave_ops::{
    Add, Cast, Div, Dropout, Erf, Exp, Expand, Identity, IsNan, MatMul, Mul, Pow, Reciprocal, ReduceMean,
    Relu, Sigmoid, Softmax, Sqrt, Sub, Tanh, Where,
};

use super::{Model, check, steps};

fn times(m: &Model, x: Value, factor: f32) -> Value {
    m.op(Mul, [x, m.number(factor)])
}

fn plus(m: &Model, x: Value, term: f32) -> Value {
    m.op(Add, [m.number(term), x])
}

#[test]
fn activations() {
    let erf = |m: &Model, x| plus(m, m.op(Erf, [x]), 1.0);
    let tanh = |m: &Model, x| plus(m, m.op(Tanh, [x]), 1.0);
    let cubic =
        |m: &Model, x, c| times(m, m.op(Add, [x, times(m, m.op(Pow, [x, m.number(3.0)]), c)]), 0.797_884_6);
    let with = |build: &dyn Fn(&Model, Value) -> Value| Model::of(|m| build(m, m.input(&[2, 5]))).steps();
    assert_eq!(with(&|m, x| times(m, m.op(Mul, [x, erf(m, m.op(Div, [x, m.number(SQRT_2)]))]), 0.5)), "Gelu");
    assert_eq!(with(&|m, x| m.op(Mul, [x, times(m, erf(m, times(m, x, FRAC_1_SQRT_2)), 0.5)])), "Gelu");
    assert_eq!(with(&|m, x| m.op(Mul, [times(m, x, 0.5), tanh(m, cubic(m, x, 0.044715))])), "Gelu");
    assert!(with(&|m, x| m.op(Mul, [times(m, x, 0.5), tanh(m, cubic(m, x, 0.045))])).contains("Tanh"));
    let factored = |m: &Model, x| {
        m.op(Mul, [times(m, x, 0.797_884_6), plus(m, m.op(Mul, [times(m, x, 0.044715), x]), 1.0)])
    };
    assert_eq!(with(&|m, x| m.op(Mul, [times(m, x, 0.5), tanh(m, factored(m, x))])), "Gelu");
    assert_eq!(with(&|m, x| m.op(Mul, [m.op(Sigmoid, [x]), x])), "Swish");
    assert_eq!(with(&|m, x| m.op(Mul, [x, m.op(Sigmoid, [times(m, x, 1.702)])])), "Swish");
}

#[test]
fn identities() {
    let x = |m: &Model| m.op(Exp, [m.input(&[3])]);
    let cast = |m: &Model, x, to| m.op(Cast::to(to), [x]);
    let choose = |m: &Model, flags: [bool; 3]| m.op(Where, [m.constant(flags), x(m), m.input(&[3])]);
    check(&[
        ("times one", &|m| m.op(Div, [times(m, x(m), 1.0), m.number(1.0)]), "Exp"),
        ("minus zero", &|m| m.op(Sub, [plus(m, x(m), -0.0), m.number(0.0)]), "Exp"),
        ("plus zero changes a negative zero", &|m| plus(m, x(m), 0.0), "Exp+Add"),
        (
            "no-ops",
            &|m| m.op(Relu, [m.op(Identity, [m.op(Dropout::default(), [cast(m, x(m), DataType::F32)])])]),
            "Exp+Relu",
        ),
        ("there and back", &|m| cast(m, cast(m, x(m), DataType::F64), DataType::F32), "Exp"),
        (
            "a cast that rounds",
            &|m| cast(m, cast(m, x(m), DataType::F16), DataType::F32),
            "Exp+Convert+Convert",
        ),
        ("a decided choice", &|m| choose(m, [true; 3]), "Exp"),
        ("an open one", &|m| choose(m, [true, false, true]), "Exp+Where"),
    ]);
}

#[test]
fn norms() {
    let mean = |m: &Model, x, axis| m.op(ReduceMean::default(), [x, m.ints(&[axis])]);
    let root = |m: &Model, x, axis| m.op(Sqrt, [plus(m, mean(m, m.op(Pow, [x, m.number(2.0)]), axis), 1e-3)]);
    let layer = |m: &Model, axis, scale: &[usize]| {
        let x = m.input(&[2, 4, 4]);
        let centred = || m.op(Sub, [x, mean(m, x, axis)]);
        let y = m.op(Div, [centred(), root(m, centred(), axis)]);
        m.op(Add, [m.op(Mul, [y, m.weight(scale)]), m.weight(&[4])])
    };
    let rms = |m: &Model| {
        [m.input(&[3, 4])]
            .map(|x| m.op(Mul, [m.weight(&[4]), m.op(Mul, [x, m.op(Reciprocal, [root(m, x, 1)])])]))[0]
    };
    check(&[
        ("layer", &|m| layer(m, 2, &[4]), "RowNorm"),
        ("a scale for each row", &|m| layer(m, 2, &[4, 1]), "RowNorm+Mul+Add"),
        ("RMS", &rms, "RowNorm"),
    ]);
    assert!(!Model::of(|m| layer(m, 1, &[4])).steps().contains("RowNorm"));
}

#[test]
fn products_take_in_factors_and_shifts() {
    let product = |m: &Model| m.op(MatMul, [m.input(&[4, 3]), m.weight(&[3, 4])]);
    let biased = |m: &Model| m.op(Add, [m.weight(&[4]), product(m)]);
    let scaled = |m: &Model| m.op(Sub, [m.op(Mul, [biased(m), m.weight(&[1, 4])]), m.weight(&[4])]);
    check(&[
        ("a bias and a divisor", &|m| m.op(Div, [biased(m), m.number(3.0)]), "Linear"),
        ("a factor for each column", &scaled, "Linear"),
        (
            "a factor before the product may be what keeps it in range",
            &|m| m.op(MatMul, [times(m, m.input(&[2, 3]), 2.0), times(m, m.input(&[3, 2]), 3.0)]),
            "Mul Mul Linear",
        ),
        ("a shift for each row", &|m| m.op(Add, [product(m), m.weight(&[4, 1])]), "Linear+Add"),
        ("a shift that adds an axis", &|m| m.op(Add, [product(m), m.weight(&[1, 1, 4])]), "Linear Add"),
        ("an infinite factor", &|m| times(m, product(m), f32::INFINITY), "Linear"),
        ("a divisor with no reciprocal", &|m| m.op(Div, [product(m), m.number(1e-40)]), "Linear+Div"),
        ("a second factor", &|m| times(m, scaled(m), 2.0), "Linear+Mul"),
    ]);
    assert_eq!(steps(&Model::of(scaled).checked(Options::default().memory(1 << 20))), "Linear");
}

#[test]
fn small_projections_are_merged_unless_memory_is_limited() {
    let projections = |width: usize| {
        Model::of(|m| {
            let x = m.input(&[2, width]);
            let [q, k, v] = [(); 3].map(|()| m.op(MatMul, [x, m.weight(&[width, width])]));
            let [q, k, v] = [m.op(Add, [q, m.weight(&[width])]), k, v]
                .map(|y| m.transpose(m.reshape(y, &[2, 2, width / 2]), &[1, 0, 2]));
            attend(m, [q, k, v], &|scores| scores, false)
        })
    };
    assert_eq!(projections(8).steps().matches("Linear").count(), 1);
    assert_eq!(projections(260).steps().matches("Linear").count(), 3);
    assert_eq!(
        steps(&projections(8).checked(Options::default().memory(1 << 20))).matches("Linear").count(),
        3
    );
}

/// Attention, with its heads then moved after its length.
fn attend(m: &Model, [q, k, v]: [Value; 3], adjust: &dyn Fn(Value) -> Value, guarded: bool) -> Value {
    let rank = m.graph.borrow().info(k).unwrap().rank();
    let swapped = |first: usize| {
        let mut order: Vec<_> = (0..rank as i64).collect();
        order.swap(first, first + 1);
        order
    };
    let scores = adjust(m.op(MatMul, [q, m.transpose(k, &swapped(rank - 2))]));
    let weights = m.op(Softmax::default(), [scores]);
    let weights =
        if guarded { m.op(Where, [m.op(IsNan, [weights]), m.number(0.0), weights]) } else { weights };
    m.transpose(m.op(MatMul, [weights, v]), &swapped(rank - 3))
}

#[test]
fn attention() {
    const FUSED: &str = "ScaledDotProduct";
    // A mask that is an input is looked at in each run.
    const MASKED: &str = "BlockKinds ScaledDotProduct";
    let qkv = |m: &Model| [[2, 4, 3, 2], [2, 4, 5, 2], [2, 4, 5, 6]].map(|shape| m.input(&shape));
    let hidden_row = |m: &Model| m.constant([[0.0], [f32::NEG_INFINITY], [0.0]]);
    let flags = |m: &Model| m.constant([true, false, true, true, false]);
    let repeat = |m: &Model, before: [usize; 5], after: [usize; 5]| {
        m.reshape(m.op(Expand, [m.input(&before), m.ints(&after)]), &[2, 4, 5, 2])
    };
    let repeated = |m: &Model, before| {
        [m.input(&[2, 4, 3, 2]), repeat(m, before, [2, 2, 2, 5, 2]), repeat(m, before, [2, 2, 2, 5, 2])]
    };
    check(&[
        (
            "scaled after",
            &|m| {
                attend(
                    m,
                    qkv(m),
                    &|s| m.op(Add, [m.op(Div, [s, m.number(3.0)]), m.input(&[2, 1, 1, 5])]),
                    false,
                )
            },
            MASKED,
        ),
        (
            "scaled before",
            &|m| attend(m, [qkv(m)].map(|[q, k, v]| [times(m, q, 0.3), k, v])[0], &|s| s, false),
            FUSED,
        ),
        ("a guard", &|m| attend(m, qkv(m), &|s| m.op(Add, [s, hidden_row(m)]), true), FUSED),
        ("none", &|m| attend(m, qkv(m), &|s| m.op(Add, [s, hidden_row(m)]), false), FUSED),
        (
            "two masks",
            &|m| {
                attend(
                    m,
                    qkv(m),
                    &|s| m.op(Add, [m.op(Add, [s, m.weight(&[4, 3, 5])]), m.weight(&[5])]),
                    false,
                )
            },
            FUSED,
        ),
        (
            "kept scores",
            &|m| attend(m, qkv(m), &|s| m.op(Where, [flags(m), s, m.number(f32::MIN)]), false),
            FUSED,
        ),
        (
            "hidden scores",
            &|m| attend(m, qkv(m), &|s| m.op(Where, [flags(m), m.number(f32::NEG_INFINITY), s]), false),
            FUSED,
        ),
        (
            "any fill, between two addends",
            &|m| {
                let adjust = |s| {
                    let biased = m.op(Add, [s, m.input(&[4, 3, 5])]);
                    m.op(Add, [m.op(Where, [flags(m), biased, m.number(-2.0)]), m.input(&[5])])
                };
                attend(m, qkv(m), &adjust, false)
            },
            MASKED,
        ),
        (
            "no batch",
            &|m| attend(m, [[4, 3, 2], [4, 5, 2], [4, 5, 6]].map(|shape| m.input(&shape)), &|s| s, false),
            FUSED,
        ),
        (
            "broadcast keys",
            &|m| {
                attend(
                    m,
                    [[2, 4, 3, 2], [1, 1, 5, 2], [2, 1, 5, 6]].map(|shape| m.input(&shape)),
                    &|s| s,
                    false,
                )
            },
            FUSED,
        ),
        ("repeated heads", &|m| attend(m, repeated(m, [2, 2, 1, 5, 2]), &|s| s, false), FUSED),
    ]);
    assert_ne!(
        Model::of(|m| attend(m, repeated(m, [2, 1, 2, 5, 2]), &|s| s, false)).steps(),
        FUSED,
        "tiled heads are copied"
    );

    type Edit<'a> = &'a dyn Fn(&Model, Value) -> Value;
    let centred = |m: &Model, s| m.op(Sub, [s, m.op(ReduceMean::default(), [s, m.ints(&[2])])]);
    let shown = |m: &Model, s| {
        m.output(s);
        s
    };
    let misses: [Edit<'_>; 2] = [&centred, &shown];
    for adjust in misses {
        assert!(!Model::of(|m| attend(m, qkv(m), &|s| adjust(m, s), false)).steps().contains(FUSED));
    }
}

#[test]
fn probabilities_come_from_one_softmax() {
    let logarithms = |m: &Model| m.op(opweave_ops::LogSoftmax { axis: 0 }, [m.input(&[5, 3])]);
    assert_eq!(Model::of(|m| m.op(Exp, [logarithms(m)])).steps(), "Copy Softmax");
}
