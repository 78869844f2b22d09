//! Optimizers and the trainer, for Python.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use opweave::ir::Graph;
use opweave::python::pyo3::prelude::*;
use opweave::python::pyo3::types::{PyDict, PyString};
use opweave::python::{
    Enumeration, Member, PyGraph, PyPlan, PyRunOptions, PySession, PyTensor, Shared, add_enum,
    session_options, to_array,
};
use opweave::{Session, error};

use crate::{Hyper, Optimizer, Trainer, Training};

pub(super) fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_enum::<Hyper>(module)?;
    module.add_class::<PyOptimizer>()?;
    module.add_class::<PyTrainer>()
}

impl Enumeration for Hyper {
    const NAME: &'static str = "Hyper";
    const DOC: &'static str = "A hyper-parameter. Each is a variable, so changing it compiles nothing.";
    const MEMBERS: &'static [Self] = &[
        Self::LearningRate,
        Self::WeightDecay,
        Self::Momentum,
        Self::Beta1,
        Self::Beta2,
        Self::Epsilon,
        Self::MaxNorm,
        Self::LossScale,
    ];
}

/// A rule that updates weights from their gradients, and its first hyper-parameters.
#[pyclass(name = "Optimizer", frozen, crate = "opweave::python::pyo3")]
struct PyOptimizer(Optimizer);

#[pymethods(crate = "opweave::python::pyo3")]
impl PyOptimizer {
    /// Gradient descent, which keeps no state.
    #[staticmethod]
    fn sgd(learning_rate: f32) -> Self {
        Self(Optimizer::sgd(learning_rate))
    }

    /// Gradient descent with momentum.
    #[staticmethod]
    fn momentum(learning_rate: f32, momentum: f32) -> Self {
        Self(Optimizer::momentum(learning_rate, momentum))
    }

    /// Adam. Any weight decay is added to the gradient.
    #[staticmethod]
    fn adam(learning_rate: f32) -> Self {
        Self(Optimizer::adam(learning_rate))
    }

    /// AdamW, in which decay shrinks the weights directly.
    #[staticmethod]
    fn adamw(learning_rate: f32, weight_decay: f32) -> Self {
        Self(Optimizer::adamw(learning_rate, weight_decay))
    }

    /// The same with a hyper-parameter set: for one weight, or for those that have none of their own.
    #[pyo3(signature = (hyper, value, *, weight = None))]
    fn with_value(&self, hyper: Member<Hyper>, value: f32, weight: Option<&str>) -> Self {
        Self(match weight {
            Some(weight) => self.0.clone().with_for(weight, hyper.0, value),
            None => self.0.clone().with(hyper.0, value),
        })
    }
}

/// The weights to shard.
#[derive(FromPyObject)]
#[pyo3(crate = "opweave::python::pyo3")]
enum Shard {
    Large(bool),
    From(usize),
}

struct Held(Trainer);

impl AsRef<Session> for Held {
    fn as_ref(&self) -> &Session {
        self.0.session()
    }
}

/// Trains the graph of `loss`, which has one element. Every input needs a fixed shape.
///
/// weights: the names of the weights to train, or a function that chooses by name. An imported model's constants
///     can be among them. By default they are the floating-point variables.
/// accumulate: a step takes this many of the graph's batches, joined along the batch axis, and updates once.
/// serialize_batch: a step runs the graph's batch in this many parts.
/// summed_loss: micro-batches add up; by default they are averaged.
/// clip_norm: the limit on the norm of all the gradients together.
/// loss_scale: scales the backward pass, so that small gradients survive in float16.
/// automatic_loss_scale: the scale halves at an overflow, and doubles after 2,000 steps with none.
/// shard: whether the replicas shard the large weights and their state, or the fewest elements in one that they do.
/// pipeline: the devices of each replica, over which the micro-batches run as a pipeline.
#[pyclass(name = "Trainer", frozen, crate = "opweave::python::pyo3")]
struct PyTrainer {
    held: Arc<Shared<Held>>,
    /// The session, for its variables and its seed.
    #[pyo3(get)]
    session: Py<PySession>,
}

