//! Puts a module together from native classes, Python source and the registry.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString, PyType};

use super::{convert, eager, graph, running};

/// Adds to the module of every crate that links this one: `inventory::submit!(Extension::new(add_classes))`.
///
/// Its classes are written with [`pyo3`](super::pyo3), each marked `crate = "opweave::python::pyo3"`.
pub struct Extension {
    add_classes: fn(&Bound<'_, PyModule>) -> PyResult<()>,
    source: &'static str,
    stubs: &'static str,
}

impl Extension {
    /// An extension that calls this function when the module is imported.
    pub const fn new(add_classes: fn(&Bound<'_, PyModule>) -> PyResult<()>) -> Self {
        Self { add_classes, source: "", stubs: "" }
    }

    /// Python source to run next. It sees the module's names, and adds those in its `__all__`. A function
    /// marked `@_method_of(Class)` becomes a method. The stubs of all these follow from the source.
    #[must_use]
    pub const fn source(self, source: &'static str) -> Self {
        Self { source, ..self }
    }

    /// The stubs of the native classes. They need no docstrings, which are taken from the classes.
    #[must_use]
    pub const fn stubs(self, stubs: &'static str) -> Self {
        Self { stubs, ..self }
    }
}

inventory::collect!(Extension);

/// The name of the file in tracebacks through the module's own source.
pub(super) const SOURCE_FILE: &str = "<opweave>";

/// In the order in which they run.
const SOURCES: &[&str] = &[
    include_str!("source/errors.py"),
    include_str!("source/records.py"),
    include_str!("source/options.py"),
    include_str!("source/values.py"),
    include_str!("source/inference.py"),
    include_str!("source/stand_in.py"),
    include_str!("source/functions.py"),
    include_str!("source/torch_shapes.py"),
    include_str!("source/torch_ops.py"),
    include_str!("source/stubs.py"),
];

/// The module's names, and the private ones of its source.
static NAMES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();

fn names(py: Python<'_>) -> &Bound<'_, PyDict> {
    NAMES.get_or_init(py, || PyDict::new(py).unbind()).bind(py)
}

/// Something that the module or its source defines.
pub(super) fn defined<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    names(py).as_any().get_item(name)
}

/// The package that users import. maturin puts a module `name` in a package of the same name.
pub(super) fn package_of(module: &Bound<'_, PyModule>) -> PyResult<String> {
    let name: String = module.name()?.extract()?;
    Ok(name
        .split_once('.')
        .filter(|(package, own)| package == own)
        .map_or(&*name, |(package, _)| package)
        .into())
}

/// Fills the module that the Rust module at `path` declares.
pub fn fill_module(module: &Bound<'_, PyModule>, path: &str, version: &str) -> PyResult<()> {
    let (py, package) = (module.py(), package_of(module)?);
    // A missing NumPy is then an `ImportError`, and not a panic at the first array.
    py.import("numpy")?;
    module.add("__version__", version)?;
    convert::add_classes(module)?;
    graph::add_classes(module)?;
    running::add_classes(module)?;
    let mut extensions: Vec<_> = inventory::iter::<Extension>().collect();
    extensions.sort_by_key(|extension| (extension.stubs, extension.source));
    extensions.iter().try_for_each(|extension| (extension.add_classes)(module))?;
    for (name, class) in module.dict().iter().filter(|(_, value)| value.is_instance_of::<PyType>()) {
        if module.index()?.contains(&name)? {
            class.setattr("__module__", &package)?;
            names(py).set_item(name, class)?;
        }
    }

    let sources: Vec<_> = SOURCES.iter().copied().chain(extensions.iter().map(|one| one.source)).collect();
    let stubs = [include_str!("source/native.pyi")].into_iter().chain(extensions.iter().map(|one| one.stubs));
    names(py).set_item("_SOURCES", &sources)?;
    names(py).set_item("_NATIVE_STUBS", stubs.collect::<Vec<_>>())?;
    names(py).set_item("_SOURCE_FILE", SOURCE_FILE)?;
    names(py).set_item("_Entry", py.get_type::<graph::PyEntry>())?;
    convert::dtypes::add_functions(names(py))?;
    eager::add_names(names(py))?;
    sources.iter().try_for_each(|source| run_source(module, &package, source))?;

    let own_crate = path.split("::").next();
    for (name, function) in
        defined(py, "_op_functions")?.call1((own_crate, module.index()?))?.cast::<PyDict>()?
    {
        module.add(name.cast_into::<PyString>()?, function)?;
    }
    names(py).set_item("_MODULE", module)
}

/// Runs source among the names defined so far, and exports its `__all__`.
fn run_source(module: &Bound<'_, PyModule>, package: &str, source: &str) -> PyResult<()> {
    let (names, builtins) = (names(module.py()), module.py().import("builtins")?);
    names.set_item("__name__", package)?;
    names.set_item("__all__", ())?;
    builtins
        .call_method1("exec", (builtins.call_method1("compile", (source, SOURCE_FILE, "exec"))?, names))?;
    for name in names.as_any().get_item("__all__")?.extract::<Vec<String>>()? {
        module.add(&name, names.as_any().get_item(&name)?)?;
    }
    Ok(())
}
