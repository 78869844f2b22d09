//! Looks up a table's entries for a box.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use opweave::kernel::{Backend, MAX_LANES, Nibbles, dispatch};
use opweave::prelude::*;

use super::Axes;
use super::boxes::{Extent, Place, each};
use super::spread::{Loop, ONCE, Unaligned, by_size, elements, for_each_turn, loops, unaligned};
use crate::index::position;

/// A table whose entries lie `stride` elements apart.
pub(super) struct Table<'a> {
    pub bytes: &'a [u8],
    pub size: usize,
    pub place: Place,
    pub len: usize,
    pub stride: isize,
}

struct Picking<'a> {
    table: &'a Table<'a>,
    outer: &'a [Loop],
    inner: Loop,
    /// The elements that each index picks, and how far apart they are.
    run: [usize; 2],
}

impl Table<'_> {
    /// The innermost axes of a look-up, if an index picks a run of evenly spaced elements along them.
    pub(super) fn run_axes(&self, extent: &Extent, axes: Axes, index_axes: Axes) -> Axes {
        let inner = each(axes)
            .rev()
            .take_while(|&axis| index_axes >> axis & 1 == 0)
            .fold(0, |run, axis| run | 1 << axis);
        if extent.even_stride(&self.place, inner).is_some() { inner } else { 0 }
    }

    /// Copies the run of each entry, one after the other.
    pub(super) fn copy_by_entries(&self, to: &mut [u8], extent: &Extent, run_axes: Axes) {
        let (run, apart) = (extent.count(run_axes), extent.even_stride(&self.place, run_axes).unwrap_or(0));
        for (at, to) in to.chunks_exact_mut(self.size).take(self.len * run).enumerate() {
            let from =
                (self.place.offset + at % run * apart).wrapping_add_signed((at / run) as isize * self.stride);
            to.copy_from_slice(&self.bytes[from * self.size..][..self.size]);
        }
    }

    /// Copies a run for each index. `axes` are those of the indices, which follow each other.
    pub(super) fn pick(
        &self,
        to: &mut [u8],
        (indices, dtype): (&[u8], DataType),
        extent: &Extent,
        axes: Axes,
        run_axes: Axes,
    ) -> Result<()> {
        let mut outer = loops(extent, &self.place, axes);
        let inner = outer.pop().unwrap_or(ONCE);
        let run = [extent.count(run_axes), extent.even_stride(&self.place, run_axes).unwrap_or(0)];
        let picking = Picking { table: self, outer: &outer, inner, run };
        match dtype {
            DataType::U8 if picking.pick_vectors(to, indices) || picking.pick_entries(to, indices) => Ok(()),
            DataType::U8 => by_size!(self.size, pick_each::<u8>(&picking, to, indices)),
            DataType::I32 => by_size!(self.size, pick_each::<i32>(&picking, to, cast_slice(indices))),
            _ => by_size!(self.size, pick_each::<i64>(&picking, to, cast_slice(indices))),
        }
    }
}

impl Picking<'_> {
    /// Copies whole entries with no checks, if the table is a plain list of them with one for every byte.
    fn pick_entries(&self, to: &mut [u8], indices: &[u8]) -> bool {
        fn copy<const BYTES: usize>(picking: &Picking<'_>, to: &mut [u8], indices: &[u8]) {
            let Picking { table, outer, inner, .. } = picking;
            for_each_turn(outer, table.place.offset, |first, done| {
                let entries = &table.bytes[first * table.size..].as_chunks::<BYTES>().0[..256];
                for (to, &index) in
                    to.as_chunks_mut().0[done..].iter_mut().zip(&indices[done..done + inner.len])
                {
                    *to = entries[usize::from(index)];
                }
            });
        }
        let &Self { table, inner, run: [run, apart], .. } = self;
        if table.len < 256 || (table.stride, apart, inner.from) != (run as isize, 1, 0) {
            return false;
        }
        match run * table.size {
            4 => copy::<4>(self, to, indices),
            8 => copy::<8>(self, to, indices),
            16 => copy::<16>(self, to, indices),
            32 => copy::<32>(self, to, indices),
            _ => return false,
        }
        true
    }

    /// Picks a vector at a time, if the table is a plain list of words for each run of the indices, and has them all.
    fn pick_vectors(&self, to: &mut [u8], indices: &[u8]) -> bool {
        let &Self { table, outer, inner, run: [run, _] } = self;
        let Ok(entries) = bytemuck::try_cast_slice::<u8, f32>(table.bytes) else { return false };
        if (table.size, table.stride, run, inner.from) != (size_of::<f32>(), 1, 1, 0) || inner.len < MAX_LANES
        {
            return false;
        }
        let to: &mut [f32] = cast_slice_mut(to);
        dispatch!(Backend::current(), |simd| {
            let greatest = indices.iter().fold(0, |greatest, &index| index.max(greatest));
            let fits = usize::from(greatest) < table.len && (table.len <= MAX_LANES || table.len >= 256);
            if fits {
                for_each_turn(
                    outer,
                    table.place.offset,
                    #[inline(always)]
                    |first, done| {
                        let vectors = to[done..done + inner.len]
                            .chunks_mut(simd.lanes())
                            .zip((done..).step_by(simd.lanes()));
                        if let Some(entries) = entries[first..][..table.len].first_chunk() {
                            for (to, at) in vectors {
                                simd.store(to, simd.look_up_bytes(entries, simd.load_bytes(&indices[at..])));
                            }
                        } else {
                            let mut padded = [0.0; MAX_LANES];
                            padded[..table.len].copy_from_slice(&entries[first..][..table.len]);
                            let entries = simd.table(&padded, Nibbles::LowFirst);
                            for (to, at) in vectors {
                                simd.store(to, entries.get(simd.load_bytes(&indices[at..])));
                            }
                        }
                    },
                );
            }
            fits
        })
    }
}

fn pick_each<I: Int, T: Pod>(picking: &Picking<'_>, to: &mut [u8], indices: &[I]) -> Result<()> {
    let &Picking { table, outer, inner, run: [run, apart] } = picking;
    let (to, from) = (elements::<T>(to), unaligned::<T>(table.bytes));
    let mut outside = None;
    // A run whose length the compiler knows takes a few instructions.
    macro_rules! runs {
        ($len:expr) => {
            for_each_turn(outer, table.place.offset, |mut first, done| {
                for (to, index) in
                    to[done * $len..].chunks_exact_mut($len).zip(&indices[done..done + inner.len])
                {
                    let index = index.to_i64();
                    let entry = if index < 0 { index.wrapping_add_unsigned(table.len as u64) } else { index };
                    if entry as u64 >= table.len as u64 {
                        return outside = Some(index);
                    }
                    copy_run(to, &from[first.wrapping_add_signed(entry as isize * table.stride)..], apart);
                    first = first.wrapping_add_signed(inner.from);
                }
            })
        };
    }
    match run {
        1 => runs!(1),
        2 if size_of::<T>() == 4 => runs!(2),
        4 if size_of::<T>() == 4 => runs!(4),
        8 if size_of::<T>() == 4 => runs!(8),
        _ => runs!(run),
    }
    outside.map_or(Ok(()), |index| position(index, 0, table.len).map(drop))
}

#[inline(always)]
fn copy_run<T: Pod>(to: &mut [Unaligned<T>], from: &[Unaligned<T>], apart: usize) {
    if apart == 1 {
        return to.copy_from_slice(&from[..to.len()]);
    }
    for (at, to) in to.iter_mut().enumerate() {
        *to = from[at * apart];
    }
}
