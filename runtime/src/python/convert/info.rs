//! `TensorInfo`, and declared shapes.

use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};

use super::dtypes::{TypeLike, to_numpy};
use super::enums::Member;
use crate::error;
use crate::ir::{Declared, Extent};
use crate::tensor::{DataType, TensorInfo};

/// A data type and a shape.
#[pyclass(name = "TensorInfo", frozen, eq, hash, from_py_object)]
#[derive(Clone, PartialEq, Hash)]
pub(in crate::python) struct PyTensorInfo(pub TensorInfo);

#[pymethods]
impl PyTensorInfo {
    #[new]
    #[pyo3(signature = (dtype, shape, meta_shape = None))]
    fn new(dtype: TypeLike, shape: Vec<Size>, meta_shape: Option<Vec<Size>>) -> Self {
        Self(TensorInfo::new(dtype.0, sizes(shape)).with_meta_shape(sizes(meta_shape.unwrap_or_default())))
    }

    /// The type of the elements.
    #[getter]
    fn data_type(&self) -> Member<DataType> {
        Member(self.0.dtype())
    }

    /// The same, as NumPy has it.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        to_numpy(py, self.0.dtype()).cloned()
    }

    /// The dimensions, outermost first.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The shape before sharding, if the tensor is sharded.
    #[getter]
    fn meta_shape<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.0.meta_shape().map(|shape| PyTuple::new(py, shape)).transpose()
    }

    /// The number of axes.
    #[getter]
    fn rank(&self) -> usize {
        self.0.rank()
    }

    /// The number of elements.
    #[getter]
    fn nelms(&self) -> usize {
        self.0.len()
    }

    /// The size of the elements in memory.
    #[getter]
    fn nbytes(&self) -> PyResult<usize> {
        Ok(self.0.bytes()?)
    }

    /// The info that two of the same data type broadcast to.
    fn broadcast(&self, other: &Self) -> PyResult<Self> {
        Ok(Self(self.0.broadcast(&other.0)?))
    }

    fn __repr__(&self) -> String {
        format!("<TensorInfo {:?}>", self.0)
    }
}

/// An argument that counts something.
#[derive(Clone, Copy)]
pub(in crate::python) struct Size(pub usize);

impl FromPyObject<'_, '_> for Size {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let size: i64 = object.extract()?;
        Ok(Self(size.try_into().map_err(|_| error!("expected a number of 0 or more, but was given {size}"))?))
    }
}

pub(in crate::python) fn sizes(shape: Vec<Size>) -> Vec<usize> {
    shape.into_iter().map(|size| size.0).collect()
}

/// What a `TensorInfo`, or a data type and a shape, require. An axis is a size, a name or `None`.
pub(in crate::python) fn to_declared(
    dtype: Option<&Bound<'_, PyAny>>,
    shape: Option<Vec<Bound<'_, PyAny>>>,
) -> PyResult<Declared> {
    let mut declared = match dtype.map(|dtype| (dtype, dtype.cast::<PyTensorInfo>())) {
        Some((_, Ok(info))) => info.get().0.clone().into(),
        Some((dtype, Err(_))) => dtype.extract::<TypeLike>()?.0.into(),
        None => Declared::default(),
    };
    let extent = |axis: Bound<'_, PyAny>| match axis.cast::<PyString>() {
        Ok(name) => Ok(name.to_str()?.into()),
        Err(_) if axis.is_none() => Ok(Extent::Unknown),
        Err(_) => Ok(Extent::Fixed(axis.extract::<Size>()?.0)),
    };
    if let Some(shape) = shape {
        declared.shape = Some(shape.into_iter().map(extent).collect::<PyResult<_>>()?);
    }
    Ok(declared)
}

/// Each axis as a size, a name or `None`.
pub(in crate::python) fn axes<'py>(py: Python<'py>, shape: &[Extent]) -> Vec<Bound<'py, PyAny>> {
    let axis = |extent: &Extent| match extent {
        Extent::Fixed(size) => pyo3::types::PyInt::new(py, *size).into_any(),
        Extent::Named(name) => PyString::new(py, name).into_any(),
        Extent::Unknown => py.None().into_bound(py),
    };
    shape.iter().map(axis).collect()
}
