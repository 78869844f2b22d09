//! A recipe with its operands, and the computing of one box of it.

use std::sync::OnceLock;

use opweave::Error;
use opweave::ir::ElementMap;
use opweave::prelude::*;
use smallvec::SmallVec;

use super::boxes::{Extent, Place, axes_in, each};
use super::look_up::Table;
use super::program::{Outcome, Program, Stage};
use super::spread::spread;
use super::{Axes, MOST_AXES, Recipe};

/// The weight as a matrix. Its first axes count *lines*, and the others *positions* along a line, in which direction
/// its codes are stored.
pub(super) struct Weight<'a> {
    pub program: &'a Program,
    operands: &'a [Strided<'a, Any>],
    pub shape: SmallVec<[usize; MOST_AXES]>,
    pub line_axes: usize,
    /// The first index or code that had no entry. What is computed after it does not matter.
    failure: OnceLock<Error>,
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// Memory that a thread keeps from one box to the next.
#[derive(Default)]
pub(super) struct Buffer {
    lines: Vec<CacheLine>,
    /// The part of an operand that it has a copy of.
    holds: Option<(usize, Place, Extent)>,
}

impl Buffer {
    pub(super) fn get<T: bytemuck::Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&self.lines)
    }

    /// Room for at least so many elements.
    pub(super) fn reserve<T: bytemuck::Pod>(&mut self, len: usize) -> &mut [T] {
        let lines = (len * size_of::<T>()).div_ceil(size_of::<CacheLine>());
        if self.lines.len() < lines {
            self.lines.resize(lines, CacheLine([0; 64]));
        }
        bytemuck::cast_slice_mut(&mut self.lines)
    }
}

/// A buffer for each slot, and then one for each copy that a box needs, in the order in which it makes them.
pub(super) struct Values<'a> {
    weight: &'a Weight<'a>,
    buffers: &'a mut Vec<Buffer>,
    pub extent: Extent,
    copies: usize,
}

/// Where some elements of a box are.
#[derive(Clone, Copy)]
pub(super) struct Found {
    /// A slot, or the buffer of a copy.
    source: usize,
    pub place: Place,
}

impl<'a> Weight<'a> {
    /// The operands must fit the recipe.
    pub(super) fn new(recipe: &'a Recipe, operands: &'a [Strided<'a, Any>], line_axes: usize) -> Self {
        let program = recipe.program();
        let mut shape = SmallVec::from_elem(1, program.rank);
        for operand in operands {
            for (len, &own) in shape.iter_mut().zip(operand.shape()).filter(|&(_, &own)| own != 1) {
                *len = own;
            }
        }
        Self { program, operands, shape, line_axes, failure: OnceLock::new() }
    }

    pub(super) fn lines(&self) -> Axes {
        axes_in(0..self.line_axes)
    }

    pub(super) fn positions(&self) -> Axes {
        axes_in(self.line_axes..self.shape.len())
    }

    pub(super) fn whole(&self) -> Extent {
        let mut extent = Extent::POINT;
        extent.lens[..self.shape.len()].copy_from_slice(&self.shape);
        extent
    }

    /// The axes that a box cannot cut.
    pub(super) fn field_axes(&self) -> Axes {
        match &self.program.result {
            Outcome::Codes(slots) => slots.fields,
            Outcome::Values(_) => 0,
        }
    }

    pub(super) fn fail(&self, error: Error) {
        let _ = self.failure.set(error);
    }

    pub(super) fn finish(self) -> Result<()> {
        self.failure.into_inner().map_or(Ok(()), Err)
    }

    /// An operand's bytes, and the place in them of the whole weight.
    pub(super) fn operand(&self, slot: usize) -> (&'a [u8], Place) {
        let layout = self.operands[slot].layout();
        let mut place = Place { offset: layout.offset(), ..Place::default() };
        for axis in each(self.program.slots[slot].axes).filter(|&axis| layout.shape()[axis] > 1) {
            place.strides[axis] = layout.strides()[axis];
        }
        (self.operands[slot].bytes(), place)
    }
}

impl<'a> Values<'a> {
    pub(super) fn new(weight: &'a Weight<'a>, buffers: &'a mut Vec<Buffer>) -> Self {
        let slots = weight.program.slots.len();
        buffers.resize_with(buffers.len().max(slots), Buffer::default);
        for buffer in buffers.iter_mut() {
            buffer.holds = None;
        }
        for (slot, constant) in &weight.program.constants {
            buffers[*slot].reserve(constant.byte_len())[..constant.byte_len()]
                .copy_from_slice(constant.bytes());
        }
        Self { weight, buffers, extent: Extent::POINT, copies: slots }
    }

    /// Runs the stages on a box.
    pub(super) fn compute(&mut self, extent: Extent) {
        let program = self.weight.program;
        (self.extent, self.copies) = (extent, program.slots.len());
        for stage in &program.stages {
            match stage {
                Stage::Map { map, inputs, outputs } => self.map(map, inputs, outputs),
                &Stage::Pick { table, indices, output } => self.pick(table, indices, output),
            }
        }
    }

