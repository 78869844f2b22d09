//! The integration tests: one binary, with a module for each subject.
mod arena;
mod command_line;
mod control;
mod cookbook;
mod devices;
mod dsl;
mod families;
mod figures;
mod files;
mod formulas;
mod fusion;
mod gradients;
mod inplace;
mod ir;
mod layers;
mod limits;
mod memory;
mod new_crate;
mod numerics;
mod onnx;
mod ops;
mod passes;
mod patterns;
mod plans;
mod random_graphs;
mod replicas;
mod schedule;
mod self_test;
mod session;
mod soak;
mod toolkit;
mod training;
mod tutorial;
mod ui;
mod wrong_ops;

#[global_allocator]
static ALLOCATOR: opweave_tests::counting::Counting = opweave_tests::counting::Counting;
