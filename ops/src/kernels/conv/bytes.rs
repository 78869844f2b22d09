//! Convolution of channels-last images of bytes, with exact sums.

use std::ops::Range;

use opweave::Result;
use opweave::kernel::product::{ByteMatrix, ByteRows, IntGemm, IntOutput, IntRight, PackedBytes, Rescale};
use opweave::kernel::tiles::{Cpu, Tile, image_rows, scratch_for, shares};
use opweave::kernel::{Byte, Epilogue, Prepared};

use super::depthwise::{self, WeightedSum};
use super::{Filter, implicit};
use crate::kernels::ends::{Centred, Rescaled};
use crate::kernels::window::{Axis, Images, Slide};

impl Filter {
    /// The scratch that [`IntConv::run`] needs.
    pub(crate) fn int_scratch_len(&self, images: &Images, threads: usize) -> usize {
        if self.sums_bytes_as_floats() {
            return scratch_for(1, depthwise::weights_len(self));
        }
        implicit::product_shape(self, images).int_scratch_len(threads)
    }

    /// Whether it is depthwise, with so few taps that `f32` holds their sums exactly.
    fn sums_bytes_as_floats(&self) -> bool {
        self.is_depthwise() && self.window.taps() <= Rescaled::<i32>::MOST_PRODUCTS
    }

    /// One group's part of the weights, as the right operand of a product.
    fn group<'a>(&self, weights: ByteMatrix<'a>, group: usize) -> IntRight<'a> {
        let bytes = &weights.bytes[group * self.outputs * weights.strides[0]..];
        let weights = ByteMatrix { bytes, shape: [self.outputs, weights.shape[1]], ..weights }.transposed();
        IntRight::Filter { weights, taps: self.window.taps() }
    }
}

/// The weights of each group, packed once.
pub(crate) struct PackedByteFilter(Vec<PackedBytes>);

impl PackedByteFilter {
    /// `weights` has the shape [`Filter::weights_shape`]. Those of a depthwise filter are not worth packing.
    pub(crate) fn new(cpu: Cpu<'_>, filter: &Filter, weights: ByteMatrix<'_>) -> Result<Option<Self>> {
        if filter.sums_bytes_as_floats() {
            return Ok(None);
        }
        let groups = (0..filter.groups).map(|group| PackedBytes::new(cpu, filter.group(weights, group)));
        groups.collect::<Result<_>>().map(|groups| Some(Self(groups)))
    }

    /// Writes the weights back, row after row.
    pub(crate) fn unpack<W: Byte>(&self, to: &mut [W]) {
        for (group, packed) in self.0.iter().enumerate() {
            let [row, outputs] = packed.shape();
            packed.unpack(&mut to[group * outputs * row..], [1, row]);
        }
    }
}

impl Prepared for PackedByteFilter {
    fn bytes(&self) -> usize {
        self.0.iter().map(PackedBytes::bytes).sum()
    }
}

/// The weights of an [`IntConv`].
#[derive(Clone, Copy)]
pub(crate) enum ByteWeights<'a> {
    /// Of the shape [`Filter::weights_shape`].
    Plain(ByteMatrix<'a>),
    Packed(&'a PackedByteFilter),
}

/// `y = rescale((x - x_zero) ⋆ (weights - w_zero))`, where `x` and `y` are `[image, row, column, channel]`.
pub(crate) struct IntConv<'a> {
    pub(crate) filter: Filter,
    pub(crate) images: Images,
    pub(crate) x: &'a [u8],
    pub(crate) is_signed: bool,
    pub(crate) x_zero: u8,
    pub(crate) weights: ByteWeights<'a>,
    /// None, one, or one for each output channel.
    pub(crate) w_zero: &'a [u8],
    pub(crate) rescale: Rescale<'a>,
}

