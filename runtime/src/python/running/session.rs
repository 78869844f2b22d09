//! The session, and the arrays that a run is fed.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use numpy::PyUntypedArray;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::profiler::Profiler;
use super::{PyPlan, PyRunOptions, Shared, session_options};
use crate::ir::{Declared, Extent};
use crate::python::convert::arrays::{to_array, to_input, to_output, to_tensor, to_view};
use crate::python::convert::caches;
use crate::python::convert::dtypes::onnx_name;
use crate::python::convert::enums::Member;
use crate::python::convert::info::{PyTensorInfo, axes};
use crate::python::convert::memory::{Sharing, Spares, lend_cache};
use crate::python::errors::Placed;
use crate::python::graph::{Lent, PyGraph};
use crate::python::module::defined;
use crate::tensor::{DataType, Tensor, TensorInfo};
use crate::{Outputs, Parameter, Result, Session, SyncState, error};

type Holder = dyn AsRef<Session> + Send + Sync;

struct Alone(Session);

impl AsRef<Session> for Alone {
    fn as_ref(&self) -> &Session {
        &self.0
    }
}

/// A graph that is ready to run. Later changes to the graph do not reach it.
///
/// Several threads can run it at once. Runs that change variables or use remote buffers take turns.
#[pyclass(name = "Session", frozen, subclass, weakref)]
pub struct PySession(OnceLock<Open>);

struct Open {
    holder: Arc<Shared<Holder>>,
    inputs: Parameters,
    outputs: Parameters,
    /// The inputs of an optional type, which a run may leave out.
    optionals: Vec<String>,
    spares: Arc<Spares>,
    lent: Vec<Lent>,
    profiler: Profiler,
}

/// Inputs or outputs, to be read without the session's lock.
struct Parameters {
    list: Vec<Parameter>,
    indices: FxHashMap<String, usize>,
}

impl Parameters {
    fn new(list: &[Parameter]) -> Self {
        let indices = list.iter().enumerate().rev().map(|(index, one)| (one.name.clone(), index)).collect();
        Self { list: list.to_vec(), indices }
    }

    fn get(&self, name: &str) -> Option<&Parameter> {
        self.indices.get(name).map(|&index| &self.list[index])
    }
}

/// The tensors that a run is fed. They borrow the caller's arrays where they can.
pub struct Feeds<'a> {
    given: SmallVec<[(PyBackedStr, Tensor); 4]>,
    absent: Vec<(&'a str, Tensor)>,
    /// Those that an earlier run returned.
    fed_back: Vec<TensorInfo>,
}

impl Feeds<'_> {
    /// Each tensor with its name.
    pub fn named(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        let given = self.given.iter().map(|(name, tensor)| (&**name, tensor));
        given.chain(self.absent.iter().map(|(name, tensor)| (*name, tensor)))
    }
}

impl Open {
    fn new(py: Python<'_>, holder: Arc<Shared<Holder>>, lent: Vec<Lent>) -> PyResult<Self> {
        let lists =
            |session: &Session| (Parameters::new(session.inputs()), Parameters::new(session.outputs()));
        let (inputs, outputs) = holder.read(py, |holder| Ok(lists(holder.as_ref())))?;
        let is_optional = |input: &&Parameter| input.declared.dtype == Some(DataType::Optional);
        let optionals = inputs.list.iter().filter(is_optional).map(|input| input.name.clone()).collect();
        let spares = Spares::new(outputs.list.len());
        Ok(Self { holder, spares, inputs, outputs, optionals, lent, profiler: Profiler::default() })
    }

    fn output_indices(&self, names: &Bound<'_, PyAny>) -> PyResult<SmallVec<[usize; 4]>> {
        if names.is_instance_of::<PyString>() {
            return Err(error!(Type: "expected a list of the outputs' names, but was given one str").into());
        }
        let place = || "the outputs' names";
        let mut indices = SmallVec::new();
        for name in names.try_iter().of(names.py(), place)? {
            indices.push(self.output_index(&name?.extract::<PyBackedStr>().of(names.py(), place)?)?);
        }
        Ok(indices)
    }

    fn output_index(&self, name: &str) -> Result<usize> {
        self.outputs.indices.get(name).copied().ok_or_else(|| {
            let names = || self.outputs.list.iter().map(|output| &*output.name);
            error!("there is no output `{}`", name.escape_debug())
                .with_help(format!("the outputs are {:?}", names().take(20).collect::<Vec<_>>()))
                .suggest(name, names())
        })
    }
}

