//! Decides where every tensor of a specialised graph lives, and in what order its nodes run.
//!
//! The stages are: open views, let ops overwrite their inputs, schedule, list the steps, lay out one arena.
//! Each may be as clever as it likes, since the checker replays the result knowing none of their reasons.

mod aliases;
mod arena;
mod binding;
mod checker;
mod exchanges;
mod inplace;
mod residents;
mod schedule;
mod states;
mod steps;
mod streams;
mod table;

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

pub(crate) use binding::{Resizer, Sizing};
pub(crate) use inplace::Refusal;
pub use schedule::Scheduler;
pub use table::ViewChanger;
pub(crate) use table::{Placement, TensorTable, verify_entry};

use self::aliases::Aliases;
use crate::ir::{Graph, NodeId, PortKind, Slot, ValueId};
use crate::limits::check_tensor_bytes;
use crate::sizes::{Number, has_few_elements};
use crate::system::Region;
use crate::tensor::Tensor;
use crate::transform::IoStream;
use crate::{Context, Result};

/// Every buffer of the arena starts at a multiple of this, a cache line, and takes a whole number of them.
pub(crate) const ALIGNMENT: usize = 64;

/// How to plan.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PlanOptions<'a> {
    /// The inputs that the graph updates, in ascending order. Its last outputs are their new values.
    pub states: &'a [usize],
    pub io_streams: &'a [IoStream],
    /// Whether views may alias, and ops overwrite, their inputs.
    pub inplace: bool,
    pub threads: usize,
    pub scheduler: Scheduler,
}

/// A block of memory that one or more values lie in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BufferId(u32);
entity_impl!(BufferId, "b");

#[derive(Clone, Debug)]
pub(crate) struct Buffer {
    pub home: Home,
    pub bytes: usize,
    /// The same, for the whole family of shapes.
    pub size: Number,
    /// The value that it was made for; none for scratch and staging.
    pub owner: Option<ValueId>,
    /// The first and the last step that touch it.
    pub life: Option<(usize, usize)>,
}

#[derive(Clone, Debug)]
pub(crate) enum Home {
    /// At this offset in the arena.
    Arena(usize),
    /// In the tensor given for the graph's input at this index, which is only read.
    Input(usize),
    /// The same, but the plan writes to it.
    State(usize),
    /// In the tensor that is returned, at this index in [`Plan::fresh_outputs`].
    Output(usize),
    Constant(Tensor),
}

/// One launch.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    /// The node that it runs or serves; none for an exchange, and for a copy at the end, of an output or into a state.
    pub node: Option<NodeId>,
    pub work: Work,
    /// The value that a copy moves.
    pub copied: Option<ValueId>,
}

#[derive(Clone, Debug)]
pub(crate) enum Work {
    /// At least one side is contiguous, and the two do not overlap.
    Copy { from: Placement, to: Placement },
    /// Runs the node. Outputs are contiguous. An input that an output is written over has that output's very
    /// placement; no other input overlaps an output. Operands that are absent or `Meta` are `None`.
    Run {
        inputs: SmallVec<[Option<Placement>; 2]>,
        outputs: SmallVec<[Option<Placement>; 1]>,
        scratch: Vec<Placement>,
    },
    /// A `MultiExchange`: the transfers among so many steps after it are made with one synchronisation.
    Exchange { steps: usize },
}

impl Plan {
    /// Whether a buffer is a constant that takes the device's memory. One that no step reads does not. Nor do a few
    /// sizes or positions that only say what a step is to do, as its attributes do.
    pub(crate) fn is_weight(&self, buffer: &Buffer) -> bool {
        let Home::Constant(tensor) = &buffer.home else { return false };
        let is_known = |slot: &Slot| {
            self.graph[slot.node].definition().input_kind(slot.index as usize) == PortKind::Known
        };
        let is_setting =
            |owner: ValueId| has_few_elements(tensor.info()) && self.graph[owner].uses.iter().all(is_known);
        buffer.life.is_some() && !buffer.owner.is_some_and(is_setting)
    }

    /// Whether a buffer is an output that a cache grows into.
    pub(crate) fn is_grown(&self, buffer: BufferId) -> bool {
        matches!(self.buffers[buffer].home, Home::Output(index) if self.caches.iter().any(|cache| cache.output == index))
    }

    /// Whether a buffer is an input or an output that takes memory of its own.
    pub(crate) fn is_stream(&self, buffer: &Buffer) -> bool {
        match buffer.home {
            Home::Input(index) => self.caches.binary_search_by_key(&index, |cache| cache.input).is_err(),
            Home::State(_) | Home::Output(_) => true,
            Home::Arena(_) | Home::Constant(_) => false,
        }
    }

    /// How an error names a step.
    pub(crate) fn describe_step(&self, index: usize) -> String {
        let node = self.steps.get(index).and_then(|step| step.node).map(|id| &self.graph[id]);
        let is_exchange =
            self.steps.get(index).is_some_and(|step| matches!(step.work, Work::Exchange { .. }));
        let nameless = if is_exchange { "starting an exchange" } else { "copying an output" };
        node.map_or(nameless.to_owned(), |node| node.label.describe(Region::of(node).name()))
    }

