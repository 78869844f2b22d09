//! Ops that draw random numbers.
//!
//! Every draw follows from the session's seed, the node and the run. An op's own `seed` picks a stream
//! within those, so that a seeded node still draws anew at each run.

mod distributions;
mod dropout;

pub use distributions::{
    Bernoulli, Multinomial, RandomNormal, RandomNormalLike, RandomUniform, RandomUniformLike,
};
pub use dropout::Dropout;
