//! A graph is compiled once for a family of shapes, and bound to each.

mod generate;
mod matrix;
mod random;
mod templates;
mod updates;
