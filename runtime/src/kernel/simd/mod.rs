//! Portable vectors: code that is written once over [`Simd`] is compiled for every instruction set.
//!
//! To add an instruction set, implement `Instructions` for it, and give it a level in `Isa` and an arm in `backend`.

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod backend;
mod instructions;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod rows;
mod table;
#[cfg(test)]
mod tests;
mod vector;

pub use backend::{Backend, enable, vectorize};
pub(super) use instructions::{Format, Instructions};
pub use portable::Portable;
pub use table::{Nibbles, Table};
pub use vector::{Vector, VectorOperand};

use super::{Arith, Byte, Float, Number};
#[doc(inline)]
pub use crate::__dispatch as dispatch;
use crate::tensor::DataType;

/// The most lanes that any [`Simd`] has. Every other's divide it.
pub const MAX_LANES: usize = 16;

/// A vector in which elements of `T` are computed with: of `f32` for the 16-bit floats, and otherwise of `T`.
type AccVector<T, S> = Vector<<T as Number>::Acc, S>;

/// The vector instructions that the code is compiled for. An op gets them from a parameter `simd: impl Simd`, and
/// other code from [`dispatch!`].
///
/// Elements are computed with in their accumulator type, `T::Acc`. The methods on rows take any length, and their
/// closures take a [`Vector`]. At the end of a row its spare lanes are zero, and what is made of them is dropped.
/// Rows that are given together must be equally long.
///
/// ```
/// use opweave::prelude::*;
///
/// #[op(domain = "com.example", independent(rows))]
/// fn unit_length<T: Float>(#[shape(..rows, d)] mut x: InOut<T>, simd: impl Simd) {
///     for row in x.rows_mut() {
///         let length = simd.dot(row, row).sqrt();
///         simd.update(row, |x| x / length);
///     }
/// }
/// assert_eq!(opweave::eval(UnitLength, [Tensor::from([3.0_f32, 4.0])])?, Tensor::from([0.6_f32, 0.8]));
/// # Result::<()>::Ok(())
/// ```
pub trait Simd: Instructions {
    /// The numbers in a vector.
    const LANES: usize = Self::WIDTH;

    /// [`LANES`](Self::LANES), where the type has no name.
    #[inline(always)]
    fn lanes(self) -> usize {
        Self::LANES
    }

    /// The same instructions, for code that chooses among them at run time.
    #[inline(always)]
    fn backend(self) -> Backend {
        self.to_backend()
    }

    /// One number in every lane.
    #[inline(always)]
    fn splat<T: Number>(self, value: T) -> Vector<T, Self> {
        Vector::splat(self, value)
    }

    /// What `lane` gives for each lane's number, from 0 on.
    #[inline(always)]
    fn vector<T: Number>(self, lane: impl FnMut(usize) -> T) -> Vector<T, Self> {
        Vector::from_fn(self, lane)
    }

    /// The start of `from`, with zeros for what it lacks.
    #[inline(always)]
    fn load<T: Number>(self, from: &[T]) -> AccVector<T, Self> {
        Vector::load(self, from, <T::Acc>::ZERO)
    }

    /// The start of `from`, with `fill` for what it lacks.
    #[inline(always)]
    fn load_or<T: Number>(self, from: &[T], fill: T::Acc) -> AccVector<T, Self> {
        Vector::load(self, from, fill)
    }

    /// Writes as many lanes as `to` has room for.
    #[inline(always)]
    fn store<T: Number>(self, to: &mut [T], vector: AccVector<T, Self>) {
        vector.store(to);
    }

    /// A `u8` or an `i8` in each lane, from the start of `from`, with zeros for what it lacks.
    #[inline(always)]
    fn load_bytes<B: Byte>(self, from: &[B]) -> Vector<i32, Self> {
        let mut from: &[u8] = bytemuck::cast_slice(from);
        let mut padded;
        if from.len() < Self::LANES {
            padded = [0; MAX_LANES];
            padded[..from.len()].copy_from_slice(from);
            from = &padded;
        }
        let is_signed = const { matches!(B::DATA_TYPE, DataType::I8) };
        // SAFETY: the slice holds a byte for each lane.
        Vector::of_ints(self, unsafe {
            if is_signed { self.read_signed_bytes(from.as_ptr()) } else { self.read_bytes(from.as_ptr()) }
        })
    }

