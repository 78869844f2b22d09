//! Backward passes fuse as forward ones do.

use opweave_ops::prelude::*;

use super::{Model, labels};

#[test]
fn a_norm_and_the_gradients_of_its_input_and_weight_are_one_step() {
    for shape in [[3, 1, 5], [6, 50, 130]] {
        let mut m = Model::default();
        let (x, w) = (m.random(&shape), m.random(&shape[2..]));
        let y = m.output(|| Expr::from(x) / (Expr::from(x).abs().max(-1) + 1e-6) * Expr::from(w));
        m.differentiate(y, &[x, w]);
        m.check_one_step(1e-5);
    }
}

#[test]
fn the_gradient_of_a_recognised_norm_joins_its_neighbours() {
    let mut m = Model::default();
    let (x, residual, w) = (m.random(&[5, 30, 70]), m.random(&[5, 30, 70]), m.random(&[70]));
    let y = m.output(|| {
        let h = Expr::from(x).tanh() + Expr::from(residual);
        h * ((h * h).mean(-1) + 1e-6).rsqrt() * (1.0_f64 + Expr::from(w))
    });
    m.differentiate(y, &[x, w]);
    assert!(m.steps()[0].contains("RowNormBackward"), "{}", m.plan());
    m.check_one_step(1e-5);
}

#[test]
fn the_gradient_of_a_sum_is_not_written_out_for_a_norm() {
    let mut m = Model::default();
    let (x, w) = (m.random(&[1000, 300]), m.random(&[300]));
    let y = m.output(|| RmsNormalization::default().of(Expr::from(x), Expr::from(w)));
    let dx = m.graph.gradients(y, &[x]).unwrap()[0];
    m.graph.add_output(dx).unwrap();
    let memory = m.plan().memory();
    assert!(memory.activation_bytes + memory.weight_bytes < 1000 * 300, "{}", m.plan());
    m.check(1e-5);
}

#[test]
fn a_loss_and_its_gradient_are_one_step() {
    for classes in [11, 9000] {
        let mut m = Model::default();
        let x = m.random(&[6, classes]);
        let label = m.feed::<i64>(labels(&[6], classes));
        let y = m.output(|| {
            let surprise = -Expr::from(x).log_softmax(-1);
            0.9 * surprise.pick(-1, Expr::from(label)) + 0.1 * surprise.mean(-1)
        });
        m.differentiate(y, &[x]);
        m.check_one_step(1e-5);
    }
}

#[test]
fn what_is_cheap_is_computed_again_and_not_kept() {
    const SHAPE: [usize; 2] = [128, 64];
    let arena = |layers: usize| {
        let mut m = Model::default();
        let (x, w) = (m.random(&SHAPE), m.random(&[64, 64]));
        let y = m.output(|| {
            let mut h = Expr::from(x);
            for _ in 0..layers {
                let centred = h - h.mean(-1);
                h = (centred * centred.abs() / centred.abs().max(-1) * centred).matmul(w.into()) / 8.0;
            }
            h
        });
        m.differentiate(y, &[x]);
        m.check(1e-4);
        m.plan().memory().activation_bytes
    };
    // The gradients read five values of each layer, which all follow from one.
    let per_layer = (arena(6) - arena(2)) / 4;
    assert!(per_layer < SHAPE[0] * SHAPE[1] * 4 * 3 / 2, "{per_layer} bytes a layer");
}
