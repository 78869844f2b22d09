//! The standard ops, by family.

mod classical;
mod layers;
mod maths;
mod rows;
mod shapes;
