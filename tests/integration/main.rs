//! The integration tests: one binary, with a module for each subject.
mod cookbook;
mod dsl;
mod ir;
mod onnx;
mod ops;
mod session;
mod tutorial;
mod ui;
