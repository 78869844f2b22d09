//! Pooling regions of interest to a fixed size.

use std::ops::Range;

use opweave::prelude::*;

use super::filter::weighted_sum;
use super::samples;
use crate::ONNX;
use crate::compose::table::entries;

/// How `RoiAlign` combines the samples in a bin.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RoiPooling {
    /// Their mean.
    Avg,
    /// The largest weighted neighbour of any of them.
    Max,
}

/// Where `RoiAlign` takes the centre of a pixel to be.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RoiCoordinates {
    /// Half way between two whole numbers.
    HalfPixel,
    /// At a whole number. A region is then at least one pixel in size.
    OutputHalfPixel,
}

/// The most samples along one side of a bin. A region that needs more lies far outside any image.
const MAX_SAMPLES: usize = 1 << 16;

/// Cuts each region into bins, and pools linearly interpolated samples in each.
#[op(domain = ONNX, since = [16, 22], independent(count), samples = samples::roi_align)]
pub fn roi_align<T: Float>(
    #[shape(n, c, h, w)] x: In<T>,
    /// The corners of each region: left, top, right, bottom.
    #[shape(count, 4)]
    rois: In<T>,
    #[shape(count)] batch_indices: In<i64>,
    #[attr(default = RoiCoordinates::HalfPixel)] coordinate_transformation_mode: RoiCoordinates,
    #[attr(default = RoiPooling::Avg)] mode: RoiPooling,
    #[attr(default = 1)] output_height: usize,
    #[attr(default = 1)] output_width: usize,
    /// The samples along each side of a bin; 0 means one for each pixel.
    #[attr(default = 0)]
    sampling_ratio: usize,
    /// What the corners are multiplied by.
    #[attr(default = 1.0)]
    spatial_scale: f32,
    #[shape(count, c, output_height, output_width)] mut y: Out<T>,
    #[dim] n: usize,
    #[dim] c: usize,
    #[dim] h: usize,
    #[dim] w: usize,
) -> Result<()> {
    let (bins, mut rows, mut columns) = (output_height * output_width, Side::default(), Side::default());
    for (roi, results) in interruptible(y.chunks_exact_mut((c * bins).max(1)).enumerate()) {
        let images = &x[image_index(batch_indices[roi], n)? * c * h * w..];
        let [left, top, right, bottom] =
            std::array::from_fn(|i| (rois[4 * roi + i] * T::of(spatial_scale)).to_f64());
        rows.place(top..bottom, output_height, h, sampling_ratio, coordinate_transformation_mode)?;
        columns.place(left..right, output_width, w, sampling_ratio, coordinate_transformation_mode)?;
        let samples = rows.samples * columns.samples;
        let share = 1.0 / samples.max(1) as f64;
        for (channel, results) in results.chunks_exact_mut(bins.max(1)).enumerate() {
            let image = &images[channel * h * w..][..h * w];
            for (bin, results) in interruptible(results.chunks_exact_mut(output_width).enumerate()) {
                let rows_in = rows.bin(bin);
                for (bin, result) in results.iter_mut().enumerate() {
                    let columns_in = columns.bin(bin);
                    let line = |row: usize| {
                        let line = &image[row * w..][..w];
                        columns_in.iter().map(move |&(column, across)| line[column].to_f64() * across)
                    };
                    *result = T::of(match mode {
                        RoiPooling::Avg => {
                            let across = |row: usize| {
                                weighted_sum(columns_in, |column| image[row * w + column].to_f64())
                            };
                            weighted_sum(rows_in, across) * share
                        }
                        RoiPooling::Max => {
                            // A sample outside the image counts as zero.
                            let is_cut = samples == 0 || rows_in.len() * columns_in.len() < 4 * samples;
                            let terms = rows_in
                                .iter()
                                .flat_map(|&(row, down)| line(row).map(move |term| term * down));
                            terms.fold(if is_cut { 0.0 } else { f64::NEG_INFINITY }, f64::max)
                        }
                    });
                }
            }
        }
    }
    Ok(())
}

/// Cuts each region into bins, and pools linearly interpolated samples in each.
#[op(domain = ONNX, name = "RoiAlign", since = 10, composite, samples = samples::roi_align_v10)]
pub(super) fn roi_align_v10(
    g: &mut Graph,
    x: Value,
    rois: Value,
    batch_indices: Value<i64>,
    #[attr(default = RoiPooling::Avg)] mode: RoiPooling,
    #[attr(default = 1)] output_height: usize,
    #[attr(default = 1)] output_width: usize,
    #[attr(default = 0)] sampling_ratio: usize,
    #[attr(default = 1.0)] spatial_scale: f32,
) -> Result<Value> {
    let coordinate_transformation_mode = RoiCoordinates::OutputHalfPixel;
    RoiAlign {
        coordinate_transformation_mode,
        mode,
        output_height,
        output_width,
        sampling_ratio,
        spatial_scale,
    }
    .apply(g, x, rois, batch_indices)
}

