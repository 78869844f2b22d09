//! Calls for the self-test, which cannot guess a graph.

use opweave::prelude::*;

use super::repeat::open_inputs;
use super::scan::forward;
use super::{Scan, SequenceMap};
use crate::Add;

/// Gives the sum of its two inputs, twice.
pub(super) fn running_sum() -> Result<Subgraph> {
    let mut g = Graph::new();
    let inputs = open_inputs(&mut g, "x", 2)?;
    let sum = Add.apply(&mut g, inputs[0], inputs[1])?;
    g.add_output(sum)?;
    g.add_output(sum)?;
    Subgraph::new(g)
}

pub(super) fn scan() -> Result<Vec<Sample>> {
    let op = Scan { scan_output_directions: Some(vec![true]), ..forward(running_sum()?, 1) };
    Ok(vec![Sample::new(op).input(Tensor::scalar(1.0_f32)).input([2.0_f32, 3.0]).outputs(2)])
}

pub(super) fn map() -> Result<Vec<Sample>> {
    let sequence = Tensor::sequence(vec![Tensor::vector([1.0_f32]), Tensor::vector([2.0_f32, 3.0])]);
    Ok(vec![Sample::new(SequenceMap { body: running_sum()? }).input(sequence).input([1.0_f32]).outputs(2)])
}
