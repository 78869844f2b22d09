//! Runs the launches of an executable.

use std::cell::Cell;
use std::path::Path;
use std::sync::{PoisonError, RwLock};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::Executable;
use super::lower::{Code, KernelCall, Launch};
use super::memory::{Arena, Memory, Read};
use super::narrow::check_range;
use super::own_remote;
use super::transfer::Lane;
use crate::error::guard;
use crate::ir::blockwise::BoundTail;
use crate::ir::mix;
use crate::kernel::{Frame, LentRemote, Pool, Remote, Replica, Sink, Source};
use crate::plan::{Placement, Work};
use crate::tensor::{Tensor, copy_strided, scatter_strided};
use crate::watch::Watch;
use crate::{Context, Result, error};

/// The tensors of one run of an executable.
pub(crate) struct Tensors<'a> {
    /// One for each input of the graph. Those that are states are not read from here.
    pub inputs: &'a [Tensor],
    /// One for each of the executable's `states`, then one for each of the plan's `fresh_outputs`.
    pub written: &'a mut [Tensor],
    /// For each launch that loads a weight, its resident copy, if it has one.
    pub stand_ins: &'a [Option<&'a Tensor>],
}

/// The launch from which a run goes on to its end, whatever its deadline says.
#[derive(Clone, Copy)]
pub(crate) struct CommitPoint {
    pub launch: usize,
    /// Whether that launch may still refuse its inputs, in which case it has written nothing.
    pub may_refuse: bool,
}

/// What launches run on.
pub(crate) struct Launcher<'a> {
    pub pool: &'a Pool,
    pub remote: Option<&'a mut Remote>,
    pub replica: Replica<'a>,
    /// Where spilled activations go.
    pub spill_folder: Option<&'a Path>,
    /// The seed, and the stream from which each node's own is derived.
    pub random: (u64, u64),
    /// If set, it gets the time of each launch.
    pub times: Option<&'a mut Vec<Duration>>,
    pub commit: Option<CommitPoint>,
    /// Whether the launches have gone past it.
    pub has_committed: bool,
}

impl Launcher<'_> {
    pub(crate) fn run(
        &mut self,
        executable: &Executable,
        arena: &mut Arena,
        tensors: Tensors<'_>,
    ) -> Result<()> {
        let Executable { plan, provision, .. } = executable;
        if provision.narrows {
            let mut states = executable.states.iter().zip(&*tensors.written).peekable();
            for (index, (&input, tensor)) in plan.graph.inputs.iter().zip(tensors.inputs).enumerate() {
                let tensor = states.next_if(|&(&state, _)| state == index).map_or(tensor, |(_, state)| state);
                check_range(tensor.dtype(), tensor.try_bytes()?).at(|| plan.graph.describe(input))?;
            }
        }
        let mut own = own_remote::open(&provision.buffers, self.spill_folder)?;
        let mut writable = SmallVec::<[_; 8]>::new();
        writable.push(arena.reserve(executable.arena_bytes()).at(|| "the arena")?.into());
        for tensor in tensors.written {
            writable.push(tensor.window()?);
        }
        let remote = self.remote.as_deref_mut().map(RwLock::new);
        let remote = remote.as_ref();
        let site = Site { pool: self.pool, replica: self.replica, random: self.random };
        let memory = Memory::new(writable, tensors.inputs, &executable.constants);
        let current = Cell::new(0);
        let watch = Watch::current();
        let is_watched = watch.is_set() || self.times.is_some();
        let blame = |(launch, error)| {
            current.set(launch);
            error
        };
        let ran = guard(|| {
            Lane::with(memory, self.pool, executable.overlaps, |lane| {
                let mut suspension = None;
                for (index, launch) in executable.launches.iter().enumerate() {
                    current.set(index);
                    executable.warm(index);
                    let here = |error| (index, error);
                    let start = is_watched.then(Instant::now);
                    if let (Some(now), None) = (start, &suspension) {
                        watch.check_at(now).map_err(here)?;
                    }
                    if let Some(commit) = self.commit.filter(|commit| commit.launch == index) {
                        lane.finish_kernels()?;
                        self.replica.await_all().map_err(here)?;
                        suspension = Some(Watch::suspend());
                        self.has_committed = !commit.may_refuse;
                        if let Some(remote) = remote {
                            remote.write().unwrap_or_else(PoisonError::into_inner).stop_backups();
                        }
                    }
                    match &*launch.code {
                        Code::Transfer(source) => match tensors.stand_ins.get(index).copied().flatten() {
                            Some(copy) => lane.skip(&launch.operands, copy),
                            None => lane.start(index, &launch.operands, source)?,
                        },
                        Code::Exchange(count) => lane.begin_exchange(index..index + 1 + count),
                        // From the commit point on, a failure has to be known at once.
                        Code::Kernel(call)
                            if lane.is_threaded() && call.is_load() && suspension.is_none() =>
                        {
                            let random = site.random;
                            lane.start_kernel(index, &launch.operands, move |(reads, writes)| {
                                let site =
                                    Site { pool: &Pool::serial(), replica: Replica::default(), random };
                                site.call_with(remote, launch, call, (reads.into_iter(), writes.into_iter()))
                            })?;
                        }
                        Code::Kernel(call) if call.is_own => {
                            let own = Some(LentRemote::Exclusive(&mut own));
                            site.call(launch, call, lane.open(&launch.operands)?, own).map_err(here)?;
                        }
                        Code::Kernel(call) => {
                            if call.op.definition().remote.is_some_and(|remote| remote.writes) {
                                lane.finish_kernels()?;
                            }
                            site.call_with(remote, launch, call, lane.open(&launch.operands)?)
                                .map_err(here)?;
                        }
                        code => site.run(code, lane.open(&launch.operands)?).map_err(here)?,
                    }
                    self.has_committed = suspension.is_some();
                    // Weights were checked when they were compiled.
                    if provision.narrows
                        && !matches!(*launch.code, Code::Transfer(_))
                        && let Work::Run { outputs, .. } = &plan.steps[index].work
                    {
                        let wide = |output: &Placement| output.element_size() == 8 && output.dtype.is_int();
                        if outputs.iter().flatten().any(wide) {
                            let mut written = outputs.iter().flatten().zip(lane.open(&launch.operands)?.1);
                            written
                                .try_for_each(|(output, bytes)| check_range(output.dtype, bytes))
                                .map_err(here)?;
                        }
                    }
                    if let Some((times, start)) = self.times.as_mut().zip(start) {
                        times.push(start.elapsed());
                    }
                }
                Ok(())
            })
            .map_err(blame)
        });
        ran.at(|| plan.describe_step(current.get()))
    }
}

