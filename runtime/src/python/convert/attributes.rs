//! Keyword arguments as an op's attributes, and back. Graphs are left to the caller.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::arrays::{to_tensor, to_view};
use super::dtypes::TypeLike;
use super::enums::Member;
use super::info::{PyTensorInfo, to_declared};
use super::memory::Sharing;
use super::replicas::Group;
use crate::ir::{Attr, AttrKind, AttrValue, Subgraph};
use crate::tensor::DataType;

/// The value of an attribute of this kind.
pub(in crate::python) fn to_attribute<'py>(
    object: &Bound<'py, PyAny>,
    kind: AttrKind,
    subgraph: impl Fn(&Bound<'py, PyAny>) -> PyResult<Subgraph>,
) -> PyResult<AttrValue> {
    Ok(match kind {
        AttrKind::Bool => {
            AttrValue::Int(object.extract::<bool>().map(i64::from).or_else(|_| object.extract())?)
        }
        AttrKind::Int => AttrValue::Int(object.extract()?),
        AttrKind::Ints | AttrKind::Group => AttrValue::Ints(object.extract()?),
        AttrKind::Float => AttrValue::Float(object.extract()?),
        AttrKind::Floats => AttrValue::Floats(object.extract()?),
        AttrKind::String | AttrKind::Enum(_) => AttrValue::String(object.extract()?),
        AttrKind::Strings => AttrValue::Strings(object.extract()?),
        AttrKind::Tensor => AttrValue::Tensor(to_tensor(object, None, Sharing::Never)?),
        AttrKind::DataType => AttrValue::Int(object.extract::<TypeLike>()?.0.onnx_code().into()),
        AttrKind::Type => AttrValue::Type(to_declared(Some(object), None)?),
        AttrKind::Graph => AttrValue::Graph(subgraph(object)?),
        AttrKind::Graphs => {
            AttrValue::Graphs(object.try_iter()?.map(|graph| subgraph(&graph?)).collect::<PyResult<_>>()?)
        }
    })
}

/// A value as [`to_attribute`] would take it.
pub(in crate::python) fn from_attribute<'py>(
    py: Python<'py>,
    value: &AttrValue,
    kind: AttrKind,
    graph: impl Fn(&Subgraph) -> PyResult<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    match value {
        AttrValue::Int(_) if kind == AttrKind::Bool => bool::from_value(value)?.into_bound_py_any(py),
        AttrValue::Int(_) if kind == AttrKind::DataType => {
            Member(DataType::from_value(value)?).into_pyobject(py)
        }
        AttrValue::Int(value) => value.into_bound_py_any(py),
        AttrValue::Ints(_) if kind == AttrKind::Group => Group(Attr::from_value(value)?).into_pyobject(py),
        AttrValue::Ints(values) => PyTuple::new(py, values).map(Bound::into_any),
        AttrValue::Float(value) => shortest(*value).into_bound_py_any(py),
        AttrValue::Floats(values) => {
            PyTuple::new(py, values.iter().copied().map(shortest)).map(Bound::into_any)
        }
        AttrValue::String(value) => value.into_bound_py_any(py),
        AttrValue::Strings(values) => PyTuple::new(py, values).map(Bound::into_any),
        AttrValue::Tensor(tensor) => to_view(py, tensor.clone()),
        AttrValue::Graph(subgraph) => graph(subgraph),
        AttrValue::Graphs(subgraphs) => {
            subgraphs.iter().map(graph).collect::<PyResult<Vec<_>>>()?.into_pyobject(py)
        }
        AttrValue::Type(declared) => match declared.info() {
            Some(info) => PyTensorInfo(info).into_bound_py_any(py),
            None => declared.dtype.map(Member).into_pyobject(py),
        },
    }
}

/// A float that came from an `f32`, with that type's digits: 0.01, not 0.009999999776482582.
fn shortest(value: f64) -> f64 {
    format!("{:?}", AttrValue::Float(value)).parse().unwrap_or(value)
}
