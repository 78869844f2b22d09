//! Matrix products.

mod export;
mod finish;
mod grouped;
mod integer;
mod kernel;
mod matmul;
mod operand;
mod plain;
mod quantized;

pub(crate) use finish::{check_no_affine, with_epilogue};
pub use grouped::GroupedMatMul;
pub(crate) use kernel::Linear;
pub use matmul::{Gemm, MatMul};
pub(crate) use matmul::{affine, product, scaled, scaled_product};
pub(crate) use operand::Operand;
pub use quantized::{MatMulInteger, MatMulPow2Scaled, QLinearMatMul};
pub(crate) use quantized::{centred, requantize, widen_scaled};
