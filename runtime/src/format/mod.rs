//! Files: ONNX models and tensors, safetensors, and NumPy's `.npy` and `.npz`.
//!
//! Readers check every size against the file before they allocate, and say what a file is when it is not what
//! was asked for. Writers replace their target only once the new file is complete.

mod files;
mod identify;
mod npy;
mod npy_header;
mod npz;
pub mod onnx;
mod safetensors;
#[cfg(test)]
mod tests;

pub use self::safetensors::Safetensors;
pub(crate) use files::write_atomically;
pub use npy::{read_npy, write_npy};
pub use npz::{read_npz, read_npz_within, write_npz};
pub use onnx::pb::{read_pb, write_pb};

/// The most bytes that compressed or sparse data may expand to, unless the caller sets another limit: 4 GiB.
pub const DEFAULT_EXPANSION_LIMIT: u64 = 4 << 30;

// Files hold little-endian numbers, and mapped weights are used as they lie.
const _: () = assert!(cfg!(target_endian = "little"), "opweave needs a little-endian target");
