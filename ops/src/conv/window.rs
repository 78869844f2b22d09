//! The geometry of a window that slides over images with any number of spatial axes.

use std::ops::Range;

use opweave::ir::{AttrKind, AttrValue};
use opweave::prelude::*;
use smallvec::SmallVec;

use crate::compose::layers::count;
use crate::kernels::{self, Images};

/// Limits under which no arithmetic on positions can overflow, and no walk can exhaust the stack.
const MOST_AXES: usize = 8;
const LONGEST: usize = i32::MAX as usize;

/// How an image is padded before a window slides over it.
#[derive(Attr, Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AutoPad {
    /// As `pads` says.
    #[default]
    #[attr(name = "NOTSET")]
    NotSet,
    /// So that only the stride changes the size, with any odd padding at the end.
    #[attr(name = "SAME_UPPER")]
    SameUpper,
    /// So that only the stride changes the size, with any odd padding at the start.
    #[attr(name = "SAME_LOWER")]
    SameLower,
    /// Not at all.
    #[attr(name = "VALID")]
    Valid,
}

impl AutoPad {
    pub(super) fn keeps_size(self) -> bool {
        matches!(self, Self::SameUpper | Self::SameLower)
    }

    /// Shares padding between the start and the end.
    pub(super) fn share(self, total: usize) -> [usize; 2] {
        let before = if self == Self::SameUpper { total / 2 } else { total.div_ceil(2) };
        [before, total - before]
    }
}

/// A window along one axis. Its elements are called taps, and the places where it stops, positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Axis {
    pub(crate) size: usize,
    pub(crate) stride: usize,
    pub(crate) dilation: usize,
    pub(crate) pads: [usize; 2],
    /// How far the last position may reach beyond the padding.
    pub(crate) overhang: usize,
}

impl Axis {
    /// The distance that the taps cover.
    pub(crate) fn span(&self) -> usize {
        (self.size - 1) * self.dilation + 1
    }

    /// The taps of a position that fall within `pixels`, which are counted from the start of the padding.
    #[inline]
    pub(crate) fn taps_within(&self, position: usize, pixels: Range<usize>) -> Range<usize> {
        let start = position.saturating_mul(self.stride);
        if pixels.start <= start && start.saturating_add(self.span()) <= pixels.end {
            return 0..self.size;
        }
        let reaching = |edge: usize| edge.saturating_sub(start).div_ceil(self.dilation).min(self.size);
        reaching(pixels.start)..reaching(pixels.end)
    }

    fn numbers(&self) -> [usize; 6] {
        [self.size, self.stride, self.dilation, self.pads[0], self.pads[1], self.overhang]
    }
}

/// A window on each spatial axis. As an attribute, it is the six numbers of each [`Axis`] in turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Window(SmallVec<[Axis; 2]>);

impl Window {
    pub(crate) fn new(axes: impl IntoIterator<Item = Axis>) -> Result<Self> {
        let axes: SmallVec<_> = axes.into_iter().collect();
        let rank = axes.len();
        ensure!((1..=MOST_AXES).contains(&rank), Shape: "there must be from 1 to {MOST_AXES} spatial axes, but there are {rank}");
        for axis in &axes {
            let Axis { size, stride, dilation, .. } = *axis;
            ensure!(size.min(stride).min(dilation) > 0, Attribute: "a window's size, stride and dilation must be positive, but are {size}, {stride} and {dilation}");
            let most = axis.numbers().into_iter().max().unwrap_or(0);
            ensure!(most <= LONGEST, Limit: "a window's size, stride, dilation or padding is {most}, which is more than {LONGEST}");
        }
        let window = Self(axes);
        count(&window.sizes())?;
        Ok(window)
    }

    /// The same window on each of `rank` axes, for an op's samples.
    pub(crate) fn square(rank: usize, size: usize, stride: usize, pad: usize) -> Result<Self> {
        Self::new(vec![Axis { size, stride, dilation: 1, pads: [pad; 2], overhang: 0 }; rank])
    }

    pub(crate) fn axes(&self) -> &[Axis] {
        &self.0
    }

    pub(crate) fn sizes(&self) -> Shape {
        self.0.iter().map(|axis| axis.size).collect()
    }

    pub(crate) fn taps(&self) -> usize {
        self.0.iter().map(|axis| axis.size).product()
    }

