//! An entry of a plan's tensor table.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::ir::TileSet;
use crate::python::convert::enums::Member;
use crate::python::convert::info::PyTensorInfo;
use crate::python::module::defined;
use crate::tensor::{DataType, Layout};
use crate::{DeviceTensor, Residence, TensorTable, ViewChanger};

/// A view of a buffer on the device.
#[pyclass(name = "DeviceTensor", frozen)]
pub struct PyDeviceTensor {
    table: Arc<TensorTable>,
    entry: DeviceTensor,
}

impl PyDeviceTensor {
    pub(super) fn new(table: Arc<TensorTable>, entry: &DeviceTensor) -> Self {
        Self { table, entry: entry.clone() }
    }
}

fn layout<'py>(py: Python<'py>, layout: &Layout) -> PyResult<Bound<'py, PyAny>> {
    defined(py, "Layout")?.call1((
        PyTuple::new(py, layout.shape())?,
        PyTuple::new(py, layout.strides())?,
        layout.offset(),
    ))
}

#[pymethods]
impl PyDeviceTensor {
    /// That of its tensor, or else of the op that makes it. One that is taken gets `#2`, `#3` and so on after it.
    #[getter]
    fn name(&self) -> &str {
        &self.entry.name
    }

    /// What the graph says that it is. Scratch memory is not in the graph.
    #[getter]
    fn info(&self) -> Option<PyTensorInfo> {
        self.entry.info.clone().map(PyTensorInfo)
    }

    /// The type of its elements.
    #[getter]
    fn dtype(&self) -> Member<DataType> {
        Member(self.entry.dtype)
    }

    /// The number of its buffer, which other tensors may share.
    #[getter]
    fn buffer(&self) -> usize {
        self.entry.buffer
    }

    /// Where that is: "arena", "input", "output", "variable" or "constant".
    #[getter]
    fn residence(&self) -> String {
        match self.entry.residence {
            Residence::Arena(_) => "arena".to_owned(),
            other => format!("{other:?}").to_lowercase(),
        }
    }

    /// The byte of the arena at which its buffer starts, if it is there.
    #[getter]
    fn arena_offset(&self) -> Option<usize> {
        if let Residence::Arena(offset) = self.entry.residence { Some(offset) } else { None }
    }

    /// The device that holds it, within a replica.
    #[getter]
    fn device(&self) -> u32 {
        self.entry.device
    }

    /// The tiles that hold it.
    #[getter]
    fn tile_set(&self) -> Member<TileSet> {
        Member(self.entry.tile_set)
    }

    /// The elements of the buffer that it has.
    #[getter]
    fn stored<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        layout(py, &self.entry.stored)
    }

    /// What leads from the stored tensor to the view: each is "shard" or "gathered", with the shape of the whole.
    #[getter]
    fn view_changers<'py>(&self, py: Python<'py>) -> PyResult<Vec<(&'static str, Bound<'py, PyTuple>)>> {
        let describe = |changer: &ViewChanger| match changer {
            ViewChanger::Shard { whole } => Ok(("shard", PyTuple::new(py, whole)?)),
            ViewChanger::Gathered { whole } => Ok(("gathered", PyTuple::new(py, whole)?)),
        };
        self.entry.view_changers.iter().map(describe).collect()
    }

    /// What steps read and write. On the first replica, that is the tensor that the graph means.
    #[getter]
    fn view<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        layout(py, &self.entry.view)
    }

    /// The tensor that the graph means, on one member of the group of replicas that it is sharded over.
    fn view_on<'py>(&self, py: Python<'py>, member: usize) -> PyResult<Bound<'py, PyAny>> {
        layout(py, &self.entry.view_on(member)?)
    }

    /// The names of the other entries that share an element with it.
    #[getter]
    fn aliases(&self) -> PyResult<Vec<&str>> {
        Ok(self.table.aliases(&self.entry.name)?.into_iter().map(|other| &*other.name).collect())
    }

    /// Whether an op may take it as an alias. To be written in parallel it must be no constant, and repeat no element.
    #[pyo3(signature = (require_parallel_writable = true))]
    fn can_alias(&self, require_parallel_writable: bool) -> bool {
        self.entry.can_alias(require_parallel_writable)
    }

    /// Checks that the view follows from the stored tensor, and agrees with the graph.
    fn verify(&self) -> PyResult<()> {
        Ok(self.entry.verify()?)
    }

    fn __repr__(&self) -> String {
        let DeviceTensor { name, dtype, view, buffer, .. } = &self.entry;
        format!(
            "<DeviceTensor {name:?}: {dtype} {:?} in buffer {buffer}, {}>",
            view.shape(),
            self.residence()
        )
    }
}