impl IntConv<'_> {
    /// `scratch` is sized by [`Filter::int_scratch_len`].
    pub(crate) fn run<Y: IntOutput>(
        &self,
        cpu: Cpu<'_>,
        y: &mut [Y],
        epilogue: Epilogue<'_, Y>,
        scratch: &mut [f32],
    ) {
        let Self { filter, images, .. } = self;
        assert_eq!(self.x.len(), images.input_pixels() * filter.groups * filter.inputs);
        assert_eq!(y.len(), images.output_pixels() * filter.groups * filter.outputs);
        if y.is_empty() {
            return;
        }
        if let (ByteWeights::Plain(weights), true) = (self.weights, filter.sums_bytes_as_floats()) {
            let arranged = shares(scratch, depthwise::weights_len(filter)).next().unwrap_or_default();
            self.arrange(weights, arranged);
            let source = &Centred::new(self.is_signed, value(self.x_zero, self.is_signed));
            let fold = WeightedSum::<1> { weights: arranged, bias: None, limits: None };
            let slide =
                Slide { window: &filter.window, images, channels: filter.groups, x: self.x, source, fold };
            return slide.run(cpu, &Rescaled::whole(self.rescale), y, epilogue);
        }
        for group in 0..filter.groups {
            let first = group * filter.outputs;
            let b = match self.weights {
                ByteWeights::Plain(weights) => filter.group(weights, group),
                ByteWeights::Packed(packed) => IntRight::Packed(&packed.0[group]),
            };
            let finish = |start, stride, rows: &mut dyn Iterator<Item = &mut [Y]>| {
                epilogue.apply_rows(first + start, stride, rows);
            };
            let product = IntGemm {
                a: &Windows { conv: self, group },
                a_zero: &[self.x_zero],
                b,
                b_zero: if self.w_zero.len() > 1 {
                    &self.w_zero[first..][..filter.outputs]
                } else {
                    self.w_zero
                },
                rescale: self.rescale.skip(first),
                epilogue: Epilogue::new(&finish),
            };
            product.run(cpu, &mut y[first..], filter.groups * filter.outputs, scratch);
        }
    }

    /// Writes depthwise weights, less their zero points, as `[tap, channel]`.
    fn arrange(
        &self,
        ByteMatrix { bytes, signed, shape: [channels, taps], strides }: ByteMatrix<'_>,
        to: &mut [f32],
    ) {
        for channel in 0..channels {
            let zero =
                self.w_zero.get(channel).or(self.w_zero.first()).map_or(0, |&zero| value(zero, signed));
            for tap in 0..taps {
                let weight = value(bytes[channel * strides[0] + tap * strides[1]], signed);
                to[tap * channels + channel] = (weight - zero) as f32;
            }
        }
    }
}

fn value(byte: u8, is_signed: bool) -> i32 {
    if is_signed { byte.cast_signed().into() } else { byte.into() }
}

/// The windows of one group of the input, with a row for each output pixel. The padding holds the zero point.
struct Windows<'a> {
    conv: &'a IntConv<'a>,
    group: usize,
}

impl ByteRows for Windows<'_> {
    fn shape(&self) -> [usize; 2] {
        [self.conv.images.output_pixels(), self.conv.filter.weights_shape()[1]]
    }

    fn is_signed(&self) -> bool {
        self.conv.is_signed
    }

    fn in_memory(&self) -> Option<ByteMatrix<'_>> {
        let IntConv { filter, images, x, is_signed, .. } = self.conv;
        filter.is_pointwise(images).then(|| ByteMatrix {
            bytes: &x[self.group * filter.inputs..],
            signed: *is_signed,
            shape: self.shape(),
            strides: [filter.groups * filter.inputs, 1],
        })
    }

    fn copy(&self, pixels: Range<usize>, mut to: Tile<'_, u8>) {
        let IntConv { filter, images, x, x_zero, .. } = self.conv;
        let [down, across] = Axis::both(&filter.window, images);
        let (inputs, channels) = (filter.inputs, filter.groups * filter.inputs);
        // Where the taps of a row lie next to each other in the input, they are copied as one.
        let joined = if filter.groups == 1 && across.dilation == 1 { across.size } else { 1 };
        let mut done = 0;
        for (image, row, cols) in image_rows(images.output, pixels) {
            let row_taps = down.inside(row);
            for (cols, col_taps) in across.runs(cols) {
                let mut windows = to.block(done..done + cols.len(), 0..self.shape()[1]);
                done += cols.len();
                if row_taps.len() < down.size || col_taps.len() < across.size {
                    windows.rows().for_each(|window| window.fill(*x_zero));
                }
                for row_tap in row_taps.clone() {
                    let line = (image * down.input + down.source(row, row_tap)) * across.input;
                    for col_tap in col_taps.clone().step_by(joined) {
                        let start = (row_tap * across.size + col_tap) * inputs;
                        let len = joined.min(col_taps.end - col_tap) * inputs;
                        let first =
                            (line + across.source(cols.start, col_tap)) * channels + self.group * inputs;
                        let part = windows.block(0..cols.len(), start..start + len);
                        copy_runs(&x[first..], across.stride.saturating_mul(channels), part);
                    }
                }
            }
        }
    }
}

/// Fills each row of a tile from the bytes that start `stride` after those of the row before.
fn copy_runs(from: &[u8], stride: usize, mut to: Tile<'_, u8>) {
    /// Two copies of a fixed length, which overlap, are far quicker than a call for each short row.
    fn by_ends<const N: usize>(from: &[u8], stride: usize, mut to: Tile<'_, u8>) {
        for (row, to) in to.rows().enumerate() {
            let (from, last) = (&from[row * stride..][..to.len()], to.len() - N);
            to[..N].copy_from_slice(&from[..N]);
            to[last..][..N].copy_from_slice(&from[last..][..N]);
        }
    }
    match to.shape()[1] {
        8..16 => by_ends::<8>(from, stride, to),
        16..=32 => by_ends::<16>(from, stride, to),
        len => {
            for (row, to) in to.rows().enumerate() {
                to.copy_from_slice(&from[row * stride..][..len]);
            }
        }
    }
}
