//! Matrix products.

mod export;
mod finish;
mod grouped;
mod kernel;
mod matmul;
mod operand;
mod plain;
mod quantized;

pub(crate) use finish::{check_no_affine, with_epilogue};
pub use grouped::GroupedMatMul;
pub(crate) use kernel::{Linear, infer_product, split_product};
pub use matmul::{Gemm, MatMul};
pub(crate) use matmul::{affine, product, scaled, scaled_product};
pub(crate) use operand::Operand;
pub use quantized::{MatMulInteger, MatMulPow2Scaled, QLinearMatMul};
pub(crate) use quantized::{as_list, centred, requantizing_factors, round_steps, widen_scaled};
#[cfg(feature = "microsoft")]
pub(crate) use {matmul::as_matrices, quantized::per_row, quantized::scaled_sums};