    /// Writes the low byte of as many lanes as `to` has room for.
    #[inline(always)]
    fn store_bytes<B: Byte>(self, to: &mut [B], vector: Vector<i32, Self>) {
        let to: &mut [u8] = bytemuck::cast_slice_mut(to);
        let mut spare = [0; MAX_LANES];
        if to.len() < Self::LANES {
            // SAFETY: the array holds a byte for each lane.
            unsafe { self.write_bytes(spare.as_mut_ptr(), vector.ints()) };
            to.copy_from_slice(&spare[..to.len()]);
        } else {
            // SAFETY: so does the slice.
            unsafe { self.write_bytes(to.as_mut_ptr(), vector.ints()) };
        }
    }

    /// Transposes the square that the first [`LANES`](Self::LANES) vectors make.
    #[inline(always)]
    fn transpose(self, rows: &mut [Vector<f32, Self>; MAX_LANES]) {
        let mut square = [self.splat_float(0.0); MAX_LANES];
        for i in 0..Self::LANES {
            square[i] = rows[i].floats();
        }
        self.transpose_floats(&mut square);
        for i in 0..Self::LANES {
            rows[i] = Vector::of_floats(self, square[i]);
        }
    }

    /// Four `u8`s or `i8`s in each lane, for [`add_dots`](Self::add_dots), with zeros for what `from` lacks.
    #[inline(always)]
    fn load_quads<B: Byte>(self, from: &[B]) -> Vector<i32, Self> {
        let mut from: &[u8] = bytemuck::cast_slice(from);
        let mut padded;
        if from.len() < 4 * Self::LANES {
            padded = [0; 4 * MAX_LANES];
            padded[..from.len()].copy_from_slice(from);
            from = &padded;
        }
        // SAFETY: the slice holds four bytes for each lane.
        Vector::of_ints(self, unsafe { self.read_quads(from.as_ptr()) })
    }

    /// Adds to each lane of `sums` the products of its four bytes in `unsigned` and its four bytes in `signed`. It is
    /// exact until the sums wrap.
    #[inline(always)]
    fn add_dots(
        self,
        sums: Vector<i32, Self>,
        unsigned: Vector<i32, Self>,
        signed: Vector<i32, Self>,
    ) -> Vector<i32, Self> {
        Vector::of_ints(self, self.dot_quads(sums.ints(), unsigned.ints(), signed.ints()))
    }

    /// As [`add_dots`](Self::add_dots), for unsigned bytes below 128, such as 4-bit codes. On a processor without
    /// VNNI that is twice as quick, and larger bytes may give anything.
    #[inline(always)]
    fn add_small_dots(
        self,
        sums: Vector<i32, Self>,
        unsigned: Vector<i32, Self>,
        signed: Vector<i32, Self>,
    ) -> Vector<i32, Self> {
        if self.has_dot() {
            return Vector::of_ints(self, self.dot_once(sums.ints(), unsigned.ints(), signed.ints()));
        }
        Vector::of_ints(self, self.dot_small_quads(sums.ints(), unsigned.ints(), signed.ints()))
    }

    /// A table of the values of 4-bit codes that are packed as `nibbles` says. Make it outside the loops.
    ///
    /// # Panics
    /// Unless there are 16 values.
    fn table(self, values: &[f32], nibbles: Nibbles) -> Table<Self> {
        Table::new(self, values, nibbles)
    }

    /// The value of the low eight bits of each lane.
    #[inline(always)]
    fn look_up_bytes(self, values: &[f32; 256], codes: Vector<i32, Self>) -> Vector<f32, Self> {
        Vector::of_floats(self, self.look_up_byte(values, codes.ints()))
    }

    /// The sum of a row. That of integers wraps. The rounding error of floats does not grow with the length, and
    /// they overflow only if the result does.
    #[inline(always)]
    fn sum<T: Number>(self, row: &[T]) -> T::Acc {
        rows::sum(self, [row], 1, |[x]| x)
    }

    /// As [`sum`](Self::sum), of a term of each element.
    #[inline(always)]
    fn sum_of<T: Number>(self, row: &[T], term: impl Fn(AccVector<T, Self>) -> AccVector<T, Self>) -> T::Acc {
        rows::sum(
            self,
            [row],
            1,
            #[inline(always)]
            |[x]| term(x),
        )
    }

