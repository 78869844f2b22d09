//! Where tensors are kept, and which rows of remote buffers are theirs.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Graph, Ir, Role, TileSet, Value, ValueData, ValueKind};
use crate::replica::CommGroup;
use crate::tensor::TensorInfo;
use crate::{Result, ensure, error};

/// Where a tensor is while no op uses it. The default is on the chip.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorLocation {
    /// On the chip, or in a remote buffer.
    pub storage: Storage,
    /// The tiles that make its transfers.
    pub load_tiles: TileSet,
    /// The replicas that share one copy of a weight or a variable, each storing a shard. [`CommGroup::All`] means
    /// all those of its group.
    pub sharding: Option<CommGroup>,
}

impl TensorLocation {
    /// On the device.
    pub const ON_CHIP: Self = Self { storage: Storage::OnChip, load_tiles: TileSet::Compute, sharding: None };
    /// In a remote buffer, and loaded by the compute tiles.
    pub const OFF_CHIP: Self = Self { storage: Storage::OffChip, ..Self::ON_CHIP };
    /// A shard in a remote buffer of each replica. A tensor that is not sharded after all stays on the chip.
    pub const SHARDED: Self = Self { sharding: Some(CommGroup::All), ..Self::ON_CHIP };
    /// The default of [`Ir::set_min_sharded_elements`].
    pub const MIN_SHARDED_ELEMENTS: usize = 8192;
    /// A tensor of fewer elements stays on the chip, wherever it is told to be.
    pub const MIN_OFF_CHIP_ELEMENTS: usize = 2;

    /// Whether it is in a remote buffer, as every shard is.
    pub fn is_remote(&self) -> bool {
        self.storage == Storage::OffChip || self.sharding.is_some()
    }
}

/// The kind of memory that holds a tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Storage {
    /// The device's own.
    #[default]
    OnChip,
    /// A remote buffer.
    OffChip,
}

/// The kinds of tensor that can be given a location together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum TensorClass {
    /// What the nodes of the main graph compute.
    Activation,
    /// Floating-point constants, and the variables of neither class below.
    Weight,
    /// Variables with [`Role::OptimizerState`].
    OptimizerState,
    /// Variables with [`Role::Accumulator`].
    Accumulator,
}

impl TensorClass {
    fn of(value: &ValueData) -> Option<Self> {
        let has = |role| value.settings.as_ref().is_some_and(|settings| settings.roles.contains(&role));
        match value.kind {
            ValueKind::Activation => Some(Self::Activation),
            ValueKind::Constant => value.dtype?.is_float().then_some(Self::Weight),
            ValueKind::Variable if has(Role::Accumulator) => Some(Self::Accumulator),
            ValueKind::Variable if has(Role::OptimizerState) => Some(Self::OptimizerState),
            ValueKind::Variable => Some(Self::Weight),
            ValueKind::Stream => None,
        }
    }
}

impl Graph {
    /// Says where a variable, a constant or an activation of the main graph is kept, whatever its class says.
    pub fn set_location<T>(&mut self, value: Value<T>, location: TensorLocation) -> Result<()> {
        let id = self.id_of(value)?;
        ensure!(self[id].kind != ValueKind::Stream, Graph: "{} is an input, so it comes from the host", self.describe(id));
        Arc::make_mut(self[id].settings.get_or_insert_default()).location = Some(location);
        Ok(())
    }

    /// A row for transfers whose buffer id is -1. The session chooses the buffer and the row: all the rows that
    /// reach one transfer, through calls, loops, views and arithmetic, share a buffer.
    pub fn remote_row(&mut self) -> Value<u32> {
        let row = self.scalar(0);
        self.remote_argument(row)
    }

    /// As [`remote_row`](Self::remote_row), for `count` adjacent rows. It holds the first, and the count.
    pub fn remote_rows(&mut self, count: u32) -> Value<u32> {
        let rows = self.vector([0, count]);
        self.remote_argument(rows)
    }

