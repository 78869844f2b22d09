//! Rows of remote buffers in files: temporary ones, and those that the user names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::{Rows, forks};
use crate::tensor::{read_at, write_at};
use crate::{Context, Error, Result, ensure, error};

/// An open file, with what errors call it.
struct RowFile {
    file: File,
    name: String,
}

impl RowFile {
    fn read(&self, start: u64, row: usize, into: &mut [u8]) -> Result<()> {
        let at = range(start, row, into.len())?.start;
        read_at(&self.file, at, into).map_err(|fault| self.fault(fault, row))
    }

    fn write(&self, start: u64, row: usize, from: &[u8]) -> Result<()> {
        let at = range(start, row, from.len())?.start;
        write_at(&self.file, at, from).map_err(|fault| self.fault(fault, row))
    }

    fn length(&self) -> Result<u64> {
        Ok(self.file.metadata().at(|| &self.name)?.len())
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

/// Where a row lies, if row 0 is at `start`.
fn range(start: u64, row: usize, bytes: usize) -> Result<Range<u64>> {
    let end = (row as u128 + 1) * bytes as u128 + u128::from(start);
    let end = i64::try_from(end).map_err(|_| error!(Limit: "row {row} lies beyond the end of any file"))?;
    Ok(end as u64 - bytes as u64..end as u64)
}

/// The files that temporary rows are written to. They have no names, and are gone when they are closed.
///
/// There are two, so that a row's new contents can go to one while its backup stays in the other. A fork shares
/// them with another process. From then on both processes only read them, and each writes to new ones.
struct TempFiles {
    folder: PathBuf,
    /// The count of forks when `sides` were made.
    forks: u64,
    sides: [Option<Arc<RowFile>>; 2],
}

impl TempFiles {
    fn writable(&mut self, side: usize) -> Result<Arc<RowFile>> {
        let forks = forks::count();
        if self.forks != forks {
            self.forks = forks;
            self.sides = [None, None];
        }
        if let Some(file) = &self.sides[side] {
            return Ok(file.clone());
        }
        let name = format!("a temporary file in `{}`", self.folder.display());
        let file = tempfile::tempfile_in(&self.folder).at(|| &name)?;
        Ok(self.sides[side].insert(Arc::new(RowFile { file, name })).clone())
    }
}

/// The file that holds a temporary row.
#[derive(Clone)]
struct Place {
    file: Arc<RowFile>,
    side: usize,
}

/// Rows in temporary files, which several buffers may share.
pub(crate) struct TempRows {
    files: Arc<Mutex<TempFiles>>,
    start: u64,
    rows: BTreeMap<usize, Place>,
    /// `None` for a row that had not been written.
    backups: BTreeMap<usize, Option<Place>>,
}

impl TempRows {
    /// Makes the first file at once, so that a folder which will not do is found early.
    pub(crate) fn create(folder: &Path) -> Result<Self> {
        let rows = Self::on_demand(folder);
        rows.writable(0)?;
        Ok(rows)
    }

    fn on_demand(folder: &Path) -> Self {
        // Files are also made later, when the process may be in another directory.
        let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
        let files = TempFiles { folder, forks: 0, sides: [None, None] };
        Self { files: Arc::new(Mutex::new(files)), start: 0, rows: BTreeMap::new(), backups: BTreeMap::new() }
    }

    /// Other rows in the same files, from a byte on.
    pub(crate) fn starting_at(&self, start: u64) -> Self {
        Self { files: self.files.clone(), start, rows: BTreeMap::new(), backups: BTreeMap::new() }
    }

    fn writable(&self, side: usize) -> Result<Arc<RowFile>> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner).writable(side)
    }
}

impl Rows for TempRows {
    fn read(&self, row: usize, into: &mut [u8]) -> Result<bool> {
        let Some(place) = self.rows.get(&row) else { return Ok(false) };
        place.file.read(self.start, row, into)?;
        Ok(true)
    }

    fn is_written(&self, row: usize, _: usize) -> bool {
        self.rows.contains_key(&row)
    }

    fn write(&mut self, row: usize, from: &[u8]) -> Result<()> {
        // A write that fails may leave half a row, so until it succeeds the row counts as unwritten.
        let old = self.rows.remove(&row);
        let side = match self.backups.get(&row) {
            Some(Some(backup)) => 1 - backup.side,
            _ => old.map_or(0, |old| old.side),
        };
        let file = self.writable(side)?;
        file.write(self.start, row, from)?;
        self.rows.insert(row, Place { file, side });
        Ok(())
    }

