//! Graphs to and from ONNX models.

use std::path::PathBuf;

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyMemoryView};
use rustc_hash::FxHashMap;

use super::{Held, PyGraph};
use crate::Error;
use crate::format::onnx::{self, ModelFile};
use crate::format::quoted;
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
        let graph = Self::open(path_or_bytes, limits)?;
        let loaded = graph.graph();
        blocking(path_or_bytes.py(), || onnx::detach(loaded))?;
        Ok(graph)
    }

    /// As `load`, but the weights stay in the model's files, for a session to read.
    #[staticmethod]
    #[pyo3(name = "_open", signature = (path_or_bytes, limits = None))]
    fn open(path_or_bytes: &Bound<'_, PyAny>, limits: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let (py, model, limits) = (path_or_bytes.py(), path_or_bytes, self::limits(limits)?);
        let is_bytes = model.is_instance_of::<PyBytes>()
            || model.is_instance_of::<PyByteArray>()
            || model.is_instance_of::<PyMemoryView>();
        let source = match is_bytes {
            true => Source::Bytes(PyBuffer::get(model)?.to_vec(py)?),
            false => Source::Path(model.extract().of(py, || "the model")?),
        };
        let read = || {
            let (file, path) = match source {
                Source::Path(path) => (ModelFile::open(&path)?, Some(path)),
                Source::Bytes(bytes) => (ModelFile::from_bytes(bytes)?, None),
            };
            let graph = onnx::import(&file)
                .map_err(|error| path.iter().map(|path| quoted(path)).fold(error, Error::at))?;
            Ok((graph, metadata(&file)))
        };
        let (graph, metadata) = blocking(py, || limits.scope(read))?;
        Ok(Self { metadata: Some(defined(py, "ModelMetadata")?.call1(metadata)?.unbind()), ..graph.into() })
    }

    /// What the ONNX model that it was read from says about itself.
    #[getter]
    fn metadata(&self) -> Option<&Py<PyAny>> {
        self.metadata.as_ref()
    }

    /// Writes it as an ONNX model. Beyond 2 GiB, the weights go to a second file, with `.data` added to the name.
    fn save(slf: &Bound<'_, Self>, path: PathBuf) -> PyResult<()> {
        let graph = slf.read(|graph| Ok(graph.clone()))?;
        blocking(slf.py(), || onnx::save(&graph, path))
    }

    /// The bytes of its ONNX model.
    fn to_bytes(slf: &Bound<'_, Self>) -> PyResult<Vec<u8>> {
        let graph = slf.read(|graph| Ok(graph.clone()))?;
        blocking(slf.py(), || onnx::to_bytes(&graph))
    }
}

/// The fields of `ModelMetadata`.
fn metadata(file: &ModelFile) -> (String, String, String, String, i64, FxHashMap<String, String>) {
    let model = file.model();
    let graph_name = model.graph.as_ref().map(|graph| graph.name.clone()).unwrap_or_default();
    let custom = model.metadata_props.iter().map(|entry| (entry.key.clone(), entry.value.clone())).collect();
    (
        model.producer_name.clone(),
        graph_name,
        model.domain.clone(),
        model.doc_string.clone(),
        model.model_version,
        custom,
    )
}
