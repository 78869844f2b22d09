//! A small network to train, and its data.

use std::ops::Range;

use opweave::prelude::*;
use opweave_ops::{Add, MatMul, Mul, ReduceMean, Sub, Tanh, Trainer, Training};

/// Widths that give no weight a size that two divides.
pub const UNEVEN: &[usize] = &[5, 7, 9, 3];

/// Layers of `tanh(x w + b)`, whose loss is the mean square of their distance from `y`.
#[derive(Clone, Copy)]
pub struct Network {
    /// That of the input, then that of each layer.
    pub widths: &'static [usize],
    /// The samples that the graph takes.
    pub batch: usize,
}

impl Network {
    /// The graph and its loss.
    pub fn build(self) -> Result<(Graph, Value)> {
        let mut g = Graph::new();
        let mut x = g.input::<f32>("x", [self.batch, self.widths[0]])?.erase();
        for (layer, &[from, to]) in self.widths.array_windows().enumerate() {
            let w = g.variable(&format!("w{layer}"), random(0..from, to, layer as u64))?;
            let b = g.variable(&format!("b{layer}"), random(0..1, to, 100 + layer as u64).reshaped([to])?)?;
            x = MatMul.apply(&mut g, x, w)?;
            x = Add.apply(&mut g, x, b)?;
            x = Tanh.apply(&mut g, x)?;
        }
        let y = g.input::<f32>("y", g.shape(x)?)?.erase();
        let error = Sub.apply(&mut g, x, y)?;
        let square = Mul.apply(&mut g, error, error)?;
        let loss = g.apply(ReduceMean::default(), &[Some(square)], 1)?[0];
        g.output("loss", loss)?;
        Ok((g, loss))
    }

    /// Starts to train it.
    pub fn start(self, training: Training) -> Result<Trainer> {
        self.build().and_then(|(g, loss)| training.start(g, loss))
    }

    /// The inputs and targets of a step.
    pub fn data(self, samples: usize, step: u32) -> (Tensor, Tensor) {
        self.part(0..samples, step)
    }

    fn part(self, samples: Range<usize>, step: u32) -> (Tensor, Tensor) {
        let (seed, last) = (1000 + 2 * u64::from(step), self.widths[self.widths.len() - 1]);
        (random(samples.clone(), self.widths[0], seed), random(samples, last, seed + 1))
    }

    /// The losses of some steps, each on these samples of the batch that its number decides.
    pub fn train(self, trainer: &mut Trainer, samples: Range<usize>, steps: usize) -> Result<Vec<f64>> {
        let step = |_| {
            let (x, y) = self.part(samples.clone(), trainer.steps()?);
            trainer.step([("x", &x), ("y", &y)])
        };
        (0..steps).map(step).collect()
    }
}

/// Some rows of an endless random matrix.
fn random(rows: Range<usize>, width: usize, seed: u64) -> Tensor {
    let row = |row: usize| {
        let mut rng = Rng::new(seed, row as u64);
        (0..width).map(move |_| rng.uniform() as f32 - 0.5)
    };
    Tensor::new([rows.len(), width], Vec::from_iter(rows.flat_map(row))).expect("the sizes agree")
}

/// The largest difference between two trainers in any element of a weight.
pub fn difference(one: &Trainer, other: &Trainer) -> Result<f64> {
    let mut largest = 0.0_f64;
    for name in one.graph().values().filter(|value| value.is_weight()).filter_map(|value| value.name()) {
        let (ours, theirs) = (one.session().read_variable(name)?, other.session().read_variable(name)?);
        ensure!(ours.info() == theirs.info(), "`{name}` is {:?} and {:?}", ours.info(), theirs.info());
        let distances = ours.to_f64s()?.into_iter().zip(theirs.to_f64s()?).map(|(a, b)| (a - b).abs());
        largest = distances.fold(largest, Arith::maximum);
    }
    Ok(largest)
}
