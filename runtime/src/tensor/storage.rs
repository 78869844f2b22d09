//! The bytes behind a host tensor: our own, borrowed or a weight's. They are shared between clones, and
//! copied on write.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::growing::{Grown, Window};
use super::weight::{Form, Weight, made_up_addresses};
use super::{Pages, SourceFile};
use crate::limits::check_tensor_bytes;
use crate::{Context, Error, Result, error};

/// A cache line, and the widest vector.
pub(super) const ALIGNMENT: usize = 64;
/// No tensor of this many bytes or fewer waits in a file. Passes look at the contents of small constants freely.
const ALWAYS_READ_BYTES: usize = 1024;

pub(crate) fn out_of_memory(bytes: usize) -> Error {
    error!(OutOfMemory: "the host cannot allocate {bytes} bytes")
}

/// An empty vector with room for `len` items. It is an error, where `Vec` would abort, if there is not the
/// memory, or if they would exceed [`Limits::tensor_bytes`](crate::Limits::tensor_bytes).
pub fn try_with_capacity<T>(len: usize) -> Result<Vec<T>> {
    check_tensor_bytes(len.saturating_mul(size_of::<T>()))?;
    reserved(len)
}

/// As [`try_with_capacity`], for `count` strings that have `text_bytes` between them. Each is allocated by itself,
/// which cannot be tried, so this first makes sure that there is room for all.
pub fn room_for_strings(count: usize, text_bytes: usize) -> Result<Vec<String>> {
    const LEAST_ALLOCATION: usize = 32;
    let overhead = count.min(text_bytes).saturating_mul(LEAST_ALLOCATION);
    let bytes = count.saturating_mul(size_of::<String>()).saturating_add(overhead).saturating_add(text_bytes);
    drop(std::hint::black_box(try_with_capacity::<u8>(bytes)?));
    reserved(count)
}

fn reserved<T>(len: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(len).map_err(|_| out_of_memory(len.saturating_mul(size_of::<T>())))?;
    Ok(items)
}

/// Bytes that start on a cache line. They are padded rather than allocated with that alignment, because the
/// allocator hands out untouched zero pages only at its ordinary one.
pub(super) struct Aligned {
    padded: Vec<u8>,
    start: usize,
}

impl Aligned {
    fn padding(address: *const u8) -> usize {
        address.addr().wrapping_neg() % ALIGNMENT
    }

    pub fn zeroed(len: usize) -> Result<Self> {
        let mut padded = bytemuck::try_zeroed_vec(len + ALIGNMENT - 1).map_err(|()| out_of_memory(len))?;
        let start = Self::padding(padded.as_ptr());
        padded.truncate(start + len);
        Ok(Self { padded, start })
    }

    /// The most bytes that it can hold without moving.
    fn capacity(&self) -> usize {
        self.padded.capacity() - self.start
    }

    fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut padded = reserved(bytes.len() + ALIGNMENT - 1)?;
        let start = Self::padding(padded.as_ptr());
        padded.resize(start, 0);
        padded.extend_from_slice(bytes);
        Ok(Self { padded, start })
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.padded[self.start..]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.padded[self.start..]
    }
}

/// Whoever keeps borrowed bytes alive.
pub(super) type Owner = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// Another library's bytes, which nothing else reads or writes for as long as this lives.
#[cfg(feature = "python")]
pub(crate) trait Writable: AsRef<[u8]> + AsMut<[u8]> + Send + Sync {}

#[cfg(feature = "python")]
impl<T: AsRef<[u8]> + AsMut<[u8]> + Send + Sync> Writable for T {}

enum Buffer {
    Owned(Aligned),
    /// `realigned` is a copy of `range`, made when someone first needs it aligned.
    Borrowed {
        owner: Owner,
        range: Range<usize>,
        realigned: OnceLock<Aligned>,
    },
    /// It is aligned for its elements.
    #[cfg(feature = "python")]
    Writable(Box<dyn Writable>),
    Pages(Pages),
    Grown(Grown),
    /// It is made plain when someone first borrows it.
    Weight(Arc<Weight>),
}

/// A range of a shared buffer.
#[derive(Clone)]
pub(super) struct Storage {
    buffer: Arc<Buffer>,
    range: Range<usize>,
}

impl Storage {
    fn owned(bytes: Aligned) -> Self {
        Self { range: 0..bytes.bytes().len(), buffer: Arc::new(Buffer::Owned(bytes)) }
    }

    pub fn zeroed(len: usize) -> Result<Self> {
        check_tensor_bytes(len)?;
        Aligned::zeroed(len).map(Self::owned)
    }

