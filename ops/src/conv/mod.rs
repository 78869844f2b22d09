//! Convolutions.

mod build;
mod causal;
mod columns;
mod deform;
mod gradient;
mod kernel;
mod quantized;
mod standard;
mod window;

pub(crate) use build::{Channels, convolve};
pub use causal::{CausalConvWithState, ConvActivation};
pub(crate) use columns::{Fold, Unfold, spatial};
pub use deform::DeformConv;
pub(crate) use kernel::{ConvChannelsLast, filter, infer_convolution};
pub use quantized::{ConvInteger, ConvPow2Scaled, QLinearConv};
pub(crate) use standard::spread_size;
pub use standard::{Conv, ConvTranspose};
pub use window::AutoPad;
pub(crate) use window::{Axis, Walk, Window, WindowAttributes};
