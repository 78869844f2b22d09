//! Scan.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use super::repeat::{call, capture_all, open_inputs, present, repeat, split_captures};
use super::samples;
use crate::compose::arguments::{known_ints, with_dim};
use crate::compose::shape::{concat, gather, move_axis, reshape, slice, zeros};
use crate::{ONNX, OPWEAVE, Slice, Unsqueeze};

/// Runs a graph for each slice of some inputs, carrying states along, and stacks its further outputs.
#[op(domain = ONNX, since = [9, 11, 16, 19, 21, 23, 24, 25], composite, samples = samples::scan)]
pub fn scan(
    g: &mut Graph,
    /// The first states, the inputs to slice, and then the body's captures.
    inputs: &[Value],
    /// It takes the states and a slice of each input, and gives the next states and the slices to stack.
    #[attr]
    body: &Subgraph,
    #[attr] num_scan_inputs: usize,
    /// The axis along which each input is sliced; by default 0.
    #[attr]
    scan_input_axes: Option<&[i64]>,
    /// Whether each input is read from its end.
    #[attr]
    scan_input_directions: Option<&[bool]>,
    /// The axis along which each output is stacked; by default 0.
    #[attr]
    scan_output_axes: Option<&[i64]>,
    /// Whether each output is filled from its end.
    #[attr]
    scan_output_directions: Option<&[bool]>,
) -> Result<Vec<Value>> {
    let (own, captures) = split_captures(inputs, body)?;
    let (states, scanned) = own.split_at(state_count(own, num_scan_inputs, body)?);
    let stacked = body.output_count() - states.len();
    let axes = one_each("scan_input_axes", scan_input_axes, scanned.len())?;
    let backwards = one_each("scan_input_directions", scan_input_directions, scanned.len())?;
    let (mut sources, mut length) = (Vec::new(), None);
    for ((&input, axis), backward) in scanned.iter().zip(axes).zip(backwards) {
        let shape = g.shape(input)?;
        let axis = normalize_axis(axis, shape.len())?;
        let first = *length.get_or_insert(shape[axis]);
        ensure!(first == shape[axis], Shape: "one input has {first} slices and another has {}", shape[axis]);
        sources.push((if backward { reverse(g, input, axis)? } else { input }, axis));
    }
    let count = g.scalar(length.unwrap_or(0) as i64);
    let mut results = repeat(g, count, states, |inner, outer, number, mut arguments| {
        for (source, axis) in sources {
            let source = inner.capture(outer, source)?;
            arguments.push(gather(inner, source, axis, number)?);
        }
        arguments.extend(capture_all(inner, outer, captures)?);
        call(inner, body, &arguments)
    })?;
    let axes = one_each("scan_output_axes", scan_output_axes, stacked)?;
    let backwards = one_each("scan_output_directions", scan_output_directions, stacked)?;
    for ((result, axis), backward) in results[states.len()..].iter_mut().zip(axes).zip(backwards) {
        let ordered = if backward { reverse(g, *result, 0)? } else { *result };
        *result = if axis == 0 { ordered } else { MoveFirstAxis { to: axis }.apply(g, ordered)? };
    }
    Ok(results.into_vec())
}

/// The first form of Scan, whose tensors all have a batch axis, followed by the axis to slice.
#[op(domain = ONNX, name = "Scan", since = 8, composite, samples = batches)]
fn scan_v8(
    g: &mut Graph,
    /// How many slices each entry of the batch has. Its outputs are padded with zeros.
    #[known]
    sequence_lens: Option<Value<i64>>,
    inputs: &[Value],
    #[attr] body: &Subgraph,
    #[attr] num_scan_inputs: usize,
    #[attr] directions: Option<&[bool]>,
) -> Result<Vec<Value>> {
    let (own, captures) = split_captures(inputs, body)?;
    let states = state_count(own, num_scan_inputs, body)?;
    let each =
        Scan { scan_input_directions: directions.map(Vec::from), ..forward(body.clone(), num_scan_inputs) };
    // Without lengths it asks for no shape, so that export can convert it where they are open.
    if let Some(lengths) = sequence_lens {
        let longest = g.info(own[states])?.dim(1)?;
        let lengths = known_ints(g, lengths)?;
        for &length in &lengths {
            ensure!(
                (0..=longest as i64).contains(&length),
                "a length is {length}, but there are {longest} slices"
            );
        }
        for &input in own {
            let batch = g.info(input)?.dim(0)?;
            ensure!(batch == lengths.len(), Shape: "there are {} lengths for a batch of {batch}", lengths.len());
        }
        if lengths.iter().any(|&length| length != longest as i64) {
            return ragged(g, &each, own, captures, &lengths, longest);
        }
    }
    let mut entry = Graph::named("entry");
    let mut arguments = open_inputs(&mut entry, "input", own.len())?;
    arguments.extend(capture_all(&mut entry, g, captures)?);
    for result in entry.apply(each, &present(&arguments), body.output_count())? {
        entry.add_output(result)?;
    }
    let entry = Subgraph::new(entry)?;
    let inputs = present(own.iter().chain(entry.captures()));
    Ok(g.apply(forward(entry, own.len()), &inputs, body.output_count())?.into_vec())
}

