//! Copies a value's part of a box into elements that follow each other.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use opweave::kernel::vectorize;
use smallvec::SmallVec;

use super::boxes::{Extent, Place, each};
use super::{Axes, MOST_AXES};

/// An axis of a copy, with its strides in elements.
#[derive(Clone, Copy)]
pub(super) struct Loop {
    pub len: usize,
    pub from: isize,
    to: usize,
}

pub(super) type Loops = SmallVec<[Loop; MOST_AXES]>;

pub(super) const ONCE: Loop = Loop { len: 1, from: 0, to: 0 };

/// The fewest loops that go through some axes of a box, outermost first.
pub(super) fn loops(extent: &Extent, place: &Place, axes: Axes) -> Loops {
    let (mut loops, mut to) = (Loops::new(), 1);
    for axis in each(axes).rev().filter(|&axis| extent.lens[axis] > 1) {
        let (len, from) = (extent.lens[axis], place.strides[axis]);
        match loops.last_mut() {
            Some(inner) if inner.from * inner.len as isize == from => inner.len *= len,
            _ => loops.push(Loop { len, from, to }),
        }
        to *= len;
    }
    loops.reverse();
    loops
}

/// Calls `f` with the offsets, in the source and in the copy, of each turn of some loops.
#[inline(always)]
pub(super) fn for_each_turn(loops: &[Loop], offset: usize, mut f: impl FnMut(usize, usize)) {
    let (mut turns, mut from, mut to) = ([0; MOST_AXES], offset, 0);
    'turns: loop {
        f(from, to);
        for (turn, axis) in turns.iter_mut().zip(loops).rev() {
            *turn += 1;
            (from, to) = (from.wrapping_add_signed(axis.from), to + axis.to);
            if *turn < axis.len {
                continue 'turns;
            }
            *turn = 0;
            (from, to) = (from.wrapping_add_signed(-axis.from * axis.len as isize), to - axis.to * axis.len);
        }
        return;
    }
}

/// Calls a function whose last generic parameter is as large as an element.
macro_rules! by_size {
    ($size:expr, $function:ident $(::<$($other:ty),*>)? ($($argument:expr),*)) => {
        match $size {
            1 => $function::<$($($other,)*)? u8>($($argument),*),
            2 => $function::<$($($other,)*)? u16>($($argument),*),
            4 => $function::<$($($other,)*)? u32>($($argument),*),
            8 => $function::<$($($other,)*)? u64>($($argument),*),
            _ => $function::<$($($other,)*)? [u64; 2]>($($argument),*),
        }
    };
}
pub(super) use by_size;

/// An element that may lie at any address.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Unaligned<T>(pub T);

pub(super) fn unaligned<T: Pod>(bytes: &[u8]) -> &[Unaligned<T>] {
    cast_slice(&bytes[..bytes.len() - bytes.len() % size_of::<T>()])
}

/// The whole elements of a buffer.
pub(super) fn elements<T: Pod>(buffer: &mut [u8]) -> &mut [Unaligned<T>] {
    cast_slice_mut(buffer)
}

/// Copies the elements along some axes, repeating those of a value that does not vary along one.
pub(super) fn spread(to: &mut [u8], from: &[u8], size: usize, extent: &Extent, place: &Place, axes: Axes) {
    let mut outer = loops(extent, place, axes);
    let is_run = outer.last().is_some_and(|inner| matches!(inner.from, 0 | 1));
    let run = if is_run { outer.remove(outer.len() - 1) } else { ONCE };
    // All of it is in the cache, so the order is free, and the longest loop costs least as the innermost.
    let longest = (0..outer.len()).max_by_key(|&index| outer[index].len);
    let main = longest.map_or(ONCE, |index| outer.remove(index));
    by_size!(size, spread_sized(to, from, place.offset, &outer, main, run));
}

fn spread_sized<T: Pod>(to: &mut [u8], from: &[u8], offset: usize, outer: &[Loop], main: Loop, run: Loop) {
    let (to, from) = (elements::<T>(to), unaligned::<T>(from));
    // A run whose length the compiler knows takes an instruction or two.
    macro_rules! runs {
        ($len:expr, |$to:ident, $from:ident| $copy:expr) => {
            for_each_turn(
                outer,
                offset,
                #[inline(always)]
                |mut source, mut target| {
                    for _ in 0..main.len {
                        let ($to, $from) = (&mut to[target..target + $len], source);
                        $copy;
                        (source, target) = (source.wrapping_add_signed(main.from), target + main.to);
                    }
                },
            )
        };
    }
    macro_rules! by_length {
        ($($len:literal)*) => {
            match (run.from, run.len) {
                $((0, $len) if const { size_of::<T>() == 1 && $len <= 8 } && (main.from, main.to) == (1, $len) => for_each_turn(
                    outer,
                    offset,
                    #[inline(always)]
                    |source, target| {
                        // The fields of neighbouring bytes, in a loop that vectorises.
                        for (to, &from) in to[target..][..main.len * $len].as_chunks_mut::<$len>().0.iter_mut().zip(&from[source..]) {
                            *to = [from; $len];
                        }
                    },
                ),)*
                $((0, $len) if const { size_of::<T>() <= 4 } => runs!($len, |to, at| to.fill(from[at])),)*
                $((1, $len) if const { size_of::<T>() <= 4 && $len > 1 } => runs!($len, |to, at| to.copy_from_slice(&from[at..at + $len])),)*
                (0, len) => runs!(len, |to, at| to.fill(from[at])),
                (_, len) => runs!(len, |to, at| to.copy_from_slice(&from[at..at + len])),
            }
        };
    }
    vectorize(
        #[inline(always)]
        || by_length!(1 2 4 8 16 32 64 128),
    );
}
