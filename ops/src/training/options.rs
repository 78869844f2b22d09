//! What a training step does besides running the optimizer.

use opweave::ir::TensorLocation;
use opweave::prelude::*;
use opweave::{Ir, Options};

use super::{Optimizer, Trainer};

pub(super) type Choice = Box<dyn Fn(&str) -> bool>;

/// How to train: `Training::new(Optimizer::adam(1e-3)).clip_norm(1.0).start(graph, loss)`.
pub struct Training {
    pub(super) optimizer: Optimizer,
    pub(super) choice: Option<Choice>,
    pub(super) accumulated: usize,
    pub(super) serialized: usize,
    pub(super) sums: bool,
    pub(super) max_norm: Option<f32>,
    pub(super) loss_scale: Option<f32>,
    pub(super) adapts_loss_scale: bool,
    pub(super) min_sharded: Option<usize>,
    pub(super) devices: Option<u32>,
    pub(super) session: Options,
}

impl Training {
    /// Trains the graph's floating-point variables with this optimizer, as each one's
    /// [`Update`](opweave::ir::Update) allows.
    pub fn new(optimizer: Optimizer) -> Self {
        Self {
            optimizer,
            choice: None,
            accumulated: 1,
            serialized: 1,
            sums: false,
            max_norm: None,
            loss_scale: None,
            adapts_loss_scale: false,
            min_sharded: None,
            devices: None,
            session: Options::default(),
        }
    }

    /// Trains the weights whose names are chosen, and freezes the others. Besides variables, it is offered the
    /// named floating-point constants that the loss depends on, such as an imported model's, except scalars.
    #[must_use]
    pub fn weights(self, choose: impl Fn(&str) -> bool + 'static) -> Self {
        Self { choice: Some(Box::new(choose)), ..self }
    }

    /// Makes a step take this many of the graph's batches, joined along the batch axis, and update the weights
    /// once, by their mean gradient.
    #[must_use]
    pub fn accumulate(self, micro_batches: usize) -> Self {
        Self { accumulated: micro_batches, ..self }
    }

    /// Runs the graph's batch in this many parts, one after another, so that only one part's activations are live.
    #[must_use]
    pub fn serialize_batch(self, parts: usize) -> Self {
        Self { serialized: parts, ..self }
    }

    /// Says that the loss is a sum over the batch, not a mean, so the losses and gradients of micro-batches add up.
    #[must_use]
    pub fn summed_loss(self) -> Self {
        Self { sums: true, ..self }
    }

    /// Scales the gradients down whenever the norm of them all together exceeds `max_norm`.
    #[must_use]
    pub fn clip_norm(self, max_norm: f32) -> Self {
        Self { max_norm: Some(max_norm), ..self }
    }

    /// Multiplies the gradients by `scale` during the backward pass, so that small ones survive in `f16`.
    /// A step whose gradients overflow is skipped, and changes no variable.
    #[must_use]
    pub fn loss_scale(self, scale: f32) -> Self {
        Self { loss_scale: Some(scale), adapts_loss_scale: false, ..self }
    }

    /// As [`loss_scale`](Self::loss_scale). The scale halves at each overflow, down to 1, and doubles after
    /// 2,000 steps with none.
    #[must_use]
    pub fn automatic_loss_scale(self, first: f32) -> Self {
        Self { loss_scale: Some(first), adapts_loss_scale: true, ..self }
    }

    /// Shards each weight of 8,192 elements or more, and its optimizer state, over the replicas.
    #[must_use]
    pub fn shard(self) -> Self {
        self.shard_from(TensorLocation::MIN_SHARDED_ELEMENTS)
    }

    /// As [`shard`](Self::shard), for the weights of at least this many elements.
    #[must_use]
    pub fn shard_from(self, elements: usize) -> Self {
        Self { min_sharded: Some(elements), ..self }
    }

    /// Runs a step's micro-batches as a pipeline over this many devices in each replica. Nodes keep any device or
    /// pipeline stage that they have; otherwise the model is cut into stages of even work.
    #[must_use]
    pub fn pipeline(self, devices: u32) -> Self {
        Self { devices: Some(devices), ..self }
    }

    /// The options of the session. Under a limit on memory it recomputes activations as it must. With several
    /// replicas, a step takes a batch for each, joined along the batch axis, and uses their mean gradient.
    #[must_use]
    pub fn session(self, session: Options) -> Self {
        Self { session, ..self }
    }

    /// Builds the training step. `model` is a [`Graph`] or an [`Ir`] whose inputs have fixed shapes, and `loss`
    /// has one element.
    pub fn start<T>(self, model: impl Into<Ir>, loss: Value<T>) -> Result<Trainer> {
        Trainer::new(self, model.into(), loss.erase())
    }

    /// How many times a step runs the graph.
    pub(super) fn micro_batches(&self) -> Result<u32> {
        let Self { accumulated, serialized, .. } = *self;
        let count = accumulated.checked_mul(serialized).and_then(|count| u32::try_from(count).ok());
        count.filter(|&count| count > 0).ok_or_else(|| {
            opweave::error!("a step cannot have {accumulated} micro-batches of {serialized} parts")
        })
    }
}
