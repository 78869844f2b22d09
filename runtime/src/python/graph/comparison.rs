//! What `==` and `!=` give for a tensor.
//!
//! They compare handles, so that a tensor can be a key. With a plain `bool`, `where(x == 0, a, b)` would always be `b`.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyList, PyString, PyTuple};

use super::tensor::PyTensor;
use crate::error;

/// The result of comparing a tensor's handle. It is true or false, but no op takes it.
#[pyclass(frozen)]
struct HandleComparison(bool);

#[pymethods]
impl HandleComparison {
    fn __bool__(&self) -> bool {
        self.0
    }

    fn __eq__(&self, other: &Bound<'_, PyAny>) -> PyResult<bool> {
        PyBool::new(other.py(), self.0).as_any().eq(other)
    }

    fn __repr__(&self) -> &'static str {
        if self.0 { "True" } else { "False" }
    }

    #[pyo3(signature = (*_arguments, **_keywords))]
    fn __array__(
        &self,
        _arguments: &Bound<'_, PyTuple>,
        _keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        let error = error!(Type: "`==` and `!=` compare the handles of tensors, not their elements");
        Err(error.with_help("use `equal(a, b)`, and `~equal(a, b)` for `!=`").into())
    }
}

/// `tensor == other` if `wants_same`, and otherwise `tensor != other`.
pub(super) fn compare(tensor: &PyTensor, other: &Bound<'_, PyAny>, wants_same: bool) -> PyResult<Py<PyAny>> {
    let py = other.py();
    let is_same = match other.cast::<PyTensor>() {
        Ok(other) => tensor.graph.is(&other.get().graph) && tensor.value == other.get().value,
        Err(_) if could_be_operand(other)? => false,
        Err(_) => return Ok(py.NotImplemented()),
    };
    Ok(Py::new(py, HandleComparison(is_same == wants_same))?.into_any())
}

/// Whether it is a number, an array, a string or a list.
fn could_be_operand(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    let is_list = object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>();
    Ok(is_list || object.is_instance_of::<PyString>() || object.hasattr("__float__")?)
}
