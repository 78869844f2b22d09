//! What the rest of the crate asks of a tensor that may be a weight, whose form can change.

use std::ops::Range;
use std::sync::Arc;

use super::file::{copy_parts, load};
use super::storage::Storage;
use super::weight::{Form, Weight};
use super::{DataType, PackedForm, Pages, SourceFile, Tensor, TensorInfo};
use crate::Result;
use crate::limits::check_tensor_bytes;

/// A smaller constant is made again for each plan, and is not worth replacing.
const LEAST_REPLACED: usize = 16 << 10;

impl Tensor {
    /// A weight that is held in a packed form.
    pub(super) fn from_packed(info: TensorInfo, packed: Arc<dyn PackedForm>) -> Result<Self> {
        let bytes = info.bytes()?;
        check_tensor_bytes(bytes)?;
        Self::fixed(info, Storage::of_weight(Form::Packed(packed), bytes))
    }

    /// Numbers that `fill` writes over zeros. If they are many, their memory goes back to the system with them: the
    /// allocator would keep it, and the process would outgrow its budget.
    pub(crate) fn in_own_pages(info: TensorInfo, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        let bytes = info.bytes()?;
        check_tensor_bytes(bytes)?;
        let mut pages = Pages::zeroed(bytes)?;
        fill(pages.bytes_mut())?;
        Self::fixed(info, Storage::in_pages(pages))
    }

    /// Zeros that hold the place of a weight. Since nothing touches them, they take no memory.
    pub(crate) fn placeholder(info: TensorInfo) -> Result<Self> {
        struct Zeros;
        impl PackedForm for Zeros {
            fn restore(&self, _: &mut [u8]) -> Result<()> {
                Ok(())
            }
        }
        Self::from_packed(info, Arc::new(Zeros))
    }

    /// The same as a weight, which packing can replace, if it is large and nothing else shares its memory.
    pub(crate) fn into_weight(self) -> Self {
        let storage =
            self.storage().filter(|storage| storage.has_one_owner() && storage.len() > LEAST_REPLACED);
        // Making a tensor of `bool`s reads it.
        let Some(storage) = storage.filter(|_| self.dtype() != DataType::Bool) else { return self };
        let weight = Storage::of_weight(Form::Plain(storage.clone()), storage.len());
        Self::fixed(self.info().clone(), weight).unwrap_or(self)
    }

    fn weight(&self) -> Option<&Weight> {
        self.storage()?.weight()
    }

    /// The weight, if this is all of it.
    fn whole_weight(&self) -> Option<&Weight> {
        self.weight().filter(|weight| weight.len() == self.byte_len())
    }

    /// Whether it is all or part of a weight, which borrowing its bytes would pin.
    pub(crate) fn is_weight(&self) -> bool {
        self.weight().is_some()
    }

    /// The [`identity`](Self::identity) of the weight that it is part of, or else its own.
    pub(crate) fn whole_identity(&self) -> (u64, usize) {
        self.weight().map_or(self.identity(), |weight| (weight.address(), weight.len()))
    }

    /// The form that it is held in, if that is packed and is of just these elements.
    pub(crate) fn packed_form(&self) -> Option<Arc<dyn PackedForm>> {
        self.whole_weight()?.packed_form()
    }

    /// Lets go of its bytes, for all its clones, unless some have borrowed them. Returns whether it did.
    pub(crate) fn replace_by(&self, packed: Arc<dyn PackedForm>) -> bool {
        self.whole_weight().is_some_and(|weight| weight.replace(packed))
    }

    /// The file that holds the elements and where in it they are, unless they are in memory.
    pub(crate) fn file_range(&self) -> Option<(Arc<SourceFile>, Range<usize>)> {
        self.storage()?.file_range()
    }

    pub(crate) fn is_in_file(&self) -> bool {
        self.file_range().is_some()
    }

    /// What still has to be read of it: itself, the stream of bits that stores it, or nothing.
    pub(crate) fn unread(&self) -> Option<Self> {
        let stored = if self.dtype().packed_bits().is_some() { self.bit_stream() } else { None };
        Some(stored.unwrap_or_else(|| self.clone())).filter(Self::is_in_file)
    }

    /// The same tensor, plain and in memory. A weight keeps its own form, so this may be a copy.
    pub(crate) fn in_memory(&self) -> Result<Self> {
        match self.storage().filter(|_| self.is_weight()) {
            Some(storage) => Self::fixed(self.info().clone(), storage.in_memory()?),
            None => Ok(self.clone()),
        }
    }

    /// As [`in_memory`](Self::in_memory), for a result that may be a weight.
    pub(crate) fn detached(self) -> Result<Self> {
        if self.is_weight() { self.in_memory() } else { Ok(self) }
    }

    /// The tensor itself. If it is a weight, it is now pinned, for all its clones.
    pub(crate) fn loaded(&self) -> Result<&Self> {
        self.try_bytes().map(|_| self)
    }

    /// Moves those of the tensors that are in files to temporary files of their own, for all their clones.
    pub(crate) fn copy_aside(tensors: &[Tensor]) -> Result<()> {
        copy_parts(tensors.iter().filter_map(Self::weight))
    }

    /// Reads those of the tensors that are in files, for all their clones.
    pub(crate) fn load_all(tensors: &[Tensor], threads: usize) -> Result<()> {
        load(tensors.iter().filter_map(Self::weight).collect(), threads)
    }
}
