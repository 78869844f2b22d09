//! One node of an onnxruntime session: runs its op on onnxruntime's memory and threads.

use std::num::NonZero;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use smallvec::{SmallVec, smallvec};

use super::attributes;
use super::composite::Composite;
use super::ffi::{Call, Memory, Node, share_among_threads};
use super::plan::{Code, Plan};
use crate::ir::{Entry, Facts, Form, Machine, Operator, PortKind, evaluate_inferred, left_unset, mix};
use crate::kernel::{Frame, Pool, Prepared, Sink, Source, Target};
use crate::tensor::{DataType, Tensor, TensorInfo, copy_strided};
use crate::{Result, error};

/// The entry of a session's configuration that seeds its random ops.
const SEED: &str = "opweave.seed";

/// Scratch tensors start at multiples of this.
const ALIGNMENT: usize = 64;

/// onnxruntime may run it on several threads at once.
pub(super) struct Kernel {
    op: Operator,
    wanted: Vec<bool>,
    /// The seed, the node's stream, and the number of its next run.
    random: (u64, u64, AtomicU64),
    /// `None` unless the input that the op prepares from is a constant.
    prepared: Option<OnceLock<Preparation>>,
    last_plan: Mutex<Option<Arc<Plan>>>,
    workspaces: Arc<Workspaces>,
    composite: Option<Composite>,
}

type Preparation = Result<Option<Box<dyn Prepared>>>;

/// What one running call needs to itself.
struct Workspace {
    pool: Pool,
    scratch: Tensor,
}

/// Those that no call is using. All nodes share them, so scratch memory does not grow with the model.
type Workspaces = Mutex<Vec<Box<Workspace>>>;

/// No lock here is held while an op's code runs.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// They are freed with the last node.
fn shared_workspaces() -> Arc<Workspaces> {
    static SHARED: Mutex<Weak<Workspaces>> = Mutex::new(Weak::new());
    let mut shared = lock(&SHARED);
    let workspaces = shared.upgrade().unwrap_or_default();
    *shared = Arc::downgrade(&workspaces);
    workspaces
}

impl Workspace {
    fn new() -> Box<Self> {
        // onnxruntime does not say how many threads it has, so there is a share for each core.
        static CORES: OnceLock<usize> = OnceLock::new();
        let cores = *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, NonZero::get));
        Box::new(Self {
            pool: Pool::hosted(cores, Some(share_among_threads)),
            scratch: Tensor::vector([0_u8; 0]),
        })
    }
}

impl Kernel {
    pub(super) fn new(entry: Entry, node: &Node<'_>) -> Result<Self> {
        let definition = entry.definition;
        let names = node.output_names()?;
        let seed = node.setting(SEED)?.map_or(Ok(0), |seed| {
            seed.parse().map_err(|_| error!("`{SEED}` must be a whole number from 0 up, but is `{seed}`"))
        })?;
        // Nodes need no names, but no two have the same outputs.
        let stream = names.join(",").bytes().fold(0, |stream, byte| mix(stream, byte.into()));
        let op = attributes::create(entry, node)?;
        Ok(Self {
            composite: (definition.form == Form::Composite).then(|| Composite::new(&op, node)).transpose()?,
            op,
            wanted: names.iter().map(|name| !name.is_empty()).collect(),
            random: (seed, stream, AtomicU64::new(0)),
            prepared: definition
                .prepared_from
                .filter(|&input| node.is_constant(input))
                .map(|_| OnceLock::new()),
            last_plan: Mutex::default(),
            workspaces: shared_workspaces(),
        })
    }

    pub(super) fn run(&self, call: &mut Call<'_>) -> Result<()> {
        if let Some(composite) = &self.composite {
            return composite.run(&self.op, &self.wanted, (self.random.0, self.random.1), call);
        }
        let idle = lock(&self.workspaces).pop();
        let mut workspace = idle.unwrap_or_else(Workspace::new);
        let result = self.run_in(call, &mut workspace);
        lock(&self.workspaces).push(workspace);
        result
    }

    fn run_in(&self, call: &mut Call<'_>, workspace: &mut Workspace) -> Result<()> {
        let plan = self.plan(call, workspace.pool.threads())?;
        let definition = self.op.definition();
        let inplace = if definition.form == Form::View { &[] } else { definition.inplace };
        match &plan.code {
            Code::Copying => self.run_on_copies(call, &plan, &workspace.pool),
            Code::View(layouts) => call.lend(&plan.outputs, inplace, |Memory { inputs, outputs, .. }| {
                for ((bytes, layout), info) in outputs.into_iter().zip(layouts).zip(&plan.outputs) {
                    if let Some(size) = info.as_ref().and_then(|info| info.dtype().size()) {
                        copy_strided(bytes, inputs[0], layout, size);
                    }
                }
                Ok(())
            }),
            Code::Elementwise(programs) => call.lend(&plan.outputs, inplace, |memory| {
                let present = memory.inputs.iter().zip(&plan.inputs).filter(|(_, input)| input.is_some());
                let program = &programs[usize::from(memory.under_output[0])];
                program.run(present.map(|(bytes, _)| *bytes), memory.outputs.into_iter(), &workspace.pool);
                Ok(())
            }),
            Code::Kernel(scratch) => {
                let dynamic = if definition.runs_on_host() { plan.outputs.len() } else { 0 };
                let mut late: SmallVec<[_; 1]> = smallvec![None; dynamic];
                call.lend(&plan.outputs, inplace, |memory| {
                    self.run_kernel(&plan, memory, scratch, &mut late, workspace)
                })?;
                for (index, tensor) in late.iter().enumerate() {
                    if self.wanted[index] && plan.outputs[index].is_none() {
                        call.write(index, tensor.as_ref().ok_or_else(|| left_unset(definition, index))?)?;
                    }
                }
                Ok(())
            }
        }
    }

