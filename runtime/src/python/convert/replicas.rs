//! Groups of replicas, and how a variable lies over them.

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::enums::Member;
use super::info::{Size, sizes};
use crate::Result;
use crate::ir::{Attr, AttrValue};
use crate::python::module::defined;
use crate::replica::{CommGroup, ReplicaGrouping, Retrieval, VariableSettings};
use crate::tensor::Shape;

/// A `CommGroup`, as an argument or a result. In Python it is the pair that an op's attribute holds.
#[derive(Clone, Copy)]
pub(in crate::python) struct Group(pub CommGroup);

impl FromPyObject<'_, '_> for Group {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(CommGroup::from_value(&AttrValue::Ints(object.extract()?))?))
    }
}

impl<'py> IntoPyObject<'py> for Group {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let pair = self.0.to_value().as_ref().map(Vec::<i64>::from_value).transpose()?;
        defined(py, "CommGroup")?.call_method1("_make", (pair,))
    }
}

/// The groups that a `CommGroup` makes of a number of replicas.
#[pyclass(name = "ReplicaGrouping", frozen, eq)]
#[derive(PartialEq)]
pub(in crate::python) struct PyReplicaGrouping(pub ReplicaGrouping);

#[pymethods]
impl PyReplicaGrouping {
    #[new]
    #[pyo3(signature = (replicas, group = Group(CommGroup::All)))]
    fn new(replicas: Size, group: Group) -> PyResult<Self> {
        Ok(Self(group.0.grouping(replicas.0)?))
    }

    /// All the replicas.
    #[getter]
    fn replicas(&self) -> usize {
        self.0.replicas()
    }

    /// The same groups, for a collective or a variable.
    #[getter]
    fn group(&self) -> Group {
        Group(self.0.into())
    }

    /// The members of every group.
    #[getter]
    fn groups(&self) -> Vec<Vec<usize>> {
        self.0.groups()
    }

    /// The group that a replica is in.
    fn group_of(&self, replica: Size) -> PyResult<usize> {
        Ok(self.0.group_of(replica.0)?)
    }

    /// Which member of its group a replica is.
    fn index_in_group(&self, replica: Size) -> PyResult<usize> {
        Ok(self.0.index_in_group(replica.0)?)
    }

    /// The grouping whose group `i` holds member `i` of each of these.
    fn transpose(&self) -> PyResult<Self> {
        Ok(Self(self.0.transpose()?))
    }

    fn __repr__(&self) -> String {
        format!("<ReplicaGrouping {:?}>", self.0.groups())
    }
}

/// Which replicas start with the same value of a variable, and which return theirs.
#[pyclass(name = "VariableSettings", frozen, eq)]
#[derive(PartialEq)]
pub(in crate::python) struct PyVariableSettings(pub VariableSettings);

pub(in crate::python) fn shape(py: Python<'_>, shape: Result<Shape>) -> PyResult<Bound<'_, PyTuple>> {
    PyTuple::new(py, shape?.iter())
}

#[pymethods]
impl PyVariableSettings {
    #[new]
    #[pyo3(signature = (group = Group(CommGroup::All), retrieval = Member(Retrieval::OnePerGroup)))]
    fn new(group: Group, retrieval: Member<Retrieval>) -> Self {
        Self(VariableSettings::new(group.0, retrieval.0))
    }

    /// The replicas that start alike. With several groups, the host's array has a leading axis for them.
    #[getter]
    fn group(&self) -> Group {
        Group(self.0.group)
    }

    /// The copies that reading the variable gives.
    #[getter]
    fn retrieval(&self) -> Member<Retrieval> {
        Member(self.0.retrieval)
    }

    /// The shape that the host gives a variable of this shape on each replica.
    fn shape_on_host<'py>(
        &self,
        py: Python<'py>,
        on_replica: Vec<Size>,
        replicas: Size,
    ) -> PyResult<Bound<'py, PyTuple>> {
        shape(py, self.0.shape_on_host(&sizes(on_replica), replicas.0))
    }

    /// The shape on each replica of a variable that the host gives in this shape.
    fn shape_on_replica<'py>(
        &self,
        py: Python<'py>,
        on_host: Vec<Size>,
        replicas: Size,
    ) -> PyResult<Bound<'py, PyTuple>> {
        shape(py, self.0.shape_on_replica(&sizes(on_host), replicas.0))
    }

    fn __repr__(&self) -> String {
        format!("<VariableSettings {:?}, {:?}>", self.0.group, self.0.retrieval)
    }
}