impl PySession {
    /// The session within something else, which was made from `graph`.
    pub fn within(
        holder: Arc<Shared<impl AsRef<Session> + Send + Sync + 'static>>,
        graph: &Bound<'_, PyGraph>,
    ) -> PyResult<Self> {
        let lent = graph.try_borrow()?.lent(graph.py());
        Ok(Self(Open::new(graph.py(), holder, lent)?.into()))
    }

    /// The tensors that a mapping from names to arrays stands for.
    pub fn feeds(&self, mapping: &Bound<'_, PyAny>) -> PyResult<Feeds<'_>> {
        let (py, open) = (mapping.py(), self.open()?);
        // Converting a value can run Python code, which could change the mapping.
        let mut items = SmallVec::<[_; 4]>::new();
        match mapping.cast::<PyDict>() {
            Ok(dict) => items.extend(dict),
            Err(_) if mapping.hasattr("keys")? => {
                items.extend(py.get_type::<PyDict>().call1((mapping,))?.cast::<PyDict>()?)
            }
            Err(_) => {
                let given = mapping.get_type().name()?;
                return Err(
                    error!(Type: "expected a dict from names to arrays, but was given {given}").into()
                );
            }
        }
        let (mut given, mut fed_back) = (SmallVec::<[_; 4]>::new(), Vec::new());
        for (name, value) in items {
            let name: PyBackedStr = name.extract().of(py, || "the name of an input")?;
            let declared = open.inputs.get(&name).map(|input| &input.declared);
            let returned = caches::find(&value);
            let tensor =
                returned.clone().flatten().map_or_else(|| to_input(&value, declared, Sharing::IfCheaper), Ok);
            let tensor = tensor.of(py, || format!("input `{}`", name.escape_debug()))?;
            fed_back.extend(returned.map(|_| tensor.info().clone()));
            given.push((name, tensor));
        }
        let absent = open.optionals.iter().filter(|name| given.iter().all(|(own, _)| **own != ***name));
        Ok(Feeds { absent: absent.map(|name| (&**name, Tensor::optional(None))).collect(), given, fed_back })
    }

    fn open(&self) -> Result<&Open> {
        self.0.get().ok_or_else(|| error!("the session's `__init__` has not run"))
    }

    fn with<R: Send>(&self, py: Python<'_>, work: impl FnOnce(&Session) -> Result<R> + Send) -> PyResult<R> {
        self.open()?.holder.read(py, |holder| work(holder.as_ref()))
    }

    /// A copy of an array that is to replace a variable's contents.
    fn contents(&self, name: &str, data: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        let own_type = || self.with(data.py(), |session| Ok(session.host_copy(name)?.dtype()));
        let dtype = (!data.is_instance_of::<PyUntypedArray>()).then(own_type).transpose()?;
        to_tensor(data, dtype, Sharing::Never).of(data.py(), || format!("the variable `{name}`"))
    }
}

#[pymethods]
impl PySession {
    // It takes anything, so that a subclass can have other arguments.
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self(OnceLock::new())
    }

    #[pyo3(signature = (model, options = None))]
    fn __init__(&self, model: &Bound<'_, PyAny>, options: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        let (py, options, graph) = (model.py(), session_options(options)?, PyGraph::of(model)?);
        let ir = graph.try_borrow()?.ir().clone();
        let holder = Arc::new(Shared::new(py, || Session::with_options(ir, options).map(Alone))?);
        let lent = graph.try_borrow()?.lent(py);
        Ok(self.0.set(Open::new(py, holder, lent)?).map_err(|_| error!("the session already has a model"))?)
    }

