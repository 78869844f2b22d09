//! Memory that NumPy and a tensor share.
//!
//! A reference to an array does not keep its memory in place: `resize` and `__setstate__` free that of an array
//! which owns it, and a `bytearray` or an `mmap` behind a view can be resized or closed. So we follow the array's
//! bases to the owner, and [`Pin`] that. The memory of an owner that we do not know is copied, never borrowed.
//!
//! No lock stops another thread from writing to borrowed memory. Every bit pattern is valid in the types that are
//! borrowed, so that changes results and nothing else.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::{ptr, slice};

use numpy::npyffi::{
    _PyArray_GET_ITEM_DATA, NPY_ARRAY_OWNDATA, NPY_ARRAY_WRITEABLE, NpyTypes, PyArrayObject_fields,
    get_type_object, npy_intp,
};
use numpy::{PY_ARRAY_API, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;
use smallvec::SmallVec;

use super::caches;
use super::dtypes::to_numpy;
use crate::error;
use crate::tensor::{DataType, Layout, Tensor, TensorInfo};

type Array<'py> = Bound<'py, PyUntypedArray>;

/// Up to this size, copying an array costs less than borrowing it.
const SMALL_BYTES: usize = 2048;
/// From this size the allocator hands out fresh pages, so an output is worth keeping for the next run.
const LARGE_BYTES: usize = 128 << 10;

/// Whether a tensor may share an array's memory.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::python) enum Sharing {
    Never,
    /// Where that is safe, and saves time.
    IfCheaper,
    /// An error where it is not safe.
    Always,
}

fn fields(array: &Array<'_>) -> *mut PyArrayObject_fields {
    // SAFETY: it is an array.
    unsafe { _PyArray_GET_ITEM_DATA(array.as_array_ptr()) }
}

pub(super) fn data(array: &Array<'_>) -> *const u8 {
    // SAFETY: the array is alive, and we hold the GIL.
    unsafe { (*fields(array)).data.cast() }
}

fn base<'py>(array: &Array<'py>) -> Option<Bound<'py, PyAny>> {
    // SAFETY: the array is alive, we hold the GIL, and a base is null or an object that the array holds.
    unsafe { Bound::from_borrowed_ptr_or_opt(array.py(), (*fields(array)).base) }
}

fn owns_data(array: &Array<'_>) -> bool {
    // SAFETY: the array is alive, and we hold the GIL.
    unsafe { (*fields(array)).flags & NPY_ARRAY_OWNDATA != 0 }
}