    /// The shape `[batch, ..positions, channels]` of what comes of sliding over images of this shape.
    pub(crate) fn slide(&self, images: &[usize]) -> Result<Shape> {
        let rank = self.0.len();
        ensure!(images.len() == rank + 2, Shape: "the window has {rank} axes, so the input must have {}, but it has {}", rank + 2, images.len());
        let mut shape = Shape::from(images);
        for (dim, axis) in shape[1..].iter_mut().zip(&self.0) {
            let (padded, span) = (*dim + axis.pads[0] + axis.pads[1] + axis.overhang, axis.span());
            ensure!(padded >= span || *dim == 0, Shape: "the window spans {span} elements, but the padded input has only {padded}");
            *dim = padded.checked_sub(span).map_or(0, |room| room / axis.stride + 1);
        }
        Ok(shape)
    }

    /// The window as the tuned kernels take it, if it has at most two axes.
    pub(crate) fn planar(&self) -> Option<kernels::Window> {
        (self.0.len() <= 2).then(|| kernels::Window {
            size: self.pair(1, |axis| axis.size),
            strides: self.pair(1, |axis| axis.stride),
            dilations: self.pair(1, |axis| axis.dilation),
        })
    }

    /// For a planar window, the channels-last shapes of its input and output as the tuned kernels take them.
    pub(crate) fn images(&self, input: &[usize], output: &[usize]) -> Images {
        let plane =
            |shape: &[usize]| if let [_, rows, cols, _] = *shape { [rows, cols] } else { [1, shape[1]] };
        Images {
            count: input[0],
            input: plane(input),
            output: plane(output),
            pads: self.pair(0, |axis| axis.pads[0]),
        }
    }

    /// A number from each of the last two axes.
    pub(crate) fn pair(&self, absent: usize, number: impl Fn(&Axis) -> usize) -> [usize; 2] {
        [1, 0].map(|back| self.0.iter().nth_back(back).map_or(absent, &number))
    }
}

impl Attr for Window {
    const KIND: AttrKind = AttrKind::Ints;

    fn from_value(value: &AttrValue) -> Result<Self> {
        let numbers = Vec::<usize>::from_value(value)?;
        let (axes, []) = numbers.as_chunks() else {
            bail!(Attribute: "a window has six numbers for each axis")
        };
        Self::new(axes.iter().map(|&[size, stride, dilation, before, after, overhang]| Axis {
            size,
            stride,
            dilation,
            pads: [before, after],
            overhang,
        }))
    }

    fn to_value(&self) -> Option<AttrValue> {
        self.0.iter().flat_map(Axis::numbers).collect::<Vec<_>>().to_value()
    }
}

/// The attributes by which the standard ops describe a window.
#[derive(Clone, Copy, Default)]
pub(crate) struct WindowAttributes<'a> {
    pub(crate) auto_pad: AutoPad,
    pub(crate) kernel_shape: Option<&'a [usize]>,
    pub(crate) strides: Option<&'a [usize]>,
    pub(crate) dilations: Option<&'a [usize]>,
    pub(crate) pads: Option<&'a [usize]>,
}

impl WindowAttributes<'_> {
    /// The window as given, of which `sizes` are the sizes, before any automatic padding.
    pub(crate) fn explicit(&self, sizes: &[usize]) -> Result<Window> {
        let (rank, stated) =
            (sizes.len(), self.kernel_shape.filter(|shape| !shape.is_empty()).unwrap_or(sizes));
        ensure!(stated == sizes, Attribute: "`kernel_shape` is {stated:?}, but the weights' is {sizes:?}");
        let (strides, dilations) =
            (listed("strides", self.strides, rank, 1)?, listed("dilations", self.dilations, rank, 1)?);
        let pads = listed("pads", self.pads.filter(|_| self.auto_pad == AutoPad::NotSet), 2 * rank, 0)?;
        Window::new((0..rank).map(|i| Axis {
            size: sizes[i],
            stride: strides[i],
            dilation: dilations[i],
            pads: [pads[i], pads[rank + i]],
            overhang: 0,
        }))
    }

    /// The window over an input of the shape `[batch, channels, ..]`. With `round_up`, a last position
    /// that starts before the end of the input may reach beyond the padding.
    pub(crate) fn over(&self, input: &[usize], sizes: &[usize], round_up: bool) -> Result<Window> {
        let rank = sizes.len();
        ensure!(input.len() == rank + 2, Shape: "the window has {rank} axes, so the input must have {}, but its shape is {input:?}", rank + 2);
        let mut window = self.explicit(sizes)?;
        for (axis, &len) in window.0.iter_mut().zip(&input[2..]) {
            if self.auto_pad.keeps_size() && len > 0 {
                let reach = (len - 1) / axis.stride * axis.stride + axis.span();
                axis.pads = self.auto_pad.share(reach.saturating_sub(len));
            } else if round_up && self.auto_pad == AutoPad::NotSet {
                let padded = len + axis.pads[0] + axis.pads[1];
                let last = padded.saturating_sub(axis.span()).next_multiple_of(axis.stride);
                let overhang = (last + axis.span()).saturating_sub(padded);
                if last < len + axis.pads[0] && overhang < axis.stride {
                    axis.overhang = overhang;
                } else if overhang == 0 && last > 0 {
                    // Rounding up never keeps a position that starts in the padding at the end.
                    axis.pads[1] = axis.pads[1].saturating_sub(1);
                }
            }
        }
        Window::new(window.0)
    }
}

