//! The places where the rows of a remote buffer can be kept.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use crate::tensor::{Excerpt, read_at, try_with_capacity, write_at};
use crate::{Context, Error, Result, bail, ensure, error};

/// Where the rows of one remote buffer are kept. Rows are in range, and slices are one row long.
pub(crate) trait Rows: Send + Sync {
    /// Returns false if the row was never written.
    fn read(&self, row: usize, into: &mut [u8]) -> Result<bool>;
    fn write(&mut self, row: usize, from: &[u8]) -> Result<()>;
}

/// Rows in RAM, allocated when first written.
#[derive(Default)]
pub(crate) struct RamRows(BTreeMap<usize, Vec<u8>>);

impl Rows for RamRows {
    fn read(&self, row: usize, into: &mut [u8]) -> Result<bool> {
        Ok(self.0.get(&row).map(|stored| into.copy_from_slice(stored)).is_some())
    }

    fn write(&mut self, row: usize, from: &[u8]) -> Result<()> {
        let mut stored = self.0.remove(&row).map_or_else(|| try_with_capacity(from.len()), Ok)?;
        stored.clear();
        stored.extend_from_slice(from);
        self.0.insert(row, stored);
        Ok(())
    }
}

/// A constant, read where it lies: its rows are equal shares of it.
impl Rows for Excerpt {
    fn read(&self, row: usize, into: &mut [u8]) -> Result<bool> {
        Excerpt::read(self, row * into.len(), into).map(|()| true)
    }

    fn write(&mut self, _: usize, _: &[u8]) -> Result<()> {
        bail!("it holds a constant, so it cannot be written")
    }
}

/// Rows in a file, one after another.
#[derive(Clone)]
pub(crate) struct FileRows {
    file: Arc<File>,
    name: Arc<str>,
    start: u64,
    /// The bytes that the file had when it was opened. The rows within them count as written.
    inherited: u64,
    written: BTreeSet<usize>,
}

impl FileRows {
    /// Opens a file, or creates it.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let name = format!("`{}`", path.display());
        ensure!(!path.exists() || path.is_file(), Io: "{name} is not a plain file");
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
        Self::of(file, name)
    }

    /// A file with no name, which is gone when it is closed.
    pub(crate) fn temporary(folder: &Path) -> Result<Self> {
        Self::of(tempfile::tempfile_in(folder), format!("a temporary file in `{}`", folder.display()))
    }

    fn of(file: std::io::Result<File>, name: String) -> Result<Self> {
        let (inherited, file) = file.and_then(|file| Ok((file.metadata()?.len(), file))).at(|| &name)?;
        Ok(Self { file: Arc::new(file), name: name.into(), start: 0, inherited, written: BTreeSet::new() })
    }

    /// Rows in the same file, from a byte on.
    pub(crate) fn starting_at(&self, start: u64) -> Self {
        Self { start, ..self.clone() }
    }

    fn range(&self, row: usize, bytes: usize) -> Result<std::ops::Range<u64>> {
        let end = (row as u128 + 1) * bytes as u128 + u128::from(self.start);
        let end =
            i64::try_from(end).map_err(|_| error!(Limit: "row {row} lies beyond the end of any file"))?;
        Ok(end as u64 - bytes as u64..end as u64)
    }

    fn fault(&self, fault: std::io::Error, row: usize) -> Error {
        let error = match fault.kind() {
            ErrorKind::UnexpectedEof => error!(Io: "the file was cut short, and no longer holds row {row}"),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                error!(Io: "there is no room for row {row}: {fault}")
                    .with_help("free some space, or use another disk")
            }
            _ => fault.into(),
        };
        error.at(&self.name)
    }
}

impl Rows for FileRows {
    fn read(&self, row: usize, into: &mut [u8]) -> Result<bool> {
        let range = self.range(row, into.len())?;
        if range.end > self.inherited && !self.written.contains(&row) {
            return Ok(false);
        }
        read_at(&self.file, range.start, into).map(|()| true).map_err(|fault| self.fault(fault, row))
    }

    fn write(&mut self, row: usize, from: &[u8]) -> Result<()> {
        let range = self.range(row, from.len())?;
        // A write that fails may leave half a row.
        self.written.remove(&row);
        write_at(&self.file, range.start, from).map_err(|fault| self.fault(fault, row))?;
        self.written.insert(row);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_fails_is_an_error_and_writes_no_row() -> Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        let mut rows = FileRows::of(File::open(file.path()), "the file".to_owned())?;
        assert_eq!(rows.write(0, &[1; 8]).unwrap_err().kind(), crate::ErrorKind::Io);
        assert!(!rows.read(0, &mut [0; 8])?);
        let full = rows.fault(ErrorKind::StorageFull.into(), 3).to_string();
        assert!(full.starts_with("the file: there is no room for row 3"), "{full}");
        Ok(())
    }
}
