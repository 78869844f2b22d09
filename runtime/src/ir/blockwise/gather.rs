//! Reads a run of positions from a broadcast or strided input.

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
pub(super) fn gather(into: &mut [u8], from: &[u8], layout: &Layout, first: usize, element_size: usize) {
    fn sized<const N: usize>(into: &mut [u8], from: &[u8], layout: &Layout, mut position: usize) {
        let (mut into, from) = (into.as_chunks_mut::<N>().0, from.as_chunks::<N>().0);
        let stride = layout.strides().last().copied().unwrap_or(0);
        while !into.is_empty() {
            let (offset, len) = locate(layout, position);
            let (run, rest) = into.split_at_mut(len.min(into.len()));
            match stride {
                0 => run.fill(from[offset]),
                1 => run.copy_from_slice(&from[offset..offset + run.len()]),
                _ => run
                    .iter_mut()
                    .zip(0..)
                    .for_each(|(slot, step)| *slot = from[offset.wrapping_add_signed(step * stride)]),
            }
            (position, into) = (position + run.len(), rest);
        }
    }
    by_width!(element_size, sized(into, from, layout, first));
}

/// Fills `into` with one element.
#[inline]
pub(super) fn splat(into: &mut [u8], element: &[u8]) {
    fn sized<const N: usize>(into: &mut [u8], element: &[u8]) {
        into.as_chunks_mut::<N>().0.fill(element.as_chunks::<N>().0[0]);
    }
    by_width!(element.len(), sized(into, element));
}
