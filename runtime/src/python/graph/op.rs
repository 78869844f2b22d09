//! A handle to a node.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::edit::thaw;
use super::{Held, PyGraph, PyTensor, settings};
use crate::ir::{NodeId, NodeRef, Origin, Value, canonical_domain};
use crate::python::convert::attributes::from_attribute;
use crate::python::convert::enums::Member;
use crate::python::convert::info::Size;
use crate::python::module::defined;
use crate::tensor::Region;
use crate::{Result, error};

/// An op in a graph. Once it is erased, all but its `id` and `graph` raise `GraphError`.
#[pyclass(name = "Op", frozen)]
pub(super) struct PyOp {
    /// The graph that it is in.
    #[pyo3(get)]
    graph: Py<PyGraph>,
    node: NodeId,
}

impl PyOp {
    pub(super) fn new(graph: &Bound<'_, PyGraph>, node: NodeId) -> Self {
        Self { graph: graph.clone().unbind(), node }
    }

    pub(super) fn all(graph: &Bound<'_, PyGraph>, nodes: impl IntoIterator<Item = NodeId>) -> Vec<Self> {
        nodes.into_iter().map(|node| Self::new(graph, node)).collect()
    }

    /// Its id, if it is still in this graph.
    pub(super) fn within(&self, graph: &Bound<'_, PyGraph>) -> PyResult<NodeId> {
        match self.graph.is(graph) {
            true => self.read(graph.py(), |node| Ok(node.id())),
            false => Err(error!(Graph: "op {} belongs to another graph", self.id()).into()),
        }
    }

    pub(super) fn all_within(ops: &[Bound<'_, Self>], graph: &Bound<'_, PyGraph>) -> PyResult<Vec<NodeId>> {
        ops.iter().map(|op| op.get().within(graph)).collect()
    }

    fn read<R>(&self, py: Python<'_>, read: impl FnOnce(NodeRef<'_>) -> Result<R>) -> PyResult<R> {
        let erased = |_| error!(Graph: "op {} was erased from its graph", self.id());
        self.graph.bind(py).read(|graph| read(graph.node(self.node).map_err(erased)?))
    }

    fn tensors(&self, py: Python<'_>, values: Vec<Option<Value>>) -> Vec<Option<PyTensor>> {
        values.into_iter().map(|value| Some(self.graph.bind(py).tensor(value?))).collect()
    }
}

pub(super) fn regions(py: Python<'_>, regions: Vec<Region>) -> PyResult<Vec<Bound<'_, PyAny>>> {
    let class = defined(py, "Region")?;
    let region = |region: Region| {
        class.call1((
            PyTuple::new(py, region.lower())?,
            PyTuple::new(py, region.upper())?,
            Member(region.access()),
        ))
    };
    regions.into_iter().map(region).collect()
}

/// Where a node was written.
pub(super) fn origin(node: NodeRef<'_>) -> String {
    match node.origin() {
        Origin::Rust(call) => format!("{}:{}", call.file(), call.line()),
        Origin::Script(line) => line.clone(),
        Origin::Call => "a call of the op".to_owned(),
        Origin::Onnx(index) => format!("node {index} of the model"),
    }
}

#[pymethods]
impl PyOp {
    /// Its number in the graph. An op made later has a higher one.
    #[getter]
    fn id(&self) -> u32 {
        self.node.as_u32()
    }

    /// The name of its definition, such as `MatMul` or `AddInplace`.
    #[getter]
    fn op_type(&self, py: Python<'_>) -> PyResult<String> {
        self.read(py, |node| Ok(node.op().to_string()))
    }

    /// The domain of its definition.
    #[getter]
    fn domain(&self, py: Python<'_>) -> PyResult<&'static str> {
        self.read(py, |node| Ok(canonical_domain(node.op().definition().domain)))
    }

    /// Its name in errors and plans, which need not be unique.
    #[getter]
    fn name(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.read(py, |node| Ok(node.name().map(str::to_owned)))
    }

    #[setter]
    fn set_name(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        self.graph.bind(py).build(|graph| graph.set_node_name(self.node, name))
    }

    /// The file and line that added it, or its place in an ONNX model.
    #[getter]
    fn debug_info(&self, py: Python<'_>) -> PyResult<String> {
        self.read(py, |node| Ok(origin(node)))
    }

    /// The inputs; `None` for an optional one that is left out.
    #[getter]
    fn inputs(&self, py: Python<'_>) -> PyResult<Vec<Option<PyTensor>>> {
        self.read(py, |node| Ok(self.tensors(py, node.inputs())))
    }

    /// The outputs; `None` for an optional one that is left out.
    #[getter]
    fn outputs(&self, py: Python<'_>) -> PyResult<Vec<Option<PyTensor>>> {
        self.read(py, |node| Ok(self.tensors(py, node.outputs())))
    }

    /// A copy of its attributes, under the names that a model gives them.
    #[getter]
    fn attributes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (op, dict) = (self.read(py, |node| Ok(node.op().clone()))?, PyDict::new(py));
        let attributes = op.attributes();
        for declared in op.definition().attributes {
            if let Some(value) = attributes.get(declared.name) {
                let value =
                    from_attribute(py, value, declared.kind, |graph| thaw(graph).into_bound_py_any(py))?;
                dict.set_item(declared.name, value)?;
            }
        }
        Ok(dict)
    }

    /// A copy of its settings.
    #[getter]
    fn settings<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        settings::to_dict(py, self.read(py, |node| Ok(node.settings().clone()))?)
    }

    /// Changes some of its settings.
    #[pyo3(signature = (**settings))]
    fn configure(&self, py: Python<'_>, settings: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        let mut changed = self.read(py, |node| Ok(node.settings().clone()))?;
        settings::change(&mut changed, settings)?;
        self.graph.bind(py).edit(|ir| ir.graph_mut().node_settings_mut(self.node).map(|own| *own = changed))
    }

    /// Whether it runs even if nothing uses its outputs.
    #[getter]
    fn has_side_effect(&self, py: Python<'_>) -> PyResult<bool> {
        self.read(py, |node| Ok(node.has_side_effect()))
    }

    /// The regions of an input that it touches.
    fn uses<'py>(&self, py: Python<'py>, input: Size) -> PyResult<Vec<Bound<'py, PyAny>>> {
        regions(py, self.read(py, |node| node.uses(input.0))?)
    }

    /// The regions of an input that it writes for certain.
    fn modifies<'py>(&self, py: Python<'py>, input: Size) -> PyResult<Vec<Bound<'py, PyAny>>> {
        regions(py, self.read(py, |node| node.modifies(input.0))?)
    }

    /// The regions of an input whose memory an output shares for certain.
    fn aliases<'py>(&self, py: Python<'py>, input: Size, output: Size) -> PyResult<Vec<Bound<'py, PyAny>>> {
        regions(py, self.read(py, |node| node.aliases(input.0, output.0))?)
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.graph.is(&other.graph) && self.node == other.node
    }

    fn __hash__(&self) -> u32 {
        self.id()
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!("<Op {} {}>", self.id(), self.op_type(py).unwrap_or_else(|_| "erased".into()))
    }
}
