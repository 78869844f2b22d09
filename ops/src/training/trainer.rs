//! Runs training steps.

use std::fmt;
use std::path::Path;

use opweave::ir::{Return, TensorClass, TensorLocation, Update};
use opweave::prelude::*;
use opweave::{Ir, Outputs, Plan, Session, error};

use super::batches::Batches;
use super::step::{self, COUNTER, STEP};
use super::{Hyper, Training, export};

/// A session that trains a model. [`Training::start`] makes one.
pub struct Trainer {
    session: Session,
    /// The graph as it was given.
    model: Graph,
    /// The graph of one run, with its backward pass and updates.
    step: Graph,
    /// The position of the loss among the outputs.
    loss: usize,
    sums: bool,
    micro_batches: u32,
    is_pipelined: bool,
    batches: Batches,
    /// If a step can be skipped, the variables that it writes before that is known, such as running statistics.
    early_writes: Vec<String>,
    outputs: Vec<Outputs>,
}

impl fmt::Debug for Trainer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trainer").field("session", &self.session).finish_non_exhaustive()
    }
}

impl Trainer {
    pub(super) fn new(training: Training, mut ir: Ir, loss: Value) -> Result<Self> {
        let (model, micro_batches) = (ir.graph().clone(), training.micro_batches()?);
        // A step is one run of each micro-batch, so the loss is returned as it is.
        ir.anchor(loss, Return::All)?;
        ir.set_batches_per_step(1, 1)?;
        if let Some(elements) = training.min_sharded.filter(|_| training.session.replica_count() > 1) {
            ir.set_class_location(TensorClass::Weight, TensorLocation::SHARDED);
            ir.set_min_sharded_elements(elements);
        }
        let (g, replicas) = (ir.graph_mut(), training.session.replica_count());
        g.bind_replicas(replicas)?;
        if training.serialized > 1 {
            *g = g.for_part_of_batch(training.serialized)?;
        }
        let mut options = training.session.clone();
        if let Some(devices) = training.devices {
            g.infer_shapes()?;
            g.place(devices)?;
            options = options.devices(devices);
        }
        let is_pipelined = training.devices.is_some();
        let batches =
            Batches::new(g, micro_batches as usize, micro_batches > 1 || replicas > 1 || is_pipelined)?;
        let overall = step::build(&mut ir, loss, &training)?;
        let g = ir.graph_mut();
        for value in [loss, overall] {
            if g.value(value)?.output_index().is_none() {
                g.add_output(value)?;
            }
        }
        let loss = g.value(overall)?.output_index().unwrap_or_default();
        let may_skip = training.max_norm.is_some() || training.loss_scale.is_some();
        let early_writes = if may_skip { copied_variables(g) } else { Vec::new() };
        if is_pipelined {
            ir.pipeline(micro_batches as usize)?;
        }
        let (step, sums, outputs) = (ir.graph().clone(), training.sums, Vec::new());
        let mut session = Session::with_options(ir, options)?;
        session.set_checkpoint_tag("optimizer", training.optimizer.rule.name());
        Ok(Self {
            session,
            model,
            step,
            loss,
            sums,
            micro_batches,
            is_pipelined,
            batches,
            early_writes,
            outputs,
        })
    }

    /// Updates the weights once, and returns the loss from before the update, over all micro-batches and replicas.
    ///
    /// A step happens wholly or not at all. After an error, a deadline or a cancellation, training is where it was.
    pub fn step<'a>(&mut self, inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<f64> {
        let inputs: Vec<_> = inputs.into_iter().collect();
        let runs = if self.is_pipelined { 1 } else { self.micro_batches };
        let feeds = (0..runs).map(|run| self.feeds(&inputs, run)).collect::<Result<Vec<_>>>()?;
        let mut before = None;
        if !self.early_writes.is_empty() {
            before =
                Some((self.steps()?, self.session.snapshot(self.early_writes.iter().map(String::as_str))?));
        }
        let micro_batches = feeds.iter().map(|feeds| feeds.iter().map(|(name, part)| (*name, part)));
        self.session.run_micro_batches(micro_batches, &mut self.outputs)?;
        if let Some((steps, snapshot)) = before
            && self.steps()? == steps
        {
            self.session.restore(&snapshot)?;
        }

        let mut total = 0.0;
        for outputs in &self.outputs {
            // Every replica has the same, and the first one's come first.
            total +=
                outputs[self.loss].to_f64s()?.iter().take((self.micro_batches / runs) as usize).sum::<f64>();
        }
        Ok(if self.sums { total } else { total / f64::from(self.micro_batches) })
    }

    /// Compiles a step for these inputs, and runs nothing. The plan is that of the last micro-batch, or of a pipeline.
    pub fn plan<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<Plan> {
        let feeds = self.feeds(&Vec::from_iter(inputs), 0)?;
        self.session.plan(feeds.iter().map(|(name, part)| (*name, part)))
    }

    fn feeds<'a>(&self, inputs: &[(&'a str, &Tensor)], run: u32) -> Result<Vec<(&'a str, Tensor)>> {
        let micro_batch = (!self.is_pipelined).then_some(run as usize);
        let mut feeds = self.batches.feeds(inputs, self.session.local_replicas().len(), micro_batch)?;
        if self.is_pipelined && self.micro_batches > 1 {
            feeds.push((COUNTER, Tensor::vector(Vec::from_iter(0..self.micro_batches))));
        }
        Ok(feeds)
    }

    /// The graph's outputs and anchors in the last step, for each micro-batch. Several replicas add a first axis.
    /// A pipeline gives one entry, with an axis of micro-batches after that.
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

    /// Goes on from a checkpoint: see [`Session::load_checkpoint`]. One of another optimizer is refused.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.session.load_checkpoint(path)
    }

    /// The graph that was given, with the weights as they are now, as constants. It is ready to run or to export.
    pub fn trained_model(&self) -> Result<Graph> {
        self.with_weights(&self.model)
    }

    /// Another graph, such as one with no loss or dropout, with this training's weights as constants in place of
    /// those of the same names.
    ///
    /// It may be part of the model. It is refused if it has none of the trained weights, or has one, still
    /// untrained, under another name.
    pub fn with_weights(&self, graph: &Graph) -> Result<Graph> {
        export::with_weights(graph, &self.step, &self.session)
    }

    /// The session, for its variables, its seed and its profile.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The graph of one micro-batch, or of a pipeline, with its backward pass and updates.
    pub fn graph(&self) -> &Graph {
        &self.step
    }
}

/// The names of the variables that each micro-batch overwrites.
fn copied_variables(g: &Graph) -> Vec<String> {
    let copied =
        g.values().filter(|value| value.is_weight() && matches!(value.settings().update, Update::Copy(_)));
    copied.filter_map(|value| value.name()).map(str::to_owned).collect()
}
