//! Copies a value's part of a box into elements that follow each other: by strides, or by looking entries up.

use opweave::kernel::vectorize;
use opweave::prelude::*;
use smallvec::SmallVec;

use super::boxes::{Extent, Place, each};
use super::{Axes, MOST_AXES};
use crate::index::position;

/// An axis of a copy, with its strides in elements.
#[derive(Clone, Copy)]
struct Loop {
    len: usize,
    from: isize,
    to: usize,
}

type Loops = SmallVec<[Loop; MOST_AXES]>;

const ONCE: Loop = Loop { len: 1, from: 0, to: 0 };

/// The fewest loops that go through some axes of a box, outermost first.
fn loops(extent: &Extent, place: &Place, axes: Axes) -> Loops {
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
fn for_each_turn(loops: &[Loop], offset: usize, mut f: impl FnMut(usize, usize)) {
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

macro_rules! by_size {
    ($size:expr, $function:ident $(::<$($other:ty),*>)? ($($argument:expr),*)) => {
        match $size {
            1 => $function::<$($($other,)*)? 1>($($argument),*),
            2 => $function::<$($($other,)*)? 2>($($argument),*),
            4 => $function::<$($($other,)*)? 4>($($argument),*),
            8 => $function::<$($($other,)*)? 8>($($argument),*),
            _ => $function::<$($($other,)*)? 16>($($argument),*),
        }
    };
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

fn spread_sized<const N: usize>(
    to: &mut [u8],
    from: &[u8],
    offset: usize,
    outer: &[Loop],
    main: Loop,
    run: Loop,
) {
    let (to, from) = (to.as_chunks_mut::<N>().0, from.as_chunks::<N>().0);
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
                $((0, $len) if N <= 4 => runs!($len, |to, at| to.fill(from[at])),)*
                $((1, $len) if N <= 4 && $len > 1 => runs!($len, |to, at| to.copy_from_slice(&from[at..at + $len])),)*
                (0, len) => runs!(len, |to, at| to.fill(from[at])),
                (_, len) => runs!(len, |to, at| to.copy_from_slice(&from[at..at + len])),
            }
        };
    }
    vectorize(
        #[inline(always)]
        || by_length!(1 2 4 8 16 32 64),
    );
}

/// A table whose entries lie `stride` elements apart.
pub(super) struct Table<'a> {
    pub bytes: &'a [u8],
    pub size: usize,
    pub place: Place,
    pub len: usize,
    pub stride: isize,
}

impl Table<'_> {
    /// The innermost axes of a look-up, if an index picks a run of neighbours along them.
    pub(super) fn run_axes(&self, extent: &Extent, axes: Axes, index_axes: Axes) -> Axes {
        let inner = each(axes)
            .rev()
            .take_while(|&axis| index_axes >> axis & 1 == 0)
            .fold(0, |run, axis| run | 1 << axis);
        if extent.is_dense(&self.place, inner) { inner } else { 0 }
    }

    /// Copies a run for each index. `axes` are those of the indices, which follow each other.
    pub(super) fn pick(
        &self,
        to: &mut [u8],
        (indices, dtype): (&[u8], DataType),
        extent: &Extent,
        axes: Axes,
        run: usize,
    ) -> Result<()> {
        let mut outer = loops(extent, &self.place, axes);
        let inner = outer.pop().unwrap_or(ONCE);
        let picking = Picking { table: self, outer: &outer, inner, run };
        match dtype {
            DataType::U8 => by_size!(self.size, pick_sized::<u8>(&picking, to, indices)),
            DataType::I32 => {
                by_size!(self.size, pick_sized::<i32>(&picking, to, bytemuck::cast_slice(indices)))
            }
            _ => by_size!(self.size, pick_sized::<i64>(&picking, to, bytemuck::cast_slice(indices))),
        }
    }
}

struct Picking<'a> {
    table: &'a Table<'a>,
    outer: &'a [Loop],
    inner: Loop,
    run: usize,
}

fn pick_sized<I: Int, const N: usize>(picking: &Picking<'_>, to: &mut [u8], indices: &[I]) -> Result<()> {
    /// A run of up to so many elements is copied as that many, and the next overwrites the excess.
    const SHORT: usize = 8;
    let &Picking { table, outer, inner, run } = picking;
    let (to, from) = (to.as_chunks_mut::<N>().0, table.bytes.as_chunks::<N>().0);
    let mut outside = None;
    for_each_turn(outer, table.place.offset, |mut first, done| {
        for (number, index) in (done..).zip(&indices[done..done + inner.len]) {
            let index = index.to_i64();
            let entry = if index < 0 { index.wrapping_add_unsigned(table.len as u64) } else { index };
            if entry as u64 >= table.len as u64 {
                return outside = Some(index);
            }
            let at = first.wrapping_add_signed(entry as isize * table.stride);
            first = first.wrapping_add_signed(inner.from);
            if run == 1 {
                to[number] = from[at];
                continue;
            }
            match (to[number * run..].first_chunk_mut::<SHORT>(), from[at..].first_chunk()) {
                (Some(to), Some(from)) if run <= SHORT => *to = *from,
                _ => to[number * run..][..run].copy_from_slice(&from[at..][..run]),
            }
        }
    });
    outside.map_or(Ok(()), |index| position(index, 0, table.len).map(drop))
}