/// The addresses of an array whose elements have no gaps between them.
fn span(array: &Array<'_>) -> Range<usize> {
    data(array).addr()..data(array).addr() + array.len() * array.dtype().itemsize()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How many pins each array has, by its own address and that of its data. It is locked only under the GIL.
static PINNED: Mutex<BTreeMap<(usize, usize), usize>> = Mutex::new(BTreeMap::new());

/// Keeps memory where it is. As a Python object it is dropped under the GIL, whichever thread lets go of it.
#[pyclass(frozen)]
struct Pin {
    span: Range<usize>,
    owner: Owner,
}

enum Owner {
    /// An array that does not own its data until its last pin is gone, so that NumPy will not free it.
    Array(Py<PyUntypedArray>),
    /// An exporter keeps a buffer in place until it is released.
    Exported {
        _buffer: PyUntypedBuffer,
    },
    Ours {
        _memory: Py<Memory>,
    },
}

impl Pin {
    /// Pins the memory behind an array, if we know how.
    fn behind(array: &Array<'_>) -> PyResult<Option<Self>> {
        let mut owner = array.clone().into_any();
        loop {
            owner = if let Ok(array) = owner.cast::<PyUntypedArray>() {
                match base(array) {
                    Some(base) => base,
                    None => return Ok(Self::of_array(array)),
                }
            } else if owner.is_instance_of::<PyMemoryView>() {
                owner.getattr("obj")?
            } else if let Ok(memory) = owner.cast::<Memory>() {
                let (span, _memory) = (memory.get().span.clone(), memory.clone().unbind());
                return Ok(Some(Self { span, owner: Owner::Ours { _memory } }));
            } else {
                return Self::of_exporter(&owner);
            }
        }
    }

    fn of_array(array: &Array<'_>) -> Option<Self> {
        let (span, mut pinned) = (span(array), lock(&PINNED));
        let key = (array.as_ptr().addr(), span.start);
        (owns_data(array) || pinned.contains_key(&key)).then(|| {
            *pinned.entry(key).or_default() += 1;
            // SAFETY: as `PyArray_CLEARFLAGS`, under the GIL. At worst, an array that lacks the flag leaks its data.
            unsafe { (*fields(array)).flags &= !NPY_ARRAY_OWNDATA };
            Self { span, owner: Owner::Array(array.clone().unbind()) }
        })
    }

    fn of_exporter(owner: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        match PyUntypedBuffer::get(owner) {
            Ok(buffer) if buffer.is_c_contiguous() => {
                let start = buffer.buf_ptr().addr();
                let span = start..start + buffer.len_bytes();
                Ok(Some(Self { span, owner: Owner::Exported { _buffer: buffer } }))
            }
            // It has been closed.
            Err(error) if error.is_instance_of::<PyValueError>(owner.py()) => Err(error),
            _ => Ok(None),
        }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let Owner::Array(array) = &self.owner else { return };
        Python::attach(|py| {
            let (array, mut pinned) = (array.bind(py), lock(&PINNED));
            let key = (array.as_ptr().addr(), self.span.start);
            match pinned.remove(&key) {
                Some(count @ 2..) => _ = pinned.insert(key, count - 1),
                // SAFETY: as `PyArray_ENABLEFLAGS`, under the GIL. The array still has the data that it owned.
                _ if data(array).addr() == self.span.start => unsafe {
                    (*fields(array)).flags |= NPY_ARRAY_OWNDATA
                },
                _ => {}
            }
        });
    }
}

/// Bytes within pinned memory.
struct Loan {
    bytes: *const [u8],
    _pin: Py<Pin>,
}

// SAFETY: the bytes are only read, and the pin can be released from any thread.
unsafe impl Send for Loan {}
// SAFETY: as for `Send`.
unsafe impl Sync for Loan {}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `read` checked that the bytes lie within the pin's span.
        unsafe { &*self.bytes }
    }
}

/// The elements of an array of a type of fixed size, if it is row-major and still has this dtype.
pub(super) fn read(
    array: &Array<'_>,
    (descr, dtype): (&Bound<'_, PyArrayDescr>, DataType),
    sharing: Sharing,
) -> PyResult<Option<Tensor>> {
    let would_share = match sharing {
        // A write could leave a byte that is not a value of these types.
        _ if matches!(dtype, DataType::Bool | DataType::I4 | DataType::I2) => false,
        Sharing::Never => false,
        Sharing::IfCheaper => span(array).len() > SMALL_BYTES,
        Sharing::Always => true,
    };
    let pin = if would_share || !owns_data(array) { Pin::behind(array)? } else { None };
    let pin = pin.map(|pin| Py::new(array.py(), pin)).transpose()?;

    // No Python code runs from here on, so the array stays as it is seen.
    if !array.dtype().is(descr) || !array.is_c_contiguous() {
        return Ok(None);
    }
    let (info, span) = (TensorInfo::new(dtype, array.shape()), span(array));
    if span.is_empty() {
        return Ok(Some(Tensor::zeros(info)?));
    }
    if pin.as_ref().is_some_and(|pin| span.start < pin.get().span.start || pin.get().span.end < span.end) {
        return Err(error!("the array is a view of memory that has been freed").into());
    }
    let tensor = match pin.filter(|_| would_share && span.start.is_multiple_of(dtype.alignment())) {
        Some(_pin) => {
            let loan = Loan { bytes: ptr::slice_from_raw_parts(data(array), span.len()), _pin };
            Tensor::from_owner(info, Arc::new(loan), 0..span.len())
        }
        None if sharing == Sharing::Always => return Ok(None),
        // SAFETY: a row-major array has this many bytes at its data, and we hold the GIL until they are copied.
        None => Tensor::from_bytes(info, unsafe { slice::from_raw_parts(data(array), span.len()) }),
    };
    Ok(Some(tensor?))
}

/// A session's large outputs that Python has let go of. It is locked only under the GIL.
pub(in crate::python) struct Spares {
    tensors: Mutex<Vec<Tensor>>,
    most: usize,
}

impl Spares {
    pub(in crate::python) fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { tensors: Mutex::default(), most })
    }

    pub(in crate::python) fn take(&self) -> Vec<Tensor> {
        std::mem::take(&mut lock(&self.tensors))
    }
}

