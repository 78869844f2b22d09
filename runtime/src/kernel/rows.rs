//! The places where the rows of a remote buffer can be kept.

use std::collections::BTreeMap;

use crate::tensor::{Excerpt, try_with_capacity};
use crate::{Result, bail};

/// Where the rows of one remote buffer are kept. Rows are in range, and slices are one row long.
pub(crate) trait Rows: Send + Sync {
    /// Returns false if the row was never written.
    fn read(&self, row: usize, into: &mut [u8]) -> Result<bool>;
    fn is_written(&self, row: usize, bytes: usize) -> bool;
    fn write(&mut self, row: usize, from: &[u8]) -> Result<()>;
    /// Sets a row's contents aside, unless it has some set aside already. A write of the row must follow.
    fn back_up(&mut self, row: usize, bytes: usize) -> Result<()>;
    /// Puts back all that was set aside.
    fn roll_back(&mut self, bytes: usize) -> Result<()>;
    fn drop_backups(&mut self);
}

/// Rows in RAM, allocated when first written.
#[derive(Default)]
pub(crate) struct RamRows {
    rows: BTreeMap<usize, Vec<u8>>,
    /// `None` for a row that had not been written.
    backups: BTreeMap<usize, Option<Vec<u8>>>,
}

impl Rows for RamRows {
    fn read(&self, row: usize, into: &mut [u8]) -> Result<bool> {
        let Some(stored) = self.rows.get(&row) else { return Ok(false) };
        into.copy_from_slice(stored);
        Ok(true)
    }

    fn is_written(&self, row: usize, _: usize) -> bool {
        self.rows.contains_key(&row)
    }

    fn write(&mut self, row: usize, from: &[u8]) -> Result<()> {
        let mut stored = self.rows.remove(&row).map_or_else(|| try_with_capacity(from.len()), Ok)?;
        stored.clear();
        stored.extend_from_slice(from);
        self.rows.insert(row, stored);
        Ok(())
    }

    fn back_up(&mut self, row: usize, _: usize) -> Result<()> {
        // The row is about to be replaced whole, so it is moved and not copied.
        self.backups.entry(row).or_insert_with(|| self.rows.remove(&row));
        Ok(())
    }

    fn roll_back(&mut self, _: usize) -> Result<()> {
        for (row, backup) in std::mem::take(&mut self.backups) {
            match backup {
                Some(contents) => self.rows.insert(row, contents),
                None => self.rows.remove(&row),
            };
        }
        Ok(())
    }

    fn drop_backups(&mut self) {
        self.backups.clear();
    }
}

/// A constant, read where it lies: its rows are equal shares of it.
impl Rows for Excerpt {
    fn read(&self, row: usize, into: &mut [u8]) -> Result<bool> {
        Excerpt::read(self, row * into.len(), into).map(|()| true)
    }

    fn is_written(&self, _: usize, _: usize) -> bool {
        true
    }

    fn write(&mut self, _: usize, _: &[u8]) -> Result<()> {
        bail!("it holds a constant, so it cannot be written")
    }

    fn back_up(&mut self, _: usize, _: usize) -> Result<()> {
        Ok(())
    }

    fn roll_back(&mut self, _: usize) -> Result<()> {
        Ok(())
    }

    fn drop_backups(&mut self) {}
}
