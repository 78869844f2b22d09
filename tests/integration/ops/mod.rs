//! The standard ops, by family.

mod layers;
mod maths;
mod rows;
mod shapes;
