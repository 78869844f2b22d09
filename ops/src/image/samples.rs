//! Calls for the self-test, where it would not guess a valid one.

use super::col2im::{AddRuns, AddRunsFormula};
use super::filter::PlanarInterpolation;
use super::grid::{GridSampleV16, SamplePoints};
use super::resample::WeightedRows;
use super::roi::RoiAlignV10;
use super::upsample::{ResizeV10, UpsampleV1, UpsampleV7};
use super::*;

const REGION: [[f32; 4]; 1] = [[0.2, 0.4, 2.6, 3.1]];

crate::sampling::samples! {
    resize:
        Resize::default() => random([2, 3]).absent().input([1.5_f32, 2.0]),
        Resize { mode: Interpolation::Linear, ..Resize::default() } => random([4, 3]).absent().absent().input([3_i64, 5]),
        Resize { mode: Interpolation::Cubic, antialias: true, ..Resize::default() } => random([7]).absent().input([0.5_f32]);
    resize_v10: ResizeV10::default() => random([5, 2]).input([0.6_f32, 2.0]);
    upsample: Upsample::default() => random([2, 2]).input([1.0_f32, 2.5]);
    upsample_v7: UpsampleV7 { scales: vec![2.0], mode: Interpolation::Linear } => random([3]);
    upsample_v1:
        UpsampleV1 { height_scale: 2.0, width_scale: 1.5, mode: PlanarInterpolation::Bilinear } => random([1, 1, 2, 2]);
    weighted_rows:
        WeightedRows => random([2, 3, 2]).input([[0_i64, 1, 1], [2, 0, 1]]).random([2, 3]),
        WeightedRows => random([2, 3, 1]).input([[0_i64, 2]]).random([1, 2]);
    grid_sample: GridSample::default() => random([2, 2, 3, 4]).random([2, 1, 3, 2]);
    grid_sample_v16: GridSampleV16::default() => random([1, 2, 3, 4]).random([1, 2, 2, 2]);
    sample_points:
        SamplePoints { mode: Interpolation::Cubic, padding_mode: GridPadding::Reflection, align_corners: true }
            => random([2, 2, 3, 1]).random([2, 1, 3, 2]);
    affine_grid: AffineGrid::default() => random([2, 2, 3]).input([2_i64, 1, 2, 3]);
    roi_align: RoiAlign { output_width: 2, ..RoiAlign::default() } => random([2, 2, 4, 4]).input(REGION).input([1_i64]);
    roi_align_v10: RoiAlignV10::default() => random([1, 2, 4, 4]).input(REGION).input([0_i64]);
    max_roi_pool:
        MaxRoiPool { pooled_shape: vec![2, 2], spatial_scale: 1.0 } => random([1, 2, 4, 4]).input([[0_f32, 1.0, 0.0, 5.0, 2.0]]);
    non_max_suppression: NonMaxSuppression::default() => random([2, 5, 4]).random([2, 2, 5]).input([3_i64]).input([0.3_f32]);
    col2_im: Col2Im::default() => random([1, 4, 4]).input([2_i64, 3]).input([1_i64, 2]);
    add_runs:
        AddRuns { step: 1, size: 5 } => random([2, 2, 3]).input([0_i64, 2]),
        AddRuns { step: 2, size: 6 } => random([2, 3, 2]).input([3_i64, 0, 1]);
    add_runs_formula: AddRunsFormula { step: 2, size: 6 } => random([2, 3, 2]).input([3_i64, 0, 1]);
}
