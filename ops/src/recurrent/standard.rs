//! `RNN`, `GRU` and `LSTM`. The input's part of every step is one product, made before the loop.

use opweave::prelude::*;

use super::activation::{Activation, Activations};
use super::kernel::{Cell, Recurrence};
use super::padding::ClearPadding;
use crate::compose::layers::{narrow, transposed};
use crate::compose::math::widen;
use crate::compose::shape::{concat, move_axis, reshape, slice, zeros};
use crate::export::without_output_sequence;
use crate::linear::affine;
use crate::sampling::samples;
use crate::{Add, ONNX};

/// Which way a recurrent layer reads its sequences.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SequenceDirection {
    /// From the first step.
    Forward,
    /// From the last step.
    Reverse,
    /// Both, each with its own weights.
    Bidirectional,
}

/// A plain recurrent layer over `[steps, batch, features]`. It returns every state, and the last.
#[op(
    domain = ONNX, name = "RNN", since = [1, 7, 14, 22], composite, samples = rnn_samples,
    convert = without_output_sequence,
)]
pub fn rnn<T: Float>(
    g: &mut Graph,
    #[shape(_, _, features)] x: Value<T>,
    #[shape(directions, size, features)] w: Value<T>,
    #[shape(directions, size, size)] r: Value<T>,
    #[shape(directions, 2 * size)] b: Option<Value<T>>,
    sequence_lens: Option<Value<i32>>,
    initial_h: Option<Value<T>>,
    #[attr(default = &[])] activation_alpha: &[f32],
    #[attr(default = &[])] activation_beta: &[f32],
    #[attr] activations: Option<&[String]>,
    #[attr] clip: Option<f32>,
    #[attr(default = SequenceDirection::Forward)] direction: SequenceDirection,
    #[attr] hidden_size: Option<usize>,
    /// Whether the batch is the first axis of the input, the states and the outputs.
    #[attr(default = false)]
    layout: bool,
    /// Early versions' way to ask for the first output. It changes nothing.
    #[attr(default = false)]
    _output_sequence: bool,
) -> Result<(Option<Value<T>>, Option<Value<T>>)> {
    let (cell, parameters) = (Cell::Rnn, [activation_alpha, activation_beta]);
    let layer = Layer { cell, activations, parameters, clip, direction, hidden_size, batch_first: layout };
    let [y, hidden, _] = layer.run(g, [x, w, r], [b, initial_h, None, None], sequence_lens)?;
    Ok((Some(y), Some(hidden)))
}

/// A gated recurrent layer over `[steps, batch, features]`. It returns every state, and the last.
#[op(
    domain = ONNX, name = "GRU", since = [3, 7, 14, 22], composite, samples = gru_samples,
    convert = without_output_sequence,
)]
pub fn gru<T: Float>(
    g: &mut Graph,
    #[shape(_, _, features)] x: Value<T>,
    #[shape(directions, 3 * size, features)] w: Value<T>,
    #[shape(directions, 3 * size, size)] r: Value<T>,
    #[shape(directions, 6 * size)] b: Option<Value<T>>,
    sequence_lens: Option<Value<i32>>,
    initial_h: Option<Value<T>>,
    #[attr(default = &[])] activation_alpha: &[f32],
    #[attr(default = &[])] activation_beta: &[f32],
    #[attr] activations: Option<&[String]>,
    #[attr] clip: Option<f32>,
    #[attr(default = SequenceDirection::Forward)] direction: SequenceDirection,
    #[attr] hidden_size: Option<usize>,
    /// Whether the batch is the first axis of the input, the states and the outputs.
    #[attr(default = false)]
    layout: bool,
    #[attr(default = false)] linear_before_reset: bool,
    /// Early versions' way to ask for the first output. It changes nothing.
    #[attr(default = false)]
    _output_sequence: bool,
) -> Result<(Option<Value<T>>, Option<Value<T>>)> {
    let (cell, parameters) = (
        if linear_before_reset { Cell::GruResetAfter } else { Cell::Gru },
        [activation_alpha, activation_beta],
    );
    let layer = Layer { cell, activations, parameters, clip, direction, hidden_size, batch_first: layout };
    let [y, hidden, _] = layer.run(g, [x, w, r], [b, initial_h, None, None], sequence_lens)?;
    Ok((Some(y), Some(hidden)))
}

