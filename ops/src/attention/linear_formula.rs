//! What the recurrence of linear attention means, as a scan over the tokens. Its gradient is that of the scan.

use opweave::prelude::*;

use super::plain::repeats;
use crate::compose::layers::transposed;
use crate::compose::shape::{move_axis, reshape};
use crate::linear::{product, scaled_product};
use crate::{Add, Mul, OPWEAVE, Scan, Sub};

/// The axis of the tokens, in every tensor that has one.
const TOKENS: usize = 2;

/// The formula of `LinearRecurrence`.
#[op(domain = OPWEAVE, private, composite, samples = samples)]
pub(super) fn linear_recurrence_formula(
    g: &mut Graph,
    #[shape(batch, readers, length, depth)] q: Value<f32>,
    #[shape(batch, heads, length, depth)] k: Value<f32>,
    #[shape(batch, heads, length, width)] v: Value<f32>,
    #[shape(batch, heads, depth, width)] state: Value<f32>,
    #[shape(batch, heads, length, depth)] kept: Option<Value<f32>>,
    #[shape(batch, heads, length, 1)] beta: Option<Value<f32>>,
    #[attr] scale: f32,
    #[dim] batch: usize,
    #[dim] readers: usize,
    #[dim] heads: usize,
    #[dim] depth: usize,
    #[dim] width: usize,
    #[outputs] count: usize,
) -> Result<(Value<f32>, Value<f32>, Option<Value<f32>>)> {
    let mut step = Graph::named("token");
    let mut inputs = vec![Some(state.erase())];
    let mut memory = step.input::<f32>("state", g.shape(state)?)?.erase();
    // Each head's part of a token is a matrix.
    let mut token = |name: &str, all: Value<f32>, [rows, columns]: [usize; 2]| {
        inputs.push(Some(move_axis(g, all.erase(), TOKENS, 0)?));
        let shape = g.shape(all)?;
        let one = step.input::<f32>(name, [shape[0], shape[1], shape[3]])?.erase();
        reshape(&mut step, one, &[batch, heads, rows, columns])
    };
    let queries = token("q", q, [repeats(readers, heads)?, depth])?;
    let key = token("k", k, [1, depth])?;
    let mut written = token("v", v, [1, width])?;
    let kept = kept.map(|kept| token("kept", kept, [depth, 1])).transpose()?;
    let rate = beta.map(|beta| token("beta", beta, [1, 1])).transpose()?;

    if let Some(kept) = kept {
        memory = Mul.apply(&mut step, memory, kept)?;
    }
    if let Some(rate) = rate {
        let recalled = product(&mut step, key, memory)?;
        let missing = Sub.apply(&mut step, written, recalled)?;
        written = Mul.apply(&mut step, missing, rate)?;
    }
    let column = transposed(&mut step, key)?;
    let change = Mul.apply(&mut step, column, written)?;
    memory = Add.apply(&mut step, memory, change)?;
    let read = scaled_product(&mut step, queries, memory, scale)?;
    let read = reshape(&mut step, read, &[batch, readers, width])?;
    let count = count.clamp(2, 3);
    for &output in &[memory, read, memory][..count] {
        step.add_output(output)?;
    }

    let scan = Scan {
        body: Subgraph::new(step)?,
        num_scan_inputs: inputs.len() - 1,
        scan_input_axes: None,
        scan_input_directions: None,
        scan_output_axes: Some(vec![TOKENS as i64; count - 1]),
        scan_output_directions: None,
    };
    let results = g.apply(scan, &inputs, count)?;
    Ok((results[0].assume(), results[1].assume(), results.get(2).map(|states| states.assume())))
}

fn samples() -> Result<Vec<Sample>> {
    let sample =
        Sample::new(LinearRecurrenceFormula { scale: 0.5 }).random([1, 2, 3, 2]).random([1, 1, 3, 2]);
    Ok(vec![sample.random([1, 1, 3, 4]).random([1, 1, 2, 4]).absent().random([1, 1, 3, 1])])
}
