//! Keeps what pads a sequence out of the gradients.

use opweave::prelude::*;

use super::kernel::check_lengths;
use crate::OPWEAVE;

/// Sets to zero the steps beyond each sequence's length. The layer ignores them, but they are factors in the gradient
/// of its weights, where zero times a NaN would be NaN.
#[op(domain = OPWEAVE, private, types(T = [f32, f64]), grad = gradient, samples = samples, checks_first)]
pub(super) fn clear_padding<T: Float>(
    #[shape(steps, batch, features)] mut x: InOut<T>,
    #[shape(batch)] lengths: In<i32>,
    #[dim] steps: usize,
    #[dim] batch: usize,
    #[dim] features: usize,
) -> Result<()> {
    check_lengths(Some(&lengths), steps)?;
    if x.is_empty() {
        return Ok(());
    }
    for (item, &length) in lengths.iter().enumerate() {
        for step in length as usize..steps {
            x[(step * batch + item) * features..][..features].fill(T::ZERO);
        }
    }
    Ok(())
}

fn gradient(_: &ClearPadding, g: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("x", ClearPadding.apply(g, node.gradient("x")?, node.input("lengths")?)?)
}

fn samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(ClearPadding).random([3, 2, 2]).input([3_i32, 1])])
}
