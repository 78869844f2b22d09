//! A handle to a value: what it is, what it holds and what it is connected to.

use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::comparison::compare;
use super::op::{PyOp, origin, regions};
use super::program::PyIr;
use super::{Held, PyGraph};
use crate::ir::{Declared, Role, Value, ValueKind, ValueRef};
use crate::python::convert::arrays::{to_array, to_tensor, to_view};
use crate::python::convert::dtypes::to_numpy;
use crate::python::convert::enums::{Member, TensorType};
use crate::python::convert::info::{PyTensorInfo, Size, axes, sizes};
use crate::python::convert::memory::Sharing;
use crate::python::errors::Placed;
use crate::python::running::blocking;
use crate::{Result, error};

/// A tensor of a graph. `==` compares handles, and no op takes its result. Once it is removed, its members raise
/// `GraphError`.
#[pyclass(name = "Tensor", frozen)]
pub struct PyTensor {
    /// The graph that it is in.
    #[pyo3(get)]
    pub(super) graph: Py<PyGraph>,
    pub(super) value: Value,
}

impl PyTensor {
    /// The graph that it is in.
    pub fn graph<'py>(&self, py: Python<'py>) -> &Bound<'py, PyGraph> {
        self.graph.bind(py)
    }

    /// Its handle in that graph.
    pub fn value(&self) -> Value {
        self.value
    }

    pub(super) fn read<R>(&self, py: Python<'_>, read: impl FnOnce(ValueRef<'_>) -> R) -> PyResult<R> {
        self.try_read(py, |value| Ok(read(value)))
    }

    fn try_read<R>(&self, py: Python<'_>, read: impl FnOnce(ValueRef<'_>) -> Result<R>) -> PyResult<R> {
        self.graph(py).read(|graph| read(graph.value(self.value)?))
    }

    pub(super) fn is_foreign(&self, py: Python<'_>) -> PyErr {
        let help = "only a graph made by `graph.subgraph()` can use the tensors of another";
        let foreign = |value: ValueRef<'_>| error!(Graph: "{value} belongs to another graph").with_help(help);
        self.read(py, foreign).map_or_else(|error| error, PyErr::from)
    }

    /// What is known of its type and shape.
    fn declared(&self, py: Python<'_>) -> PyResult<Declared> {
        self.read(py, |value| match (value.info(), value.stored().declared.as_deref()) {
            (Some(info), _) => info.clone().into(),
            (None, declared) => Declared { dtype: value.dtype(), ..declared.cloned().unwrap_or_default() },
        })
    }
}

#[pymethods]
impl PyTensor {
    /// The name, scopes included, if it has one.
    #[getter]
    fn id(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.read(py, |value| value.name().map(str::to_owned))
    }

    #[setter]
    fn set_id(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        self.graph(py).build(|graph| graph.set_name(self.value, name))
    }

    /// The program that its graph is part of.
    #[getter]
    fn ir(&self, py: Python<'_>) -> PyResult<PyIr> {
        PyGraph::program(self.graph(py))
    }

    /// The type and shape on one replica, if they are known before a run.
    #[getter]
    fn info(&self, py: Python<'_>) -> PyResult<Option<PyTensorInfo>> {
        self.read(py, |value| value.info().cloned().map(PyTensorInfo))
    }

