//! Copying between a strided layout and row-major order.
//!
//! Elements move as byte arrays, so any alignment will do and the loops are compiled once per width.

use smallvec::SmallVec;

use super::Layout;
use super::shuffle::{VECTOR, transposed};

/// Gathers the elements that `layout` picks out of `src` into the start of `dst`, in row-major order.
///
/// # Panics
///
/// If `src` is too short for the layout's span, or `dst` for its elements.
pub fn copy_strided(dst: &mut [u8], src: &[u8], layout: &Layout, element_size: usize) {
    let dst = &mut dst[..layout.len() * element_size];
    if layout.is_contiguous() {
        dst.copy_from_slice(&src[layout.span().start * element_size..][..dst.len()]);
    } else {
        transfer(dst, src, layout, element_size, |strided, dense| Pair { dst: dense, src: strided });
    }
}

/// Scatters the row-major elements at the start of `src` to where `layout` puts them in `dst`. Where the layout
/// has repeats, the last value stays.
///
/// # Panics
///
/// If `dst` is too short for the layout's span, or `src` for its elements.
pub fn scatter_strided(dst: &mut [u8], layout: &Layout, src: &[u8], element_size: usize) {
    let src = &src[..layout.len() * element_size];
    if layout.is_contiguous() {
        dst[layout.span().start * element_size..][..src.len()].copy_from_slice(src);
    } else {
        transfer(dst, src, layout, element_size, |strided, dense| Pair { dst: strided, src: dense });
    }
}

/// A position or a stride on each side of the copy.
#[derive(Clone, Copy, PartialEq)]
struct Pair {
    dst: isize,
    src: isize,
}

impl Pair {
    fn both(value: isize) -> Self {
        Self { dst: value, src: value }
    }

    #[inline(always)]
    fn step(self, stride: Self, count: usize) -> Self {
        Self { dst: self.dst + stride.dst * count as isize, src: self.src + stride.src * count as isize }
    }
}

#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    stride: Pair,
}

/// Innermost first. Every axis at least doubles the size of the copy, so there are never more than this holds.
type Axes = SmallVec<[Axis; usize::BITS as usize]>;

fn transfer(dst: &mut [u8], src: &[u8], layout: &Layout, size: usize, pair: fn(isize, isize) -> Pair) {
    if size == 0 {
        return;
    }
    // An element's bytes are one more axis, so that a short run of narrow elements can move as a wide one.
    let mut axes = Axes::new();
    axes.push(Axis { len: size, stride: Pair::both(1) });
    let mut dense = size as isize;
    for (len, stride) in layout.moving_axes().rev() {
        let stride = pair(stride * size as isize, dense);
        match axes.last_mut() {
            Some(inner) if Pair::both(0).step(inner.stride, inner.len) == stride => inner.len *= len,
            _ => axes.push(Axis { len, stride }),
        }
        dense *= len as isize;
    }
    let start = pair((layout.offset() * size) as isize, 0);
    let all_bits = |bits: isize, axis: &Axis| bits | axis.stride.dst | axis.stride.src;
    let shift =
        axes[1..].iter().fold(16 | axes[0].len as isize | start.dst | start.src, all_bits).trailing_zeros();
    let in_words = |bytes: Pair| Pair { dst: bytes.dst >> shift, src: bytes.src >> shift };
    axes[0].len >>= shift;
    axes[1..].iter_mut().for_each(|axis| axis.stride = in_words(axis.stride));
    let first = usize::from(axes[0].len == 1);
    let copy = [
        copy_words::<1, 16>,
        copy_words::<2, 8>,
        copy_words::<4, 4>,
        copy_words::<8, 2>,
        copy_words::<16, 1>,
    ];
    copy[shift as usize](dst, src, in_words(start), &mut axes[first..]);
}

/// Copies words of `N` bytes, of which `L` fill a vector.
fn copy_words<const N: usize, const L: usize>(dst: &mut [u8], src: &[u8], start: Pair, axes: &mut [Axis]) {
    let (dst, src) = (dst.as_chunks_mut::<N>().0, src.as_chunks::<N>().0);
    let long = |axis: &Axis| axis.len >= L;
    let dense_in_dst = axes.iter().position(|axis| long(axis) && axis.stride.dst == 1 && axis.stride.src > 1);
    let dense_in_src = axes.iter().position(|axis| long(axis) && axis.stride.src == 1 && axis.stride.dst > 1);
    if let (Some(across), Some(down)) = (dense_in_dst, dense_in_src) {
        // One of the two is innermost already, since one side is row-major.
        axes[1..=across.max(down)].rotate_right(1);
        if down < across {
            axes.swap(0, 1);
        }
        return for_each_start(&axes[2..], start, &mut |at| {
            transpose::<N, L>(dst, src, at, axes[0], axes[1])
        });
    }
    let single = Axis { len: 1, stride: Pair::both(1) };
    let [row, column] = [0, 1].map(|axis| axes.get(axis).copied().unwrap_or(single));
    for_each_start(axes.get(2..).unwrap_or_default(), start, &mut |at| {
        copy_matrix(dst, src, at, row, column)
    });
}

