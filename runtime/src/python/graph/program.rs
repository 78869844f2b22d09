//! A whole program: the main graph, its remote buffers, and what each run returns.

use std::path::PathBuf;

use pyo3::prelude::*;

use super::tensor_settings::Location;
use super::{Held, PyGraph, PyTensor};
use crate::error;
use crate::ir::{Graph, Return, TensorClass};
use crate::python::convert::enums::{Member, ReturnType};
use crate::python::convert::info::{PyTensorInfo, Size};

/// A main graph, with its remote buffers and its data flow. A session takes either, to the same effect.
#[pyclass(name = "Ir", frozen)]
pub(super) struct PyIr {
    /// The main graph.
    #[pyo3(get)]
    pub main_graph: Py<PyGraph>,
}

#[pymethods]
impl PyIr {
    #[new]
    fn new(py: Python<'_>) -> PyResult<Self> {
        Ok(Self { main_graph: Py::new(py, PyGraph::from(Graph::new()))? })
    }

    /// Registers a remote buffer of `rows` rows: in memory, or one after another in a file that outlasts the
    /// session. An id that an op uses and nobody registers gets one row.
    #[pyo3(signature = (id, row, rows = Size(1), *, file = None), text_signature = "($self, id, row, rows=1, *, file=None)")]
    fn add_remote_buffer(
        &self,
        py: Python<'_>,
        id: i64,
        row: PyTensorInfo,
        rows: Size,
        file: Option<PathBuf>,
    ) -> PyResult<()> {
        self.main_graph.bind(py).edit(|ir| match file {
            Some(file) => ir.add_remote_buffer_in_file(id, row.0, rows.0, file),
            None => ir.add_remote_buffer(id, row.0, rows.0),
        })
    }

    /// The info of a row and the number of rows, if the buffer is registered.
    fn remote_buffer(&self, py: Python<'_>, id: i64) -> PyResult<Option<(PyTensorInfo, usize)>> {
        let graph = self.main_graph.try_borrow(py)?;
        Ok(graph.ir.remote_buffer(id).map(|buffer| (PyTensorInfo(buffer.row.clone()), buffer.rows)))
    }

    /// Says where the tensors of a class are kept.
    fn set_class_location(
        &self,
        py: Python<'_>,
        tensor_class: Member<TensorClass>,
        location: Location,
    ) -> PyResult<()> {
        self.main_graph.bind(py).edit(|ir| {
            ir.set_class_location(tensor_class.0, location.0);
            Ok(())
        })
    }

    /// Makes one run execute the graph for `batches` batches of `micro_batches` each. Inputs gain those two leading
    /// axes, less any of size 1.
    #[pyo3(signature = (batches, micro_batches = Size(1)), text_signature = "($self, batches, micro_batches=1)")]
    fn set_batches_per_step(&self, py: Python<'_>, batches: Size, micro_batches: Size) -> PyResult<()> {
        self.main_graph.bind(py).edit(|ir| ir.set_batches_per_step(batches.0, micro_batches.0))
    }

    /// Returns a tensor after the graph's outputs, or says how an output is returned. `EVERY_N` takes a period.
    #[pyo3(signature = (tensor, return_type = Member(ReturnType::All), period = None))]
    fn anchor(
        &self,
        py: Python<'_>,
        tensor: &PyTensor,
        return_type: Member<ReturnType>,
        period: Option<Size>,
    ) -> PyResult<()> {
        let returned = match (return_type.0, period) {
            (ReturnType::All, None) => Return::All,
            (ReturnType::EveryN, Some(period)) => Return::EveryN(period.0),
            (ReturnType::Final, None) => Return::Final,
            (ReturnType::Sum, None) => Return::Sum,
            _ => return Err(error!("EVERY_N needs a period, and no other return type takes one").into()),
        };
        let graph = self.main_graph.bind(py);
        let value = graph.own(tensor)?;
        graph.edit(|ir| ir.anchor(value, returned))
    }

    /// Sets the fewest elements in a tensor that its class shards.
    fn set_min_sharded_elements(&self, py: Python<'_>, elements: Size) -> PyResult<()> {
        self.main_graph.bind(py).edit(|ir| {
            ir.set_min_sharded_elements(elements.0);
            Ok(())
        })
    }

    /// Makes a run a pipeline of `micro_batches`, for which inputs and outputs gain a first axis. The ops need
    /// devices: see `Graph.place`.
    fn pipeline(&self, py: Python<'_>, micro_batches: Size) -> PyResult<()> {
        self.main_graph.bind(py).edit(|ir| ir.pipeline(micro_batches.0))
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.main_graph.is(&other.main_graph)
    }

    fn __hash__(&self) -> usize {
        self.main_graph.as_ptr().addr()
    }
}
