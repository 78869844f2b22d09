//! The size of an axis, as a pattern sees it.

use std::cmp::Ordering;
use std::fmt;
use std::iter::Product;
use std::marker::PhantomData;
use std::ops::{Add, Div, Mul, Rem, Sub};
use std::panic::Location;

use super::Number;
use super::number::Operation;

/// A size that may differ from run to run, from [`Graph::sizes`](crate::Graph::sizes).
///
/// A graph is compiled once for a family of shapes. Comparing two sizes gives the answer for the present shapes, and
/// keeps the family to those for which the answer is the same. [`get`](Self::get) keeps it to one size.
///
/// Arithmetic saturates, at 0 and at `i64::MAX`. Dividing by 0 gives 0.
///
/// ```
/// use opweave::Size;
///
/// let rows = Size::from(6) * 4 / Size::from(3);
/// assert!(rows == 8 && rows < 9);
/// assert_eq!(rows.get(), 8);
/// ```
#[derive(Clone, Copy)]
pub struct Size {
    number: Number,
    /// Its term means something only on the compiling thread.
    not_send: PhantomData<*const ()>,
}

impl Size {
    pub(crate) fn of(number: Number) -> Self {
        Self { number, not_send: PhantomData }
    }

    pub(crate) fn number(self) -> Number {
        self.number
    }

    /// The number. This *pins* the size: the graph is compiled again for any other.
    #[track_caller]
    pub fn get(self) -> usize {
        let caller = Location::caller();
        self.number.pin(|| format!("`Size::get` is called at {}:{}", caller.file(), caller.line())) as usize
    }

    /// The number, if it is the same for the whole family. This pins nothing.
    pub fn fixed(self) -> Option<usize> {
        (!self.number.varies()).then_some(self.number.present() as usize)
    }

    /// Whether the two are equal for the whole family. Two that are equal only by chance are not, and unlike with
    /// `==`, the family then still has the shapes at which they are equal. Use it where "no" is always safe.
    pub fn always_equals(self, other: impl Into<Self>) -> bool {
        self.number.always_equals(other.into().number)
    }

    fn is_less(self, other: Self) -> bool {
        self.number.apply(Operation::IsLess, other.number).present() == 1
    }
}

impl From<usize> for Size {
    fn from(size: usize) -> Self {
        Self::of(size.into())
    }
}

impl<S: Copy + Into<Size>> PartialEq<S> for Size {
    fn eq(&self, other: &S) -> bool {
        self.number.equals((*other).into().number)
    }
}

// Each comparison is written out, so that `<` does not also rely on whether the two are equal.
impl<S: Copy + Into<Size>> PartialOrd<S> for Size {
    fn partial_cmp(&self, other: &S) -> Option<Ordering> {
        if self.lt(other) {
            Some(Ordering::Less)
        } else if self.gt(other) {
            Some(Ordering::Greater)
        } else {
            Some(Ordering::Equal)
        }
    }

    fn lt(&self, other: &S) -> bool {
        self.is_less((*other).into())
    }

    fn gt(&self, other: &S) -> bool {
        (*other).into().is_less(*self)
    }

    fn le(&self, other: &S) -> bool {
        !self.gt(other)
    }

    fn ge(&self, other: &S) -> bool {
        !self.lt(other)
    }
}

macro_rules! arithmetic {
    ($($name:ident::$method:ident => $operation:ident),*) => {$(
        impl<S: Into<Size>> $name<S> for Size {
            type Output = Self;

            fn $method(self, other: S) -> Self {
                Self::of(self.number.apply(Operation::$operation, other.into().number))
            }
        }
    )*};
}

arithmetic!(Add::add => Add, Sub::sub => Subtract, Mul::mul => Multiply, Div::div => Divide, Rem::rem => Remainder);

impl Product for Size {
    fn product<I: Iterator<Item = Self>>(factors: I) -> Self {
        factors.fold(Self::from(1), |product, factor| product * factor)
    }
}

/// The number, which pins it, since the text could become an attribute.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.pin(|| "a size is written as text".to_owned()).fmt(f)
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