    /// The type of the elements, if it is known before a run.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyArrayDescr>>> {
        self.read(py, |value| value.dtype())?.map(|dtype| to_numpy(py, dtype).cloned()).transpose()
    }

    /// The shape, if the rank is known before a run. An axis that is not is a name or `None`.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.declared(py)?.shape.map(|shape| PyTuple::new(py, axes(py, &shape))).transpose()
    }

    /// Narrows an input to one shape, as training needs. `Graph.infer_shapes` then updates what follows from it.
    fn fix_shape(&self, py: Python<'_>, shape: Vec<Size>) -> PyResult<()> {
        self.graph(py).edit(|ir| ir.graph_mut().fix_shape(self.value, sizes(shape)))
    }

    /// Turns an input into a constant, as one whose contents decide a shape must be before training.
    fn make_constant(&self, py: Python<'_>, data: &Bound<'_, PyAny>) -> PyResult<()> {
        let dtype = self.read(py, |value| value.dtype())?;
        let contents = to_tensor(data, dtype, Sharing::Never).of(py, || "the constant")?;
        self.graph(py).edit(|ir| ir.graph_mut().make_constant(self.value, contents))
    }

    /// Where it comes from. A tensor that has data can be made a constant, a variable or a stream.
    #[getter]
    fn tensor_type(&self, py: Python<'_>) -> PyResult<Member<TensorType>> {
        self.read(py, |value| Member(value.kind().into()))
    }

    #[setter]
    fn set_tensor_type(&self, py: Python<'_>, wanted: Member<TensorType>) -> PyResult<()> {
        self.graph(py).edit(|ir| {
            let (graph, value) = (ir.graph_mut(), self.value);
            let held = graph.value(value)?;
            match (wanted.0, held.kind(), &held.stored().data) {
                (wanted, kind, _) if wanted == kind.into() => Ok(()),
                (TensorType::Variable, ..) => graph.make_variable(value),
                (TensorType::Const | TensorType::Stream, kind, Some(data)) => {
                    let mut data = data.clone();
                    if kind == ValueKind::Variable {
                        // It is copied, since it must no longer change with an array that it borrowed.
                        data.bytes_mut()?;
                    }
                    if kind != ValueKind::Stream {
                        graph.make_input(value)?;
                    }
                    match wanted.0 {
                        TensorType::Const => graph.make_constant(value, data),
                        _ => graph.set_data(value, data),
                    }
                }
                (wanted, ..) => Err(error!(Graph: "{held} cannot be made {wanted:?}")),
            }
        })
    }

    /// The op that computes it, if one does.
    #[getter]
    fn producer(&self, py: Python<'_>) -> PyResult<Option<PyOp>> {
        self.read(py, |value| value.producer().map(|node| PyOp::new(self.graph(py), node.id())))
    }

    /// Each op that uses it, once, in order of creation.
    #[getter]
    fn consumers(&self, py: Python<'_>) -> PyResult<Vec<PyOp>> {
        self.read(py, |value| PyOp::all(self.graph(py), value.consumers().into_iter().map(|node| node.id())))
    }

    /// The consumers, then the producer.
    #[getter]
    fn associated_ops(&self, py: Python<'_>) -> PyResult<Vec<PyOp>> {
        Ok(self.consumers(py)?.into_iter().chain(self.producer(py)?).collect())
    }

    /// Where its producer was written, if it has one.
    #[getter]
    fn debug_info(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.read(py, |value| value.producer().map(origin))
    }

    /// A read-only view of a constant's data, a variable's first contents or an input's default; else `None`.
    #[getter]
    fn data<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.read(py, |value| value.stored().data.clone())?.map(|tensor| to_view(py, tensor)).transpose()
    }

    /// Replaces a variable's first contents, or an input's default, by an array of the same type and shape.
    fn write_data(&self, py: Python<'_>, data: &Bound<'_, PyAny>) -> PyResult<()> {
        let (graph, (dtype, place)) =
            (self.graph(py), self.read(py, |value| (value.dtype(), value.to_string()))?);
        let (contents, name) = (to_tensor(data, dtype, Sharing::Never).of(py, || place)?, self.id(py)?);
        let lent = graph.try_borrow()?.lent(py).into_iter().find(|lent| Some(&lent.name) == name.as_ref());
        if lent.map_or(Ok(false), |lent| lent.write_back(py, contents.clone()))? {
            return Ok(());
        }
        graph.edit(|ir| ir.graph_mut().set_data(self.value, contents))
    }

    /// Its contents, if constants and known shapes decide them.
    fn evaluate<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let graph = self.graph(py).read(|graph| Ok(graph.clone()))?;
        to_array(py, blocking(py, || graph.value(self.value)?.evaluate())?)
    }

    /// Itself, and every tensor that shares an element with it for certain.
    #[getter]
    fn aliases(&self, py: Python<'_>) -> PyResult<Vec<Self>> {
        self.read(py, |value| self.graph(py).tensors(value.aliases()))
    }

    /// The regions of it that these ops, run in this order, write directly or through aliases.
    fn modified_regions_by_ops<'py>(
        &self,
        py: Python<'py>,
        ops: Vec<Bound<'py, PyOp>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let nodes = PyOp::all_within(&ops, self.graph(py))?;
        regions(py, self.try_read(py, |value| value.modified_regions(&nodes))?)
    }

    /// Whether `Ir.anchor` has anchored it.
    #[getter]
    fn is_anchored(&self, py: Python<'_>) -> PyResult<bool> {
        self.read(py, |_| ())?;
        Ok(self.graph.try_borrow(py)?.ir.is_anchored(self.value))
    }

    /// Whether the planner must leave its contents alone.
    #[getter]
    fn is_unmodifiable(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.read(py, |value| value.is_unmodifiable())? || self.is_anchored(py)?)
    }

    fn __eq__(&self, other: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        compare(self, other, true)
    }

    fn __ne__(&self, other: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        compare(self, other, false)
    }

    fn __hash__(&self) -> u32 {
        self.value.id.as_u32()
    }

    // NumPy then leaves `array + tensor` to the tensor.
    #[classattr]
    fn __array_ufunc__(py: Python<'_>) -> Py<PyAny> {
        py.None()
    }

    // Python would otherwise count through `__getitem__`, for ever if the shape is unknown.
    fn __iter__(&self) -> PyResult<Py<PyAny>> {
        Err(error!(Type: "a tensor of a graph is not iterable").with_help("index it, or use `split`").into())
    }

    fn __bool__(&self) -> PyResult<bool> {
        let error = error!(Type: "a tensor of a graph has no truth value until the graph runs");
        Err(error.with_help("choose with `where` or `Graph.if_else`, or compare with `is None`").into())
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let name = self.id(py).ok().flatten().unwrap_or_else(|| format!("{:?}", self.value));
        format!(
            "<Tensor {name} {}>",
            self.declared(py).map_or("removed".into(), |declared| declared.to_string())
        )
    }
}

