//! Tensors that grow along one axis without being copied, as a decoder's cache does.
//!
//! Their memory is a *log*, in which that axis is outermost, so that growing only adds bytes at the end. Each tensor
//! is a prefix of a log, and what it holds never changes. A tensor that is not the longest of its log grows into a new one.

#![allow(unsafe_code)]

use std::alloc;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use smallvec::SmallVec;

use super::storage::{ALIGNMENT, Aligned, Storage};
use super::weight::made_up_addresses;
use super::{Layout, Tensor, TensorInfo, copy_strided, out_of_memory};
use crate::limits::check_tensor_bytes;
use crate::{Result, ensure};

/// A log has room for this many times its first length, but no more than so many bytes beyond twice that. Pages that
/// are never touched take no memory.
const ROOM: (usize, usize) = (4, 64 << 20);

struct Log {
    start: NonNull<u8>,
    allocation: alloc::Layout,
    /// The length of each prefix that exists. The bytes of the longest are initialised.
    prefixes: Mutex<SmallVec<[usize; 2]>>,
}

// SAFETY: it owns its memory, and `prefixes` decides who may write to it.
unsafe impl Send for Log {}
// SAFETY: as for `Send`.
unsafe impl Sync for Log {}

impl Log {
    fn new(len: usize) -> Result<Self> {
        let room = len.saturating_mul(ROOM.0).min(len.saturating_mul(2).saturating_add(ROOM.1)).max(1);
        let allocate = |size| {
            let allocation = alloc::Layout::from_size_align(size, ALIGNMENT).ok()?;
            // SAFETY: the size is not zero.
            let start = NonNull::new(unsafe { alloc::alloc(allocation) })?;
            Some(Self { start, allocation, prefixes: Mutex::default() })
        };
        allocate(room).or_else(|| allocate(len.max(1))).ok_or_else(|| out_of_memory(len))
    }

    fn prefixes(&self) -> MutexGuard<'_, SmallVec<[usize; 2]>> {
        self.prefixes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds a prefix of `len` bytes, zero from `from` on, if that is where the longest ends and there is room.
    fn extend(&self, from: usize, len: usize) -> bool {
        let mut prefixes = self.prefixes();
        let can = prefixes.iter().max().map_or(0, |&longest| longest) == from
            && (from..=self.allocation.size()).contains(&len);
        if can {
            // SAFETY: the range is within the allocation, and no prefix has it, so nothing refers to it.
            unsafe { self.start.add(from).write_bytes(0, len - from) };
            prefixes.push(len);
        }
        can
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        // SAFETY: it was allocated so, and no prefix is left.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.allocation) };
    }
}

/// A prefix of a log.
pub(super) struct Grown {
    log: Arc<Log>,
    len: usize,
    /// Its bytes have no address until they are asked for.
    pub(super) address: u64,
    /// The tensor as `[outer, steps, bytes]`, where the log has `[steps, outer, bytes]`.
    shape: [usize; 3],
    /// The bytes in the tensor's own order, made when someone first asks.
    plain: OnceLock<Aligned>,
}

/// Memory that may be read, and written from some byte on.
pub(crate) struct Window<'a> {
    pub(crate) whole: NonNull<[u8]>,
    pub(crate) first_writable: usize,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> From<&'a mut [u8]> for Window<'a> {
    fn from(bytes: &'a mut [u8]) -> Self {
        Self { whole: bytes.into(), first_writable: 0, borrow: PhantomData }
    }
}

impl Grown {
    pub(super) fn stored(&self) -> &[u8] {
        // SAFETY: a prefix is initialised, and is written only through `window`, which nothing else can then see.
        unsafe { std::slice::from_raw_parts(self.log.start.as_ptr(), self.len) }
    }

    pub(super) fn bytes(&self) -> Result<&[u8]> {
        if self.shape[0] == 1 {
            return Ok(self.stored());
        }
        if self.plain.get().is_none() {
            let mut plain = Aligned::zeroed(self.len)?;
            self.write_plain(plain.bytes_mut());
            let _ = self.plain.set(plain);
        }
        Ok(self.plain.get().map_or(&[], Aligned::bytes))
    }

    pub(super) fn write_plain(&self, to: &mut [u8]) {
        let [outer, steps, bytes] = self.shape;
        swap_outer_axes(to, self.stored(), [steps, outer, bytes]);
    }

