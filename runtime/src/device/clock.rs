//! The simulated clock: estimates when each step runs, from the ops' declarations and the profile's rates.
//!
//! A device has a lane that computes and a lane that transfers. A computing step takes the profile's overhead,
//! plus its operations at the rate of its type, plus its bytes at the on-chip bandwidth. A transfer is issued
//! when the computing lane reaches it, and holds that lane up only when a step needs the same buffer.

use cranelift_entity::SecondaryMap;

use crate::error::guard;
use crate::ir::{AttrValue, Infer, Node, Split};
use crate::plan::{BufferId, Home, Placement, Plan, Step, Work};
use crate::profile::{Channel, Profile};
use crate::replica::CollectiveOperator;
use crate::system::{DeviceCopy, Region};
use crate::tensor::DataType;

/// What a step keeps busy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Lane {
    /// The tiles that compute.
    Compute,
    /// The way to the remote buffers, the host, another device or another replica.
    Transfer,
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
    /// When the two lanes of each device are next free.
    free: std::collections::BTreeMap<u32, [f64; 2]>,
    /// When the plan that is being timed starts.
    start: f64,
}

impl<'a> Clock<'a> {
    pub(crate) fn new(profile: &'a Profile) -> Self {
        Self { profile, free: Default::default(), start: 0.0 }
    }

    /// The end of all that has been timed.
    pub(crate) fn now(&self) -> f64 {
        self.free.values().flatten().copied().fold(self.start, f64::max)
    }

    /// Times a plan that runs `times` times over, after the last. Its inputs and outputs cross the host's channel.
    pub(crate) fn run(&mut self, plan: &Plan, times: usize) -> Vec<Estimate> {
        let (profile, times) = (self.profile, times as f64);
        let host = |is_streamed: &dyn Fn(&crate::plan::Buffer) -> bool| {
            let bytes: usize = plan
                .buffers
                .values()
                .filter(|buffer| buffer.life.is_some() && is_streamed(buffer))
                .map(|buffer| buffer.bytes)
                .sum();
            if bytes == 0 { 0.0 } else { profile.host.seconds(bytes) * times }
        };
        let is_fed = |owner: crate::ir::ValueId| plan.graph[owner].kind == crate::ir::ValueKind::Stream;
        self.start = self.now() + host(&|buffer| buffer.owner.is_some_and(is_fed));
        let mut ready = SecondaryMap::<BufferId, f64>::new();
        let estimates = plan.steps.iter().map(|step| {
            let (node, cost) = (step.node.map(|id| &plan.graph[id]), Cost::of(plan, step));
            let transfer = node.filter(|_| matches!(step.work, Work::Run { .. })).and_then(|node| {
                self.collective(plan, node).or_else(|| Some(self.channel(node)?.seconds(cost.bytes)))
            });
            let (lane, seconds) = match transfer {
                Some(seconds) => (Lane::Transfer, seconds),
                None => {
                    let arithmetic = cost.flops as f64 / profile.flops_in(cost.dtype);
                    (Lane::Compute, profile.step_overhead + arithmetic + profile.on_chip.seconds(cost.bytes))
                }
            };
            let device = node.and_then(|node| node.settings().virtual_graph).unwrap_or(0);
            let free: &mut [f64; 2] = self.free.entry(device).or_default();
            let issued: f64 = free[Lane::Compute as usize].max(free[lane as usize]).max(self.start);
            let start =
                step.work.placements().map(|placement| ready[placement.buffer]).fold(issued, f64::max);
            let end = start + seconds * times;
            free[lane as usize] = end;
            step.work.written().for_each(|placement| ready[placement.buffer] = end);
            Estimate { device, lane, start, seconds: seconds * times }
        });
        let estimates = estimates.collect();
        self.start = self.now() + host(&|buffer| matches!(buffer.home, Home::Output(_)));
        estimates
    }

    /// The time of a collective, as a ring over the links. Each trip round it passes every piece of the larger
    /// tensor but one. Scattering or gathering takes one trip, and an op that keeps the size does both.
    fn collective(&self, plan: &Plan, node: &Node) -> Option<f64> {
        let members = node.op.groups().find_map(|(_, group)| group.ok()?.size()).filter(|&size| size > 1)?;
        let bytes = |value| plan.graph.info_of(value).bytes().unwrap_or(0);
        let (read, written) = (node.input_values().map(bytes).max()?, node.output_values().map(bytes).max()?);
        let stays = crate::ir::Attr::to_value(&CollectiveOperator::Local);
        let is_local = node.op.attributes().get("op") == stays.as_ref();
        let hops = (members - 1) * if read == written { 2 } else { 1 };
        (!is_local).then(|| hops as f64 * self.profile.link.seconds(read.max(written).div_ceil(members)))
    }

    /// The channel that a node transfers over, if it is a transfer.
    fn channel(&self, node: &Node) -> Option<Channel> {
        if node.op.downcast::<DeviceCopy>().is_some() {
            return Some(self.profile.link);
        }
        let stream = node.definition().remote?.id.and_then(|id| node.op.attributes().get(id).cloned());
        Some(if matches!(stream, Some(AttrValue::String(_))) {
            self.profile.host
        } else {
            self.profile.remote
        })
    }
}