    fn plan(&self, call: &Call<'_>, threads: usize) -> Result<Arc<Plan>> {
        let last = lock(&self.last_plan).clone();
        if let Some(plan) = last.filter(|plan| plan.fits(call)) {
            return Ok(plan);
        }
        let plan = Arc::new(Plan::new(&self.op, call, &self.wanted, threads)?);
        *lock(&self.last_plan) = Some(plan.clone());
        Ok(plan)
    }

    /// The seed and the stream of this run's random numbers.
    fn next_random(&self) -> (u64, u64) {
        let (seed, stream, runs) = &self.random;
        if self.op.definition().random { (*seed, mix(*stream, runs.fetch_add(1, Relaxed))) } else { (0, 0) }
    }

    /// The outputs whose shapes the op decides are left in `late`.
    fn run_kernel(
        &self,
        plan: &Plan,
        mut memory: Memory<'_>,
        scratch: &[TensorInfo],
        late: &mut [Option<Tensor>],
        workspace: &mut Workspace,
    ) -> Result<()> {
        let (definition, signature) = (self.op.definition(), &plan.signature);
        for pair in definition.inplace {
            let is_apart = memory.under_output.get(pair.input) == Some(&false);
            if is_apart
                && definition.input_kind(pair.input) == PortKind::InOut
                && let Some(output) = memory.outputs.get_mut(pair.output)
            {
                output.copy_from_slice(memory.inputs[pair.input]);
            }
        }

        let mut frame = Frame::new(&signature.types, &signature.dims, plan.outputs.len(), &workspace.pool);
        for (input, &bytes) in plan.inputs.iter().zip(&memory.inputs) {
            let source = input.as_ref().map(|input| (input.info.dtype(), &input.layout));
            frame.inputs.push(source.map(|(dtype, layout)| Source { dtype, layout, bytes, owner: None }));
        }
        let mut late = late.iter_mut();
        for (index, bytes) in memory.outputs.into_iter().enumerate() {
            frame.sinks.push(match (&plan.outputs[index], &plan.inferred.outputs[index], late.next()) {
                (Some(info), ..) => Some(Sink::planned(info.dtype(), info.shape(), bytes)),
                (None, Some(output), Some(slot)) => Some(Sink {
                    dtype: output.dtype.unwrap_or(DataType::Undefined),
                    shape: signature.bounds.get(index).and_then(|bound| bound.as_deref()),
                    target: Target::Deferred(slot),
                }),
                _ => None,
            });
        }
        if !scratch.is_empty() {
            let mut free = reserve(&mut workspace.scratch, scratch)?;
            for info in scratch {
                let (part, rest) = free.split_at_mut(info.bytes()?.next_multiple_of(ALIGNMENT));
                frame.sinks.push(Some(Sink::planned(info.dtype(), info.shape(), &mut part[..info.bytes()?])));
                free = rest;
            }
        }
        frame.prepared = self.prepared(&frame)?;
        frame.random = self.next_random();
        self.op.call(&mut frame)
    }

    fn prepared(&self, frame: &Frame<'_>) -> Result<Option<&dyn Prepared>> {
        let Some((state, input)) = self.prepared.as_ref().zip(self.op.definition().prepared_from) else {
            return Ok(None);
        };
        let prepare = || {
            let mut alone = Frame::new(frame.types, frame.dims, 0, frame.pool);
            alone.inputs.resize(input, None);
            alone.inputs.push(frame.inputs[input]);
            self.op.prepare(&mut alone)
        };
        state.get_or_init(prepare).as_ref().map(Option::as_deref).map_err(Clone::clone)
    }

    fn run_on_copies(&self, call: &mut Call<'_>, plan: &Plan, pool: &Pool) -> Result<()> {
        let inputs = (0..plan.inputs.len()).map(|index| call.copy(index)).collect::<Result<Vec<_>>>()?;
        let facts: Vec<_> = inputs.iter().map(|input| input.as_ref().map(Facts::of)).collect();
        let mut machine = Machine::new(pool);
        machine.random = self.next_random();
        let outputs = evaluate_inferred(&self.op, &facts, &plan.inferred, &mut machine)?;
        let write = |(index, output): (_, &Option<_>)| output.iter().try_for_each(|it| call.write(index, it));
        outputs.iter().enumerate().try_for_each(write)
    }
}

/// Grows `memory` until it has room for all the scratch tensors.
fn reserve<'a>(memory: &'a mut Tensor, scratch: &[TensorInfo]) -> Result<&'a mut [u8]> {
    let add = |sum: usize, info: &TensorInfo| -> Result<_> {
        Ok(sum.saturating_add(info.bytes()?.next_multiple_of(ALIGNMENT)))
    };
    let needed = scratch.iter().try_fold(0, add)?;
    if memory.len() < needed {
        *memory = Tensor::zeros(TensorInfo::new(DataType::U8, [needed]))?;
    }
    memory.bytes_mut()
}