macro_rules! predicates {
    ($(#[doc = $doc:literal] $name:ident = $method:ident($($argument:expr)?);)*) => {
        #[pymethods]
        impl PyTensor {$(
            #[doc = $doc]
            #[getter]
            fn $name(&self, py: Python<'_>) -> PyResult<bool> {
                self.read(py, |value| value.$method($($argument)?))
            }
        )*}
    };
}

predicates! {
    /// Whether an op that uses it has an output that shares its memory for certain.
    is_aliased = is_aliased();
    /// Whether an op that uses it writes to it for certain.
    is_modified = is_modified();
    /// Whether it is a parameter of the model: a variable that training did not add.
    is_weight_tensor = is_weight();
    /// Whether it is a hyper-parameter, such as the learning rate.
    is_optimizer_tensor = has_role(Role::Optimizer);
    /// Whether it is momentum, a moment or a step counter.
    is_optimizer_state_tensor = has_role(Role::OptimizerState);
    /// Whether it is a sum of gradients over micro-batches.
    is_accumulator_tensor = has_role(Role::Accumulator);
    /// Whether it is a row that the session assigns.
    is_remote_arg_tensor = has_role(Role::RemoteArgument);
    /// Whether it is the seed of random ops.
    is_random_seed_tensor = has_role(Role::RandomSeed);
    /// Whether a pipeline writes a stashed activation back over it.
    is_restore_inplace_tensor = has_role(Role::RestoreInplace);
    /// Whether its producer reads it from a host stream.
    is_host_load_tensor = is_host_load();
    /// Whether a backward pass computes it again.
    is_implicit_recompute_tensor = is_recomputed();
    /// Whether it is kept for recomputation to start from.
    is_checkpoint_tensor = is_checkpoint();
    /// Whether no op that uses it comes after the loss.
    consumers_all_pre_loss = is_only_used_before_loss();
}
