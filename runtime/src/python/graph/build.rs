//! Building a graph: its inputs, constants, variables, outputs, subgraphs and gradients.

use pyo3::prelude::*;

use super::program::PyIr;
use super::{Held, Lent, PyGraph, PyTensor};
use crate::ir::{Declared, Graph, Value};
use crate::python::convert::arrays::{to_input, to_tensor};
use crate::python::convert::dtypes::TypeLike;
use crate::python::convert::info::{Size, to_declared};
use crate::python::convert::memory::Sharing;
use crate::python::convert::replicas::PyVariableSettings;
use crate::python::errors::Placed;
use crate::tensor::Tensor;
use crate::{ensure, error};

/// As deep as subgraphs can be nested when they are called.
const MAX_NESTING: usize = 64;

#[pymethods]
impl PyGraph {
    #[new]
    #[pyo3(signature = (id = ""))]
    fn new(id: &str) -> Self {
        Graph::named(id).into()
    }

    /// The name; empty for a main graph.
    #[getter]
    fn id(&self) -> &str {
        self.graph().name()
    }

    /// The program whose main graph this is, or is a subgraph of.
    #[getter(ir)]
    pub(super) fn program(slf: &Bound<'_, Self>) -> PyResult<PyIr> {
        Ok(PyIr { main_graph: slf.lineage()?.pop().unwrap_or_else(|| slf.clone()).unbind() })
    }

    /// A new graph for this one's ops to call. It captures the tensors of this one that its own ops use.
    #[pyo3(signature = (id = ""))]
    fn subgraph(slf: &Bound<'_, Self>, id: &str) -> PyResult<Self> {
        if slf.lineage()?.len() > MAX_NESTING {
            return Err(error!(Limit: "subgraphs are nested more than {MAX_NESTING} deep").into());
        }
        Ok(Self { parent: Some(slf.clone().unbind()), ..Graph::named(id).into() })
    }

    /// Adds an input, last or at `index`. `dtype` may be a `TensorInfo`, and an axis may be a name or `None`.
    ///
    /// What is left open can differ from run to run. An input with a `default` may be left out of a run.
    #[pyo3(signature = (name, dtype = None, shape = None, *, default = None, index = None))]
    fn input(
        slf: &Bound<'_, Self>,
        name: &str,
        dtype: Option<&Bound<'_, PyAny>>,
        shape: Option<Vec<Bound<'_, PyAny>>>,
        default: Option<&Bound<'_, PyAny>>,
        index: Option<Size>,
    ) -> PyResult<PyTensor> {
        let place = || format!("input `{name}`");
        let declared = to_declared(dtype, shape).of(slf.py(), place)?;
        let default = default.map(|default| to_input(default, Some(&declared), Sharing::Never));
        let default = default.transpose().of(slf.py(), place)?;
        let input = slf.build(|graph| {
            let count = graph.inputs.len();
            let index = index.map_or(count, |index| index.0);
            ensure!(index <= count, Graph: "position {index} is past the end of the graph's {count} inputs");
            let input = match default {
                Some(default) => graph.add_input_with_default(name, declared, default),
                None => graph.add_input(name, declared),
            }?;
            graph.inputs[index..].rotate_right(1);
            Ok(input)
        })?;
        Ok(slf.tensor(input))
    }

    /// Adds a constant that holds a copy of `data`. Python's numbers take `dtype`, or else int64 or float32.
    #[pyo3(signature = (data, dtype = None, *, name = None))]
    fn constant(
        slf: &Bound<'_, Self>,
        data: &Bound<'_, PyAny>,
        dtype: Option<TypeLike>,
        name: Option<&str>,
    ) -> PyResult<PyTensor> {
        let tensor = contents(data, dtype, Sharing::Never).of(slf.py(), || "the constant")?;
        let constant = slf.build(|graph| {
            name.map(|name| graph.unused_name(name)).transpose()?;
            let constant = graph.constant(tensor);
            name.map_or(Ok(()), |name| graph.set_name(constant, name)).map(|()| constant)
        })?;
        Ok(slf.tensor(constant))
    }

