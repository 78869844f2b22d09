//! The innermost product of bytes.
//!
//! A 32-bit lane sums a group of neighbouring products at each step. The sums are exact until they
//! wrap, except with [`Dot::saturating`], whose weights must be prepared for it.

#![allow(unsafe_code)]

use std::sync::atomic::{Ordering, compiler_fence};

use crate::kernel::product::{TILE_ROWS, WIDEST_PANEL};
use crate::kernel::{Backend, Simd};

/// A tile of sums, of which a panel's width is used.
pub(super) type Sums = [[i32; WIDEST_PANEL]; TILE_ROWS];

/// Which of an instruction set's products is used. They are numbers so that they can be generic parameters.
const QUADS: u8 = 0;
const SMALL_QUADS: u8 = 1;
const PAIRS: u8 = 2;
/// The columns of a panel where there are no vector instructions to name.
const PORTABLE_WIDTH: usize = 8;

/// A way to multiply bytes.
#[derive(Clone, Copy)]
pub(super) struct Dot {
    /// Steps of the inner axis in a lane. The left operand has a word for each such group: four
    /// unsigned bytes, or two of them widened. The right one has as many signed bytes.
    pub(super) group: usize,
    pub(super) width: usize,
    backend: Backend,
    product: u8,
}

impl Dot {
    pub(super) fn new(backend: Backend) -> Self {
        let width =
            if matches!(backend, Backend::Portable(_)) { PORTABLE_WIDTH } else { backend.panel_width() };
        if has_dot(backend) {
            Self { group: 4, width, backend, product: QUADS }
        } else {
            Self { group: 2, width, backend, product: PAIRS }
        }
    }

    /// A quicker way, if there is one, that holds the sum of each pair of products in 16 bits.
    pub(super) fn saturating(backend: Backend) -> Option<Self> {
        let is_quicker = !has_dot(backend) && !matches!(backend, Backend::Portable(_));
        is_quicker.then(|| Self { group: 4, product: SMALL_QUADS, ..Self::new(backend) })
    }

    /// Multiplies `rows` rows of words by a panel that is `[step, column, group]`.
    pub(super) fn multiply(&self, rows: usize, a: &[u32], panel: &[u8], sums: &mut Sums) {
        if matches!(self.backend, Backend::Portable(_)) {
            return portable(rows, a, panel, sums);
        }
        crate::__select!(self.backend, |simd| match self.product {
            QUADS => by_height::<_, QUADS>(simd, rows, a, panel, sums),
            SMALL_QUADS => by_height::<_, SMALL_QUADS>(simd, rows, a, panel, sums),
            _ => by_height::<_, PAIRS>(simd, rows, a, panel, sums),
        });
    }
}

fn has_dot(backend: Backend) -> bool {
    fn of(simd: impl Simd) -> bool {
        simd.has_dot()
    }
    crate::__select!(backend, |simd| of(simd))
}

fn by_height<S: Simd, const PRODUCT: u8>(simd: S, rows: usize, a: &[u32], panel: &[u8], sums: &mut Sums) {
    macro_rules! heights {
        ($($rows:literal)+) => {
            match rows {
                $($rows => simd.enable(#[inline(always)] || tile::<S, PRODUCT, $rows>(simd, a, panel, sums)),)+
                _ => unreachable!("a tile has at most {TILE_ROWS} rows"),
            }
        };
    }
    if const { S::WIDTH * S::TILE_VECTORS > PORTABLE_WIDTH } {
        heights!(1 2 3 4 5 6);
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
fn tile<S: Simd, const PRODUCT: u8, const ROWS: usize>(simd: S, a: &[u32], panel: &[u8], sums: &mut Sums) {
    const MOST_VECTORS: usize = 4;
    // This takes the test for the instruction out of the loop.
    assert!(PRODUCT != QUADS || simd.has_dot());
    let vector_bytes = S::WIDTH * if PRODUCT == PAIRS { 2 } else { 4 };
    let steps = panel.len() / (S::TILE_VECTORS * vector_bytes);
    let a: [&[u32]; ROWS] = std::array::from_fn(|row| &a[row * steps..][..steps]);
    let mut held = [[simd.splat_int(0); MOST_VECTORS]; ROWS];
    for step in 0..steps {
        let mut b = [simd.splat_int(0); MOST_VECTORS];
        for j in 0..S::TILE_VECTORS {
            // SAFETY: the panel holds `steps` rows of these vectors.
            b[j] = unsafe {
                let from = panel.as_ptr().add((step * S::TILE_VECTORS + j) * vector_bytes);
                if PRODUCT == PAIRS { simd.read_pairs(from) } else { simd.read_quads(from) }
            };
        }
        for i in 0..ROWS {
            // SAFETY: every row was cut to as many words as there are steps.
            let word = simd.splat_int(unsafe { *a[i].get_unchecked(step) }.cast_signed());
            for j in 0..S::TILE_VECTORS {
                held[i][j] = match PRODUCT {
                    QUADS => simd.dot_quads(held[i][j], word, b[j]),
                    SMALL_QUADS => simd.dot_small_quads(held[i][j], word, b[j]),
                    _ => simd.dot_pairs(held[i][j], word, b[j]),
                };
            }
            // Keeps the compiler from loading more words than it has registers for.
            compiler_fence(Ordering::SeqCst);
        }
    }
    for i in 0..ROWS {
        for j in 0..S::TILE_VECTORS {
            simd.store(
                &mut sums[i][j * S::WIDTH..],
                crate::kernel::Vector::<i32, S>::of_ints(simd, held[i][j]),
            );
        }
    }
}

fn portable(rows: usize, a: &[u32], panel: &[u8], sums: &mut Sums) {
    let steps = panel.as_chunks::<2>().0.as_chunks::<PORTABLE_WIDTH>().0;
    for (row, sums) in sums[..rows].iter_mut().enumerate() {
        // Each product fits 16 bits, and a group's are added up last: compilers vectorise this form.
        let mut held = [[0i32; 2]; PORTABLE_WIDTH];
        for (word, step) in a[row * steps.len()..].iter().zip(steps) {
            let repeated = [bytemuck::cast::<u32, [i16; 2]>(*word); PORTABLE_WIDTH];
            for ((sum, a), b) in
                held.as_flattened_mut().iter_mut().zip(repeated.as_flattened()).zip(step.as_flattened())
            {
                *sum = sum.wrapping_add((a * i16::from(b.cast_signed())).into());
            }
        }
        for (sum, group) in sums.iter_mut().zip(held) {
            *sum = group.into_iter().fold(0, i32::wrapping_add);
        }
    }
}
