//! The host's access to what lasts from run to run: variables, remote buffers, streams and the seed.
//!
//! Each replica keeps the host's copy of its own part of a variable. These calls cut and join the parts.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering;

use super::state::State;
use super::variable::{SyncState, Transfer, Variable};
use super::{Session, lock};
use crate::replica::{CollectiveOperator, Hub, Retrieval, Spread};
use crate::tensor::Tensor;
use crate::{Context, Result, ensure, error};

/// The state of every replica in this process, between runs.
pub(super) struct Host<'a> {
    pub states: Vec<MutexGuard<'a, State>>,
    _turn: MutexGuard<'a, ()>,
    pub hub: &'a Hub,
}

impl Host<'_> {
    /// The first replica's, which says what the others' are like.
    pub(super) fn variables(&self) -> &[Variable] {
        &self.states[0].variables
    }

    pub(super) fn index_of(&self, name: &str) -> Result<usize> {
        self.variables().iter().position(|variable| variable.name == name).ok_or_else(|| {
            error!("there is no variable `{}`", name.escape_debug())
                .suggest(name, self.variables().iter().map(|variable| &*variable.name))
        })
    }

    pub(super) fn transfer(&mut self, index: usize, transfer: Transfer) -> Result<()> {
        self.states.iter_mut().try_for_each(|state| state.transfer(index, transfer))
    }

    fn transfer_all(&mut self, transfer: Transfer) -> Result<()> {
        (0..self.variables().len()).try_for_each(|index| self.transfer(index, transfer))
    }

    /// A variable's newest contents.
    pub(super) fn read(&mut self, index: usize, retrieval: Retrieval) -> Result<Tensor> {
        let fetched = self.transfer(index, Variable::fetch);
        self.join(index, retrieval, fetched)
    }

    /// The host's copies, as a retrieval gives them.
    fn join(&self, index: usize, retrieval: Retrieval, fetched: Result<()>) -> Result<Tensor> {
        let mut copies = self.copies(index, retrieval, fetched)?;
        if retrieval == Retrieval::AllReduceReplicas {
            let Variable { name, spread, .. } = &self.variables()[index];
            let groups = copies.chunks(copies.len() / spread.grouping.group_count());
            copies = groups.map(sum).collect::<Result<_>>().at(|| place(name))?;
        }
        // The first contents of a remote variable may still be in a model's file.
        if copies.len() == 1 {
            copies.swap_remove(0).detached()
        } else {
            Tensor::stack(&[copies.len()], &copies)
        }
    }

    /// Joins the host's copies of a variable's parts. If any process lacks one, they all share what they have.
    fn copies(&self, index: usize, retrieval: Retrieval, fetched: Result<()>) -> Result<Vec<Tensor>> {
        let (Variable { name, spread, host, .. }, hub) = (&self.variables()[index], self.hub);
        let holders = |rank| {
            let is_near = |replica| hub.replicas_of(rank).contains(&replica);
            let holders = spread.holders(retrieval, is_near).at(|| place(name))?;
            Ok((holders.iter().flatten().all(|&replica| is_near(replica)), holders))
        };
        let by_rank = (0..hub.ranks()).map(holders).collect::<Result<Vec<_>>>()?;
        let (holders, own) =
            (&by_rank[hub.rank()].1, |local: usize| &self.states[local].variables[index].host);
        if by_rank.iter().all(|(has_all, _)| *has_all) {
            return fetched
                .and_then(|()| spread.assemble(holders, |at| Ok(own(at - hub.local().start).clone())));
        }
        let (locals, len) = (self.states.len(), host.byte_len());
        let parts = fetched.and_then(|()| {
            Ok((0..locals).map(|local| own(local).try_bytes()).collect::<Result<Vec<_>>>()?.concat())
        });
        let all = hub.meet(&format!("read {}", place(name)), parts)?;
        spread.assemble(holders, |at| {
            Tensor::from_bytes(host.info().clone(), &all[at / locals][at % locals * len..][..len])
        })
    }

    /// Each replica's part of a tensor that is to be a variable's.
    pub(super) fn split(&self, index: usize, contents: &Tensor) -> Result<Vec<Tensor>> {
        let Variable { name, spread, .. } = &self.variables()[index];
        let (wanted, given) = (Spread::host_info(spread), contents.info());
        ensure!(wanted == *given, Shape: "{} is {wanted:?}, but was given {given:?}", place(name));
        self.hub.local().map(|replica| spread.part(contents, replica)).collect()
    }

    /// Sets the host's copies.
    pub(super) fn set(&mut self, index: usize, parts: Vec<Tensor>) {
        for (state, part) in self.states.iter_mut().zip(parts) {
            (state.variables[index].host, state.variables[index].sync) = (part, SyncState::HostNewer);
        }
    }

    /// Starts each variable whose row is in a user's file from what the file holds, or else writes it there.
    pub(super) fn open_saved_rows(&mut self) -> Result<()> {
        let mut inherited = Vec::new();
        let mut missing = Vec::new();
        for (index, variable) in self.variables().iter().enumerate().filter(|(_, held)| held.is_in_file) {
            let Some((buffer, row)) = variable.row else { continue };
            let own = self.states.iter().map(|state| u8::from(state.remote.is_written(buffer, row)));
            let is_saved = self.hub.meet("open a remote variable", Ok(own.collect()))?.concat();
            if !is_saved.contains(&1) || variable.scratch.is_some() {
                missing.push(index);
            } else if !is_saved.contains(&0) {
                inherited.push(index);
            } else {
                let error =
                    error!(Io: "the file of remote buffer {buffer} holds row {row} for only some replicas");
                let help =
                    "use as many replicas as wrote the file, or start a new file and load a checkpoint";
                return Err(error.at(place(&variable.name)).with_help(help));
            }
        }
        for index in missing {
            self.transfer(index, Variable::upload)?;
        }
        for index in inherited {
            for state in &mut self.states {
                state.variables[index].sync = SyncState::DeviceNewer;
            }
            self.follow_device(index)?;
        }
        Ok(())
    }

    /// Each replica's row of a tensor that has a first axis for them, if there are several.
    fn rows(&self, tensor: &Tensor) -> Result<Vec<Tensor>> {
        match self.states.len() {
            1 => Ok(vec![tensor.clone()]),
            locals => (0..locals).map(|local| tensor.unstack(&[locals], local)).collect(),
        }
    }
}

