//! The standard ops of opweave.

mod kernels;
