//! The integration tests: one binary, with a module for each subject.
mod cookbook;
mod devices;
mod dsl;
mod gradients;
mod ir;
mod memory;
mod onnx;
mod ops;
mod patterns;
mod self_test;
mod session;
mod tutorial;
mod ui;