    /// Refuses a tensor that a run would have to allocate, and that is too large.
    pub(crate) fn check_limits(&self) -> Result<()> {
        for buffer in
            self.buffers.values().filter(|buffer| matches!(buffer.home, Home::Arena(_) | Home::Output(_)))
        {
            let place = || {
                let step = buffer.life.map(|(first, _)| self.describe_step(first));
                step.into_iter()
                    .chain(buffer.owner.map(|value| self.graph.describe(value)))
                    .collect::<Vec<_>>()
                    .join(": ")
            };
            check_tensor_bytes(buffer.bytes).at(place)?;
        }
        Ok(())
    }

    /// An estimate of the memory that the plan itself takes.
    pub(crate) fn host_bytes(&self) -> usize {
        let bodies = self.graph.iter_nodes().filter_map(|(_, node)| Region::of(node).body());
        self.graph.host_bytes()
            + bodies.map(|body| body.graph().host_bytes()).sum::<usize>()
            + self.graph.values.len() * size_of::<Option<Placement>>()
            + self.buffers.len() * size_of::<Buffer>()
            + size_of_val(&self.steps[..])
    }

    /// The device that a buffer is on: that of the first step to touch it, unless that step copies it away.
    pub(crate) fn device_of(&self, buffer: &Buffer) -> u32 {
        let Some(node) = buffer.life.and_then(|(first, _)| self.steps[first].node).map(|id| &self.graph[id])
        else {
            return 0;
        };
        let is_source = matches!(buffer.home, Home::Input(_) | Home::State(_) | Home::Constant(_));
        let copied_from =
            node.op.downcast::<crate::system::DeviceCopy>().filter(|_| is_source).map(|copy| copy.from);
        copied_from.or(node.settings().virtual_graph).unwrap_or(0)
    }
}

impl Work {
    pub(crate) fn written(&self) -> impl Iterator<Item = &Placement> {
        let (copied, computed) = match self {
            Self::Copy { to, .. } => (Some(to), &[][..]),
            Self::Run { outputs, .. } => (None, &outputs[..]),
            Self::Exchange { .. } => (None, &[][..]),
        };
        copied.into_iter().chain(computed.iter().flatten())
    }

    pub(crate) fn placements(&self) -> impl Iterator<Item = &Placement> {
        let (pair, run) = match self {
            Self::Copy { from, to } => (Some([from, to]), None),
            Self::Exchange { .. } => (None, None),
            Self::Run { inputs, outputs, scratch } => {
                (None, Some(inputs.iter().chain(outputs).flatten().chain(scratch)))
            }
        };
        pair.into_iter().flatten().chain(run.into_iter().flatten())
    }
}

/// An input that grows into an output, whose memory starts with the input's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cache {
    pub input: usize,
    /// Its index in [`Plan::fresh_outputs`].
    pub output: usize,
    pub axis: usize,
}

#[derive(Clone)]
pub(crate) struct Plan {
    /// With the constraints that inplacing added.
    pub graph: Graph,
    pub buffers: PrimaryMap<BufferId, Buffer>,
    pub table: TensorTable,
    pub steps: Vec<Step>,
    /// The value that each `Home::Output` returns.
    pub fresh_outputs: Vec<ValueId>,
    pub caches: Vec<Cache>,
    /// The inputs that it updates, as in [`PlanOptions`].
    pub states: Vec<usize>,
    pub io_streams: Vec<IoStream>,
    /// For each output of the graph but the states' new values, the buffer that is that tensor, whole. It is never in the arena.
    pub results: Vec<BufferId>,
    pub arena_bytes: usize,
    /// The part of the arena that is on the compute tiles of each device.
    pub device_arenas: Vec<usize>,
    /// The end of the arena that is on the IO tiles.
    pub io_bytes: usize,
    /// The most arena bytes that are live at one step: no layout can need less.
    pub floor_bytes: usize,
    /// The views that copy, and the inplace candidates that were turned down.
    pub refusals: Vec<Refusal>,
}

/// How often views that stand in the way of a hand-placed write are made copies, before the write is a copy itself.
const MOST_ROUNDS: usize = 8;

/// Opens views, and lets ops overwrite their inputs. The graph gains the constraints that this needs.
fn share_memory(graph: &mut Graph, options: PlanOptions<'_>) -> Result<(Aliases, Vec<Refusal>)> {
    let order = graph.order()?;
    let constraints = graph.topo_cons.clone();
    let mut copied_views = FxHashSet::default();
    let mut rounds = 0;
    loop {
        let mut refusals = Vec::new();
        let mut aliases = if options.inplace {
            Aliases::with_views(graph, &order, &copied_views, &mut refusals)
        } else {
            Aliases::default()
        };
        let chains = states::chains(graph, &aliases, options.states);
        let in_the_way = inplace::overwrite_inputs(
            graph,
            order.clone(),
            &chains,
            options.inplace,
            &mut aliases,
            &mut refusals,
        );
        rounds += 1;
        if in_the_way.is_empty() || rounds == MOST_ROUNDS {
            return Ok((aliases, refusals));
        }
        copied_views.extend(in_the_way);
        graph.topo_cons = constraints.clone();
    }
}

/// Plans a functional graph: one with no inplace variant.
pub(crate) fn plan(mut graph: Graph, options: PlanOptions<'_>) -> Result<Plan> {
    let (aliases, refusals) = share_memory(&mut graph, options)?;
    let order = schedule::schedule(&graph, &aliases, options.scheduler, options.threads)?;
    let mut plan = steps::list(graph, &order, &aliases, options)?;
    plan.refusals = refusals;
    arena::lay_out(&mut plan)?;
    if cfg!(debug_assertions) {
        checker::check(&plan, options.threads)?;
    }
    Ok(plan)
}
