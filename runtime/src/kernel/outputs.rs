//! The types of a kernel's output and working-memory parameters.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use ndarray::ArrayViewMutD;

use super::buffers::{Any, Sink, Stored, Target, as_rows, check_type, unreadable, writable};
use super::inputs::{Optional, Sequence};
use crate::tensor::{DataType, Element, Shape, Tensor, TensorInfo};
use crate::{Result, bail, ensure};

/// A type that an output or scratch parameter can have. It cannot be implemented outside opweave.
pub trait Output<'a>: Sized {
    #[doc(hidden)]
    fn from_sink(sink: Sink<'a>) -> Result<Self>;
}

macro_rules! planned_output {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        pub struct $name<'a, T: Stored> {
            units: &'a mut [T::Unit],
            shape: &'a [usize],
            dtype: DataType,
        }

        impl<'a, T: Stored> $name<'a, T> {
            /// The dimensions.
            pub fn shape(&self) -> &'a [usize] {
                self.shape
            }

            /// The data type.
            pub fn dtype(&self) -> DataType {
                self.dtype
            }
        }

        impl<T: Element> $name<'_, T> {
            /// The runs along the last axis, which may be empty. A scalar is one row.
            #[inline]
            pub fn rows_mut(&mut self) -> impl ExactSizeIterator<Item = &mut [T]> + Send {
                let (mut rest, [count, len]) = (&mut *self.units, as_rows(self.shape));
                (0..count).map(move |_| rest.split_off_mut(..len).expect("an output's length matches its shape"))
            }

            /// A mutable `ndarray` view.
            pub fn array_mut(&mut self) -> ArrayViewMutD<'_, T> {
                ArrayViewMutD::from_shape(self.shape, self.units).expect("an output's length matches its shape")
            }
        }

        impl $name<'_, Any> {
            /// The elements as bytes.
            pub fn bytes_mut(&mut self) -> &mut [u8] {
                self.units
            }

            /// The bytes in one element.
            pub fn element_size(&self) -> usize {
                self.dtype.size().unwrap_or(0)
            }

            /// The same tensor with its type restored; an error if it has another.
            pub fn typed<T: Element>(&mut self) -> Result<$name<'_, T>> {
                $name::from_sink(Sink::planned(self.dtype, self.shape, self.units))
            }
        }

        impl<T: Element> Deref for $name<'_, T> {
            type Target = [T];
            #[inline(always)]
            fn deref(&self) -> &[T] {
                self.units
            }
        }

        impl<T: Element> DerefMut for $name<'_, T> {
            #[inline(always)]
            fn deref_mut(&mut self) -> &mut [T] {
                self.units
            }
        }

        impl<'a, T: Stored> Output<'a> for $name<'a, T> {
            #[inline]
            fn from_sink(sink: Sink<'a>) -> Result<Self> {
                let dtype = sink.dtype;
                let (units, shape) = sink.into_units::<T>()?;
                Ok(Self { units, shape, dtype })
            }
        }
    )*};
}

planned_output! {
    /// An output, in row-major order. Its old contents are arbitrary: write every element.
    Out;
    /// An input that the kernel changes into an output of the same type and shape.
    InOut;
    /// An input that the kernel replaces, without reading it, by an output of the same type and shape.
    Overwrite;
    /// Working memory, planned and counted like a tensor. Its old contents are arbitrary.
    Scratch;
}

impl<T: Element> Scratch<'_, T> {
    /// The part of each thread, for a parameter marked `#[per_thread]`; give it to
    /// [`Pool::for_each_with`](super::Pool::for_each_with).
    pub fn per_thread(&mut self) -> impl Iterator<Item = &mut [T]> + Send {
        let threads = self.shape.first().copied().unwrap_or(1);
        let each = self.units.len() / threads.max(1);
        let mut rest = &mut *self.units;
        (0..threads).filter_map(move |_| rest.split_off_mut(..each))
    }
}

/// An output whose shape depends on the data. Its contract is an upper bound.
pub struct DynOut<'a, T: Stored> {
    slot: &'a mut Option<Tensor>,
    bound: Option<&'a [usize]>,
    dtype: DataType,
    element: PhantomData<T>,
}

impl<T: Stored> DynOut<'_, T> {
    /// Fixes the shape, and returns the elements, all zero (bytes, for `DynOut<Any>`).
    pub fn alloc(&mut self, shape: &[usize]) -> Result<&mut [T::Unit]> {
        if let Some(bound) = self.bound {
            let fits = bound.len() == shape.len() && shape.iter().zip(bound).all(|(dim, most)| dim <= most);
            ensure!(fits, Shape: "the output's shape {shape:?} exceeds its declared bound {bound:?}");
        }
        let tensor = self.slot.insert(Tensor::zeros(TensorInfo::new(self.dtype, shape))?);
        writable(tensor.bytes_mut()?).ok_or_else(|| unreadable(self.dtype))
    }
}

impl<'a, T: Stored> Output<'a> for DynOut<'a, T> {
    fn from_sink(sink: Sink<'a>) -> Result<Self> {
        check_type::<T>(sink.dtype)?;
        Ok(Self { bound: sink.shape, dtype: sink.dtype, slot: deferred(sink)?, element: PhantomData })
    }
}

/// An output kept on the host, outside the arena; the counterpart of [`Host`](super::Host).
pub struct HostOut<'a, V>(&'a mut Option<Tensor>, PhantomData<V>);

impl HostOut<'_, String> {
    /// Sets the strings and their shape.
    pub fn set(&mut self, shape: impl Into<Shape>, strings: Vec<String>) -> Result<()> {
        *self.0 = Some(Tensor::from_strings(shape.into(), strings)?);
        Ok(())
    }
}

impl HostOut<'_, Sequence> {
    /// Sets the tensors.
    pub fn set(&mut self, items: Vec<Tensor>) {
        *self.0 = Some(Tensor::sequence(items));
    }
}

impl HostOut<'_, Optional> {
    /// Sets the content.
    pub fn set(&mut self, content: Option<Tensor>) {
        *self.0 = Some(Tensor::optional(content));
    }
}

impl HostOut<'_, Tensor> {
    /// Sets the value.
    pub fn set(&mut self, value: Tensor) {
        *self.0 = Some(value);
    }
}

impl<'a, V> Output<'a> for HostOut<'a, V> {
    fn from_sink(sink: Sink<'a>) -> Result<Self> {
        Ok(Self(deferred(sink)?, PhantomData))
    }
}

fn deferred(sink: Sink<'_>) -> Result<&mut Option<Tensor>> {
    match sink.target {
        Target::Deferred(slot) => Ok(slot),
        Target::Planned(_) => bail!(Internal: "an output declared as planned was taken as a dynamic one"),
    }
}