/// The samples along one side of a region.
#[derive(Default)]
struct Side {
    /// In each bin, whether inside the image or not.
    samples: usize,
    /// The index and weight of both neighbours of each sample that is inside.
    taps: Vec<(usize, f64)>,
    bins: Vec<Range<usize>>,
}

impl Side {
    fn place(
        &mut self,
        span: Range<f64>,
        bins: usize,
        dim: usize,
        ratio: usize,
        mode: RoiCoordinates,
    ) -> Result<()> {
        let (start, len) = match mode {
            RoiCoordinates::HalfPixel => (span.start - 0.5, span.end - span.start),
            RoiCoordinates::OutputHalfPixel => (span.start, (span.end - span.start).max(1.0)),
        };
        let bin_len = len / bins as f64;
        self.samples = if ratio > 0 { ratio } else { (bin_len as f32).ceil() as usize };
        let is_sane = self.samples <= MAX_SAMPLES && entries(&[bins, self.samples]).is_ok();
        ensure!(is_sane, Limit: "the region from {} to {} needs too many samples", span.start, span.end);
        self.taps.clear();
        self.bins.clear();
        for bin in 0..bins {
            let first = self.taps.len();
            let positions = (0..self.samples)
                .map(|i| start + (bin as f64 + (i as f64 + 0.5) / self.samples as f64) * bin_len);
            for position in positions.filter(|position| dim > 0 && (-1.0..=dim as f64).contains(position)) {
                let position = position.clamp(0.0, (dim - 1) as f64);
                let (low, fraction) = (position as usize, position.fract());
                self.taps.extend([(low, 1.0 - fraction), ((low + 1).min(dim - 1), fraction)]);
            }
            self.bins.push(first..self.taps.len());
        }
        Ok(())
    }

    fn bin(&self, bin: usize) -> &[(usize, f64)] {
        &self.taps[self.bins[bin].clone()]
    }
}

fn image_index(index: i64, batch: usize) -> Result<usize> {
    ensure!((0..batch as i64).contains(&index), "a region is in image {index}, but the batch has {batch}");
    Ok(index as usize)
}

/// Cuts each region into bins of whole pixels, and takes the largest in each; zero if there is none.
#[op(domain = ONNX, since = [1, 22], infer = infer_max_pool, samples = samples::max_roi_pool)]
pub fn max_roi_pool<T: Float>(
    #[shape(n, c, h, w)] x: In<T>,
    /// The image that each region is in, and its corners: left, top, right, bottom.
    #[shape(_, 5)]
    rois: In<T>,
    #[attr] pooled_shape: &[usize],
    /// What the corners are multiplied by.
    #[attr(default = 1.0)]
    spatial_scale: f32,
    mut y: Out<T>,
    #[dim] n: usize,
    #[dim] c: usize,
    #[dim] h: usize,
    #[dim] w: usize,
) -> Result<()> {
    let (height, width) = (pooled_shape[0], pooled_shape[1]);
    for (roi, results) in
        interruptible(rois.chunks_exact(5).zip(y.chunks_exact_mut((c * height * width).max(1))))
    {
        let images = &x[image_index(roi[0].cast(), n)? * c * h * w..];
        let [left, top, right, bottom] =
            std::array::from_fn(|i| (roi[i + 1].to_f32() * spatial_scale).round());
        let rows: Vec<_> = (0..height).map(|bin| pixels(top, bottom, bin, height, h)).collect();
        let columns: Vec<_> = (0..width).map(|bin| pixels(left, right, bin, width, w)).collect();
        for (channel, results) in interruptible(results.chunks_exact_mut((height * width).max(1)).enumerate())
        {
            let image = &images[channel * h * w..];
            for (rows, results) in rows.iter().zip(results.chunks_exact_mut(width)) {
                for (columns, result) in columns.iter().zip(results) {
                    let mut top =
                        if rows.is_empty() || columns.is_empty() { T::ZERO } else { T::NEG_INFINITY };
                    for row in rows.clone() {
                        top = image[row * w..][columns.clone()].iter().copied().fold(top, T::maximum);
                    }
                    *result = top;
                }
            }
        }
    }
    Ok(())
}

/// The pixels of an axis that one of the `bins` from `first` to `last` touches.
fn pixels(first: f32, last: f32, bin: usize, bins: usize, dim: usize) -> Range<usize> {
    let len = (last - first + 1.0).max(1.0) / bins as f32;
    let start = ((first + (bin as f32 * len).floor()) as usize).min(dim);
    start..((first + ((bin + 1) as f32 * len).ceil()) as usize).clamp(start, dim)
}

fn infer_max_pool(op: &MaxRoiPool, cx: &mut Infer) -> Result<()> {
    let &[height, width] = &op.pooled_shape[..] else {
        bail!(Attribute: "`pooled_shape` is {:?}, but it must hold a height and a width", op.pooled_shape);
    };
    cx.set_shape("y", [cx.shape("rois")?[0], cx.shape("x")?[1], height, width])
}
