//! The trainings whose files are in this folder.

use opweave::Options;
use opweave::prelude::*;
use opweave_ops::{
    Add, BatchNormalization, Cast, Dropout, MatMul, Mul, Optimizer, ReduceMean, Tanh, Trainer, Training,
};

pub const NAMES: [&str; 4] = ["sgd", "adam", "momentum_f16", "adamw_sharded"];

/// The mean square of `tanh(x w + b)`, with weights of type `dtype`.
fn model(dtype: DataType, is_regularised: bool) -> Result<(Graph, Value)> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [2, 3])?.erase();
    let mut weight = |name, first: Tensor| {
        let variable = g.variable(name, opweave::eval(Cast::to(dtype), [first])?)?;
        g.apply(Cast::to(DataType::F32), &[Some(variable)], 1).map(|outputs| outputs[0])
    };
    let w = weight("w", [[0.5_f32, -0.25, 0.125], [0.75, 1.0, -0.5], [-1.0, 0.25, 0.375]].into())?;
    let b = weight("b", [0.25_f32, -0.5, 0.125].into())?;
    let mut y = MatMul.apply(&mut g, x, w)?;
    if is_regularised {
        let mut inputs = vec![Some(y)];
        for name in ["scale", "bias", "mean", "variance"] {
            inputs.push(Some(g.variable(name, [1.0_f32; 3])?));
        }
        y = g.apply(BatchNormalization { epsilon: 0.5, momentum: 0.5, training_mode: true }, &inputs, 3)?[0];
        let drops = g.scalar(true).erase();
        y = g.apply(Dropout { seed: None }, &[Some(y), None, Some(drops)], 1)?[0];
    }
    let y = Add.apply(&mut g, y, b)?;
    let y = Tanh.apply(&mut g, y)?;
    let square = Mul.apply(&mut g, y, y)?;
    let loss = g.apply(ReduceMean::default(), &[Some(square)], 1)?[0];
    g.output("loss", loss)?;
    Ok((g, loss))
}

pub fn start(name: &str) -> Result<Trainer> {
    let options = Options::default().threads(1);
    let (training, dtype) = match name {
        "sgd" => (Training::new(Optimizer::sgd(0.125)).session(options), DataType::F32),
        "adam" => (Training::new(Optimizer::adam(0.05)).accumulate(2).session(options), DataType::F32),
        "momentum_f16" => {
            let training = Training::new(Optimizer::momentum(0.125, 0.5)).automatic_loss_scale(64.0);
            (training.accumulate(2).session(options), DataType::F16)
        }
        _ => {
            let training = Training::new(Optimizer::adamw(0.05, 0.1)).clip_norm(0.25).shard_from(1);
            (training.accumulate(2).session(options.replicas(2)), DataType::BF16)
        }
    };
    let (g, loss) = model(dtype, name == "adam")?;
    training.start(g, loss)
}

pub fn batch(rows: usize, step: usize) -> Result<Tensor> {
    let element = |index: usize| ((index * 7 + step * 5) % 11) as f32 / 8.0 - 0.625;
    Tensor::new([rows, 3], Vec::from_iter((0..rows * 3).map(element)))
}

/// Trains until `steps` updates have been made.
pub fn train_until(trainer: &mut Trainer, name: &str, steps: u32) -> Result<()> {
    let micro_batches = if name == "sgd" { 1 } else { 2 };
    let rows = 2 * micro_batches * trainer.session().replicas();
    for step in trainer.steps()?..steps {
        trainer.step([("x", &batch(rows, step as usize)?)])?;
    }
    Ok(())
}
