//! The files beside a model that hold its large tensors.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::location;
use super::proto::StringStringEntryProto;
use crate::format::files::{folder_of, head, open};
use crate::format::identify::{placeholder, shorter_than};
use crate::tensor::SourceFile;
use crate::{Context, Result, bail, ensure, error};

/// Some exporters write a file per tensor, and would exhaust the process's descriptors.
const KEPT_OPEN: usize = 64;

pub(super) struct ExternalFiles {
    /// The model's path, if it has one.
    model: Option<PathBuf>,
    folder: Option<PathBuf>,
    /// By canonical path.
    opened: Mutex<FxHashMap<PathBuf, Arc<SourceFile>>>,
}

impl ExternalFiles {
    pub fn beside(model: Option<&Path>) -> Self {
        let model = model.and_then(|path| std::path::absolute(path).ok());
        let folder = model.as_deref().map(|model| folder_of(model).to_owned());
        Self { model, folder, opened: Mutex::default() }
    }

    pub fn within(folder: &Path) -> Self {
        Self { model: None, folder: std::path::absolute(folder).ok(), opened: Mutex::default() }
    }

    /// The file and the range in it that a tensor's entries name. `size` is the length to assume if they give none.
    pub fn locate(
        &self,
        entries: &[StringStringEntryProto],
        size: usize,
    ) -> Result<(Arc<SourceFile>, Range<usize>)> {
        let entry =
            |key: &str| entries.iter().rfind(|entry| entry.key == key).map(|entry| entry.value.as_str());
        let number = |key: &str, default: usize| match entry(key) {
            Some(text) => text
                .parse()
                .map_err(|_| error!(Format: "its {key} is `{text}`, which is not a number of bytes")),
            None => Ok(default),
        };
        let Some(location) = entry("location").filter(|location| !location.is_empty()) else {
            bail!(Format: "its data is external, but it names no file")
        };
        let locate = || {
            let start = number("offset", 0)?;
            // Some writers give 0 for a length that they leave to be worked out.
            let length = Some(number("length", size)?).filter(|&length| length > 0).unwrap_or(size);
            let (file, end) = (self.file(Path::new(location))?, start.saturating_add(length));
            if end > file.len() {
                return Err(shorter_than(end as u64, file.len() as u64));
            }
            Ok((file, start..end))
        };
        locate().at(|| format!("external data `{location}`"))
    }

    fn file(&self, location: &Path) -> Result<Arc<SourceFile>> {
        let path = self.resolve(location)?;
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(file) = opened.get(&path) {
            return Ok(file.clone());
        }
        // Checked first, because opening a pipe would wait for ever.
        ensure!(path.is_file(), Io: "it is not a regular file");
        let file = SourceFile::new(open(&path)?, &path)?;
        placeholder(&file.reading(head)?).map_or(Ok(()), Err)?;
        let file = Arc::new(if opened.len() < KEPT_OPEN { file } else { file.closed() });
        opened.insert(path, file.clone());
        Ok(file)
    }

    fn resolve(&self, location: &Path) -> Result<PathBuf> {
        let Some(folder) = &self.folder else {
            return Err(error!(Unsupported: "a model given as bytes has no folder to find it in")
                .with_help("load the model from its path, or name the folder of its external data"));
        };
        location::resolve(folder, self.model.as_deref(), location)
    }
}
