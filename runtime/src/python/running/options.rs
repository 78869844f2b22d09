//! The options of a session and of a run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::profile::parse_size;
use crate::python::convert::info::Size;
use crate::python::errors::Placed;
use crate::python::module::defined;
use crate::{Cancel, Limits, Opt, Options, Profile, RunOptions, error};

/// An attribute of one of the classes of options.
fn field<'py, T: FromPyObjectOwned<'py>>(options: &Bound<'py, PyAny>, name: &str) -> PyResult<T> {
    options.getattr(name)?.extract().map_err(Into::into).of(options.py(), || format!("the option `{name}`"))
}

fn expect(object: &Bound<'_, PyAny>, class: &str) -> PyResult<()> {
    match object.is_instance(&defined(object.py(), class)?)? {
        true => Ok(()),
        false => Err(error!(Type: "expected {class}, but was given {}", object.get_type().name()?).into()),
    }
}

/// A number of bytes, or text such as `64MiB`.
struct Bytes(usize);

impl FromPyObject<'_, '_> for Bytes {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match object.cast::<PyString>() {
            Ok(text) => Ok(Self(parse_size(text.to_str()?)?)),
            Err(_) => Ok(Self(object.extract::<Size>()?.0)),
        }
    }
}

/// A number of seconds.
struct Seconds(Duration);

impl FromPyObject<'_, '_> for Seconds {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let seconds = object.extract()?;
        let refusal = |_| error!("expected a number of seconds, but was given {seconds}");
        Ok(Self(Duration::try_from_secs_f64(seconds).map_err(refusal)?))
    }
}

/// The options that a Python `SessionOptions` stands for.
pub fn session_options(object: Option<&Bound<'_, PyAny>>) -> PyResult<Options> {
    let Some(object) = object else { return Ok(Options::default()) };
    expect(object, "SessionOptions")?;
    let is_optimised = field::<u32>(object, "graph_optimization_level")? > 0;
    let mut options = Options::default()
        .device(Profile::load(field::<PathBuf>(object, "device")?)?)
        .replicas(field::<Size>(object, "replicas")?.0)
        .limits(limits(Some(&object.getattr("limits")?))?)
        .opt(if is_optimised { Opt::Full } else { Opt::None })
        .offload(field(object, "offload")?)
        .seed(field(object, "seed")?)
        .cached_plans(field::<Size>(object, "cached_plans")?.0);
    if let threads @ 1.. = field::<isize>(object, "intra_op_num_threads")? {
        options = options.threads(threads.unsigned_abs());
    }
    if let Some(devices) = field(object, "devices")? {
        options = options.devices(devices);
    }
    if let Some(Bytes(memory)) = field(object, "memory")? {
        options = options.memory(memory);
    }
    if let Some(Seconds(deadline)) = field(object, "deadline")? {
        options = options.deadline(deadline);
    }
    if let Some(folder) = field::<Option<PathBuf>>(object, "remote_folder")? {
        options = options.remote_folder(folder);
    }
    Ok(options)
}

/// The default limits, but for those that a dict gives.
pub(in crate::python) fn limits(changes: Option<&Bound<'_, PyAny>>) -> PyResult<Limits> {
    let mut limits = Limits::default();
    let Some(changes) = changes.filter(|changes| !changes.is_none()) else { return Ok(limits) };
    for (name, Bytes(most)) in changes.extract::<BTreeMap<String, _>>().of(changes.py(), || "the limits")? {
        limits.set(&name, most as u64)?;
    }
    Ok(limits)
}

/// When a run is to stop early. The session stays usable, and a run happens wholly or not at all.
#[pyclass(name = "RunOptions")]
#[derive(Default)]
pub struct PyRunOptions {
    deadline: Option<Duration>,
    cancel: Cancel,
    /// Has no effect.
    #[pyo3(get, set)]
    log_severity_level: i32,
    /// Has no effect.
    #[pyo3(get, set)]
    log_verbosity_level: i32,
    /// Has no effect.
    #[pyo3(get, set)]
    logid: String,
    /// Has no effect.
    #[pyo3(get, set)]
    only_execute_path_to_fetches: bool,
    entries: BTreeMap<String, String>,
}

impl PyRunOptions {
    /// The options that an optional argument stands for.
    pub fn of(options: Option<&Bound<'_, Self>>) -> PyResult<RunOptions> {
        let Some(options) = options else { return Ok(RunOptions::default()) };
        let Self { deadline, cancel, .. } = &*options.try_borrow()?;
        Ok(deadline.iter().copied().fold(RunOptions::default().cancel(cancel.clone()), RunOptions::deadline))
    }
}

#[pymethods]
impl PyRunOptions {
    #[new]
    #[pyo3(signature = (*, deadline = None))]
    fn new(deadline: Option<Seconds>) -> Self {
        Self { deadline: deadline.map(|seconds| seconds.0), ..Self::default() }
    }

    /// Keeps a setting of onnxruntime's. None has an effect.
    fn add_run_config_entry(&mut self, key: String, value: String) {
        self.entries.insert(key, value);
    }

    /// A setting that was added.
    fn get_run_config_entry(&self, key: &str) -> PyResult<String> {
        Ok(self.entries.get(key).cloned().ok_or_else(|| error!("the options have no entry {key:?}"))?)
    }

    /// The seconds after which a run raises `DeadlineError`.
    #[getter]
    fn deadline(&self) -> Option<f64> {
        self.deadline.map(|deadline| deadline.as_secs_f64())
    }

    #[setter]
    fn set_deadline(&mut self, deadline: Option<Seconds>) {
        self.deadline = deadline.map(|seconds| seconds.0);
    }

    /// Set it from any thread, and the runs that have these options raise `CancelledError` until it is cleared.
    #[getter]
    fn terminate(&self) -> bool {
        self.cancel.is_cancelled()
    }

    #[setter]
    fn set_terminate(&mut self, terminate: bool) {
        if terminate {
            self.cancel.cancel();
        } else if self.cancel.is_cancelled() {
            self.cancel = Cancel::new();
        }
    }
}
