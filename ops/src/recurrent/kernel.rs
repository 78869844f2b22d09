//! The loop over time of one direction of a recurrent layer.

use std::ops::Range;

use opweave::kernel::product::{Gemm, GemmShape, Matrix, PackedB, Right};
use opweave::kernel::tiles::Cpu;
use opweave::prelude::*;

use super::activation::{Activation, Activations};
use crate::OPWEAVE;
use crate::compose::layers::{as_f32, as_f32_mut};
use crate::linear::Operand;

/// What a layer computes at each step.
#[derive(Attr, Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cell {
    Rnn,
    /// Gates `update, reset, new`. The state is reset before its product for the new state.
    Gru,
    /// As `Gru`, but that product is reset instead.
    GruResetAfter,
    /// Gates `input, output, forget, new`.
    Lstm,
    /// As `Lstm`, but it forgets as much as it takes in.
    LstmCoupled,
}

impl Cell {
    pub(super) fn gates(self) -> usize {
        match self {
            Self::Rnn => 1,
            Self::Gru | Self::GruResetAfter => 3,
            Self::Lstm | Self::LstmCoupled => 4,
        }
    }

    pub(super) fn default_activations(self) -> &'static [&'static str] {
        match self {
            Self::Rnn => &["Tanh"],
            Self::Gru | Self::GruResetAfter => &["Sigmoid", "Tanh"],
            Self::Lstm | Self::LstmCoupled => &["Sigmoid", "Tanh", "Tanh"],
        }
    }

    pub(super) fn is_lstm(self) -> bool {
        matches!(self, Self::Lstm | Self::LstmCoupled)
    }

    /// The rows of the weights that multiply the state, and those that multiply it once it is reset.
    pub(super) fn parts(self, size: usize) -> [Range<usize>; 2] {
        let (all, first) = (self.gates() * size, if self == Self::Gru { 2 } else { self.gates() } * size);
        [0..first, first..all]
    }
}

/// Runs a cell along each sequence. `inputs` already holds the input's part of each gate, with the biases.
/// Steps beyond a sequence's length give zeros and leave its state alone.
#[op(
    domain = OPWEAVE, private, types(T = [f32, f64]), infer = infer, samples = samples,
    flops = 2 * steps * batch * width * size,
    checks_first, grad = super::gradient::gradient,
)]
pub(super) fn recurrence<T: Float + bytemuck::Pod>(
    #[shape(steps, batch, width)] inputs: In<T>,
    #[shape(width, size)] weights: In<T>,
    #[shape(batch, size)] mut hidden: InOut<T>,
    #[shape(batch, size)] mut memory: InOut<T>,
    /// An LSTM's peepholes, or a GRU's bias of the product that is reset.
    extra: Option<In<T>>,
    #[shape(batch)] lengths: Option<In<i32>>,
    #[attr] cell: Cell,
    #[attr] activations: &Activations,
    #[attr] clip: Option<f32>,
    #[attr] reverse: bool,
    #[dim] steps: usize,
    #[dim] batch: usize,
    #[dim] width: usize,
    #[dim] size: usize,
    #[prepare(pack, from = weights, restore = unpack)] packed: Option<&PackedParts>,
    #[shape(batch, width)] mut gates: Scratch<T>,
    #[shape(batch, size)] mut reset: Scratch<T>,
    #[per_thread] mut scratch: Scratch<f32>,
    #[shape(steps, batch, size)] mut y: Out<T>,
    /// The state's part of each gate.
    #[saved]
    #[shape(steps, batch, width)]
    mut products: Option<Out<T>>,
    /// The state before each step.
    #[saved]
    #[shape(steps, batch, size)]
    mut states: Option<Out<T>>,
    /// The memory before each step.
    #[saved]
    #[shape(steps, batch, size)]
    mut memories: Option<Out<T>>,
    pool: &Pool,
) -> Result<()> {
    let lengths = lengths.as_deref();
    check_lengths(lengths, steps)?;
    y.fill(T::ZERO);
    for saved in
        [products.as_deref_mut(), states.as_deref_mut(), memories.as_deref_mut()].into_iter().flatten()
    {
        saved.fill(T::ZERO);
    }
    if y.is_empty() {
        return Ok(());
    }
    let mut multiply = |part: usize, states: &[T], gates: &mut [T]| {
        let rows = cell.parts(size)[part].clone();
        // Packed weights have taken the place of the plain ones.
        let weights = weights.get(rows.start * size..rows.end * size).unwrap_or_default();
        let gates = &mut gates[rows.start..];
        if let (Some(states), Some(weights), Some(gates)) =
            (as_f32(states), as_f32(weights), as_f32_mut(gates))
        {
            let plain;
            let right: &dyn Right = match packed {
                Some(packed) => &packed.0[part],
                None => {
                    plain = Matrix::row_major(weights, [rows.len(), size]).transposed();
                    &plain
                }
            };
            let states = Matrix::row_major(states, [batch, size]);
            return Gemm::new(&states, right).run(Cpu::new(pool), gates, width, &mut scratch);
        }
        for (state, gates) in states.chunks(size).zip(gates.chunks_mut(width)) {
            let dot = |row: &[T]| row.iter().zip(state).map(|(&weight, &state)| weight * state).sum();
            gates.iter_mut().zip(weights.chunks(size)).for_each(|(gate, row)| *gate = dot(row));
        }
    };
    let step = Step { cell, activations: &activations.0, clip, extra: extra.as_deref() };
    for time in interruptible(0..steps) {
        let running = running(time, [steps, batch], lengths, reverse);
        // Copies some columns of each running item to its row of a saved output.
        let save = |saved: &mut Option<Out<T>>, values: &[T], columns: Range<usize>| {
            let Some(saved) = saved else { return };
            let len = values.len() / batch;
            for (item, row) in running.clone() {
                saved[row * len..][columns.clone()].copy_from_slice(&values[item * len..][columns.clone()]);
            }
        };
        let [first_part, second_part] = cell.parts(size);
        save(&mut states, &hidden, 0..size);
        save(&mut memories, &memory, 0..size);
        multiply(0, &hidden, &mut gates);
        save(&mut products, &gates, first_part);
        if step.is_gru() {
            reset.copy_from_slice(&hidden);
            for (item, row) in running.clone() {
                let (gates, reset) = (&mut gates[item * width..][..width], &mut reset[item * size..][..size]);
                step.open_gru_gates(&inputs[row * width..][..width], gates, reset);
            }
            if cell == Cell::Gru {
                multiply(1, &reset, &mut gates);
                save(&mut products, &gates, second_part);
            }
        }
        for (item, row) in running {
            let (hidden, memory) = (&mut hidden[item * size..][..size], &mut memory[item * size..][..size]);
            step.finish(&inputs[row * width..][..width], &mut gates[item * width..][..width], hidden, memory);
            y[row * size..][..size].copy_from_slice(hidden);
        }
    }
    Ok(())
}

