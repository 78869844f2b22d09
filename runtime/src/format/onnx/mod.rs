//! ONNX files.

mod external;
mod model_file;
mod packing;
pub(super) mod pb;
pub mod proto;
mod sparse;
mod tensors;
mod types;
mod wire;

pub(crate) use model_file::ModelFile;
pub(crate) use types::{DeclaredDim, DeclaredType};
pub(crate) use wire::text;
