//! What one replica keeps from run to run: its variables, remote buffers and streams.

use std::path::Path;

use crate::ir::{Ir, Role, ValueId, ValueKind, seed_tensor, seed_words};
use crate::kernel::{FileRows, RamRows, Remote, Rows};
use crate::replica::Spread;
use crate::tensor::{Excerpt, Tensor};
use crate::transform::{Environment, Held, Knowledge};
use crate::{Context, Result};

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
    pub spread: Spread,
    /// The host's copy of this replica's part. It shares its memory with `device` until one is written.
    pub host: Tensor,
    pub device: Tensor,
    pub sync: SyncState,
    /// The buffer and the row that stand for `device`, which is then empty.
    pub row: Option<(i64, i64)>,
    /// Whether it shows the state of the random numbers.
    pub is_seed: bool,
    pub is_accumulator: bool,
}

impl Variable {
    pub(super) fn upload(&mut self, remote: &mut Remote) -> Result<()> {
        if self.sync == SyncState::HostNewer {
            match self.row {
                Some((buffer, row)) => remote.write_row(buffer, row, &self.host)?,
                None => {
                    self.host = self.host.in_memory()?;
                    self.device = self.host.clone();
                }
            }
            self.sync = SyncState::InSync;
        }
        Ok(())
    }

    pub(super) fn fetch(&mut self, remote: &mut Remote) -> Result<()> {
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
pub(super) type Transfer = fn(&mut Variable, &mut Remote) -> Result<()>;

pub(super) struct State {
    pub variables: Vec<Variable>,
    pub remote: Remote,
}

impl State {
    /// That of one of the `replicas`. Remote buffers that have no file of their own go in `folder`, or else in RAM.
    pub(super) fn new(ir: &Ir, folder: Option<&Path>, replica: usize, replicas: usize) -> Result<Self> {
        let mut remote = Remote::default();
        // One file serves them all, since a model may have more buffers than a process may have open files.
        let shared = folder.filter(|_| !ir.remote_buffers.is_empty()).map(FileRows::temporary).transpose()?;
        let mut end = 0_u64;
        for (&id, buffer) in &ir.remote_buffers {
            let bytes = buffer.row.bytes()?.saturating_mul(buffer.rows) as u64;
            let rows: Box<dyn Rows> = match (&buffer.constant, &buffer.file, &shared) {
                (Some(constant), ..) => Box::new(Excerpt::whole(constant)),
                (_, Some(file), _) => {
                    let all = FileRows::open(file).at(|| format!("remote buffer {id}"))?;
                    Box::new(all.starting_at(bytes.saturating_mul(replica as u64)))
                }
                (.., Some(shared)) => {
                    let next = end.saturating_add(bytes);
                    Box::new(shared.starting_at(std::mem::replace(&mut end, next)))
                }
                _ => Box::<RamRows>::default(),
            };
            remote.register(id, buffer.row.clone(), buffer.rows, rows);
        }
        let mut variables = Vec::new();
        for value in ir.graph.values().filter(|value| value.kind() == ValueKind::Variable) {
            let (Some(name), Some(initial), Some(info)) = (value.name(), value.tensor(), value.info()) else {
                continue;
            };
            let (id, settings) = (value.handle().id, value.settings());
            let place = || format!("the variable {value}");
            let spread = Spread::new(settings.variable, info, settings.shards, replicas).at(place)?;
            let mut variable = Variable {
                id,
                name: name.to_owned(),
                host: spread.part(initial, replica).at(place)?,
                spread,
                device: Tensor::optional(None),
                sync: SyncState::HostNewer,
                row: ir.remote_variables.get(&id).copied(),
                is_seed: value.has_role(Role::RandomSeed) && seed_words(initial).is_some(),
                is_accumulator: value.has_role(Role::Accumulator),
            };
            variable.upload(&mut remote)?;
            variables.push(variable);
        }
        Ok(Self { variables, remote })
    }

    pub(super) fn transfer(&mut self, index: usize, transfer: Transfer) -> Result<()> {
        transfer(&mut self.variables[index], &mut self.remote)
    }

    /// Fills the variable that shows the state of the random numbers, if there is one.
    pub(super) fn show_seed(&mut self, seed: u64, run: u64) -> Result<()> {
        let Some(variable) = self.variables.iter_mut().find(|variable| variable.is_seed) else {
            return Ok(());
        };
        (variable.host, variable.sync) = (seed_tensor(seed, run), SyncState::HostNewer);
        variable.upload(&mut self.remote)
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
        self.variables.iter().map(|variable| variable.device.byte_len()).sum()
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
}
