//! Checkpoints: all that a session needs to go on from where another stopped.
//!
//! A variable is stored as the host sees it, whole and once for each group, so the number of replicas may change.

use std::path::Path;
use std::sync::atomic::Ordering;

use super::Session;
use super::host::Host;
use super::variable::SyncState;
use crate::format::Safetensors;
use crate::ir::{RANDOM_SEED, seed_tensor, seed_words};
use crate::replica::Retrieval;
use crate::tensor::Tensor;
use crate::{Context, Error, Result, ensure, error};

/// The key of the format's version in the metadata.
const FORMAT: &str = "opweave.checkpoint";
/// It is longer than [`UNCHECKED_VERSION`], so that no damaged byte turns the one into the other.
const VERSION: &str = "1.1";
/// The version that has neither a checksum nor tags.
const UNCHECKED_VERSION: &str = "1";
/// The key of the checksum.
const CHECKSUM: &str = "opweave.crc32";
/// The key of the names, as a JSON list, of the variables that only sum gradients within a step.
const ACCUMULATORS: &str = "opweave.accumulators";
/// What the key of a tag starts with.
const TAG: &str = "opweave.tag.";

/// A checkpoint that is known to fit.
struct Restored {
    seed: u64,
    runs: u64,
    /// The index of each variable, with each replica's part.
    parts: Vec<(usize, Vec<Tensor>)>,
}

impl Session {
    /// Records in each checkpoint something that the variables do not show, such as which optimizer they are for.
    /// A checkpoint that has another value under this key is then refused.
    pub fn set_checkpoint_tag(&mut self, key: &str, value: &str) {
        self.checkpoint_tags.insert(key.to_owned(), value.to_owned());
    }

    /// Writes every variable, wherever it is kept, and the state of the random numbers to a safetensors file,
    /// with a checksum. A failure or a crash leaves the checkpoint that was there.
    ///
    /// With several processes every rank must call it, and rank 0 writes the file.
    pub fn save_checkpoint(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut host = self.host();
        let mut is_ready = Ok(Vec::new());
        if host.states.iter().any(|state| state.is_torn) {
            let torn = error!(
                "a run failed part of the way through an update, so the variables hold only some of it"
            );
            is_ready = Err(torn.with_help("load the last checkpoint, or complete a run first"));
        }
        self.hub.meet("save a checkpoint", is_ready)?;
        let file = self.gather(&mut host);
        // Only other processes need the replicas held while the disk is busy.
        let _host = (self.hub.ranks() > 1).then_some(host);
        let written = file.and_then(|mut file| {
            if self.hub.rank() > 0 {
                return Ok(());
            }
            file.metadata.insert(CHECKSUM.to_owned(), checksum(&file));
            file.write(path)
        });
        self.hub.meet("finish a checkpoint", written.map(|()| Vec::new())).map(drop)
    }

