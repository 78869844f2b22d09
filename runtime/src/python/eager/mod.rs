//! Calls one op, or its gradient, on another library's tensors. `source/torch_ops.py` makes PyTorch's ops of it.

mod cache;
mod compile;
mod threads;

use std::sync::atomic::{AtomicU64, Ordering};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use smallvec::SmallVec;

use self::compile::{Argument, Call, Signature, Task};
use super::convert::arrays::to_tensor;
use super::convert::dlpack::{self, Foreign};
use super::convert::info::PyTensorInfo;
use super::convert::memory::Sharing;
use super::errors::Placed;
use super::graph::{PyEntry, create};
use super::running::blocking;
use crate::Result;
use crate::ir::Operator;
use crate::tensor::Layout;

pub(super) fn add_names(names: &Bound<'_, PyDict>) -> PyResult<()> {
    names.set_item("_EagerOp", names.py().get_type::<EagerOp>())?;
    names.set_item("_use_threads_of", wrap_pyfunction!(threads::_use_threads_of, names.py())?)
}

/// An op with its attributes, and with the inputs that decide its shapes.
///
/// Its methods take a DLPack capsule for each other input, or `None` if that is absent.
#[pyclass(name = "_EagerOp", frozen)]
struct EagerOp {
    /// It tells its plans from those of any other.
    id: u64,
    call: Call,
}

/// The tensors among some capsules, and the signature of each.
type Taken = (SmallVec<[Foreign; 4]>, SmallVec<[Option<Argument>; 4]>);

impl EagerOp {
    fn op(&self) -> &Operator {
        &self.call.op
    }

    fn take(&self, capsules: &Bound<'_, PyList>) -> PyResult<Taken> {
        let (mut tensors, mut arguments) = Taken::default();
        for (index, capsule) in capsules.iter().enumerate() {
            if capsule.is_none() {
                arguments.push(None);
                continue;
            }
            let place = || format!("{}: tensor {index}", self.op());
            let tensor = Foreign::take(&capsule).of(capsule.py(), place)?;
            arguments.push(Some(Argument::new(tensor.dtype, &tensor.layout)));
            tensors.push(tensor);
        }
        Ok((tensors, arguments))
    }

    /// Returns `None` if the inputs that the task writes cannot be written where they lie.
    fn perform<'py>(
        &self,
        task: Task,
        capsules: &Bound<'py, PyList>,
        threads: usize,
    ) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let (py, (tensors, arguments)) = (capsules.py(), self.take(capsules)?);
        let written = if task == Task::InPlace { self.call.written(&arguments) } else { SmallVec::new() };
        let Some(inputs) = Foreign::lend_all(tensors, &written)? else { return Ok(None) };
        let signature = Signature { op: self.id, task, threads, arguments };
        let kept = cache::find(&signature);
        let is_new = kept.is_none();
        let is_brief = kept.as_ref().is_some_and(|compiled| compiled.is_brief);
        let work = || {
            let compiled = kept.map_or_else(|| self.call.compile(&signature).map(Into::into), Ok)?;
            let outputs = compiled.session.run_lent(inputs, cache::spares_for(&compiled.outputs))?;
            Ok((compiled, outputs))
        };
        let (compiled, outputs) = if is_brief { work()? } else { blocking(py, work)? };
        if is_new {
            cache::keep(signature, compiled);
        }
        let capsules = outputs.into_iter().map(|tensor| dlpack::give(py, tensor, cache::recycle));
        PyTuple::new(py, capsules.collect::<PyResult<SmallVec<[_; 4]>>>()?).map(Some)
    }
}

#[pymethods]
impl EagerOp {
    /// `known` has an array or `None` for each input that decides a shape, by its place among all the inputs.
    #[new]
    fn new(
        entry: &PyEntry,
        attributes: &Bound<'_, PyDict>,
        known: Vec<(usize, Option<Bound<'_, PyAny>>)>,
        outputs: usize,
    ) -> PyResult<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let convert = |(index, array): (usize, Option<Bound<'_, PyAny>>)| {
            Ok((index, array.map(|array| to_tensor(&array, None, Sharing::Never)).transpose()?))
        };
        let known = known.into_iter().map(convert).collect::<PyResult<_>>()?;
        let call = Call { op: create(entry.0, attributes)?.with_inplace(false), known, outputs };
        Ok(Self { id: COUNT.fetch_add(1, Ordering::Relaxed), call })
    }

    /// A capsule for each output.
    fn __call__<'py>(
        &self,
        inputs: &Bound<'py, PyList>,
        threads: usize,
    ) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.perform(Task::Forward, inputs, threads)
    }

    /// Changes the inputs that the inplace variant does, and gives its other outputs. It does nothing, and returns
    /// `None`, unless those are row-major and share no memory with another input.
    fn in_place<'py>(
        &self,
        inputs: &Bound<'py, PyList>,
        threads: usize,
    ) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.perform(Task::InPlace, inputs, threads)
    }

    /// The gradients of the inputs that are `wanted`. After the inputs, `tensors` has that of each output, or `None`.
    fn gradients<'py>(
        &self,
        tensors: &Bound<'py, PyList>,
        wanted: Vec<usize>,
        threads: usize,
    ) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.perform(Task::Gradients(wanted), tensors, threads)
    }

    /// The types and shapes of the outputs, from those of the inputs.
    fn infer(&self, inputs: Vec<Option<PyTensorInfo>>) -> PyResult<Vec<PyTensorInfo>> {
        let argument = |PyTensorInfo(info)| {
            info.bytes()?;
            Result::Ok(Argument::new(info.dtype(), &Layout::contiguous(info.shape())))
        };
        let arguments =
            inputs.into_iter().map(|info| info.map(argument).transpose()).collect::<Result<Vec<_>>>()?;
        let infos = self.call.infer(&arguments)?;
        Ok(infos.into_iter().map(PyTensorInfo).collect())
    }
}
