//! Sessions, their options and their plans.

mod blocking;
mod options;
mod plan;
mod profiler;
mod session;
mod tensors;

pub use blocking::Shared;
pub(super) use blocking::blocking;
pub(super) use options::limits;
pub use options::{PyRunOptions, session_options};
pub use plan::PyPlan;
use pyo3::prelude::*;
pub use session::{Feeds, PySession};

pub(super) fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    blocking::count_forks(module.py())?;
    module.add_class::<PyPlan>()?;
    module.add_class::<tensors::PyDeviceTensor>()?;
    module.add_class::<PyRunOptions>()?;
    module.add_class::<PySession>()
}
