//! Files whose contents are read later than they were opened, and the tensors that wait in them.
//!
//! Anyone may change such a file at any time. So it is never read through a mapping, where a change would give
//! wrong numbers or a signal. It is read by position, and checked after each read.

mod aside;
mod huge_pages;
mod load;
mod private_copy;
mod stamp;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, Weak};

use rustc_hash::FxHashMap;

pub(super) use self::aside::copy_parts;
use self::huge_pages::HugePages;
pub(super) use self::load::load;
use self::private_copy::{CopyReader, PrivateCopy};
pub(crate) use self::stamp::FileId;
use self::stamp::Stamp;
use super::Tensor;
use super::positioned::read_at;
use super::weight::{Form, Weight, made_up_addresses};
use crate::{Context, Result, error};

/// A regular file, as it was when it was opened.
pub(crate) struct SourceFile {
    /// As the user gave it.
    name: PathBuf,
    /// The same, whatever the working folder becomes.
    path: PathBuf,
    len: usize,
    /// Stands for the address of its first byte, so that its tensors have an identity before they are read.
    address: u64,
    access: RwLock<Access>,
    stamp: Mutex<Stamp>,
    huge_pages: HugePages,
    /// Tensors that name the same bytes share one part, so that those are in memory once.
    parts: Mutex<FxHashMap<Range<usize>, Weak<Weight>>>,
}

enum Access {
    Open(File),
    /// It is opened again for each read, where there are too many files to keep each one open.
    Closed,
    Copied(PrivateCopy),
}

impl SourceFile {
    /// Takes `file`, which was opened at `path`.
    pub fn new(file: File, path: &Path) -> Result<Self> {
        let metadata = file.metadata()?;
        let len =
            usize::try_from(metadata.len()).map_err(|_| error!(Limit: "the file is too large to address"))?;
        Ok(Self {
            name: path.to_owned(),
            path: std::path::absolute(path)?,
            len,
            address: made_up_addresses(len),
            access: RwLock::new(Access::Open(file)),
            stamp: Mutex::new(Stamp::of(&metadata)),
            huge_pages: HugePages::of_len(len),
            parts: Mutex::default(),
        })
    }

    /// The files that some of these tensors are still in, each once.
    pub fn all_of(tensors: &[Tensor]) -> Vec<Arc<Self>> {
        let mut files: Vec<_> = tensors.iter().filter_map(|tensor| Some(tensor.file_range()?.0)).collect();
        files.sort_by_key(|file| file.address);
        files.dedup_by_key(|file| file.address);
        files
    }