    /// As [`zeroed`](Self::zeroed), with capacity for `more`. Pages that are never touched take no memory.
    pub fn zeroed_with_room(len: usize, more: usize) -> Result<Self> {
        check_tensor_bytes(len)?;
        let whole = Self::owned(Aligned::zeroed(len.saturating_add(more).min(isize::MAX as usize))?);
        Ok(Self { range: 0..len, ..whole })
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        Aligned::copy_of(bytes).map(Self::owned)
    }

    /// `range` must lie within the owner's bytes.
    pub fn borrowed(owner: Owner, range: Range<usize>) -> Self {
        Self {
            range: 0..range.len(),
            buffer: Arc::new(Buffer::Borrowed { owner, range, realigned: OnceLock::new() }),
        }
    }

    #[cfg(feature = "python")]
    pub fn writable(owner: Box<dyn Writable>) -> Self {
        Self { range: 0..(*owner).as_ref().len(), buffer: Arc::new(Buffer::Writable(owner)) }
    }

    /// `range` must lie within the file.
    pub fn in_file(file: &Arc<SourceFile>, range: Range<usize>) -> Result<Self> {
        if range.len() <= ALWAYS_READ_BYTES {
            return Self::read(file, range);
        }
        Ok(Self { range: 0..range.len(), buffer: Arc::new(Buffer::Weight(file.part(range))) })
    }

    pub fn in_pages(pages: Pages) -> Self {
        Self { range: 0..pages.bytes().len(), buffer: Arc::new(Buffer::Pages(pages)) }
    }

    pub fn of_grown(grown: Grown) -> Self {
        Self { range: 0..grown.stored().len(), buffer: Arc::new(Buffer::Grown(grown)) }
    }

    /// The prefix of a log that it is all of.
    pub fn grown(&self) -> Option<&Grown> {
        match &*self.buffer {
            Buffer::Grown(grown) if grown.stored().len() == self.len() => Some(grown),
            _ => None,
        }
    }