fn place(name: &str) -> String {
    format!("the variable `{}`", name.escape_debug())
}

/// Undoes [`Host::rows`].
fn stacked(mut rows: Vec<Tensor>) -> Result<Tensor> {
    if rows.len() == 1 { Ok(rows.swap_remove(0)) } else { Tensor::stack(&[rows.len()], &rows) }
}

impl Session {
    pub(super) fn host(&self) -> Host<'_> {
        let turn = lock(&self.turn);
        Host {
            states: self.locals.iter().map(|local| lock(&local.state)).collect(),
            _turn: turn,
            hub: &self.hub,
        }
    }

    /// The names of the variables, in the order in which they were added.
    pub fn variables(&self) -> Vec<String> {
        self.host().variables().iter().map(|variable| variable.name.clone()).collect()
    }

    /// A variable's newest contents, fetched from the device if need be, in the shape that its
    /// [`Retrieval`] gives.
    ///
    /// If some process does not hold all of that, as with a variable sharded across them, every rank must call this.
    pub fn read_variable(&self, name: &str) -> Result<Tensor> {
        let mut host = self.host();
        let index = host.index_of(name)?;
        let retrieval = host.variables()[index].spread.retrieval;
        host.read(index, retrieval)
    }

    /// Sets a variable, on the host and on the device. A 16-bit weight and its
    /// [`master`](crate::ir::ValueSettings::master) copy are set together.
    pub fn write_variable(&self, name: &str, contents: impl Into<Tensor>) -> Result<()> {
        let mut host = self.host();
        let index = host.index_of(name)?;
        if let Some(partner) = host.assign(index, &contents.into())? {
            host.transfer(partner, Variable::upload)?;
        }
        host.transfer(index, Variable::upload)
    }

    /// The host's copy of a variable, which may be stale.
    pub fn host_copy(&self, name: &str) -> Result<Tensor> {
        let host = self.host();
        host.join(host.index_of(name)?, Retrieval::OnePerGroup, Ok(()))
    }

    /// Sets the host's copy of a variable, and of any master copy, and uploads nothing.
    pub fn set_host_copy(&self, name: &str, contents: impl Into<Tensor>) -> Result<()> {
        let mut host = self.host();
        let index = host.index_of(name)?;
        host.assign(index, &contents.into()).map(drop)
    }

    /// Which copy of a variable was written last.
    pub fn sync_state(&self, name: &str) -> Result<SyncState> {
        let host = self.host();
        Ok(host.variables()[host.index_of(name)?].sync)
    }

    /// Uploads every variable whose host copy is newer.
    pub fn weights_from_host(&self) -> Result<()> {
        self.host().transfer_all(Variable::upload)
    }

    /// Fetches every variable whose device copy is newer.
    pub fn weights_to_host(&self) -> Result<()> {
        self.host().transfer_all(Variable::fetch)
    }

    /// Reads a row of a remote buffer. Here and on streams, several replicas in this process add a first axis.
    pub fn read_remote(&self, buffer: i64, row: i64) -> Result<Tensor> {
        stacked(
            self.host()
                .states
                .iter()
                .map(|state| state.remote.read_row(buffer, row))
                .collect::<Result<_>>()?,
        )
    }

    /// Writes a row of a remote buffer.
    pub fn write_remote(&self, buffer: i64, row: i64, contents: &Tensor) -> Result<()> {
        let mut host = self.host();
        let rows = contents
            .info()
            .bytes()
            .and_then(|_| host.rows(contents))
            .at(|| format!("remote buffer {buffer}"))?;
        for (state, contents) in host.states.iter_mut().zip(rows) {
            state.expose_rows();
            state.remote.write_row(buffer, row, &contents)?;
        }
        match host.variables().iter().position(|variable| variable.row == Some((buffer, row))) {
            Some(index) => host.follow_device(index),
            None => Ok(()),
        }
    }

    /// Queues a tensor for the next `HostLoad` of a stream.
    pub fn push_stream(&self, stream: &str, tensor: impl Into<Tensor>) -> Result<()> {
        let mut host = self.host();
        let rows = host.rows(&tensor.into()).at(|| format!("the stream `{}`", stream.escape_debug()))?;
        for (state, row) in host.states.iter_mut().zip(rows) {
            state.remote.from_host.entry(stream.to_owned()).or_default().push_back(row);
        }
        Ok(())
    }

    /// Takes what `HostStore` has put on a stream, oldest first. What only some replicas have stored so far stays.
    pub fn take_stream(&self, stream: &str) -> Result<Vec<Tensor>> {
        let mut host = self.host();
        let queues: Vec<_> =
            host.states.iter_mut().map(|state| state.remote.to_host.get_mut(stream)).collect();
        let mut queues = queues.into_iter().collect::<Option<Vec<_>>>().unwrap_or_default();
        let count = queues.iter().map(|queue| queue.len()).min().unwrap_or(0);
        let taken = (0..count).map(|at| stacked(queues.iter().map(|queue| queue[at].clone()).collect()));
        let taken = taken.collect::<Result<_>>().at(|| format!("the stream `{}`", stream.escape_debug()))?;
        queues.iter_mut().for_each(|queue| drop(queue.drain(..count)));
        Ok(taken)
    }

    /// Starts the random numbers again from a seed. Each run, and each replica, then draws different ones.
    pub fn set_seed(&self, seed: u64) {
        self.seed.store(seed, Ordering::Relaxed);
        self.runs.store(0, Ordering::Relaxed);
    }
}

/// The sum that an all-reduce would give.
fn sum(copies: &[Tensor]) -> Result<Tensor> {
    let copies = copies.iter().map(Tensor::in_memory).collect::<Result<Vec<_>>>()?;
    let parts: Vec<_> = copies.iter().map(Tensor::aligned_bytes).collect();
    let mut total = Tensor::zeros(copies[0].info().clone())?;
    crate::kernel::reduce(CollectiveOperator::Add, total.dtype(), &parts, total.bytes_mut()?)?;
    Ok(total)
}
