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
pub(crate) use kernel::{Linear, infer_product};
pub use matmul::{Gemm, MatMul};
pub(crate) use matmul::{affine, as_matrices, product, scaled, scaled_product};
pub(crate) use operand::Operand;
pub use quantized::{MatMulInteger, MatMulPow2Scaled, QLinearMatMul};
pub(crate) use quantized::{
    as_list, centred, per_row, requantizing_factors, round_steps, scaled_sums, widen_scaled,
};
