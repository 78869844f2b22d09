//! Normalisation. Statistics are always computed in at least `f32`.

mod batch;
mod export;
mod layer;
mod local;
mod moments;
mod nonstandard;
mod rows;

pub use batch::BatchNormalization;
pub use layer::{GroupNormalization, InstanceNormalization, LayerNormalization, RmsNormalization};
pub use local::{LpNormalization, Lrn, MeanVarianceNormalization};
pub(crate) use moments::inverse_deviation;
pub(crate) use rows::{RowNorm, RowNormBackward};