/// A long short-term memory over `[steps, batch, features]`. It returns every state, the last, and the
/// last memory.
#[op(
    domain = ONNX, name = "LSTM", since = [1, 7, 14, 22], composite, samples = lstm_samples,
    convert = without_output_sequence,
)]
pub fn lstm<T: Float>(
    g: &mut Graph,
    #[shape(_, _, features)] x: Value<T>,
    #[shape(directions, 4 * size, features)] w: Value<T>,
    #[shape(directions, 4 * size, size)] r: Value<T>,
    #[shape(directions, 8 * size)] b: Option<Value<T>>,
    sequence_lens: Option<Value<i32>>,
    initial_h: Option<Value<T>>,
    initial_c: Option<Value<T>>,
    #[shape(directions, 3 * size)] p: Option<Value<T>>,
    #[attr(default = &[])] activation_alpha: &[f32],
    #[attr(default = &[])] activation_beta: &[f32],
    #[attr] activations: Option<&[String]>,
    #[attr] clip: Option<f32>,
    #[attr(default = SequenceDirection::Forward)] direction: SequenceDirection,
    #[attr] hidden_size: Option<usize>,
    /// Whether the batch is the first axis of the input, the states and the outputs.
    #[attr(default = false)]
    layout: bool,
    #[attr(default = false)] input_forget: bool,
    /// Early versions' way to ask for the first output. It changes nothing.
    #[attr(default = false)]
    _output_sequence: bool,
) -> Result<(Option<Value<T>>, Option<Value<T>>, Option<Value<T>>)> {
    let (cell, parameters) =
        (if input_forget { Cell::LstmCoupled } else { Cell::Lstm }, [activation_alpha, activation_beta]);
    let layer = Layer { cell, activations, parameters, clip, direction, hidden_size, batch_first: layout };
    let [y, hidden, memory] = layer.run(g, [x, w, r], [b, initial_h, initial_c, p], sequence_lens)?;
    Ok((Some(y), Some(hidden), Some(memory)))
}

struct Layer<'a> {
    cell: Cell,
    activations: Option<&'a [String]>,
    /// The activations' alphas and betas.
    parameters: [&'a [f32]; 2],
    clip: Option<f32>,
    direction: SequenceDirection,
    hidden_size: Option<usize>,
    batch_first: bool,
}

