//! Trains a small network, whose activation is a custom op, to tell two spirals apart.

use opweave::kernel::Rng;
use opweave::prelude::*;
use opweave_ops::{Add, Hyper, LossReduction, MatMul, Optimizer, SoftmaxCrossEntropyLoss, Training};

// ANCHOR: op
/// A smooth ramp, whose gradient is derived from this body.
#[op(domain = "com.example", elementwise, grad = auto)]
fn squareplus<T: Real>(x: T) -> T {
    (x + (x * x + T::ONE).sqrt()) * T::of(0.5)
}
// ANCHOR_END: op

const BATCH: usize = 64;
const HIDDEN: usize = 24;
const STEPS: usize = 100;

// ANCHOR: layer
fn dense(g: &mut Graph, x: Value<f32>, name: &str, width: usize, rng: &mut Rng) -> Result<Value<f32>> {
    let inputs = g.shape(x)?[1];
    let draw = |_| (rng.normal() * (2.0 / inputs as f64).sqrt()) as f32;
    let weights = Tensor::new([inputs, width], Vec::from_iter((0..inputs * width).map(draw)))?;
    let w = g.variable(&format!("{name}.weight"), weights)?;
    let b = g.variable(&format!("{name}.bias"), Tensor::vector(vec![0.0_f32; width]))?;
    let product = MatMul.apply(g, x, w)?;
    Add.apply(g, product, b)
}
// ANCHOR_END: layer

/// Points, and the spiral that each is on.
fn spirals(rng: &mut Rng) -> Result<(Tensor, Tensor)> {
    let labels: Vec<_> = (0..BATCH as i64).map(|index| index % 2).collect();
    let point = |&label: &i64| {
        let angle = 0.5 + 5.0 * rng.uniform();
        let radius = if label == 0 { angle } else { -angle };
        [angle.cos(), angle.sin()].map(|unit| (radius * unit) as f32)
    };
    Ok((Tensor::new([BATCH, 2], Vec::from_iter(labels.iter().flat_map(point)))?, Tensor::vector(labels)))
}

fn main() -> Result<()> {
    let rng = &mut Rng::new(0, 0);
    // ANCHOR: graph
    let mut g = Graph::new();
    let (mut x, labels) = (g.input::<f32>("points", [BATCH, 2])?, g.input::<i64>("labels", [BATCH])?);
    for name in ["first", "second"] {
        x = dense(&mut g, x, name, HIDDEN, rng)?;
        x = Squareplus.apply(&mut g, x)?;
    }
    let scores = dense(&mut g, x, "scores", 2, rng)?;
    let cross_entropy = SoftmaxCrossEntropyLoss { ignore_index: None, reduction: LossReduction::Mean };
    let (loss, _) = cross_entropy.apply(&mut g, scores, labels, None)?;
    // ANCHOR_END: graph

    // ANCHOR: train
    let mut trainer = Training::new(Optimizer::adam(0.02)).clip_norm(1.0).start(g, loss)?;
    let mut loss = f64::NAN;
    for step in 1..=STEPS {
        let (points, labels) = spirals(rng)?;
        loss = trainer.step([("points", &points), ("labels", &labels)])?;
        if step % 10 == 0 {
            println!("step {step:>3} of {STEPS}: loss {loss:.4} {}", "#".repeat((loss * 60.0) as usize));
            trainer.set(Hyper::LearningRate, 0.9 * trainer.get(Hyper::LearningRate)?)?;
        }
    }
    // ANCHOR_END: train
    ensure!(loss < 0.1, "the network has not learnt the spirals");
    Ok(())
}
