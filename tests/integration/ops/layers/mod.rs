//! Products, convolution, pooling, normalisation, attention and recurrent layers.

mod attention;
mod compiled;
mod conv;
mod linear;
mod norm;
mod pool;
mod recurrent;

use super::rows::{run, table};
