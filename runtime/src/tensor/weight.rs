//! The bytes of a weight, which all the clones of its tensor share, and which are held in one form at a time.
//!
//! They may wait in a file, lie in memory, or have given way to a packed form from which they can be restored. Once
//! someone has borrowed them they are *pinned*, and stay as they are.

use std::any::Any;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::storage::Storage;
use super::{Pages, SourceFile};
use crate::{Context, Result};

/// Takes the place of a weight's bytes.
pub(crate) trait PackedForm: Any + Send + Sync {
    /// Writes the bytes over zeros.
    fn restore(&self, into: &mut [u8]) -> Result<()>;
}

pub(super) struct Weight {
    len: usize,
    /// Stands for the address of the bytes, whatever their form.
    address: u64,
    form: Mutex<Form>,
    pinned: OnceLock<Storage>,
}

#[derive(Clone)]
pub(super) enum Form {
    /// From this position on. The file is closed when its last weight lets go of it.
    InFile(Arc<SourceFile>, usize),
    Plain(Storage),
    Packed(Arc<dyn PackedForm>),
}

/// The first of so many addresses that stand for no other bytes.
pub(super) fn made_up_addresses(count: usize) -> u64 {
    // No memory of a process lies in the upper half.
    static NEXT: AtomicU64 = AtomicU64::new(1 << 63);
    NEXT.fetch_add(count as u64, Ordering::Relaxed)
}

impl Weight {
    pub fn new(form: Form, address: u64, len: usize) -> Self {
        Self { len, address, form: Mutex::new(form), pinned: OnceLock::new() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    fn form(&self) -> MutexGuard<'_, Form> {
        // A form is only ever replaced whole, so a panic leaves a good one.
        self.form.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_pinned(&self) -> bool {
        self.pinned.get().is_some()
    }

    /// The file that has the bytes and where they are in it, unless they have been read.
    pub fn unread(&self) -> Option<(Arc<SourceFile>, Range<usize>)> {
        if self.is_pinned() {
            return None;
        }
        match &*self.form() {
            Form::InFile(file, start) => Some((file.clone(), *start..start + self.len)),
            _ => None,
        }
    }

    /// Takes another form that has the same bytes, if they are still in a file.
    pub fn leave_file(&self, other: Form) {
        let mut form = self.form();
        if matches!(*form, Form::InFile(..)) {
            *form = other;
        }
    }

    pub fn packed_form(&self) -> Option<Arc<dyn PackedForm>> {
        match &*self.form() {
            Form::Packed(packed) => Some(packed.clone()),
            _ => None,
        }
    }

    /// Lets go of the plain bytes, unless they are pinned. Returns whether it did.
    pub fn replace(&self, packed: Arc<dyn PackedForm>) -> bool {
        let mut form = self.form();
        let can_go = !self.is_pinned() && !matches!(*form, Form::Packed(_));
        if can_go {
            *form = Form::Packed(packed);
        }
        can_go
    }

    /// The bytes, for as long as the caller keeps them. Its own form stays as it is.
    pub fn plain(&self) -> Result<Storage> {
        let form = self.form().clone();
        let filled = |fill: &dyn Fn(&mut [u8]) -> Result<()>| {
            let mut pages = Pages::zeroed(self.len)?;
            fill(pages.bytes_mut())?;
            Ok(Storage::in_pages(pages))
        };
        match form {
            Form::Plain(storage) => Ok(storage),
            Form::Packed(packed) => filled(&|into| packed.restore(into)),
            Form::InFile(file, start) => {
                filled(&|into| file.reading(|reader| Ok(reader.read_at(start, into)?)).at(|| file.place()))
            }
        }
    }

    /// The bytes, which are pinned.
    #[inline]
    pub fn bytes(&self) -> Result<&[u8]> {
        match self.pinned.get() {
            Some(storage) => storage.bytes(),
            None => self.pin()?.bytes(),
        }
    }

    #[cold]
    fn pin(&self) -> Result<&Storage> {
        let plain = self.plain()?;
        let mut form = self.form();
        // Another thread may have pinned it meanwhile, and then its copy stays.
        let pinned = self.pinned.get_or_init(|| plain);
        *form = Form::Plain(pinned.clone());
        Ok(pinned)
    }
}
