//! SequenceMap.

use opweave::kernel::Sequence;
use opweave::prelude::*;

use super::repeat::{call, capture_all, present, repeat, split_captures};
use super::samples;
use crate::{ONNX, OPWEAVE, SequenceAt, SequenceEmpty, SequenceInsert};

/// Runs a graph for each position of one or more sequences, and gives a sequence of each of its outputs.
#[op(domain = ONNX, since = 17, composite, samples = samples::map)]
pub fn sequence_map(
    g: &mut Graph,
    /// A sequence; then more sequences, or tensors that every run gets whole; then the body's captures.
    inputs: &[Value],
    #[attr] body: &Subgraph,
) -> Result<Vec<Value>> {
    let is_sequence = |g: &Graph, value: Value| g.dtype(value).is_ok_and(|dtype| dtype == DataType::Sequence);
    let own = split_captures(inputs, body)?.0;
    ensure!(own.first().is_some_and(|&first| is_sequence(g, first)), Type: "the first input must be a sequence");
    let sequences = present(own.iter().filter(|&&input| is_sequence(g, input)));
    let count = g.apply(CommonLength, &sequences, 1)?[0].assume();
    let empty = g.apply(SequenceEmpty::default(), &[], 1)?[0];
    let results = repeat(g, count, &vec![empty; body.output_count()], |inner, outer, number, so_far| {
        let mut arguments = capture_all(inner, outer, inputs)?;
        for (argument, _) in arguments.iter_mut().zip(own).filter(|(_, input)| is_sequence(outer, **input)) {
            *argument = inner.apply(SequenceAt, &present(&[*argument, number.erase()]), 1)?[0];
        }
        let results = so_far.into_iter().zip(call(inner, body, &arguments)?);
        results.map(|(list, item)| Ok(inner.apply(SequenceInsert, &present(&[list, item]), 1)?[0])).collect()
    })?;
    Ok(results.into_vec())
}

/// The length of sequences that must be equally long.
#[op(domain = OPWEAVE, private, grad = none, samples = lengths)]
fn common_length(sequences: &[Host<Sequence>], #[shape()] mut length: Out<i64>) -> Result<()> {
    let first = sequences[0].len();
    for other in sequences.iter().map(|sequence| sequence.len()) {
        ensure!(other == first, Shape: "one sequence has {first} tensors and another has {other}");
    }
    length[0] = first as i64;
    Ok(())
}

fn lengths() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(CommonLength).input(Tensor::sequence(Vec::new()))])
}
