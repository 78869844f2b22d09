//! What names mean within a graph or a function's body.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Importer;
use super::functions::Call;
use crate::ir::{Graph, Value};
use crate::limits::Limit;
use crate::{Error, Result, error};

pub(super) struct Scope<'m> {
    /// `None` is a function's input that its caller left out.
    names: FxHashMap<&'m str, Option<Value>>,
    /// The index of the graph that its values belong to.
    graph: usize,
    /// The index of the scope whose names it also sees.
    parent: Option<usize>,
    /// The call that it is part of.
    pub call: Option<Rc<Call<'m>>>,
}

impl<'m> Importer<'m> {
    pub(super) fn enter(&mut self, parent: Option<usize>, call: Option<Rc<Call<'m>>>) -> Result<()> {
        let depth = self.scopes.len();
        Limit::nesting().check(depth, || format!("subgraphs and functions are nested {depth} deep"))?;
        self.scopes.push(Scope { names: FxHashMap::default(), graph: self.graphs.len() - 1, parent, call });
        Ok(())
    }

    /// The index of the innermost scope.
    pub(super) fn scope(&self) -> usize {
        self.scopes.len() - 1
    }

    pub(super) fn current_call(&self) -> Option<&Rc<Call<'m>>> {
        self.scopes.last()?.call.as_ref()
    }

    pub(super) fn current_graph(&mut self) -> &mut Graph {
        self.graphs.last_mut().expect("a graph is being built")
    }

    /// Gives a name its meaning in the innermost scope.
    pub(super) fn define(&mut self, name: &'m str, value: Option<Value>) -> Result<()> {
        let scope = self.scope();
        match self.scopes[scope].names.insert(name, value) {
            None => Ok(()),
            Some(_) => Err(defined_twice(name)),
        }
    }

    /// The value of a name in the innermost graph, captured if it belongs to an outer one.
    pub(super) fn resolve(&mut self, name: &str) -> Result<Option<Value>> {
        if name.is_empty() {
            return Ok(None);
        }
        let visible = || std::iter::successors(self.scopes.last(), |scope| self.scopes.get(scope.parent?));
        let Some((found, owner)) = visible().find_map(|scope| Some((*scope.names.get(name)?, scope.graph)))
        else {
            let error = error!(Graph: "no input, initializer or node gives `{}`", name.escape_debug());
            return Err(error.suggest(name, visible().flat_map(|scope| scope.names.keys().copied())));
        };
        let Some(mut value) = found else { return Ok(None) };
        for level in owner + 1..self.graphs.len() {
            let (outer, inner) = self.graphs.split_at_mut(level);
            value = inner[0].capture(&outer[level - 1], value)?;
            // A branch is often valid only for the shapes under which it is taken.
            inner[0][value.id].info = None;
        }
        Ok(Some(value))
    }
}

pub(super) fn defined_twice(name: &str) -> Error {
    error!(Graph: "`{}` is defined twice", name.escape_debug()).with_help("give each value a name of its own")
}
