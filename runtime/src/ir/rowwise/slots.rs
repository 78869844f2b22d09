//! Puts stages in passes, and lets values whose lives do not overlap share a slot.

use super::{Cut, Home, Length, Pass, RowProgram, SHORT, Slot, Source, Stage, Work};
use crate::sizes::Size;

/// The passes of some stages, and the slots that those then name.
pub(super) fn arrange(stages: Vec<Stage>, slots: Vec<Slot>, length: Length) -> (Vec<Pass>, Vec<Slot>) {
    let passes = match length {
        Length::Short => vec![Pass { stages, is_chunked: false }],
        _ => passes_over_long_rows(stages, slots.len()),
    };
    let mut sharing = Sharing::new(passes, slots, length);
    sharing.write_in_place();
    sharing.reuse();
    sharing.finish()
}

impl Stage {
    pub(super) fn is_copy(&self) -> bool {
        matches!(&self.work, Work::Map { steps, .. } if steps.is_empty())
    }

    fn can_take_chunks(&self) -> bool {
        match &self.work {
            Work::Map { .. } => Size::of(self.width) > SHORT,
            Work::Call(call) => call.inputs.iter().flatten().any(|port| matches!(port.cut, Cut::Columns(_))),
            Work::SumChunk => true,
            Work::Reduce(_) | Work::Merge { .. } | Work::SumRows { .. } => false,
        }
    }

    /// Each slot that it reads, and whether it reads just the positions that it is at.
    fn slots_read(&self) -> impl Iterator<Item = (usize, bool)> + '_ {
        self.reads.iter().filter_map(|read| match read.source {
            Source::Slot(slot) => Some((slot, read.is_plain)),
            Source::Input(_) => None,
        })
    }
}

/// A stage that can take chunks joins the first pass in which all that it needs of a chunk is ready.
fn passes_over_long_rows(stages: Vec<Stage>, slot_count: usize) -> Vec<Pass> {
    let mut passes = Vec::<Pass>::new();
    let mut written_in = vec![0; slot_count];
    for stage in stages {
        let is_chunked = stage.can_take_chunks();
        let joined = if is_chunked {
            let earliest =
                stage.slots_read().map(|(slot, is_plain)| written_in[slot] + usize::from(!is_plain));
            let fits = |&index: &usize| {
                passes[index].is_chunked && passes[index].stages[0].width.always_equals(stage.width)
            };
            (earliest.max().unwrap_or(0)..passes.len()).find(fits)
        } else {
            passes.len().checked_sub(1).filter(|&last| !passes[last].is_chunked)
        };
        let index = joined.unwrap_or_else(|| {
            passes.push(Pass { stages: Vec::new(), is_chunked });
            passes.len() - 1
        });
        for &slot in &stage.writes {
            written_in[slot] = index;
        }
        passes[index].stages.push(stage);
    }
    passes
}

/// When a slot is in use, in stages.
#[derive(Clone, Copy)]
struct Life {
    first: usize,
    last: usize,
}

struct Sharing {
    length: Length,
    stages: Vec<Stage>,
    /// For each stage, its pass, and whether that is chunked.
    passes: Vec<(usize, bool)>,
    slots: Vec<Slot>,
    /// `None` for a slot that has been merged into another.
    lives: Vec<Option<Life>>,
}

impl Sharing {
    fn new(grouped: Vec<Pass>, slots: Vec<Slot>, length: Length) -> Self {
        let (mut stages, mut passes) = (Vec::new(), Vec::new());
        for (index, pass) in grouped.into_iter().enumerate() {
            passes.extend(pass.stages.iter().map(|_| (index, pass.is_chunked)));
            stages.extend(pass.stages);
        }
        let mut lives = vec![None::<Life>; slots.len()];
        for (index, stage) in stages.iter().enumerate() {
            for slot in stage.slots_read().map(|(slot, _)| slot).chain(stage.writes.iter().copied()) {
                lives[slot].get_or_insert(Life { first: index, last: index }).last = index;
            }
        }
        Self { length, stages, passes, slots, lives }
    }

    /// Whether two stages take turns on the chunks of a row, or are one.
    fn are_interleaved(&self, one: usize, other: usize) -> bool {
        one == other || (self.passes[one] == self.passes[other] && self.passes[one].1)
    }

    fn are_alike(&self, one: usize, other: usize) -> bool {
        let (one, other) = (&self.slots[one], &self.slots[other]);
        (one.element_size, one.is_partial) == (other.element_size, other.is_partial)
            && one.width.always_equals(other.width)
    }

    /// Has all that named the slot `from` name `into`.
    fn merge(&mut self, from: usize, into: usize) {
        for stage in &mut self.stages {
            for read in stage.reads.iter_mut().filter(|read| read.source == Source::Slot(from)) {
                read.source = Source::Slot(into);
            }
            for slot in stage.writes.iter_mut().filter(|slot| **slot == from) {
                *slot = into;
            }
        }
        if let (Some(merged), Some(life)) = (self.lives[from].take(), &mut self.lives[into]) {
            *life = Life { first: life.first.min(merged.first), last: life.last.max(merged.last) };
        }
    }