/// Scans each entry of a batch for its own length. Each has a loop of its own, whose count is then known.
fn ragged(
    g: &mut Graph,
    op: &Scan,
    inputs: &[Value],
    captures: &[Value],
    lengths: &[i64],
    longest: usize,
) -> Result<Vec<Value>> {
    let states = inputs.len() - op.num_scan_inputs;
    let first_axis = g.vector([0_i64]);
    let mut outputs = vec![Vec::new(); op.body.output_count()];
    for (entry, &length) in lengths.iter().enumerate() {
        let mut arguments = Vec::new();
        for (index, &input) in inputs.iter().enumerate() {
            let shape = g.shape(input)?;
            let own = slice(g, input, 0, entry..entry + 1)?;
            let own = reshape(g, own, &shape[1..])?;
            if index < states {
                arguments.push(own);
                continue;
            }
            let slices = g.info(own)?.dim(0)?;
            ensure!(slices == longest, Shape: "one input has {longest} slices and another has {slices}");
            arguments.push(slice(g, own, 0, 0..length as usize)?);
        }
        arguments.extend(captures);
        let results = g.apply(op.clone(), &present(&arguments), outputs.len())?;
        for (index, mut result) in results.into_iter().enumerate() {
            if index >= states {
                result = PadFirstAxis { to: longest }.apply(g, result)?;
            }
            outputs[index].push(Unsqueeze.apply(g, result, first_axis)?);
        }
    }
    outputs.iter().map(|entries| concat(g, entries, 0)).collect()
}

/// A scan of every input and output along its first axis.
pub(super) fn forward(body: Subgraph, num_scan_inputs: usize) -> Scan {
    Scan {
        body,
        num_scan_inputs,
        scan_input_axes: None,
        scan_input_directions: None,
        scan_output_axes: None,
        scan_output_directions: None,
    }
}

fn state_count(own: &[Value], scanned: usize, body: &Subgraph) -> Result<usize> {
    let (inputs, outputs) = (own.len(), body.output_count());
    ensure!((1..=inputs).contains(&scanned), Attribute: "`num_scan_inputs` is {scanned}, but must be from 1 to {inputs}");
    let states = inputs - scanned;
    ensure!(states <= outputs, Graph: "there are {states} states, but the body has only {outputs} outputs");
    Ok(states)
}

fn one_each<T: Copy + Default>(name: &str, given: Option<&[T]>, count: usize) -> Result<Vec<T>> {
    let values = given.map_or_else(|| vec![T::default(); count], Vec::from);
    ensure!(values.len() == count, Attribute: "`{name}` has {} entries, but needs {count}", values.len());
    Ok(values)
}

fn reverse(g: &mut Graph, x: Value, axis: usize) -> Result<Value> {
    let [start, end, axis, step] = [-1, i64::MIN, axis as i64, -1].map(|bound| g.constant([bound]));
    Ok(g.apply(Slice, &present(&[x, start, end, axis, step]), 1)?[0])
}

// These two are ops because a loop's outputs may have no shape until it has run.

/// Moves the first axis to another place.
#[op(domain = OPWEAVE, private, composite, samples = moves)]
fn move_first_axis(g: &mut Graph, x: Value, #[attr] to: i64) -> Result<Value> {
    let to = normalize_axis(to, g.info(x)?.rank())?;
    move_axis(g, x, 0, to)
}

/// Lengthens the first axis with zeros.
#[op(domain = OPWEAVE, private, composite, samples = pads)]
fn pad_first_axis(g: &mut Graph, x: Value, #[attr] to: usize) -> Result<Value> {
    let missing = to.saturating_sub(g.info(x)?.dim(0)?);
    let padding = zeros(g, x, &with_dim(&g.shape(x)?, 0, missing))?;
    concat(g, &[x, padding], 0)
}

fn batches() -> Result<Vec<Sample>> {
    let op = ScanV8 { body: samples::running_sum()?, num_scan_inputs: 1, directions: None };
    let (first, slices) = (Tensor::vector([0.0_f32, 1.0]), Tensor::new([2, 2], [1.0_f32, 2.0, 3.0, 4.0])?);
    Ok(vec![Sample::new(op).input([2_i64, 1]).input(first).input(slices).outputs(2)])
}

fn moves() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(MoveFirstAxis { to: -1 }).random([2, 3, 4])])
}

fn pads() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(PadFirstAxis { to: 4 }).random([2, 3])])
}
