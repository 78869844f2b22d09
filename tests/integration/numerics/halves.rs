//! Norms, softmax and attention compute in `f32` for 16-bit floats, however they are written.

use opweave::Opt;
use opweave::prelude::*;
use opweave_ops::{
    Add, Attention, Cast, Div, Exp, Expand, IsNan, LayerNormalization, Log, MatMul, Mul, Pow, Reciprocal,
    ReduceL2, ReduceMax, ReduceMean, ReduceSum, RmsNormalization, Softmax, Sqrt, Sub, Where,
};

use super::{Model, assert_near, check, results, steps, tensor};

/// Builds in one float type.
struct Typed<'a> {
    m: &'a Model,
    dtype: DataType,
}

impl Typed<'_> {
    fn tensor(&self, shape: &[usize], values: &[f32]) -> Tensor {
        match self.dtype {
            DataType::F16 => {
                Tensor::new(shape, Vec::from_iter(values.iter().copied().map(f16::from_f32))).unwrap()
            }
            DataType::BF16 => {
                Tensor::new(shape, Vec::from_iter(values.iter().copied().map(bf16::from_f32))).unwrap()
            }
            _ => tensor(shape, values),
        }
    }

    fn feed(&self, shape: &[usize], values: &[f32]) -> Value {
        self.m.feed(self.tensor(shape, values))
    }

    fn number(&self, value: f32) -> Value {
        self.m.constant(self.tensor(&[], &[value]))
    }

    fn unary(&self, op: impl Into<Operator>, x: Value) -> Value {
        self.m.op(op, [x])
    }

    fn binary(&self, op: impl Into<Operator>, a: Value, b: Value) -> Value {
        self.m.op(op, [a, b])
    }

    fn rows(&self, op: impl Into<Operator>, x: Value) -> Value {
        self.m.op(op, [x, self.m.constant([-1_i64])])
    }

    fn mean(&self, x: Value) -> Value {
        self.rows(ReduceMean::default(), x)
    }

    fn square(&self, x: Value) -> Value {
        self.binary(Mul, x, x)
    }

    fn root(&self, variance: Value) -> Value {
        self.unary(Sqrt, self.binary(Add, variance, self.number(1e-4)))
    }

    /// An op between casts, as a converter leaves one that it keeps in `f32`.
    fn in_f32(&self, x: Value, op: impl Fn(Value) -> Value) -> Value {
        self.unary(Cast::to(self.dtype), op(self.unary(Cast::to(DataType::F32), x)))
    }
}

/// Why, the graph, and a step that its plan must have.
type Case<'a> = (&'a str, &'a dyn Fn(&Typed<'_>) -> Value, &'a str);

/// Each result must be what `f32` gives, to within one rounding.
#[track_caller]
fn check_against_f32(cases: &[Case<'_>]) {
    for &(why, build, step) in cases {
        let model = |dtype| Model::of(|m| build(&Typed { m, dtype }));
        let want = results(&model(DataType::F32), Opt::None);
        assert!(want.iter().all(|want| want.is_finite()), "{why}: {want:?}");
        for (dtype, tolerance) in [(DataType::F16, 5e-4), (DataType::BF16, 4e-3)] {
            let model = model(dtype);
            assert_near(&format!("{why} in {dtype}"), &results(&model, Opt::Full), &want, tolerance);
            assert!(steps(&model).contains(step), "{why} in {dtype}: {}", steps(&model));
        }
    }
}

/// Both types hold these exactly, but neither the mean of the first row; and `f16` holds no square.
fn large(t: &Typed<'_>) -> Value {
    t.feed(&[2, 3], &[1024.0, 1032.0, 1048.0, -512.0, 384.0, 768.0])
}

#[test]
fn norms_from_their_parts() {
    let t5 = |t: &Typed<'_>| {
        let x = t.unary(Cast::to(t.dtype), large(t));
        let root = t.root(t.mean(t.binary(Pow, x, t.number(2.0))));
        t.binary(Mul, x, t.binary(Div, t.number(1.0), root))
    };
    let layer = |t: &Typed<'_>| {
        let x = large(t);
        let centred = t.binary(Sub, x, t.mean(x));
        t.binary(Div, centred, t.root(t.mean(t.square(centred))))
    };
    let with_casts = |t: &Typed<'_>| {
        let x = large(t);
        let squares = t.in_f32(x, |x| t.square(x));
        let root = t.root(t.in_f32(squares, |squares| t.mean(squares)));
        t.binary(Mul, x, t.in_f32(root, |root| t.unary(Reciprocal, root)))
    };
    let by_moments = |t: &Typed<'_>| {
        let x = t.feed(&[3], &[-512.0, 384.0, 768.0]);
        let mean = t.mean(x);
        t.binary(Div, t.binary(Sub, x, mean), t.root(t.binary(Sub, t.mean(t.square(x)), t.square(mean))))
    };
    let down_columns = |t: &Typed<'_>| {
        let x = large(t);
        let sums = t.binary(ReduceSum { keepdims: false, ..Default::default() }, t.square(x), t.m.ints(&[0]));
        let lengths = t.unary(Sqrt, t.m.reshape(sums, &[1, 3]));
        t.binary(Div, x, t.binary(Expand, lengths, t.m.ints(&[2, 3])))
    };
    check_against_f32(&[
        ("as T5 writes it", &t5, "RowNorm"),
        ("a layer norm", &layer, "RowNorm"),
        ("with casts between", &with_casts, "RowNorm"),
        ("from two moments", &by_moments, ""),
        ("down columns, through views", &down_columns, ""),
        ("a length alone", &|t| t.unary(Sqrt, t.rows(ReduceSum::default(), t.square(large(t)))), ""),
    ]);
}

