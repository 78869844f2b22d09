//! Ops that read, write or find elements by their indices.

mod export;
mod find;
mod gather;
mod gradients;
mod locate;
mod neighbours;
mod one_hot;
mod reduction;
mod samples;
mod scatter;
mod top_k;

pub use find::{Compress, NonZero, Unique};
pub use gather::{Gather, GatherElements, GatherNd};
pub(crate) use locate::position;
pub use one_hot::OneHot;
pub use reduction::Reduction;
pub use scatter::{
    CacheMode, Scatter, ScatterElements, ScatterElementsInplace, ScatterNd, ScatterNdInplace, TensorScatter,
    TensorScatterInplace,
};
pub use top_k::TopK;
pub(crate) use top_k::sort_key;
