//! A tensor's value on the host.
//!
//! Within this crate a tensor may still be in a model's file, or packed, so that reading it can fail. Whatever hands one to a user
//! first calls `loaded` or `in_memory`, so that the methods which return no `Result` need none.

use std::ops::Range;
use std::sync::Arc;

use super::layout::check_reshape;
use super::shape::addressable;
use super::storage::{Storage, room_for_strings};
use super::{DataType, Element, Layout, Shape, SourceFile, TensorInfo, copy_strided};
use crate::error::abandon;
use crate::{Error, Result, bail, ensure, error};

/// A value on the host: numbers or strings in row-major order, a sequence of tensors, an optional one, or a map.
///
/// Clones share their storage until one of them is written to. Tensors are equal if their infos and bits are,
/// so NaN equals itself and 0.0 differs from -0.0.
///
/// ```
/// use opweave::tensor::Tensor;
///
/// let x = Tensor::from([[1.0f32, 2.0], [3.0, 4.0]]);
/// let mut y = x.clone();
/// y.data_mut::<f32>()?[0] = 9.0;
/// assert_eq!(x.data::<f32>()?, [1.0, 2.0, 3.0, 4.0]);
/// # opweave::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    info: TensorInfo,
    data: Data,
}

#[derive(Clone)]
enum Data {
    Fixed(Storage),
    Strings(Arc<Vec<String>>),
    /// A sequence; an optional, as a sequence of at most one; or a map, as its keys and its values.
    Items(Arc<Vec<Tensor>>),
}

impl Tensor {
    /// Copies elements given in row-major order.
    pub fn new<T: Element>(shape: impl Into<Shape>, data: impl AsRef<[T]>) -> Result<Self> {
        let (info, data) = (TensorInfo::new(T::DATA_TYPE, shape), data.as_ref());
        check_len(&info, data.len())?;
        Self::from_bytes(info, bytemuck::cast_slice(data))
    }

    /// For data that is in memory already: like `Vec`, these constructors do not report a failure to copy it.
    pub(super) fn of<T: Element>(shape: &[usize], data: &[T]) -> Self {
        Self::new(shape, data).unwrap_or_else(|error| panic!("{error}"))
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::of(&[], &[value])
    }

    /// A tensor of rank 1.
    pub fn vector<T: Element>(data: impl AsRef<[T]>) -> Self {
        Self::of(&[data.as_ref().len()], data.as_ref())
    }

    /// A tensor of zero bits or empty strings, an empty sequence or map, or an absent optional. The pages of a large
    /// one take no memory until they are written.
    pub fn zeros(info: TensorInfo) -> Result<Self> {
        let data = match info.dtype() {
            DataType::String => {
                check_len(&info, info.len())?;
                let mut strings = room_for_strings(info.len(), 0)?;
                strings.resize(info.len(), String::new());
                Data::Strings(strings.into())
            }
            DataType::Map if info.rank() == 0 => {
                return Self::map(Self::vector::<i64>([]), Self::vector::<f32>([]));
            }
            DataType::Sequence | DataType::Optional if info.rank() == 0 => Data::Items(Arc::default()),
            _ => Data::Fixed(Storage::zeroed(info.bytes()?)?),
        };
        Ok(Self { info, data })
    }

    /// Copies the bytes of elements in row-major order. For `bool`, any byte but 0 is true.
    pub fn from_bytes(info: TensorInfo, bytes: &[u8]) -> Result<Self> {
        check_bytes(&info, bytes.len())?;
        Self::fixed(info, Storage::copy_of(bytes)?)
    }

    /// As [`from_bytes`](Self::from_bytes), but borrows `range` of the owner's bytes, which need not be aligned.
    pub fn from_owner(
        info: TensorInfo,
        owner: Arc<dyn AsRef<[u8]> + Send + Sync>,
        range: Range<usize>,
    ) -> Result<Self> {
        let len = (*owner).as_ref().len();
        ensure!(
            range.start <= range.end && range.end <= len,
            "bytes {range:?} are not within a buffer of {len}"
        );
        check_bytes(&info, range.len())?;
        Self::fixed(info, Storage::borrowed(owner, range))
    }