    /// Gives up the file descriptor. From then on the file must keep its name.
    pub fn closed(self) -> Self {
        Self { access: RwLock::new(Access::Closed), ..self }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// How an error names the file.
    pub fn place(&self) -> String {
        format!("reading `{}`", self.name.display())
    }

    /// Lends a reader. If the file has changed, before or during `work`, that is the error, whatever `work` made
    /// of the bytes.
    pub fn reading<T>(&self, work: impl FnOnce(&mut Reader<'_>) -> Result<T>) -> Result<T> {
        self.lend_reader(Some(&self.huge_pages), work)
    }

    /// As [`reading`](Self::reading), but the disk is asked for no more than is read.
    pub fn reading_sparsely<T>(&self, work: impl FnOnce(&mut Reader<'_>) -> Result<T>) -> Result<T> {
        self.lend_reader(None, work)
    }

    fn lend_reader<T>(
        &self,
        huge_pages: Option<&HugePages>,
        work: impl FnOnce(&mut Reader<'_>) -> Result<T>,
    ) -> Result<T> {
        let access = self.access.read().unwrap_or_else(PoisonError::into_inner);
        let reopened;
        let file = match &*access {
            Access::Open(file) => file,
            Access::Closed => {
                reopened = stamp::reopen(&self.path)?;
                &reopened
            }
            Access::Copied(copy) => return work(&mut Reader::new(Medium::Copy(copy.reader()), self.len)),
        };
        let result = work(&mut Reader::new(Medium::File(file, huge_pages), self.len));
        // The system marks a file as changed before it changes the bytes, so a check afterwards misses nothing.
        // Threads that stream at once would queue for the lock if it were held for the system call.
        let metadata = file.metadata()?;
        let mut stamp = lock(&self.stamp);
        if !stamp.matches(&metadata) {
            stamp.check(file, &self.path)?;
        }
        result
    }

    /// Checks that the file is as it was.
    pub fn check(&self) -> Result<()> {
        self.reading(|_| Ok(())).at(|| self.place())
    }

    /// Copies the file to one that nothing else can reach, and reads that from then on.
    #[cfg_attr(
        not(any(feature = "python", test)),
        allow(dead_code, reason = "only Python's graphs keep one")
    )]
    pub fn keep_private_copy(&self) -> Result<()> {
        let copy = self.reading(PrivateCopy::of).at(|| self.place())?;
        *self.access.write().unwrap_or_else(PoisonError::into_inner) = Access::Copied(copy);
        Ok(())
    }

    /// Bytes of the file, to be read when they are needed. `range` must lie within it.
    pub(super) fn part(self: &Arc<Self>, range: Range<usize>) -> Arc<Weight> {
        let mut parts = lock(&self.parts);
        if parts.is_empty() {
            lock(&self.stamp).wait_until_changes_show();
        }
        if let Some(part) = parts.get(&range).and_then(Weak::upgrade) {
            return part;
        }
        let part = Arc::new(Weight::new(
            Form::InFile(self.clone(), range.start),
            self.address + range.start as u64,
            range.len(),
        ));
        parts.insert(range, Arc::downgrade(&part));
        part
    }
}

/// Reads a file by position, or in order from a position of its own.
pub(crate) struct Reader<'a> {
    medium: Medium<'a>,
    len: usize,
    position: usize,
}

enum Medium<'a> {
    File(&'a File, Option<&'a HugePages>),
    Copy(CopyReader<'a>),
    Memory(&'a [u8]),
}

impl<'a> Reader<'a> {
    fn new(medium: Medium<'a>, len: usize) -> Self {
        Self { medium, len, position: 0 }
    }

    /// A reader of bytes that are in memory already.
    pub fn of(bytes: &'a [u8]) -> Self {
        Self::new(Medium::Memory(bytes), bytes.len())
    }

    /// The length that the file had when it was opened.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Fills `into` with the bytes from `at` on.
    pub fn read_at(&mut self, at: usize, into: &mut [u8]) -> io::Result<()> {
        if at > self.len || into.len() > self.len - at {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        match &mut self.medium {
            Medium::File(file, Some(huge_pages)) => huge_pages.read_at(file, at, into)?,
            Medium::File(file, None) => read_at(file, at as u64, into)?,
            Medium::Copy(copy) => copy.read_at(at, into),
            Medium::Memory(bytes) => into.copy_from_slice(&bytes[at..][..into.len()]),
        }
        Ok(())
    }

    /// The bytes in a range, in memory of their own.
    pub fn bytes(&mut self, range: Range<usize>) -> Result<Vec<u8>> {
        let len = range.len();
        let mut bytes = bytemuck::try_zeroed_vec(len).map_err(|()| super::out_of_memory(len))?;
        self.read_at(range.start, &mut bytes)?;
        Ok(bytes)
    }
}

impl Read for Reader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = into.len().min(self.len.saturating_sub(self.position));
        if count > 0 {
            self.read_at(self.position, &mut into[..count])?;
            self.position += count;
        }
        Ok(count)
    }
}

impl Seek for Reader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(at) => i128::from(at),
            SeekFrom::End(by) => self.len as i128 + i128::from(by),
            SeekFrom::Current(by) => self.position as i128 + i128::from(by),
        };
        self.position = position.try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
        Ok(self.position as u64)
    }
}

/// No lock here guards an invariant that a panic could break.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
