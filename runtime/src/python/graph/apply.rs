//! A call of an op's function: it adds a node or, given only arrays, computes the results at once.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};

use super::contexts::entered;
use super::{Held, PyGraph, PyTensor};
use crate::ir::{Arity, Attributes, Entry, Graph, Operator, Port, PortKind, PortType, Value};
use crate::python::convert::arrays::{to_array, to_tensor};
use crate::python::convert::attributes::to_attribute;
use crate::python::convert::memory::Sharing;
use crate::python::errors::Placed;
use crate::python::module::defined;
use crate::python::running::blocking;
use crate::tensor::{DataType, Tensor};
use crate::{Context, Result, error, eval_all};

const MAX_OUTPUTS: usize = 1 << 20;

enum Operand<'py> {
    Absent,
    Handle(Bound<'py, PyTensor>),
    Data(Tensor),
    /// Python's own numbers or strings, which have no data type yet.
    Literal(Bound<'py, PyAny>),
}

pub(super) struct Application<'py> {
    op: Operator,
    operands: Vec<(&'static Port, Operand<'py>)>,
    /// The graph that gets the node.
    graph: Option<Bound<'py, PyGraph>>,
}

impl<'py> Application<'py> {
    pub(super) fn new(
        entry: Entry,
        arguments: &[Bound<'py, PyAny>],
        keywords: &Bound<'py, PyDict>,
    ) -> PyResult<Self> {
        let (py, definition) = (keywords.py(), entry.definition);
        let mut objects = Vec::new();
        for (port, argument) in definition.inputs.iter().zip(arguments) {
            if port.arity != Arity::Variadic {
                objects.push((port, argument.clone()));
            } else if argument.is_instance_of::<PyList>() || argument.is_instance_of::<PyTuple>() {
                objects.extend(argument.extract::<Vec<_>>()?.into_iter().map(|object| (port, object)));
            } else {
                return Err(
                    error!(Type: "{}: `{}` must be a list of tensors", definition.name, port.name).into()
                );
            }
        }

        let mut candidates = Vec::from_iter(entered(py));
        candidates.extend(
            objects
                .iter()
                .filter_map(|(_, object)| Some(object.cast::<PyTensor>().ok()?.get().graph(py).clone())),
        );
        let op = create(entry, keywords)?;

        let graph = innermost(candidates)?;
        // A graph keeps its constants, so they must not change with the caller's arrays.
        let sharing = if graph.is_some() { Sharing::Never } else { Sharing::IfCheaper };
        let operand = |(port, object): (&'static Port, Bound<'py, PyAny>)| {
            let operand = match object.cast::<PyTensor>() {
                Ok(tensor) => Operand::Handle(tensor.clone()),
                Err(_) if object.is_none() => Operand::Absent,
                Err(_) if defined(py, "_is_literal")?.call1((&object,))?.is_truthy()? => {
                    Operand::Literal(object)
                }
                Err(_) => Operand::Data(to_tensor(&object, None, sharing).of(py, || place(&op, port))?),
            };
            Ok((port, operand))
        };
        let mut operands = objects.into_iter().map(operand).collect::<PyResult<Vec<_>>>()?;
        operands.truncate(
            operands.iter().rposition(|(_, one)| !matches!(one, Operand::Absent)).map_or(0, |last| last + 1),
        );
        let mut application = Self { op, operands, graph };
        application.type_literals(py)?;
        Ok(application)
    }

    /// Gives each literal the type that its port and the other operands call for.
    fn type_literals(&mut self, py: Python<'py>) -> PyResult<()> {
        for index in 0..self.operands.len() {
            let (port, Operand::Literal(literal)) = &self.operands[index] else { continue };
            let convert = |dtype| to_tensor(literal, dtype, Sharing::Never).of(py, || place(&self.op, port));
            let tensor = match (port.ty, self.shared_type(py, port.ty)?) {
                (PortType::Fixed(dtype), _) | (PortType::Parameter(_), Some(dtype)) => convert(Some(dtype))?,
                (PortType::Accumulator(parameter), neighbour) => {
                    let summed = self.shared_type(py, PortType::Parameter(parameter))?;
                    convert(summed.map(DataType::accumulator).or(neighbour))?
                }
                (PortType::Parameter(parameter), None) => {
                    let (plain, allowed) = (convert(None)?, self.op.definition().types[parameter].allowed);
                    let preferred = allowed.iter().find(|&&dtype| dtype == DataType::F32 || dtype.is_int());
                    match allowed.contains(&plain.dtype()) {
                        true => plain,
                        false => convert(preferred.or(allowed.first()).copied())?,
                    }
                }
                // Ports of any type need not agree: one may be a list of axes, or the scale of integers.
                (_, neighbour) => {
                    let plain = convert(None)?;
                    let suits = |dtype: &DataType| {
                        port.kind != PortKind::Known && (!dtype.is_fixed_point() || !plain.dtype().is_float())
                    };
                    neighbour.filter(suits).and_then(|dtype| convert(Some(dtype)).ok()).unwrap_or(plain)
                }
            };
            self.operands[index].1 = Operand::Data(tensor);
        }
        Ok(())
    }

    /// The data type of the first operand whose port has this type, and that has one.
    fn shared_type(&self, py: Python<'py>, ty: PortType) -> PyResult<Option<DataType>> {
        for (_, operand) in self.operands.iter().filter(|(port, _)| port.ty == ty) {
            let dtype = match operand {
                Operand::Handle(tensor) => tensor.get().read(py, |value| value.dtype())?,
                Operand::Data(tensor) => Some(tensor.dtype()),
                Operand::Absent | Operand::Literal(_) => None,
            };
            if dtype.is_some() {
                return Ok(dtype.filter(|dtype| !dtype.is_container()));
            }
        }
        Ok(None)
    }

    /// Adds the node and names its first output, or computes the results.
    pub(super) fn finish(
        self,
        py: Python<'py>,
        outputs: usize,
        name: Option<&str>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        if outputs > MAX_OUTPUTS {
            return Err(error!(Limit: "{outputs} outputs are too many for one op").into());
        }
        let Some(graph) = &self.graph else { return self.compute(py, outputs) };
        let mut inputs = Vec::new();
        for (_, operand) in self.operands {
            inputs.push(match operand {
                Operand::Handle(tensor) => Input::Value(graph.reach(tensor.get())?),
                Operand::Data(tensor) => Input::Constant(tensor),
                Operand::Absent | Operand::Literal(_) => Input::Absent,
            });
        }
        let values = graph.build(|graph| add(graph, self.op, inputs, outputs, name))?;
        graph.tensors(values).into_iter().map(|tensor| tensor.into_bound_py_any(py)).collect()
    }

    fn compute(self, py: Python<'py>, outputs: usize) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let Self { op, operands, .. } = self;
        let (definition, has_subgraphs) = (op.definition(), op.attributes().subgraphs().next().is_some());
        let needs_session = definition.remote.is_some() || definition.random || definition.replicated;
        if op.is_inplace() || needs_session || has_subgraphs {
            let error = error!(Graph: "{op} can only be added to a graph");
            return Err(error
                .with_help("give it one of the graph's tensors, or call it within `with graph:`")
                .into());
        }
        let data = |(_, operand)| if let Operand::Data(tensor) = operand { Some(tensor) } else { None };
        let inputs: Vec<_> = operands.into_iter().map(data).collect();
        let results = blocking(py, || eval_all(op, &inputs, outputs))?;
        drop(inputs);
        results.into_iter().map(|tensor| to_array(py, tensor)).collect()
    }
}

/// The op with these attributes, of which any that is `None` is left out.
pub(in crate::python) fn create(entry: Entry, keywords: &Bound<'_, PyDict>) -> PyResult<Operator> {
    let (definition, mut attributes) = (entry.definition, Attributes::new());
    for declared in definition.attributes {
        if let Some(value) = keywords.get_item(declared.name)?.filter(|value| !value.is_none()) {
            let value = to_attribute(&value, declared.kind, |graph| graph.cast::<PyGraph>()?.freeze());
            let place = || format!("{}: attribute `{}`", definition.name, declared.name);
            attributes.set(declared.name, value.of(keywords.py(), place)?);
        }
    }
    Ok(entry.create(&attributes).at(|| definition.name)?)
}

fn place(op: &Operator, port: &Port) -> String {
    format!("{op}: `{}`", port.name)
}

/// The first of the graphs, unless a later one is a subgraph of it.
fn innermost(graphs: Vec<Bound<'_, PyGraph>>) -> PyResult<Option<Bound<'_, PyGraph>>> {
    graphs.into_iter().try_fold(None, |chosen: Option<Bound<'_, PyGraph>>, graph| match chosen {
        Some(chosen) if !graph.lineage()?.iter().any(|outer| outer.is(&chosen)) => Ok(Some(chosen)),
        _ => Ok(Some(graph)),
    })
}

enum Input {
    Absent,
    Value(Value),
    Constant(Tensor),
}

/// Adds a node. What its subgraphs captured follows the operands.
fn add(
    graph: &mut Graph,
    op: Operator,
    operands: Vec<Input>,
    outputs: usize,
    name: Option<&str>,
) -> Result<Vec<Value>> {
    name.map(|name| graph.unused_name(name)).transpose()?;
    let mut constants = Vec::new();
    let value = |operand| match operand {
        Input::Absent => None,
        Input::Value(value) => Some(value),
        Input::Constant(data) => Some(*constants.push_mut(graph.constant(data))),
    };
    let mut inputs: Vec<_> = operands.into_iter().map(value).collect();
    let captures: Vec<_> = op.attributes().subgraphs().flat_map(|body| body.captures()).copied().collect();
    if !captures.is_empty() {
        inputs.resize(inputs.len().max(op.definition().inputs.len().saturating_sub(1)), None);
        inputs.extend(captures.into_iter().map(Some));
    }
    let values = graph.apply(op, &inputs, outputs).inspect_err(|_| {
        for constant in constants {
            (graph[constant.id].erased, graph[constant.id].data) = (true, None);
        }
    })?;
    name.zip(values.first()).map_or(Ok(()), |(name, &first)| graph.set_name(first, name))?;
    Ok(values.to_vec())
}
