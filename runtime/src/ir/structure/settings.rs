//! What a user or a pass can record about a node or a value, beyond what it computes.

use crate::replica::{CommGroup, ReplicaGrouping, Retrieval, VariableSettings};

/// Settings of one node. Nodes that a pass makes from it inherit them.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct NodeSettings {
    /// Among nodes that are free to run, a higher priority runs earlier.
    pub schedule_priority: f32,
    /// Replaces the op's inplace priority; zero or less keeps the node out of place.
    pub inplace_priority: Option<f32>,
    /// The patterns that must leave the node alone, by name. `"Inplace"` names the inplacing pass.
    pub excluded_patterns: Vec<String>,
    /// The device, within a replica, that runs it.
    pub virtual_graph: Option<u32>,
    /// The tiles that run it.
    pub tile_set: TileSet,
    /// The part of a step that it belongs to. Parts run in order.
    pub context: ExecutionContext,
    /// Phases run in ascending order.
    pub execution_phase: Option<u32>,
    /// Stages run in ascending order.
    pub pipeline_stage: Option<u32>,
    /// Whether a backward pass keeps its outputs or computes them again.
    pub recompute: Recompute,
    /// Whether it comes after the loss: in a backward pass, or in an update.
    pub after_loss: bool,
}

impl NodeSettings {
    pub(crate) const DEFAULT: &'static Self = &Self {
        schedule_priority: 0.0,
        inplace_priority: None,
        excluded_patterns: Vec::new(),
        virtual_graph: None,
        tile_set: TileSet::Compute,
        context: ExecutionContext::Normal,
        execution_phase: None,
        pipeline_stage: None,
        recompute: Recompute::Checkpoint,
        after_loss: false,
    };

    pub(crate) fn excludes(&self, pattern: &str) -> bool {
        self.excluded_patterns.iter().any(|excluded| excluded == pattern)
    }

    pub(crate) fn levels(&self) -> Levels {
        let within = |level: Option<u32>| Some((self.context, level?));
        Levels([within(Some(0)), within(self.execution_phase), within(self.pipeline_stage)])
    }
}

/// Where a node stands on each scale that runs in ascending order: context, phase and pipeline stage. Phases and
/// stages count within a context, and a node that has none is free on that scale.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Levels([Option<(ExecutionContext, u32)>; Self::SCALES]);

impl Levels {
    pub(in crate::ir) const SCALES: usize = 3;

    pub(in crate::ir) fn on(self, scale: usize) -> Option<(ExecutionContext, u32)> {
        self.0[scale]
    }

    /// Whether some scale puts these first.
    pub(crate) fn precede(self, other: Self) -> bool {
        self.0.iter().zip(&other.0).any(|(own, other)| own.is_some() && own < other)
    }

    /// The lower of the two on each scale.
    pub(crate) fn lowest(self, other: Self) -> Self {
        Self(std::array::from_fn(|scale| [self.0[scale], other.0[scale]].into_iter().flatten().min()))
    }
}

/// A share of a device's tiles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum TileSet {
    /// The tiles that compute.
    #[default]
    Compute,
    /// The tiles set aside so that transfers overlap with computing.
    Io,
}

/// The parts of a step, in the order in which they run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ExecutionContext {
    /// Receiving weights.
    WeightsFromHost,
    /// The model itself.
    #[default]
    Normal,
    /// The update after gradients are accumulated.
    AccumulateOuter,
    /// Returning weights.
    WeightsToHost,
}

/// What a backward pass does about a node's outputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Recompute {
    /// It keeps them.
    #[default]
    Checkpoint,
    /// It runs the node again.
    Recompute,
}

/// Settings of one value.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ValueSettings {
    /// What the value is for.
    pub roles: Vec<Role>,
    /// Where it is kept, if not as its class says.
    pub location: Option<super::TensorLocation>,
    /// How training changes a variable.
    pub update: Update,
    /// The wider variable through which training updates this one. When the host writes either, the session sets both.
    pub master: Option<super::Value>,
    /// Which replicas share a variable's first contents, and which return theirs.
    pub variable: VariableSettings,
    /// The replicas that a variable has been sharded over.
    pub(crate) shards: Option<ReplicaGrouping>,
    /// The axis of an input that counts samples.
    pub batch_axis: BatchAxis,
    /// How an input reaches the replicas.
    pub stream_mode: StreamMode,
    /// The tiles that receive an input, or that send an output or an anchor.
    pub tile_set: TileSet,
    /// How far the transfers of such a stream are moved to overlap with computing.
    pub exchange: ExchangeStrategy,
}

impl ValueSettings {
    pub(crate) const DEFAULT: &'static Self = &Self {
        roles: Vec::new(),
        location: None,
        update: Update::Gradient,
        master: None,
        variable: VariableSettings::new(CommGroup::All, Retrieval::OnePerGroup),
        shards: None,
        batch_axis: BatchAxis::First,
        stream_mode: StreamMode::Replicate,
        tile_set: TileSet::Compute,
        exchange: ExchangeStrategy::JustInTime,
    };
}

/// How training changes a variable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Update {
    /// It is frozen.
    None,
    /// The optimizer updates it from its gradient.
    #[default]
    Gradient,
    /// It is overwritten by this value, as a running mean is.
    Copy(super::Value),
}

/// The axis of an input that counts samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BatchAxis {
    /// The first. A scalar has none, and nor has an input with a default.
    #[default]
    First,
    /// This one.
    Axis(usize),
    /// It is the same for every sample.
    None,
}

/// How an input reaches the replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum StreamMode {
    /// Each has its own, so the host's tensor has an axis for them.
    #[default]
    Replicate,
    /// All get the same.
    Broadcast,
}

/// How far the transfers of an input or an output are moved to overlap with computing. It never changes a value.
///
/// A stream that overlaps has two buffers on the IO tiles, whatever its tile set is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExchangeStrategy {
    /// Not at all.
    #[default]
    JustInTime,
    /// Among the micro-batches of a batch or, if it has only one, among the batches of a run.
    OverlapInnerLoop,
    /// Among all the micro-batches and batches of a run.
    OverlapLoops,
    /// Among runs too. The estimate is that of one run in an unbroken series.
    OverlapStep,
}

/// What a value is for. The transform that makes a value records this; names decide nothing.
// A new one is also listed in `text/parse/settings.rs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// A hyper-parameter, such as the learning rate.
    Optimizer,
    /// Momentum, a moment or a step counter.
    OptimizerState,
    /// A sum of gradients over micro-batches.
    Accumulator,
    /// The row of a remote buffer in which another tensor is kept.
    RemoteArgument,
    /// The seed of random ops.
    RandomSeed,
    /// A pipeline writes a stashed activation back over it.
    RestoreInplace,
    /// A `u32` scalar variable, which the session sets to the number of the micro-batch within its batch.
    MicroBatch,
    /// A variable that each run sets before it reads it. After a run, the host sees its first contents.
    Scratch,
}
