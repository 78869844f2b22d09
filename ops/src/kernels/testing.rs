//! What the kernels' tests share.

pub(super) use opweave::kernel::testing::*;

use super::{Images, Window};

/// The taps of an output pixel that are inside the image, each with the input pixel that it reads.
pub(super) fn sources(
    window: &Window,
    images: &Images,
    pixel: usize,
) -> impl Iterator<Item = (usize, usize)> {
    let Images { input, output: [height, width], pads, .. } = *images;
    let (image, at) = (pixel / width / height, [pixel / width % height, pixel % width]);
    let along = move |axis: usize, tap: usize| {
        let padded = at[axis] * window.strides[axis] + tap * window.dilations[axis];
        padded.checked_sub(pads[axis]).filter(|&position| position < input[axis])
    };
    (0..window.taps()).filter_map(move |tap| {
        let (row, col) = (along(0, tap / window.size[1])?, along(1, tap % window.size[1])?);
        Some((tap, (image * input[0] + row) * input[1] + col))
    })
}

pub(super) fn softmax_of(row: Vec<f64>) -> Vec<f64> {
    let top = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let sum: f64 = row.iter().map(|x| (x - top).exp()).sum();
    row.iter().map(|x| (x - top).exp() / sum).collect()
}
