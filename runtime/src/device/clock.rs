//! The simulated clock: estimates when each step runs, from the ops' declarations and the profile's rates.
//!
//! A device has a lane that computes and a lane that transfers. A computing step takes the profile's overhead,
//! plus its operations at the rate of its type, plus its bytes at the on-chip bandwidth. A transfer is issued
//! when the computing lane reaches it, and holds that lane up only when a step needs the same buffer. The transfers
//! of an exchange pay for one latency between them, and end together.

use cranelift_entity::SecondaryMap;

use crate::error::guard;
use crate::ir::{AttrValue, Infer, Node, Split, ValueKind};
use crate::plan::{Buffer, BufferId, Home, Placement, Plan, Step, Work};
use crate::profile::{Channel, Profile};
use crate::system::{DeviceCopy, Direction, Duplicate, Region};
use crate::tensor::DataType;

/// What a step keeps busy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Lane {
    /// The tiles that compute.
    Compute,
    /// The way to the remote buffers, the host, another device or another replica.
    Transfer,
    /// The IO tiles' way from the host, for inputs that overlap with computing.
    Input,
    /// Their way to the host, for outputs that do.
    Output,
}

/// Where and when a step runs on the simulated clock. These are estimates, not measurements.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Estimate {
    /// The device, within a replica.
    pub device: u32,
    /// The lane of that device.
    pub lane: Lane,
    /// The seconds from the start of the run.
    pub start: f64,
    /// The seconds that it takes.
    pub seconds: f64,
}

/// What one step does.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    pub flops: u64,
    pub bytes: usize,
    dtype: DataType,
}

impl Cost {
    pub(crate) fn of(plan: &Plan, step: &Step) -> Self {
        let moved = |placement: &Placement| {
            placement.span().len().min(placement.layout.len() * placement.element_size())
        };
        let dtype = step.work.placements().next().map_or(DataType::F32, |placement| placement.dtype);
        let (Work::Run { inputs, outputs, .. }, Some(node)) =
            (&step.work, step.node.map(|id| &plan.graph[id]))
        else {
            return Self { flops: 0, bytes: step.work.placements().map(moved).sum(), dtype };
        };
        let (read, written): (usize, usize) =
            (inputs.iter().flatten().map(moved).sum(), outputs.iter().flatten().map(moved).sum());
        let facts = plan.graph.facts_of(&node.inputs);
        let bytes =
            match guard(|| node.op.split(&Infer::reading(node.definition(), &facts))) {
                _ if node.effects.reads_remote || node.op.downcast::<DeviceCopy>().is_some() => {
                    if written > 0 { written } else { read }
                }
                // Of a table it reads only the rows that it gives.
                Ok(Some(Split::Rows { .. })) => written * 2,
                _ => read + written,
            };
        let elements = outputs.iter().flatten().next().map_or(0, |output| output.layout.len());
        Self { flops: Region::of(node).flops(elements), bytes, dtype }
    }
}

pub(crate) struct Clock<'a> {
    profile: &'a Profile,
    replicas: usize,
    /// When the two lanes of each device are next free.
    free: std::collections::BTreeMap<u32, [f64; 2]>,
    /// When the plan that is being timed starts.
    start: f64,
    /// How long the host's channel has been busy, in each direction.
    host_seconds: [f64; 2],
}

/// The exchange that is under way.
struct Exchange<'a> {
    /// The steps after its own.
    steps: &'a [Step],
    /// The index of the last.
    last: usize,
}

impl<'a> Clock<'a> {
    pub(crate) fn new(profile: &'a Profile, replicas: usize) -> Self {
        Self { profile, replicas, free: Default::default(), start: 0.0, host_seconds: [0.0; 2] }
    }

    /// The end of all that has been timed.
    pub(crate) fn now(&self) -> f64 {
        self.free.values().flatten().copied().fold(self.start, f64::max)
    }

    pub(crate) fn host_seconds(&self) -> [f64; 2] {
        self.host_seconds
    }