    /// Adds a variable, which keeps what inplace ops write to it from one run to the next.
    ///
    /// With `copy=False` it borrows the array, and a session reads that until a run first writes the variable.
    /// `Tensor.write_data` and `Session.weights_to_host` then write to the array, unless it is read-only.
    ///
    /// If `settings` make several groups of the `replicas`, `data` has a first axis for them.
    #[pyo3(signature = (name, data, dtype = None, *, copy = true, settings = None, replicas = 1))]
    fn variable(
        slf: &Bound<'_, Self>,
        name: &str,
        data: &Bound<'_, PyAny>,
        dtype: Option<TypeLike>,
        copy: bool,
        settings: Option<&PyVariableSettings>,
        replicas: usize,
    ) -> PyResult<PyTensor> {
        let sharing = if copy { Sharing::Never } else { Sharing::Always };
        let tensor = contents(data, dtype, sharing).of(slf.py(), || format!("the variable `{name}`"))?;
        let settings = settings.map(|settings| settings.0).unwrap_or_default();
        let variable = slf.build(|graph| graph.variable_with(name, tensor.clone(), settings, replicas))?;
        if !copy {
            let lent = Lent { name: name.to_owned(), array: data.clone().unbind(), tensor };
            slf.try_borrow_mut()?.lent.push((variable, lent));
        }
        Ok(slf.tensor(variable))
    }

    /// Names a tensor and makes it an output.
    fn output(slf: &Bound<'_, Self>, name: &str, tensor: &PyTensor) -> PyResult<()> {
        let value = slf.reach(tensor)?;
        slf.build(|graph| graph.output(name, value))
    }

    /// Makes a tensor an output under its own name: last, or at `index`, before the one there or in its place.
    #[pyo3(signature = (tensor, index = None, *, overwrite = false))]
    fn mark_as_output(
        slf: &Bound<'_, Self>,
        tensor: &PyTensor,
        index: Option<Size>,
        overwrite: bool,
    ) -> PyResult<()> {
        let value = slf.reach(tensor)?;
        slf.build(|graph| match index {
            Some(Size(index)) if overwrite => graph.replace_output(index, value).map(drop),
            Some(Size(index)) => graph.insert_output(index, value),
            None => graph.add_output(value),
        })
    }

    /// Calls a subgraph as it is now. What it writes to the `modified` arguments or captured tensors stays.
    #[pyo3(signature = (callee, *arguments, modified = Vec::new()), text_signature = "($self, callee, *arguments, modified=())")]
    fn call(
        slf: &Bound<'_, Self>,
        callee: &Bound<'_, Self>,
        arguments: Vec<Bound<'_, PyTensor>>,
        modified: Vec<Bound<'_, PyTensor>>,
    ) -> PyResult<Vec<PyTensor>> {
        let (callee, arguments, modified) =
            (callee.freeze()?, reach_all(slf, &arguments)?, reach_all(slf, &modified)?);
        Ok(slf.tensors(slf.build(|graph| graph.call_modifying(&callee, &arguments, &modified))?))
    }

    /// Runs one of two subgraphs, which take what they need by capture.
    fn if_else(
        slf: &Bound<'_, Self>,
        condition: &PyTensor,
        then_branch: &Bound<'_, Self>,
        else_branch: &Bound<'_, Self>,
    ) -> PyResult<Vec<PyTensor>> {
        let (condition, branches) =
            (slf.reach(condition)?.assume(), (then_branch.freeze()?, else_branch.freeze()?));
        Ok(slf.tensors(slf.build(|graph| graph.if_else(condition, &branches.0, &branches.1))?))
    }

