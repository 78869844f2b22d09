//! Opening files to read.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::inputs;
use crate::limits::Limit;
use crate::tensor::{Reader, SourceFile};
use crate::{Context, Error, Result, ensure, error};

/// What tells one kind of file from another lies within this many bytes of its start.
const HEAD_BYTES: usize = 512;

/// A path as the place of an error.
pub(crate) fn quoted(path: &Path) -> impl Display {
    fmt::from_fn(move |f| write!(f, "`{}`", path.display()))
}

/// A file to read.
pub(super) enum Contents {
    File(Arc<SourceFile>),
    /// What has no size and no positions, such as a pipe, and so was read to its end.
    Memory(Bytes),
}

impl Contents {
    pub fn of(path: &Path) -> Result<Self> {
        let file = open(path)?;
        let metadata = file.metadata()?;
        ensure!(!metadata.is_dir(), Io: "this is a folder, not a file");
        if metadata.is_file() && metadata.len() > 0 {
            return Ok(Self::File(Arc::new(SourceFile::new(file, path)?)));
        }
        let (mut bytes, limit) = (Vec::new(), Limit::decompressed_bytes());
        let read = file.take(limit.most.saturating_add(1)).read_to_end(&mut bytes)?;
        limit.check(read, || "it has no size, and gives ever more bytes to read")?;
        Ok(Self::Memory(bytes.into()))
    }
}

pub(super) fn open(path: &Path) -> Result<File> {
    let file = File::open(path).map_err(|fault| match fault.kind() {
        ErrorKind::NotFound => error!(Io: "there is no such file"),
        _ => Error::from(fault),
    })?;
    inputs::note(path);
    Ok(file)
}

/// Parses a file. It is an error if the file changes meanwhile. Errors name it.
pub(super) fn read_file<T>(path: &Path, parse: impl FnOnce(&mut Reader<'_>) -> Result<T>) -> Result<T> {
    let parsed = Contents::of(path).and_then(|contents| match contents {
        Contents::File(file) => file.reading(parse),
        Contents::Memory(bytes) => parse(&mut Reader::of(&bytes)),
    });
    parsed.at(|| quoted(path))
}

/// The start of a file, by which its kind can be told.
pub(super) fn head(reader: &mut Reader<'_>) -> Result<Vec<u8>> {
    reader.bytes(0..reader.len().min(HEAD_BYTES))
}

/// The folder that a file is in, which is `.` for a bare name.
pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
