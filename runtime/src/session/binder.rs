//! Finds a binding for a segment among those that are kept, or makes one from a template.

use std::sync::{Arc, OnceLock};

use super::compile::Compiler;
use super::fit::RunFootprint;
use super::lock;
use super::program::Program;
use super::template::Binding;
use crate::error::guard;
use crate::transform::{Cursor, Environment, Given};
use crate::{Limits, Result};

pub(super) struct Binder<'a> {
    pub compiler: &'a Compiler,
    pub program: &'a Program,
    /// Where the segment starts.
    pub cursor: &'a Cursor,
    /// What the run's earlier segments hold.
    pub footprint: &'a RunFootprint,
}

impl Binder<'_> {
    /// Returns `None` if no template of the segment serves these values.
    pub(super) fn find_or_bind(&self, environment: &Environment) -> Result<Option<Arc<Binding>>> {
        let Self { compiler, program, cursor, footprint } = *self;
        let found = program.with_cache(cursor, |cache| cache.find(environment));
        if let Some(binding) = found.filter(|binding| compiler.budget.admits(binding, footprint)) {
            return Ok(Some(binding));
        }
        for (first, given) in program.with_cache(cursor, |cache| cache.candidates(environment)) {
            let limits = compiler.cache_limits();
            let mut givens = program.with_cache(cursor, |cache| cache.likely_after(&first, &given, limits));
            givens.insert(0, given);
            let mut bindings = self.bind_each(&first, &givens).into_iter();
            let Some(wanted) = bindings.next().transpose()?.flatten() else { continue };
            let wanted = self.keep(wanted);
            // The others are guesses, so their failure is not the run's.
            for binding in bindings.map_while(|binding| binding.ok().flatten()) {
                self.keep(binding);
            }
            return Ok(Some(wanted));
        }
        Ok(None)
    }

    /// Binds the template of `first` to each set of numbers, on the pool.
    fn bind_each(&self, first: &Binding, givens: &[Given]) -> Vec<Result<Option<Binding>>> {
        let Compiler { budget, pool, .. } = self.compiler;
        let bind = |given: &Given| {
            let binding = first.rebind(given.clone(), budget, self.footprint, pool)?;
            Ok(binding.filter(|binding| budget.admits(binding, self.footprint)))
        };
        let slots: Vec<_> = givens.iter().map(|_| OnceLock::new()).collect();
        let limits = Limits::current();
        let ended = guard(|| {
            pool.for_each_index(givens.len(), |index| {
                slots[index].get_or_init(|| limits.scope(|| bind(&givens[index])));
            });
            Ok(())
        });
        match ended {
            Ok(()) => slots.into_iter().map_while(OnceLock::into_inner).collect(),
            // The run was cancelled.
            Err(error) => vec![Err(error)],
        }
    }

    fn keep(&self, binding: Binding) -> Arc<Binding> {
        let binding = Arc::new(binding);
        lock(&self.compiler.counts).bindings += 1;
        let limits = self.compiler.cache_limits();
        self.program.with_cache(self.cursor, |cache| cache.add_binding(binding.clone(), limits));
        binding
    }
}