    /// Runs `body` while a condition holds, up to a limit.
    ///
    /// The body takes the iteration's number, the condition and the carried tensors. It gives the next condition,
    /// the next carried tensors, and any further outputs, which are stacked along a new first axis.
    #[pyo3(signature = (body, *carried, limit = None, condition = None, modified = Vec::new()))]
    #[pyo3(text_signature = "($self, body, *carried, limit=None, condition=None, modified=())")]
    fn while_loop(
        slf: &Bound<'_, Self>,
        body: &Bound<'_, Self>,
        carried: Vec<Bound<'_, PyTensor>>,
        limit: Option<&PyTensor>,
        condition: Option<&PyTensor>,
        modified: Vec<Bound<'_, PyTensor>>,
    ) -> PyResult<Vec<PyTensor>> {
        let (body, carried, modified) =
            (body.freeze()?, reach_all(slf, &carried)?, reach_all(slf, &modified)?);
        let limit = limit.map(|limit| slf.reach(limit)).transpose()?.map(Value::assume);
        let condition = condition.map(|condition| slf.reach(condition)).transpose()?.map(Value::assume);
        Ok(slf.tensors(slf.build(|graph| graph.while_loop(&body, limit, condition, &carried, &modified))?))
    }

    /// Runs a subgraph `count` times. Its outputs feed its first inputs; the others stay as given.
    #[pyo3(signature = (step, count, *arguments))]
    fn repeat(
        slf: &Bound<'_, Self>,
        step: &Bound<'_, Self>,
        count: Size,
        arguments: Vec<Bound<'_, PyTensor>>,
    ) -> PyResult<Vec<PyTensor>> {
        let (step, arguments) = (step.freeze()?, reach_all(slf, &arguments)?);
        Ok(slf.tensors(slf.build(|graph| graph.repeat(&step, count.0, &arguments))?))
    }

    /// Adds the ops that compute the gradient of the sum of `loss` with respect to each of `tensors`.
    fn gradients(
        slf: &Bound<'_, Self>,
        loss: &PyTensor,
        tensors: Vec<Bound<'_, PyTensor>>,
    ) -> PyResult<Vec<PyTensor>> {
        let (loss, values) = (slf.own(loss)?, reach_all(slf, &tensors)?);
        Ok(slf.tensors(slf.build(|graph| graph.gradients(loss, &values))?))
    }

    /// Whether a gradient may be derived through a call of this graph. At first it may.
    #[getter]
    fn can_be_recursively_autodiffed(&self) -> bool {
        self.graph().can_be_recursively_autodiffed()
    }

    #[setter]
    fn set_can_be_recursively_autodiffed(slf: &Bound<'_, Self>, allowed: bool) -> PyResult<()> {
        slf.edit(|ir| {
            ir.graph_mut().set_can_be_recursively_autodiffed(allowed);
            Ok(())
        })
    }

    /// A variable that shows the session's seed and the number of the run.
    fn random_seed(slf: &Bound<'_, Self>) -> PyResult<PyTensor> {
        Ok(slf.tensor(slf.build(Graph::random_seed)?.erase()))
    }

    /// A row for transfers whose buffer is -1, which the session then assigns. With a `count`, it stands for that
    /// many adjacent rows, and holds the first and the count.
    #[pyo3(signature = (count = None))]
    fn remote_row(slf: &Bound<'_, Self>, count: Option<u32>) -> PyResult<PyTensor> {
        let add = |graph: &mut Graph| match count {
            Some(count) => Ok(graph.remote_rows(count)),
            None => Ok(graph.remote_row()),
        };
        Ok(slf.tensor(slf.build(add)?.erase()))
    }
}

fn reach_all(graph: &Bound<'_, PyGraph>, tensors: &[Bound<'_, PyTensor>]) -> PyResult<Vec<Value>> {
    tensors.iter().map(|tensor| graph.reach(tensor.get())).collect()
}

fn contents(data: &Bound<'_, PyAny>, dtype: Option<TypeLike>, sharing: Sharing) -> PyResult<Tensor> {
    let dtype = dtype.map(|dtype| dtype.0);
    let tensor = to_tensor(data, dtype, sharing)?;
    dtype.map_or(Ok(()), |dtype| Declared::from(dtype).check(tensor.info()))?;
    Ok(tensor)
}
