//! Training: optimizers, micro-batches, recomputation, checkpoints, interruptions and roles.

mod checkpoints;
mod interruptions;
mod memory;
mod probes;
mod released;
mod roles;
mod state;
mod steps;
mod stopped_runs;

use opweave::ir::Recompute;
use opweave::kernel::Rng;
use opweave::prelude::*;
use opweave_ops::{Add, Dropout, MatMul, Mul, ReduceMean, Tanh, Trainer, Training};

const WIDTH: usize = 8;

fn random(shape: &[usize], seed: u64) -> Tensor {
    let rng = &mut Rng::new(seed, 0);
    let elements: Vec<_> = (0..shape.iter().product::<usize>()).map(|_| rng.uniform() as f32 - 0.5).collect();
    Tensor::new(shape, elements).unwrap()
}

fn mean_square(g: &mut Graph, x: Value) -> Result<Value> {
    let square = Mul.apply(g, x, x)?;
    Ok(g.apply(ReduceMean::default(), &[Some(square)], 1)?[0])
}

/// Layers of `tanh(x w + b)`, whose loss is the mean square of the last.
#[derive(Clone, Copy)]
struct Net {
    batch: usize,
    layers: usize,
    drops: bool,
    recompute: Recompute,
}

const NET: Net = Net { batch: 4, layers: 2, drops: false, recompute: Recompute::Checkpoint };

impl Net {
    fn build(self) -> Result<(Graph, Value)> {
        let mut g = Graph::new();
        let mut x = g.input::<f32>("x", [self.batch, WIDTH])?.erase();
        for layer in 0..self.layers {
            let w = g.variable(&format!("w{layer}"), random(&[WIDTH, WIDTH], layer as u64))?;
            let b = g.variable(&format!("b{layer}"), random(&[WIDTH], 100 + layer as u64))?;
            x = MatMul.apply(&mut g, x, w)?;
            // ANCHOR: marks
            x = g.with_settings(
                |settings| settings.recompute = self.recompute,
                |g| {
                    let (y, drops) = (Add.apply(g, x, b)?, g.scalar(self.drops).erase());
                    let y = Tanh.apply(g, y)?;
                    g.apply(Dropout { seed: None }, &[Some(y), None, Some(drops)], 1)
                        .map(|outputs| outputs[0])
                },
            )?;
            // ANCHOR_END: marks
        }
        let loss = mean_square(&mut g, x)?;
        g.output("loss", loss)?;
        Ok((g, loss))
    }

    fn start(self, training: Training) -> Result<Trainer> {
        self.build().and_then(|(g, loss)| training.start(g, loss))
    }
}

/// The losses of some steps, each on the batch that its number decides.
fn train(trainer: &mut Trainer, batch: usize, steps: usize) -> Result<Vec<f64>> {
    let step = |_| trainer.step([("x", &random(&[batch, WIDTH], 1000 + u64::from(trainer.steps()?)))]);
    (0..steps).map(step).collect()
}

fn read(trainer: &Trainer, name: &str) -> Vec<f64> {
    trainer.session().read_variable(name).unwrap().to_f64s().unwrap()
}

/// The bytes of every variable.
fn state(trainer: &Trainer) -> Vec<Vec<u8>> {
    let session = trainer.session();
    session.variables().iter().map(|name| session.read_variable(name).unwrap().bytes().to_vec()).collect()
}

#[track_caller]
fn assert_close(found: &[f64], wanted: &[f64]) {
    let agree = found.len() == wanted.len() && found.iter().zip(wanted).all(|(a, b)| (a - b).abs() < 1e-5);
    assert!(agree, "found {found:?}, but wanted {wanted:?}");
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let message = result.err().expect("it is refused").to_string();
    assert!(message.contains(words), "{message}");
}