pub(super) fn check_lengths(lengths: Option<&[i32]>, steps: usize) -> Result<()> {
    let fits = |&length: &i32| usize::try_from(length).is_ok_and(|length| length <= steps);
    if let Some(length) = lengths.unwrap_or_default().iter().find(|length| !fits(length)) {
        bail!("a sequence's length is {length}, but must be from 0 to {steps}");
    }
    Ok(())
}

/// Each item that is still running at a time, and which row of the sequences it is at.
pub(super) fn running(
    time: usize,
    [steps, batch]: [usize; 2],
    lengths: Option<&[i32]>,
    reverse: bool,
) -> impl Iterator<Item = (usize, usize)> + Clone {
    (0..batch).filter_map(move |item| {
        let length = lengths.map_or(steps, |lengths| lengths[item] as usize);
        (time < length).then(|| (item, if reverse { length - 1 - time } else { time } * batch + item))
    })
}

/// The work of one item at one step, but for the matrix products.
struct Step<'a, T> {
    cell: Cell,
    activations: &'a [Activation],
    clip: Option<f32>,
    extra: Option<&'a [T]>,
}

impl<T: Float> Step<'_, T> {
    fn is_gru(&self) -> bool {
        matches!(self.cell, Cell::Gru | Cell::GruResetAfter)
    }

    /// Finishes the update and reset gates, and resets `state`.
    fn open_gru_gates(&self, input: &[T], gates: &mut [T], state: &mut [T]) {
        let (both, new) = gates.split_at_mut(2 * state.len());
        combine(both, input, T::add);
        self.activations[0].apply(both, self.clip);
        combine(new, self.extra.unwrap_or_default(), T::add);
        let reset = &both[state.len()..];
        combine(if self.cell == Cell::Gru { state } else { new }, reset, T::mul);
    }

    fn finish(&self, input: &[T], gates: &mut [T], hidden: &mut [T], memory: &mut [T]) {
        let size = hidden.len();
        if self.is_gru() {
            let (update, new) = gates.split_at_mut(2 * size);
            combine(new, &input[2 * size..], T::add);
            self.activations[1].apply(new, self.clip);
            for ((hidden, &update), &new) in hidden.iter_mut().zip(&*update).zip(&*new) {
                *hidden = (T::ONE - update) * new + update * *hidden;
            }
            return;
        }
        combine(gates, input, T::add);
        if self.cell == Cell::Rnn {
            self.activations[0].apply(gates, self.clip);
            return hidden.copy_from_slice(gates);
        }
        let open = |number: usize, gates: &mut [T], memory: &[T]| {
            let (gate, peepholes) =
                (&mut gates[number * size..][..size], self.extra.map(|all| &all[number * size..]));
            for ((gate, &peephole), &memory) in gate.iter_mut().zip(peepholes.unwrap_or_default()).zip(memory)
            {
                *gate += peephole * memory;
            }
            self.activations[0].apply(gate, self.clip);
        };
        open(0, gates, memory);
        open(2, gates, memory);
        self.activations[1].apply(&mut gates[3 * size..], self.clip);
        for (((memory, &taken), &kept), &new) in
            memory.iter_mut().zip(&*gates).zip(&gates[2 * size..]).zip(&gates[3 * size..])
        {
            let kept = if self.cell == Cell::LstmCoupled { T::ONE - taken } else { kept };
            *memory = kept * *memory + taken * new;
        }
        open(1, gates, memory);
        hidden.copy_from_slice(memory);
        self.activations[2].apply(hidden, None);
        combine(hidden, &gates[size..], T::mul);
    }
}