    /// Times a plan that runs `times` times over, after the last. Its inputs and outputs cross the host's channel,
    /// but for those that overlap.
    pub(crate) fn run(&mut self, plan: &Plan, times: usize) -> Vec<Estimate> {
        let times = times as f64;
        self.start = self.now() + self.stream(plan, Direction::Load, times);
        let mut ready = SecondaryMap::<BufferId, f64>::new();
        let (mut estimates, mut exchange) = (Vec::with_capacity(plan.steps.len()), None::<Exchange<'_>>);
        for (index, step) in plan.steps.iter().enumerate() {
            let (lane, seconds) = self.duration(plan, step, exchange.is_some(), times);
            let (mut joined, mut seconds) = (std::slice::from_ref(step), seconds);
            if let Work::Exchange { steps } = step.work {
                joined = &plan.steps[index + 1..][..steps];
                let channels = joined.iter().filter_map(|entry| self.channel(transfer_of(plan, entry)?));
                seconds = channels.map(|channel| channel.latency).fold(0.0, f64::max) * times;
                exchange = Some(Exchange { steps: joined, last: index + steps });
            }
            let devices = || joined.iter().map(|step| device_of(plan, step));
            let operands = joined.iter().flat_map(|step| step.work.placements());
            let mut start = operands.map(|placement| ready[placement.buffer]).fold(self.start, f64::max);
            for free in devices().filter_map(|device| self.free.get(&device)) {
                start = start.max(free[Lane::Compute as usize]).max(free[lane as usize]);
            }
            devices()
                .for_each(|device| self.free.entry(device).or_default()[lane as usize] = start + seconds);
            step.work.written().for_each(|placement| ready[placement.buffer] = start + seconds);
            estimates.push(Estimate { device: devices().next().unwrap_or(0), lane, start, seconds });

            if let Some(Exchange { steps, .. }) = exchange.take_if(|exchange| exchange.last == index) {
                let own = &estimates[estimates.len() - steps.len()..];
                let end = own.iter().map(|entry| entry.start + entry.seconds).fold(0.0, f64::max);
                let entries = steps.iter().filter(|entry| transfer_of(plan, entry).is_some());
                entries
                    .flat_map(|entry| entry.work.written())
                    .for_each(|placement| ready[placement.buffer] = end);
            }
        }
        self.start = self.now() + self.stream(plan, Direction::Store, times);
        estimates
    }

    /// The time of the inputs or the outputs that are transferred just in time.
    fn stream(&mut self, plan: &Plan, direction: Direction, times: f64) -> f64 {
        let is_streamed = |&(id, buffer): &(BufferId, &Buffer)| {
            let is_right = match direction {
                Direction::Load => {
                    buffer.owner.is_some_and(|owner| plan.graph[owner].kind == ValueKind::Stream)
                }
                Direction::Store => matches!(buffer.home, Home::Output(_)),
            };
            is_right && buffer.life.is_some() && plan.overlapped_buffers().all(|(_, other)| other != id)
        };
        let bytes: usize = plan.buffers.iter().filter(is_streamed).map(|(_, buffer)| buffer.bytes).sum();
        let seconds = if bytes == 0 { 0.0 } else { self.profile.host.seconds(bytes) * times };
        self.host_seconds[direction as usize] += seconds;
        seconds
    }

    /// The lane that a step keeps busy, and for how long. An op that transfers may compute on the way.
    fn duration(&mut self, plan: &Plan, step: &Step, is_merged: bool, times: f64) -> (Lane, f64) {
        let (profile, cost) = (self.profile, Cost::of(plan, step));
        let compute_share = 1.0 - f64::from(profile.io_tiles) / f64::from(profile.tiles);
        let arithmetic = cost.flops as f64 / (profile.flops_in(cost.dtype) * compute_share);
        let (id, node) = match (&step.work, step.node) {
            (Work::Exchange { .. }, _) => return (Lane::Transfer, 0.0),
            (Work::Run { .. }, Some(id)) => (Some(id), Some(&plan.graph[id])),
            _ => (None, None),
        };
        if let Some((node, channel)) = node.and_then(|node| Some((node, self.channel(node)?))) {
            let seconds =
                (channel.seconds(cost.bytes) - if is_merged { channel.latency } else { 0.0 }) * times;
            if has_host_stream(node) {
                self.host_seconds[usize::from(node.outputs.is_empty())] += seconds;
            }
            return (Lane::Transfer, seconds + arithmetic * times);
        }
        let hops =
            id.into_iter().flat_map(|id| plan.graph.collectives_of(id)).map(|call| call.hops(self.replicas));
        let over_links: f64 = hops.map(|(count, bytes)| count as f64 * profile.link.seconds(bytes)).sum();
        if over_links > 0.0 {
            return (Lane::Transfer, (over_links + arithmetic) * times);
        }
        let tiles = |placement: &Placement| plan.tiles_of(placement.buffer);
        let crosses = node.is_some_and(|node| node.op.downcast::<Duplicate>().is_some())
            && step.work.placements().next().map(tiles) != step.work.written().next().map(tiles);
        let traffic = if crosses {
            profile.exchange.seconds(cost.bytes / 2)
        } else {
            profile.on_chip.seconds(cost.bytes)
        };
        (Lane::Compute, (profile.step_overhead + arithmetic + traffic) * times)
    }

    /// The channel that a node transfers over, if it is a transfer.
    fn channel(&self, node: &Node) -> Option<Channel> {
        if node.op.downcast::<DeviceCopy>().is_some() {
            return Some(self.profile.link);
        }
        node.definition()
            .remote
            .map(|_| if has_host_stream(node) { self.profile.host } else { self.profile.remote })
    }
}

fn has_host_stream(node: &Node) -> bool {
    let id = node.definition().remote.and_then(|remote| remote.id);
    id.is_some_and(|id| matches!(node.op.attributes().get(id), Some(AttrValue::String(_))))
}

/// The node of a step that reaches a remote buffer or a host stream.
fn transfer_of<'a>(plan: &'a Plan, step: &Step) -> Option<&'a Node> {
    let node = step.node.map(|id| &plan.graph[id]).filter(|_| matches!(step.work, Work::Run { .. }))?;
    node.definition().remote.map(|_| node)
}

fn device_of(plan: &Plan, step: &Step) -> u32 {
    step.node.and_then(|id| plan.graph[id].settings().virtual_graph).unwrap_or(0)
}
