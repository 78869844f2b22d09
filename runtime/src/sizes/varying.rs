//! How a tensor's shape and, for a constant, its contents vary.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Axes, Function, Number, Numbers, Results, derive, fixed_axes, shape_at};
use crate::Result;
use crate::tensor::{Tensor, TensorInfo};

/// A constant with at most this many elements, such as a shape, has a number for each.
pub(crate) const MOST_ELEMENTS: usize = 64;

/// What varies of a tensor. One of which nothing does has none of these.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Varying {
    pub axes: Axes,
    /// Only for a constant.
    pub contents: Option<Contents>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Contents {
    /// The bits of each element.
    Elements(Box<[Number]>),
    /// An index into the tables of [`Numbers`].
    Table(usize),
}

/// A constant as it is for the present inputs, and how it varies.
#[derive(Clone, Debug)]
pub(crate) struct Constant {
    pub tensor: Tensor,
    pub varying: Option<Arc<Varying>>,
}

impl From<Tensor> for Constant {
    fn from(tensor: Tensor) -> Self {
        Self { tensor, varying: None }
    }
}

impl Varying {
    pub(crate) fn with_axes(axes: &[Number]) -> Option<Arc<Self>> {
        let varies = axes.iter().any(|axis| axis.varies());
        varies.then(|| Arc::new(Self { axes: axes.into(), contents: None }))
    }

    pub(crate) fn with_elements(shape: &[usize], elements: &[Number]) -> Option<Arc<Self>> {
        let varies = elements.iter().any(|element| element.varies());
        varies.then(|| {
            Arc::new(Self { axes: fixed_axes(shape), contents: Some(Contents::Elements(elements.into())) })
        })
    }

    pub(crate) fn elements(&self) -> Option<&[Number]> {
        match &self.contents {
            Some(Contents::Elements(elements)) => Some(elements),
            _ => None,
        }
    }

    pub(crate) fn has_varying_shape(&self) -> bool {
        self.axes.iter().any(|axis| axis.varies())
    }

    /// What `present`, the tensor's present info, comes to.
    pub(crate) fn info_at(&self, present: &TensorInfo, numbers: &Numbers) -> TensorInfo {
        if self.has_varying_shape() {
            present.with_shape(shape_at(&self.axes, numbers))
        } else {
            present.clone()
        }
    }

    /// What a constant comes to.
    pub(crate) fn tensor_at(&self, present: &Tensor, numbers: &Numbers) -> Result<Tensor> {
        match &self.contents {
            None => Ok(present.clone()),
            Some(Contents::Table(index)) => Ok(numbers.tables[*index].clone()),
            Some(Contents::Elements(elements)) => {
                let width = present.dtype().size().unwrap_or(0);
                let mut bytes = SmallVec::<[u8; 64]>::new();
                for &element in elements {
                    bytes.extend_from_slice(&numbers.get(element).to_le_bytes()[..width]);
                }
                Tensor::from_bytes(present.info().clone(), &bytes)
            }
        }
    }

    pub(crate) fn pin_shape(&self, reason: &dyn Fn() -> String) {
        for axis in &self.axes {
            axis.pin(reason);
        }
    }

    /// Pins a constant, whose present contents are given.
    pub(crate) fn pin_contents(&self, present: &Tensor, reason: &dyn Fn() -> String) {
        match &self.contents {
            None => {}
            Some(Contents::Table(index)) => {
                derive(PinTable { index: *index, present: present.clone(), reason: reason() });
            }
            Some(Contents::Elements(elements)) => {
                for element in elements {
                    element.pin(reason);
                }
            }
        }
    }
}

/// Whether each element can be a number.
pub(crate) fn has_few_elements(info: &TensorInfo) -> bool {
    info.len() <= MOST_ELEMENTS && info.dtype().size().is_some_and(|width| (1..=8).contains(&width))
}

/// The bits of each element of such a tensor, with the sign extended, so that a size is the same in every type.
pub(crate) fn elements(tensor: &Tensor) -> impl Iterator<Item = i64> + '_ {
    let width = tensor.dtype().size().unwrap_or(1);
    tensor.bytes().chunks_exact(width).map(move |element| {
        let mut bytes = [0; 8];
        bytes[8 - width..].copy_from_slice(element);
        i64::from_le_bytes(bytes) >> (64 - 8 * width)
    })
}

#[derive(PartialEq)]
struct PinTable {
    index: usize,
    present: Tensor,
    reason: String,
}

impl Hash for PinTable {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.index.hash(state);
    }
}

impl Function for PinTable {
    fn evaluate(&self, numbers: &Numbers, results: &mut Results) -> Result<()> {
        if numbers.tables[self.index] != self.present {
            results.pin();
        }
        Ok(())
    }

    fn reason(&self) -> Option<String> {
        Some(self.reason.clone())
    }
}