    /// Lets a blockwise program write over what it is the last to read. That makes a copy needless. For other programs
    /// it costs a pass through a register, which only the memory of a long row is worth.
    fn write_in_place(&mut self) {
        for index in (0..self.stages.len()).rev() {
            let stage = &self.stages[index];
            let is_worth_it = stage.is_copy() || self.passes[index].1;
            if !is_worth_it || !matches!(stage.work, Work::Map { .. }) {
                continue;
            }
            for position in 0..stage.writes.len() {
                let written = self.stages[index].writes[position];
                let dying = self.stages[index]
                    .slots_read()
                    .map(|(slot, _)| slot)
                    .find(|&slot| self.are_alike(slot, written) && self.ends_at(slot, index));
                if let Some(dying) = dying {
                    self.merge(dying, written);
                }
            }
        }
    }

    /// Whether a stage may write over a slot that it reads.
    fn ends_at(&self, slot: usize, index: usize) -> bool {
        let Some(life) = self.lives[slot] else { return false };
        let reads_elsewhere = |other: usize| {
            self.are_interleaved(other, index)
                && self.stages[other].slots_read().any(|read| read == (slot, false))
        };
        // What lives within one pass takes only a chunk as it is.
        let is_brief = self.are_interleaved(life.first, index) && !self.stages[index].is_copy();
        life.last == index
            && self.slots[slot].home == Home::Local
            && !self.stages[index].writes.contains(&slot)
            && !is_brief
            && !(0..=index).any(reads_elsewhere)
    }

    /// Moves to the scratch each slot that holds a long row, in the place of an earlier one that is free by then.
    fn reuse(&mut self) {
        let mut by_birth: Vec<_> =
            (0..self.slots.len()).filter_map(|slot| Some((slot, self.lives[slot]?))).collect();
        by_birth.sort_by_key(|(_, life)| life.first);
        let mut kept = Vec::<usize>::new();
        for (slot, life) in by_birth {
            let is_one_chunk = self.passes[life.first].1 && self.are_interleaved(life.first, life.last);
            if self.slots[slot].home != Home::Local || self.length == Length::Short || is_one_chunk {
                continue;
            }
            self.slots[slot].home = Home::Scratch;
            let has_ended = |last: usize| last < life.first && !self.are_interleaved(last, life.first);
            let is_free = |&&other: &&usize| {
                self.lives[other].is_some_and(|life| has_ended(life.last)) && self.are_alike(other, slot)
            };
            match kept.iter().find(is_free) {
                Some(&other) => self.merge(slot, other),
                None => kept.push(slot),
            }
        }
    }

    /// Drops the slots that were merged, and the copies that have nothing left to do.
    fn finish(self) -> (Vec<Pass>, Vec<Slot>) {
        let renumber = |slot: usize| self.lives[..slot].iter().flatten().count();
        let mut passes = Vec::<Pass>::new();
        let mut previous = None;
        for (mut stage, (pass, is_chunked)) in self.stages.into_iter().zip(self.passes) {
            if stage.is_copy() && stage.reads[0].source == Source::Slot(stage.writes[0]) {
                continue;
            }
            for read in &mut stage.reads {
                if let Source::Slot(slot) = &mut read.source {
                    *slot = renumber(*slot);
                }
            }
            for slot in &mut stage.writes {
                *slot = renumber(*slot);
            }
            match passes.last_mut().filter(|_| previous == Some(pass)) {
                Some(last) => last.stages.push(stage),
                None => passes.push(Pass { stages: vec![stage], is_chunked }),
            }
            previous = Some(pass);
        }
        let slots = self.slots.into_iter().zip(&self.lives).filter(|(_, life)| life.is_some());
        (passes, slots.map(|(slot, _)| slot).collect())
    }
}

/// Whether an output may lie where an input of its type and length does: each row of the input must have been read
/// for the last time when that row of the output is first written.
pub(super) fn may_overwrite(program: &RowProgram, input: usize, output: usize) -> bool {
    let Some(slot) = program.slots.iter().position(|slot| slot.home == Home::Output(output)) else {
        return false;
    };
    if program.shared.iter().any(|shared| shared.inputs.contains(&Some(input))) {
        return false;
    }
    let mut is_written = false;
    let mut is_read = false;
    for stage in program.stages() {
        let writes = stage.writes.contains(&slot);
        // Only a blockwise program can read and write one place.
        let is_too_late = is_written || (writes && !matches!(stage.work, Work::Map { .. }));
        for read in stage.reads.iter().filter(|read| read.source == Source::Input(input)) {
            if is_too_late || !read.is_plain {
                return false;
            }
            is_read = true;
        }
        is_written |= writes;
    }
    is_read
}
