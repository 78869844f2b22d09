//! onnxruntime's own ops for quantised models, in its domain `com.microsoft`. Each is a formula of other ops, which the
//! patterns then find as they would in any graph.
//!
//! All are `overridable`, since a program may have declared one before we did.

mod blocks;
mod products;
mod quantized;

pub use blocks::{GatherBlockQuantized, MatMulBnb4, MatMulNBits};
pub use products::{DynamicQuantizeMatMul, MatMulIntegerToFloat, QGemm};
pub use quantized::{
    QLinearAdd, QLinearAveragePool, QLinearConcat, QLinearGlobalAveragePool, QLinearLeakyRelu, QLinearMul,
    QLinearReduceMean, QLinearSigmoid, QLinearSoftmax, QLinearWhere,
};

const MICROSOFT: &str = "com.microsoft";
