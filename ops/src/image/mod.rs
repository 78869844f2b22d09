//! Ops that resample images, or pick regions of them.

mod col2im;
mod export;
mod filter;
mod grid;
mod resample;
mod resize;
mod roi;
mod samples;
mod suppression;
mod upsample;

pub use col2im::Col2Im;
pub use filter::Interpolation;
pub use grid::{AffineGrid, GridPadding, GridSample};
pub use resample::{CoordinateMode, NearestMode};
pub use resize::{AspectRatioPolicy, Resize};
pub use roi::{MaxRoiPool, RoiAlign, RoiCoordinates, RoiPooling};
pub use suppression::NonMaxSuppression;
pub use upsample::Upsample;
