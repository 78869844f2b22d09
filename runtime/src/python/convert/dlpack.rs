//! Memory that another library and a tensor share, through DLPack.
//!
//! That standard is what this rests on: a capsule describes memory that stays where it is until its deleter is called,
//! which may be from any thread. As with NumPy, nothing stops another thread from writing to it meanwhile.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;

use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use smallvec::SmallVec;

use super::dtypes::TypeLike;
use super::enums::Member;
use crate::tensor::{DataType, Layout, Tensor, TensorInfo};
use crate::{Result, ensure, error};

const CPU: i32 = 1;
const READ_ONLY: u64 = 1;

/// Each type that DLPack has too, with the code of its kind there. An element has as many bits as it takes.
const KINDS: &[(DataType, u8)] = &[
    (DataType::F32, 2),
    (DataType::BF16, 4),
    (DataType::I64, 0),
    (DataType::F16, 2),
    (DataType::F64, 2),
    (DataType::Bool, 6),
    (DataType::I8, 0),
    (DataType::I16, 0),
    (DataType::I32, 0),
    (DataType::U8, 1),
    (DataType::U16, 1),
    (DataType::U32, 1),
    (DataType::U64, 1),
    (DataType::Complex64, 5),
    (DataType::Complex128, 5),
    (DataType::F8E4M3Fn, 10),
    (DataType::F8E4M3Fnuz, 11),
    (DataType::F8E5M2, 12),
    (DataType::F8E5M2Fnuz, 13),
    (DataType::F8E8M0, 14),
];

#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
struct ElementType {
    kind: u8,
    bits: u8,
    lanes: u16,
}

impl ElementType {
    fn of(dtype: DataType) -> Result<Self> {
        let found = KINDS.iter().find(|(own, _)| *own == dtype).zip(dtype.size());
        let (&(_, kind), size) = found.ok_or_else(|| error!(Type: "DLPack has no type for {dtype}"))?;
        Ok(Self { kind, bits: 8 * size as u8, lanes: 1 })
    }

    fn dtype(self) -> Result<DataType> {
        let is_same = |&&(dtype, kind): &&(DataType, u8)| {
            kind == self.kind && Self::of(dtype).is_ok_and(|own| own == self)
        };
        let Self { kind, bits, lanes } = self;
        let found = KINDS.iter().find(is_same).map(|&(dtype, _)| dtype);
        found.ok_or_else(
            || error!(Type: "a tensor cannot hold DLPack's type {kind}, with {lanes} of {bits} bits"),
        )
    }
}

/// `DLTensor`.
#[repr(C)]
struct Description {
    data: *mut u8,
    device: [i32; 2],
    rank: i32,
    element: ElementType,
    shape: *const i64,
    /// Null if it is row-major.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Managed {
    description: Description,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    description: Description,
}

const NAME: &CStr = c"dltensor";
const VERSIONED_NAME: &CStr = c"dltensor_versioned";

/// What a capsule holds.
#[derive(Clone, Copy)]
enum Contents {
    Plain(NonNull<Managed>),
    Versioned(NonNull<Versioned>),
}

impl Contents {
    fn of(capsule: &Bound<'_, PyAny>) -> PyResult<Self> {
        // SAFETY: we hold the GIL. Both calls take any object, and the second cannot fail after the first.
        let named = |name: &CStr| unsafe {
            let is_valid = ffi::PyCapsule_IsValid(capsule.as_ptr(), name.as_ptr()) != 0;
            is_valid
                .then(|| NonNull::new(ffi::PyCapsule_GetPointer(capsule.as_ptr(), name.as_ptr())))
                .flatten()
        };
        if let Some(plain) = named(NAME) {
            return Ok(Self::Plain(plain.cast()));
        }
        let versioned = named(VERSIONED_NAME)
            .ok_or_else(|| error!(Type: "expected a DLPack capsule that has not been used"))?;
        // SAFETY: every version starts with its number.
        match unsafe { versioned.cast::<u32>().read() } {
            1 => Ok(Self::Versioned(versioned.cast())),
            major => {
                Err(error!(Unsupported: "the tensor comes through DLPack {major}, and only 1 is known")
                    .into())
            }
        }
    }

    /// # Safety
    /// Its deleter must not have been called.
    unsafe fn description(self) -> *mut Description {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Plain(plain) => &raw mut (*plain.as_ptr()).description,
                Self::Versioned(versioned) => &raw mut (*versioned.as_ptr()).description,
            }
        }
    }
}

/// Contents that have been taken from their capsule, and so are ours to delete.
struct Taken(Contents);

impl Drop for Taken {
    fn drop(&mut self) {
        // SAFETY: this is the one call of the deleter, with its own structure.
        unsafe {
            match self.0 {
                Contents::Plain(plain) => plain.as_ref().deleter.map(|delete| delete(plain.as_ptr())),
                Contents::Versioned(own) => own.as_ref().deleter.map(|delete| delete(own.as_ptr())),
            };
        }
    }
}

/// The bytes from a tensor's first element in memory to its last.
struct Span {
    bytes: NonNull<[u8]>,
    _taken: Taken,
}

