//! A plan that is ready to run, and the same plan for other sizes.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;

use super::lower::{Code, KernelCall, Launch, Lowering};
use super::memory::{Block, Span};
use super::prepare::{Preparer, Slot};
use super::streamed::{StreamedWeight, streamed_weights};
use super::twins::{Resizing, resizings};
use super::warm::runs_cold;
use crate::ir::{ValueId, ValueKind};
use crate::kernel::Pool;
use crate::plan::{BufferId, Home, Plan, Sizing};
use crate::sizes::{Varying, has_few_elements};
use crate::tensor::{Tensor, TensorInfo};
use crate::transform::offload::OwnBuffers;
use crate::{Context, Result, error};

/// What the device gives a plan beside its arena.
pub(crate) struct Provision {
    pub buffers: OwnBuffers,
    /// The room for prepared state.
    pub prepared_bytes: usize,
    /// Whether 64-bit integers must fit 32 bits.
    pub narrows: bool,
    /// Whether it was made to need less memory, and so has the device to itself while it runs.
    pub is_offloaded: bool,
}

/// A plan that is ready to run. Launch `i` is step `i`.
pub(crate) struct Executable {
    /// For the sizes at which it was made. [`sized_plan`](Self::sized_plan) has this executable's.
    pub plan: Arc<Plan>,
    /// Set if those differ.
    sizing: Option<Sizing>,
    pub(super) launches: Vec<Launch>,
    /// Holding these lets other plans find its prepared state.
    slots: Arc<[Option<Arc<Slot>>]>,
    resizings: Arc<[Resizing]>,
    /// The constants that vary and are read, by their indices.
    varying_constants: Arc<[(usize, Arc<Varying>)]>,
    pub(super) constants: Vec<Tensor>,
    blocks: Arc<SecondaryMap<BufferId, Option<Block>>>,
    /// The inputs that it writes to, in ascending order.
    pub states: Vec<usize>,
    /// The info of each of the plan's `fresh_outputs`.
    pub fresh_infos: Vec<TensorInfo>,
    pub provision: Arc<Provision>,
    pub streamed: Arc<[StreamedWeight]>,
    /// Whether some transfer can run while another launch does.
    pub(super) overlaps: bool,
    /// Whether its weights push its own records out of the processor's caches in each run.
    pub(super) runs_cold: bool,
}

/// Where an output of the plan's graph is, once it has run.
pub(crate) enum Returned<'a> {
    Fresh(usize),
    Input(usize),
    /// With whether a later segment does well to take it for a constant too.
    Constant(&'a Tensor, bool),
}

impl Executable {
    pub(crate) fn new(plan: Plan, provision: Provision, prepares: bool, pool: &Pool) -> Result<Self> {
        let mut states = Vec::new();
        for buffer in plan.buffers.values() {
            if let Home::State(index) = buffer.home {
                states.push(index);
            }
        }
        let mut blocks = SecondaryMap::with_capacity(plan.buffers.len());
        let (mut constants, mut varying_constants) = (Vec::new(), Vec::new());
        for (id, buffer) in &plan.buffers {
            blocks[id] = Some(match &buffer.home {
                Home::Arena(_) => Block::Writable(0),
                Home::State(index) => {
                    Block::Writable(1 + states.partition_point(|state| state < index) as u32)
                }
                Home::Output(index) => Block::Writable((1 + states.len() + index) as u32),
                Home::Input(index) => Block::Input(*index as u32),
                Home::Constant(tensor) => {
                    // One that only inference reads is in no step and in no result.
                    if let Some(varying) = buffer.owner.and_then(|owner| plan.graph[owner].varying.clone())
                        && (buffer.life.is_some() || plan.results.contains(&id))
                    {
                        varying_constants.push((constants.len(), varying));
                    }
                    constants.push(tensor.clone());
                    Block::Constant(constants.len() as u32 - 1)
                }
            });
        }

        let lowering = Lowering { plan: &plan, blocks: &blocks, sizing: None, own: &provision.buffers };
        let (mut lowered, mut preparer) = (Vec::with_capacity(plan.steps.len()), Preparer::default());
        for (index, step) in plan.steps.iter().enumerate() {
            let launch = lowering.launch(step).at(|| plan.describe_step(index))?;
            let job =
                if prepares { lowering.note_constants(index, &launch.code, &mut preparer) } else { None };
            lowered.push((launch, job));
        }
        let slots = preparer.run(provision.prepared_bytes, pool);
        let slots = slots.map_err(|(step, error)| error.at(plan.describe_step(step)))?;
        let with_state = |(launch, job): (Launch, Option<usize>)| match job
            .and_then(|job| slots[job].as_ref()?.value.get())
        {
            Some(preparation) => launch.prepared_with(preparation.clone()),
            None => launch,
        };
        let launches: Vec<_> = lowered.into_iter().map(with_state).collect();
        Ok(Self {
            fresh_infos: plan
                .fresh_outputs
                .iter()
                .map(|&output| plan.graph.info_of(output).clone())
                .collect(),
            slots: slots.into(),
            resizings: resizings(&plan).into(),
            varying_constants: varying_constants.into(),
            streamed: streamed_weights(&plan, &launches).into(),
            plan: Arc::new(plan),
            sizing: None,
            runs_cold: runs_cold(&constants),
            overlaps: overlaps(&launches),
            launches,
            constants,
            blocks: Arc::new(blocks),
            states,
            provision: Arc::new(provision),
        })
    }

