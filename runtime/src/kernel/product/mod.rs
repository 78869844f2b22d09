//! The matrix products that the standard ops run, for any kernel.
//!
//! | To | Use |
//! |---|---|
//! | Multiply floats, on all threads, with an epilogue | [`Gemm`] |
//! | Pack its weight once, in a `prepare` hook | [`PackedB`] |
//! | Keep its weight in a format of your own | [`Decoded`] |
//! | Multiply by codes of 2, 4 or 8 bits, with a scale for each block | [`Codes`], [`RoundedRows`] |
//! | Supply either operand a block at a time, as a convolution does | [`Left`], [`Right`] |
//! | Multiply blocks that are in cache, within a task of your own, as attention does | [`multiply`], [`add_product`] |
//! | Multiply bytes exactly | [`IntGemm`] |
//!
//! None allocates when it runs: working memory is the caller's. Arguments that do not fit together are a mistake in
//! the kernel, and panic. Soundness does not rest on the caller: each module that allows `unsafe` checks, in release
//! builds and without wrapping, what its blocks rely on.

/// Repeats a block for each index below a constant of at most 6. A loop that the compiler declined to unroll would put the
/// sums that it indexes in memory, for the loop that makes them too.
macro_rules! unrolled {
    ($index:ident < $count:expr => $body:block) => {
        unrolled!($index < $count => $body, 0 1 2 3 4 5)
    };
    ($index:ident < $count:expr => $body:block, $($each:literal)*) => {
        const { assert!($count <= 6) };
        $(if const { $each < $count } {
            let $index = const { if $each < $count { $each } else { 0 } };
            $body
        })*
    };
}

/// Whether a set of instructions can have one for dot products, or can lack it.
const fn may_have_dot<S: super::simd::Instructions>(has_dot: bool) -> bool {
    !matches!(S::HAS_DOT, Some(known) if known != has_dot)
}

mod blocked;
mod codes;
mod decoded;
mod gemm;
mod integer;
mod matrix;
mod micro;
mod operands;
mod pack;
#[cfg(test)]
mod tests;
mod upcoming;
mod vector;

pub use blocked::{GEMM_SCRATCH, GemmShape};
pub use codes::{Arranged, CodeFormat, Codes, Lines, Packing, RoundedRows, Shifts};
pub use decoded::Decoded;
pub use gemm::{Arrangement, Gemm};
pub use integer::{
    ByteMatrix, ByteRows, Grid, IntGemm, IntOutput, IntRight, PackedBytes, Rescale, Rescaling,
};
pub use matrix::{Matrix, MatrixElement};
pub use micro::{Addend, TILE_ROWS, multiply};
pub use operands::{Left, Matrices, Right};
pub use pack::{PackedB, Panels, WIDEST_PANEL, pack_rows};
pub use upcoming::Upcoming;
pub use vector::add_product;