    fn remote_argument(&mut self, value: Value<u32>) -> Value<u32> {
        Arc::make_mut(self[value.id].settings.get_or_insert_default()).roles.push(Role::RemoteArgument);
        value
    }
}

impl Ir {
    /// As [`add_remote_buffer`](Self::add_remote_buffer), with the rows one after another in a file, which is
    /// created if need be and outlasts the session. The rows that it already has count as written.
    pub fn add_remote_buffer_in_file(
        &mut self,
        id: i64,
        row: TensorInfo,
        rows: usize,
        file: impl Into<PathBuf>,
    ) -> Result<()> {
        self.add_remote_buffer(id, row, rows)?;
        self.remote_buffers.entry(id).and_modify(|buffer| buffer.file = Some(file.into()));
        Ok(())
    }

    /// Keeps a variable in a row of a registered buffer, and so off the device. If the buffer's file has that row
    /// already, the variable starts from it.
    pub fn set_remote_variable<T>(&mut self, variable: Value<T>, buffer: i64, row: i64) -> Result<()> {
        let id = self.graph.id_of(variable)?;
        let (value, name) = (&self.graph[id], self.graph.describe(id));
        ensure!(value.kind == ValueKind::Variable, Graph: "{name} is not a variable");
        let found = self.remote_buffers.get(&buffer).ok_or_else(|| {
            error!("remote buffer {buffer} is not registered")
                .with_help("register it with `Ir::add_remote_buffer`")
        })?;
        let (held, given, rows) = (&found.row, self.graph.info(variable)?, found.rows);
        ensure!(held == given, Shape: "a row of remote buffer {buffer} is {held:?}, but {name} is {given:?}");
        ensure!(
            usize::try_from(row).is_ok_and(|row| row < rows),
            "row {row} is out of range: remote buffer {buffer} has {rows}"
        );
        if let Some((&other, _)) =
            self.remote_variables.iter().find(|&(&other, &at)| other != id && at == (buffer, row))
        {
            return Err(error!(
                "row {row} of remote buffer {buffer} already holds {}",
                self.graph.describe(other)
            ));
        }
        self.remote_variables.insert(id, (buffer, row));
        Ok(())
    }

    /// The buffer and the row that [`set_remote_variable`](Self::set_remote_variable) gave a variable.
    pub fn remote_variable<T>(&self, variable: Value<T>) -> Option<(i64, i64)> {
        self.remote_variables.get(&self.graph.id_of(variable).ok()?).copied()
    }

    /// Says where the tensors of a class are kept.
    pub fn set_class_location(&mut self, class: TensorClass, location: TensorLocation) {
        self.class_locations.insert(class, location);
    }

    /// Sets the fewest elements in a tensor that its class shards. A collective costs more than a small one saves.
    pub fn set_min_sharded_elements(&mut self, elements: usize) {
        self.min_sharded_elements = elements;
    }

    /// Where a tensor of the main graph is kept: as it was told, or else as its class was.
    pub fn location<T>(&self, value: Value<T>) -> Result<TensorLocation> {
        let data = self.graph.data_of(value)?;
        let own = data.settings.as_ref().and_then(|settings| settings.location);
        let mut told =
            own.or_else(|| self.class_locations.get(&TensorClass::of(data)?).copied()).unwrap_or_default();
        let len =
            data.info.as_ref().map(|info| info.with_shape(info.meta_shape().unwrap_or(info.shape())).len());
        let is_small = len.is_some_and(|len| len < TensorLocation::MIN_OFF_CHIP_ELEMENTS);
        if data.data.is_none() || (own.is_none() && len < Some(self.min_sharded_elements)) {
            told.sharding = None;
        }
        Ok(match self.remote_variable(value) {
            Some(_) => TensorLocation { storage: Storage::OffChip, ..told },
            None if is_small || data.dtype.is_some_and(|dtype| dtype.size().is_none()) => {
                TensorLocation::ON_CHIP
            }
            None => told,
        })
    }
}
