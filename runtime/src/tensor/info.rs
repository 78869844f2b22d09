//! What is known of a tensor apart from its values.

use std::fmt::{self, Debug, Display};

use super::shape::{addressable, element_count};
use super::{DataType, Shape, broadcast_shapes};
use crate::{Result, bail, ensure, error};

/// A data type, a shape and, for a tensor sharded over replicas, the shape that it had before: its meta shape.
///
/// It displays as `FLOAT   [2 3]`; [`brief`](Self::brief) gives the form for messages.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TensorInfo {
    dtype: DataType,
    shape: Shape,
    meta_shape: Option<Box<Shape>>,
}

impl TensorInfo {
    /// An info without a meta shape.
    #[inline]
    pub fn new(dtype: DataType, shape: impl Into<Shape>) -> Self {
        Self { dtype, shape: shape.into(), meta_shape: None }
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DataType {
        self.dtype
    }

    /// The dimensions, outermost first.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements, or `usize::MAX` if there are more.
    #[inline]
    pub fn len(&self) -> usize {
        element_count(&self.shape)
    }

    /// Whether a dimension is 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The dimension of an axis.
    pub fn dim(&self, axis: usize) -> Result<usize> {
        self.shape.get(axis).copied().ok_or_else(|| error!(Shape: "{self:?} has no axis {axis}"))
    }

    /// The size of the elements in memory. An error if the type has no fixed size, or if the dimensions
    /// other than 0 would come to more than `isize::MAX` bytes.
    pub fn bytes(&self) -> Result<usize> {
        let Some(size) = self.dtype.size() else { bail!(Type: "{self:?} has no fixed size") };
        ensure!(addressable(&self.shape, size), Limit: "{self:?} is too large to address");
        Ok(self.len() * size)
    }

    /// The row-major distance between neighbours on each axis, in bytes.
    pub fn byte_strides(&self) -> Result<Vec<usize>> {
        let step = |axis: usize| Self::new(self.dtype, &self.shape[axis + 1..]).bytes();
        self.bytes()?;
        (0..self.rank()).map(step).collect()
    }

    /// The shape before sharding, if the tensor is sharded.
    pub fn meta_shape(&self) -> Option<&[usize]> {
        self.meta_shape.as_deref().map(|shape| &**shape)
    }

    /// The same with this meta shape; `[]` means none.
    #[must_use]
    pub fn with_meta_shape(&self, meta_shape: impl Into<Shape>) -> Self {
        let meta_shape = meta_shape.into();
        Self { meta_shape: (!meta_shape.is_empty()).then(|| Box::new(meta_shape)), ..self.clone() }
    }

    /// The same with another data type.
    #[must_use]
    pub fn with_dtype(&self, dtype: DataType) -> Self {
        Self { dtype, ..self.clone() }
    }

    /// The same data type with another shape, and no meta shape.
    #[must_use]
    pub fn with_shape(&self, shape: impl Into<Shape>) -> Self {
        Self::new(self.dtype, shape)
    }

    /// The info that two of the same data type broadcast to.
    pub fn broadcast(&self, other: &Self) -> Result<Self> {
        ensure!(self.dtype == other.dtype, Type: "{self:?} and {other:?} differ in data type");
        self.broadcast_any_type(other)
    }

    /// As [`broadcast`](Self::broadcast), but the other's data type is ignored. The meta shape is that of
    /// whichever has one.
    pub fn broadcast_any_type(&self, other: &Self) -> Result<Self> {
        if let (Some(ours), Some(theirs)) = (&self.meta_shape, &other.meta_shape) {
            ensure!(ours == theirs, Shape: "the meta shapes {ours} and {theirs} differ");
        }
        let meta_shape = self.meta_shape.as_ref().or(other.meta_shape.as_ref()).cloned();
        Ok(Self { dtype: self.dtype, shape: broadcast_shapes(&self.shape, &other.shape)?, meta_shape })
    }

    /// Displays as `f32[2, 3]`, as `Debug` does.
    pub fn brief(&self) -> impl Display + '_ {
        fmt::from_fn(move |f| Debug::fmt(self, f))
    }
}

impl Debug for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}{}", self.dtype.rust_name(), self.shape))
    }
}

impl Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spaced = |shape: &Shape| shape.to_string().replace(',', "");
        write!(f, "{:8}{}", self.dtype.name(), spaced(&self.shape))?;
        self.meta_shape.iter().try_for_each(|shape| write!(f, " (meta-shape: {})", spaced(shape)))
    }
}
