//! The bytes of one tensor in a file. Once they are read, every clone of the tensor has them, and none needs the
//! file.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use super::slab::{HUGE_PAGE, Slab};
use super::{SourceFile, lock};
use crate::tensor::storage::ALIGNMENT;
use crate::watch::Watch;
use crate::{Context, Result};

/// Neighbouring parts share a slab until it is this large, so that small ones get huge pages too. One slab for all
/// would let a single tensor keep a whole model in memory.
const SLAB_BYTES: usize = 8 * HUGE_PAGE;
/// What a thread reads at a time. No two threads then wait for the same page to be cleared.
const TASK_BYTES: usize = HUGE_PAGE;

pub(in crate::tensor) struct FilePart {
    range: Range<usize>,
    address: u64,
    /// Dropped once `loaded` is set. The file is closed when its last part lets go of it.
    file: Mutex<Option<Arc<SourceFile>>>,
    /// The slab that holds the bytes, and where in it they start.
    loaded: OnceLock<(Arc<Slab>, usize)>,
}

impl FilePart {
    pub(super) fn new(file: Arc<SourceFile>, range: Range<usize>) -> Self {
        let address = file.address + range.start as u64;
        Self { range, address, file: Mutex::new(Some(file)), loaded: OnceLock::new() }
    }

    /// Stands for the address of the bytes, and does not change when they are read.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The file and the place in it of the first byte, unless the bytes have been read.
    pub fn unread(&self) -> Option<(Arc<SourceFile>, usize)> {
        if self.loaded.get().is_some() {
            return None;
        }
        Some((lock(&self.file).clone()?, self.range.start))
    }

    pub(super) fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// Reads from another file from now on, which has the same bytes at the same place.
    pub(super) fn move_to(&self, copy: &Arc<SourceFile>) {
        if let Some(file) = lock(&self.file).as_mut() {
            *file = copy.clone();
        }
    }

    /// The bytes, which are read if they have not been.
    #[inline]
    pub fn bytes(&self) -> Result<&[u8]> {
        if self.loaded.get().is_none() {
            load_parts(vec![self], 1)?;
        }
        let (slab, start) = self.loaded.get().expect("a part that has no file left is loaded");
        Ok(&slab.bytes()[*start..][..self.range.len()])
    }
}

/// Parts that share a slab.
#[derive(Default)]
struct Group<'a> {
    members: Vec<Member<'a>>,
    len: usize,
}

struct Member<'a> {
    part: &'a FilePart,
    file: Arc<SourceFile>,
    /// Where in the slab it starts.
    start: usize,
}

/// Reads those of the parts that are unread. After an error, none of them is.
pub(in crate::tensor) fn load_parts(parts: Vec<&FilePart>, threads: usize) -> Result<()> {
    let groups = grouped(parts);
    let mut slabs = groups.iter().map(|group| Slab::zeroed(group.len)).collect::<Result<Vec<_>>>()?;
    let mut tasks = Vec::new();
    for (group, slab) in groups.iter().zip(&mut slabs) {
        for (index, into) in slab.bytes_mut().chunks_mut(TASK_BYTES).enumerate() {
            tasks.push(Task { group, start: index * TASK_BYTES, into });
        }
    }
    run(tasks, threads)?;
    for (group, slab) in groups.iter().zip(slabs) {
        let slab = Arc::new(slab);
        for member in &group.members {
            // Another thread may have read it meanwhile, and then its copy stays.
            let _ = member.part.loaded.set((slab.clone(), member.start));
            *lock(&member.part.file) = None;
        }
    }
    Ok(())
}

/// The unread parts, each once, in the order of their files.
fn grouped(mut parts: Vec<&FilePart>) -> Vec<Group<'_>> {
    parts.sort_by_key(|part| (part.address, part.range.len()));
    parts.dedup_by(|one, other| std::ptr::eq(*one, *other));
    let mut groups = Vec::new();
    let mut group = Group::default();
    for part in parts {
        let Some((file, _)) = part.unread() else { continue };
        let start = group.len.next_multiple_of(ALIGNMENT);
        group.members.push(Member { part, file, start });
        group.len = start + part.range.len();
        if group.len >= SLAB_BYTES {
            groups.push(std::mem::take(&mut group));
        }
    }
    if !group.members.is_empty() {
        groups.push(group);
    }
    groups
}

/// Filling one stretch of a slab.
struct Task<'a> {
    group: &'a Group<'a>,
    start: usize,
    into: &'a mut [u8],
}

impl Task<'_> {
    fn read(self) -> Result<()> {
        for Member { part, file, start } in &self.group.members {
            let first = self.start.max(*start);
            let end = (self.start + self.into.len()).min(start + part.range.len());
            if first < end {
                let into = &mut self.into[first - self.start..end - self.start];
                let at = part.range.start + (first - start);
                file.reading(|reader| Ok(reader.read_at(at, into)?)).at(|| file.place())?;
            }
        }
        Ok(())
    }
}

/// Shares the tasks among threads, of which the caller's is one. The first error ends them all.
fn run(tasks: Vec<Task<'_>>, threads: usize) -> Result<()> {
    let helpers = threads.min(tasks.len()).saturating_sub(1);
    let queue = Mutex::new(tasks.into_iter());
    let failure = OnceLock::new();
    let work = || {
        while failure.get().is_none() {
            let Some(task) = lock(&queue).next() else { return };
            if let Err(error) = Watch::current().check().and_then(|()| task.read()) {
                let _ = failure.set(error);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..helpers {
            // If the system refuses a thread, the others do its share.
            let _ = thread::Builder::new().name("opweave-read".to_owned()).spawn_scoped(scope, work);
        }
        work();
    });
    failure.into_inner().map_or(Ok(()), Err)
}
