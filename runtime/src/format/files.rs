//! Opening files to read.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use crate::limits::Limit;
use crate::tensor::MappedFile;
use crate::{Error, Result, ensure, error};

/// A path as the place of an error.
pub(crate) fn quoted(path: &Path) -> impl Display {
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
        let (mut bytes, limit) = (Vec::new(), Limit::decompressed_bytes());
        let read = file.take(limit.most.saturating_add(1)).read_to_end(&mut bytes)?;
        limit.check(read, || "it cannot be mapped, and gives ever more bytes to read")?;
        Ok(Self { bytes: bytes.into(), mapped: None })
    }
}

/// The folder that a file is in, which is `.` for a bare name.
pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
