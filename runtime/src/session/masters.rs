//! Keeps a 16-bit weight and its master copy in step when the host writes either.
//!
//! Training updates the master copy and rounds it into the weight, so a write to the weight alone would not last.

use super::host::Host;
use super::variable::Variable;
use crate::Result;
use crate::tensor::{Tensor, TensorInfo};

impl Host<'_> {
    /// Sets the host's copy of a variable, and that of its master copy or its weight. Returns the index of that one.
    pub(super) fn assign(&mut self, index: usize, contents: &Tensor) -> Result<Option<usize>> {
        let parts = self.split(index, contents)?;
        // To write a master copy and then its rounding must not lose the master's last bits.
        let is_unchanged = self.variables()[index].is_set_from_master
            && self.states.iter().zip(&parts).all(|(state, part)| state.variables[index].host == *part);
        let partner = self.partner(index);
        if let Some(partner) = partner.filter(|_| !is_unchanged) {
            let converted = converted(contents, &self.variables()[partner])?;
            self.set(partner, self.split(partner, &converted)?);
            for state in &mut self.states {
                state.variables[partner].is_set_from_master = state.variables[partner].master.is_some();
                state.variables[index].is_set_from_master = false;
            }
        }
        self.set(index, parts);
        Ok(partner)
    }

    /// Makes the master copy of a variable, or its weight, follow what is on each replica's device.
    pub(super) fn follow_device(&mut self, index: usize) -> Result<()> {
        let Some(partner) = self.partner(index) else { return Ok(()) };
        for (state, replica) in self.states.iter_mut().zip(self.hub.local()) {
            let state = &mut **state;
            let contents = state.variables[index].on_device(&state.remote)?;
            let follower = &mut state.variables[partner];
            let converted = converted(&contents, follower)?;
            let part = if converted.shape() == follower.host.shape() {
                Tensor::from_bytes(follower.host.info().clone(), converted.bytes())?
            } else {
                follower.spread.part(&converted, replica)?
            };
            follower.set_on_device(part, &mut state.remote)?;
        }
        Ok(())
    }

    /// The master copy of a weight, or the weight of a master copy.
    fn partner(&self, index: usize) -> Option<usize> {
        let variable = &self.variables()[index];
        match variable.master {
            Some(master) => self.states[0].index_of(master),
            None => self.variables().iter().position(|other| other.master == Some(variable.id)),
        }
    }
}

/// The same numbers in the type of a variable.
fn converted(contents: &Tensor, like: &Variable) -> Result<Tensor> {
    Tensor::from_f64s(TensorInfo::new(like.host.dtype(), contents.shape()), &contents.to_f64s()?)
}
