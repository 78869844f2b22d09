//! What plans take of the compute tiles' memory, prepared state aside.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{TileSet, ValueKind};
use crate::plan::{Buffer, Home, Plan};

/// One plan's share.
#[derive(Clone, Debug, Default)]
pub(in crate::session) struct Footprint {
    /// The address and size of each weight, by which segments know those that they share.
    weights: Vec<(u64, usize)>,
    pub weight_bytes: usize,
    pub arena_bytes: usize,
    pub stream_bytes: usize,
    /// The plan's variables that are on this device.
    pub variable_bytes: usize,
    /// Those that are on any.
    pub all_variable_bytes: usize,
}

impl Footprint {
    /// That of the fullest device.
    pub(super) fn of(plan: &Plan) -> Self {
        (0..plan.device_arenas.len() as u32)
            .map(|device| Self::on(device, plan))
            .max_by_key(Self::bytes)
            .unwrap_or_default()
    }

    pub(in crate::session) fn on(device: u32, plan: &Plan) -> Self {
        let (mut weights, mut stream_bytes, mut variable_bytes) = (Vec::new(), 0_usize, 0);
        for (id, buffer) in plan.buffers.iter().filter(|(_, buffer)| plan.device_of(buffer) == device) {
            match &buffer.home {
                Home::Arena(_) => {}
                Home::Constant(tensor) => weights.extend(plan.is_weight(buffer).then(|| tensor.identity())),
                _ if is_variable(plan, buffer) => variable_bytes += buffer.bytes,
                _ if plan.is_stream(buffer) && plan.tiles_of(id) == TileSet::Compute => {
                    stream_bytes = stream_bytes.saturating_add(buffer.bytes)
                }
                _ => {}
            }
        }
        weights.sort_unstable();
        weights.dedup();
        Self {
            weight_bytes: weights.iter().map(|&(_, bytes)| bytes).sum(),
            weights,
            arena_bytes: plan.device_arenas.get(device as usize).copied().unwrap_or(0),
            stream_bytes,
            variable_bytes,
            all_variable_bytes: plan
                .buffers
                .values()
                .filter(|buffer| is_variable(plan, buffer))
                .map(|buffer| buffer.bytes)
                .sum(),
        }
    }

    /// The bytes on one device of plans whose weights are all there together.
    pub(in crate::session) fn together<'a>(device: u32, plans: impl Iterator<Item = &'a Plan>) -> usize {
        let mut run = RunFootprint::default();
        let mut variables = FxHashMap::default();
        for plan in plans {
            run.add(&Self::on(device, plan));
            for buffer in plan.buffers.values() {
                if let Some(owner) = buffer.owner
                    && is_variable(plan, buffer)
                    && plan.device_of(buffer) == device
                {
                    variables.insert(plan.graph[owner].name.clone(), buffer.bytes);
                }
            }
        }
        Self { variable_bytes: variables.values().sum(), ..run.total }.bytes()
    }

    /// That of the same plan at other sizes.
    pub(in crate::session) fn resized(&self, arena_bytes: usize, stream_bytes: usize) -> Self {
        Self { arena_bytes, stream_bytes, ..self.clone() }
    }

    pub(in crate::session) fn bytes(&self) -> usize {
        [self.weight_bytes, self.arena_bytes, self.stream_bytes]
            .into_iter()
            .fold(self.variable_bytes, usize::saturating_add)
    }
}

fn is_variable(plan: &Plan, buffer: &Buffer) -> bool {
    !matches!(buffer.home, Home::Arena(_))
        && buffer.owner.is_some_and(|owner| plan.graph[owner].kind == ValueKind::Variable)
}

/// The segments of one run together: their weights add up, and the rest is reused.
#[derive(Default)]
pub(in crate::session) struct RunFootprint {
    weights: FxHashSet<(u64, usize)>,
    total: Footprint,
    /// The bytes of the values that wait for later segments. They are on the host, so they make no plan fail, but they
    /// come before weights that could be streamed.
    pub waiting: usize,
    /// Whether the run is inside a loop.
    pub repeats: bool,
}

impl RunFootprint {
    /// The total, were a segment added.
    pub(in crate::session) fn with(&self, segment: &Footprint) -> Footprint {
        let shared: usize = segment
            .weights
            .iter()
            .filter(|weight| self.weights.contains(weight))
            .map(|(_, bytes)| bytes)
            .sum();
        Footprint {
            weights: Vec::new(),
            weight_bytes: self.total.weight_bytes + segment.weight_bytes - shared,
            arena_bytes: self.total.arena_bytes.max(segment.arena_bytes),
            stream_bytes: self.total.stream_bytes.max(segment.stream_bytes),
            variable_bytes: segment.variable_bytes,
            all_variable_bytes: segment.all_variable_bytes,
        }
    }

    pub(in crate::session) fn add(&mut self, segment: &Footprint) {
        self.total = self.with(segment);
        self.weights.extend(&segment.weights);
    }
}
