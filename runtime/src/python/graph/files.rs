//! Graphs to and from ONNX models.

use std::path::PathBuf;

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyByteArray, PyBytes, PyMemoryView};

use super::{Held, PyGraph, PyTensor};
use crate::format::onnx::{self, Export};
use crate::python::convert::info::{Size, to_declared};
use crate::python::errors::Placed;
use crate::python::module::defined;
use crate::python::running::{blocking, limits};

enum Source {
    Path(PathBuf),
    Bytes(Vec<u8>),
}

#[pymethods]
impl PyGraph {
    /// Reads an ONNX model from a path or from bytes.
    ///
    /// The graph does not depend on the model's files, which may then change. The weights of a large model wait in
    /// a temporary file until they are needed. `limits` is as in `SessionOptions`.
    #[staticmethod]
    #[pyo3(signature = (path_or_bytes, limits = None))]
    fn load(path_or_bytes: &Bound<'_, PyAny>, limits: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let graph = Self::open(path_or_bytes, limits, None)?;
        let loaded = graph.graph();
        blocking(path_or_bytes.py(), || onnx::detach(loaded))?;
        Ok(graph)
    }

    /// As `load`, but the weights stay in the model's files, for a session to read. `folder` has the external data of
    /// a model that is given as bytes.
    #[staticmethod]
    #[pyo3(name = "_open", signature = (path_or_bytes, limits = None, folder = None))]
    fn open(
        path_or_bytes: &Bound<'_, PyAny>,
        limits: Option<&Bound<'_, PyAny>>,
        folder: Option<PathBuf>,
    ) -> PyResult<Self> {
        let (py, model, limits) = (path_or_bytes.py(), path_or_bytes, self::limits(limits)?);
        let is_bytes = model.is_instance_of::<PyBytes>()
            || model.is_instance_of::<PyByteArray>()
            || model.is_instance_of::<PyMemoryView>();
        let source = match is_bytes {
            true => Source::Bytes(PyBuffer::get(model)?.to_vec(py)?),
            false => Source::Path(model.extract().of(py, || "the model")?),
        };
        let read = || match (source, folder) {
            (Source::Path(path), _) => onnx::open(&path),
            (Source::Bytes(bytes), Some(folder)) => onnx::from_bytes_in(bytes, folder),
            (Source::Bytes(bytes), None) => onnx::from_bytes(bytes),
        };
        Ok(blocking(py, || limits.scope(read))?.into())
    }

    /// What the ONNX model that it was read from says about itself. It is written with the graph again.
    #[getter]
    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Some(model) = self.graph().metadata() else { return Ok(None) };
        let custom = model.properties.iter().cloned().into_py_dict(py)?;
        let fields = (
            &model.producer_name,
            self.graph().name(),
            &model.domain,
            &model.doc_string,
            model.model_version,
            custom,
        );
        defined(py, "ModelMetadata")?.call1(fields).map(Some)
    }

    /// Writes it as an ONNX model, at the oldest opset that serves, and at most `max_opset`.
    ///
    /// Beyond 2 GiB, or `external_above` bytes, the weights go to a second file, with `.data` added to the name.
    #[pyo3(signature = (path, *, max_opset = None, external_above = None))]
    fn save(
        slf: &Bound<'_, Self>,
        path: PathBuf,
        max_opset: Option<Size>,
        external_above: Option<Size>,
    ) -> PyResult<()> {
        let graph = slf.read(|graph| Ok(graph.clone()))?;
        let mut export = capped(max_opset);
        if let Some(Size(bytes)) = external_above {
            export.external_above = bytes;
        }
        blocking(slf.py(), || export.save(&graph, path))
    }

    /// The bytes of its ONNX model.
    #[pyo3(signature = (*, max_opset = None))]
    fn to_bytes(slf: &Bound<'_, Self>, max_opset: Option<Size>) -> PyResult<Vec<u8>> {
        let graph = slf.read(|graph| Ok(graph.clone()))?;
        let export = capped(max_opset);
        blocking(slf.py(), || export.to_bytes(&graph))
    }

    /// States the type and shape of a computed tensor, for an exported model. An axis is a size, a name or `None`.
    #[pyo3(signature = (tensor, dtype, shape = None))]
    fn declare_output(
        slf: &Bound<'_, Self>,
        tensor: &PyTensor,
        dtype: &Bound<'_, PyAny>,
        shape: Option<Vec<Bound<'_, PyAny>>>,
    ) -> PyResult<()> {
        let value = slf.own(tensor)?;
        let declared = to_declared(Some(dtype), shape)?;
        slf.edit(|ir| ir.graph_mut().declare_output(value, declared))
    }
}

fn capped(max_opset: Option<Size>) -> Export {
    let mut export = Export::default();
    if let Some(Size(opset)) = max_opset {
        export.max_opset = u32::try_from(opset).unwrap_or(u32::MAX);
    }
    export
}