    /// What no other prefix has of it can be written.
    pub(super) fn window(&mut self) -> Window<'_> {
        self.plain = OnceLock::new();
        let mut others = self.log.prefixes().clone();
        others.iter().position(|&len| len == self.len).map(|own| others.swap_remove(own));
        // Others can still appear, but only by growing from the longest. If that is this one, it is borrowed.
        let first_writable = others.into_iter().max().unwrap_or(0);
        Window {
            whole: NonNull::slice_from_raw_parts(self.log.start, self.len),
            first_writable,
            borrow: PhantomData,
        }
    }
}

impl Drop for Grown {
    fn drop(&mut self) {
        let mut prefixes = self.log.prefixes();
        prefixes.iter().position(|&len| len == self.len).map(|own| prefixes.swap_remove(own));
    }
}

fn swap_outer_axes(to: &mut [u8], from: &[u8], shape: [usize; 3]) {
    // The widest elements that fit are the quickest to copy.
    let size = 1 << shape[2].trailing_zeros().min(3);
    let layout = Layout::contiguous(&[shape[0], shape[1], shape[2] / size]).permute(&[1, 0, 2]);
    layout.into_iter().for_each(|layout| copy_strided(to, from, &layout, size));
}

fn around(info: &TensorInfo, axis: usize) -> [usize; 3] {
    let (shape, size) = (info.shape(), info.dtype().size().unwrap_or(0));
    [shape[..axis].iter().product(), shape[axis], size * shape[axis + 1..].iter().product::<usize>()]
}

impl Tensor {
    /// This tensor followed by zeros along an axis, which are to be written through [`window`](Self::window).
    pub(crate) fn grown(&self, axis: usize, info: &TensorInfo) -> Result<Self> {
        let (from, len) = (self.byte_len(), info.bytes()?);
        check_tensor_bytes(len)?;
        let (old, shape) = (around(self.info(), axis), around(info, axis));
        ensure!([old[0], old[2]] == [shape[0], shape[2]] && from <= len, Internal: "{:?} cannot grow into {info:?}", self.info());
        let prefix = |log| Grown { log, len, address: made_up_addresses(len), shape, plain: OnceLock::new() };
        let own = self.storage().and_then(Storage::grown).filter(|own| own.shape == old);
        if let Some(own) = own.filter(|own| own.log.extend(from, len)) {
            return Self::fixed(info.clone(), Storage::of_grown(prefix(own.log.clone())));
        }
        let log = Log::new(len)?;
        ensure!(log.extend(0, len), Internal: "a new log has no room");
        let grown = prefix(Arc::new(log));
        // SAFETY: the bytes were just zeroed, and nothing else has the log.
        let to = unsafe { std::slice::from_raw_parts_mut(grown.log.start.as_ptr(), from) };
        match own {
            Some(own) => to.copy_from_slice(own.stored()),
            None => swap_outer_axes(to, self.in_memory()?.try_bytes()?, old),
        }
        Self::fixed(info.clone(), Storage::of_grown(grown))
    }

    /// Whether it is a prefix of a log, and so may grow with no copy.
    pub(crate) fn has_grown(&self) -> bool {
        self.storage().and_then(Storage::grown).is_some()
    }

    /// If it has grown: along which axis, its bytes as they are stored, and where its elements lie in those.
    #[cfg(feature = "python")]
    pub(crate) fn as_grown(&self) -> Option<(usize, &[u8], Layout)> {
        let grown = self.storage()?.grown()?;
        let axis = (0..self.shape().len()).rfind(|&axis| around(self.info(), axis) == grown.shape)?;
        Some((axis, grown.stored(), Layout::with_outermost(self.shape(), axis)))
    }
}

impl Layout {
    /// A layout with no gaps, in which one axis is outermost and the others follow in order.
    pub(crate) fn with_outermost(shape: &[usize], axis: usize) -> Self {
        let (mut strides, mut stride) = (Self::contiguous(shape).strides().to_vec(), 1_isize);
        for other in (0..shape.len()).rev().filter(|&other| other != axis).chain([axis]) {
            strides[other] = stride;
            stride = stride.saturating_mul(shape[other] as isize);
        }
        Self::new(shape.into(), strides.into_iter().collect(), 0)
    }
}
