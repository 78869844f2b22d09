//! What lasts from run to run, and the host's access to it: variables, remote buffers, streams and the seed.

use std::path::Path;
use std::sync::atomic::Ordering;

use super::{Session, lock};
use crate::ir::{Ir, Role, ValueId, ValueKind, seed_tensor, seed_words};
use crate::kernel::{FileRows, RamRows, Remote, Rows};
use crate::tensor::{Excerpt, Tensor};
use crate::transform::{Environment, Held, Knowledge};
use crate::{Context, Result, ensure, error};

/// Which copy of a variable was written last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyncState {
    /// The two are equal.
    InSync,
    /// The host's has not been uploaded. Runs use the device's.
    HostNewer,
    /// A run may have changed the device's.
    DeviceNewer,
}

pub(super) struct Variable {
    pub id: ValueId,
    pub name: String,
    /// Shares its memory with `device` until one is written.
    pub host: Tensor,
    pub device: Tensor,
    pub sync: SyncState,
    /// The buffer and the row that stand for `device`, which is then empty.
    pub row: Option<(i64, i64)>,
    /// Whether it shows the state of the random numbers.
    pub is_seed: bool,
}

impl Variable {
    fn upload(&mut self, remote: &mut Remote) -> Result<()> {
        if self.sync == SyncState::HostNewer {
            match self.row {
                Some((buffer, row)) => remote.write_row(buffer, row, &self.host)?,
                None => self.device = self.host.clone(),
            }
            self.sync = SyncState::InSync;
        }
        Ok(())
    }

    fn fetch(&mut self, remote: &mut Remote) -> Result<()> {
        if self.sync == SyncState::DeviceNewer {
            self.host = self
                .row
                .map_or_else(|| Ok(self.device.clone()), |(buffer, row)| remote.read_row(buffer, row))?;
            self.sync = SyncState::InSync;
        }
        Ok(())
    }
}

/// [`Variable::upload`] or [`Variable::fetch`].
type Transfer = fn(&mut Variable, &mut Remote) -> Result<()>;

pub(super) struct State {
    pub variables: Vec<Variable>,
    pub remote: Remote,
}

impl State {
    /// Remote buffers that have no file of their own go in `folder`, or else in RAM.
    pub(super) fn new(ir: &Ir, folder: Option<&Path>) -> Result<Self> {
        let mut remote = Remote::default();
        // One file serves them all, since a model may have more buffers than a process may have open files.
        let shared = folder.filter(|_| !ir.remote_buffers.is_empty()).map(FileRows::temporary).transpose()?;
        let mut end = 0_u64;
        for (&id, buffer) in &ir.remote_buffers {
            let rows: Box<dyn Rows> = match (&buffer.constant, &buffer.file, &shared) {
                (Some(constant), ..) => Box::new(Excerpt::whole(constant)),
                (_, Some(file), _) => Box::new(FileRows::open(file).at(|| format!("remote buffer {id}"))?),
                (.., Some(shared)) => {
                    let next = end.saturating_add(buffer.row.bytes()?.saturating_mul(buffer.rows) as u64);
                    Box::new(shared.starting_at(std::mem::replace(&mut end, next)))
                }
                _ => Box::<RamRows>::default(),
            };
            remote.register(id, buffer.row.clone(), buffer.rows, rows);
        }
        let variables =
            ir.graph.values.iter().filter(|(_, value)| value.kind == ValueKind::Variable && !value.erased);
        let variables = variables.filter_map(|(id, value)| {
            let (name, host) = (value.name.as_deref()?.to_owned(), value.data.clone()?);
            let (row, sync) = (ir.remote_variables.get(&id).copied(), SyncState::HostNewer);
            let is_seed =
                value.settings.as_ref().is_some_and(|settings| settings.roles.contains(&Role::RandomSeed));
            Some(Variable {
                id,
                name,
                device: Tensor::optional(None),
                is_seed: is_seed && seed_words(&host).is_some(),
                host,
                sync,
                row,
            })
        });
        let mut state = Self { variables: variables.collect(), remote };
        state.transfer_all(Variable::upload)?;
        Ok(state)
    }

    fn transfer_all(&mut self, transfer: Transfer) -> Result<()> {
        self.variables.iter_mut().try_for_each(|variable| transfer(variable, &mut self.remote))
    }

    fn transfer(&mut self, name: &str, transfer: Transfer) -> Result<&Variable> {
        let index = self.index_of(name)?;
        transfer(&mut self.variables[index], &mut self.remote).map(|()| &self.variables[index])
    }

    /// The newest contents of each variable but the seed.
    pub(super) fn contents(&mut self) -> Result<impl Iterator<Item = (String, Tensor)>> {
        self.transfer_all(Variable::fetch)?;
        let variables = self.variables.iter().filter(|variable| !variable.is_seed);
        Ok(variables.map(|variable| (variable.name.clone(), variable.host.clone())))
    }

    /// Sets both copies of the variable at an index.
    pub(super) fn set(&mut self, index: usize, contents: Tensor) -> Result<()> {
        let variable = &mut self.variables[index];
        (variable.host, variable.sync) = (contents, SyncState::HostNewer);
        variable.upload(&mut self.remote)
    }

    /// Fills the variable that shows the state of the random numbers, if there is one.
    pub(super) fn show_seed(&mut self, seed: u64, run: u64) -> Result<()> {
        let index = self.variables.iter().position(|variable| variable.is_seed);
        index.map_or(Ok(()), |index| self.set(index, seed_tensor(seed, run)))
    }

