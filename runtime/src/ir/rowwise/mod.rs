//! Runs a region of elementwise ops, reductions, views and row kernels as one step, a few rows at a time.
//!
//! Every value of a region is the same number of *rows*, each of its own width, and no row depends on another. The ops
//! are put in *stages*: elementwise ops of one shape, or one call of a kernel. What one stage
//! hands to another lies in a *slot*.
//!
//! Short rows go through all the stages a *piece* at a time, so the slots stay in cache. A long row is taken in
//! *passes*, each of which runs its stages on one *chunk* of the row at a time. A reduction then gives a result for each
//! chunk, and a later stage merges those. Pieces and chunks follow from the shapes alone, so threads change no result.
//!
//! `role` says what a node can be in a region. `stages` and `slots` make the [`RowProgram`], whose sizes may vary,
//! and `lower` and `pass` make of it the [`Rowwise`]: a list of `step`s for each pass, which `run` runs.

mod lower;
mod pass;
mod reductions;
mod role;
mod run;
mod slots;
mod stages;
mod step;

use smallvec::SmallVec;

pub(crate) use lower::{Given, Rowwise};
pub(crate) use role::{Role, is_long, rows_of};

use super::{NodeId, ReductionKind};
use crate::kernel::tiles::LINE_BYTES;
use crate::sizes::{Axes, Number, Numbers, TrackedLayout};
use crate::tensor::DataType;

/// The most elements in a short row.
const SHORT: usize = 8192;
/// A longer row than this leaves the level-2 cache, and is worth sharing among threads.
const VAST: usize = 256 * 1024;
/// The elements of the widest value in a piece of short rows. A few such values fit in the level-1 cache.
const PIECE: usize = 2048;
/// The elements in a chunk of a long row.
const CHUNK: usize = 2048;
/// Sums over the rows are taken in at most this many bands, which threads share.
const MOST_BANDS: usize = 32;

/// How a fused region runs. Its nodes are named by their ids in the region's body.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RowProgram {
    rows: Number,
    length: Length,
    /// Values that are the same for every row, such as `1 + scale`. They are computed first, and count as more inputs.
    shared: Vec<Shared>,
    passes: Vec<Pass>,
    slots: Vec<Slot>,
    /// Upper bounds on the long rows that are worked on at once, and on the bands.
    most_sets: usize,
    most_bands: usize,
    /// The inputs that a kernel reads where they lie.
    contiguous_inputs: Vec<usize>,
    /// Each input with an output that may be written over it.
    overwrites: Vec<(usize, usize)>,
}

/// How long the longest row is.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Length {
    Short,
    /// Each thread takes rows of its own.
    Long,
    /// The threads share the chunks of one row.
    Vast,
}

#[derive(Clone, Debug, PartialEq)]
struct Shared {
    node: NodeId,
    inputs: SmallVec<[Option<usize>; 3]>,
    dtype: DataType,
    axes: Axes,
}

#[derive(Clone, Debug, PartialEq)]
struct Pass {
    stages: Vec<Stage>,
    is_chunked: bool,
}

