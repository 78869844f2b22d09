//! Samples a second with two replicas on two threads, over one on one: `replica_speed [ROUNDS [FOLDER]]`.
//!
//! Each replica has the same batch. The folder is one that `benchmarks/training.py` wrote; without it the model is a
//! stack of dense layers.

use std::path::Path;
use std::time::Instant;

use opweave::format::{onnx, read_npz};
use opweave::prelude::*;
use opweave::{Options, error};
use opweave_ops::{Concat, Optimizer, Trainer, Training};
use opweave_tests::network::Network;

const DENSE: Network = Network { widths: &[1024; 7], batch: 512 };

type Inputs = Vec<(String, Tensor)>;

fn start(folder: Option<&Path>, replicas: usize, training: Training) -> Result<(Trainer, Inputs)> {
    let training = training.session(Options::default().threads(replicas).replicas(replicas));
    let Some(folder) = folder else {
        let (x, y) = DENSE.data(DENSE.batch * replicas, 0);
        return Ok((DENSE.start(training)?, vec![("x".to_owned(), x), ("y".to_owned(), y)]));
    };
    let (model, names) = (onnx::load(folder.join("model.onnx"))?, read_npz(folder.join("gradients.npz"))?);
    let (loss, training) =
        (model.resolve("loss")?, training.weights(move |name| names.iter().any(|(held, _)| held == name)));
    let repeated = |(name, one)| Ok((name, opweave::eval(Concat { axis: 0 }, vec![one; replicas])?));
    let inputs = read_npz(folder.join("inputs.npz"))?.into_iter().map(repeated).collect::<Result<_>>()?;
    Ok((training.start(model, loss)?, inputs))
}

fn seconds((trainer, inputs): &mut (Trainer, Inputs)) -> Result<f64> {
    let begun = Instant::now();
    let loss = trainer.step(inputs.iter().map(|(name, tensor)| (&**name, tensor)))?;
    ensure!(loss.is_finite(), "the loss is {loss}");
    Ok(begun.elapsed().as_secs_f64())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let rounds = arguments
        .next()
        .map_or(Ok(15), |text| text.parse().map_err(|_| error!("`{text}` is not a number")))?;
    let (folder, adam) = (arguments.next(), || Training::new(Optimizer::adam(1e-4)));
    let folder = folder.as_deref().map(Path::new);
    let mut trainers =
        [start(folder, 1, adam())?, start(folder, 2, adam())?, start(folder, 2, adam().shard())?];
    let mut times = [const { Vec::new() }; 3];
    // The first round compiles.
    for round in 0..=usize::max(rounds, 1) {
        for (trainer, times) in trainers.iter_mut().zip(&mut times) {
            times.extend(Some(seconds(trainer)?).filter(|_| round > 0));
        }
    }
    println!("one replica: {:.1} ms a step", 1e3 * median(times[0].clone()));
    for (name, own) in [("two replicas", &times[1]), ("two, sharded", &times[2])] {
        let ratios = times[0].iter().zip(own).map(|(one, two)| 2.0 * one / two);
        println!("{name}: {:.2} times the samples a second", median(ratios.collect()));
    }
    Ok(())
}
