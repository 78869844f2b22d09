//! The types of a kernel's input parameters.

use std::marker::PhantomData;
use std::ops::Deref;

use ndarray::ArrayViewD;

use super::buffers::{Any, Source, Stored, as_rows, check_type};
use crate::tensor::{DataType, Element, Layout, Tensor};
use crate::{Result, error};

/// A type that an input parameter can have. It cannot be implemented outside opweave.
pub trait Input<'a>: Sized {
    #[doc(hidden)]
    fn from_source(source: Source<'a>) -> Result<Self>;
}

/// An input. It derefs to its elements in row-major order; `In<Any>` gives [`bytes`](In::bytes).
pub struct In<'a, T: Stored> {
    units: &'a [T::Unit],
    source: Source<'a>,
}

impl<'a, T: Stored> In<'a, T> {
    /// The dimensions.
    pub fn shape(&self) -> &'a [usize] {
        self.source.layout.shape()
    }

    /// The data type.
    pub fn dtype(&self) -> DataType {
        self.source.dtype
    }

    /// The elements of an integer or `bool` tensor, widened.
    pub fn to_i64s(&self) -> Result<Vec<i64>> {
        self.to_tensor()?.to_i64s()
    }

    /// A copy on the host.
    pub fn to_tensor(&self) -> Result<Tensor> {
        Tensor::from_bytes(crate::tensor::TensorInfo::new(self.dtype(), self.shape()), self.source.bytes)
    }
}

impl<'a, T: Element> In<'a, T> {
    /// The elements, borrowed for as long as the input lives.
    pub fn as_slice(&self) -> &'a [T] {
        self.units
    }

    /// The runs along the last axis, which may be empty. A scalar is one row.
    #[inline]
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &'a [T]> + Clone + use<'a, T> {
        let (units, [count, len]) = (self.units, as_rows(self.shape()));
        (0..count).map(move |row| &units[row * len..][..len])
    }

    /// An `ndarray` view.
    pub fn array(&self) -> ArrayViewD<'a, T> {
        ArrayViewD::from_shape(self.shape(), self.units).expect("an input's length matches its shape")
    }
}

impl<'a> In<'a, Any> {
    /// The elements as bytes, at any alignment.
    pub fn bytes(&self) -> &'a [u8] {
        self.units
    }

    pub(crate) fn aligned_bytes(&self) -> &'a [u8] {
        self.source.aligned()
    }

    /// The bytes in one element.
    pub fn element_size(&self) -> usize {
        self.dtype().size().unwrap_or(0)
    }

    /// The same input with its type restored; an error if it has another.
    pub fn typed<T: Element>(&self) -> Result<In<'a, T>> {
        In::from_source(self.source)
    }
}

impl<T: Element> Deref for In<'_, T> {
    type Target = [T];
    #[inline(always)]
    fn deref(&self) -> &[T] {
        self.units
    }
}

impl<'a, T: Stored> Input<'a> for In<'a, T> {
    #[inline]
    fn from_source(source: Source<'a>) -> Result<Self> {
        Ok(Self { units: source.units::<T>()?, source })
    }
}

/// An input whose values shape inference may read, such as the shape given to `Reshape`.
///
/// A plan is made for each set of values. It derefs to an [`In`].
pub struct Known<'a, T: Stored>(In<'a, T>);

impl<'a, T: Stored> Deref for Known<'a, T> {
    type Target = In<'a, T>;
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'a, T: Stored> Input<'a> for Known<'a, T> {
    fn from_source(source: Source<'a>) -> Result<Self> {
        In::from_source(source).map(Self)
    }
}

/// An input in any layout: a transposed, sliced or broadcast tensor arrives with no copy.
pub struct Strided<'a, T: Stored>(Source<'a>, PhantomData<&'a [T::Unit]>);

impl<'a, T: Stored> Strided<'a, T> {
    /// The dimensions.
    pub fn shape(&self) -> &'a [usize] {
        self.0.layout.shape()
    }

    /// The data type.
    pub fn dtype(&self) -> DataType {
        self.0.dtype
    }

    /// Where each element is in [`storage`](Self::storage).
    pub fn layout(&self) -> &'a Layout {
        self.0.layout
    }

    /// The storage as bytes. Those of a borrowed tensor may be misaligned; reading them
    /// here, as a `prepare` hook might, avoids the aligned copy that `storage` would make.
    pub fn bytes(&self) -> &'a [u8] {
        self.0.bytes
    }
}

