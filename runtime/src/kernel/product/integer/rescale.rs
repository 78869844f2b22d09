//! Turns exact sums into floats, or quantises them again, while they are in registers.

use bytemuck::{Pod, cast_slice_mut};

use crate::kernel::product::WIDEST_PANEL;
use crate::kernel::{Number, Simd, Vector};
use crate::tensor::DataType;

/// What a sum of products of bytes can become: `i32`, `f32`, `u8` or `i8`.
#[diagnostic::on_unimplemented(
    message = "a product of bytes cannot give `{Self}`",
    note = "bound the type by `IntOutput`, and list some of `i32`, `f32`, `u8` and `i8` in `types(..)`"
)]
pub trait IntOutput: Number + Pod {}

impl IntOutput for i32 {}
impl IntOutput for f32 {}
impl IntOutput for u8 {}
impl IntOutput for i8 {}

/// How a sum becomes a result. An `i32` is `sum + bias`, and an `f32` is that times a factor, plus an addend. A byte
/// is that `f32` on a [`Grid`].
///
/// Each list has nothing, one number for all, or one for each column.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rescale<'a> {
    /// It is added exactly.
    pub bias: &'a [i32],
    /// With none, each is 1.
    pub factors: &'a [f32],
    /// They follow the factors.
    pub addends: &'a [f32],
    /// For bytes.
    pub grid: Grid,
}

/// A number is rounded to the nearest even, `zero` is added, and the result is kept from `low` to `high`, and within
/// its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// The zero point.
    pub zero: i16,
    /// The least result.
    pub low: i16,
    /// The greatest.
    pub high: i16,
}

impl Default for Grid {
    fn default() -> Self {
        Self { zero: 0, low: i16::MIN, high: i16::MAX }
    }
}

impl<'a> Rescale<'a> {
    /// The same for the columns from `first` on.
    pub fn skip(self, first: usize) -> Self {
        fn rest<T>(list: &[T], first: usize) -> &[T] {
            if list.len() > 1 { &list[first..] } else { list }
        }
        Self {
            bias: rest(self.bias, first),
            factors: rest(self.factors, first),
            addends: rest(self.addends, first),
            ..self
        }
    }

    /// The numbers for a vector of columns, from `first` on, whose results are `T`s.
    #[inline(always)]
    pub fn at<S: Simd, T: IntOutput>(&self, simd: S, first: usize) -> Rescaling<S> {
        let (least, most) = if T::DATA_TYPE == DataType::I8 { (-128, 127) } else { (0, 255) };
        let Grid { zero, low, high } = self.grid;
        let bound = |limit: i16| simd.splat(f32::from(limit.clamp(least, most)) - f32::from(zero));
        Rescaling {
            bias: columns(simd, self.bias, first, 0),
            factors: columns(simd, self.factors, first, 1.0),
            addends: columns(simd, self.addends, first, 0.0),
            bounds: [bound(low), bound(high)],
            zero: simd.splat(zero.into()),
        }
    }
}

#[inline(always)]
fn columns<S: Simd, T: Number<Acc = T>>(simd: S, list: &[T], first: usize, neutral: T) -> Vector<T, S> {
    match list {
        [] => simd.splat(neutral),
        [all] => simd.splat(*all),
        each => simd.load(&each[first..]),
    }
}

/// A [`Rescale`] for the columns of one panel, with every list written out.
#[repr(align(64))]
pub(super) struct Columns {
    bias: [i32; WIDEST_PANEL],
    factors: [f32; WIDEST_PANEL],
    addends: [f32; WIDEST_PANEL],
    bounds: [f32; 2],
    zero: i32,
}

impl Columns {
    /// Those from `first` on, of which there is one for each of `sums`. Each bias is less that sum times `zero`.
    #[inline(always)]
    pub(super) fn new<S: Simd, T: IntOutput>(
        simd: S,
        rescale: &Rescale<'_>,
        first: usize,
        sums: &[i32],
        zero: i32,
    ) -> Self {
        let (bias, factors, addends) = ([0; WIDEST_PANEL], [0.0; WIDEST_PANEL], [0.0; WIDEST_PANEL]);
        let mut columns = Self { bias, factors, addends, bounds: [0.0; 2], zero: rescale.grid.zero.into() };
        for col in (0..sums.len()).step_by(S::LANES) {
            let rescaling = rescale.at::<S, T>(simd, first + col);
            simd.store(&mut columns.bias[col..], rescaling.bias - simd.load(&sums[col..]) * zero);
            simd.store(&mut columns.factors[col..], rescaling.factors);
            simd.store(&mut columns.addends[col..], rescaling.addends);
            columns.bounds = [rescaling.bounds[0].as_slice()[0], rescaling.bounds[1].as_slice()[0]];
        }
        columns
    }

    #[inline(always)]
    pub(super) fn at<S: Simd>(&self, simd: S, col: usize) -> Rescaling<S> {
        Rescaling {
            bias: simd.load(&self.bias[col..]),
            factors: simd.load(&self.factors[col..]),
            addends: simd.load(&self.addends[col..]),
            bounds: [simd.splat(self.bounds[0]), simd.splat(self.bounds[1])],
            zero: simd.splat(self.zero),
        }
    }
}

/// A [`Rescale`] for one vector of columns.
#[derive(Clone, Copy)]
pub struct Rescaling<S: Simd> {
    bias: Vector<i32, S>,
    factors: Vector<f32, S>,
    addends: Vector<f32, S>,
    bounds: [Vector<f32, S>; 2],
    zero: Vector<i32, S>,
}

impl<S: Simd> Rescaling<S> {
    /// Writes what becomes of the sums, as far as `to` has room.
    #[inline(always)]
    pub fn store<T: IntOutput>(&self, simd: S, to: &mut [T], sums: Vector<i32, S>) {
        if const { matches!(T::DATA_TYPE, DataType::I32) } {
            simd.store(cast_slice_mut::<T, i32>(to), sums + self.bias);
        } else {
            self.store_floats(simd, to, (sums + self.bias).cast());
        }
    }

    /// As [`store`](Self::store), for numbers that need not be whole. There is no bias, and `T` is not `i32`.
    #[inline(always)]
    pub fn store_floats<T: IntOutput>(&self, simd: S, to: &mut [T], values: Vector<f32, S>) {
        let values = values.mul_add(self.factors, self.addends);
        if const { size_of::<T>() == 1 } {
            let steps = values.max(self.bounds[0]).min(self.bounds[1]).round_small();
            simd.store_bytes(cast_slice_mut::<T, u8>(to), steps + self.zero);
        } else {
            simd.store(cast_slice_mut::<T, f32>(to), values);
        }
    }
}