    /// The mean of a row; NaN if it is empty.
    #[inline(always)]
    fn mean<T: Float>(self, row: &[T]) -> T::Acc {
        rows::sum(self, [row], row.len(), |[x]| x)
    }

    /// The mean of a term of each element.
    #[inline(always)]
    fn mean_of<T: Float>(self, row: &[T], term: impl Fn(AccVector<T, Self>) -> AccVector<T, Self>) -> T::Acc {
        rows::sum(
            self,
            [row],
            row.len(),
            #[inline(always)]
            |[x]| term(x),
        )
    }

    /// The sum of the products of two rows.
    #[inline(always)]
    fn dot<T: Number>(self, a: &[T], b: &[T]) -> T::Acc {
        self.dot_of(
            [a, b],
            #[inline(always)]
            |[a, b]| a * b,
        )
    }

    /// The sum of a term of the elements at each position of several rows: `dot_of([x, w], |[x, w]| x.abs() * w)`.
    #[inline(always)]
    fn dot_of<T: Number, const N: usize>(
        self,
        rows: [&[T]; N],
        term: impl Fn([AccVector<T, Self>; N]) -> AccVector<T, Self>,
    ) -> T::Acc {
        const { assert!(N > 0, "a sum needs a row") };
        rows::sum(self, rows, 1, term)
    }

    /// The greatest number in a row. It passes over NaN, as `f32::max` does. With no number, it is minus infinity,
    /// or the lowest integer.
    #[inline(always)]
    fn max<T: Number>(self, row: &[T]) -> T::Acc {
        self.max_of(row, |x| x)
    }

    /// As [`max`](Self::max), of a term of each element.
    #[inline(always)]
    fn max_of<T: Number>(self, row: &[T], term: impl Fn(AccVector<T, Self>) -> AccVector<T, Self>) -> T::Acc {
        let tops = rows::fold(
            self,
            row,
            <T::Acc>::of(f64::NEG_INFINITY),
            term,
            #[inline(always)]
            |top, x| top.max(x),
        );
        tops.as_slice()[0]
    }

    /// Combines a term of each element, in an order of its own. `start` must be neutral to `combine`.
    #[inline(always)]
    fn fold<T: Number>(
        self,
        row: &[T],
        start: T::Acc,
        term: impl Fn(AccVector<T, Self>) -> AccVector<T, Self>,
        combine: impl Fn(AccVector<T, Self>, AccVector<T, Self>) -> AccVector<T, Self>,
    ) -> T::Acc {
        // If it saw that one lane is enough, the compiler would take a `combine` that uses `zip` apart into scalars.
        std::hint::black_box(rows::fold(self, row, start, term, combine)).as_slice()[0]
    }

    /// Replaces each element by what `map` makes of it.
    #[inline(always)]
    fn update<T: Number>(self, row: &mut [T], map: impl Fn(AccVector<T, Self>) -> AccVector<T, Self>) {
        rows::update::<T, T, Self, 0>(
            self,
            row,
            [],
            #[inline(always)]
            |x, []| map(x),
        );
    }

    /// As [`update`](Self::update), and returns the sum of the new elements before they are rounded.
    #[inline(always)]
    fn update_and_sum<T: Number>(
        self,
        row: &mut [T],
        map: impl Fn(AccVector<T, Self>) -> AccVector<T, Self>,
    ) -> T::Acc {
        rows::update_and_sum(self, row, map)
    }

    /// As [`update`](Self::update), with the elements at the same position of other rows:
    /// `update_with(x, [&scale, &bias], |x, [scale, bias]| x * scale + bias)`.
    #[inline(always)]
    fn update_with<T: Number, U: Number, const N: usize>(
        self,
        row: &mut [T],
        others: [&[U]; N],
        map: impl Fn(AccVector<T, Self>, [AccVector<U, Self>; N]) -> AccVector<T, Self>,
    ) {
        rows::update(self, row, others, map);
    }

    /// Fills `to` with what `map` makes of the elements at each position of some rows.
    #[inline(always)]
    fn write<T: Number, U: Number, const N: usize>(
        self,
        to: &mut [T],
        from: [&[U]; N],
        map: impl Fn([AccVector<U, Self>; N]) -> AccVector<T, Self>,
    ) {
        rows::update(
            self,
            to,
            from,
            #[inline(always)]
            |_, from| map(from),
        );
    }
}

impl<S: Instructions> Simd for S {}