impl<'a, T: Element> Strided<'a, T> {
    /// The memory that the layout indexes.
    pub fn storage(&self) -> &'a [T] {
        T::from_bytes(self.0.aligned()).expect("the bytes were checked when the input was made")
    }

    /// The elements in row-major order.
    pub fn iter(&self) -> impl Iterator<Item = T> + use<'a, T> {
        let storage = self.storage();
        self.layout().offsets().map(move |at| storage[at])
    }
}

impl<'a, T: Stored> Input<'a> for Strided<'a, T> {
    #[inline]
    fn from_source(source: Source<'a>) -> Result<Self> {
        check_type::<T>(source.dtype)?;
        if T::KNOWN_TYPE == Some(DataType::Bool) {
            source.units::<T>()?;
        }
        Ok(Self(source, PhantomData))
    }
}

/// An input's type and shape alone. Its op is folded away, and keeps no memory alive.
#[derive(Clone, Copy)]
pub struct Meta<'a> {
    dtype: DataType,
    shape: &'a [usize],
}

impl<'a> Meta<'a> {
    /// The dimensions.
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The data type.
    pub fn dtype(&self) -> DataType {
        self.dtype
    }
}

impl<'a> Input<'a> for Meta<'a> {
    fn from_source(source: Source<'a>) -> Result<Self> {
        Ok(Self { dtype: source.dtype, shape: source.layout.shape() })
    }
}

/// Marks a [`Host`] value as a sequence of tensors.
#[derive(Clone, Copy, Debug)]
pub enum Sequence {}

/// Marks a [`Host`] value as a tensor or sequence that may be absent.
#[derive(Clone, Copy, Debug)]
pub enum Optional {}

/// An input kept on the host, outside the arena.
///
/// `Host<String>` derefs to the strings of a tensor, `Host<Sequence>` to its tensors, and
/// `Host<Tensor>`, which takes any value, to a [`Tensor`]. `Host<Optional>` has [`get`](Host::get).
pub struct Host<'a, V>(&'a Tensor, PhantomData<V>);

impl<'a, V> Host<'a, V> {
    /// The dimensions; none for a sequence or an optional.
    pub fn shape(&self) -> &'a [usize] {
        self.0.shape()
    }

    /// The value itself, which is cheap to clone.
    pub fn tensor(&self) -> &'a Tensor {
        self.0
    }
}

impl<'a> Host<'a, Optional> {
    /// The content, if there is any.
    pub fn get(&self) -> Option<&'a Tensor> {
        self.0.content().ok().flatten()
    }
}

impl Deref for Host<'_, String> {
    type Target = [String];
    fn deref(&self) -> &[String] {
        self.0.strings().unwrap_or_default()
    }
}

impl Deref for Host<'_, Sequence> {
    type Target = [Tensor];
    fn deref(&self) -> &[Tensor] {
        self.0.items().unwrap_or_default()
    }
}

impl Deref for Host<'_, Tensor> {
    type Target = Tensor;
    fn deref(&self) -> &Tensor {
        self.0
    }
}

impl<'a, V> Input<'a> for Host<'a, V> {
    fn from_source(source: Source<'a>) -> Result<Self> {
        let (tensor, _) = source.owner.ok_or_else(|| error!(Internal: "a host input is on the device"))?;
        Ok(Self(tensor, PhantomData))
    }
}

/// Derived impls would ask `T` to be `Copy` too, and miss `T::Unit`.
macro_rules! copyable {
    ($($name:ident<$parameter:ident $(: $bound:ident)?>),*) => {$(
        impl<$parameter $(: $bound)?> Copy for $name<'_, $parameter> {}
        impl<$parameter $(: $bound)?> Clone for $name<'_, $parameter> {
            fn clone(&self) -> Self {
                *self
            }
        }
    )*};
}
copyable!(In<T: Stored>, Known<T: Stored>, Strided<T: Stored>, Host<V>);
