//! A file mapped into memory, so that weights cost nothing until they are read.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use memmap2::Mmap;

use crate::{Error, Result, ensure, error};

pub(super) fn cut_short() -> Error {
    error!(Io: "the file was cut short after the model was loaded")
        .with_help("restore it, and leave it unchanged while the model is in use")
}

/// A read-only map of a whole file.
///
/// As with any map, the file must not be changed in place while it is in use. Replacing it, as opweave's own
/// writers do, is harmless.
#[derive(Debug)]
pub(crate) struct MappedFile {
    /// Absent where there are too many files to keep each one open.
    file: Option<File>,
    path: PathBuf,
    modified: Option<SystemTime>,
    map: Mmap,
    found_whole: Mutex<Option<Instant>>,
}

impl MappedFile {
    /// Maps `file`, which was opened at `path`.
    pub fn new(file: File, path: &Path) -> io::Result<Self> {
        // SAFETY: the map is read-only, and opweave's writers replace a file instead of changing it. That nothing
        // else changes it, a remote buffer kept in that file included, is the documented condition of loading
        // a model from a path. No map can enforce that.
        let map = unsafe { Mmap::map(&file) }?;
        let (modified, found_whole) = (file.metadata()?.modified().ok(), Mutex::default());
        Ok(Self { modified, file: Some(file), path: path.to_owned(), map, found_whole })
    }

    /// Gives up the file descriptor. The map stays valid.
    pub fn closed(self) -> Self {
        Self { file: None, ..self }
    }

    /// Lends the file, for reads that should not bring pages into the map. One that was closed is opened again.
    pub fn with_file<T>(&self, read: impl FnOnce(&File) -> Result<T>) -> Result<T> {
        let Some(file) = &self.file else {
            let file = File::open(&self.path)?;
            ensure!(file.metadata()?.modified().ok() == self.modified, Io: "the file was changed after the model was loaded");
            return read(&file);
        };
        read(file)
    }

    /// Checks that the map can still be read: a page beyond the end of the file would raise a signal.
    pub fn check_whole(&self) -> Result<()> {
        let len =
            self.file.as_ref().map_or_else(|| self.path.metadata(), File::metadata).map(|found| found.len());
        // A closed file that is gone is still whole behind its map.
        if len.is_ok_and(|len| len < self.map.len() as u64) {
            Err(cut_short().at(self.place()))
        } else {
            Ok(())
        }
    }

    /// As [`check_whole`](Self::check_whole), but not twice in a millisecond: a small model runs in less time than
    /// the system takes to answer.
    pub fn recheck_whole(&self) -> Result<()> {
        let Ok(mut found_whole) = self.found_whole.try_lock() else { return self.check_whole() };
        if found_whole.is_none_or(|then| then.elapsed() >= Duration::from_millis(1)) {
            self.check_whole()?;
            *found_whole = Some(Instant::now());
        }
        Ok(())
    }

    /// How an error names the file.
    pub fn place(&self) -> String {
        format!("reading `{}`", self.path.display())
    }

    /// Takes the pages that were touched out of the process's resident memory. They come back when next read.
    pub fn release_pages(&self) {
        #[cfg(unix)]
        // SAFETY: the map is shared and read-only, so its pages hold nothing that the file does not.
        let _ = unsafe { self.map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }
}