/// A list attribute, which is `len` times `default` if it is absent or empty.
pub(crate) fn listed(name: &str, given: Option<&[usize]>, len: usize, default: usize) -> Result<Shape> {
    match given {
        None | Some([]) => Ok(std::iter::repeat_n(default, len).collect()),
        Some(given) if given.len() == len => Ok(given.into()),
        Some(given) => bail!(Attribute: "`{name}` is {given:?}, but must have {len} values"),
    }
}

/// The taps of a window over one image. Pixels, positions and taps are each numbered in row-major order.
#[derive(Clone, Copy)]
pub(crate) struct Walk<'a> {
    axes: &'a [Axis],
    image: &'a [usize],
    positions: &'a [usize],
}

impl<'a> Walk<'a> {
    /// Both shapes begin with a batch axis and then the spatial ones.
    pub(crate) fn new(window: &'a Window, images: &'a [usize], positions: &'a [usize]) -> Self {
        let rank = window.0.len();
        Self { axes: &window.0, image: &images[1..=rank], positions: &positions[1..=rank] }
    }

    pub(crate) fn pixels(&self) -> usize {
        self.image.iter().product()
    }

    pub(crate) fn positions(&self) -> usize {
        self.positions.iter().product()
    }

    /// Calls `visit(tap, pixel)` for each tap of a position that is inside the image, in order.
    #[inline(always)]
    pub(crate) fn for_each_tap(&self, position: usize, mut visit: impl FnMut(usize, usize)) {
        // Along each axis: the taps inside, and where the window starts in the padded image.
        let mut inside = [const { (0..0, 0) }; MOST_AXES];
        let mut taps = [0; MOST_AXES];
        for (i, at) in self.coordinates(position) {
            let axis = &self.axes[i];
            let range = axis.taps_within(at, axis.pads[0]..axis.pads[0] + self.image[i]);
            if range.is_empty() {
                return;
            }
            taps[i] = range.start;
            inside[i] = (range, at * axis.stride);
        }
        let Some((last, outer)) = self.axes.split_last() else { return visit(0, 0) };
        loop {
            let (mut tap, mut pixel) = (0, 0);
            for (i, axis) in self.axes.iter().enumerate() {
                tap = tap * axis.size + taps[i];
                pixel = pixel * self.image[i] + (inside[i].1 + taps[i] * axis.dilation - axis.pads[0]);
            }
            for onward in 0..inside[outer.len()].0.len() {
                visit(tap + onward, pixel + onward * last.dilation);
            }
            let Some(moving) = (0..outer.len()).rfind(|&i| taps[i] + 1 < inside[i].0.end) else { return };
            taps[moving] += 1;
            (moving + 1..outer.len()).for_each(|i| taps[i] = inside[i].0.start);
        }
    }

    /// How many taps of a position are inside the image or, if `with_pads`, its padding.
    pub(crate) fn taps_inside(&self, position: usize, with_pads: bool) -> usize {
        let along = |(i, at): (usize, usize)| {
            let (axis, len) = (&self.axes[i], self.image[i]);
            let [before, after] = axis.pads;
            axis.taps_within(at, if with_pads { 0..before + len + after } else { before..before + len }).len()
        };
        self.coordinates(position).map(along).product()
    }

    /// Each axis, last first, with the position's coordinate along it.
    #[inline(always)]
    pub(crate) fn coordinates(&self, mut position: usize) -> impl Iterator<Item = (usize, usize)> {
        self.positions.iter().enumerate().rev().map(move |(axis, &len)| {
            let at = position % len;
            position /= len;
            (axis, at)
        })
    }
}
