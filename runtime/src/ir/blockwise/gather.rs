//! Reads a run of positions from a broadcast or strided input.

use crate::kernel::vectorize;
use crate::tensor::Layout;

/// The offset of the element at a row-major position, and how many follow it along the last axis.
#[inline]
pub(super) fn locate(layout: &Layout, mut position: usize) -> (usize, usize) {
    let (mut offset, mut run) = (layout.offset() as isize, None);
    for (&size, &stride) in layout.shape().iter().zip(layout.strides()).rev() {
        let (outer, index) = if position < size { (0, position) } else { (position / size, position % size) };
        offset += index as isize * stride;
        run = run.or(Some(size - index));
        position = outer;
    }
    (offset as usize, run.unwrap_or(1))
}

macro_rules! by_width {
    ($size:expr, $function:ident($($argument:expr),*)) => {
        match $size {
            1 => $function::<1>($($argument),*),
            2 => $function::<2>($($argument),*),
            4 => $function::<4>($($argument),*),
            8 => $function::<8>($($argument),*),
            16 => $function::<16>($($argument),*),
            other => unreachable!("no data type has {other} bytes"),
        }
    };
}

/// Fills `into` with the elements from row-major position `first` on.
pub(in crate::ir) fn gather(
    mut into: &mut [u8],
    from: &[u8],
    layout: &Layout,
    first: usize,
    element_size: usize,
) {
    let mut axes = layout.shape().iter().copied().zip(layout.strides().iter().copied()).rev();
    let (width, across) = axes.next().unwrap_or((1, 0));
    let (height, down) = axes.next().unwrap_or((1, 0));
    let (depth, onward) = axes.next().unwrap_or((1, 0));
    let mut position = first;
    let mut left = into.len() / element_size;
    while left > 0 {
        let (offset, run) = locate(layout, position);
        let cols = run.min(left);
        // Whole rows are taken together, up to the end of the axis before the last.
        let has_rows = run == width && left >= 2 * width;
        let rows = if has_rows { (left / width).min(height - position / width % height) } else { 1 };
        // So are whole matrices, which saves finding each of many small ones.
        let area = rows * cols;
        let has_planes = area == height * width && left >= 2 * area;
        let planes = if has_planes { (left / area).min(depth - position / area % depth) } else { 1 };
        for plane in 0..planes {
            let part = into.split_off_mut(..area * element_size).unwrap_or_default();
            let offset = offset.wrapping_add_signed(plane as isize * onward);
            copy_rows(part, from, offset, cols, [down, across], element_size);
        }
        position += planes * area;
        left -= planes * area;
    }
}

/// Fills `into` with rows of `cols` elements, from a matrix that starts at `offset` and has these strides. The last
/// row may be cut short.
pub(in crate::ir) fn copy_rows(
    into: &mut [u8],
    from: &[u8],
    offset: usize,
    cols: usize,
    strides: [isize; 2],
    element_size: usize,
) {
    fn sized<const N: usize>(
        into: &mut [u8],
        from: &[u8],
        mut offset: usize,
        cols: usize,
        strides: [isize; 2],
    ) {
        let (into, from) = (into.as_chunks_mut::<N>().0, from.as_chunks::<N>().0);
        let [down, across] = strides;
        vectorize(
            #[inline(always)]
            move || {
                for row in into.chunks_mut(cols) {
                    match across {
                        0 => row.fill(from[offset]),
                        1 => row.copy_from_slice(&from[offset..offset + row.len()]),
                        _ => {
                            for (slot, col) in row.iter_mut().zip(0..) {
                                *slot = from[offset.wrapping_add_signed(col * across)];
                            }
                        }
                    }
                    offset = offset.wrapping_add_signed(down);
                }
            },
        );
    }
    by_width!(element_size, sized(into, from, offset, cols, strides));
}

/// Fills `into` with one element.
#[inline]
pub(super) fn splat(into: &mut [u8], element: &[u8]) {
    copy_rows(into, element, 0, usize::MAX, [0, 0], element.len());
}
