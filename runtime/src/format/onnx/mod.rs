//! ONNX models, to and from a [`Graph`](crate::ir::Graph).

mod detach;
mod export;
mod external;
mod import;
mod lenient;
mod location;
mod metadata;
mod model_file;
pub(super) mod pb;
#[doc(hidden)]
pub mod proto;
pub(crate) mod reserved;
mod skim;
mod sparse;
mod tensors;
mod types;
mod wire;

#[cfg(feature = "python")]
pub(crate) use detach::detach;
pub use export::{Export, Schemas, save, to_bytes};
#[cfg(any(feature = "cli", feature = "python"))]
pub(crate) use import::open;
pub use import::{from_bytes, from_bytes_in, load};
pub(crate) use model_file::ModelFile;
pub(crate) use wire::text;

/// The newest opset of the standard domain whose ops are known.
pub const NEWEST_OPSET: u32 = 29;
