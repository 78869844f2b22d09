//! Data types as NumPy and `ml_dtypes` have them.

use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString};

use super::enums::Member;
use crate::error;
use crate::python::module::defined;
use crate::tensor::DataType;

/// NumPy's own types, with the letter of each one's kind. Both sides give them the same names.
const NATIVE: &[(DataType, u8)] = &[
    (DataType::F32, b'f'),
    (DataType::I64, b'i'),
    (DataType::Bool, b'b'),
    (DataType::F16, b'f'),
    (DataType::F64, b'f'),
    (DataType::I8, b'i'),
    (DataType::I16, b'i'),
    (DataType::I32, b'i'),
    (DataType::U8, b'u'),
    (DataType::U16, b'u'),
    (DataType::U32, b'u'),
    (DataType::U64, b'u'),
    (DataType::Complex64, b'c'),
    (DataType::Complex128, b'c'),
];

/// The types of `ml_dtypes`, with their names there.
const EXTENDED: &[(DataType, &str)] = &[
    (DataType::BF16, "bfloat16"),
    (DataType::F8E4M3Fn, "float8_e4m3fn"),
    (DataType::F8E4M3Fnuz, "float8_e4m3fnuz"),
    (DataType::F8E5M2, "float8_e5m2"),
    (DataType::F8E5M2Fnuz, "float8_e5m2fnuz"),
    (DataType::F8E8M0, "float8_e8m0fnu"),
    (DataType::F6E2M3, "float6_e2m3fn"),
    (DataType::F6E3M2, "float6_e3m2fn"),
    (DataType::F4E2M1, "float4_e2m1fn"),
    (DataType::I4, "int4"),
    (DataType::U4, "uint4"),
    (DataType::I2, "int2"),
    (DataType::U2, "uint2"),
];

/// NumPy numbers the types of other packages from here.
const FIRST_USER_TYPE: i32 = 256;

fn extended_name(dtype: DataType) -> Option<&'static str> {
    EXTENDED.iter().find(|(held, _)| *held == dtype).map(|(_, name)| *name)
}

/// The data type of an array's elements, in either byte order. Objects count as strings.
pub(in crate::python) fn from_numpy(descr: &Bound<'_, PyArrayDescr>) -> PyResult<DataType> {
    let (kind, size) = (descr.kind(), Some(descr.itemsize()));
    let found = if matches!(kind, b'O' | b'U' | b'S' | b'T') {
        Some(DataType::String)
    } else if descr.num() < FIRST_USER_TYPE {
        NATIVE.iter().find(|(dtype, own)| *own == kind && dtype.size() == size).map(|(dtype, _)| *dtype)
    } else {
        let name = descr.typeobj().name()?;
        EXTENDED.iter().find(|(dtype, own)| name == *own && dtype.size() == size).map(|(dtype, _)| *dtype)
    };
    found.ok_or_else(|| error!(Type: "a tensor cannot hold {descr}").into())
}

/// The dtype of arrays of a data type. `ml_dtypes` is imported when one of its types is first needed.
pub(in crate::python) fn to_numpy(py: Python<'_>, dtype: DataType) -> PyResult<&Bound<'_, PyArrayDescr>> {
    const COUNT: usize = DataType::ALL.len();
    static DESCRS: [PyOnceLock<Py<PyArrayDescr>>; COUNT] = [const { PyOnceLock::new() }; COUNT];
    let make = || {
        let descr = match (extended_name(dtype), dtype.size()) {
            (Some(name), _) => PyArrayDescr::new(py, py.import("ml_dtypes")?.getattr(name)?)?,
            (None, Some(_)) => PyArrayDescr::new(py, dtype.to_string())?,
            (None, None) => PyArrayDescr::object(py),
        };
        PyResult::Ok(descr.unbind())
    };
    Ok(DESCRS[dtype as usize].get_or_try_init(py, make)?.bind(py))
}

/// The name that onnxruntime gives a type within `tensor(…)`.
pub(in crate::python) fn onnx_name(dtype: DataType) -> String {
    match dtype {
        DataType::F8E4M3Fnuz => "float8e4m3fnuz".into(),
        DataType::F8E5M2Fnuz => "float8e5m2fnuz".into(),
        _ => dtype.name().to_lowercase(),
    }
}

/// The name that NumPy or `ml_dtypes` gives a type.
pub(in crate::python) fn numpy_name(dtype: DataType) -> String {
    extended_name(dtype).map_or_else(|| dtype.to_string(), str::to_owned)
}

/// ONNX's name and number for a type.
#[pyfunction]
fn _onnx_type(dtype: TypeLike) -> (String, i32) {
    (onnx_name(dtype.0), dtype.0.onnx_code())
}

#[pyfunction]
fn _dtype_of_onnx_code(py: Python<'_>, code: i64) -> PyResult<Bound<'_, PyArrayDescr>> {
    to_numpy(py, DataType::from_onnx_code(code)?).cloned()
}

#[pyfunction]
fn _dtype_of_onnx_name<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyArrayDescr>> {
    let found = DataType::ALL.iter().find(|&&dtype| onnx_name(dtype) == name);
    to_numpy(py, *found.ok_or_else(|| error!(Type: "{name:?} is not the name of an ONNX type"))?).cloned()
}

/// Gives the module's source the functions above.
pub(in crate::python) fn add_functions(names: &Bound<'_, PyDict>) -> PyResult<()> {
    let py = names.py();
    names.set_item("_retype_capsule", wrap_pyfunction!(super::dlpack::_retype_capsule, py)?)?;
    names.set_item("_onnx_type", wrap_pyfunction!(_onnx_type, py)?)?;
    names.set_item("_dtype_of_onnx_code", wrap_pyfunction!(_dtype_of_onnx_code, py)?)?;
    names.set_item("_dtype_of_onnx_name", wrap_pyfunction!(_dtype_of_onnx_name, py)?)
}

/// An argument that is a `DataType`, or anything that NumPy takes for a dtype.
#[derive(Clone, Copy)]
pub(in crate::python) struct TypeLike(pub DataType);

impl FromPyObject<'_, '_> for TypeLike {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let py = object.py();
        if object.is_instance(&defined(py, "DataType")?)? {
            return Ok(Self(object.extract::<Member<DataType>>()?.0));
        }
        // NumPy would take `None` for float64, and knows the names of `ml_dtypes` only once that is imported.
        if object.is_none() {
            return Err(error!(Type: "expected a data type, but was given None").into());
        }
        let name = object.cast::<PyString>().ok();
        match EXTENDED.iter().find(|(_, own)| name.is_some_and(|name| name == *own)) {
            Some(&(dtype, _)) => Ok(Self(dtype)),
            None => from_numpy(&PyArrayDescr::new(py, object)?).map(Self),
        }
    }
}
