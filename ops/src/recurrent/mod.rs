//! Recurrent layers.

mod activation;
mod gradient;
mod kernel;
mod padding;
mod standard;

pub use standard::{Gru, Lstm, Rnn, SequenceDirection};