    fn map(&mut self, map: &ElementMap, inputs: &[usize], outputs: &[usize]) {
        /// A run of this length repays a call of its own.
        const LONG: usize = 256;
        let (slots, extent) = (&self.weight.program.slots, self.extent);
        let axes = slots[outputs[0]].axes;
        // With a call for each line, what is the same in several lines, or lies apart in them, need not be copied.
        let along = axes & self.weight.positions();
        let is_apart = |&slot: &usize| {
            slots[slot].axes & along == along && !extent.is_dense(&self.find(slot).place, axes)
        };
        let inner = if extent.count(along) >= LONG && inputs.iter().any(is_apart) { along } else { axes };
        let found: SmallVec<[_; 8]> =
            inputs.iter().map(|&slot| self.dense(slot, inner, inner | slots[slot].axes)).collect();

        let mut taken: SmallVec<[_; 4]> =
            outputs.iter().map(|&slot| std::mem::take(&mut self.buffers[slot])).collect();
        let (len, runs) = (extent.count(inner), extent.count(axes & !inner));
        for run in 0..runs {
            let (mut from, mut to) = (SmallVec::<[_; 8]>::new(), SmallVec::<[_; 4]>::new());
            for (&slot, found) in inputs.iter().zip(&found) {
                from.push(self.bytes(
                    slot,
                    &Found { place: extent.advanced(found.place, axes & !inner, run), ..*found },
                ));
            }
            for (buffer, &slot) in taken.iter_mut().zip(outputs) {
                let bytes = len * slots[slot].size;
                to.push(&mut buffer.reserve(runs * bytes)[run * bytes..]);
            }
            map.apply(len, &from, &mut to);
        }
        for (buffer, &slot) in taken.into_iter().zip(outputs) {
            self.buffers[slot] = buffer;
        }
    }

    fn pick(&mut self, slot: usize, indices: usize, output: usize) {
        /// A copy of a table with more entries would not repay itself.
        const MOST_TURNED: usize = 256;
        let (slots, layout) = (&self.weight.program.slots, self.weight.operands[slot].layout());
        let mut table = Table {
            bytes: self.weight.operand(slot).0,
            size: slots[slot].size,
            place: self.find(slot).place,
            len: layout.shape()[layout.rank() - 1],
            stride: layout.strides()[layout.rank() - 1],
        };
        let run_axes = table.run_axes(&self.extent, slots[output].axes, slots[indices].axes);
        let axes = slots[output].axes & !run_axes;
        let found = self.dense(indices, axes, axes);
        let (copy, run) = (self.next_copy(), self.extent.count(run_axes));
        let [mut taken, mut entries] = [output, copy].map(|at| std::mem::take(&mut self.buffers[at]));
        // A table of vectors comes with a row for each of their elements, and is turned once.
        let is_turned = slots[slot].axes == run_axes && table.len <= MOST_TURNED && (2..=16).contains(&run);
        if is_turned {
            let part = Some((slot, table.place, Extent { lens: self.extent.lens, ..Extent::POINT }));
            if std::mem::replace(&mut entries.holds, part) != part {
                table.copy_by_entries(entries.reserve(table.len * run * table.size), &self.extent, run_axes);
            }
            let (place, stride) = (self.extent.dense(run_axes), run as isize);
            table = Table { bytes: entries.get(), place, stride, ..table };
        }
        let to = taken.reserve(self.extent.count(slots[output].axes) * table.size);
        let len = self.extent.count(axes) * slots[indices].size;
        let picks = (&self.bytes(indices, &found)[..len], slots[indices].dtype);
        if let Err(error) = table.pick(to, picks, &self.extent, axes, run_axes) {
            self.weight.fail(error);
        }
        (self.buffers[output], self.buffers[copy]) = (taken, entries);
    }

    /// The buffer for the next copy that the box may need.
    fn next_copy(&mut self) -> usize {
        self.copies += 1;
        self.buffers.resize_with(self.buffers.len().max(self.copies), Buffer::default);
        self.copies - 1
    }

    /// Where a slot's part of the box is.
    fn find(&self, slot: usize) -> Found {
        if slot >= self.weight.operands.len() {
            return Found { source: slot, place: self.extent.dense(self.weight.program.slots[slot].axes) };
        }
        let (_, mut place) = self.weight.operand(slot);
        for axis in each(self.weight.program.slots[slot].axes) {
            place.offset =
                place.offset.wrapping_add_signed(self.extent.starts[axis] as isize * place.strides[axis]);
        }
        Found { source: slot, place }
    }

    /// A slot's part of the box, aligned, with its elements next to each other along the axes `inner`. If that takes a
    /// copy, it is of `axes`.
    pub(super) fn dense(&mut self, slot: usize, inner: Axes, axes: Axes) -> Found {
        let (found, size, copy) = (self.find(slot), self.weight.program.slots[slot].size, self.next_copy());
        let is_aligned = self.source(found.source).as_ptr().addr().is_multiple_of(size);
        if is_aligned
            && self.extent.is_dense(&found.place, inner)
            && found.place.strides.iter().all(|&stride| stride >= 0)
        {
            return found;
        }
        // What does not vary along the axes that count boxes, such as a list of shifts, is spread once.
        let part = (slot, found.place, Extent { lens: self.extent.lens, ..Extent::POINT });
        if self.weight.program.is_computed(slot) || self.buffers[copy].holds != Some(part) {
            let mut taken = std::mem::take(&mut self.buffers[copy]);
            let to = taken.reserve(self.extent.count(axes) * size);
            spread(to, self.source(found.source), size, &self.extent, &found.place, axes);
            self.buffers[copy] = Buffer { holds: Some(part), ..taken };
        }
        Found { source: copy, place: self.extent.dense(axes) }
    }

    fn source(&self, source: usize) -> &[u8] {
        self.weight.operands.get(source).map_or_else(|| self.buffers[source].get(), Strided::bytes)
    }

    /// The bytes of a slot, from a place on.
    pub(super) fn bytes(&self, slot: usize, found: &Found) -> &[u8] {
        &self.source(found.source)[found.place.offset * self.weight.program.slots[slot].size..]
    }
}
