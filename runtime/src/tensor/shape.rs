//! Shapes, axes and broadcasting.

use std::fmt::{self, Debug, Display};
use std::ops::{Deref, DerefMut};
use std::str::FromStr;

use smallvec::SmallVec;

use crate::{Error, Result, ensure, error};

/// One value per axis, held without allocation for the usual ranks.
pub(crate) type PerAxis<T> = SmallVec<[T; 6]>;

/// The dimensions of a tensor, outermost first. It displays as `[2, 3]` and parses from `(2,3)`.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shape(PerAxis<usize>);

impl Shape {
    /// The shape of a scalar.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an innermost axis.
    #[inline]
    pub fn push(&mut self, dim: usize) {
        self.0.push(dim);
    }

    /// Removes the innermost axis, if there is one.
    pub fn pop(&mut self) -> Option<usize> {
        self.0.pop()
    }

    /// Adds an axis before `axis`. Panics if that is beyond the rank.
    pub fn insert(&mut self, axis: usize, dim: usize) {
        self.0.insert(axis, dim);
    }

    /// Removes an axis and returns its dimension. Panics if there is no such axis.
    pub fn remove(&mut self, axis: usize) -> usize {
        self.0.remove(axis)
    }
}

impl Clone for Shape {
    #[inline]
    fn clone(&self) -> Self {
        Self::from(&**self)
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl DerefMut for Shape {
    #[inline]
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.0
    }
}

impl AsRef<[usize]> for Shape {
    fn as_ref(&self) -> &[usize] {
        self
    }
}

impl From<&[usize]> for Shape {
    #[inline]
    fn from(dims: &[usize]) -> Self {
        Self(SmallVec::from_slice(dims))
    }
}

macro_rules! from_dims {
    ($([$($generics:tt)*] $dims:ty),*) => {$(
        impl<$($generics)*> From<$dims> for Shape {
            #[inline]
            fn from(dims: $dims) -> Self {
                Self::from(&dims[..])
            }
        }
    )*};
}

from_dims!([const N: usize] [usize; N], [const N: usize] &[usize; N], [] Vec<usize>, [] &Vec<usize>, [] &Shape);

impl FromIterator<usize> for Shape {
    fn from_iter<I: IntoIterator<Item = usize>>(dims: I) -> Self {
        Self(dims.into_iter().collect())
    }
}

impl Extend<usize> for Shape {
    fn extend<I: IntoIterator<Item = usize>>(&mut self, dims: I) {
        self.0.extend(dims);
    }
}

impl<'a> Extend<&'a usize> for Shape {
    fn extend<I: IntoIterator<Item = &'a usize>>(&mut self, dims: I) {
        self.0.extend(dims.into_iter().copied());
    }
}

impl<'a> IntoIterator for &'a Shape {
    type Item = &'a usize;
    type IntoIter = std::slice::Iter<'a, usize>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &**self)
    }
}

impl Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let dim = |digits: &str| {
            let dim = digits.parse::<isize>().ok()?;
            digits.bytes().all(|byte| byte.is_ascii_digit()).then_some(dim.unsigned_abs())
        };
        let dims = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        dims.and_then(
            |dims| if dims.is_empty() { Some(Self::new()) } else { dims.split(',').map(dim).collect() },
        )
        .ok_or_else(|| {
            error!(Shape: "`{text}` is not a shape")
                .with_help("write it as `(2,3)`, without spaces, or as `()` for a scalar")
        })
    }
}

/// The product of the dimensions, or `usize::MAX` if that is more.
#[inline]
pub(super) fn element_count(dims: &[usize]) -> usize {
    dims.iter().fold(1, |count, &dim| count.saturating_mul(dim))
}

/// Whether strides in units of `size` can address a shape. An empty shape has strides too, so its zeros
/// do not excuse the other dimensions.
#[inline]
pub(super) fn addressable(dims: &[usize], size: usize) -> bool {
    isize::try_from(dims.iter().fold(size, |extent, &dim| extent.saturating_mul(dim.max(1)))).is_ok()
}

/// Whether broadcasting can turn `from` into exactly `to`.
pub(super) fn broadcasts_to(from: &[usize], to: &[usize]) -> bool {
    from.len() <= to.len()
        && from.iter().rev().zip(to.iter().rev()).all(|(&from, &to)| from == to || from == 1)
}

/// Whether two shapes broadcast together: aligned at the right, each pair of dimensions is equal or has a 1.
pub fn broadcastable(a: &[usize], b: &[usize]) -> bool {
    a.iter().rev().zip(b.iter().rev()).all(|(&a, &b)| a == b || a == 1 || b == 1)
}

/// The shape that two shapes broadcast to, by NumPy's rule.
pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Shape> {
    ensure!(broadcastable(a, b), Shape: "shapes {a:?} and {b:?} do not broadcast together");
    let (longer, shorter) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Shape::from(longer);
    for (dim, &other) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
        if *dim == 1 {
            *dim = other;
        }
    }
    Ok(shape)
}

/// The axes of `output`, ascending, to sum over to undo the broadcast of `input` to it.
pub fn reduction_axes(input: &[usize], output: &[usize]) -> Result<Vec<usize>> {
    ensure!(broadcasts_to(input, output), Shape: "shape {input:?} does not broadcast to {output:?}");
    let added = output.len() - input.len();
    Ok((0..output.len()).filter(|&axis| axis < added || input[axis - added] != output[axis]).collect())
}

/// The index of an axis that, if negative, is counted from the end.
#[inline]
pub fn normalize_axis(axis: i64, rank: usize) -> Result<usize> {
    let distance = usize::try_from(axis.unsigned_abs()).ok();
    let index = if axis < 0 { distance.and_then(|back| rank.checked_sub(back)) } else { distance };
    index
        .filter(|&index| index < rank)
        .ok_or_else(|| error!(Shape: "axis {axis} is out of range for rank {rank}"))
}