    /// Runs the graph on a dict of arrays, and returns the outputs that are named, or with `None` all of them.
    #[pyo3(signature = (output_names, input_feed, run_options = None))]
    fn run<'py>(
        &self,
        output_names: Option<&Bound<'py, PyAny>>,
        input_feed: &Bound<'py, PyAny>,
        run_options: Option<&Bound<'py, PyRunOptions>>,
    ) -> PyResult<Bound<'py, PyList>> {
        let (py, open, options) = (input_feed.py(), self.open()?, PyRunOptions::of(run_options)?);
        let wanted = output_names.map(|names| open.output_indices(names)).transpose()?.unwrap_or_default();
        let feeds = self.feeds(input_feed)?;
        let mut tensors = if open.profiler.is_on() {
            let start = Instant::now();
            let (tensors, plan) =
                self.with(py, |session| options.scope(|| session.run_traced(feeds.named())))?;
            open.profiler.record(start, &plan);
            tensors
        } else {
            let mut outputs = Outputs::reusing(open.spares.take());
            self.with(py, |session| session.run_with(feeds.named(), &mut outputs, &options))?;
            outputs.into_vec()
        };
        // A tensor that nothing else shares is not copied.
        let Feeds { given, fed_back, .. } = feeds;
        drop(given);
        if !wanted.is_empty() {
            tensors = wanted.into_iter().map(|index| tensors[index].clone()).collect();
        }
        let arrays = tensors.into_iter().map(|tensor| match caches::follows_one_of(&tensor, &fed_back) {
            true => lend_cache(py, tensor),
            false => to_output(py, tensor, Some(&open.spares)),
        });
        PyList::new(py, arrays.collect::<PyResult<SmallVec<[_; 4]>>>()?)
    }

    /// Times the steps of every run from now on.
    fn _start_profile(&self) -> PyResult<()> {
        self.open()?.profiler.start();
        Ok(())
    }

    /// Stops timing, and returns the text of the trace.
    fn _end_profile(&self) -> PyResult<Option<String>> {
        Ok(self.open()?.profiler.end())
    }

    /// The inputs that have no default.
    fn get_inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        node_args(py, self.open()?.inputs.list.iter().filter(|input| input.default.is_none()))
    }

    /// The inputs that have a default.
    fn get_overridable_initializers<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        node_args(py, self.open()?.inputs.list.iter().filter(|input| input.default.is_some()))
    }

    /// The outputs, then the anchors.
    fn get_outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        node_args(py, self.open()?.outputs.list.iter())
    }

    /// Compiles for these arrays, and runs nothing.
    fn plan(&self, input_feed: &Bound<'_, PyAny>) -> PyResult<PyPlan> {
        let feeds = self.feeds(input_feed)?;
        Ok(self.with(input_feed.py(), |session| session.plan(feeds.named()))?.into())
    }

    /// Compiles for inputs of these types and shapes. An input of fixed shape may be left out.
    #[pyo3(signature = (infos = None))]
    fn plan_shapes(
        &self,
        py: Python<'_>,
        infos: Option<FxHashMap<String, PyTensorInfo>>,
    ) -> PyResult<PyPlan> {
        let infos = infos.iter().flatten().map(|(name, info)| (&**name, info.0.clone()));
        let infos: Vec<(&str, TensorInfo)> = infos.collect();
        Ok(self.with(py, |session| session.plan_shapes(infos))?.into())
    }

    /// Runs the graph, and returns the whole plan that it followed, with the time of each step.
    fn run_timed(&self, input_feed: &Bound<'_, PyAny>) -> PyResult<PyPlan> {
        let feeds = self.feeds(input_feed)?;
        Ok(self.with(input_feed.py(), |session| session.run_timed(feeds.named()))?.into())
    }

    /// How many `"templates"` it has compiled, and how many `"bindings"` have given one other sizes.
    #[getter]
    fn compile_counts(&self, py: Python<'_>) -> PyResult<FxHashMap<String, u64>> {
        let counts = self.with(py, |session| Ok(session.compile_counts()))?;
        Ok([("templates".to_owned(), counts.templates), ("bindings".to_owned(), counts.bindings)]
            .into_iter()
            .collect())
    }

    /// The names of the variables.
    #[getter]
    fn variables(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.with(py, |session| Ok(session.variables()))
    }

    /// A read-only view of a variable's newest contents. Later runs do not change it.
    fn read_variable<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        to_view(py, self.with(py, |session| session.read_variable(name))?)
    }

    /// Sets a variable, on the host and on the device, to a copy of an array.
    fn write_variable(&self, name: &str, data: &Bound<'_, PyAny>) -> PyResult<()> {
        let contents = self.contents(name, data)?;
        self.with(data.py(), |session| session.write_variable(name, contents))
    }

    /// A read-only view of the host's copy of a variable, which may be stale.
    fn host_copy<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        to_view(py, self.with(py, |session| session.host_copy(name))?)
    }

    /// Sets the host's copy of a variable, and uploads nothing.
    fn set_host_copy(&self, name: &str, data: &Bound<'_, PyAny>) -> PyResult<()> {
        let contents = self.contents(name, data)?;
        self.with(data.py(), |session| session.set_host_copy(name, contents))
    }

    /// Which copy of a variable was written last.
    fn sync_state(&self, py: Python<'_>, name: &str) -> PyResult<Member<SyncState>> {
        self.with(py, |session| session.sync_state(name)).map(Member)
    }

    /// Uploads every variable whose host copy is newer.
    fn weights_from_host(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, Session::weights_from_host)
    }

    /// Fetches every variable whose device copy is newer, and brings the arrays that variables borrow up to date.
    fn weights_to_host(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, Session::weights_to_host)?;
        self.open()?.lent.iter().try_for_each(|lent| {
            lent.write_back(py, self.with(py, |session| session.host_copy(&lent.name))?).map(drop)
        })
    }

    /// A copy of a row of a remote buffer.
    #[pyo3(signature = (buffer, row = 0))]
    fn read_remote<'py>(&self, py: Python<'py>, buffer: i64, row: i64) -> PyResult<Bound<'py, PyAny>> {
        to_array(py, self.with(py, |session| session.read_remote(buffer, row))?)
    }

    /// Writes a row of a remote buffer.
    fn write_remote(&self, buffer: i64, row: i64, data: &Bound<'_, PyAny>) -> PyResult<()> {
        let contents = to_tensor(data, None, Sharing::Never)?;
        self.with(data.py(), |session| session.write_remote(buffer, row, &contents))
    }

    /// Queues a copy of an array for the next `host_load` of a stream.
    fn push_stream(&self, stream: &str, data: &Bound<'_, PyAny>) -> PyResult<()> {
        let contents = to_tensor(data, None, Sharing::Never)?;
        self.with(data.py(), |session| session.push_stream(stream, contents))
    }

    /// Takes what `host_store` has put on a stream, oldest first.
    fn take_stream<'py>(&self, py: Python<'py>, stream: &str) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let tensors = self.with(py, |session| session.take_stream(stream))?;
        tensors.into_iter().map(|tensor| to_array(py, tensor)).collect()
    }

    /// Starts the random numbers again from a seed.
    fn set_seed(&self, py: Python<'_>, seed: u64) -> PyResult<()> {
        self.with(py, |session| {
            session.set_seed(seed);
            Ok(())
        })
    }

    /// Writes every variable, and the state of the random numbers, to a safetensors file.
    fn save_checkpoint(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        self.with(py, |session| session.save_checkpoint(path))
    }

    /// Restores a checkpoint. One that does not fit the graph is refused, and changes nothing.
    fn load_checkpoint(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        self.with(py, |session| session.load_checkpoint(path))
    }
}

