//! Runs elementwise ops block by block, so that intermediate values never leave the L1 cache.
//!
//! One op, a fused region, the epilogue of a kernel and a [`TileMap`] are all such programs.
//! There is no code generation: each op brings a compiled loop over a block, and the program calls those in turn.
//! Broadcasting, strides and the widening of 16-bit floats are done here, once for all ops.

mod builder;
mod element_map;
mod gather;
mod lookahead;
mod run;
mod tail;
mod tile_map;

use smallvec::SmallVec;

pub(super) use builder::Pending;
pub(crate) use builder::{Builder, Operand};
pub use element_map::ElementMap;
pub(super) use gather::{copy_rows, gather};
pub(super) use lookahead::{FAR_BYTES, Lookahead};
pub(super) use run::with_registers;
pub(crate) use tail::BoundTail;
pub use tile_map::TileMap;
pub(super) use tile_map::TileProgram;

use super::Operator;
use crate::tensor::{DataType, Layout};

/// The most elements in a block. With 4-byte elements, half a dozen blocks fit in L1.
pub(super) const BLOCK: usize = 1024;

/// The most operands of a direct program.
const MOST_DIRECT: usize = 4;

/// A program over tensors that all broadcast to one shape.
#[derive(Debug)]
pub(crate) struct Blockwise {
    /// The elements in each output.
    len: usize,
    inputs: SmallVec<[Input; 2]>,
    steps: SmallVec<[Step; 1]>,
    /// The element size of each output.
    output_sizes: SmallVec<[usize; 2]>,
    /// Results that could not be computed straight into their output: where each is, and that output.
    stores: SmallVec<[(Register, usize); 1]>,
    register_bytes: usize,
    /// Blocks do not cross multiples of this, so that a broadcast row can be read where it lies.
    period: Option<usize>,
    /// One op on the inputs, in order. It reads and writes whole tensors where they lie, and so needs no blocks.
    direct: bool,
}

#[derive(Debug)]
struct Input {
    access: Access,
    register: Register,
}

#[derive(Debug)]
enum Access {
    Contiguous,
    /// One element for all.
    Splat,
    /// Coalesced, and broadcast to the program's shape.
    Strided(Box<Layout>),
    /// It is in the memory of this output.
    Output(usize),
}

/// Room for one block.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Register {
    offset: usize,
    element_size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Input(usize),
    Register(Register),
    Output(usize),
}

#[derive(Debug)]
struct Step {
    action: Action,
    operands: SmallVec<[Option<Place>; 3]>,
    result: Place,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    Apply(Operator, SmallVec<[DataType; 8]>),
    /// From this 16-bit float to `f32`.
    Widen(DataType),
    Narrow(DataType),
    /// To the nearest of these 16-bit floats, and back to `f32`.
    Round(DataType),
    Copy,
}