    /// As [`bytes_mut`](Self::bytes_mut), but a prefix of a log stays there, in the log's order.
    pub fn window(&mut self) -> Result<Window<'_>> {
        if self.grown().is_none() {
            return self.bytes_mut().map(Window::from);
        }
        match Arc::get_mut(&mut self.buffer) {
            Some(Buffer::Grown(grown)) => Ok(grown.window()),
            _ => Err(error!(Internal: "a cache is shared while it grows")),
        }
    }

    /// A weight of `len` bytes that has no place in a file. A plain form must be aligned.
    pub fn of_weight(form: Form, len: usize) -> Self {
        let weight = Weight::new(form, made_up_addresses(len), len);
        Self { range: 0..len, buffer: Arc::new(Buffer::Weight(Arc::new(weight))) }
    }

    /// Whether it has memory of its own, which nothing else shares.
    pub fn has_one_owner(&self) -> bool {
        matches!(*self.buffer, Buffer::Owned(_) | Buffer::Pages(_)) && Arc::strong_count(&self.buffer) == 1
    }

    fn read(file: &SourceFile, range: Range<usize>) -> Result<Self> {
        let mut bytes = Aligned::zeroed(range.len())?;
        file.reading(|reader| Ok(reader.read_at(range.start, bytes.bytes_mut())?)).at(|| file.place())?;
        Ok(Self::owned(bytes))
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// The bytes. Those of a weight are pinned.
    #[inline]
    pub fn bytes(&self) -> Result<&[u8]> {
        let whole = match &*self.buffer {
            Buffer::Owned(bytes) => bytes.bytes(),
            Buffer::Borrowed { owner, range, .. } => &(**owner).as_ref()[range.clone()],
            #[cfg(feature = "python")]
            Buffer::Writable(owner) => (**owner).as_ref(),
            Buffer::Pages(pages) => pages.bytes(),
            Buffer::Grown(grown) => grown.bytes()?,
            Buffer::Weight(weight) => weight.bytes()?,
        };
        Ok(&whole[self.range.clone()])
    }

    /// The same bytes, plain and in memory. A weight keeps its own form, so this may be a copy.
    pub fn in_memory(&self) -> Result<Self> {
        match (self.file_range(), self.weight()) {
            (Some((file, range)), _) => Self::read(&file, range),
            (None, Some(weight)) => weight.plain()?.slice(self.range.clone()),
            (None, None) => Ok(self.clone()),
        }
    }

    /// Where the bytes start. A weight keeps one made-up address, whatever its form.
    pub fn address(&self) -> u64 {
        let whole = match &*self.buffer {
            Buffer::Owned(bytes) => bytes.bytes().as_ptr().addr() as u64,
            Buffer::Borrowed { owner, range, .. } => {
                ((**owner).as_ref().as_ptr().addr() + range.start) as u64
            }
            #[cfg(feature = "python")]
            Buffer::Writable(owner) => (**owner).as_ref().as_ptr().addr() as u64,
            Buffer::Pages(pages) => pages.bytes().as_ptr().addr() as u64,
            Buffer::Grown(grown) => grown.address,
            Buffer::Weight(weight) => weight.address(),
        };
        whole + self.range.start as u64
    }

    /// The bytes at an address that is a multiple of `alignment`, the size of the numbers that they hold.
    #[inline]
    pub fn aligned(&self, alignment: usize) -> Result<&[u8]> {
        let bytes = self.bytes()?;
        match &*self.buffer {
            Buffer::Borrowed { owner, range, realigned }
                if !bytes.as_ptr().addr().is_multiple_of(alignment) =>
            {
                let copy = match realigned.get() {
                    Some(copy) => copy,
                    None => {
                        let copy = Aligned::copy_of(&(**owner).as_ref()[range.clone()])?;
                        realigned.get_or_init(|| copy)
                    }
                };
                Ok(&copy.bytes()[self.range.clone()])
            }
            _ => Ok(bytes),
        }
    }

    pub fn is_unique(&self) -> bool {
        matches!(*self.buffer, Buffer::Owned(_)) && Arc::strong_count(&self.buffer) == 1
    }

    /// The most bytes that [`resize`](Self::resize) can give it, if it can give any.
    pub fn capacity(&self) -> Option<usize> {
        match &*self.buffer {
            Buffer::Owned(bytes) if self.is_unique() => Some(bytes.capacity()),
            _ => None,
        }
    }

    /// Makes it another length within its capacity, in the same memory. Returns whether it could.
    pub fn resize(&mut self, len: usize) -> bool {
        match Arc::get_mut(&mut self.buffer) {
            Some(Buffer::Owned(bytes)) if len <= bytes.capacity() => {
                if bytes.bytes().len() < len {
                    bytes.padded.resize(bytes.start + len, 0);
                }
                self.range = 0..len;
                true
            }
            _ => false,
        }
    }

    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        #[cfg(feature = "python")]
        if matches!(*self.buffer, Buffer::Writable(_)) {
            return match Arc::get_mut(&mut self.buffer) {
                Some(Buffer::Writable(owner)) => Ok(&mut (**owner).as_mut()[self.range.clone()]),
                // A write to a copy would be lost.
                _ => Err(error!(Internal: "a tensor that is to be changed in place is shared")),
            };
        }
        if !self.is_unique() {
            *self = match (self.file_range(), self.grown()) {
                (Some((file, range)), _) => Self::read(&file, range)?,
                (_, Some(grown)) => {
                    let mut plain = Aligned::zeroed(self.len())?;
                    grown.write_plain(plain.bytes_mut());
                    Self::owned(plain)
                }
                _ => Self::copy_of(self.in_memory()?.bytes()?)?,
            };
        }
        match Arc::get_mut(&mut self.buffer) {
            Some(Buffer::Owned(bytes)) => Ok(&mut bytes.bytes_mut()[self.range.clone()]),
            _ => unreachable!("a buffer that was unique or has just been copied has one owner"),
        }
    }

    /// Shares a range of these bytes, which must lie within them.
    pub fn slice(&self, part: Range<usize>) -> Result<Self> {
        // Reading a part of a large weight should not read all of it.
        if let Some((file, range)) = self.file_range() {
            return Self::in_file(&file, shift(&part, range.start));
        }
        let part = shift(&part, self.range.start);
        Ok(match &*self.buffer {
            // Nor should realigning a part copy all of it.
            Buffer::Borrowed { owner, range, realigned }
                if part != self.range && realigned.get().is_none() =>
            {
                Self::borrowed(owner.clone(), shift(&part, range.start))
            }
            _ => Self { buffer: self.buffer.clone(), range: part },
        })
    }

    /// The weight that it is all or part of.
    pub fn weight(&self) -> Option<&Weight> {
        match &*self.buffer {
            Buffer::Weight(weight) => Some(weight),
            _ => None,
        }
    }

    /// The file that has the bytes and where they are in it, unless they are in memory.
    pub fn file_range(&self) -> Option<(Arc<SourceFile>, Range<usize>)> {
        let (file, whole) = self.weight()?.unread()?;
        Some((file, shift(&self.range, whole.start)))
    }
}

fn shift(range: &Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}