#[pymethods(crate = "opweave::python::pyo3")]
impl PyTrainer {
    #[new]
    #[pyo3(signature = (
        loss, optimizer, options = None, *, weights = None, accumulate = 1, serialize_batch = 1, summed_loss = false,
        clip_norm = None, loss_scale = None, automatic_loss_scale = false, shard = None, pipeline = None
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        py: Python<'_>,
        loss: &PyTensor,
        optimizer: &PyOptimizer,
        options: Option<&Bound<'_, PyAny>>,
        weights: Option<&Bound<'_, PyAny>>,
        accumulate: usize,
        serialize_batch: usize,
        summed_loss: bool,
        clip_norm: Option<f32>,
        loss_scale: Option<f32>,
        automatic_loss_scale: bool,
        shard: Option<Shard>,
        pipeline: Option<u32>,
    ) -> PyResult<Self> {
        let (graph, options) = (loss.graph(py), session_options(options)?);
        let ir = graph.try_borrow()?.ir().clone();
        let chosen = weights.map(|weights| choose(ir.graph(), weights)).transpose()?;
        let start = || {
            let mut training = Training::new(optimizer.0.clone()).session(options);
            training = training.accumulate(accumulate).serialize_batch(serialize_batch);
            training = clip_norm.into_iter().fold(training, Training::clip_norm);
            if let Some(chosen) = chosen {
                training = training.weights(move |name| chosen.contains(name));
            }
            training = match shard.unwrap_or(Shard::Large(false)) {
                Shard::Large(false) => training,
                Shard::Large(true) => training.shard(),
                Shard::From(elements) => training.shard_from(elements),
            };
            training = pipeline.into_iter().fold(training, Training::pipeline);
            if summed_loss {
                training = training.summed_loss();
            }
            training = match (loss_scale, automatic_loss_scale) {
                (Some(scale), true) => training.automatic_loss_scale(scale),
                (Some(scale), false) => training.loss_scale(scale),
                (None, true) => {
                    return Err(error!("`automatic_loss_scale` needs a `loss_scale` to start from"));
                }
                (None, false) => training,
            };
            training.start(ir, loss.value()).map(Held)
        };
        let held = Arc::new(Shared::new(py, start)?);
        Ok(Self { session: Py::new(py, PySession::within(held.clone(), graph)?)?, held })
    }

    /// Updates the weights once, and returns the loss from before the update.
    #[pyo3(signature = (input_feed, run_options = None))]
    fn step(
        &self,
        input_feed: &Bound<'_, PyAny>,
        run_options: Option<&Bound<'_, PyRunOptions>>,
    ) -> PyResult<f64> {
        let (feeds, options) = (self.session.get().feeds(input_feed)?, PyRunOptions::of(run_options)?);
        self.held.write(input_feed.py(), |held| options.scope(|| held.0.step(feeds.named())))
    }

    /// Compiles a step for these arrays, and runs nothing. The plan is that of one micro-batch.
    fn plan(&self, input_feed: &Bound<'_, PyAny>) -> PyResult<PyPlan> {
        let feeds = self.session.get().feeds(input_feed)?;
        Ok(self.held.read(input_feed.py(), |held| held.0.plan(feeds.named()))?.into())
    }

    /// The graph's outputs and anchors in the last step, by name, for each micro-batch.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let by_name = |outputs: opweave::Outputs| {
            let dict = PyDict::new(py);
            outputs
                .named()
                .try_for_each(|(name, tensor)| dict.set_item(name, to_array(py, tensor.clone())?))?;
            Ok(dict)
        };
        self.held.read(py, |held| Ok(held.0.outputs().to_vec()))?.into_iter().map(by_name).collect()
    }

    /// How many updates have been made. One that was skipped does not count.
    #[getter]
    fn steps(&self, py: Python<'_>) -> PyResult<u32> {
        self.held.read(py, |held| held.0.steps())
    }

    /// The value of a shared hyper-parameter.
    fn get(&self, py: Python<'_>, hyper: Member<Hyper>) -> PyResult<f32> {
        self.held.read(py, |held| held.0.get(hyper.0))
    }

    /// Changes a shared hyper-parameter, or one that `Optimizer.with_value` gave a weight.
    #[pyo3(signature = (hyper, value, *, weight = None))]
    fn set(&self, py: Python<'_>, hyper: Member<Hyper>, value: f32, weight: Option<&str>) -> PyResult<()> {
        self.held.write(py, |held| match weight {
            Some(weight) => held.0.set_for(weight, hyper.0, value),
            None => held.0.set(hyper.0, value),
        })
    }

    /// Writes a checkpoint, from which training goes on bit for bit.
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        self.held.read(py, |held| held.0.save(path))
    }

    /// Goes on from a checkpoint. One that does not fit the graph is refused, and changes nothing.
    fn load(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        self.held.write(py, |held| held.0.load(path))
    }

    /// The graph that is being trained, or another, with the weights as they are now, as constants.
    #[pyo3(signature = (graph = None))]
    fn trained_model(&self, py: Python<'_>, graph: Option<PyRef<'_, PyGraph>>) -> PyResult<PyGraph> {
        let graph = graph.map(|graph| graph.ir().graph().clone());
        let trained = |held: &Held| match &graph {
            Some(graph) => held.0.with_weights(graph),
            None => held.0.trained_model(),
        };
        Ok(self.held.read(py, trained)?.into())
    }

    /// A copy of the graph of one micro-batch, with its backward pass and updates.
    #[getter]
    fn graph(&self, py: Python<'_>) -> PyResult<PyGraph> {
        Ok(self.held.read(py, |held| Ok(held.0.graph().clone()))?.into())
    }
}

/// The names that a collection holds, or those of the graph's tensors with data that a function accepts.
fn choose(graph: &Graph, weights: &Bound<'_, PyAny>) -> PyResult<HashSet<String>> {
    let mut chosen = HashSet::new();
    if weights.is_callable() {
        for name in
            graph.values().filter(|value| value.tensor_info().is_some()).filter_map(|value| value.name())
        {
            chosen.extend(weights.call1((name,))?.is_truthy()?.then(|| name.to_owned()));
        }
    } else if weights.is_instance_of::<PyString>() {
        return Err(error!(Type: "`weights` must be a list of names or a function, not one name").into());
    } else {
        for name in weights.try_iter()? {
            let name: String = name?.extract()?;
            graph.resolve(&name)?;
            chosen.insert(name);
        }
    }
    Ok(chosen)
}
