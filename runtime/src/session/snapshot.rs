//! Remembering some variables in memory, to put them back later.

use super::Session;
use crate::tensor::Tensor;
use crate::{Result, ensure};

/// What some variables held on each replica in this process: see [`Session::snapshot`].
#[derive(Clone, Debug)]
pub struct Snapshot(Vec<(String, Vec<Tensor>)>);

impl Session {
    /// Remembers these variables as they are on the device. Each is copied when a run next writes it.
    pub fn snapshot<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<Snapshot> {
        let host = self.host();
        let mut variables = Vec::new();
        for name in names {
            let index = host.index_of(name)?;
            let parts = host.states.iter().map(|state| state.variables[index].on_device(&state.remote));
            variables.push((name.to_owned(), parts.collect::<Result<_>>()?));
        }
        Ok(Snapshot(variables))
    }

    /// Puts back the variables of a snapshot, and no others.
    pub fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        let mut host = self.host();
        let mut indices = Vec::new();
        for (name, parts) in &snapshot.0 {
            let index = host.index_of(name)?;
            let fits =
                parts.len() == host.states.len() && parts[0].info() == host.variables()[index].host.info();
            ensure!(fits, Shape: "the snapshot of `{}` is from another session", name.escape_debug());
            indices.push(index);
        }
        for (index, (_, parts)) in indices.into_iter().zip(&snapshot.0) {
            for (state, part) in host.states.iter_mut().zip(parts) {
                let state = &mut **state;
                state.variables[index].set_on_device(part.clone(), &mut state.remote)?;
            }
        }
        Ok(())
    }
}
