//! What a product asks of its operands. They are traits, so that one can be a matrix that never exists whole.

use super::{Matrix, Panels, Upcoming, add_product, pack_rows};
use crate::kernel::Backend;
use crate::kernel::simd::Format;
use crate::kernel::tiles::{Rect, Tile};

/// The left operand of a [`Gemm`](super::Gemm): a matrix for each product of the batch.
pub trait Left: Sync {
    /// The rows and the columns of each matrix.
    fn shape(&self) -> [usize; 2];

    /// Whether [`read`](Self::read) needs its spare memory.
    fn copies(&self) -> bool;

    /// A rectangle, as contiguous rows of `f32`. If it copies, `spare` has room for them.
    fn read<'s>(&'s self, backend: Backend, rect: Rect, spare: &'s mut [f32]) -> Matrix<'s>;
}

/// The right operand of a [`Gemm`](super::Gemm): a matrix for each product of the batch, with a row for each step of
/// the inner axis.
pub trait Right: Sync {
    /// The rows and the columns of each matrix.
    fn shape(&self) -> [usize; 2];

    /// Writes a rectangle as panels: strips of [`Backend::panel_width`] columns, one after another, each row after
    /// row. The last strip is filled up with zeros. [`pack_rows`] does that for a matrix.
    fn pack(&self, backend: Backend, rect: Rect, to: &mut [f32]);

    /// One matrix, if all are packed already.
    fn packed(&self, _backend: Backend, _matrix: usize) -> Option<Panels<'_>> {
        None
    }

    /// The memory that [`pack`](Self::pack) will read, if it is worth fetching early.
    fn upcoming(&self, _rect: Rect) -> Upcoming<'_> {
        Upcoming::default()
    }

    /// Rectangles are quickest if they start and end at multiples of this many rows.
    fn grain(&self) -> usize {
        1
    }

    /// Up to this many rows on the left, [`add_product`](Self::add_product) is quicker than packing.
    fn most_vectors(&self) -> usize {
        0
    }

    /// `y += x * rect`, where `x` has [`f32_rows`](Matrix::f32_rows). It is called only if
    /// [`most_vectors`](Self::most_vectors) is not zero.
    fn add_product(&self, _backend: Backend, _x: Matrix<'_>, _rect: Rect, _y: Tile<'_>) {
        panic!("an operand with `most_vectors` must implement `add_product`");
    }
}

/// A batch of matrices that are laid out alike. One [`Matrix`] serves as the same for the whole batch.
#[derive(Clone, Copy)]
pub struct Matrices<'a> {
    first: Matrix<'a>,
    offset: &'a (dyn Fn(usize) -> usize + Sync),
}

impl<'a> Matrices<'a> {
    /// Matrix `i` starts `offset(i)` elements after `first`.
    pub fn new(first: Matrix<'a>, offset: &'a (dyn Fn(usize) -> usize + Sync)) -> Self {
        Self { first, offset }
    }
}

/// Matrices that lie in memory.
trait Plain: Sync {
    fn first(&self) -> Matrix<'_>;

    fn get(&self, rect: Rect) -> Matrix<'_>;
}

impl Plain for Matrix<'_> {
    fn first(&self) -> Matrix<'_> {
        *self
    }

    fn get(&self, rect: Rect) -> Matrix<'_> {
        Matrix::block(*self, rect.rows, rect.cols)
    }
}

impl Plain for Matrices<'_> {
    fn first(&self) -> Matrix<'_> {
        self.first
    }

    fn get(&self, rect: Rect) -> Matrix<'_> {
        self.first.offset((self.offset)(rect.matrix)).block(rect.rows, rect.cols)
    }
}

macro_rules! plain_operands {
    ($($plain:ty),+) => {$(
        impl Left for $plain {
            fn shape(&self) -> [usize; 2] {
                self.first().shape()
            }

            fn copies(&self) -> bool {
                self.first().format() != Format::F32 || !self.first().has_contiguous_rows()
            }

            fn read<'s>(&'s self, backend: Backend, rect: Rect, spare: &'s mut [f32]) -> Matrix<'s> {
                self.get(rect).as_f32_rows(backend, spare)
            }
        }

        impl Right for $plain {
            fn shape(&self) -> [usize; 2] {
                self.first().shape()
            }

            fn pack(&self, backend: Backend, rect: Rect, to: &mut [f32]) {
                let b = self.get(rect);
                pack_rows(backend, b, 0, b.rows(), to);
            }

            fn upcoming(&self, rect: Rect) -> Upcoming<'_> {
                self.get(rect).upcoming()
            }

            fn most_vectors(&self) -> usize {
                1
            }

            fn add_product(&self, backend: Backend, x: Matrix<'_>, rect: Rect, mut y: Tile<'_>) {
                for (x, y) in x.f32_rows().zip(y.rows()) {
                    add_product(backend, x, self.get(rect.clone()), y);
                }
            }
        }
    )+};
}

plain_operands!(Matrix<'_>, Matrices<'_>);