#[test]
fn softmax_from_its_parts() {
    let x = |t: &Typed<'_>| t.feed(&[3], &[12.0, 13.5, 11.0]);
    let total = |t: &Typed<'_>, powers| t.rows(ReduceSum::default(), powers);
    let unshifted = |t: &Typed<'_>| {
        let powers = t.unary(Exp, x(t));
        t.binary(Div, powers, total(t, powers))
    };
    let logarithm = |t: &Typed<'_>| {
        let x = t.feed(&[3], &[0.0625, 8.5, 2.0]);
        let below = t.binary(Sub, x, t.rows(ReduceMax::default(), x));
        t.binary(Sub, below, t.unary(Log, total(t, t.unary(Exp, below))))
    };
    check_against_f32(&[("unshifted", &unshifted, ""), ("its logarithm", &logarithm, "")]);
}

/// The products are beyond `f16`, and differ by less than `bf16` can tell.
fn queries_keys_and_values(t: &Typed<'_>) -> [Value; 3] {
    [[512.0, 1.0, 512.0, 2.0], [512.0, 1.0, 512.0, 5.0], [5.0, 1.0, 7.0, 3.0]]
        .map(|x| t.feed(&[1, 1, 2, 2], &x))
}

#[test]
fn attention_from_its_parts() {
    let attend = |t: &Typed<'_>, weigh: &dyn Fn(Value) -> Value| {
        let [q, k, v] = queries_keys_and_values(t);
        let scores = t.binary(MatMul, q, t.m.transpose(k, &[0, 1, 3, 2]));
        t.binary(MatMul, weigh(t.binary(Div, scores, t.number(4.0))), v)
    };
    let softmax = |t: &Typed<'_>, scores| t.unary(Softmax::default(), scores);
    let masked = |t: &Typed<'_>| {
        attend(t, &|scores| {
            let keep = t.m.feed([[true, true], [true, false]]);
            let scores = t.m.op(Where, [keep, scores, t.number(f32::NEG_INFINITY)]);
            let weights = softmax(t, t.binary(Add, scores, t.feed(&[2], &[0.0, 0.5])));
            t.m.op(Where, [t.unary(IsNan, weights), t.number(0.0), weights])
        })
    };
    check_against_f32(&[
        ("plain", &|t| attend(t, &|scores| softmax(t, scores)), "ScaledDotProduct"),
        ("with casts", &|t| attend(t, &|scores| t.in_f32(scores, |s| softmax(t, s))), "ScaledDotProduct"),
        ("masked and guarded", &masked, "ScaledDotProduct"),
    ]);
}

#[test]
fn single_ops() {
    check_against_f32(&[
        ("LayerNormalization", &|t| t.binary(LayerNormalization::default(), large(t), t.number(1.0)), ""),
        ("RMSNormalization", &|t| t.binary(RmsNormalization::default(), large(t), t.number(1.0)), ""),
        ("ReduceL2", &|t| t.rows(ReduceL2::default(), large(t)), ""),
        ("Softmax", &|t| t.unary(Softmax::default(), t.feed(&[3], &[12.0, 13.5, 11.0])), ""),
        (
            "Attention",
            &|t| t.m.op(Attention { scale: Some(0.25), ..Default::default() }, queries_keys_and_values(t)),
            "",
        ),
    ]);
}

#[test]
fn anything_else_rounds_after_each_op() {
    let rounded = |t: &Typed<'_>, x| t.binary(Sub, t.binary(Add, x, t.number(1536.0)), t.number(1536.0));
    let x = |t: &Typed<'_>| t.feed(&[1, 1], &[1.25]);
    let cases: [Case<'_>; 4] = [
        ("an input", &|t| rounded(t, x(t)), ""),
        ("a sum", &|t| rounded(t, t.rows(ReduceSum::default(), x(t))), ""),
        ("a product", &|t| rounded(t, t.binary(MatMul, x(t), t.feed(&[1, 1], &[1.0]))), ""),
        ("a square", &|t| rounded(t, t.square(t.feed(&[1], &[1.125]))), ""),
    ];
    for (why, build, _) in cases {
        check(why, &[1.0], 0.0, |m| build(&Typed { m, dtype: DataType::F16 }));
    }
}
