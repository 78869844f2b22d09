//! Pooling. Like a convolution, each op moves the channels last and back.

mod global;
mod indices;
mod kernel;
mod standard;

pub(crate) use global::GlobalAverageChannelsLast;
pub use global::{GlobalAveragePool, GlobalLpPool, GlobalMaxPool};
pub use indices::MaxUnpool;
pub(crate) use kernel::{PoolChannelsLast, PoolMode};
pub use standard::{AveragePool, LpPool, MaxPool};
pub(crate) use standard::{p_norm, window_sums};
