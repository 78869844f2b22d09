//! Opening files to read, and replacing them atomically.

use std::fmt::{self, Display};
use std::fs::{self, File, Metadata};
use std::io::{BufWriter, ErrorKind, Read, Write};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::DEFAULT_EXPANSION_LIMIT;
use crate::tensor::MappedFile;
use crate::{Context, Error, Result, ensure, error};

/// A path as the place of an error.
pub(super) fn quoted(path: &Path) -> impl Display {
    fmt::from_fn(move |f| write!(f, "`{}`", path.display()))
}

/// All the bytes of a file, and their map unless they had to be read.
pub(super) struct Contents {
    pub bytes: Bytes,
    pub mapped: Option<Arc<MappedFile>>,
}

struct Mapping(Arc<MappedFile>);

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl Contents {
    /// Maps a file, or reads what cannot be mapped, such as a pipe.
    pub fn of(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|fault| match fault.kind() {
            ErrorKind::NotFound => error!(Io: "there is no such file"),
            _ => Error::from(fault),
        })?;
        let metadata = file.metadata()?;
        ensure!(!metadata.is_dir(), Io: "this is a folder, not a file");
        if metadata.is_file()
            && let Ok(mapped) = MappedFile::new(file.try_clone()?, path)
        {
            let mapped = Arc::new(mapped);
            return Ok(Self { bytes: Bytes::from_owner(Mapping(mapped.clone())), mapped: Some(mapped) });
        }
        let (mut bytes, limit) = (Vec::new(), DEFAULT_EXPANSION_LIMIT);
        let read = file.take(limit + 1).read_to_end(&mut bytes)?;
        ensure!(read as u64 <= limit, Limit: "a file that cannot be mapped may have at most {limit} bytes");
        Ok(Self { bytes: bytes.into(), mapped: None })
    }
}

/// Writes a file beside `path` and then renames it, so that a failure leaves what was there before.
/// Errors name the file.
pub(crate) fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    replace(path, write).at(|| quoted(path))
}

fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let fill = |file: &File| {
        let mut writer = BufWriter::new(file);
        write(&mut writer)?;
        Ok(writer.flush()?)
    };
    let existing = fs::metadata(path).ok();
    ensure!(!existing.as_ref().is_some_and(Metadata::is_dir), Io: "this is a folder, not a file");
    if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        // A pipe or a device has no contents to lose, and must not be replaced by a file.
        return fill(&File::options().write(true).open(path)?);
    }
    // Through a symbolic link, it is the target that is replaced.
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let folder = folder_of(&path);
    ensure!(folder.is_dir(), Io: "there is no folder {}", quoted(folder));
    // The builder's own files are private to their owner, which an output should not be.
    let temporary =
        tempfile::Builder::new().prefix(".opweave-").make_in(folder, |name| File::create_new(name))?;
    if let Some(metadata) = existing {
        ensure!(!metadata.permissions().readonly(), Io: "the file is read-only");
        temporary.as_file().set_permissions(metadata.permissions())?;
    }
    fill(temporary.as_file())?;
    temporary.as_file().sync_all()?;
    temporary.persist(&path).map_err(|failure| failure.error)?;
    // The new name outlasts a power cut once the folder is synced too, which not every system can do.
    File::open(folder).and_then(|folder| folder.sync_all()).ok();
    Ok(())
}

/// The folder that a file is in, which is `.` for a bare name.
pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
