//! The op that finds which blocks of the scores attention can skip. The layers of a model share its result, and with
//! constant masks it runs only once.

use opweave::ir::{Op, TileMap};
use opweave::prelude::*;
use opweave::tensor::broadcast_shapes;

use super::scoring::scalar_input;
use crate::kernels::{classify, table_len};
use crate::{Add, OPWEAVE, Where};

/// For each item and head that the operands differ on, a table of what `masks` does to each block of the scores.
#[op(domain = OPWEAVE, private, infer = infer, grad = none, samples = samples, checks_first)]
pub(crate) fn block_kinds(
    operands: &[Strided<Any>],
    #[attr] masks: &Subgraph,
    mut tables: Out<u8>,
    pool: &Pool,
) -> Result<()> {
    let shape = shape_of(operands.iter().map(Strided::shape))?;
    classify(pool, &TileMap::new(masks, &shape, 1, operands)?, shape, &mut tables);
    Ok(())
}

impl BlockKinds {
    /// The tables of some masks, which an earlier layer may have asked for already.
    pub(super) fn shared(g: &mut Graph, masks: &Subgraph, operands: &[Value]) -> Result<Value> {
        let op = Self { masks: masks.clone() };
        let inputs: Vec<_> = operands.iter().copied().map(Some).collect();
        // A constant may have many readers.
        let rarest = operands.iter().copied().min_by_key(|&operand| g.readers(operand).len());
        let earlier = rarest.into_iter().flat_map(|operand| g.readers(operand)).find(|node| {
            let is_same = |other: &Self| other.attributes() == op.attributes();
            node.op().downcast::<Self>().is_some_and(is_same) && node.inputs() == inputs
        });
        match earlier.and_then(|node| node.output(0)) {
            Some(tables) => Ok(tables),
            None => Ok(g.apply(op, &inputs, 1)?[0]),
        }
    }
}

/// The shape that operands broadcast to, with the four axes of the scores.
fn shape_of<'a>(mut operands: impl Iterator<Item = &'a [usize]>) -> Result<[usize; 4]> {
    let shape = operands.try_fold(Shape::from([1; 4]), |all, shape| broadcast_shapes(&all, shape))?;
    let &[batch, heads, queries, keys] = &*shape else {
        bail!(Shape: "the masks have the shape {shape}, but the scores have four axes")
    };
    Ok([batch, heads, queries, keys])
}

fn infer(_: &BlockKinds, infer: &mut Infer) -> Result<()> {
    let shape @ [batch, heads, queries, keys] =
        shape_of(infer.variadic("operands")?.into_iter().map(TensorInfo::shape))?;
    infer.set_flops(shape.iter().fold(4, |flops: u64, &len| flops.saturating_mul(len as u64)));
    infer.set_shape("tables", [batch, heads, table_len([queries, keys])])
}

/// `where(keep, scores + bias, fill)`.
pub(super) fn sample_masks() -> Result<Subgraph> {
    let mut body = Graph::new();
    let [scores, bias, keep] =
        [DataType::F32, DataType::F32, DataType::Bool].map(|dtype| scalar_input(&mut body, dtype));
    let biased = Add.apply(&mut body, scores?, bias?)?;
    let hidden = body.scalar(f32::NEG_INFINITY).erase();
    let masked = Where.apply(&mut body, keep?, biased, hidden)?;
    body.add_output(masked)?;
    Subgraph::new(body)
}

fn samples() -> Result<Vec<Sample>> {
    Ok(vec![
        Sample::new(BlockKinds { masks: sample_masks()? })
            .random([2, 1, 1, 4])
            .input([true, false, true, true]),
    ])
}