    /// A tensor that is written where it lies, in bytes that are aligned for it.
    #[cfg(feature = "python")]
    pub(crate) fn from_writable(info: TensorInfo, owner: Box<dyn super::storage::Writable>) -> Result<Self> {
        check_bytes(&info, (*owner).as_ref().len())?;
        Self::fixed(info, Storage::writable(owner))
    }

    /// A tensor whose elements are read from `range` of a file when they are needed. It must lie within the file.
    pub(crate) fn from_file(info: TensorInfo, file: &Arc<SourceFile>, range: Range<usize>) -> Result<Self> {
        check_bytes(&info, range.len())?;
        Self::fixed(info, Storage::in_file(file, range)?)
    }

    pub(super) fn fixed(info: TensorInfo, mut storage: Storage) -> Result<Self> {
        if info.dtype() == DataType::Bool && storage.bytes()?.iter().fold(0, |bits, byte| bits | byte) > 1 {
            storage.bytes_mut()?.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(Self { info, data: Data::Fixed(storage) })
    }

    /// A tensor of strings given in row-major order.
    pub fn from_strings(shape: impl Into<Shape>, strings: Vec<String>) -> Result<Self> {
        let info = TensorInfo::new(DataType::String, shape);
        check_len(&info, strings.len())?;
        Ok(Self { info, data: Data::Strings(strings.into()) })
    }

    /// A sequence of tensors.
    pub fn sequence(items: Vec<Tensor>) -> Self {
        Self { info: TensorInfo::new(DataType::Sequence, []), data: Data::Items(items.into()) }
    }

    /// A value that may be absent.
    pub fn optional(content: Option<Tensor>) -> Self {
        Self {
            info: TensorInfo::new(DataType::Optional, []),
            data: Data::Items(Vec::from_iter(content).into()),
        }
    }

    /// A map from a vector of integers or strings to a vector of as many values.
    pub fn map(keys: Tensor, values: Tensor) -> Result<Self> {
        let are_keys = keys.dtype().is_int() || keys.dtype() == DataType::String;
        ensure!(are_keys, Type: "the keys of a map are integers or strings, not {}", keys.dtype());
        let are_paired = keys.shape().len() == 1 && keys.shape() == values.shape();
        ensure!(are_paired, Shape: "a map needs two vectors of one length, but has {:?} and {:?}", keys.info, values.info);
        Ok(Self { info: TensorInfo::new(DataType::Map, []), data: Data::Items(vec![keys, values].into()) })
    }

    /// The data type and shape.
    #[inline]
    pub fn info(&self) -> &TensorInfo {
        &self.info
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DataType {
        self.info.dtype()
    }

    /// The dimensions, outermost first.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.info.shape()
    }

    /// The number of elements. A container is one element.
    #[inline]
    pub fn len(&self) -> usize {
        self.info.len()
    }

    /// Whether a dimension is 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.info.is_empty()
    }

    #[inline]
    pub(super) fn storage(&self) -> Option<&Storage> {
        match &self.data {
            Data::Fixed(storage) => Some(storage),
            _ => None,
        }
    }

