//! What `with` changes: the graph that ops go to, the scope of names, and the settings of new ops.

use std::cell::RefCell;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::{PyGraph, settings};
use crate::ir::NodeSettings;

#[derive(Clone, Default)]
pub(super) struct Context {
    pub scope: Option<String>,
    pub settings: NodeSettings,
}

thread_local! {
    /// Innermost last.
    static ENTERED: RefCell<Vec<Py<PyGraph>>> = const { RefCell::new(Vec::new()) };
}

/// The graph of the innermost `with graph:` on this thread.
pub(super) fn entered(py: Python<'_>) -> Option<Bound<'_, PyGraph>> {
    ENTERED.with_borrow(|graphs| graphs.last().map(|graph| graph.bind(py).clone()))
}

#[pymethods]
impl PyGraph {
    fn __enter__(slf: Bound<'_, Self>) -> Bound<'_, Self> {
        ENTERED.with_borrow_mut(|graphs| graphs.push(slf.clone().unbind()));
        slf
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(slf: &Bound<'_, Self>, _exception: &Bound<'_, PyTuple>) {
        ENTERED.with_borrow_mut(|graphs| {
            graphs.iter().rposition(|graph| graph.is(slf)).map(|index| graphs.remove(index))
        });
    }

    /// Within `with graph.scope(name):`, each name that is given has `name/` before it.
    fn scope(slf: Py<Self>, name: String) -> Within {
        Within { graph: slf, scope: Some(name), settings: None, outer: Vec::new() }
    }

    /// Within `with graph.settings(...):`, each op that is added has these settings.
    #[pyo3(signature = (**settings))]
    fn settings(slf: Py<Self>, settings: Option<Py<PyDict>>) -> Within {
        Within { graph: slf, scope: None, settings, outer: Vec::new() }
    }
}

#[pyclass]
struct Within {
    graph: Py<PyGraph>,
    scope: Option<String>,
    settings: Option<Py<PyDict>>,
    /// What each `__exit__` restores.
    outer: Vec<Context>,
}

#[pymethods]
impl Within {
    fn __enter__(&mut self, py: Python<'_>) -> PyResult<()> {
        let mut inner = self.graph.try_borrow(py)?.context.clone();
        if let Some(name) = &self.scope {
            inner.scope = Some(inner.scope.map_or_else(|| name.clone(), |outer| format!("{outer}/{name}")));
        }
        settings::change(&mut inner.settings, self.settings.as_ref().map(|settings| settings.bind(py)))?;
        self.outer.push(std::mem::replace(&mut self.graph.try_borrow_mut(py)?.context, inner));
        Ok(())
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&mut self, exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        if let Some(outer) = self.outer.pop() {
            self.graph.try_borrow_mut(exception.py())?.context = outer;
        }
        Ok(())
    }
}
