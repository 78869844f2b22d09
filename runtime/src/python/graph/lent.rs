//! Arrays that variables borrow.

use pyo3::prelude::*;

use super::PyGraph;
use crate::python::convert::arrays::to_view;
use crate::tensor::Tensor;

/// An array that a variable borrows, and in which its new contents land.
pub(in crate::python) struct Lent {
    pub name: String,
    pub(super) array: Py<PyAny>,
    /// The variable's first contents, which are the array's memory.
    pub(super) tensor: Tensor,
}

impl Lent {
    pub(super) fn clone_ref(&self, py: Python<'_>) -> Self {
        Self { name: self.name.clone(), array: self.array.clone_ref(py), tensor: self.tensor.clone() }
    }

    /// Copies contents into the array, and returns whether it has them. It has not if it is read-only, or if they
    /// are those of more replicas than it holds.
    pub(in crate::python) fn write_back(&self, py: Python<'_>, contents: Tensor) -> PyResult<bool> {
        if contents.identity() == self.tensor.identity() {
            return Ok(true);
        }
        let array = self.array.bind(py);
        let fits = contents.info() == self.tensor.info()
            && array.getattr("flags")?.getattr("writeable")?.is_truthy()?;
        if fits {
            py.import("numpy")?.call_method1("copyto", (array, to_view(py, contents)?))?;
        }
        Ok(fits)
    }
}

impl PyGraph {
    /// The arrays that its variables still borrow, under the names that those have now.
    pub(in crate::python) fn lent(&self, py: Python<'_>) -> Vec<Lent> {
        let current = |(value, lent): &(_, Lent)| {
            let value = self.graph().value(*value).ok()?;
            let is_borrowed = value.kind() == crate::ir::ValueKind::Variable
                && value.stored().data.as_ref()?.identity() == lent.tensor.identity();
            is_borrowed.then_some(Lent { name: value.name()?.to_owned(), ..lent.clone_ref(py) })
        };
        self.lent.iter().filter_map(current).collect()
    }
}