impl Layer<'_> {
    /// Takes the input and both weights; then the bias, both states and the peepholes.
    fn run<T: Element>(
        &self,
        g: &mut Graph,
        required: [Value<T>; 3],
        optional: [Option<Value<T>>; 4],
        lengths: Option<Value<i32>>,
    ) -> Result<[Value<T>; 3]> {
        let optional = optional.map(|value| value.map(Value::erase));
        let [y, hidden, memory] = self.build(g, required.map(Value::erase), optional, lengths)?;
        Ok([narrow(g, y)?, narrow(g, hidden)?, narrow(g, memory)?])
    }

    fn build(
        &self,
        g: &mut Graph,
        [x, w, r]: [Value; 3],
        [bias, hidden, memory, peepholes]: [Option<Value>; 4],
        lengths: Option<Value<i32>>,
    ) -> Result<[Value; 3]> {
        let (directions, size) = (g.shape(r)?[0], g.shape(r)?[2]);
        let wanted = if self.direction == SequenceDirection::Bidirectional { 2 } else { 1 };
        ensure!(directions == wanted, Shape: "the weights are for {directions} directions, but the layer has {wanted}");
        let stated = self.hidden_size.unwrap_or(size);
        ensure!(stated == size, Attribute: "`hidden_size` is {stated}, but the weights are for {size}");
        let (batch_axis, x) = (usize::from(self.batch_first), widen(g, x)?);
        let mut x = move_axis(g, x, batch_axis, 0)?;
        if let Some(lengths) = lengths {
            x = ClearPadding.apply(g, x, lengths)?;
        }
        let (steps, batch) = (g.shape(x)?[0], g.shape(x)?[1]);
        let mut state = |given: Option<Value>| {
            let Some(given) = given else { return zeros(g, x, &[directions, batch, size]) };
            let wanted = if self.batch_first { [batch, directions, size] } else { [directions, batch, size] };
            ensure!(*g.shape(given)? == wanted, Shape: "an initial state has the shape {}, but must have {wanted:?}", g.shape(given)?);
            move_axis(g, given, batch_axis, 0)
        };
        let (hidden, memory) = (state(hidden)?, state(memory)?);

        let mut outputs = [const { Vec::new() }; 3];
        for (number, activations) in self.activations(directions)?.into_iter().enumerate() {
            let mut own = |all: Value| {
                let (part, shape) = (slice(g, all, 0, number..number + 1)?, g.shape(all)?);
                reshape(g, part, &shape[1..]).and_then(|part| widen(g, part))
            };
            let (w, r, hidden, memory) = (own(w)?, own(r)?, own(hidden)?, own(memory)?);
            let (bias, peepholes) = (bias.map(&mut own).transpose()?, peepholes.map(own).transpose()?);
            let (bias, reset_bias) = bias.map(|bias| self.biases(g, bias, size)).transpose()?.unzip();
            let w = transposed(g, w)?;
            let inputs = affine(g, x, w, bias)?;
            let reverse = number == 1 || self.direction == SequenceDirection::Reverse;
            let op = Recurrence { cell: self.cell, activations, clip: self.clip, reverse };
            let (hidden, memory, y) =
                op.apply(g, inputs, r, hidden, memory, peepholes.or(reset_bias.flatten()), lengths)?;
            outputs[0].push(reshape(g, y, &[steps, 1, batch, size])?);
            outputs[1].push(reshape(g, hidden, &[1, batch, size])?);
            outputs[2].push(reshape(g, memory, &[1, batch, size])?);
        }
        let mut join = |parts: &[Value], axis| {
            let all = concat(g, parts, axis)?;
            if self.batch_first { move_axis(g, all, axis + 1, 0) } else { Ok(all) }
        };
        Ok([join(&outputs[0], 1)?, join(&outputs[1], 0)?, join(&outputs[2], 0)?])
    }

    /// The sum of the input's and the state's biases, and apart from that, any that the reset gate acts on.
    fn biases(&self, g: &mut Graph, both: Value, size: usize) -> Result<(Value, Option<Value>)> {
        let width = self.cell.gates() * size;
        let (input, mut state, mut reset) =
            (slice(g, both, 0, 0..width)?, slice(g, both, 0, width..2 * width)?, None);
        if self.cell == Cell::GruResetAfter {
            reset = Some(slice(g, state, 0, 2 * size..width)?);
            let parts = [slice(g, state, 0, 0..2 * size)?, zeros(g, both, &[size])?];
            state = concat(g, &parts, 0)?;
        }
        Ok((Add.apply(g, input, state)?, reset))
    }

    fn activations(&self, directions: usize) -> Result<Vec<Activations>> {
        let defaults = self.cell.default_activations();
        let (each, all) = (defaults.len(), defaults.len() * directions);
        let listed = match self.activations {
            Some(names @ [_, ..]) => Activation::list(names.iter().map(String::as_str), self.parameters)?,
            _ => Activation::list(defaults.iter().copied().cycle().take(all), self.parameters)?,
        };
        // The standard's own default lists a pair even for one direction.
        ensure!([all, 2 * each].contains(&listed.len()), Attribute: "there are {} activations, but the layer takes {all}", listed.len());
        Ok(listed.chunks(each).take(directions).map(|own| Activations(own.into())).collect())
    }
}

samples! {
    rnn_samples: Rnn { layout: true, ..Rnn::default() } => random([2, 3, 2]).random([1, 3, 2]).random([1, 3, 3]);
    gru_samples:
        Gru { linear_before_reset: true, ..Gru::default() }
            => random([3, 1, 2]).random([1, 6, 2]).random([1, 6, 2]).random([1, 12]);
    lstm_samples:
        Lstm { direction: SequenceDirection::Bidirectional, ..Lstm::default() }
            => random([2, 2, 3]).random([2, 8, 3]).random([2, 8, 2]).random([2, 16]).input([1_i32, 2])
                .random([2, 2, 2]).random([2, 2, 2]).random([2, 6]);
}
