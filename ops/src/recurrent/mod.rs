//! Recurrent layers.

mod activation;
mod kernel;
mod standard;

pub use standard::{Gru, Lstm, Rnn, SequenceDirection};