    fn gather(&self, host: &mut Host<'_>) -> Result<Safetensors> {
        let mut file = Safetensors::default();
        let mut accumulators = Vec::new();
        for index in 0..host.variables().len() {
            let variable = &host.variables()[index];
            if variable.is_seed {
                continue;
            }
            if variable.is_accumulator {
                accumulators.push(variable.name.clone());
            }
            file.tensors.insert(variable.name.clone(), host.read(index, Retrieval::OnePerGroup)?);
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
        for (key, value) in &self.checkpoint_tags {
            file.metadata.insert(format!("{TAG}{key}"), value.clone());
        }
        Ok(file)
    }

    /// Restores what [`save_checkpoint`](Self::save_checkpoint) wrote. A checkpoint that is damaged, has another
    /// tag, lacks a variable, has another, or has one of another type or shape is refused, and changes nothing.
    /// Accumulators of gradients may be missing or spare.
    ///
    /// With several processes every rank must call it, and each reads the file.
    pub fn load_checkpoint(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let file = Safetensors::read(path);
        let mut host = self.host();
        let restored = file.and_then(|file| self.accept(file, &host).at(|| format!("`{}`", path.display())));
        let position = restored.as_ref().map(|found| [found.seed, found.runs].map(u64::to_le_bytes).concat());
        let positions = self.hub.meet("load a checkpoint", position.map_err(Error::clone))?;
        ensure!(positions.iter().all(|other| *other == positions[0]), Replica: "the ranks have read different checkpoints");
        let Restored { seed, runs, parts } = restored?;

        // A full disk can still stop this, so it is undone as a run is.
        let uploaded = upload(&mut host, &parts).map(|()| Vec::new());
        let uploaded = self.hub.meet("finish loading a checkpoint", uploaded);
        for state in &mut host.states {
            state.end_run(uploaded.is_ok());
        }
        uploaded?;
        for (index, parts) in parts {
            for (state, part) in host.states.iter_mut().zip(parts) {
                let variable = &mut state.variables[index];
                variable.host = part;
                variable.sync = SyncState::InSync;
                variable.is_set_from_master = false;
            }
        }
        self.seed.store(seed, Ordering::Relaxed);
        self.runs.store(runs, Ordering::Relaxed);
        Ok(())
    }

    fn accept(&self, file: Safetensors, host: &Host<'_>) -> Result<Restored> {
        let version = file.metadata.get(FORMAT).ok_or_else(|| {
            error!(Format: "this file is not a checkpoint")
                .with_help("read plain weights with `Safetensors::read`, and set each with `write_variable`")
        })?;
        ensure!(
            version == VERSION || version == UNCHECKED_VERSION,
            Format: "the checkpoint is of version {}, and only {UNCHECKED_VERSION} and {VERSION} can be read", version.escape_debug()
        );
        let is_sound = match file.metadata.get(CHECKSUM) {
            Some(stored) => *stored == checksum(&file),
            None => version == UNCHECKED_VERSION,
        };
        if !is_sound {
            // What no longer fits shows where the damage is.
            let misfit =
                fit(file, host).err().map(|misfit| format!(": {}", misfit.message())).unwrap_or_default();
            return Err(error!(Format: "the checkpoint is damaged, for its checksum does not match{misfit}").with_help(
                "load an earlier one; to take tensors from this one, use `Safetensors::read` and `write_variable`",
            ));
        }
        for (key, own) in &self.checkpoint_tags {
            if let Some(found) = file.metadata.get(&format!("{TAG}{key}")).filter(|&found| found != own) {
                let found = found.escape_debug();
                return Err(error!("the checkpoint's {key} is {found}, but this one's is {own}")
                    .with_help(MISFIT_HELP));
            }
        }
        fit(file, host).map_err(|misfit| misfit.with_help(MISFIT_HELP))
    }
}

const MISFIT_HELP: &str = "resume with the same graph, optimizer and settings; to take only the weights, use \
                           `Safetensors::read` and `write_variable`";

/// The CRC-32 of all that a file says, but for the checksum itself. It does not depend on how the header is laid out.
fn checksum(file: &Safetensors) -> String {
    let mut hasher = crc32fast::Hasher::new();
    let mut add = |field: &[u8]| {
        hasher.update(&(field.len() as u64).to_le_bytes());
        hasher.update(field);
    };
    for (key, value) in file.metadata.iter().filter(|(key, _)| *key != CHECKSUM) {
        add(key.as_bytes());
        add(value.as_bytes());
    }
    for (name, tensor) in &file.tensors {
        let shape: Vec<_> = tensor.shape().iter().flat_map(|&size| (size as u64).to_le_bytes()).collect();
        add(name.as_bytes());
        add(tensor.dtype().rust_name().as_bytes());
        add(&shape);
        add(tensor.bytes());
    }
    format!("{:08x}", hasher.finalize())
}

fn fit(Safetensors { mut tensors, metadata }: Safetensors, host: &Host<'_>) -> Result<Restored> {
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
    for name in spare.unwrap_or_default() {
        tensors.remove(&name);
    }
    if let Some(name) = tensors.keys().next() {
        return Err(error!(
            "the checkpoint has `{}`, which is no variable of the graph",
            name.escape_debug()
        ));
    }
    Ok(Restored { seed, runs, parts })
}

/// Sets the devices' copies, with backups.
fn upload(host: &mut Host<'_>, parts: &[(usize, Vec<Tensor>)]) -> Result<()> {
    for (local, state) in host.states.iter_mut().enumerate() {
        let state = &mut **state;
        state.remote.start_backups();
        for (index, parts) in parts {
            let variable = &mut state.variables[*index];
            variable.back_up();
            variable.set_on_device(parts[local].clone(), &mut state.remote)?;
        }
    }
    Ok(())
}
