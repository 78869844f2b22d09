//! What a session does for one set of inputs.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::tensors::PyDeviceTensor;
use crate::format::write_atomically;
use crate::python::convert::enums::Member;
use crate::python::module::defined;
use crate::system::Direction;
use crate::{OverlappedStream, Plan, Step};

/// What a session does for one set of inputs. It prints as the schedule.
#[pyclass(name = "Plan", frozen)]
pub struct PyPlan(Plan);

impl From<Plan> for PyPlan {
    fn from(plan: Plan) -> Self {
        Self(plan)
    }
}

#[pymethods]
impl PyPlan {
    /// The memory that it needs.
    #[getter]
    fn memory<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let memory = self.0.memory();
        defined(py, "MemoryUsage")?.call1((
            memory.peak_bytes(),
            memory.weight_bytes,
            memory.prepared_bytes,
            memory.activation_bytes,
            memory.activation_floor_bytes,
            memory.io_bytes,
            memory.stream_bytes,
            memory.remote_bytes,
        ))
    }

    /// The kernel launches, in order.
    #[getter]
    fn steps<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let class = defined(py, "Step")?;
        let step = |Step { op, name, inplace, flops, bytes, live_bytes, estimate, time, .. }| {
            let seconds = time.map(|time| time.as_secs_f64());
            class.call1((op, name, inplace, flops, bytes, live_bytes, estimate.seconds, seconds))
        };
        self.0.steps().into_iter().map(step).collect()
    }

    /// The inputs and outputs whose transfers overlap with the steps.
    #[getter]
    fn overlapped_streams<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let class = defined(py, "OverlappedStream")?;
        let stream = |OverlappedStream { name, direction, strategy, runs, bytes, estimate, .. }| {
            class.call1((
                name,
                direction == Direction::Load,
                Member(strategy),
                runs,
                bytes,
                estimate.start,
                estimate.seconds,
            ))
        };
        self.0.overlapped_streams().into_iter().map(stream).collect()
    }

    /// For each group of transfers that need one synchronisation, the indices of their steps.
    #[getter]
    fn exchanges(&self) -> Vec<Vec<usize>> {
        self.0.exchanges().into_iter().map(|exchange| exchange.steps).collect()
    }

    /// Where each tensor is on the device, by name. A value that was fused or folded away has no entry.
    #[getter]
    fn tensors<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (table, entries) = (Arc::new(self.0.tensors()), PyDict::new(py));
        for entry in table.iter() {
            entries.set_item(&entry.name, PyDeviceTensor::new(table.clone(), entry))?;
        }
        Ok(entries)
    }

    /// An estimate of the time of one run on the device, from the simulated clock.
    #[getter]
    fn estimated_seconds(&self) -> f64 {
        self.0.estimated_seconds()
    }

    /// The share of its devices' time in which they do not compute, by the simulated clock.
    #[getter]
    fn bubble(&self) -> f64 {
        self.0.bubble()
    }

    /// The op from which the plan depends on data, and so is made only in a run.
    #[getter]
    fn cut_at(&self) -> Option<&str> {
        self.0.cut_at()
    }

    /// Why each view that copies does so, and why each op that could overwrite an input does not.
    fn explain(&self) -> Vec<String> {
        self.0.explain()
    }

    /// One HTML page of memory and time. It is also written to `path`, if that is given.
    #[pyo3(signature = (path = None, *, title = "model"))]
    fn report(&self, path: Option<PathBuf>, title: &str) -> PyResult<String> {
        let page = self.0.report(title);
        path.iter()
            .try_for_each(|path| write_atomically(path, |file| Ok(file.write_all(page.as_bytes())?)))?;
        Ok(page)
    }

    /// The timeline, as a JSON trace for Perfetto.
    fn trace(&self) -> String {
        self.0.trace()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}
