//! Gives a row program its sizes and the layouts of its inputs.

use smallvec::SmallVec;

use super::pass::{Pass, PassBuilder};
use super::{Home, LINE_BYTES, Length, PIECE, RowProgram, Stage, Work, band_count};
use crate::Result;
use crate::ir::blockwise::{Blockwise, Builder, FAR_BYTES, Operand};
use crate::ir::{Graph, NodeId};
use crate::sizes::Number;
use crate::tensor::{DataType, Layout, Shape};

/// Each wide op fetches its share of the next piece. With fewer than this, a full piece's shares would be more than the
/// processor can have on the way at once.
const FEW_OPS: usize = 8;
const ONE_KERNEL: usize = 4;

/// An input of a region, as the plan has placed it.
pub(crate) enum Given {
    /// Its layout indexes the bytes that a run is given for it.
    Apart(DataType, Layout),
    /// It lies where this output does. A run ignores the bytes given for it.
    Under(usize),
}

/// A row program that is ready to run.
pub(crate) struct Rowwise {
    pub(super) rows: usize,
    pub(super) piece_rows: usize,
    pub(super) length: Length,
    /// The elements in its widest row, and those that all its steps go through.
    pub(super) widest: usize,
    pub(super) work: usize,
    /// Whether its tensors are large enough to be fetched ahead.
    pub(super) is_far: bool,
    pub(super) shared: Vec<Shared>,
    pub(super) slots: Vec<Slot>,
    pub(super) passes: Vec<Pass>,
    pub(super) sums: Vec<Sums>,
    pub(super) bands: usize,
    /// For each output, the bytes of a row; 0 if it is a sum over the rows.
    pub(super) output_row_bytes: SmallVec<[usize; 4]>,
}

pub(super) struct Shared {
    pub program: Blockwise,
    pub inputs: SmallVec<[usize; 3]>,
    pub bytes: usize,
}

pub(super) struct Slot {
    pub width: usize,
    pub element_size: usize,
    pub home: Home,
    pub is_partial: bool,
}

/// A sum over the rows.
pub(super) struct Sums {
    pub output: usize,
    pub width: usize,
    pub divisor: usize,
}

impl Slot {
    pub(super) fn row_bytes(&self) -> usize {
        self.width * self.element_size
    }

    /// The bytes that it takes of the scratch.
    pub(super) fn room(&self) -> usize {
        if self.home == Home::Scratch { self.row_bytes().next_multiple_of(LINE_BYTES) } else { 0 }
    }
}

pub(super) fn size(number: Number) -> usize {
    number.present() as usize
}

pub(super) fn shape(axes: &[Number]) -> Shape {
    axes.iter().map(|&axis| size(axis)).collect()
}

/// Adds a node of a region's body to a blockwise program.
pub(super) fn apply(
    builder: &mut Builder,
    body: &Graph,
    node: NodeId,
    operands: &[Option<Operand>],
    dtype: DataType,
) -> Operand {
    let types = body[node].signature.as_ref().map_or(&[][..], |signature| &signature.types);
    builder.apply(&body[node].op, types, operands, dtype)
}

impl Rowwise {
    /// The program's numbers must be those of the binding, and `body` the graph that it was made for.
    pub(crate) fn new(
        program: &RowProgram,
        body: &Graph,
        mut inputs: Vec<Given>,
        outputs: usize,
    ) -> Result<Self> {
        let rows = size(program.rows);
        let widest = program.stages().map(|stage| size(stage.width)).max().unwrap_or(1);
        // A lone kernel keeps memory busy by itself, and leaves nothing in the cache for another step.
        let mut wide = program.stages().filter(|stage| is_wide(size(stage.width), widest));
        let is_lone =
            wide.next().is_some_and(|stage| !matches!(stage.work, Work::Map { .. })) && wide.next().is_none();
        let is_far = rows.saturating_mul(widest) >= FAR_BYTES / size_of::<f32>() && !is_lone;
        let piece = match wide_ops(program, widest) {
            ..FEW_OPS if is_far => PIECE / 2,
            // One kernel, perhaps after a copy, has the cache to itself.
            ..=ONE_KERNEL => 2 * PIECE,
            _ => PIECE,
        };
        let mut lowered = Self {
            rows,
            piece_rows: if program.length == Length::Short { (piece / widest).clamp(1, rows) } else { 1 },
            length: program.length,
            widest,
            work: 0,
            is_far,
            shared: Vec::new(),
            slots: Vec::new(),
            passes: Vec::new(),
            sums: Vec::new(),
            bands: band_count(rows, widest).min(program.most_bands),
            output_row_bytes: SmallVec::from_elem(0, outputs),
        };
        for &super::Slot { width, element_size, home, is_partial } in &program.slots {
            let slot = Slot { width: size(width), element_size, home, is_partial };
            if let Home::Output(output) = home {
                lowered.output_row_bytes[output] = slot.row_bytes();
            }
            lowered.slots.push(slot);
        }
        for shared in &program.shared {
            lowered.shared.push(lower_shared(shared, body, &mut inputs)?);
        }
        for pass in &program.passes {
            let pass = PassBuilder::build(pass, body, &inputs, &mut lowered)?;
            lowered.passes.push(pass);
        }
        Ok(lowered)
    }
}

fn wide_ops(program: &RowProgram, widest: usize) -> usize {
    let wide = program.stages().filter(|stage| is_wide(size(stage.width), widest));
    let ops = |stage: &Stage| match &stage.work {
        Work::Map { steps, .. } => steps.len(),
        // A call costs as much as several ops, however small the piece.
        Work::Call(_) => 3,
        _ => 1,
    };
    wide.map(ops).sum()
}

/// Whether an op on rows of this width takes long enough to hide some fetching.
pub(super) fn is_wide(width: usize, widest: usize) -> bool {
    width * 4 >= widest
}

/// Its result becomes one more input.
fn lower_shared(shared: &super::Shared, body: &Graph, inputs: &mut Vec<Given>) -> Result<Shared> {
    let layout = Layout::contiguous(&shape(&shared.axes));
    let mut builder = Builder::new(layout.shape());
    let mut operands = SmallVec::<[_; 3]>::new();
    for input in &shared.inputs {
        operands.push(match input.map(|input| &inputs[input]) {
            Some(Given::Apart(dtype, layout)) => Some(builder.input(*dtype, layout)?),
            Some(Given::Under(_)) => unreachable!("nothing is written over what a shared value is made from"),
            None => None,
        });
    }
    let result = apply(&mut builder, body, shared.node, &operands, shared.dtype);
    let bytes = layout.len() * shared.dtype.size().unwrap_or(0);
    inputs.push(Given::Apart(shared.dtype, layout));
    Ok(Shared {
        program: builder.finish(&[result]),
        inputs: shared.inputs.iter().flatten().copied().collect(),
        bytes,
    })
}
