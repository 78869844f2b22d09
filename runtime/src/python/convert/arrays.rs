//! Arrays, lists and strings as tensors, and back.

use std::sync::Arc;

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString, PyTuple};

use super::dlpack::Foreign;
use super::dtypes::{from_numpy, to_numpy};
use super::maps::{self, DictMaker};
use super::memory::{self, Sharing, Spares};
use crate::error;
use crate::ir::Declared;
use crate::python::errors::Placed;
use crate::python::module::defined;
use crate::tensor::{DataType, I2, I4, Tensor};

/// The value of an input that is declared so. A sequence is a list, a map is a dict, and an absent optional is `None`.
pub(in crate::python) fn to_input(
    object: &Bound<'_, PyAny>,
    declared: Option<&Declared>,
    sharing: Sharing,
) -> PyResult<Tensor> {
    let content = declared.and_then(|declared| declared.content.as_deref());
    match declared.and_then(|declared| declared.dtype) {
        Some(DataType::Optional) if object.is_none() => Ok(Tensor::optional(None)),
        Some(DataType::Optional) => Ok(Tensor::optional(Some(to_content(object, content, sharing)?))),
        Some(DataType::Sequence)
            if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() =>
        {
            let items = object.try_iter()?.enumerate();
            let items = items.map(|(index, item)| {
                to_content(&item?, content, sharing).of(object.py(), || format!("item {index}"))
            });
            Ok(Tensor::sequence(items.collect::<PyResult<_>>()?))
        }
        Some(DataType::Sequence) => {
            Err(error!(Type: "expected a list of arrays, but was given {}", object.get_type().name()?).into())
        }
        Some(DataType::Map) => {
            maps::to_map(object, declared.and_then(|map| map.key), content.and_then(|value| value.dtype))
        }
        dtype => to_tensor(object, dtype, sharing),
    }
}

fn to_content(object: &Bound<'_, PyAny>, declared: Option<&Declared>, sharing: Sharing) -> PyResult<Tensor> {
    let tensor = to_input(object, declared, sharing)?;
    declared
        .and_then(|declared| declared.dtype)
        .map_or(Ok(()), |dtype| Declared::from(dtype).check(tensor.info()))?;
    Ok(tensor)
}

/// An array keeps its type. Python's own numbers, and lists of them, take the type `wanted` if it holds them;
/// without one, they are `int64` or `float32`.
pub(in crate::python) fn to_tensor(
    object: &Bound<'_, PyAny>,
    wanted: Option<DataType>,
    sharing: Sharing,
) -> PyResult<Tensor> {
    let py = object.py();
    let array = match object.cast::<PyUntypedArray>() {
        Ok(array) => array.clone(),
        Err(_) if sharing == Sharing::Always => return Err(cannot_borrow()),
        Err(_) if object.hasattr(pyo3::intern!(py, "__dlpack__"))? && !is_ort_value(object)? => {
            let mut tensor = Foreign::of(object)?.into_tensor()?;
            if sharing == Sharing::Never {
                // This makes the memory its own.
                tensor.bytes_mut()?;
            }
            return Ok(tensor);
        }
        Err(_) => {
            let wanted = wanted.map(|dtype| to_numpy(py, dtype)).transpose()?;
            defined(py, "_as_array")?.call1((object, wanted))?.cast_into()?
        }
    };
    let descr = array.dtype();
    let dtype = from_numpy(&descr)?;
    if dtype == DataType::String && sharing != Sharing::Always {
        return strings(&array);
    }
    let is_plain = dtype.size().is_some() && descr.is_native_byteorder() != Some(false);
    let mut tensor =
        match is_plain.then(|| memory::read(&array, (&descr, dtype), sharing)).transpose()?.flatten() {
            Some(tensor) => tensor,
            None if sharing == Sharing::Always => return Err(cannot_borrow()),
            None => {
                let descr = to_numpy(py, dtype)?;
                let copy = py.import("numpy")?.call_method1("asarray", (&array, descr, "C"))?.cast_into()?;
                let copied = memory::read(&copy, (&copy.dtype(), from_numpy(&copy.dtype())?), sharing)?;
                copied.ok_or_else(|| error!("the array was changed while it was read"))?
            }
        };
    // `ml_dtypes` leaves the upper bits clear, where we repeat the sign.
    match tensor.dtype() {
        DataType::I4 => tensor.data_mut()?.iter_mut().for_each(|x: &mut I4| *x = I4::from_bits(x.to_bits())),
        DataType::I2 => tensor.data_mut()?.iter_mut().for_each(|x: &mut I2| *x = I2::from_bits(x.to_bits())),
        _ => {}
    }
    Ok(tensor)
}

