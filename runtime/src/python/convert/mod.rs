//! Python's values as ours, and back.

pub(super) mod arrays;
pub(super) mod attributes;
pub(super) mod caches;
pub(super) mod dlpack;
pub(super) mod dtypes;
pub(super) mod enums;
pub(super) mod info;
mod maps;
pub(super) mod memory;
pub(super) mod replicas;

use pyo3::prelude::*;

pub(super) fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    enums::add_all(module)?;
    module.add_class::<replicas::PyReplicaGrouping>()?;
    module.add_class::<replicas::PyVariableSettings>()?;
    module.add_class::<info::PyTensorInfo>()
}