// SAFETY: the bytes are plain memory, and the deleter can be called from any thread.
unsafe impl Send for Span {}
// SAFETY: a shared one only reads.
unsafe impl Sync for Span {}

impl AsRef<[u8]> for Span {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the producer keeps them until `_taken` is dropped.
        unsafe { self.bytes.as_ref() }
    }
}

/// A span that no other of ours overlaps.
struct Exclusive(Span);

impl AsRef<[u8]> for Exclusive {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

impl AsMut<[u8]> for Exclusive {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: `Foreign::lend_all` has checked that they can be written, and that no other tensor of the call has them.
        unsafe { self.0.bytes.as_mut() }
    }
}

/// Another library's tensor.
pub(in crate::python) struct Foreign {
    pub dtype: DataType,
    /// Within its span.
    pub layout: Layout,
    span: Span,
    is_writable: bool,
}

impl Foreign {
    /// The tensor of an object that has `__dlpack__`.
    pub(in crate::python) fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = object.py();
        let capsule =
            match object.call_method("__dlpack__", (), Some(&[("max_version", (1, 0))].into_py_dict(py)?)) {
                // This is how a producer from before that version answers.
                Err(error) if error.is_instance_of::<PyTypeError>(py) => object.call_method0("__dlpack__"),
                capsule => capsule,
            };
        Self::take(&capsule?)
    }

    /// Uses up a capsule.
    pub(in crate::python) fn take(capsule: &Bound<'_, PyAny>) -> PyResult<Self> {
        let contents = Contents::of(capsule)?;
        // SAFETY: the capsule is valid, and with this name no longer deletes its contents. Those describe the memory.
        unsafe {
            let (used, flags) = match contents {
                Contents::Plain(_) => (c"used_dltensor", 0),
                Contents::Versioned(versioned) => (c"used_dltensor_versioned", versioned.as_ref().flags),
            };
            ffi::PyCapsule_SetName(capsule.as_ptr(), used.as_ptr());
            Ok(Self::new(Taken(contents), flags & READ_ONLY == 0)?)
        }
    }

    /// # Safety
    /// The contents must be as DLPack requires.
    unsafe fn new(taken: Taken, is_writable: bool) -> Result<Self> {
        // SAFETY: the caller's promise.
        let &Description { data, device: [device, number], rank, element, shape, strides, byte_offset } =
            unsafe { &*taken.0.description() };
        if device != CPU {
            let error = error!(Unsupported: "the tensor is on {}:{number}, and opweave runs on the CPU", device_name(device));
            return Err(error.with_help("copy it there first, as `tensor.cpu()` does"));
        }
        let (dtype, size) = (element.dtype()?, usize::from(element.bits / 8));
        let list = |start: *const i64| match usize::try_from(rank) {
            // SAFETY: a list that is there has a number for each axis.
            Ok(rank @ 1..) if !start.is_null() => unsafe { slice::from_raw_parts(start, rank) },
            _ => &[],
        };
        let shape: SmallVec<[_; 6]> =
            list(shape).iter().filter_map(|&len| usize::try_from(len).ok()).collect();
        ensure!(i32::try_from(shape.len()) == Ok(rank), Shape: "the tensor has no valid shape");
        let mut strides: SmallVec<[_; 6]> = list(strides).iter().map(|&stride| stride as isize).collect();
        if strides.is_empty() || shape.contains(&0) {
            TensorInfo::new(dtype, &shape[..]).bytes()?;
            strides = Layout::contiguous(&shape).strides().into();
        }
        // With negative strides, the first element is not the first in memory.
        let back = |(&len, &stride): (&usize, &isize)| {
            len.saturating_sub(1).saturating_mul(stride.min(0).unsigned_abs())
        };
        let offset = shape.iter().zip(&strides).map(back).fold(0, usize::saturating_add);
        let layout = Layout::strided(&shape, &strides, offset, isize::MAX as usize / size)?;
        let start = NonNull::new(data.wrapping_add(byte_offset as usize).wrapping_sub(offset * size));
        let bytes = match (layout.is_empty(), start) {
            (true, _) => NonNull::slice_from_raw_parts(NonNull::<u128>::dangling().cast(), 0),
            (false, Some(start)) if !data.is_null() => {
                NonNull::slice_from_raw_parts(start, layout.span().end * size)
            }
            _ => return Err(error!("the tensor has no memory")),
        };
        Ok(Self { dtype, layout, span: Span { bytes, _taken: taken }, is_writable })
    }

    fn addresses(&self) -> Range<usize> {
        let start = self.span.bytes.addr().get();
        start..start + self.span.bytes.len()
    }

    /// Its span: in its own shape if it is row-major, and otherwise as a vector.
    pub(in crate::python) fn span_info(&self) -> TensorInfo {
        match self.layout.is_contiguous() {
            true => TensorInfo::new(self.dtype, self.layout.shape()),
            false => TensorInfo::new(self.dtype, [self.layout.span().end]),
        }
    }

    /// A tensor that borrows its span.
    pub(in crate::python) fn lend(self) -> Result<Tensor> {
        let len = self.span.bytes.len();
        Tensor::from_owner(self.span_info(), Arc::new(self.span), 0..len)
    }

    /// Its elements, which are copied unless they are row-major.
    pub(in crate::python) fn into_tensor(self) -> Result<Tensor> {
        let layout = self.layout.clone();
        self.lend()?.view(&layout)
    }

    /// Lends the tensors of one call, of which those that are `written` can be changed where they lie. It is `None`
    /// if one of those is not row-major and aligned, or shares memory with another.
    pub(in crate::python) fn lend_all(
        all: SmallVec<[Self; 4]>,
        written: &[usize],
    ) -> Result<Option<SmallVec<[Tensor; 4]>>> {
        for &index in written {
            let (own, range) = (&all[index], all[index].addresses());
            let overlaps = |(other, theirs): (usize, Range<usize>)| {
                other != index && theirs.start < range.end && range.start < theirs.end
            };
            let is_plain = own.layout.is_contiguous() && range.start.is_multiple_of(own.dtype.alignment());
            if !is_plain || !own.is_writable || all.iter().map(Self::addresses).enumerate().any(overlaps) {
                return Ok(None);
            }
        }
        let lend = |(index, own): (usize, Self)| match written.contains(&index) {
            true => Tensor::from_writable(own.span_info(), Box::new(Exclusive(own.span))),
            false => own.lend(),
        };
        all.into_iter().enumerate().map(lend).collect::<Result<_>>().map(Some)
    }
}

