//! Fourier transforms, and the windows and filters used with them.

mod fourier;
mod mel;
mod samples;
mod window;

pub use fourier::{Dft, Stft};
pub use mel::MelWeightMatrix;
pub use window::{BlackmanWindow, HammingWindow, HannWindow};
