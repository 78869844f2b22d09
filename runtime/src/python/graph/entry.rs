//! The registry, as `source/functions.py` reads it.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::apply::Application;
use crate::ir::{
    Arity, AttrDefinition, AttrKind, Entry, Port, PortType, Registry, canonical_domain, listing,
};
use crate::python::convert::attributes::from_attribute;
use crate::python::convert::dtypes::numpy_name;
use crate::python::convert::info::Size;

/// One version of a registered op.
#[pyclass(name = "_Entry", frozen)]
pub(in crate::python) struct PyEntry(pub Entry);

/// An attribute's name, its kind, the strings that it may be, whether it is required, and its default.
type Attribute<'py> = (&'static str, String, &'static [&'static str], bool, Option<Bound<'py, PyAny>>);

/// Each port's name and arity.
fn ports(ports: &[Port]) -> Vec<(&'static str, &'static str)> {
    let arity = |port: &Port| match port.arity {
        Arity::Required => "required",
        Arity::Optional => "optional",
        Arity::Variadic => "variadic",
    };
    ports.iter().map(|port| (port.name, arity(port))).collect()
}

/// Each port's kind, type and contract. A type is the name of a fixed one, the number of a parameter, that number in a
/// tuple for its accumulator, or `None`.
fn details<'py>(py: Python<'py>, ports: &[Port]) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let detail = |port: &Port| {
        let ty = match port.ty {
            PortType::Fixed(dtype) => numpy_name(dtype).into_bound_py_any(py),
            PortType::Parameter(index) => index.into_bound_py_any(py),
            PortType::Accumulator(index) => (index,).into_bound_py_any(py),
            PortType::Any => Ok(py.None().into_bound(py)),
        };
        let contract = port.shape.map(|dims| dims.iter().map(ToString::to_string).collect::<Vec<_>>());
        (format!("{:?}", port.kind), ty?, contract).into_bound_py_any(py)
    };
    ports.iter().map(detail).collect()
}

#[pymethods]
impl PyEntry {
    /// The newest version of each public op, and of its inplace variant.
    #[staticmethod]
    fn newest() -> PyResult<Vec<Self>> {
        let entries: Vec<_> =
            Registry::global()?.entries().filter(|entry| !entry.definition.private).collect();
        let key = |entry: &Entry| (canonical_domain(entry.definition.domain), entry.definition.name);
        let newest = entries.chunk_by(|one, other| key(one) == key(other)).filter_map(<[_]>::last);
        let variants = |&entry: &Entry| {
            let inplace = (!entry.definition.inplace.is_empty()).then_some(Entry { inplace: true, ..entry });
            [entry].into_iter().chain(inplace).map(Self)
        };
        Ok(newest.flat_map(variants).collect())
    }

    /// The version in an opset, or else the newest.
    #[staticmethod]
    fn find(domain: &str, name: &str, opset: Option<u32>) -> PyResult<Self> {
        let registry = Registry::global()?;
        let newest = registry.versions(domain, name).last().map_or(u32::MAX, |entry| entry.since);
        Ok(Self(registry.find(domain, name, opset.unwrap_or(newest))?))
    }

    #[getter]
    fn domain(&self) -> &'static str {
        canonical_domain(self.0.definition.domain)
    }

    #[getter]
    fn name(&self) -> &'static str {
        self.0.definition.name
    }

    #[getter]
    fn inplace(&self) -> bool {
        self.0.inplace
    }

    /// The crate that declares it.
    #[getter]
    fn declared_in(&self) -> Option<&'static str> {
        self.0.definition.module.split("::").next()
    }

    #[getter]
    fn doc(&self) -> &'static str {
        self.0.definition.doc.trim()
    }

    /// Its ports, attributes and types, as the command line lists them.
    #[getter]
    fn table(&self) -> String {
        listing::signature(self.0.definition)
    }

    #[getter]
    fn inputs(&self) -> Vec<(&'static str, &'static str)> {
        ports(self.0.definition.inputs)
    }

    #[getter]
    fn outputs(&self) -> Vec<(&'static str, &'static str)> {
        ports(self.0.definition.outputs)
    }

    #[getter]
    fn input_ports<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        details(py, self.0.definition.inputs)
    }

    #[getter]
    fn output_ports<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        details(py, self.0.definition.outputs)
    }

    /// The names of the types that each parameter may be.
    #[getter]
    fn types(&self) -> Vec<Vec<String>> {
        self.0
            .definition
            .types
            .iter()
            .map(|ty| ty.allowed.iter().copied().map(numpy_name).collect())
            .collect()
    }

    /// Each input that the inplace variant writes, with the output that it becomes.
    #[getter]
    fn inplace_pairs(&self) -> Vec<(usize, usize)> {
        self.0.definition.inplace.iter().map(|pair| (pair.input, pair.output)).collect()
    }

    #[getter]
    fn form(&self) -> String {
        format!("{:?}", self.0.definition.form)
    }

    /// The opset in which this version appeared.
    #[getter]
    fn since(&self) -> u32 {
        self.0.since
    }

    #[getter]
    fn is_random(&self) -> bool {
        self.0.definition.random
    }

    /// Whether it uses remote buffers, host streams or replicas.
    #[getter]
    fn needs_device(&self) -> bool {
        self.0.definition.remote.is_some() || self.0.definition.replicated
    }

    #[getter]
    fn attributes<'py>(&self, py: Python<'py>) -> PyResult<Vec<Attribute<'py>>> {
        let attribute = |&AttrDefinition { name, kind, required, default, .. }: &AttrDefinition| {
            let default = default.and_then(|default| default());
            let default =
                default.map(|value| from_attribute(py, &value, kind, |_| Ok(py.None().into_bound(py))));
            let (kind, choices) = match kind {
                AttrKind::Enum(choices) => ("Enum".to_owned(), choices),
                _ => (format!("{kind:?}"), &[][..]),
            };
            Ok((name, kind, choices, required, default.transpose()?))
        };
        self.0.definition.attributes.iter().map(attribute).collect()
    }

    /// Applies the op to an argument for each port, and returns `outputs` results.
    fn __call__<'py>(
        &self,
        arguments: Vec<Bound<'py, PyAny>>,
        attributes: &Bound<'py, PyDict>,
        outputs: Size,
        name: Option<&str>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        Application::new(self.0, &arguments, attributes)?.finish(attributes.py(), outputs.0, name)
    }
}
