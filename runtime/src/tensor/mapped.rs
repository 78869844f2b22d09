//! A file mapped into memory, so that weights cost nothing until they are read.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use memmap2::Mmap;

/// A read-only map of a whole file.
///
/// As with any map, the file must not be changed in place while it is in use. Replacing it, as opweave's own
/// writers do, is harmless.
#[derive(Debug)]
pub(crate) struct MappedFile {
    /// Absent where there are too many files to keep each one open.
    file: Option<File>,
    path: PathBuf,
    map: Mmap,
}

impl MappedFile {
    /// Maps `file`, which was opened at `path`.
    pub fn new(file: File, path: &Path) -> io::Result<Self> {
        // SAFETY: the map is read-only and opweave never writes to an existing file. That no other program does
        // while a model is loaded is the documented condition of loading one from a path.
        let map = unsafe { Mmap::map(&file) }?;
        Ok(Self { file: Some(file), path: path.to_owned(), map })
    }

    /// Gives up the file descriptor. The map stays valid.
    pub fn closed(self) -> Self {
        Self { file: None, ..self }
    }

    /// The open file, for reads that should not bring pages into the map.
    pub fn file(&self) -> Option<&File> {
        self.file.as_ref()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }
}
