//! Repeating and reordering blocks of elements.

use opweave::prelude::*;

use super::blocks::copy_run;
use super::samples;
use crate::ONNX;
use crate::compose::arguments::{known_ints, product, sizes};
use crate::compose::shape::{expand, reshape, transpose};

/// Repeats a tensor along each axis.
#[op(domain = ONNX, since = [6, 13], composite, samples = samples::tile)]
pub fn tile(g: &mut Graph, x: Value, #[known] repeats: Value<i64>) -> Result<Value> {
    let (shape, repeats) = (g.shape(x)?, sizes("repeats", &known_ints(g, repeats)?)?);
    ensure!(repeats.len() == shape.len(), Shape: "`repeats` is {repeats}, but it must hold a count for each axis of {shape}");
    let pairs = || repeats.iter().zip(&shape).map(|(&count, &dim)| [count, dim]);
    let spaced = reshape(g, x, &pairs().flat_map(|[_, dim]| [1, dim]).collect::<Shape>())?;
    let repeated = expand(g, spaced, &pairs().flatten().collect::<Shape>())?;
    reshape(g, repeated, &pairs().map(|pair| product(&pair)).collect::<Shape>())
}

/// How the channels of the deep form are ordered, outermost first.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BlockOrder {
    /// The position in the block, then the channel.
    #[attr(name = "DCR")]
    Dcr,
    /// The channel, then the position in the block.
    #[attr(name = "CRD")]
    Crd,
}

/// Spreads groups of channels over square blocks of a larger image.
#[op(domain = ONNX, since = [1, 11, 13, 28], composite, samples = samples::depth_to_space)]
pub fn depth_to_space(
    g: &mut Graph,
    #[shape(n, c, h, w)] x: Value,
    #[attr] blocksize: usize,
    #[attr(default = BlockOrder::Dcr)] mode: BlockOrder,
    #[dim] n: usize,
    #[dim] c: usize,
    #[dim] h: usize,
    #[dim] w: usize,
) -> Result<Value> {
    let (b, area) = (blocksize, product(&[blocksize; 2]));
    ensure!(b > 0 && c.is_multiple_of(area), Shape: "{c} channels cannot be spread over blocks of {b} by {b}");
    let (split, perm) = match mode {
        BlockOrder::Dcr => ([n, b, b, c / area, h, w], [0, 3, 4, 1, 5, 2]),
        BlockOrder::Crd => ([n, c / area, b, b, h, w], [0, 1, 4, 2, 5, 3]),
    };
    shuffle(g, x, &split, &perm, &[n, c / area, product(&[h, b]), product(&[w, b])])
}

/// Stacks the pixels of each square block of an image as channels.
#[op(domain = ONNX, since = [1, 13, 28], composite, samples = samples::space_to_depth)]
pub fn space_to_depth(
    g: &mut Graph,
    #[shape(n, c, h, w)] x: Value,
    #[attr] blocksize: usize,
    #[attr(default = BlockOrder::Dcr)] mode: BlockOrder,
    #[dim] n: usize,
    #[dim] c: usize,
    #[dim] h: usize,
    #[dim] w: usize,
) -> Result<Value> {
    let b = blocksize;
    let divides = b > 0 && h.is_multiple_of(b) && w.is_multiple_of(b);
    ensure!(divides, Shape: "an image of {h} by {w} cannot be cut into blocks of {b} by {b}");
    let perm = match mode {
        BlockOrder::Dcr => [0, 3, 5, 1, 2, 4],
        BlockOrder::Crd => [0, 1, 3, 5, 2, 4],
    };
    shuffle(g, x, &[n, c, h / b, b, w / b, b], &perm, &[n, product(&[c, b, b]), h / b, w / b])
}

fn shuffle(g: &mut Graph, x: Value, split: &[usize], perm: &[usize], merged: &[usize]) -> Result<Value> {
    let x = reshape(g, x, split)?;
    let x = transpose(g, x, perm)?;
    reshape(g, x, merged)
}

/// Reverses the start of each sequence in a batch, up to a length of its own.
#[op(
    domain = ONNX, since = [10, 28], infer = infer_reverse, grad = reverse_back, samples = samples::reverse_sequence,
    checks_first,
)]
pub fn reverse_sequence(
    #[shape(a, b, ..rest)] x: In<Any>,
    #[shape(_)] sequence_lens: In<i64>,
    #[attr(default = 1)] _batch_axis: usize,
    #[attr(default = 0)] time_axis: usize,
    #[shape(a, b, ..rest)] mut y: Out<Any>,
    #[dim] b: usize,
    #[dim] rest: usize,
) -> Result<()> {
    let steps = x.shape()[time_axis] as i64;
    if let Some(len) = sequence_lens.iter().find(|len| !(0..=steps).contains(len)) {
        bail!("a sequence's length is {len}, but it must be from 0 to {steps}");
    }
    let size = rest * x.element_size();
    for (i, slot) in y.bytes_mut().chunks_exact_mut(size.max(1)).enumerate() {
        let mut at = [i / b, i % b];
        let len = sequence_lens[at[1 - time_axis]] as usize;
        if at[time_axis] < len {
            at[time_axis] = len - 1 - at[time_axis];
        }
        copy_run(slot, &x.bytes()[(at[0] * b + at[1]) * size..]);
    }
    Ok(())
}

fn infer_reverse(op: &ReverseSequence, cx: &mut Infer) -> Result<()> {
    let axes = [op.batch_axis, op.time_axis];
    ensure!(matches!(axes, [0, 1] | [1, 0]), Attribute: "the batch and time axes must be 0 and 1, in either order, not {axes:?}");
    let (batch, lens) = (cx.shape("x")?[op.batch_axis], cx.info("sequence_lens")?.len());
    ensure!(batch == lens, Shape: "there are {batch} sequences, but {lens} lengths");
    Ok(())
}

fn reverse_back(op: &ReverseSequence, g: &mut Graph, back: &mut Backward) -> Result<()> {
    let inputs = [Some(back.gradient("y")?), Some(back.input("sequence_lens")?)];
    back.set("x", g.apply(op.clone(), &inputs, 1)?[0])
}