    /// The elements as stored, which may be misaligned if they are borrowed. Empty for strings and containers.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.try_bytes().unwrap_or_else(|error| fail(error))
    }

    /// As [`bytes`](Self::bytes), for a tensor that may still be in a file.
    #[inline]
    pub(crate) fn try_bytes(&self) -> Result<&[u8]> {
        self.storage().map_or(Ok(&[]), Storage::bytes)
    }

    /// The length of [`bytes`](Self::bytes).
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.storage().map_or(0, Storage::len)
    }

    /// As [`bytes`](Self::bytes), but aligned for the data type. Misaligned bytes are copied once, for all clones.
    ///
    /// # Panics
    ///
    /// If there is no memory for that copy, which [`data`](Self::data) reports as an error.
    #[inline]
    pub(crate) fn aligned_bytes(&self) -> &[u8] {
        self.try_aligned_bytes().unwrap_or_else(|error| fail(error))
    }

    /// As [`aligned_bytes`](Self::aligned_bytes), with an error in place of the panic.
    #[inline]
    pub(crate) fn try_aligned_bytes(&self) -> Result<&[u8]> {
        self.storage().map_or(Ok(&[]), |storage| storage.aligned(self.dtype().alignment()))
    }

    /// The elements' bytes, aligned, for writing. They are copied first if they are shared or borrowed.
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        match &mut self.data {
            Data::Fixed(storage) => storage.bytes_mut(),
            _ => bail!(Type: "{:?} has no fixed size", self.info),
        }
    }

    /// Its memory, for a plan to write its result in.
    pub(crate) fn window(&mut self) -> Result<super::Window<'_>> {
        match &mut self.data {
            Data::Fixed(storage) => storage.window(),
            _ => bail!(Type: "{:?} has no fixed size", self.info),
        }
    }

    /// The elements in row-major order. An error unless they are of type `T`.
    pub fn data<T: Element>(&self) -> Result<&[T]> {
        self.expect(T::DATA_TYPE)?;
        T::from_bytes(self.try_aligned_bytes()?).ok_or_else(invalid_bools)
    }

    /// As [`data`](Self::data), for writing. They are copied first if they are shared or borrowed.
    pub fn data_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        self.expect(T::DATA_TYPE)?;
        T::from_bytes_mut(self.bytes_mut()?).ok_or_else(invalid_bools)
    }

    /// The elements as an `ndarray` view.
    pub fn array<T: Element>(&self) -> Result<ndarray::ArrayViewD<'_, T>> {
        ndarray::ArrayViewD::from_shape(self.shape(), self.data()?)
            .map_err(|fault| error!(Shape: "{:?} is not a valid array: {fault}", self.info))
    }

    /// The elements of a tensor of strings.
    pub fn strings(&self) -> Result<&[String]> {
        match &self.data {
            Data::Strings(strings) => Ok(strings),
            _ => Err(self.is_not(DataType::String)),
        }
    }

    /// The tensors of a sequence.
    pub fn items(&self) -> Result<&[Tensor]> {
        self.items_of(DataType::Sequence)
    }

    /// What an optional holds.
    pub fn content(&self) -> Result<Option<&Tensor>> {
        self.items_of(DataType::Optional).map(<[_]>::first)
    }

    /// The keys of a map, and its values.
    pub fn entries(&self) -> Result<[&Tensor; 2]> {
        self.items_of(DataType::Map).map(|items| [&items[0], &items[1]])
    }

    fn items_of(&self, dtype: DataType) -> Result<&[Tensor]> {
        match &self.data {
            Data::Items(items) if self.dtype() == dtype => Ok(items),
            _ => Err(self.is_not(dtype)),
        }
    }

    #[inline]
    fn expect(&self, dtype: DataType) -> Result<()> {
        if self.dtype() == dtype { Ok(()) } else { Err(self.is_not(dtype)) }
    }

    #[cold]
    fn is_not(&self, dtype: DataType) -> Error {
        error!(Type: "expected a tensor of {}, but it is {:?}", dtype.rust_name(), self.info)
    }

    /// The same elements under another shape, sharing their storage.
    pub fn reshaped(&self, shape: impl Into<Shape>) -> Result<Self> {
        let info = self.info.with_shape(shape);
        check_reshape(self.shape(), info.shape())?;
        match &self.data {
            Data::Fixed(storage) => check_bytes(&info, storage.len())?,
            Data::Strings(_) => {}
            Data::Items(_) => {
                ensure!(info.rank() == 0, Shape: "{} values have no shape to change", self.dtype())
            }
        }
        Ok(Self { info, data: self.data.clone() })
    }

    /// The elements that a layout picks out. They are shared if it is contiguous, and otherwise copied.
    /// A container is returned as it is.
    pub fn view(&self, layout: &Layout) -> Result<Self> {
        let (info, span) = (self.info.with_shape(layout.shape()), layout.span());
        match &self.data {
            Data::Items(_) => Ok(self.clone()),
            _ if span.end > self.len() => bail!(Shape: "{layout:?} reaches beyond {:?}", self.info),
            _ if layout.is_contiguous() && span.len() == self.len() => self.reshaped(layout.shape()),
            Data::Strings(strings) => {
                // First the slots alone, since there may be too many even to count the text.
                room_for_strings(info.len(), 0)?;
                let text =
                    layout.offsets().map(|offset| strings[offset].len()).fold(0, usize::saturating_add);
                let mut picked = room_for_strings(info.len(), text)?;
                picked.extend(layout.offsets().map(|offset| strings[offset].clone()));
                Self::from_strings(layout.shape(), picked)
            }
            Data::Fixed(storage) => {
                let (bytes, size) = (info.bytes()?, self.dtype().size().unwrap_or(1));
                let picked = if layout.is_contiguous() {
                    storage.slice(span.start * size..span.end * size)?
                } else {
                    let mut gathered = Storage::zeroed(bytes)?;
                    copy_strided(gathered.bytes_mut()?, storage.in_memory()?.bytes()?, layout, size);
                    gathered
                };
                Ok(Self { info, data: Data::Fixed(picked) })
            }
        }
    }

    /// Whether [`bytes_mut`](Self::bytes_mut) would succeed without a copy.
    pub(crate) fn is_unique(&self) -> bool {
        self.storage().is_some_and(Storage::is_unique)
    }

    /// Numbers that are zero, in memory that can be [reused](Self::reuse_as) for `more` bytes than they take.
    pub(crate) fn zeros_with_room(info: TensorInfo, more: usize) -> Result<Self> {
        Ok(Self { data: Data::Fixed(Storage::zeroed_with_room(info.bytes()?, more)?), info })
    }

    /// The most bytes that it can be [reused](Self::reuse_as) for. `None` if anything shares its memory.
    pub(crate) fn capacity(&self) -> Option<usize> {
        self.storage()?.capacity()
    }

    /// Its memory as a tensor of another shape, whose contents are whatever was there.
    pub(crate) fn reuse_as(mut self, info: &TensorInfo) -> Option<Self> {
        let Data::Fixed(storage) = &mut self.data else { return None };
        let fits = self.info.dtype() == info.dtype() && storage.resize(info.bytes().ok()?);
        fits.then(|| Self { info: info.clone(), data: self.data })
    }

    /// Hashes a small tensor by its contents, and a large one by its address.
    pub(crate) fn hash_cheaply(&self, state: &mut impl std::hash::Hasher) {
        use std::hash::Hash;
        const SMALL_BYTES: usize = 1024;
        self.info.hash(state);
        if self.info.bytes().is_ok_and(|bytes| bytes <= SMALL_BYTES) {
            self.bytes().hash(state);
        } else {
            self.identity().hash(state);
        }
    }

    /// The address and length of the data, which are the same for clones.
    pub(crate) fn identity(&self) -> (u64, usize) {
        match &self.data {
            Data::Fixed(storage) => (storage.address(), storage.len()),
            Data::Strings(strings) => (Arc::as_ptr(strings).addr() as u64, strings.len()),
            Data::Items(items) => (Arc::as_ptr(items).addr() as u64, items.len()),
        }
    }
}