fn node_args<'a, 'py>(
    py: Python<'py>,
    parameters: impl Iterator<Item = &'a Parameter>,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let class = defined(py, "NodeArg")?;
    let node_arg = |Parameter { name, declared, leading, .. }: &Parameter| {
        let content = declared.content.as_deref().filter(|_| declared.dtype == Some(DataType::Optional));
        let on_host = |own: &Vec<_>| leading.iter().copied().map(Extent::Fixed).chain(own.clone()).collect();
        let shape: Vec<_> = content.unwrap_or(declared).shape.as_ref().map(on_host).unwrap_or_default();
        class.call1((name, type_name(Some(declared)), axes(py, &shape)))
    };
    parameters.map(node_arg).collect()
}

/// As onnxruntime spells it: `seq(tensor(float))`.
fn type_name(declared: Option<&Declared>) -> String {
    let content = || type_name(declared.and_then(|declared| declared.content.as_deref()));
    match declared.and_then(|declared| declared.dtype).unwrap_or(DataType::Undefined) {
        DataType::Sequence => format!("seq({})", content()),
        DataType::Optional => format!("optional({})", content()),
        DataType::Map => {
            let key = declared.and_then(|declared| declared.key).unwrap_or(DataType::Undefined);
            format!("map({},{})", onnx_name(key), content())
        }
        dtype => format!("tensor({})", onnx_name(dtype)),
    }
}
