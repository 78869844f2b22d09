//! What one replica keeps from run to run: its variables, remote buffers and streams.

use std::path::Path;

use rustc_hash::FxHashSet;

use super::variable::{SyncState, Transfer, Variable};
use crate::ir::{Ir, Role, ValueId, ValueKind, seed_tensor, seed_words};
use crate::kernel::{FileRows, RamRows, Remote, Rows, TempRows};
use crate::replica::Spread;
use crate::tensor::{DataType, Excerpt, Tensor, TensorInfo};
use crate::transform::{Environment, Held, Knowledge};
use crate::{Context, Result};

pub(super) struct State {
    /// In the order of their ids.
    pub variables: Vec<Variable>,
    pub remote: Remote,
    /// The rows that hold a variable or a constant, and so are never found unwritten.
    pub filled_rows: FxHashSet<(i64, i64)>,
    /// Whether the run under way has begun to write what it has no backup of.
    pub has_committed: bool,
    /// Whether a run failed after that, so that the variables hold part of an update.
    pub is_torn: bool,
}

impl State {
    /// That of one of the `replicas`. Remote buffers that have no file of their own go in `folder`, or else in RAM.
    /// Nothing is written to a user's file: a variable that has its row in one is yet to be uploaded.
    pub(super) fn new(ir: &Ir, folder: Option<&Path>, replica: usize, replicas: usize) -> Result<Self> {
        let mut remote = open_buffers(ir, folder, replica)?;
        let mut filled_rows: FxHashSet<_> = ir.remote_variables.values().copied().collect();
        for (&id, buffer) in &ir.remote_buffers {
            if buffer.constant.is_some() {
                filled_rows.insert((id, 0));
            }
        }
        let mut variables = Vec::new();
        for value in ir.graph.values().filter(|value| value.kind() == ValueKind::Variable) {
            let (Some(name), Some(initial), Some(info)) = (value.name(), &value.stored().data, value.info())
            else {
                continue;
            };
            let id = value.handle().id;
            let settings = value.settings();
            let place = || format!("the variable {value}");
            let spread = Spread::new(settings.variable, info, settings.shards, replicas).at(place)?;
            let host = spread.part(initial, replica).at(place)?;
            let row = ir.remote_variables.get(&id).copied();
            let mut variable = Variable {
                id,
                name: name.to_owned(),
                spread,
                scratch: value.has_role(Role::Scratch).then(|| host.clone()),
                host,
                device: Tensor::optional(None),
                backup: None,
                sync: SyncState::HostNewer,
                row,
                is_in_file: row.is_some_and(|(buffer, _)| ir.remote_buffers[&buffer].file.is_some()),
                is_seed: value.has_role(Role::RandomSeed) && seed_words(initial).is_some(),
                is_micro_batch: value.has_role(Role::MicroBatch)
                    && *info == TensorInfo::new(DataType::U32, [0; 0]),
                is_accumulator: value.has_role(Role::Accumulator),
                master: settings.master.map(|master| master.id),
                is_set_from_master: false,
            };
            if let Some((buffer, row)) = row.filter(|_| variable.scratch.is_some()) {
                remote.never_back_up(buffer, row);
            }
            if !variable.is_in_file {
                variable.upload(&mut remote)?;
            }
            variables.push(variable);
        }
        Ok(Self { variables, remote, filled_rows, has_committed: false, is_torn: false })
    }

    pub(super) fn index_of(&self, id: ValueId) -> Option<usize> {
        self.variables.binary_search_by_key(&id, |variable| variable.id).ok()
    }

    pub(super) fn transfer(&mut self, index: usize, transfer: Transfer) -> Result<()> {
        transfer(&mut self.variables[index], &mut self.remote)
    }

    /// Fills the variables that show the state of the random numbers and the number of the micro-batch.
    pub(super) fn show_position(&mut self, seed: u64, run: u64, micro_batch: usize) -> Result<()> {
        for variable in &mut self.variables {
            let contents = if variable.is_seed {
                seed_tensor(seed, run)
            } else if variable.is_micro_batch {
                Tensor::scalar(micro_batch as u32)
            } else {
                continue;
            };
            self.remote.start_backups();
            variable.back_up();
            variable.set_on_device(contents, &mut self.remote)?;
        }
        Ok(())
    }