fn device_name(device: i32) -> String {
    match device {
        2 | 3 | 13 => "cuda".to_owned(),
        8 => "mps".to_owned(),
        10 | 11 => "rocm".to_owned(),
        14 => "xpu".to_owned(),
        _ => format!("DLPack's device {device}"),
    }
}

/// A tensor that another library has been given. The structure comes first, so both have one address.
#[repr(C)]
struct Given {
    managed: Managed,
    /// The shape, and then the strides.
    axes: Vec<i64>,
    tensor: Tensor,
    recycle: fn(Tensor),
}

/// A capsule that takes over a tensor's memory, which is copied first if anything shares it. `recycle` gets the
/// tensor back, on any thread.
pub(in crate::python) fn give(
    py: Python<'_>,
    mut tensor: Tensor,
    recycle: fn(Tensor),
) -> PyResult<Bound<'_, PyAny>> {
    unsafe extern "C" fn delete(managed: *mut Managed) {
        // SAFETY: it starts the box below, and is deleted once.
        let Given { tensor, recycle, .. } = *unsafe { Box::from_raw(managed.cast::<Given>()) };
        recycle(tensor);
    }
    unsafe extern "C" fn delete_if_unused(capsule: *mut ffi::PyObject) {
        // SAFETY: a consumer renames the capsule, so with this name its contents are still its own.
        unsafe {
            if ffi::PyCapsule_IsValid(capsule, NAME.as_ptr()) != 0 {
                delete(ffi::PyCapsule_GetPointer(capsule, NAME.as_ptr()).cast());
            }
        }
    }
    let (element, rank) = (ElementType::of(tensor.dtype())?, tensor.shape().len());
    let layout = Layout::contiguous(tensor.shape());
    let strides = layout.strides().iter().map(|&stride| stride as i64);
    let axes: Vec<_> = tensor.shape().iter().map(|&len| len as i64).chain(strides).collect();
    let description = Description {
        data: tensor.bytes_mut()?.as_mut_ptr(),
        device: [CPU, 0],
        rank: i32::try_from(rank)?,
        element,
        shape: axes.as_ptr(),
        strides: axes[rank..].as_ptr(),
        byte_offset: 0,
    };
    let managed = Managed { description, context: ptr::null_mut(), deleter: Some(delete) };
    let given = Box::into_raw(Box::new(Given { managed, axes, tensor, recycle }));
    // SAFETY: nothing else has the tensor's bytes, which stay in place with the axes until the box is deleted.
    unsafe {
        let capsule = ffi::PyCapsule_New(given.cast(), NAME.as_ptr(), Some(delete_if_unused));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete(given.cast()))
    }
}

/// Returns the type of a capsule's elements, and gives them another of the same size, or else that of unsigned
/// integers. NumPy can then carry the types that it does not know.
#[pyfunction]
#[pyo3(signature = (capsule, dtype = None))]
pub(super) fn _retype_capsule(
    capsule: &Bound<'_, PyAny>,
    dtype: Option<TypeLike>,
) -> PyResult<Member<DataType>> {
    let (contents, wanted) =
        (Contents::of(capsule)?, dtype.map(|dtype| ElementType::of(dtype.0)).transpose()?);
    // SAFETY: the capsule is valid and we hold the GIL, so its contents are there and nobody else is using them.
    let element = unsafe { &mut (*contents.description()).element };
    let old = element.dtype()?;
    let unknown_to_numpy = element.kind == 4 || element.kind > 6;
    let new =
        wanted.unwrap_or(ElementType { kind: if unknown_to_numpy { 1 } else { element.kind }, ..*element });
    if new.bits != element.bits {
        return Err(error!(Type: "elements of {old} cannot be taken for a type of another size").into());
    }
    *element = new;
    Ok(Member(old))
}
