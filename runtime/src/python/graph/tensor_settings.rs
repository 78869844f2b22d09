//! What can be recorded about a tensor: where it is kept, how it is fed and how it is updated.

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::{Held, PyTensor};
use crate::error;
use crate::ir::{BatchAxis, ExchangeStrategy, StreamMode, TensorLocation, TileSet, Update, ValueSettings};
use crate::python::convert::enums::{Member, UpdateType};
use crate::python::convert::info::Size;
use crate::python::convert::replicas::{Group, PyReplicaGrouping, PyVariableSettings, shape};
use crate::python::module::defined;

/// A `TensorLocation`, as an argument or a result.
pub(super) struct Location(pub TensorLocation);

impl FromPyObject<'_, '_> for Location {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if !object.is_instance(&defined(object.py(), "TensorLocation")?)? {
            return Err(error!(Type: "expected a TensorLocation, but was given {}", object.repr()?).into());
        }
        let (Member(storage), Member(load_tiles), sharding) = object.extract::<(_, _, Option<Group>)>()?;
        Ok(Self(TensorLocation { storage, load_tiles, sharding: sharding.map(|group| group.0) }))
    }
}

impl<'py> IntoPyObject<'py> for Location {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let TensorLocation { storage, load_tiles, sharding } = self.0;
        defined(py, "TensorLocation")?.call1((Member(storage), Member(load_tiles), sharding.map(Group)))
    }
}

impl PyTensor {
    fn configure(&self, py: Python<'_>, change: impl FnOnce(&mut ValueSettings)) -> PyResult<()> {
        self.graph(py).edit(|ir| ir.graph_mut().value_settings_mut(self.value).map(change))
    }
}

#[pymethods]
impl PyTensor {
    /// Where it is kept while no op uses it: as it was told, or else as its class was.
    #[getter]
    fn location(&self, py: Python<'_>) -> PyResult<Location> {
        let location = self.graph.try_borrow(py)?.ir.location(self.value);
        Ok(Location(location?))
    }

    #[setter]
    fn set_location(&self, py: Python<'_>, location: Location) -> PyResult<()> {
        self.graph(py).edit(|ir| ir.graph_mut().set_location(self.value, location.0))
    }

    /// The registered buffer and the row that a variable is kept in, if it was given them.
    #[getter]
    fn remote_buffer_info(&self, py: Python<'_>) -> PyResult<Option<(i64, i64)>> {
        self.read(py, |_| ())?;
        Ok(self.graph.try_borrow(py)?.ir.remote_variable(self.value))
    }

    #[setter]
    fn set_remote_buffer_info(&self, py: Python<'_>, at: (i64, i64)) -> PyResult<()> {
        self.graph(py).edit(|ir| ir.set_remote_variable(self.value, at.0, at.1))
    }

    /// The device and the tiles that it lives on, if its producer or a consumer is placed.
    #[getter]
    fn virtual_graph_id_and_tile_set(&self, py: Python<'_>) -> PyResult<Option<(u32, Member<TileSet>)>> {
        self.read(py, |value| value.placement().map(|(device, tiles)| (device, Member(tiles))))
    }

    /// The axis that grows with the batch, if just one does. An input's can be set, and the others follow.
    #[getter]
    fn batch_axis(&self, py: Python<'_>) -> PyResult<Option<usize>> {
        self.graph(py).read(|graph| graph.batch_axis(self.value))
    }

    #[setter]
    fn set_batch_axis(&self, py: Python<'_>, axis: Option<Size>) -> PyResult<()> {
        self.configure(py, |own| {
            own.batch_axis = axis.map_or(BatchAxis::None, |axis| BatchAxis::Axis(axis.0))
        })
    }

    /// How an input reaches the replicas.
    #[getter]
    fn replicated_stream_mode(&self, py: Python<'_>) -> PyResult<Member<StreamMode>> {
        self.read(py, |value| Member(value.settings().stream_mode))
    }

    #[setter]
    fn set_replicated_stream_mode(&self, py: Python<'_>, mode: Member<StreamMode>) -> PyResult<()> {
        self.configure(py, |own| own.stream_mode = mode.0)
    }

    /// The tiles that receive an input.
    #[getter]
    fn tile_set(&self, py: Python<'_>) -> PyResult<Member<TileSet>> {
        self.read(py, |value| Member(value.settings().tile_set))
    }

    #[setter]
    fn set_tile_set(&self, py: Python<'_>, tiles: Member<TileSet>) -> PyResult<()> {
        self.configure(py, |own| own.tile_set = tiles.0)
    }

    /// How far the transfers of an input or an output are moved to overlap with computing.
    #[getter]
    fn exchange_strategy(&self, py: Python<'_>) -> PyResult<Member<ExchangeStrategy>> {
        self.read(py, |value| Member(value.settings().exchange))
    }

    #[setter]
    fn set_exchange_strategy(&self, py: Python<'_>, strategy: Member<ExchangeStrategy>) -> PyResult<()> {
        self.configure(py, |own| own.exchange = strategy.0)
    }

    /// Which replicas start with the same value of a variable, and which return theirs.
    #[getter]
    fn variable_settings(&self, py: Python<'_>) -> PyResult<PyVariableSettings> {
        self.read(py, |value| PyVariableSettings(value.settings().variable))
    }

    /// The shape that reading a variable gives, with this many replicas.
    fn returned_shape<'py>(&self, py: Python<'py>, replicas: Size) -> PyResult<Bound<'py, PyTuple>> {
        shape(py, self.read(py, |value| value.returned_shape(replicas.0))?)
    }

    /// Shards a variable. The ops that use it so far get the whole, gathered; from now on it stands for the shard.
    fn shard(&self, py: Python<'_>, over: &PyReplicaGrouping) -> PyResult<()> {
        self.graph(py).build(|graph| graph.shard_variable(self.value, over.0))
    }

    /// How training changes a variable. For `COPY`, set `copy_from_tensor`.
    #[getter]
    fn variable_update_type(&self, py: Python<'_>) -> PyResult<Member<UpdateType>> {
        self.read(py, |value| match value.settings().update {
            Update::None => Member(UpdateType::None),
            Update::Gradient => Member(UpdateType::Gradient),
            Update::Copy(_) => Member(UpdateType::Copy),
        })
    }

    #[setter]
    fn set_variable_update_type(&self, py: Python<'_>, update: Member<UpdateType>) -> PyResult<()> {
        match update.0 {
            UpdateType::None => self.configure(py, |own| own.update = Update::None),
            UpdateType::Gradient => self.configure(py, |own| own.update = Update::Gradient),
            UpdateType::Copy if self.copy_from_tensor(py)?.is_some() => Ok(()),
            UpdateType::Copy => {
                Err(error!("a copy needs a source").with_help("set `copy_from_tensor`").into())
            }
        }
    }

    /// The tensor that training overwrites a variable with, as it does a running mean.
    #[getter]
    fn copy_from_tensor(&self, py: Python<'_>) -> PyResult<Option<Self>> {
        self.read(py, |value| match value.settings().update {
            Update::Copy(source) => Some(self.graph(py).tensor(source)),
            _ => None,
        })
    }

    #[setter]
    fn set_copy_from_tensor(&self, py: Python<'_>, source: &Self) -> PyResult<()> {
        let source = self.graph(py).own(source)?;
        self.configure(py, |own| own.update = Update::Copy(source))
    }
}