    /// Notes that the rows of remote variables may be written.
    pub(super) fn expose_rows(&mut self) {
        for variable in self.variables.iter_mut().filter(|variable| variable.row.is_some()) {
            variable.note_device_write();
        }
    }

    /// The bytes that the variables take on the device.
    pub(super) fn device_bytes(&self) -> usize {
        self.variables.iter().map(|variable| variable.device.byte_len()).sum()
    }

    /// Puts the variables in a run's environment. Those that it may change are backed up and moved there, so that
    /// they can be written in place; returns whether there are any.
    pub(super) fn lend(
        &mut self,
        environment: &mut Environment,
        may_change: impl Fn(ValueId) -> bool,
    ) -> bool {
        let mut has_lent = false;
        for variable in &mut self.variables {
            variable.is_set_from_master = false;
            let tensor = if may_change(variable.id) {
                has_lent = true;
                variable.back_up();
                std::mem::replace(&mut variable.device, Tensor::optional(None))
            } else {
                variable.device.clone()
            };
            environment.insert(variable.id, Held { tensor, knowledge: Knowledge::Runtime });
        }
        has_lent
    }

    /// Undoes [`lend`](Self::lend), also after a run that failed.
    pub(super) fn take_back(&mut self, environment: &mut Environment, may_change: impl Fn(ValueId) -> bool) {
        for variable in self.variables.iter_mut().filter(|variable| may_change(variable.id)) {
            variable.device =
                environment.remove(&variable.id).map_or_else(|| variable.host.clone(), |held| held.tensor);
            variable.note_device_write();
        }
    }

    /// Whether a value is a variable that must be put back if a run stops.
    pub(super) fn needs_backup(&self, id: ValueId) -> bool {
        self.index_of(id).is_some_and(|index| self.variables[index].scratch.is_none())
    }

    /// Lets a variable that the run has not changed so far be written without a copy.
    pub(super) fn release_backup(&mut self, id: ValueId, environment: &Environment) {
        let (Some(index), Some(held)) = (self.index_of(id), environment.get(&id)) else { return };
        self.variables[index].backup.take_if(|backup| backup.identity() == held.tensor.identity());
    }

    pub(super) fn drop_backups(&mut self) {
        for variable in &mut self.variables {
            variable.backup = None;
        }
        self.remote.drop_backups();
    }

    /// Keeps what a run wrote if it was whole, and undoes it otherwise. Returns true if that could not be done.
    pub(super) fn end_run(&mut self, is_whole: bool) -> bool {
        let has_committed = std::mem::take(&mut self.has_committed);
        let mut is_torn = false;
        if is_whole {
            self.is_torn = false;
            for variable in &mut self.variables {
                variable.reset_scratch();
            }
        } else {
            is_torn = has_committed || self.roll_back().is_err();
            self.is_torn |= is_torn;
        }
        self.drop_backups();
        is_torn
    }

    fn roll_back(&mut self) -> Result<()> {
        for variable in &mut self.variables {
            if let Some(backup) = variable.backup.take() {
                variable.device = backup;
            }
        }
        self.remote.roll_back()
    }
}

fn open_buffers(ir: &Ir, folder: Option<&Path>, replica: usize) -> Result<Remote> {
    let mut remote = Remote::default();
    // They share their files, since a model may have more buffers than a process may have open files.
    let shared = folder.filter(|_| !ir.remote_buffers.is_empty()).map(TempRows::create).transpose()?;
    let mut end = 0_u64;
    for (&id, buffer) in &ir.remote_buffers {
        let bytes = buffer.row.bytes()?.saturating_mul(buffer.rows) as u64;
        let rows: Box<dyn Rows> = match (&buffer.constant, &buffer.file, &shared) {
            (Some(constant), ..) => Box::new(Excerpt::whole(constant)),
            (_, Some(file), _) => {
                let start = bytes.saturating_mul(replica as u64);
                let backup_folder = folder.map_or_else(std::env::temp_dir, Path::to_owned);
                Box::new(FileRows::open(file, start, &backup_folder).at(|| format!("remote buffer {id}"))?)
            }
            (.., Some(shared)) => {
                let next = end.saturating_add(bytes);
                Box::new(shared.starting_at(std::mem::replace(&mut end, next)))
            }
            _ => Box::<RamRows>::default(),
        };
        remote.register(id, buffer.row.clone(), buffer.rows, rows);
    }
    Ok(remote)
}
