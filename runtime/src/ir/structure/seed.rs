//! The state of the random numbers, as a tensor.

use super::{Graph, Role, Update, Value};
use crate::Result;
use crate::tensor::Tensor;

/// Its name, in a graph and in a checkpoint.
pub(crate) const RANDOM_SEED: &str = "randomSeed___";

impl Graph {
    /// A variable that shows what the random numbers of a run follow from: the session's seed and the number
    /// of the run, as two words each, low word first. The session fills it before each run.
    pub fn random_seed(&mut self) -> Result<Value<u32>> {
        if let Some(seed) = self.values().find(|value| value.has_role(Role::RandomSeed)) {
            return seed.handle().typed(self);
        }
        let seed = self.variable(RANDOM_SEED, seed_tensor(0, 0))?;
        let settings = self.value_settings_mut(seed)?;
        (settings.roles, settings.update) = (vec![Role::RandomSeed], Update::None);
        seed.typed(self)
    }
}

pub(crate) fn seed_tensor(seed: u64, run: u64) -> Tensor {
    Tensor::vector([seed, seed >> 32, run, run >> 32].map(|word| word as u32))
}

/// Undoes [`seed_tensor`].
pub(crate) fn seed_words(tensor: &Tensor) -> Option<(u64, u64)> {
    let [a, b, c, d] = <[u32; 4]>::try_from(tensor.data::<u32>().ok()?).ok()?.map(u64::from);
    Some((a | b << 32, c | d << 32))
}
