//! The standard ops, by family.

mod maths;
mod rows;
mod shapes;
