//! Runs training steps.

use std::collections::HashMap;
use std::path::Path;

use opweave::ir::{Return, ValueKind};
use opweave::prelude::*;
use opweave::{Context, Ir, Outputs, Plan, Session, error};

use super::step::{self, COUNTER, STEP};
use super::{Hyper, Training};

/// A session that trains a model. [`Training::start`] makes one.
pub struct Trainer {
    session: Session,
    /// The graph as it was given.
    model: Graph,
    /// The graph of one micro-batch, with its backward pass and updates.
    step: Graph,
    /// The position of the loss among the outputs.
    loss: usize,
    sums: bool,
    micro_batches: u32,
    /// For each input that micro-batches divide, its batch axis and its shape in one of them.
    batched: HashMap<String, (usize, Shape)>,
    outputs: Vec<Outputs>,
}

impl Trainer {
    pub(super) fn new(training: Training, mut ir: Ir, loss: Value) -> Result<Self> {
        let (model, micro_batches) = (ir.graph().clone(), training.micro_batches()?);
        // A step is one run of each micro-batch, so the loss is returned as it is.
        ir.anchor(loss, Return::All)?;
        ir.set_batches_per_step(1, 1)?;
        let g = ir.graph_mut();
        if training.serialized > 1 {
            *g = g.for_part_of_batch(training.serialized)?;
        }
        step::build(g, loss, &training)?;
        let position = g.value(loss)?.output_index().unwrap_or(g.outputs().len());
        if position == g.outputs().len() {
            g.add_output(loss)?;
        }
        let mut batched = HashMap::new();
        for input in g.inputs().into_iter().filter(|_| micro_batches > 1) {
            if let Some((name, axis)) = g.value(input)?.name().zip(g.batch_axis(input)?) {
                batched.insert(name.to_owned(), (axis, g.shape(input)?));
            }
        }
        let (step, sums) = (g.clone(), training.sums);
        let session = Session::with_options(ir, training.session)?;
        Ok(Self { session, model, step, loss: position, sums, micro_batches, batched, outputs: Vec::new() })
    }

    /// Updates the weights once, and returns the loss from before the update.
    pub fn step<'a>(&mut self, inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<f64> {
        let (inputs, mut total): (Vec<_>, _) = (inputs.into_iter().collect(), 0.0);
        for index in 0..self.micro_batches {
            let parts = self.micro_batch(&inputs, index)?;
            if self.micro_batches > 1 {
                self.session.write_variable(COUNTER, Tensor::scalar(index))?;
            }
            self.outputs.resize_with(self.outputs.len().max(index as usize + 1), Outputs::default);
            let outputs = &mut self.outputs[index as usize];
            self.session.run_into(parts.iter().map(|(name, part)| (*name, part)), outputs)?;
            total += outputs[self.loss].to_f64s()?[0];
        }
        Ok(if self.sums { total } else { total / f64::from(self.micro_batches) })
    }

    /// Compiles a step for these inputs, and runs nothing. The plan is that of one micro-batch.
    pub fn plan<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<Plan> {
        let parts = self.micro_batch(&Vec::from_iter(inputs), 0)?;
        self.session.plan(parts.iter().map(|(name, part)| (*name, part)))
    }

    fn micro_batch<'a>(&self, inputs: &[(&'a str, &Tensor)], index: u32) -> Result<Vec<(&'a str, Tensor)>> {
        let part = |name: &str, whole: &Tensor| {
            let Some((axis, shape)) = self.batched.get(name) else { return Ok(whole.clone()) };
            let (mut wanted, len, count) = (shape.clone(), shape[*axis], self.micro_batches);
            wanted[*axis] = len.saturating_mul(count as usize);
            ensure!(*wanted == *whole.shape(), Shape: "{count} micro-batches of {shape} make {wanted}, but it is {:?}", whole.shape());
            whole.view(&Layout::contiguous(&wanted).slice(*axis, index as usize * len, len, 1)?)
        };
        let named = |&(name, whole): &(&'a str, &Tensor)| {
            Ok((name, part(name, whole).at(|| format!("input `{}`", name.escape_debug()))?))
        };
        inputs.iter().map(named).collect()
    }

    /// The graph's outputs and anchors in the last step, for each micro-batch.
    pub fn outputs(&self) -> &[Outputs] {
        &self.outputs
    }

    /// How many updates have been made. One that was skipped does not count.
    pub fn steps(&self) -> Result<u32> {
        Ok(self.session.read_variable(STEP)?.data::<u32>()?[0])
    }

    /// The value of a shared hyper-parameter.
    pub fn get(&self, hyper: Hyper) -> Result<f32> {
        Ok(self.session.read_variable(&self.variable(hyper, None)?)?.data::<f32>()?[0])
    }

    /// Changes a hyper-parameter for the weights that have none of their own.
    pub fn set(&mut self, hyper: Hyper, value: f32) -> Result<()> {
        hyper.check(value)?;
        self.session.write_variable(&self.variable(hyper, None)?, Tensor::scalar(value))
    }

    /// Changes a hyper-parameter that [`Optimizer::with_for`](super::Optimizer::with_for) gave a weight.
    pub fn set_for(&mut self, weight: &str, hyper: Hyper, value: f32) -> Result<()> {
        hyper.check(value)?;
        self.session.write_variable(&self.variable(hyper, Some(weight))?, Tensor::scalar(value))
    }

    fn variable(&self, hyper: Hyper, weight: Option<&str>) -> Result<String> {
        let name = hyper.variable(weight);
        match (self.step.find(&name), weight) {
            (Some(_), _) => Ok(name),
            (None, None) => Err(error!("this training has no {hyper:?}")),
            (None, Some(weight)) => Err(error!("`{}` has no {hyper:?} of its own", weight.escape_debug())
                .with_help("give it one before training starts, with `Optimizer::with_for`")),
        }
    }

    /// Writes a checkpoint: see [`Session::save_checkpoint`].
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.session.save_checkpoint(path)
    }

    /// Goes on from a checkpoint: see [`Session::load_checkpoint`].
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.session.load_checkpoint(path)
    }

    /// The graph that was given, with the weights as they are now, as constants. It is ready to run or to export.
    pub fn trained_model(&self) -> Result<Graph> {
        self.with_weights(&self.model)
    }

    /// Another graph, such as one with no loss or dropout, with this training's weights as constants in place of
    /// those of the same names.
    pub fn with_weights(&self, graph: &Graph) -> Result<Graph> {
        let mut graph = graph.clone();
        for name in self.step.values().filter(|value| value.is_weight()).filter_map(|value| value.name()) {
            let Some(weight) = graph.find(name) else { continue };
            if graph.value(weight)?.kind() != ValueKind::Stream {
                graph.make_input(weight)?;
            }
            graph.make_constant(weight, self.session.read_variable(name)?)?;
            graph.value_settings_mut(weight)?.update = Default::default();
        }
        Ok(graph)
    }

    /// The session, for its variables, its seed and its profile.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The graph of one micro-batch, with its backward pass and updates.
    pub fn graph(&self) -> &Graph {
        &self.step
    }
}
