//! Our errors as the exceptions of `source/errors.py`.

use std::fmt::Display;

use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;

use super::module::defined;
use crate::{Error, ErrorKind};

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        Python::attach(|py| raise(py, error.kind(), error.to_string()))
    }
}

fn raise(py: Python<'_>, kind: ErrorKind, message: String) -> PyErr {
    let class = match kind {
        ErrorKind::Invalid | ErrorKind::Shape | ErrorKind::Attribute => "InvalidArgumentError",
        ErrorKind::Type => "DataTypeError",
        ErrorKind::Registry | ErrorKind::Graph => "GraphError",
        ErrorKind::Format | ErrorKind::Io => "FileError",
        ErrorKind::Unsupported => "UnsupportedError",
        ErrorKind::OutOfMemory => "OutOfMemoryError",
        ErrorKind::Limit => "LimitError",
        ErrorKind::Deadline => "DeadlineError",
        ErrorKind::Cancelled => "CancelledError",
        _ => "InternalError",
    };
    defined(py, class).and_then(|class| class.call1((message,))).map_or_else(|error| error, PyErr::from_value)
}

/// Says which argument could not be converted.
pub(super) trait Placed<T> {
    /// What Python and NumPy raise about a value becomes one of our exceptions. Any other passes as it is.
    fn of<P: Display>(self, py: Python<'_>, place: impl FnOnce() -> P) -> PyResult<T>;
}

impl<T> Placed<T> for PyResult<T> {
    fn of<P: Display>(self, py: Python<'_>, place: impl FnOnce() -> P) -> PyResult<T> {
        self.map_err(|error| {
            let kind = if error.is_instance_of::<PyTypeError>(py) {
                ErrorKind::Type
            } else if error.is_instance_of::<PyValueError>(py) || error.is_instance_of::<PyOverflowError>(py)
            {
                ErrorKind::Invalid
            } else {
                return error;
            };
            raise(py, kind, format!("{}: {}", place(), error.value(py)))
        })
    }
}
