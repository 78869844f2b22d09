//! Memory off the device: remote buffers, and the streams to and from the host.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::raw::with_bytes_mut;
use super::{RamRows, Rows};
use crate::tensor::{Element, Tensor, TensorInfo};
use crate::{Context, Result, ensure, error};

struct Buffer {
    row_info: TensorInfo,
    row_count: usize,
    rows: Box<dyn Rows>,
}

impl Buffer {
    fn row_bytes(&self) -> usize {
        self.row_info.bytes().unwrap_or(0)
    }

    fn check_row(&self, row: i64) -> Result<usize> {
        let count = self.row_count;
        usize::try_from(row).ok().filter(|&row| row < count).ok_or_else(|| {
            error!("row {row} is out of range: the buffer has {count}")
                .with_help(format!("use a row from 0 to {}, or register more rows", count - 1))
        })
    }

    fn check_transfer<T: Element>(&self, row: i64, len: usize) -> Result<usize> {
        let fits = self.row_info.dtype() == T::DATA_TYPE && self.row_info.len() == len;
        let (held, given) = (self.row_info.brief(), T::DATA_TYPE.rust_name());
        ensure!(fits, Shape: "a row is {held}, but the transfer is of {len} {given} values");
        self.check_row(row)
    }
}

/// The remote buffers and host streams of one device. Buffers keep their contents between runs.
#[derive(Default)]
pub struct Remote {
    buffers: BTreeMap<i64, Buffer>,
    /// Whether a row is backed up before it is written.
    makes_backups: bool,
    /// The buffers that have backups.
    backed_up: BTreeSet<i64>,
    /// The rows that need none.
    scratch_rows: BTreeSet<(i64, i64)>,
    pub(crate) from_host: BTreeMap<String, VecDeque<Tensor>>,
    pub(crate) to_host: BTreeMap<String, Vec<Tensor>>,
}

impl Remote {
    /// Reads one row of a buffer.
    pub fn load<T: Element>(&self, buffer: i64, row: i64, into: &mut [T]) -> Result<()> {
        let found = self.buffers.get(&buffer).ok_or_else(|| unregistered(buffer))?;
        found.check_transfer::<T>(row, into.len()).at(|| place(buffer))?;
        with_bytes_mut(into, |bytes| self.load_bytes(buffer, row, bytes))
    }

    /// As [`load`](Self::load), for any type.
    pub(crate) fn load_bytes(&self, buffer: i64, row: i64, into: &mut [u8]) -> Result<()> {
        let found = self.buffers.get(&buffer).ok_or_else(|| unregistered(buffer))?;
        let read = found.check_row(row).and_then(|index| {
            let (held, given) = (&found.row_info, into.len());
            ensure!(held.bytes()? == given, Shape: "a row is {held:?}, but the transfer is of {given} bytes");
            let unwritten =
                || error!("row {row} was never written").with_help("store to the row before loading it");
            found.rows.read(index, into)?.then_some(()).ok_or_else(unwritten)
        });
        // The buffers that a plan makes for itself mean nothing to the user.
        if buffer < 0 { read } else { read.at(|| place(buffer)) }
    }

    /// Writes one row of a buffer.
    pub fn store<T: Element>(&mut self, buffer: i64, row: i64, from: &[T]) -> Result<()> {
        let found = self.buffers.get(&buffer).ok_or_else(|| unregistered(buffer))?;
        found.check_transfer::<T>(row, from.len()).at(|| place(buffer))?;
        self.store_bytes(buffer, row, bytemuck::cast_slice(from))
    }

    fn store_bytes(&mut self, id: i64, row: i64, from: &[u8]) -> Result<()> {
        let buffer = self.buffers.get_mut(&id).ok_or_else(|| unregistered(id))?;
        let index = buffer.check_row(row).at(|| place(id))?;
        if self.makes_backups && !self.scratch_rows.contains(&(id, row)) {
            self.backed_up.insert(id);
            buffer.rows.back_up(index, from.len()).at(|| place(id))?;
        }
        buffer.rows.write(index, from).at(|| place(id))
    }

    /// Takes the next tensor that the host has put on a stream.
    pub fn receive(&mut self, stream: &str) -> Result<Tensor> {
        self.from_host.get_mut(stream).and_then(VecDeque::pop_front).ok_or_else(|| {
            error!("the host stream `{stream}` has no tensor left")
                .with_help("give it one tensor for each load, with `Session::push_stream`")
        })
    }

