//! The ops that a recipe has beside a formula's own.

use opweave::prelude::*;
use opweave::tensor::broadcast_shapes;

use crate::OPWEAVE;
use crate::index::position;
use crate::sampling::samples;

/// For each index, that entry of the last axis of `table`. The other axes broadcast with those of `indices`.
#[op(domain = OPWEAVE, private, grad = none, types(I = [i32, i64, u8]), infer = infer_pick, samples = pick_samples)]
pub(crate) fn pick<I: Int>(
    #[shape(..leading, len)] table: In<Any>,
    indices: In<I>,
    #[dim] len: usize,
    mut y: Out<Any>,
) -> Result<()> {
    let (shape, size) = (y.shape(), table.element_size());
    let spread = |own: &[usize]| Layout::contiguous(own).broadcast_to(shape);
    let (rows, picks) = (spread(&table.shape()[..table.shape().len() - 1])?, spread(indices.shape())?);
    for ((to, row), pick) in y.bytes_mut().chunks_exact_mut(size).zip(rows.offsets()).zip(picks.offsets()) {
        let entry = row * len + position(indices[pick].to_i64(), 0, len)?;
        to.copy_from_slice(&table.bytes()[entry * size..][..size]);
    }
    Ok(())
}

fn infer_pick(_: &Pick, infer: &mut Infer) -> Result<()> {
    let table = infer.shape("table")?;
    infer.set_shape("y", broadcast_shapes(&table[..table.len() - 1], infer.shape("indices")?)?)
}

/// The bits of a word from `shift` on, as far as a mask keeps them.
#[op(domain = OPWEAVE, private, elementwise, grad = none)]
pub(crate) fn field_of_word(word: u32, shift: u8, #[attr(default = 15)] mask: u8) -> u8 {
    word.wrapping_shr(shift.into()) as u8 & mask
}

/// The level of one field of a byte or a word, less `shift` and times `scale`; or if `adds`, times `scale` and plus `shift`.
///
/// `run` is how many bytes follow each other before the next field's turn.
#[op(domain = OPWEAVE, private, elementwise, grad = none, types(W = [u8, u32]), samples = codes_samples)]
pub(crate) fn from_codes<W: Int>(
    word: W,
    field: u8,
    scale: f32,
    shift: Option<f32>,
    #[attr] bits: usize,
    #[attr] run: usize,
    #[attr] high_first: bool,
    #[attr] levels: &[f32],
    #[attr] adds: bool,
) -> f32 {
    let _ = run;
    let (bits, width) = (bits.clamp(1, 8), 8 * size_of::<W>());
    let start = usize::from(field) % (width / bits) * bits;
    let code =
        word.to_i64() as usize >> if high_first { width - bits - start } else { start } & ((1 << bits) - 1);
    let level = levels.get(code).copied().unwrap_or(f32::NAN);
    match shift {
        None => level * scale,
        Some(offset) if adds => level * scale + offset,
        Some(zero) => (level - zero) * scale,
    }
}

samples! {
    pick_samples: Pick => random([2, 1, 3]).input([[2_i32, 0, -1]]);
    codes_samples: FromCodes { bits: 2, run: 1, high_first: true, levels: vec![0.0, 1.0, -3.0, 9.0], adds: false }
        => random([3]).input([0_u8, 1, 3]).random([3]).random([3]);
}
