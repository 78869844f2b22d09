//! The type of a value as the text gives it.

use crate::ir::{Declared, Extent, ValueData};
use crate::tensor::{DataType, Shape, TensorInfo};

/// As `f32[batch, 3, ?]`, `Sequence<i64>` or, for a shard, `f32[4] of [2, 4]`.
#[derive(Default)]
pub(super) struct Type {
    pub declared: Declared,
    /// Empty unless the value is a shard.
    pub meta_shape: Shape,
}

impl Type {
    /// What is known of a value. Its declaration stands for that if it says the same, since it may also name axes.
    pub(super) fn of(value: &ValueData) -> Self {
        let mut own = match &value.info {
            Some(info) => Self::from(info),
            None => {
                Self { declared: Declared { dtype: value.dtype, ..Declared::default() }, ..Self::default() }
            }
        };
        if let Some(declared) = value.declared.as_deref()
            && declared.dtype == own.declared.dtype
            && declared.info() == own.declared.info()
        {
            own.declared = declared.clone();
        }
        own
    }

    pub(super) fn dtype(&self) -> Option<DataType> {
        self.declared.dtype
    }

    pub(super) fn info(&self) -> Option<TensorInfo> {
        Some(self.declared.info()?.with_meta_shape(self.meta_shape.clone()))
    }

    /// Whether it says more than a data type and an info can hold.
    pub(super) fn needs_declaration(&self) -> bool {
        self.declared.content.is_some() || (self.declared.shape.is_some() && self.info().is_none())
    }

    /// Whether a value of which this much was inferred can have this type.
    pub(super) fn admits(&self, dtype: Option<DataType>, info: Option<&TensorInfo>) -> bool {
        if self.dtype().zip(dtype).is_some_and(|(given, inferred)| given != inferred) {
            return false;
        }
        let Some((axes, info)) = self.declared.shape.as_ref().zip(info) else { return true };
        let fits = |(axis, size): (&Extent, &usize)| !matches!(axis, Extent::Fixed(fixed) if fixed != size);
        axes.len() == info.rank()
            && axes.iter().zip(info.shape()).all(fits)
            && *self.meta_shape == *info.meta_shape().unwrap_or_default()
    }
}

impl From<&TensorInfo> for Type {
    fn from(info: &TensorInfo) -> Self {
        Self { declared: info.clone().into(), meta_shape: info.meta_shape().unwrap_or_default().into() }
    }
}