    /// Puts a tensor on a stream to the host.
    pub fn send(&mut self, stream: &str, tensor: Tensor) {
        self.to_host.entry(stream.to_owned()).or_default().push(tensor);
    }

    pub(crate) fn register(&mut self, id: i64, row_info: TensorInfo, row_count: usize, rows: Box<dyn Rows>) {
        self.buffers.insert(id, Buffer { row_info, row_count, rows });
    }

    /// Checks, before a run, that a buffer suits a transfer. An id that nobody registered gets one row.
    pub(crate) fn require(&mut self, id: i64, info: &TensorInfo, row: Option<i64>) -> Result<()> {
        ensure!(id >= 0, "the remote buffer id {id} is negative; give an id of 0 or more");
        let one_row = || Buffer { row_info: info.clone(), row_count: 1, rows: Box::<RamRows>::default() };
        let buffer = self.buffers.entry(id).or_insert_with(one_row);
        if buffer.row_info != *info {
            let error =
                error!(Shape: "a row is {}, but the tensor is {}", buffer.row_info.brief(), info.brief());
            return Err(error.at(place(id)).with_help("use one buffer for each type and shape"));
        }
        row.map(|row| buffer.check_row(row)).transpose().map(drop).at(|| place(id))
    }

    pub(crate) fn read_row(&self, id: i64, row: i64) -> Result<Tensor> {
        let buffer = self.buffers.get(&id).ok_or_else(|| unregistered(id))?;
        let mut tensor = Tensor::zeros(buffer.row_info.clone())?;
        self.load_bytes(id, row, tensor.bytes_mut()?)?;
        Ok(tensor)
    }

    pub(crate) fn write_row(&mut self, id: i64, row: i64, tensor: &Tensor) -> Result<()> {
        self.require(id, tensor.info(), Some(row))?;
        self.store_bytes(id, row, tensor.in_memory()?.bytes())
    }

    pub(crate) fn is_written(&self, id: i64, row: i64) -> bool {
        let Some(buffer) = self.buffers.get(&id) else { return false };
        buffer.check_row(row).is_ok_and(|index| buffer.rows.is_written(index, buffer.row_bytes()))
    }

    /// The size of all buffers when full.
    pub(crate) fn bytes(&self) -> usize {
        let size = |buffer: &Buffer| buffer.row_bytes().saturating_mul(buffer.row_count);
        self.buffers.values().map(size).fold(0, usize::saturating_add)
    }
}

/// Backups, by which the writes of a run can be undone.
impl Remote {
    pub(crate) fn start_backups(&mut self) {
        self.makes_backups = true;
    }

    /// Makes no more backups, and keeps those that there are.
    pub(crate) fn stop_backups(&mut self) {
        self.makes_backups = false;
    }

    pub(crate) fn never_back_up(&mut self, id: i64, row: i64) {
        self.scratch_rows.insert((id, row));
    }

    /// The size of the backup that a write of a row needs.
    pub(crate) fn backup_bytes(&self, id: i64, row: Option<i64>) -> usize {
        if row.is_some_and(|row| self.scratch_rows.contains(&(id, row))) {
            return 0;
        }
        self.buffers.get(&id).map_or(0, Buffer::row_bytes)
    }

    /// Puts back every row that has a backup.
    pub(crate) fn roll_back(&mut self) -> Result<()> {
        for id in &self.backed_up {
            let buffer = self.buffers.get_mut(id).ok_or_else(|| unregistered(*id))?;
            buffer.rows.roll_back(buffer.row_bytes()).at(|| place(*id))?;
        }
        Ok(())
    }

    /// Forgets the backups, and makes no more.
    pub(crate) fn drop_backups(&mut self) {
        self.makes_backups = false;
        for id in std::mem::take(&mut self.backed_up) {
            if let Some(buffer) = self.buffers.get_mut(&id) {
                buffer.rows.drop_backups();
            }
        }
    }
}

fn place(id: i64) -> String {
    format!("remote buffer {id}")
}

fn unregistered(id: i64) -> crate::Error {
    error!("{} is not registered", place(id)).with_help("register it with `Ir::add_remote_buffer`")
}