    fn back_up(&mut self, row: usize, _: usize) -> Result<()> {
        self.backups.entry(row).or_insert_with(|| self.rows.get(&row).cloned());
        Ok(())
    }

    fn roll_back(&mut self, _: usize) -> Result<()> {
        for (row, backup) in std::mem::take(&mut self.backups) {
            match backup {
                Some(place) => self.rows.insert(row, place),
                None => self.rows.remove(&row),
            };
        }
        Ok(())
    }

    fn drop_backups(&mut self) {
        self.backups.clear();
    }
}

/// Rows in a file of the user's, one after another.
pub(crate) struct FileRows {
    file: RowFile,
    start: u64,
    /// The bytes that the file had when it was opened. The rows within them count as written.
    inherited: u64,
    written: BTreeSet<usize>,
    /// The rows whose old contents are in `old_contents`.
    backed_up: BTreeSet<usize>,
    old_contents: TempRows,
    /// The rows that had not been written, each with the length that the file had before it was.
    added: BTreeMap<usize, u64>,
}

impl FileRows {
    /// Opens a file, or creates it. Row 0 is at the byte `start`, and backups of rows go in `backup_folder`.
    pub(crate) fn open(path: &Path, start: u64, backup_folder: &Path) -> Result<Self> {
        let name = format!("`{}`", path.display());
        ensure!(!path.exists() || path.is_file(), Io: "{name} is not a plain file");
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path).at(|| &name)?;
        let file = RowFile { file, name };
        Ok(Self {
            inherited: file.length()?,
            file,
            start,
            written: BTreeSet::new(),
            backed_up: BTreeSet::new(),
            old_contents: TempRows::on_demand(backup_folder),
            added: BTreeMap::new(),
        })
    }
}

impl Rows for FileRows {
    fn read(&self, row: usize, into: &mut [u8]) -> Result<bool> {
        if !self.is_written(row, into.len()) {
            return Ok(false);
        }
        self.file.read(self.start, row, into)?;
        Ok(true)
    }

    fn is_written(&self, row: usize, bytes: usize) -> bool {
        self.written.contains(&row)
            || range(self.start, row, bytes).is_ok_and(|range| range.end <= self.inherited)
    }

    fn write(&mut self, row: usize, from: &[u8]) -> Result<()> {
        // A write that fails may leave half a row.
        self.written.remove(&row);
        self.file.write(self.start, row, from)?;
        self.written.insert(row);
        Ok(())
    }

    fn back_up(&mut self, row: usize, bytes: usize) -> Result<()> {
        if self.backed_up.contains(&row) || self.added.contains_key(&row) {
            return Ok(());
        }
        if self.is_written(row, bytes) {
            let mut contents = vec![0; bytes];
            self.file.read(self.start, row, &mut contents)?;
            self.old_contents.write(row, &contents)?;
            self.backed_up.insert(row);
        } else {
            self.added.insert(row, self.file.length()?);
        }
        Ok(())
    }

    fn roll_back(&mut self, bytes: usize) -> Result<()> {
        for (row, old_length) in std::mem::take(&mut self.added).into_iter().rev() {
            self.written.remove(&row);
            // The next session would take any row within the file for a written one.
            if self.file.length()? == range(self.start, row, bytes)?.end {
                self.file.file.set_len(old_length).at(|| &self.file.name)?;
            }
        }
        for row in std::mem::take(&mut self.backed_up) {
            let mut contents = vec![0; bytes];
            self.old_contents.read(row, &mut contents)?;
            self.write(row, &contents)?;
        }
        Ok(())
    }

    fn drop_backups(&mut self) {
        self.backed_up.clear();
        self.added.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_fails_is_an_error_and_writes_no_row() -> Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        let mut rows = FileRows::open(file.path(), 0, &std::env::temp_dir())?;
        rows.file = RowFile { file: File::open(file.path())?, name: "the file".to_owned() };
        assert_eq!(rows.write(0, &[1; 8]).unwrap_err().kind(), crate::ErrorKind::Io);
        assert!(!rows.read(0, &mut [0; 8])?);
        let full = rows.file.fault(ErrorKind::StorageFull.into(), 3).to_string();
        assert!(full.starts_with("the file: there is no room for row 3"), "{full}");
        Ok(())
    }
}
