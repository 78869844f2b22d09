//! Checkpoints: all that a session needs to go on from where another stopped.

use std::path::Path;
use std::sync::atomic::Ordering;

use super::{Session, lock};
use crate::format::Safetensors;
use crate::ir::{RANDOM_SEED, seed_tensor, seed_words};
use crate::{Context, Result, ensure, error};

/// The key of the format's version in the metadata.
const FORMAT: &str = "opweave.checkpoint";
const VERSION: &str = "1";

impl Session {
    /// Writes every variable, wherever it is kept, and the state of the random numbers to a safetensors file.
    /// A failure or a crash leaves the checkpoint that was there.
    pub fn save_checkpoint(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut state = lock(&self.state);
        let mut file = Safetensors { tensors: state.contents()?.collect(), ..Safetensors::default() };
        let random = seed_tensor(self.seed.load(Ordering::Relaxed), self.runs.load(Ordering::Relaxed));
        drop(state);
        let clash = file.tensors.insert(RANDOM_SEED.to_owned(), random);
        ensure!(
            clash.is_none(),
            "a checkpoint keeps the seed as `{RANDOM_SEED}`, so no variable can have that name"
        );
        file.metadata.insert(FORMAT.to_owned(), VERSION.to_owned());
        file.write(path)
    }

    /// Restores what [`save_checkpoint`](Self::save_checkpoint) wrote. A checkpoint that lacks a variable, has
    /// another, or has one of another type or shape is refused, and changes nothing.
    pub fn load_checkpoint(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.restore(Safetensors::read(path)?).at(|| format!("`{}`", path.display()))
    }

    fn restore(&self, Safetensors { mut tensors, metadata }: Safetensors) -> Result<()> {
        let version = metadata.get(FORMAT).ok_or_else(|| {
            error!(Format: "this file is not a checkpoint")
                .with_help("read plain weights with `Safetensors::read`, and set each with `write_variable`")
        })?;
        ensure!(version == VERSION, Format: "the checkpoint is of version {}, and only {VERSION} can be read", version.escape_debug());
        let random = tensors.remove(RANDOM_SEED).and_then(|tensor| seed_words(&tensor));
        let (seed, runs) =
            random.ok_or_else(|| error!(Format: "the checkpoint has no valid `{RANDOM_SEED}`"))?;

        let mut state = lock(&self.state);
        let mut contents = Vec::new();
        for (index, variable) in state.variables.iter().enumerate().filter(|(_, held)| !held.is_seed) {
            let name = variable.name.escape_debug();
            let found =
                tensors.remove(&variable.name).ok_or_else(|| error!("the checkpoint lacks `{name}`"))?;
            let (held, wanted) = (found.info(), variable.host.info());
            let fits = (held.dtype(), held.shape()) == (wanted.dtype(), wanted.shape());
            ensure!(fits, Shape: "`{name}` is {held:?} in the checkpoint, but {wanted:?} in the graph");
            contents.push((index, found));
        }
        if let Some(name) = tensors.keys().next() {
            return Err(error!(
                "the checkpoint has `{}`, which is no variable of the graph",
                name.escape_debug()
            ));
        }
        contents.into_iter().try_for_each(|(index, tensor)| state.set(index, tensor))?;
        self.seed.store(seed, Ordering::Relaxed);
        self.runs.store(runs, Ordering::Relaxed);
        Ok(())
    }
}