#[cold]
fn fail(error: Error) -> ! {
    abandon(error.clone());
    panic!("{error}")
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.info == other.info
            && match (&self.data, &other.data) {
                // Comparing a weight with its clone should not read it from disk.
                _ if self.identity() == other.identity() => true,
                (Data::Strings(ours), Data::Strings(theirs)) => ours == theirs,
                (Data::Items(ours), Data::Items(theirs)) => ours == theirs,
                _ if self.is_weight() || other.is_weight() => match (self.in_memory(), other.in_memory()) {
                    (Ok(ours), Ok(theirs)) => ours.bytes() == theirs.bytes(),
                    _ => false,
                },
                _ => self.bytes() == other.bytes(),
            }
    }
}

impl Eq for Tensor {}

fn check_len(info: &TensorInfo, given: usize) -> Result<()> {
    ensure!(addressable(info.shape(), 1), Limit: "{info:?} is too large to address");
    ensure!(info.len() == given, Shape: "{info:?} has {} elements, but {given} were given", info.len());
    Ok(())
}

fn check_bytes(info: &TensorInfo, given: usize) -> Result<()> {
    let needed = info.bytes()?;
    ensure!(needed == given, Shape: "{info:?} takes {needed} bytes, but {given} were given");
    Ok(())
}

fn invalid_bools() -> Error {
    error!("a tensor of bool holds a byte that is neither 0 nor 1")
}
