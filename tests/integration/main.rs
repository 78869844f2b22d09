//! The integration tests: one binary, with a module for each subject.
mod dsl;
mod onnx;
mod ops;
mod ui;
