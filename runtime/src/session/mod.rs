//! Compiles a graph for the inputs that it meets, and runs it.

mod eval;

pub use eval::{eval, eval_all};
