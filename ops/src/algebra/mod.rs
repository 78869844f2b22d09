//! Linear algebra beyond the matrix product.

mod det;
mod einsum;
mod equation;

pub use det::Det;
pub use einsum::Einsum;
