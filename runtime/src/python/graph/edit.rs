//! Reading a graph, and changing one that is already built.

use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use super::op::PyOp;
use super::{Held, PyGraph, PyTensor};
use crate::ir::{Graph, NodeId, Retain, Subgraph, Value};
use crate::python::convert::enums::{Member, TensorType};
use crate::python::convert::info::Size;
use crate::{Result, Scheduler, error};

/// An input or an output, by its position or its name.
#[derive(FromPyObject)]
enum Position {
    Index(Size),
    Name(String),
}

impl Position {
    fn among(self, graph: &Graph, values: &[Value], what: &str) -> Result<usize> {
        match self {
            Self::Index(index) => Ok(index.0),
            Self::Name(name) => {
                let found =
                    graph.find(&name).and_then(|named| values.iter().position(|&value| value == named));
                found.ok_or_else(|| error!(Graph: "there is no {what} `{}`", name.escape_debug()))
            }
        }
    }
}

/// A graph that an op calls, to look at. Changing it does not change the op.
pub(super) fn thaw(subgraph: &Subgraph) -> PyGraph {
    PyGraph { frozen: Some(subgraph.clone()), ..subgraph.graph().clone().into() }
}

#[pymethods]
impl PyGraph {
    /// The inputs, in order.
    #[getter]
    fn inputs(slf: &Bound<'_, Self>) -> PyResult<Vec<PyTensor>> {
        slf.read(|graph| Ok(slf.tensors(graph.inputs())))
    }

    /// The outputs, in order.
    #[getter]
    fn outputs(slf: &Bound<'_, Self>) -> PyResult<Vec<PyTensor>> {
        slf.read(|graph| Ok(slf.tensors(graph.outputs())))
    }

    /// The tensors, or those of one type: by name, and then those without one in order of creation.
    #[pyo3(signature = (tensor_type = None))]
    fn get_tensors(
        slf: &Bound<'_, Self>,
        tensor_type: Option<Member<TensorType>>,
    ) -> PyResult<Vec<PyTensor>> {
        slf.read(|graph| {
            let mut values: Vec<_> = graph.values().collect();
            values.retain(|value| tensor_type.is_none_or(|wanted| wanted.0 == value.kind().into()));
            values.sort_by_key(|value| (value.name().is_none(), value.name()));
            Ok(slf.tensors(values.into_iter().map(|value| value.handle())))
        })
    }

    fn __getitem__(slf: &Bound<'_, Self>, name: &str) -> PyResult<PyTensor> {
        let found = slf.read(|graph| Ok(graph.find(name)))?;
        found.map(|value| slf.tensor(value)).ok_or_else(|| PyKeyError::new_err(name.to_owned()))
    }

    fn __contains__(&self, name: &str) -> bool {
        self.graph().find(name).is_some()
    }

    /// The ops, in order of creation.
    #[getter]
    fn ops(slf: &Bound<'_, Self>) -> PyResult<Vec<PyOp>> {
        slf.read(|graph| Ok(PyOp::all(slf, graph.nodes().map(|node| node.id()))))
    }

    /// The op of this id.
    fn get_op(slf: &Bound<'_, Self>, id: u32) -> PyResult<PyOp> {
        slf.read(|graph| {
            let found = (id < u32::MAX).then(|| NodeId::from_u32(id)).filter(|&id| graph.contains_node(id));
            found.map(|id| PyOp::new(slf, id)).ok_or_else(|| error!(Graph: "the graph has no op {id}"))
        })
    }

    /// The ops in an order in which they can run: one that saves memory, or else that of their creation.
    #[pyo3(signature = (optimal = true))]
    fn get_op_schedule(slf: &Bound<'_, Self>, optimal: bool) -> PyResult<Vec<PyOp>> {
        let scheduler = if optimal { Scheduler::Optimal } else { Scheduler::Plain };
        slf.read(|graph| Ok(PyOp::all(slf, graph.schedule(scheduler)?)))
    }

    /// Copies of the graphs that its ops call directly, in order and with repeats.
    #[getter]
    fn called_graphs(&self) -> Vec<Self> {
        self.graph().called_graphs().iter().map(thaw).collect()
    }

    /// The devices that its ops are placed on, and `None` if some op is not placed.
    #[getter]
    fn virtual_graph_ids(&self) -> Vec<Option<u32>> {
        self.graph().virtual_graphs().into_iter().collect()
    }

    /// Every ordering constraint, as `(before, after)`.
    #[getter]
    fn topo_cons(slf: &Bound<'_, Self>) -> PyResult<Vec<(PyOp, PyOp)>> {
        let pair = |(before, after)| (PyOp::new(slf, before), PyOp::new(slf, after));
        slf.read(|graph| Ok(graph.constraints().map(pair).collect()))
    }

    /// Requires one op to run before another. If they are `tied`, the scheduler keeps them close.
    #[pyo3(signature = (before, after, *, tied = false))]
    fn run_before(slf: &Bound<'_, Self>, before: &PyOp, after: &PyOp, tied: bool) -> PyResult<()> {
        let (before, after) = (before.within(slf)?, after.within(slf)?);
        let constrain = if tied { Graph::run_just_before } else { Graph::run_before };
        slf.edit(|ir| constrain(ir.graph_mut(), before, after))
    }

