//! Ring buffers for a pipeline that is written by hand, and the taking apart and joining of micro-batches.

use crate::ir::GRAPHCORE_DOMAIN;
use crate::ir::OPWEAVE_DOMAIN;
use crate::prelude::*;
use crate::tensor::copy_strided;

/// Keeps `x` in a ring buffer, whose rows it takes in turn: micro-batch `index` has row `index % depth`.
#[op(domain = GRAPHCORE_DOMAIN, infer = same_type, samples = stash_samples, checks_first)]
pub fn stash(
    #[shape(depth, ..row)]
    #[inplace(priority = 100)]
    mut ring: InOut<Any>,
    #[shape(..row)] x: Strided<Any>,
    #[attr] index: usize,
    #[dim] depth: usize,
) -> Result<()> {
    let (size, ring) = (ring.element_size(), ring.bytes_mut());
    let row = row_of(ring.len(), depth, index)?;
    copy_strided(&mut ring[row], x.bytes(), x.layout(), size);
    Ok(())
}

/// Gives back what `Stash` kept for a micro-batch. `RestoreInplace` writes it over `x`.
#[op(domain = GRAPHCORE_DOMAIN, infer = same_type, samples = restore_samples, checks_first)]
pub fn restore(
    #[shape(..row)] mut x: Overwrite<Any>,
    #[shape(depth, ..row)] ring: In<Any>,
    #[attr] index: usize,
    #[dim] depth: usize,
) -> Result<()> {
    x.bytes_mut().copy_from_slice(&ring.bytes()[row_of(ring.bytes().len(), depth, index)?]);
    Ok(())
}

fn row_of(bytes: usize, depth: usize, index: usize) -> Result<std::ops::Range<usize>> {
    ensure!(depth > 0, Shape: "the ring has no rows");
    let (row, len) = (index % depth, bytes / depth);
    Ok(row * len..(row + 1) * len)
}

fn same_type<O>(_: &O, infer: &mut Infer) -> Result<()> {
    let (ring, x) = (infer.info("ring")?.dtype(), infer.info("x")?.dtype());
    ensure!(ring == x, Type: "`ring` is {ring}, but `x` is {x}");
    Ok(())
}

fn stash_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(Stash { index: 4 }).input([[1.0_f32], [2.0], [3.0]]).input([4.0_f32])])
}

fn restore_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(Restore { index: 4 }).input([4.0_f32]).input([[1.0_f32], [2.0], [3.0]])])
}

/// One entry of the first axis.
#[op(domain = OPWEAVE_DOMAIN, view, private, samples = row_samples)]
pub(crate) fn row(x: &Layout, #[attr] index: usize) -> Result<Layout> {
    x.slice(0, index, 1, 1)?.reshape(&x.shape()[1..])
}

fn row_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(Row { index: 1 }).random([2, 3])])
}

/// Tensors of one type and shape, under a new first axis.
#[op(domain = OPWEAVE_DOMAIN, private, infer = stacked, samples = stack_samples)]
pub(crate) fn stack(rows: &[In<Any>], mut output: Out<Any>) {
    let len = rows[0].bytes().len().max(1);
    output.bytes_mut().chunks_exact_mut(len).zip(rows).for_each(|(to, row)| to.copy_from_slice(row.bytes()));
}

fn stacked(_: &Stack, infer: &mut Infer) -> Result<()> {
    let rows = infer.variadic("rows")?;
    ensure!(rows.iter().all(|row| *row == rows[0]), Shape: "the micro-batches give values of different shapes");
    let shape: Shape = std::iter::once(rows.len()).chain(rows[0].shape().iter().copied()).collect();
    infer.set_info("output", rows[0].with_shape(shape))
}

fn stack_samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(Stack).input([1.0_f32, 2.0]).input([3.0_f32, 4.0])])
}
