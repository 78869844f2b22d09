//! The tuned loops behind the ops that take most of a model's time.
//!
//! Each is written once over [`simd::Simd`] and compiled for every instruction set. None allocates
//! when it runs: working memory is the caller's, sized by a `scratch_len` beside the kernel. The ops
//! check what users supply, so arguments that do not fit together are a bug and panic.
//!
//! Soundness does not rest on those checks: a hand-written op can call any of ours with tensors of any shapes.
//! Each module that allows `unsafe` checks, in release builds and without wrapping, what its blocks rely on.

mod attention;
mod buffer;
mod conv;
mod cpu;
mod format;
mod gemm;
mod integer;
mod matrix;
mod pooling;
mod rows;
mod simd;
#[cfg(test)]
mod testing;
mod tile;
mod window;

pub(crate) use attention::{Attention, AttentionShape, Cleared, Flags, Heads, Masks};
pub(crate) use conv::{Conv, Filter, PackedFilter};
pub(crate) use cpu::Cpu;
pub(crate) use format::Format;
pub(crate) use gemm::blocked::GemmShape;
pub(crate) use gemm::pack::PackedB;
pub(crate) use gemm::{Gemm, Matrices, Rhs};
pub(crate) use integer::{ByteMatrix, IntGemm, IntRhs, PackedBytes};
pub(crate) use matrix::Matrix;
pub(crate) use pooling::Pooling;
pub(crate) use rows::{Norm, softmax};
pub(crate) use tile::Epilogue;
pub(crate) use window::{Images, Window};
