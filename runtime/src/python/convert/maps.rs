//! Dicts as maps, and back.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use super::arrays::{to_array, to_tensor};
use super::memory::Sharing;
use crate::error;
use crate::python::errors::Placed;
use crate::tensor::{DataType, Tensor};

pub(super) fn to_map(
    object: &Bound<'_, PyAny>,
    key: Option<DataType>,
    value: Option<DataType>,
) -> PyResult<Tensor> {
    // Callers of onnxruntime also give a batch of one dict.
    let only = object.cast::<PyList>().ok().filter(|list| list.len() == 1).map(|list| list.get_item(0));
    let only = only.transpose()?;
    let object = only.as_ref().unwrap_or(object);
    let Ok(dict) = object.cast::<PyDict>() else {
        return Err(error!(Type: "expected a dict, but was given {}", object.get_type().name()?).into());
    };
    let keys = to_tensor(&dict.keys(), key, Sharing::Never).of(object.py(), || "its keys")?;
    let values = to_tensor(&dict.values(), value, Sharing::Never).of(object.py(), || "its values")?;
    Ok(Tensor::map(keys, values)?)
}

/// Makes dicts. A classifier gives a map for each row, all with the same keys, which are converted once.
#[derive(Default)]
pub(super) struct DictMaker<'py> {
    keys: Option<Tensor>,
    objects: Vec<Bound<'py, PyAny>>,
}

impl<'py> DictMaker<'py> {
    pub(super) fn dict(&mut self, py: Python<'py>, map: &Tensor) -> PyResult<Bound<'py, PyAny>> {
        let [keys, values] = map.entries()?;
        if self.keys.as_ref() != Some(keys) {
            self.objects = objects(py, keys)?;
            self.keys = Some(keys.clone());
        }
        let dict = PyDict::new(py);
        for (key, value) in self.objects.iter().zip(objects(py, values)?) {
            dict.set_item(key, value)?;
        }
        Ok(dict.into_any())
    }
}

/// The elements of a vector, as Python's own numbers or strings.
fn objects<'py>(py: Python<'py>, vector: &Tensor) -> PyResult<Vec<Bound<'py, PyAny>>> {
    // Making an array would take longer than all the rest for a row of probabilities.
    if vector.dtype() == DataType::F32 {
        return vector.data::<f32>()?.iter().map(|number| number.into_bound_py_any(py)).collect();
    }
    to_array(py, vector.clone())?.call_method0("tolist")?.extract()
}
