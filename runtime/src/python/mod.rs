//! The Python front end: see [`python_module!`](crate::python_module).
//!
//! The rest of this module is for a crate that adds classes of its own, through an [`Extension`].

// `convert` turns Python's values into ours and back, `graph` builds and reads graphs, and `running` runs them.
// `eager` calls one op on another library's tensors.
// What reads better in Python is in `source`, and `module` puts it all together.
mod convert;
mod eager;
mod errors;
mod graph;
mod module;
mod running;

pub use convert::arrays::to_array;
pub use convert::enums::{Enumeration, Member, add_enum};
pub use graph::{PyGraph, PyTensor};
pub use module::Extension;
#[doc(hidden)]
pub use module::fill_module;
pub use pyo3;
pub use running::{Feeds, PyPlan, PyRunOptions, PySession, Shared, session_options};

/// Makes the crate a Python extension module of this name, with a function for every op that it links.
///
/// The crate needs no dependency on PyO3 and no `crate-type`. Its `Cargo.toml` has the feature
/// `python = ["opweave/python", "opweave-ops/python"]`, its `lib.rs` has
/// `#[cfg(feature = "python")] opweave::python_module!(my_ops);`, and its `pyproject.toml` is:
///
/// ```toml
/// [build-system]
/// requires = ["maturin>=1.9.4,<2"]
/// build-backend = "maturin"
///
/// [project]
/// name = "my_ops"
/// dynamic = ["version"]
/// requires-python = ">=3.11"
/// dependencies = ["numpy>=1.24", "ml_dtypes>=0.5"]
///
/// [tool.maturin]
/// bindings = "pyo3"
/// features = ["python"]
/// module-name = "my_ops"
/// ```
///
/// `my_ops.write_stubs("my_ops.pyi")` writes the type stubs, which the wheel then holds if they are beside
/// `pyproject.toml`.
#[macro_export]
macro_rules! python_module {
    ($name:ident) => {
        mod __python_module {
            use $crate::python::pyo3;

            #[pyo3::pymodule(gil_used = true, crate = "::opweave::python::pyo3")]
            fn $name(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
                $crate::python::fill_module(module, ::std::module_path!(), ::std::env!("CARGO_PKG_VERSION"))
            }
        }
    };
}
