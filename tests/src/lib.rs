//! Fixtures shared by the integration tests and the benchmarks.

pub mod onnx;
