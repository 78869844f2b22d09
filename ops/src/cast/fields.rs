//! The fields that the blocks of a packed format are made of, as parts of a graph.

use std::cell::RefCell;

use opweave::prelude::*;

use crate::compose::math::{binary, cast};
use crate::compose::shape::{concat, gather, reshape, slice};
use crate::compose::table::table;
use crate::{Add, BitShift, BitwiseAnd, BitwiseOr, Gather, Mul, OPWEAVE, ShiftDirection, Sub};

/// Blocks of bytes, `[blocks, bytes]`. Each field has the shape `[blocks, count]`, and is read from a byte offset.
pub(super) struct Fields<'g> {
    /// It is shared, so that a formula can nest its calls.
    g: RefCell<&'g mut Graph>,
    blocks: Value,
    count: usize,
}

impl<'g> Fields<'g> {
    pub(super) fn new(g: &'g mut Graph, blocks: Value, count: usize) -> Self {
        Self { g: RefCell::new(g), blocks, count }
    }

    fn with<R>(&self, build: impl FnOnce(&mut Graph) -> R) -> R {
        build(&mut self.g.borrow_mut())
    }

    pub(super) fn bytes(&self, at: usize, count: usize) -> Result<Value> {
        self.with(|g| slice(g, self.blocks, 1, at..at + count))
    }

    pub(super) fn half(&self, at: usize) -> Result<Value> {
        let (low, high) = (self.bytes(at, 1)?, self.bytes(at + 1, 1)?);
        self.with(|g| Ok(HalfOfBytes.apply(g, low, high)?.erase()))
    }

    pub(super) fn single(&self, at: usize) -> Result<Value> {
        let bytes = (at..at + 4).map(|at| self.bytes(at, 1).map(Some)).collect::<Result<Vec<_>>>()?;
        self.with(|g| Ok(g.apply(SingleOfBytes, &bytes, 1)?[0]))
    }

    pub(super) fn signed(&self, at: usize, count: usize) -> Result<Value> {
        let bytes = self.bytes(at, count)?;
        self.float(self.with(|g| cast(g, bytes, DataType::I8))?)
    }

    /// So many `bits` of each of some bytes, from bit `shift` on.
    pub(super) fn bits(&self, at: usize, count: usize, shift: u8, bits: usize) -> Result<Value> {
        let bytes = self.bytes(at, count)?;
        self.with(|g| {
            let shift = g.scalar(shift).erase();
            masked(g, bytes, shift, bits)
        })
    }

    /// Codes of `bits` bits. They fill the low bits of `run` bytes, then the next bits of the same bytes, and go on to
    /// the next run once those are full.
    pub(super) fn field(&self, at: usize, bits: usize, run: usize, count: usize) -> Result<Value> {
        let fields = 8 / bits;
        let bytes = self.bytes(at, count / fields)?;
        self.with(|g| {
            let runs = reshape(g, bytes, &[self.count, count / fields / run, 1, run])?;
            let shifts = table(g, &[fields, 1], |field| (field * bits) as u8)?.erase();
            let codes = masked(g, runs, shifts, bits)?;
            reshape(g, codes, &[self.count, count])
        })
    }

    /// For each of `count` elements, one of the block's bytes times a factor, which wraps.
    pub(super) fn wrapping_multiples(
        &self,
        count: usize,
        source: impl Fn(usize) -> (usize, u8),
    ) -> Result<Value> {
        self.with(|g| {
            let (places, factors) =
                (table(g, &[count], |at| source(at).0 as i64)?, table(g, &[count], |at| source(at).1)?);
            let bytes = gather(g, self.blocks, 1, places)?;
            Mul.apply(g, bytes, factors.erase())
        })
    }

    /// Codes whose lowest `bits` are those of one field, and whose others are those of another.
    pub(super) fn join(&self, low: Value, bits: u8, high: Value) -> Result<Value> {
        self.with(|g| {
            let count = g.scalar(bits).erase();
            let high = BitShift { direction: ShiftDirection::Left }.apply(g, high, count)?;
            BitwiseOr.apply(g, low, high)
        })
    }

    pub(super) fn concat(&self, parts: [Value; 2]) -> Result<Value> {
        self.with(|g| concat(g, &parts, 1))
    }

    pub(super) fn float(&self, codes: Value) -> Result<Value> {
        self.with(|g| cast(g, codes, DataType::F32))
    }

    pub(super) fn less(&self, codes: Value, zero: f32) -> Result<Value> {
        let floats = self.float(codes)?;
        self.with(|g| {
            let zero = g.scalar(zero).erase();
            Sub.apply(g, floats, zero)
        })
    }

    pub(super) fn levels(&self, codes: Value, levels: &[f32]) -> Result<Value> {
        self.with(|g| {
            let (levels, codes) = (g.vector(levels).erase(), cast(g, codes, DataType::I32)?);
            Gather { axis: 0 }.apply(g, levels, codes)
        })
    }

    pub(super) fn mul(&self, a: Value, b: Value) -> Result<Value> {
        self.combine(Mul, a, b)
    }

    pub(super) fn add(&self, a: Value, b: Value) -> Result<Value> {
        self.combine(Add, a, b)
    }

    pub(super) fn sub(&self, a: Value, b: Value) -> Result<Value> {
        self.combine(Sub, a, b)
    }

    /// Each number of the shorter field goes with an equal share of the longer.
    fn combine(&self, op: impl Into<Operator>, a: Value, b: Value) -> Result<Value> {
        self.with(|g| {
            let lens = [g.shape(a)?[1], g.shape(b)?[1]];
            let (parts, len) = (lens[0].min(lens[1]), lens[0].max(lens[1]));
            let [a, b] = [(a, lens[0]), (b, lens[1])]
                .map(|(field, own)| reshape(g, field, &[self.count, parts, own / parts]));
            let y = binary(g, op, a?, b?)?;
            reshape(g, y, &[self.count, len])
        })
    }
}

fn masked(g: &mut Graph, bytes: Value, shifts: Value, bits: usize) -> Result<Value> {
    let shifted = BitShift { direction: ShiftDirection::Right }.apply(g, bytes, shifts)?;
    let mask = g.scalar(u8::MAX >> (8 - bits)).erase();
    BitwiseAnd.apply(g, shifted, mask)
}

/// The `f16` that has these bytes.
#[op(domain = OPWEAVE, private, elementwise, grad = none)]
fn half_of_bytes(low: u8, high: u8) -> f32 {
    f16::from_le_bytes([low, high]).widen()
}

/// The `f32` that has these bytes, lowest first.
#[op(domain = OPWEAVE, private, elementwise, grad = none)]
fn single_of_bytes(a: u8, b: u8, c: u8, d: u8) -> f32 {
    f32::from_le_bytes([a, b, c, d])
}
