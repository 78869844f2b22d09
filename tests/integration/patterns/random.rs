//! Random graphs of the ops that patterns move and join: rewriting must end, and change no result.

use fastrand::Rng;
use opweave::prelude::*;
use opweave::{Opt, Options};
use opweave_ops::{
    Add, Concat, Div, Expand, IsNan, MatMul, Mul, ReduceMean, Sigmoid, Slice, Softmax, Split, Sqrt, Sub,
    Tanh, Where,
};

use super::Model;
use super::layouts::conv;

fn grow(m: &Model, rng: &mut Rng, values: &[Value]) -> Value {
    let shape_of = |x| m.graph.borrow().shape(x).unwrap();
    let x = values[values.len() - 1 - rng.usize(..values.len().min(3))];
    let shape = shape_of(x);
    let (rank, axis) = (shape.len(), rng.usize(..shape.len()));
    let mut narrow: Vec<_> = shape.iter().map(|&dim| if rng.bool() { dim } else { 1 }).collect();
    let alike: Vec<_> = values.iter().copied().filter(|&other| shape_of(other) == shape).collect();
    let other = match rng.u8(..8) {
        0 => m.weight(&narrow.split_off(axis)),
        1 => m.input(&narrow),
        2 => m.number([0.5, 1.0][rng.usize(..2)]),
        3 => m.op(Expand, [m.input(&narrow), m.ints(&shape)]),
        _ => alike[rng.usize(..alike.len())],
    };
    let mut order: Vec<_> = (0..rank).collect();
    rng.shuffle(&mut order);
    match rng.u8(..18) {
        0..=3 => m.transpose(x, &order.iter().map(|&axis| axis as i64).collect::<Vec<_>>()),
        4 => m.reshape(x, &order.iter().map(|&axis| shape[axis]).collect::<Vec<_>>()),
        5 | 6 if rank > 2 => conv(m, x, shape[1]),
        7 => m.op(MatMul, [x, m.weight(&[shape[rank - 1]; 2])]),
        8 if shape[axis] < 4 => m.op(Concat { axis: axis as i64 }, [x, alike[0]]),
        9 => {
            m.op(ReduceMean { keepdims: rank < 4 || rng.bool(), ..Default::default() }, [x, m.ints(&[axis])])
        }
        10 if shape[axis] > 1 => m.op(Slice, [x, m.ints(&[1]), m.ints(&[9]), m.ints(&[axis])]),
        11 if shape[axis].is_multiple_of(2) => {
            let split = Split { axis: axis as i64, num_outputs: None };
            let halves = m.graph.borrow_mut().apply(split, &[Some(x)], 2).unwrap();
            if rng.bool() { halves[1] } else { m.op(Sub, [halves[0], halves[1]]) }
        }
        12 => m.op(Softmax::default(), [x]),
        13 => m.op(Mul, [x, m.op(Sigmoid, [x])]),
        14 => m.op(Tanh, [m.op(Mul, [other, x])]),
        15 => m.op(Sub, [x, other]),
        _ => m.op(Add, [other, x]),
    }
}

fn count() -> u64 {
    std::env::var("OPWEAVE_RANDOM_GRAPHS").map_or(150, |count| count.parse().unwrap())
}

#[test]
fn patterns_change_no_result() {
    for seed in 0..count() {
        let mut rng = Rng::with_seed(seed);
        let model = Model::of(|m| {
            let largest = rng.usize(2..4);
            let shape: Vec<_> =
                (0..rng.usize(3..5)).map(|_| largest - usize::from(rng.u8(..4) == 0)).collect();
            let mut values = vec![m.input(&shape)];
            for _ in 0..rng.usize(4..24) {
                values.push(grow(m, &mut rng, &values));
            }
            m.output(values[rng.usize(..values.len())]);
            values[values.len() - 1]
        });
        model.checked(Options::default());
    }
}

/// The huge and the tiny are powers of two, so that their products are exact and no rounding is magnified.
const HUGE: f32 = (1_u128 << 70) as f32;
const EXTREMES: [f32; 9] =
    [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MIN, HUGE, -HUGE, 1.0 / HUGE, 12_582_912.0, 0.0];

fn extreme(rng: &mut Rng) -> f32 {
    EXTREMES[rng.usize(..EXTREMES.len())]
}

/// Ordinary numbers, with up to two extreme ones among them.
fn spiked(m: &Model, rng: &mut Rng, shape: &[usize]) -> Tensor {
    let mut tensor = m.random(shape);
    let values = tensor.data_mut::<f32>().unwrap();
    for _ in 0..rng.usize(..3) {
        values[rng.usize(..values.len())] = extreme(rng);
    }
    tensor
}

