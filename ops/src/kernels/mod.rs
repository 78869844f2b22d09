//! The tuned loops of convolution, pooling and attention.
//!
//! They are safe code, written against `opweave::kernel` as any author's are. None allocates when it runs: working
//! memory is the caller's, sized by a `scratch_len` beside the kernel. The ops check what users supply, so arguments
//! that do not fit together are a bug and panic.

mod attention;
mod conv;
mod ends;
mod pooling;
#[cfg(test)]
mod testing;
mod window;

pub(crate) use attention::{
    Attention, AttentionShape, Blocks, Cleared, Gradient, Heads, Kind, OperandGradient, Scoring, classify,
    table_len,
};
pub(crate) use conv::{ByteWeights, Conv, Filter, IntConv, PackedByteFilter, PackedFilter, Weights};
pub(crate) use ends::{Centred, Floats, Rescaled};
pub(crate) use pooling::Pooling;
pub(crate) use window::{Images, Window};

/// `row += addend`, as far as both go.
#[inline(always)]
fn add_to(row: &mut [f32], addend: &[f32]) {
    for (x, addend) in row.iter_mut().zip(addend) {
        *x += addend;
    }
}