    /// Removes an ordering constraint, and returns whether there was one.
    fn remove_constraint(slf: &Bound<'_, Self>, before: &PyOp, after: &PyOp) -> PyResult<bool> {
        let (before, after) = (before.within(slf)?, after.within(slf)?);
        slf.edit(|ir| Ok(ir.graph_mut().remove_constraint(before, after)))
    }

    /// Moves every constraint of an op to each of the ops that replace it; with none, drops them.
    fn transfer_constraints(slf: &Bound<'_, Self>, op: &PyOp, to: Vec<Bound<'_, PyOp>>) -> PyResult<()> {
        let (from, to) = (op.within(slf)?, PyOp::all_within(&to, slf)?);
        slf.edit(|ir| ir.graph_mut().transfer_constraints(from, &to))
    }

    /// Removes an input, given its position or its name, from the list. The tensor stays.
    fn remove_input(slf: &Bound<'_, Self>, which: Position) -> PyResult<PyTensor> {
        let index = slf.read(|graph| which.among(graph, &graph.inputs(), "input"))?;
        Ok(slf.tensor(slf.edit(|ir| ir.graph_mut().remove_input(index))?))
    }

    /// Removes an output, given its position or its name, from the list. The tensor stays.
    fn remove_output(slf: &Bound<'_, Self>, which: Position) -> PyResult<PyTensor> {
        let index = slf.read(|graph| which.among(graph, &graph.outputs(), "output"))?;
        Ok(slf.tensor(slf.edit(|ir| ir.graph_mut().remove_output(index))?))
    }

    /// Points the uses of `old`, and the outputs, at `new`. The uses that `new` is computed from stay.
    fn replace_tensor(slf: &Bound<'_, Self>, old: &PyTensor, new: &PyTensor) -> PyResult<()> {
        let (old, new) = (slf.own(old)?, slf.own(new)?);
        slf.edit(|ir| ir.graph_mut().replace_value(old, new))
    }

    /// Erases an op and its constraints. Its outputs stay, and must have no use by the time the graph runs.
    fn erase_op(slf: &Bound<'_, Self>, op: &PyOp) -> PyResult<()> {
        let node = op.within(slf)?;
        slf.edit(|ir| ir.graph_mut().erase_node(node))
    }

    /// Removes the tensors that have no producer and no use, and returns how many there were.
    #[pyo3(signature = (*, retain_streams = false, retain_variables = false, retain_constants = false))]
    fn remove_isolated_tensors(
        slf: &Bound<'_, Self>,
        retain_streams: bool,
        retain_variables: bool,
        retain_constants: bool,
    ) -> PyResult<usize> {
        let retain =
            Retain { streams: retain_streams, variables: retain_variables, constants: retain_constants };
        slf.edit(|ir| Ok(ir.graph_mut().remove_isolated(retain)))
    }

    /// Adds copies of another graph's tensors, ops and constraints, and returns each of its tensors' copy.
    ///
    /// An input, variable or constant whose name this graph already has is not copied: that tensor stands for it.
    fn copy_from<'py>(slf: &Bound<'py, Self>, other: &Bound<'py, Self>) -> PyResult<Bound<'py, PyDict>> {
        let source = other.read(|graph| Ok(graph.clone()))?;
        let copied = slf.build(|graph| graph.copy_from(&source))?;
        let pair = |original| Some((other.tensor(original), slf.tensor(copied.value(original)?)));
        source.values().filter_map(|value| pair(value.handle())).into_py_dict(slf.py())
    }

    /// Works out the shapes that were unknown when their ops were added, as after `Tensor.fix_shape`.
    fn infer_shapes(slf: &Bound<'_, Self>) -> PyResult<()> {
        slf.edit(|ir| ir.graph_mut().infer_shapes())
    }

    /// Tells the collectives how many replicas there will be, so that their shapes are known, as `gradients` needs.
    fn bind_replicas(slf: &Bound<'_, Self>, replicas: Size) -> PyResult<()> {
        slf.edit(|ir| ir.graph_mut().bind_replicas(replicas.0))
    }

    /// Gives every op one of `devices` now, as a session would later, so that a pipeline can follow the choice.
    fn place(slf: &Bound<'_, Self>, devices: u32) -> PyResult<()> {
        slf.edit(|ir| ir.graph_mut().place(devices))
    }

    /// Checks that the graph is well formed.
    fn verify(slf: &Bound<'_, Self>) -> PyResult<()> {
        slf.read(Graph::verify)
    }

    /// Reads the text that `str(graph)` gives. That leaves out the elements of large tensors, which is an error
    /// unless `stand_ins` asks for made-up ones.
    #[staticmethod]
    #[pyo3(signature = (text, *, stand_ins = false))]
    fn parse(text: &str, stand_ins: bool) -> PyResult<Self> {
        if !stand_ins {
            return Ok(text.parse::<Graph>()?.into());
        }
        match <[Graph; 1]>::try_from(Graph::parse_with_stand_ins(text)?) {
            Ok([graph]) => Ok(graph.into()),
            Err(graphs) => {
                Err(error!(Format: "expected one graph, but the text has {}", graphs.len()).into())
            }
        }
    }

    fn __str__(&self) -> String {
        self.graph().to_string()
    }

    fn __repr__(&self) -> String {
        match self.graph().name() {
            "" if self.parent.is_none() => "<the main graph>".into(),
            name => format!("<subgraph '{name}'>"),
        }
    }
}
