//! The formula that is being built on this thread: its graph, and its first mistake.
//!
//! The graph is moved here for as long as the body runs, and moved back even if that panics, so an expression holds no
//! reference. One that outlives its formula is a stale handle, which the graph that it meets refuses.

use std::cell::Cell;
use std::collections::HashMap;
use std::panic::Location;

use opweave::ir::{Traced, Values};
use opweave::prelude::*;
use opweave::{Error, error};

pub(super) struct Scope {
    pub graph: Graph,
    /// The `f32` that each 16-bit value has become, so that patterns see both factors of `x * x` as one.
    pub widened: HashMap<Value, Value>,
    /// The author's line, during an operation.
    place: &'static Location<'static>,
    mistake: Option<Error>,
}

thread_local! {
    /// It is empty during an operation, which may expand another formula.
    static CURRENT: Cell<Option<Box<Scope>>> = const { Cell::new(None) };
}

/// Gives a graph back to its owner, and the thread back to the formula around this one.
struct Loan<'a> {
    owner: &'a mut Graph,
    outer: Option<Box<Scope>>,
}

impl<'a> Loan<'a> {
    fn of(owner: &'a mut Graph) -> Self {
        let graph = std::mem::take(owner);
        let scope = Scope { graph, widened: HashMap::new(), place: Location::caller(), mistake: None };
        Self { outer: CURRENT.replace(Some(Box::new(scope))), owner }
    }

    /// Fails with the formula's first mistake.
    fn end(self) -> Result<()> {
        let mistake = Taken(CURRENT.take()).0.as_mut().and_then(|scope| scope.mistake.take());
        mistake.map_or(Ok(()), Err)
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        if let Some(scope) = CURRENT.replace(self.outer.take()) {
            *self.owner = scope.graph;
        }
    }
}

/// The current scope, which is put back when this is dropped.
struct Taken(Option<Box<Scope>>);

impl Drop for Taken {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

/// Runs a formula's body. Its first mistake goes before any error of its own, which may only follow from that.
pub(super) fn within<R>(graph: &mut Graph, body: impl FnOnce() -> Result<R>) -> Result<R> {
    let loan = Loan::of(graph);
    let result = body();
    loan.end()?;
    result
}

/// As [`within`], for a composite's body. It is not generic, since there is a body for each op and each of its types.
pub(super) fn build(
    graph: &mut Graph,
    body: &mut dyn FnMut() -> Result<Vec<Option<Traced>>>,
) -> Result<Vec<Option<Value>>> {
    within(graph, || body()?.into_iter().map(|result| result.map(finish).transpose()).collect())
}

/// Runs one operation for the line that called, unless there has been a mistake. Its error is kept as the mistake.
#[track_caller]
pub(super) fn step<R>(operation: impl FnOnce(&mut Scope) -> Result<R>) -> Result<R> {
    let mut taken = Taken(CURRENT.take());
    let scope = enter(&mut taken, Location::caller())?;
    operation(scope).map_err(|error| scope.keep(error))
}

fn enter<'a>(taken: &'a mut Taken, place: &'static Location<'static>) -> Result<&'a mut Scope> {
    let scope = taken.0.as_deref_mut().ok_or_else(made_outside)?;
    if let Some(mistake) = &scope.mistake {
        return Err(mistake.clone());
    }
    scope.place = place;
    Ok(scope)
}

/// The value of a formula's result. A fault here is no line's, so none is named.
pub(super) fn finish(result: Traced) -> Result<Value> {
    let mut taken = Taken(CURRENT.take());
    let scope = taken.0.as_deref_mut().ok_or_else(made_outside)?;
    scope.rounded(result).map_err(|error| error.at("the formula's result"))
}

fn made_outside() -> Error {
    error!(Graph: "an expression was computed outside its formula")
        .with_help("compute it in the body of a composite or of `formula(g, || ..)`, and on that thread")
}

impl Scope {
    fn keep(&mut self, mut error: Error) -> Error {
        let line = format!("{}:{}", self.place.file(), self.place.line());
        // A refused node names its line already, unless it is being built for another, as in a gradient.
        if !error.to_string().starts_with(&format!("node at {line} ")) {
            error = error.at(line);
        }
        self.mistake.insert(error).clone()
    }

    /// The value of an expression, as it is held.
    pub fn value(&self, x: Traced) -> Result<Value> {
        let value = x.value.ok_or_else(made_outside)?;
        self.graph.value(value)?;
        Ok(value)
    }

    /// Adds a node, on values as they are.
    pub fn add(&mut self, op: Operator, inputs: &[Option<Value>], output_count: usize) -> Result<Values> {
        self.graph.apply_at(self.place, op, inputs, output_count)
    }

    /// As [`add`](Self::add), for one output.
    pub fn add_one(&mut self, op: impl Into<Operator>, inputs: &[Value]) -> Result<Value> {
        let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
        Ok(self.add(op.into(), &inputs, 1)?[0])
    }

    /// A constant list, such as of axes.
    pub fn list(&mut self, numbers: &[i64]) -> Traced {
        Traced::new(self.graph.vector(numbers), None)
    }
}
