//! Reads many weights at once, on several threads.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use super::{SourceFile, lock};
use crate::tensor::Pages;
use crate::tensor::pages::HUGE_PAGE;
use crate::tensor::storage::Storage;
use crate::tensor::weight::{Form, Weight};
use crate::watch::Watch;
use crate::{Context, Result};

/// What a thread reads at a time. No two threads then wait for the same page to be cleared.
const TASK_BYTES: usize = HUGE_PAGE;

/// Weights of this size between them fit no processor's cache.
const MANY_BYTES: usize = 64 << 20;

struct Unread<'a> {
    weight: &'a Weight,
    file: Arc<SourceFile>,
    range: Range<usize>,
    pages: Option<Pages>,
}

/// Reads those of the weights that are in files. After an error, none of them is read.
pub(in crate::tensor) fn load(mut weights: Vec<&Weight>, threads: usize) -> Result<()> {
    weights.sort_by_key(|weight| (weight.address(), weight.len()));
    weights.dedup_by(|one, other| std::ptr::eq(*one, *other));
    let mut all = Vec::new();
    for weight in weights {
        if let Some((file, range)) = weight.unread() {
            all.push(Unread { weight, file, range, pages: None });
        }
    }
    let total: usize = all.iter().map(|unread| unread.range.len()).sum();
    let threads = threads.min(total.div_ceil(TASK_BYTES));

    if total >= MANY_BYTES {
        for Unread { range, pages, .. } in &mut all {
            *pages = Some(Pages::one_of_many(range.len())?);
        }
    }
    // What follows a weight's huge pages is read as it is allocated, while the cache still has it.
    share(all.iter_mut(), threads, |Unread { file, range, pages, .. }| {
        let pages_or_new = pages.take().map_or_else(|| Pages::zeroed(range.len()), Ok)?;
        let (_, rest) = huge_part(pages.insert(pages_or_new));
        read(file, range.end - rest.len(), rest)
    })?;
    let mut tasks = Vec::new();
    for Unread { file, range, pages, .. } in &mut all {
        let chunks = pages.iter_mut().flat_map(|pages| huge_part(pages).0.chunks_mut(TASK_BYTES));
        tasks.extend(
            chunks.enumerate().map(|(index, into)| (&**file, range.start + index * TASK_BYTES, into)),
        );
    }
    share(tasks.into_iter(), threads, |(file, at, into)| read(file, at, into))?;

    for Unread { weight, pages, .. } in all {
        if let Some(pages) = pages {
            weight.leave_file(Form::Plain(Storage::in_pages(pages)));
        }
    }
    Ok(())
}

/// The bytes that fill whole huge pages, and the rest.
fn huge_part(pages: &mut Pages) -> (&mut [u8], &mut [u8]) {
    let bytes = pages.bytes_mut();
    bytes.split_at_mut(bytes.len() - bytes.len() % HUGE_PAGE)
}

fn read(file: &SourceFile, at: usize, into: &mut [u8]) -> Result<()> {
    file.reading(|reader| Ok(reader.read_at(at, into)?)).at(|| file.place())
}

/// Shares the tasks among threads, of which the caller's is one. The first error ends them all.
fn share<T>(
    tasks: impl Iterator<Item = T> + Send,
    threads: usize,
    run: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let (queue, failure) = (Mutex::new(tasks), OnceLock::new());
    let work = || {
        while failure.get().is_none() {
            let Some(task) = lock(&queue).next() else { return };
            if let Err(error) = Watch::current().check().and_then(|()| run(task)) {
                let _ = failure.set(error);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // If the system refuses a thread, the others do its share.
            let _ = thread::Builder::new().name("opweave-read".to_owned()).spawn_scoped(scope, work);
        }
        work();
    });
    failure.into_inner().map_or(Ok(()), Err)
}