    /// Notes that the rows of remote variables may be written.
    pub(super) fn expose_rows(&mut self) {
        for variable in self.variables.iter_mut().filter(|variable| variable.row.is_some()) {
            if variable.sync == SyncState::InSync {
                variable.sync = SyncState::DeviceNewer;
            }
        }
    }

    /// The bytes that the variables take on the device.
    pub(super) fn device_bytes(&self) -> usize {
        self.variables.iter().map(|variable| variable.device.bytes().len()).sum()
    }

    /// Puts the variables in a run's environment. Those that it may change are moved there, so that they are
    /// written in place; returns whether there are any.
    pub(super) fn lend(
        &mut self,
        environment: &mut Environment,
        may_change: impl Fn(ValueId) -> bool,
    ) -> bool {
        for Variable { id, device, .. } in &mut self.variables {
            let tensor = if may_change(*id) {
                std::mem::replace(device, Tensor::optional(None))
            } else {
                device.clone()
            };
            environment.insert(*id, Held { tensor, knowledge: Knowledge::Runtime });
        }
        self.variables.iter().any(|variable| may_change(variable.id))
    }

    /// Undoes [`lend`](Self::lend), also after a run that failed. A host copy that awaits upload stays newer.
    pub(super) fn take_back(&mut self, environment: &mut Environment, may_change: impl Fn(ValueId) -> bool) {
        for variable in self.variables.iter_mut().filter(|variable| may_change(variable.id)) {
            variable.device =
                environment.remove(&variable.id).map_or_else(|| variable.host.clone(), |held| held.tensor);
            if variable.sync == SyncState::InSync {
                variable.sync = SyncState::DeviceNewer;
            }
        }
    }

    fn variable(&mut self, name: &str) -> Result<&mut Variable> {
        self.index_of(name).map(|index| &mut self.variables[index])
    }

    fn index_of(&self, name: &str) -> Result<usize> {
        match self.variables.iter().position(|variable| variable.name == name) {
            Some(index) => Ok(index),
            None => Err(error!("there is no variable `{name}`")
                .suggest(name, self.variables.iter().map(|variable| &*variable.name))),
        }
    }
}

impl Session {
    /// The names of the variables, in the order in which they were added.
    pub fn variables(&self) -> Vec<String> {
        lock(&self.state).variables.iter().map(|variable| variable.name.clone()).collect()
    }

    /// A variable's newest contents, fetched from the device if need be.
    pub fn read_variable(&self, name: &str) -> Result<Tensor> {
        Ok(lock(&self.state).transfer(name, Variable::fetch)?.host.clone())
    }

    /// Sets a variable, on the host and on the device. Other variables are left as they are.
    pub fn write_variable(&self, name: &str, contents: impl Into<Tensor>) -> Result<()> {
        self.set_host_copy(name, contents)?;
        lock(&self.state).transfer(name, Variable::upload).map(drop)
    }

    /// The host's copy of a variable, which may be stale.
    pub fn host_copy(&self, name: &str) -> Result<Tensor> {
        Ok(lock(&self.state).variable(name)?.host.clone())
    }

    /// Sets the host's copy of a variable, and uploads nothing.
    pub fn set_host_copy(&self, name: &str, contents: impl Into<Tensor>) -> Result<()> {
        let (contents, mut state) = (contents.into(), lock(&self.state));
        let variable = state.variable(name)?;
        let (wanted, given) = (variable.host.info(), contents.info());
        ensure!(wanted == given, Shape: "the variable `{name}` is {wanted:?}, but was given {given:?}");
        (variable.host, variable.sync) = (contents, SyncState::HostNewer);
        Ok(())
    }

    /// Which copy of a variable was written last.
    pub fn sync_state(&self, name: &str) -> Result<SyncState> {
        Ok(lock(&self.state).variable(name)?.sync)
    }

    /// Uploads every variable whose host copy is newer.
    pub fn weights_from_host(&self) -> Result<()> {
        lock(&self.state).transfer_all(Variable::upload)
    }

    /// Fetches every variable whose device copy is newer.
    pub fn weights_to_host(&self) -> Result<()> {
        lock(&self.state).transfer_all(Variable::fetch)
    }

    /// Reads a row of a remote buffer.
    pub fn read_remote(&self, buffer: i64, row: i64) -> Result<Tensor> {
        lock(&self.state).remote.read_row(buffer, row)
    }

    /// Writes a row of a remote buffer.
    pub fn write_remote(&self, buffer: i64, row: i64, contents: &Tensor) -> Result<()> {
        contents.info().bytes().at(|| format!("remote buffer {buffer}"))?;
        let mut state = lock(&self.state);
        state.expose_rows();
        state.remote.write_row(buffer, row, contents)
    }

    /// Queues a tensor for the next `HostLoad` of a stream.
    pub fn push_stream(&self, stream: &str, tensor: impl Into<Tensor>) {
        lock(&self.state).remote.from_host.entry(stream.to_owned()).or_default().push_back(tensor.into());
    }

    /// Takes what `HostStore` has put on a stream, oldest first.
    pub fn take_stream(&self, stream: &str) -> Vec<Tensor> {
        lock(&self.state).remote.to_host.remove(stream).unwrap_or_default()
    }

    /// Starts the random numbers again from a seed. Each run then draws different ones.
    pub fn set_seed(&self, seed: u64) {
        self.seed.store(seed, Ordering::Relaxed);
        self.runs.store(0, Ordering::Relaxed);
    }
}