fn combine<T: Copy>(values: &mut [T], others: &[T], with: impl Fn(T, T) -> T) {
    values.iter_mut().zip(others).for_each(|(value, &other)| *value = with(*value, other));
}

/// The weights of each of [`Cell::parts`].
pub(super) struct PackedParts([PackedB; 2]);

impl Prepared for PackedParts {
    fn bytes(&self) -> usize {
        self.0.iter().map(PackedB::bytes).sum()
    }
}

fn pack<T: Float>(op: &Recurrence, weights: Strided<T>) -> Result<Option<PackedParts>> {
    if T::DATA_TYPE != DataType::F32 {
        return Ok(None);
    }
    let (size, weights, pool) = (weights.shape()[1], Operand::new(weights)?, Pool::serial());
    let [first, second] = op
        .cell
        .parts(size)
        .map(|rows| PackedB::new(Cpu::new(&pool), weights.matrix().block(rows, 0..size).transposed()));
    Ok(Some(PackedParts([first?, second?])))
}

fn unpack<T: Float + bytemuck::Pod>(
    op: &Recurrence,
    packed: &PackedParts,
    mut weights: Out<T>,
) -> Result<()> {
    let size = weights.shape()[1];
    let weights = as_f32_mut(&mut weights).unwrap_or_default();
    for (rows, part) in op.cell.parts(size).into_iter().zip(&packed.0) {
        part.unpack(&mut weights[rows.start * size..], [1, size]);
    }
    Ok(())
}

/// Checks `weights` and `extra` against the cell, and returns the size of a state.
pub(super) fn check_cell(cell: Cell, activations: &Activations, infer: &Infer) -> Result<usize> {
    let width = infer.shape("weights")?[0];
    let size = infer.shape("weights")?[1];
    ensure!(width == size.saturating_mul(cell.gates()), Shape: "{cell:?} cannot have {width} gates for a state of {size}");
    let count = cell.default_activations().len();
    ensure!(activations.0.len() == count, Attribute: "{cell:?} takes {count} activations");
    if let Some(extra) = infer.optional("extra")? {
        let wanted = if cell.is_lstm() { 3 * size } else { size };
        ensure!(extra.shape() == [wanted], Shape: "`extra` has the shape {:?}, but must have [{wanted}]", extra.shape());
    }
    Ok(size)
}

fn infer(op: &Recurrence, infer: &mut Infer) -> Result<()> {
    let size = check_cell(op.cell, &op.activations, infer)?;
    let batch = infer.shape("hidden")?[0];
    let products = op.cell.parts(size).map(|rows| GemmShape { batch: 1, m: batch, n: rows.len(), k: size });
    infer.set_shape("scratch", [products[0].scratch_len(1).max(products[1].scratch_len(1))])
}

/// An op of each kind of cell, with the length of its `extra` for a state of 2.
pub(super) fn sample_operands() -> Result<Vec<(Recurrence, usize)>> {
    let mut ops = Vec::new();
    for (cell, extra) in [(Cell::Rnn, 2), (Cell::Gru, 2), (Cell::GruResetAfter, 2), (Cell::Lstm, 6)] {
        let activations =
            Activations(Activation::list(cell.default_activations().iter().copied(), [&[], &[]])?);
        ops.push((Recurrence { cell, activations, clip: Some(2.0), reverse: true }, extra));
    }
    Ok(ops)
}

fn samples() -> Result<Vec<Sample>> {
    let mut samples = Vec::new();
    for (op, extra) in sample_operands()? {
        let width = 2 * op.cell.gates();
        let sample = Sample::new(op).random([3, 2, width]).random([width, 2]).random([2, 2]).random([2, 2]);
        samples.push(sample.random([extra]).input([3_i32, 1]));
    }
    Ok(samples)
}
