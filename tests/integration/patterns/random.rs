//! Random graphs of the ops that patterns move and join: rewriting must end, and change no result.

use fastrand::Rng;
use opweave::Options;
use opweave::prelude::*;
use opweave_ops::{Add, Concat, Expand, MatMul, Mul, ReduceMean, Sigmoid, Slice, Softmax, Split, Sub, Tanh};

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

#[test]
fn patterns_change_no_result() {
    let count = std::env::var("OPWEAVE_RANDOM_GRAPHS").map_or(150, |count| count.parse().unwrap());
    for seed in 0..count {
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