/// Up to three steps with constants, which a kernel before or after them may take in.
fn with_constants(m: &Model, rng: &mut Rng, mut x: Value) -> Value {
    let columns = *m.graph.borrow().shape(x).unwrap().last().unwrap();
    for _ in 0..rng.usize(..4) {
        let constant = match rng.u8(..4) {
            0 => m.constant(spiked(m, rng, &[columns])),
            1 => m.number(0.5),
            _ => m.number(extreme(rng)),
        };
        x = match rng.u8(..5) {
            0 => m.op(Add, [x, constant]),
            1 => m.op(Sub, [m.op(Add, [x, constant]), constant]),
            2 => m.op(Div, [x, constant]),
            _ => m.op(Mul, [x, constant]),
        };
    }
    x
}

/// The values are ordinary, since one whose weight is zero may be left out.
fn attention(m: &Model, rng: &mut Rng, q: Value) -> Value {
    let shape = m.graph.borrow().shape(q).unwrap();
    let (queries, depth) = (shape[shape.len() - 2], shape[shape.len() - 1]);
    let keys = [1, 3, 40][rng.usize(..3)];
    let used = rng.usize(..=keys);
    let mut kt = m.feed(spiked(m, rng, &[depth, keys]));
    if rng.bool() {
        kt = m.op(Mul, [kt, m.number([0.5, 1.0 / HUGE][rng.usize(..2)])]);
    }
    let mut scores = m.op(MatMul, [q, kt]);
    let low = [f32::NEG_INFINITY, f32::MIN, -HUGE, -1e4][rng.usize(..4)];
    for _ in 0..rng.usize(..4) {
        scores = match rng.u8(..3) {
            0 => m.op(Add, [scores, m.feed(spiked(m, rng, &[queries, keys]))]),
            1 => m.op(
                Add,
                [scores, m.feed(Vec::from_iter((0..keys).map(|key| if key < used { 0.0 } else { low })))],
            ),
            _ => {
                let keep: Vec<_> =
                    (0..queries * keys).map(|at| at % keys < used && rng.u8(..4) > 0).collect();
                m.op(Where, [m.feed(Tensor::new([queries, keys], keep).unwrap()), scores, m.number(low)])
            }
        };
    }
    let mut weights = m.op(Softmax::default(), [scores]);
    if rng.bool() {
        weights = m.op(Where, [m.op(IsNan, [weights]), m.number(0.0), weights]);
    }
    m.op(MatMul, [weights, m.input(&[keys, depth])])
}

fn rms_norm(m: &Model, x: Value) -> Value {
    let power = m.op(ReduceMean::default(), [m.op(Mul, [x, x]), m.constant([-1_i64])]);
    m.op(Div, [x, m.op(Sqrt, [m.op(Add, [power, m.number(1e-3)])])])
}

#[test]
fn nan_infinities_and_huge_values_change_no_result() {
    for seed in 0..4 * count() {
        let rng = &mut Rng::with_seed(seed);
        let model = Model::of(|m| {
            let shape = [2, rng.usize(1..4), 3];
            let mut values = vec![m.feed(spiked(m, rng, &shape))];
            for _ in 0..rng.usize(1..4) {
                let x = values[values.len() - 1];
                let columns = *m.graph.borrow().shape(x).unwrap().last().unwrap();
                let x = if rng.u8(..3) == 0 { with_constants(m, rng, x) } else { x };
                let y = match rng.u8(..6) {
                    0 | 1 => attention(m, rng, x),
                    2 | 3 => m.op(MatMul, [x, m.constant(spiked(m, rng, &[columns; 2]))]),
                    4 => rms_norm(m, x),
                    _ => grow(m, rng, &values),
                };
                values.push(if rng.bool() { with_constants(m, rng, y) } else { y });
            }
            values[values.len() - 1]
        });
        let (plan, got) = model.compile(Options::default()).unwrap();
        let (_, wanted) = model.compile(Options::default().opt(Opt::None)).unwrap();
        let (got, wanted) = (got[0].to_f64s().unwrap(), wanted[0].to_f64s().unwrap());
        // Each element is judged by its own size, or one huge result would excuse all the others.
        for (&a, &b) in got.iter().zip(&wanted) {
            let is_near = b.is_finite() && (a - b).abs() <= 1e-4 * b.abs().max(1.0);
            assert!(
                a == b || is_near || (a.is_nan() && b.is_nan()),
                "seed {seed}: {a:e} is not {b:e}\n{}{}",
                model.graph.borrow(),
                plan.graph_text()
            );
        }
    }
}
