//! Our errors as the exceptions of `source/errors.py`.

use std::fmt::Display;

use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;

use super::module::defined;
use crate::{Error, ErrorKind};

/// What an error's help says to a Rust program, and what a Python program does instead.
const PYTHON_NAMES: [(&str, &str); 15] = [
    ("`add_output`", "`Graph.mark_as_output`"),
    ("`BatchAxis::None`", "a `batch_axis` of `None`"),
    ("`Duplicate`", "`duplicate`"),
    ("`Graph::fix_shape`", "`Tensor.fix_shape`"),
    ("`Graph::make_constant`", "`Tensor.make_constant`"),
    ("`Graph::replace_value`", "`Graph.replace_tensor`"),
    ("`Graph::", "`Graph."),
    ("`Ir::", "`Ir."),
    ("`Limits::", "the `limits` key `"),
    ("`Optimizer::with_for`", "`Optimizer.with_value`"),
    ("`Return::Final`", "the return type `Final`"),
    ("`Safetensors::read`", "`safetensors.numpy.load_file`"),
    ("`Session::", "`Session."),
    ("`Training::weights`", "the `weights` of `Trainer`"),
    ("give its backward graph to `Autodiff::supply`", "set the subgraph's `can_be_recursively_autodiffed`"),
];

impl From<Error> for PyErr {
    fn from(mut error: Error) -> Self {
        if let Some(mut help) = error.help().map(str::to_owned) {
            for (rust, python) in PYTHON_NAMES {
                help = help.replace(rust, python);
            }
            error = error.with_help(help);
        }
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
    /// What is raised about a value becomes one of our exceptions, with the place. Any other passes as it is.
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
            } else if defined(py, "UnsupportedError").is_ok_and(|class| error.is_instance(py, &class)) {
                ErrorKind::Unsupported
            } else {
                return error;
            };
            raise(py, kind, format!("{}: {}", place(), error.value(py)))
        })
    }
}
