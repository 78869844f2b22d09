//! Files: ONNX models and tensors, safetensors, and NumPy's `.npy` and `.npz`.
//!
//! Readers check every size against the file before they allocate, and say what a file is when it is not what
//! was asked for. Writers replace their target only once the new file is complete.

mod files;
mod identify;
pub(crate) mod inputs;
mod npy;
mod npy_header;
mod npz;
pub mod onnx;
mod replace;
mod safetensors;
#[cfg(test)]
mod tests;

pub use self::safetensors::Safetensors;
pub use npy::{read_npy, write_npy};
pub use npz::{read_npz, write_npz};
pub use onnx::pb::{read_pb, write_pb};
pub(crate) use replace::write_atomically;
#[cfg(feature = "cli")]
pub(crate) use {
    onnx::pb::write_value,
    replace::{Replacements, exit},
};

// Files hold little-endian numbers, and weights are used as they are read.
const _: () = assert!(cfg!(target_endian = "little"), "opweave needs a little-endian target");
