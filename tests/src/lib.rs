//! Fixtures shared by the integration tests and the benchmarks.

pub mod counting;
pub mod network;
pub mod onnx;
pub mod soak;
