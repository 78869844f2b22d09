//! onnxruntime's own ops, in its domain `com.microsoft`. Each is a formula of other ops, which the patterns then find as
//! they would in any graph.
//!
//! All are `overridable`, since a program may have declared one before we did.

mod attention;
mod blocks;
mod classical;
mod fused;
mod grouped;
mod layers;
mod products;
mod quantized;
mod quantized_layers;

use opweave::prelude::*;

pub use attention::MultiHeadAttention;
pub use blocks::{GatherBlockQuantized, MatMulBnb4, MatMulNBits};
pub use grouped::GroupQueryAttention;
pub use layers::{
    BiasGelu, EmbedLayerNormalization, FastGelu, FusedMatMul, QuickGelu, SkipLayerNormalization,
    SkipSimplifiedLayerNormalization,
};
pub use products::{DynamicQuantizeMatMul, MatMulIntegerToFloat, QGemm};
pub use quantized::{
    QLinearAdd, QLinearAveragePool, QLinearConcat, QLinearGlobalAveragePool, QLinearLeakyRelu, QLinearMul,
    QLinearReduceMean, QLinearSigmoid, QLinearSoftmax, QLinearWhere,
};

const MICROSOFT: &str = "com.microsoft";

/// These ops stay at version 1 while they gain inputs and attributes. One that we lack is refused, if it is in use.
fn refuse(unsupported: &[(&str, bool)]) -> Result<()> {
    match unsupported.iter().find(|(_, is_used)| *is_used) {
        Some((name, _)) => Err(opweave::error!(Unsupported: "`{name}` is not implemented")
            .with_help("export the model without it")),
        None => Ok(()),
    }
}
