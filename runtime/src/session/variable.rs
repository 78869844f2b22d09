//! One replica's part of a variable: its copy on the host, and its copy on the device.

use crate::Result;
use crate::ir::ValueId;
use crate::kernel::Remote;
use crate::replica::Spread;
use crate::tensor::Tensor;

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
    /// What `device` was when the run under way began. A write copies the tensor for as long as this shares it.
    pub backup: Option<Tensor>,
    pub sync: SyncState,
    /// The buffer and the row that stand for `device`, which is then empty.
    pub row: Option<(i64, i64)>,
    /// Whether that row is in a file which outlasts the session.
    pub is_in_file: bool,
    /// If its contents matter only within a run, what the host sees of it after one.
    pub scratch: Option<Tensor>,
    /// Whether it shows the state of the random numbers.
    pub is_seed: bool,
    /// Whether it shows the number of the micro-batch.
    pub is_micro_batch: bool,
    pub is_accumulator: bool,
    /// The wider variable that it is a rounding of.
    pub master: Option<ValueId>,
    /// Whether the host has written that one since the last run.
    pub is_set_from_master: bool,
}

/// [`Variable::upload`] or [`Variable::fetch`].
pub(super) type Transfer = fn(&mut Variable, &mut Remote) -> Result<()>;

impl Variable {
    pub(super) fn upload(&mut self, remote: &mut Remote) -> Result<()> {
        if self.sync == SyncState::HostNewer {
            if self.row.is_none() {
                self.host = self.host.in_memory()?;
            }
            self.set_on_device(self.host.clone(), remote)?;
            self.sync = SyncState::InSync;
        }
        Ok(())
    }

    pub(super) fn fetch(&mut self, remote: &mut Remote) -> Result<()> {
        if self.sync == SyncState::DeviceNewer {
            self.host = self.on_device(remote)?;
            self.sync = SyncState::InSync;
        }
        Ok(())
    }

    pub(super) fn on_device(&self, remote: &Remote) -> Result<Tensor> {
        match self.row {
            Some((buffer, row)) => remote.read_row(buffer, row),
            None => Ok(self.device.clone()),
        }
    }

    pub(super) fn set_on_device(&mut self, contents: Tensor, remote: &mut Remote) -> Result<()> {
        self.note_device_write();
        match self.row {
            Some((buffer, row)) => remote.write_row(buffer, row, &contents)?,
            None => self.device = contents,
        }
        Ok(())
    }

    /// A host copy that awaits upload stays newer.
    pub(super) fn note_device_write(&mut self) {
        if self.sync == SyncState::InSync && self.scratch.is_none() {
            self.sync = SyncState::DeviceNewer;
        }
    }

    pub(super) fn back_up(&mut self) {
        if self.backup.is_none() && self.scratch.is_none() {
            self.backup = Some(self.device.clone());
        }
    }

    /// Forgets what a checkpoint or the host put in a scratch variable.
    pub(super) fn reset_scratch(&mut self) {
        if let Some(first) = &self.scratch {
            self.host = first.clone();
        }
    }
}
