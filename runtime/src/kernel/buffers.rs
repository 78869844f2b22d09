//! Untyped views of a node's operands, from which the typed arguments are made.

use crate::tensor::{DataType, Element, Layout, Tensor};
use crate::{Result, error};

/// Stands for any data type: `In<Any>` is bytes, and `Value<Any>` is checked when its node is added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Any {}

mod sealed {
    pub trait Sealed {}
    impl<T: super::Element> Sealed for T {}
    impl Sealed for super::Any {}
}

/// What a tensor argument can hold: an [`Element`] type, or [`Any`]. It cannot be implemented outside opweave.
pub trait Stored: sealed::Sealed + 'static {
    /// The items of the argument's slice: the element itself, or a byte for [`Any`].
    type Unit: Element;
    /// The data type, unless erased.
    const KNOWN_TYPE: Option<DataType>;
}

impl<T: Element> Stored for T {
    type Unit = T;
    const KNOWN_TYPE: Option<DataType> = Some(T::DATA_TYPE);
}

impl Stored for Any {
    type Unit = u8;
    const KNOWN_TYPE: Option<DataType> = None;
}

/// An input's memory.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub(crate) dtype: DataType,
    /// Indexes `bytes`. A contiguous layout covers `bytes` exactly.
    pub(crate) layout: &'a Layout,
    /// May be misaligned, if borrowed.
    pub(crate) bytes: &'a [u8],
    /// The host tensor that `bytes` is part of, and where in it they start.
    pub(crate) owner: Option<(&'a Tensor, usize)>,
}

impl<'a> Source<'a> {
    pub(crate) fn of(tensor: &'a Tensor, layout: &'a Layout) -> Self {
        Self { dtype: tensor.dtype(), layout, bytes: tensor.bytes(), owner: Some((tensor, 0)) }
    }

    /// The bytes, aligned for their type. A misaligned weight is copied here, on first need, so
    /// that one which is only packed or gathered from is never copied.
    #[inline]
    pub(crate) fn aligned(&self) -> &'a [u8] {
        match self.owner {
            Some((tensor, start)) => &tensor.aligned_bytes()[start..start + self.bytes.len()],
            None => self.bytes,
        }
    }

    #[inline]
    pub(crate) fn units<T: Stored>(&self) -> Result<&'a [T::Unit]> {
        check_type::<T>(self.dtype)?;
        let bytes = if T::KNOWN_TYPE.is_some() { self.aligned() } else { self.bytes };
        T::Unit::from_bytes(bytes).ok_or_else(|| unreadable(self.dtype))
    }
}

/// An output's memory.
#[doc(hidden)]
pub struct Sink<'a> {
    pub(crate) dtype: DataType,
    /// For a deferred output, the upper bound, if there is one.
    pub(crate) shape: Option<&'a [usize]>,
    pub(crate) target: Target<'a>,
}

pub(crate) enum Target<'a> {
    Planned(&'a mut [u8]),
    /// The kernel decides the shape, and leaves the tensor here.
    Deferred(&'a mut Option<Tensor>),
}

impl<'a> Sink<'a> {
    #[inline]
    pub(crate) fn planned(dtype: DataType, shape: &'a [usize], bytes: &'a mut [u8]) -> Self {
        Self { dtype, shape: Some(shape), target: Target::Planned(bytes) }
    }

    #[inline]
    pub(crate) fn into_units<T: Stored>(self) -> Result<(&'a mut [T::Unit], &'a [usize])> {
        check_type::<T>(self.dtype)?;
        let (Target::Planned(bytes), Some(shape)) = (self.target, self.shape) else {
            return Err(error!(Internal: "an output declared as dynamic was taken as a planned one"));
        };
        Ok((writable(bytes).ok_or_else(|| unreadable(self.dtype))?, shape))
    }
}

/// How many runs a shape has along its last axis, and their length.
#[inline]
pub(super) fn as_rows(shape: &[usize]) -> [usize; 2] {
    let Some((&len, leading)) = shape.split_last() else { return [1, 1] };
    [leading.iter().fold(1, |count, &axis| axis.saturating_mul(count)), len]
}

/// Types memory that another tensor may have used: its bytes need not be valid `bool`s.
#[inline]
pub(crate) fn writable<T: Element>(bytes: &mut [u8]) -> Option<&mut [T]> {
    if T::DATA_TYPE == DataType::Bool {
        bytes.iter_mut().for_each(|byte| *byte &= 1);
    }
    T::from_bytes_mut(bytes)
}

#[inline]
pub(crate) fn check_type<T: Stored>(held: DataType) -> Result<()> {
    match T::KNOWN_TYPE {
        Some(wanted) if wanted != held => Err(wrong_type(held, wanted)),
        _ => Ok(()),
    }
}

#[cold]
fn wrong_type(held: DataType, wanted: DataType) -> crate::Error {
    error!(Type: "a tensor of {} was taken as {}", held.rust_name(), wanted.rust_name())
}

#[cold]
pub(crate) fn unreadable(dtype: DataType) -> crate::Error {
    error!(Type: "a tensor holds bytes that are not valid {} values", dtype.rust_name())
}