/// The base of an array whose memory is a tensor's.
#[pyclass(frozen)]
struct Memory {
    tensor: Option<Tensor>,
    span: Range<usize>,
    spares: Weak<Spares>,
    /// Set if it may be fed back as a cache.
    entry: Option<caches::Entry>,
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.entry = None;
        if let Some(spares) = self.spares.upgrade() {
            let mut tensors = lock(&spares.tensors);
            if tensors.len() < spares.most {
                tensors.extend(self.tensor.take());
            }
        }
    }
}

/// An array that takes over a tensor's memory, which is copied first if anything shares it.
pub(super) fn give<'py>(
    py: Python<'py>,
    mut tensor: Tensor,
    spares: Option<&Arc<Spares>>,
) -> PyResult<Bound<'py, PyAny>> {
    let bytes = ptr::from_mut(tensor.bytes_mut()?);
    let entry =
        (spares.is_some() && tensor.shape().len() > 1).then(|| caches::Entry::new(bytes.addr(), None));
    // Python may leave bytes that are not `bool`s.
    let spares = spares.filter(|_| bytes.len() >= LARGE_BYTES && tensor.dtype() != DataType::Bool);
    // SAFETY: nothing else has these bytes, and they are not touched again until the array is gone.
    unsafe {
        wrap(
            py,
            tensor,
            (bytes, None),
            NPY_ARRAY_WRITEABLE,
            spares.map_or_else(Weak::new, Arc::downgrade),
            entry,
        )
    }
}

/// A read-only array that shares a tensor's memory.
pub(super) fn lend(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let bytes = ptr::from_ref(tensor.try_bytes()?).cast_mut();
    // SAFETY: a shared tensor is copied before it is written, and NumPy refuses to make writable an array whose
    // base exports no buffer.
    unsafe { wrap(py, tensor, (bytes, None), 0, Weak::new(), None) }
}

/// As [`lend`], but a cache that has grown is shown where it lies, and is known again when it is fed back.
pub(in crate::python) fn lend_cache(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let Some((_, bytes, layout)) = tensor.as_grown() else { return lend(py, tensor) };
    let bytes = ptr::from_ref(bytes).cast_mut();
    let entry = caches::Entry::new(bytes.addr(), Some(tensor.clone()));
    // SAFETY: as for `lend`. A prefix of a log never changes, and the layout is that of its elements.
    unsafe { wrap(py, tensor, (bytes, Some(layout)), 0, Weak::new(), Some(entry)) }
}

/// # Safety
/// `bytes` must be the tensor's, and stay valid for the access that `flags` allows for as long as it lives. The
/// layout, unless it is row-major, must lie within them.
unsafe fn wrap(
    py: Python<'_>,
    tensor: Tensor,
    (bytes, layout): (*mut [u8], Option<Layout>),
    flags: i32,
    spares: Weak<Spares>,
    entry: Option<caches::Entry>,
) -> PyResult<Bound<'_, PyAny>> {
    let descr = to_numpy(py, tensor.dtype())?.clone();
    if Some(descr.itemsize()) != tensor.dtype().size() {
        return Err(error!(Type: "{descr} cannot hold {}", tensor.dtype()).into());
    }
    // A tensor's dimensions are at most `isize::MAX`.
    let mut shape: SmallVec<[npy_intp; 8]> = tensor.shape().iter().map(|&len| len as npy_intp).collect();
    let rank = i32::try_from(shape.len())?;
    let in_bytes = |layout: Layout| {
        layout.strides().iter().map(|stride| stride * descr.itemsize() as npy_intp).collect()
    };
    let mut strides: Option<SmallVec<[npy_intp; 8]>> = layout.map(in_bytes);
    let memory =
        Memory { tensor: Some(tensor), span: bytes.addr()..bytes.addr() + bytes.len(), spares, entry };
    let memory = Bound::new(py, memory)?;
    // SAFETY: the shape and dtype describe `bytes`, which the base keeps alive. Both calls steal a reference.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            get_type_object(py, NpyTypes::PyArray_Type),
            descr.into_dtype_ptr(),
            rank,
            shape.as_mut_ptr(),
            strides.as_mut().map_or(ptr::null_mut(), |strides| strides.as_mut_ptr()),
            bytes.cast(),
            flags,
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), memory.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}
