//! Checkpoints: all that a session needs to go on from where another stopped.
//!
//! A variable is stored as the host sees it, whole and once for each group, so the number of replicas may change.

use std::path::Path;
use std::sync::atomic::Ordering;

use super::Session;
use super::host::Host;
use super::state::Variable;
use crate::format::Safetensors;
use crate::ir::{RANDOM_SEED, seed_tensor, seed_words};
use crate::replica::Retrieval;
use crate::tensor::Tensor;
use crate::{Context, Error, Result, ensure, error};

/// The key of the format's version in the metadata.
const FORMAT: &str = "opweave.checkpoint";
const VERSION: &str = "1";
/// The key of the names, as a JSON list, of the variables that only sum gradients within a step.
const ACCUMULATORS: &str = "opweave.accumulators";

/// A checkpoint that is known to fit.
struct Restored {
    seed: u64,
    runs: u64,
    /// The index of each variable, with each replica's part.
    parts: Vec<(usize, Vec<Tensor>)>,
}

impl Session {
    /// Writes every variable, wherever it is kept, and the state of the random numbers to a safetensors file.
    /// A failure or a crash leaves the checkpoint that was there.
    ///
    /// With several processes every rank must call it, and rank 0 writes the file.
    pub fn save_checkpoint(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut host = self.host();
        let torn =
            error!(Replica: "the last run failed part of the way, so the replicas' variables may not agree")
                .with_help("load the last checkpoint, or complete a run first");
        self.hub.meet("save a checkpoint", if host.turn.is_torn { Err(torn) } else { Ok(Vec::new()) })?;
        let file = self.snapshot(&mut host);
        // Only other processes need the replicas held while the disk is busy.
        let _host = (self.hub.ranks() > 1).then_some(host);
        let written = file.and_then(|file| if self.hub.rank() == 0 { file.write(path) } else { Ok(()) });
        self.hub.meet("finish a checkpoint", written.map(|()| Vec::new())).map(drop)
    }

    fn snapshot(&self, host: &mut Host<'_>) -> Result<Safetensors> {
        let (mut file, mut accumulators) = (Safetensors::default(), Vec::new());
        for index in 0..host.variables().len() {
            let variable = &host.variables()[index];
            if !variable.is_seed {
                accumulators.extend(variable.is_accumulator.then(|| variable.name.clone()));
                file.tensors.insert(variable.name.clone(), host.read(index, Retrieval::OnePerGroup)?);
            }
        }
        let random = seed_tensor(self.seed.load(Ordering::Relaxed), self.runs.load(Ordering::Relaxed));
        let clash = file.tensors.insert(RANDOM_SEED.to_owned(), random);
        ensure!(
            clash.is_none(),
            "a checkpoint keeps the seed as `{RANDOM_SEED}`, so no variable can have that name"
        );
        file.metadata.insert(FORMAT.to_owned(), VERSION.to_owned());
        if !accumulators.is_empty() {
            file.metadata.insert(ACCUMULATORS.to_owned(), serde_json::Value::from(accumulators).to_string());
        }
        Ok(file)
    }

    /// Restores what [`save_checkpoint`](Self::save_checkpoint) wrote. A checkpoint that lacks a variable, has
    /// another, or has one of another type or shape is refused, and changes nothing. Accumulators of gradients may
    /// be missing or spare.
    ///
    /// With several processes every rank must call it, and each reads the file.
    pub fn load_checkpoint(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, file) = (path.as_ref(), Safetensors::read(path.as_ref()));
        let mut host = self.host();
        let restored = file.and_then(|file| fit(file, &host).at(|| format!("`{}`", path.display())));
        let position = restored.as_ref().map(|found| [found.seed, found.runs].map(u64::to_le_bytes).concat());
        let positions = self.hub.meet("load a checkpoint", position.map_err(Error::clone))?;
        ensure!(positions.iter().all(|other| *other == positions[0]), Replica: "the ranks have read different checkpoints");
        let Restored { seed, runs, parts } = restored?;
        for (index, parts) in parts {
            host.set(index, parts);
            host.transfer(index, Variable::upload)?;
        }
        self.seed.store(seed, Ordering::Relaxed);
        self.runs.store(runs, Ordering::Relaxed);
        host.turn.is_torn = false;
        Ok(())
    }
}

fn fit(Safetensors { mut tensors, metadata }: Safetensors, host: &Host<'_>) -> Result<Restored> {
    let version = metadata.get(FORMAT).ok_or_else(|| {
        error!(Format: "this file is not a checkpoint")
            .with_help("read plain weights with `Safetensors::read`, and set each with `write_variable`")
    })?;
    ensure!(version == VERSION, Format: "the checkpoint is of version {}, and only {VERSION} can be read", version.escape_debug());
    let random = tensors.remove(RANDOM_SEED).and_then(|tensor| seed_words(&tensor));
    let (seed, runs) = random.ok_or_else(|| error!(Format: "the checkpoint has no valid `{RANDOM_SEED}`"))?;

    let mut parts = Vec::new();
    for (index, variable) in host.variables().iter().enumerate().filter(|(_, held)| !held.is_seed) {
        let name = variable.name.escape_debug();
        let Some(found) = tensors.remove(&variable.name) else {
            ensure!(variable.is_accumulator, "the checkpoint lacks `{name}`");
            continue;
        };
        let (held, wanted) = (found.info(), variable.spread.host_info());
        ensure!(*held == wanted, Shape: "`{name}` is {held:?} in the checkpoint, but {wanted:?} in the graph");
        parts.push((index, host.split(index, &found)?));
    }
    let spare = metadata.get(ACCUMULATORS).and_then(|names| serde_json::from_str::<Vec<String>>(names).ok());
    spare.into_iter().flatten().for_each(|name| drop(tensors.remove(&name)));
    if let Some(name) = tensors.keys().next() {
        return Err(error!(
            "the checkpoint has `{}`, which is no variable of the graph",
            name.escape_debug()
        ));
    }
    Ok(Restored { seed, runs, parts })
}