/// One may hold what DLPack has no type for, such as strings.
fn is_ort_value(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    object.is_instance(&defined(object.py(), "OrtValue")?)
}

fn cannot_borrow() -> PyErr {
    let help = "an array to borrow is row-major, aligned and in native byte order, in memory that belongs to NumPy, \
                bytes, a bytearray or an mmap, and not of bool, int4, int2 or strings";
    error!("it cannot be borrowed").with_help(help).into()
}

fn strings(array: &Bound<'_, PyUntypedArray>) -> PyResult<Tensor> {
    let shape = array.shape().to_vec();
    let string = |item: PyResult<Bound<'_, PyAny>>| {
        let item = item?;
        match (item.cast::<PyString>(), item.cast::<PyBytes>()) {
            (Ok(text), _) => Ok(text.to_str()?.to_owned()),
            (_, Ok(bytes)) => bytes.call_method0("decode")?.extract(),
            _ => Err(
                error!(Type: "expected an array of numbers or one of strings, but found {}", item.get_type())
                    .into(),
            ),
        }
    };
    let strings = array.getattr("flat")?.try_iter()?.map(string).collect::<PyResult<_>>()?;
    Ok(Tensor::from_strings(shape, strings)?)
}

/// A tensor as an array of its own, which takes over the memory unless something shares it. Strings are an array
/// of objects, a sequence is a list, a map is a dict, and an optional is its content or `None`.
pub fn to_array(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    to_output(py, tensor, None)
}

/// As [`to_array`]. The memory goes to `spares` when Python is done with it.
pub(in crate::python) fn to_output<'py>(
    py: Python<'py>,
    tensor: Tensor,
    spares: Option<&Arc<Spares>>,
) -> PyResult<Bound<'py, PyAny>> {
    match tensor.dtype() {
        DataType::String => {
            let flat = py.import("numpy")?.call_method1("array", (tensor.strings()?, "O"))?;
            flat.call_method1("reshape", (tensor.shape(),))
        }
        DataType::Map => DictMaker::default().dict(py, &tensor),
        DataType::Sequence | DataType::Optional => {
            let (is_list, items) = match tensor.items() {
                Ok(items) => (true, items.to_vec()),
                Err(_) => (false, Vec::from_iter(tensor.content()?.cloned())),
            };
            // So that it does not share the items, which would then be copied.
            drop(tensor);
            let mut maker = DictMaker::default();
            let convert = |item: Tensor| match item.dtype() {
                DataType::Map => maker.dict(py, &item),
                _ => to_array(py, item),
            };
            let mut arrays = items.into_iter().map(convert).collect::<PyResult<Vec<_>>>()?;
            if is_list {
                arrays.into_pyobject(py)
            } else {
                arrays.pop().into_pyobject(py).map_err(Into::into)
            }
        }
        _ => memory::give(py, tensor, spares),
    }
}

/// A read-only view of a tensor. It keeps the memory alive, and later writes to the tensor do not show in it.
pub(in crate::python) fn to_view(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    if tensor.dtype().size().is_some() { memory::lend(py, tensor) } else { to_array(py, tensor) }
}