/// What one launch runs on.
#[derive(Clone, Copy)]
struct Site<'a> {
    pool: &'a Pool,
    replica: Replica<'a>,
    random: (u64, u64),
}

impl Site<'_> {
    #[inline]
    fn run<'m>(
        self,
        code: &Code,
        (mut reads, mut writes): (impl Iterator<Item = Read<'m>>, impl Iterator<Item = &'m mut [u8]>),
    ) -> Result<()> {
        match code {
            Code::Blocks(program) => program.run(reads.map(aligned), writes, self.pool),
            Code::Rows(program) => program.run(reads.map(aligned), writes, self.pool)?,
            Code::Gather(layout, size) | Code::Scatter(layout, size) => {
                let (from, to) = (reads.next().unwrap_or_default().0, writes.next().unwrap_or_default());
                match code {
                    Code::Gather(..) => copy_strided(to, from, layout, *size),
                    _ => scatter_strided(to, layout, from, *size),
                }
            }
            Code::Kernel(_) | Code::Transfer(_) | Code::Exchange(_) => {
                return Err(error!(Internal: "a launch needs more than its operands"));
            }
        }
        Ok(())
    }

    /// Calls a kernel, with the session's remote buffers if it uses them.
    #[inline]
    fn call_with<'m>(
        self,
        remote: Option<&RwLock<&mut Remote>>,
        launch: &Launch,
        call: &KernelCall,
        operands: (impl Iterator<Item = Read<'m>>, impl Iterator<Item = &'m mut [u8]>),
    ) -> Result<()> {
        let (mut written, read);
        let lent = match remote.zip(call.op.definition().remote) {
            Some((remote, declared)) if declared.writes => {
                written = remote.write().unwrap_or_else(PoisonError::into_inner);
                Some(LentRemote::Exclusive(&mut written))
            }
            Some((remote, _)) => {
                read = remote.read().unwrap_or_else(PoisonError::into_inner);
                Some(LentRemote::Shared(&read))
            }
            None => None,
        };
        self.call(launch, call, operands, lent)
    }

    fn call<'m>(
        self,
        launch: &Launch,
        call: &KernelCall,
        (mut reads, mut writes): (impl Iterator<Item = Read<'m>>, impl Iterator<Item = &'m mut [u8]>),
        remote: Option<LentRemote<'_>>,
    ) -> Result<()> {
        let (tail_inputs, tail, replica): (SmallVec<[_; 16]>, _, _);
        let mut frame = Frame::new(&call.signature.types, &call.signature.dims, call.output_count, self.pool);
        for (input, (bytes, owner)) in call.inputs.iter().zip(&mut reads) {
            frame.inputs.push(input.as_ref().map(|(dtype, layout)| Source {
                dtype: *dtype,
                layout,
                bytes,
                owner,
            }));
        }
        for sink in &call.sinks {
            frame.sinks.push(sink.as_ref().map(|(dtype, layout)| {
                Sink::planned(*dtype, layout.shape(), writes.next().unwrap_or_default())
            }));
        }
        if let Some(program) = &call.epilogue {
            tail_inputs = reads.map(aligned).collect();
            tail = BoundTail { program, inputs: &tail_inputs };
            frame.tail = Some(&tail);
        }
        let definition = call.op.definition();
        if definition.random {
            frame.random = (self.random.0, mix(self.random.1, launch.stream));
        }
        if definition.replicated {
            replica = self.replica.at_node(launch.stream, call.signature.whole_len);
            frame.replica = Some(&replica);
        }
        frame.remote = remote;
        frame.prepared = launch.prepared.as_ref().and_then(|preparation| preparation.state.as_deref());
        call.op.call(&mut frame)
    }
}

#[inline]
fn aligned<'a>((bytes, owner): Read<'a>) -> &'a [u8] {
    owner.map_or(bytes, |(tensor, start)| &tensor.aligned_bytes()[start..start + bytes.len()])
}