    /// The same plan for other sizes. Only the steps whose operands vary are lowered again.
    pub(crate) fn resized(&self, sizing: Sizing) -> Result<Self> {
        let plan = &*self.plan;
        let old = Lowering {
            plan,
            blocks: &self.blocks,
            sizing: self.sizing.as_ref(),
            own: &self.provision.buffers,
        };
        let new = Lowering { sizing: Some(&sizing), ..old };
        let mut launches = Vec::<Launch>::with_capacity(self.launches.len());
        for ((step, launch), resizing) in plan.steps.iter().zip(&self.launches).zip(&*self.resizings) {
            let (model, lowering) = match *resizing {
                Resizing::Lower => {
                    let (operands, code) = new.step(step)?;
                    launches.push(launch.with(operands, Arc::new(code)));
                    continue;
                }
                Resizing::Move => (launch, &old),
                Resizing::Follow(twin) => (&launches[twin], &new),
            };
            let place = |own: &Span, model: &Span| Span {
                start: new.base(own) + (model.start - lowering.base(model)),
                len: model.len,
                ..*own
            };
            launches
                .push(launch.with(launch.operands.placed_like(&model.operands, place)?, model.code.clone()));
        }

        let mut constants = self.constants.clone();
        for (index, varying) in &*self.varying_constants {
            constants[*index] = varying.tensor_at(&constants[*index], &sizing.numbers)?;
        }
        let info = |&output: &ValueId| plan.graph.info_at(output, &sizing.numbers);
        Ok(Self {
            fresh_infos: plan.fresh_outputs.iter().map(info).collect(),
            slots: self.slots.clone(),
            resizings: self.resizings.clone(),
            varying_constants: self.varying_constants.clone(),
            streamed: self.streamed.clone(),
            plan: self.plan.clone(),
            sizing: Some(sizing),
            runs_cold: self.runs_cold,
            overlaps: overlaps(&launches),
            launches,
            constants,
            blocks: self.blocks.clone(),
            states: self.states.clone(),
            provision: self.provision.clone(),
        })
    }

    /// Puts a resized plan through the verifier and the checker.
    pub(crate) fn check(&self, threads: usize) -> Result<()> {
        self.sizing.as_ref().map_or(Ok(()), |sizing| self.plan.check_at(sizing, threads))
    }

    /// The plan with this executable's sizes.
    pub(crate) fn sized_plan(&self) -> Result<Arc<Plan>> {
        match &self.sizing {
            Some(sizing) => self.plan.at(sizing).map(Arc::new),
            None => Ok(self.plan.clone()),
        }
    }

    pub(crate) fn returned(&self, buffer: BufferId) -> Result<Returned<'_>> {
        let owner = self.plan.buffers[buffer].owner;
        match (&self.plan.buffers[buffer].home, self.blocks[buffer]) {
            (Home::Output(index), _) => Ok(Returned::Fresh(*index)),
            (Home::Input(index), _) => Ok(Returned::Input(*index)),
            (Home::Constant(_), Some(Block::Constant(index))) => {
                let tensor = &self.constants[index as usize];
                let varying = owner.and_then(|owner| self.plan.graph[owner].varying.as_ref());
                let is_small =
                    |varying: &Arc<Varying>| !varying.has_varying_shape() && has_few_elements(tensor.info());
                Ok(Returned::Constant(tensor, varying.is_none_or(is_small)))
            }
            _ => Err(error!(Internal: "a result was left on the device")),
        }
    }

    /// Whether a launch loads a streamed weight that is in no file, which cannot fail.
    pub(crate) fn loads_from_ram(&self, launch: usize) -> bool {
        matches!(&*self.launches[launch].code, Code::Transfer(source) if !source.is_in_file())
    }

    pub(crate) fn arena_bytes(&self) -> usize {
        self.sizing.as_ref().map_or(self.plan.arena_bytes, |sizing| sizing.arena_bytes)
    }

    /// The bytes of its inputs and outputs, with the second buffers of those that overlap.
    pub(crate) fn stream_bytes(&self) -> usize {
        let mut total = self.plan.second_buffer_bytes();
        for buffer in self.plan.buffers.values() {
            let is_variable =
                buffer.owner.is_some_and(|owner| self.plan.graph[owner].kind == ValueKind::Variable);
            if !is_variable && self.plan.is_stream(buffer) {
                let bytes =
                    self.sizing.as_ref().map_or(buffer.bytes, |sizing| sizing.numbers.size(buffer.size));
                total = total.saturating_add(bytes);
            }
        }
        total
    }

    /// An estimate of the host memory that it does not share with other executables of its plan.
    pub(crate) fn host_bytes(&self) -> usize {
        // A kernel's call has a few lists of layouts behind it.
        const CODE_BYTES: usize = size_of::<Code>() + 2 * size_of::<KernelCall>();
        let own_code = self
            .resizings
            .iter()
            .filter(|&&resizing| resizing == Resizing::Lower || self.sizing.is_none())
            .count();
        let numbers = self
            .sizing
            .as_ref()
            .map_or(0, |sizing| sizing.numbers.host_bytes() + self.plan.buffers.len() * size_of::<usize>());
        size_of_val(&self.launches[..]) + size_of_val(&self.constants[..]) + own_code * CODE_BYTES + numbers
    }
}

fn overlaps(launches: &[Launch]) -> bool {
    /// A smaller load is done before a thread for it has started.
    const LEAST_BYTES: usize = 128 << 10;
    let is_load = |launch: &Launch| match &*launch.code {
        Code::Transfer(_) => true,
        Code::Kernel(call) => call.is_load() && launch.operands.written_bytes() >= LEAST_BYTES,
        _ => false,
    };
    launches
        .windows(2)
        .any(|pair| is_load(&pair[0]) && !is_load(&pair[1]) && !pair[0].operands.overlaps(&pair[1].operands))
}