#[derive(Clone, Debug, PartialEq)]
struct Stage {
    work: Work,
    /// The elements that it goes through in each row.
    width: Number,
    reads: Vec<Read>,
    /// Slots. A kernel's outputs come first, and then its scratch.
    writes: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
enum Work {
    /// Elementwise ops. Operands and results are numbered through the reads, and then the steps.
    Map {
        axes: Axes,
        steps: Vec<Step>,
        results: Vec<usize>,
    },
    Call(Call),
    /// The sum, the mean or an extreme of each row of `f32`.
    Reduce(ReductionKind),
    /// The sum of a chunk of `f32`, in `f64`.
    SumChunk,
    /// The total of the chunks' sums, divided by this.
    Merge {
        divisor: Number,
    },
    /// The sum or the mean over all the rows, which is this output.
    SumRows {
        output: usize,
        is_mean: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
struct Step {
    node: NodeId,
    operands: SmallVec<[Option<usize>; 3]>,
    dtype: DataType,
}

#[derive(Clone, Debug, PartialEq)]
struct Call {
    node: NodeId,
    /// Each that is present takes the next of the stage's reads. One that the kernel changes in place is absent.
    inputs: Vec<Option<Port>>,
    /// Each that is present takes the next of the stage's writes.
    sinks: Vec<Option<Port>>,
    output_count: usize,
    /// `None` for the one that counts the rows.
    dims: Vec<Option<Number>>,
}

/// A tensor as a kernel gets it.
#[derive(Clone, Debug, PartialEq)]
struct Port {
    dtype: DataType,
    /// For one row.
    axes: Axes,
    cut: Cut,
}

/// The axis of a port whose length depends on the part that is being worked on.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Cut {
    /// It is an input that every row reads all of.
    Shared,
    /// It has just one row.
    None,
    Rows(usize),
    Columns(usize),
}

#[derive(Clone, Debug, PartialEq)]
struct Read {
    source: Source,
    dtype: DataType,
    /// Whether each position of the stage reads the same position of the source, which is not broadcast.
    is_plain: bool,
    /// Where the elements of a value that is not plain lie in its slot.
    layout: Option<TrackedLayout>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    Input(usize),
    Slot(usize),
}

#[derive(Clone, Debug, PartialEq)]
struct Slot {
    width: Number,
    element_size: usize,
    home: Home,
    /// Whether it holds one element for each chunk.
    is_partial: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Home {
    Output(usize),
    /// The thread's own few kilobytes, which hold a piece or a chunk.
    Local,
    /// The step's scratch memory, which holds a whole long row.
    Scratch,
}

impl RowProgram {
    /// Whether an input can arrive in any layout.
    pub(crate) fn takes_strided(&self, input: usize) -> bool {
        !self.contiguous_inputs.contains(&input)
    }

    pub(crate) fn overwrites(&self) -> &[(usize, usize)] {
        &self.overwrites
    }

    /// The bytes of scratch memory that it needs on this many threads, if it needs any.
    pub(crate) fn scratch_bytes(&self, threads: usize) -> Option<Number> {
        let room = |count: Number, size: usize| count.times(size.into()).plus(LINE_BYTES.into());
        let mut parts = Vec::new();
        for shared in &self.shared {
            parts.push(room(crate::sizes::product(&shared.axes), shared.dtype.size().unwrap_or(0)));
        }
        for stage in self.stages().filter(|stage| matches!(stage.work, Work::SumRows { .. })) {
            parts.push(room(stage.width, self.most_bands * size_of::<f64>()));
        }
        for slot in self.slots.iter().filter(|slot| slot.home == Home::Scratch) {
            parts.push(room(slot.width, slot.element_size).times(threads.min(self.most_sets).into()));
        }
        parts.into_iter().reduce(Number::plus)
    }

    fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.passes.iter().flat_map(|pass| &pass.stages)
    }

    /// What it comes to.
    pub(crate) fn at(&self, numbers: &Numbers) -> Self {
        let fix = |number: &mut Number| *number = Number::fixed(numbers.get(*number));
        let mut program = self.clone();
        fix(&mut program.rows);
        program.shared.iter_mut().flat_map(|shared| &mut shared.axes).for_each(fix);
        program.slots.iter_mut().map(|slot| &mut slot.width).for_each(fix);
        for stage in program.passes.iter_mut().flat_map(|pass| &mut pass.stages) {
            fix(&mut stage.width);
            for layout in stage.reads.iter_mut().filter_map(|read| read.layout.as_mut()) {
                *layout = layout.at(numbers).into();
            }
            match &mut stage.work {
                Work::Map { axes, .. } => axes.iter_mut().for_each(fix),
                Work::Call(call) => {
                    let ports = call.inputs.iter_mut().chain(&mut call.sinks).flatten();
                    ports.flat_map(|port| &mut port.axes).chain(call.dims.iter_mut().flatten()).for_each(fix);
                }
                Work::Merge { divisor } => fix(divisor),
                Work::Reduce(_) | Work::SumChunk | Work::SumRows { .. } => {}
            }
        }
        program
    }
}

/// How many bands the rows are summed in. A band's sums take at most a quarter of what its rows would.
fn band_count(rows: usize, width: usize) -> usize {
    (rows / (SHORT / width.max(1)).max(8)).clamp(1, MOST_BANDS)
}
