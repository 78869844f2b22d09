//! Graphs, and handles to their tensors and ops.
//!
//! A handle is its graph and an id that is checked at each use, so it keeps the graph alive and cannot dangle.
//! Arguments are converted before a graph is borrowed, since converting can run Python code.

mod apply;
mod build;
mod comparison;
mod contexts;
mod edit;
mod entry;
mod files;
mod lent;
mod op;
mod program;
mod settings;
mod tensor;
mod tensor_settings;

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

pub(super) use apply::create;
pub(super) use entry::PyEntry;
pub(super) use lent::Lent;
use pyo3::prelude::*;
pub use tensor::PyTensor;

use self::program::PyIr;
use super::module::SOURCE_FILE;
use crate::ir::{Graph, Ir, Label, NodeSettings, Origin, Subgraph, Value};
use crate::{Result, error};

pub(super) fn add_classes(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyGraph>()?;
    module.add_class::<PyIr>()?;
    module.add_class::<op::PyOp>()?;
    module.add_class::<PyTensor>()
}

/// A computation: tensors, and the ops that compute them.
///
/// An op is added to the graph of its inputs, or within `with graph:` to that graph. It is checked at once, and a
/// call that fails leaves the graph as it was.
#[pyclass(name = "Graph", weakref)]
pub struct PyGraph {
    ir: Ir,
    /// The graph whose tensors it can capture.
    parent: Option<Py<PyGraph>>,
    /// What ops that call it share, until it changes.
    frozen: Option<Subgraph>,
    /// For what is added now.
    context: contexts::Context,
    lent: Vec<(Value, Lent)>,
}

impl<T: Into<Ir>> From<T> for PyGraph {
    fn from(ir: T) -> Self {
        let (context, lent) = Default::default();
        Self { ir: ir.into(), parent: None, frozen: None, context, lent }
    }
}

impl PyGraph {
    /// The graph that an argument is, or the main graph of an `Ir`.
    pub fn of<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Self>> {
        match (object.cast::<Self>(), object.cast::<PyIr>()) {
            (Ok(graph), _) => Ok(graph.clone()),
            (_, Ok(ir)) => Ok(ir.get().main_graph.bind(object.py()).clone()),
            _ => {
                Err(error!(Type: "expected a Graph or an Ir, but was given {}", object.get_type().name()?)
                    .into())
            }
        }
    }

    /// The graph, with its remote buffers and its data flow.
    pub fn ir(&self) -> &Ir {
        &self.ir
    }

    fn graph(&self) -> &Graph {
        self.ir.graph()
    }
}

/// What is done with a graph that Python holds.
trait Held<'py> {
    fn read<R>(&self, read: impl FnOnce(&Graph) -> Result<R>) -> PyResult<R>;

    fn edit<R>(&self, edit: impl FnOnce(&mut Ir) -> Result<R>) -> PyResult<R>;

    /// Edits within the current scope. New nodes get the current settings, and the caller's line.
    fn build<R>(&self, build: impl FnOnce(&mut Graph) -> Result<R>) -> PyResult<R>;

    fn freeze(&self) -> PyResult<Subgraph>;

    /// The graph, its parent, and so on.
    fn lineage(&self) -> PyResult<Vec<Bound<'py, PyGraph>>>;

    /// The value of one of its own tensors.
    fn own(&self, tensor: &PyTensor) -> PyResult<Value>;

    /// The value that stands for a tensor here. One of an enclosing graph is captured.
    fn reach(&self, tensor: &PyTensor) -> PyResult<Value>;

    fn tensor(&self, value: Value) -> PyTensor;

    fn tensors(&self, values: impl IntoIterator<Item = Value>) -> Vec<PyTensor> {
        values.into_iter().map(|value| self.tensor(value)).collect()
    }
}

impl<'py> Held<'py> for Bound<'py, PyGraph> {
    fn read<R>(&self, read: impl FnOnce(&Graph) -> Result<R>) -> PyResult<R> {
        let result = read(self.try_borrow()?.graph());
        Ok(result?)
    }

    fn edit<R>(&self, edit: impl FnOnce(&mut Ir) -> Result<R>) -> PyResult<R> {
        let mut held = self.try_borrow_mut()?;
        held.frozen = None;
        let result = edit(&mut held.ir);
        drop(held);
        Ok(result?)
    }

    fn build<R>(&self, build: impl FnOnce(&mut Graph) -> Result<R>) -> PyResult<R> {
        let origin = caller(self.py())?;
        let contexts::Context { scope, settings } = self.try_borrow()?.context.clone();
        let settings = (settings != NodeSettings::default()).then(|| settings.into());
        self.edit(|ir| {
            ir.graph_mut().with_label(Label { settings, ..Label::new(origin) }, |graph| match scope {
                Some(scope) => graph.scope(&scope, build),
                None => build(graph),
            })
        })
    }

    fn freeze(&self) -> PyResult<Subgraph> {
        if let Some(frozen) = &self.try_borrow()?.frozen {
            return Ok(frozen.clone());
        }
        let frozen = self.read(|graph| Subgraph::new(graph.clone()))?;
        Ok(self.try_borrow_mut()?.frozen.insert(frozen).clone())
    }

    fn lineage(&self) -> PyResult<Vec<Self>> {
        let (mut lineage, mut next) = (Vec::new(), Some(self.clone()));
        while let Some(graph) = next {
            next = graph.try_borrow()?.parent.as_ref().map(|parent| parent.bind(self.py()).clone());
            lineage.push(graph);
        }
        Ok(lineage)
    }

    fn own(&self, tensor: &PyTensor) -> PyResult<Value> {
        if tensor.graph.is(self) { Ok(tensor.value) } else { Err(tensor.is_foreign(self.py())) }
    }

    fn reach(&self, tensor: &PyTensor) -> PyResult<Value> {
        let lineage = self.lineage()?;
        let home = lineage.iter().position(|graph| tensor.graph.is(graph));
        let home = home.ok_or_else(|| tensor.is_foreign(self.py()))?;
        lineage[..=home].windows(2).rev().try_fold(tensor.value, |value, pair| {
            let outer = pair[1].try_borrow()?;
            pair[0].edit(|inner| inner.graph_mut().capture(outer.graph(), value))
        })
    }

    fn tensor(&self, value: Value) -> PyTensor {
        PyTensor { graph: self.clone().unbind(), value }
    }
}

/// The innermost line of Python that is not the module's own.
fn caller(py: Python<'_>) -> PyResult<Origin> {
    // A label is `Copy`, so each line's text is kept for good, once.
    static LINES: Mutex<BTreeSet<&'static String>> = Mutex::new(BTreeSet::new());
    let mut frame = py.import("sys")?.call_method0("_getframe").ok();
    let mut line = "an unknown line".to_owned();
    while let Some(current) = frame.filter(|frame| !frame.is_none()) {
        let file = current.getattr("f_code")?.getattr("co_filename")?;
        if file.ne(SOURCE_FILE)? {
            line = format!("{file}:{}", current.getattr("f_lineno")?);
            break;
        }
        frame = Some(current.getattr("f_back")?);
    }
    let mut lines = LINES.lock().unwrap_or_else(PoisonError::into_inner);
    let line = lines.get(&line).copied().unwrap_or_else(|| Box::leak(Box::new(line)));
    lines.insert(line);
    Ok(Origin::Script(line))
}