fn for_each_start(axes: &[Axis], at: Pair, visit: &mut dyn FnMut(Pair)) {
    match axes.split_last() {
        None => visit(at),
        Some((outer, inner)) => {
            (0..outer.len).for_each(|index| for_each_start(inner, at.step(outer.stride, index), visit));
        }
    }
}

/// Rows shorter than this cost more to start than to copy.
const SHORT_ROW: usize = 8;
/// The short rows that are copied, a column at a time, while they are in cache.
const BAND: usize = 256;

fn copy_matrix<T: Copy>(dst: &mut [T], src: &[T], start: Pair, row: Axis, column: Axis) {
    if row.len >= SHORT_ROW.min(column.len) {
        return (0..column.len).for_each(|y| copy_line(dst, src, start.step(column.stride, y), row));
    }
    for top in (0..column.len).step_by(BAND) {
        let band = Axis { len: BAND.min(column.len - top), ..column };
        (0..row.len)
            .for_each(|x| copy_line(dst, src, start.step(column.stride, top).step(row.stride, x), band));
    }
}

#[inline(always)]
fn copy_line<T: Copy>(dst: &mut [T], src: &[T], start: Pair, Axis { len, stride }: Axis) {
    let (to, from, last) = (start.dst as usize, start.src as usize, start.step(stride, len - 1));
    match stride {
        Pair { dst: 1, src: 1 } => dst[to..][..len].copy_from_slice(&src[from..][..len]),
        Pair { dst: 1, src: 0 } => dst[to..][..len].fill(src[from]),
        Pair { dst: 1, src: -1 } => {
            let values = src[last.src as usize..=from].iter().rev();
            dst[to..][..len].iter_mut().zip(values).for_each(|(slot, value)| *slot = *value);
        }
        // Every other element is the commonest step, and one that the compiler knows is vectorised.
        Pair { dst: 1, src: 2 } => {
            let pairs = src[from..last.src as usize].as_chunks::<2>().0;
            dst[to..][..len].iter_mut().zip(pairs).for_each(|(slot, pair)| *slot = pair[0]);
            dst[last.dst as usize] = src[last.src as usize];
        }
        // Chunks need no bounds check each, but the last element has no whole chunk.
        Pair { dst: 1.., src: 1.. } => {
            let slots = dst[to..last.dst as usize].chunks_exact_mut(stride.dst as usize);
            let values = src[from..last.src as usize].chunks_exact(stride.src as usize);
            slots.zip(values).for_each(|(slot, value)| slot[0] = value[0]);
            dst[last.dst as usize] = src[last.src as usize];
        }
        _ => (0..len)
            .map(|index| start.step(stride, index))
            .for_each(|at| dst[at.dst as usize] = src[at.src as usize]),
    }
}

/// The side of the square that is finished while its cache lines are at hand.
const BLOCK: usize = 64;

/// Copies a matrix of at least `L` elements each way, whose `across` axis is dense in `dst` and whose `down` axis
/// is dense in `src`.
fn transpose<const N: usize, const L: usize>(
    dst: &mut [[u8; N]],
    src: &[[u8; N]],
    start: Pair,
    across: Axis,
    down: Axis,
) {
    let (dst, src) = (dst.as_flattened_mut(), src.as_flattened());
    let (src_pitch, dst_pitch) = (across.stride.src as usize * N, down.stride.dst as usize * N);
    let span = |pitch: usize| (L - 1) * pitch + VECTOR;
    let (src_span, dst_span) = (span(src_pitch), span(dst_pitch));
    // Said once here, these need not be checked for each row of each tile.
    for index in 0..L {
        assert!(index * src_pitch <= src_span && VECTOR <= src_span - index * src_pitch);
        assert!(index * dst_pitch <= dst_span && VECTOR <= dst_span - index * dst_pitch);
    }
    // The last tile steps back to fit, and copies some elements again.
    let tiles = |first: usize, len: usize| {
        (0..BLOCK.min(len - first).div_ceil(L)).map(move |tile| (first + tile * L).min(len - L))
    };
    for top in (0..down.len).step_by(BLOCK) {
        for left in (0..across.len).step_by(BLOCK) {
            for y in tiles(top, down.len) {
                let dst = &mut dst[start.dst as usize * N + y * dst_pitch..];
                let src = &src[(start.src as usize + y) * N..];
                for x in tiles(left, across.len) {
                    let (dst, src) = (&mut dst[x * N..][..dst_span], &src[x * src_pitch..][..src_span]);
                    let mut columns = [[0; VECTOR]; L];
                    for (index, column) in columns.iter_mut().enumerate() {
                        column.copy_from_slice(&src[index * src_pitch..][..VECTOR]);
                    }
                    for (index, row) in transposed(columns).iter().enumerate() {
                        dst[index * dst_pitch..][..VECTOR].copy_from_slice(row);
                    }
                }
            }
        }
    }
}
