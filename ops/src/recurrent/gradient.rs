//! The gradient of one direction of a recurrent layer.
//!
//! Only what passes from one step to the one before is in the loop. It leaves the gradient of each gate at each step,
//! from which those of the weights are products over all the steps at once.

use opweave::kernel::product::{Gemm, GemmShape, Matrix};
use opweave::kernel::tiles::Cpu;
use opweave::prelude::*;

use super::activation::{Activation, Activations};
use super::kernel::{Cell, Recurrence, check_cell, check_lengths, running, sample_operands};
use crate::compose::layers::{as_f32, as_f32_mut, transposed};
use crate::compose::math::sum;
use crate::compose::shape::{concat, reshape, slice};
use crate::linear::product;
use crate::{Mul, OPWEAVE};

pub(super) fn gradient(op: &Recurrence, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let cell = op.cell;
    let memories = if cell.is_lstm() { Some(node.output("memories")?) } else { None };
    let inputs = [
        Some(node.input("inputs")?),
        Some(node.input("weights")?),
        Some(node.output("products")?),
        Some(node.output("states")?),
        Some(node.gradient("y")?),
        Some(node.gradient("hidden")?),
        Some(node.gradient("memory")?),
        memories,
        node.optional_input("extra")?,
        node.optional_input("lengths")?,
    ];
    let backward =
        RecurrenceGradient { cell, activations: op.activations.clone(), clip: op.clip, reverse: op.reverse };
    let outputs = g.apply(backward, &inputs, if cell == Cell::Rnn { 3 } else { 4 })?;
    node.set("hidden", outputs[0])?;
    node.set("memory", outputs[1])?;
    node.set("inputs", outputs[2])?;

    let size = g.shape(node.input("weights")?)?[1];
    let gates = as_rows(g, outputs[2])?;
    let states = as_rows(g, node.output("states")?)?;
    let Some(&inner) = outputs.get(3) else {
        node.omit("extra")?;
        return node.set("weights", outer_sum(g, gates, states)?);
    };
    let inner = as_rows(g, inner)?;
    if let Some(memories) = memories {
        node.set("weights", outer_sum(g, gates, states)?)?;
        let memories = as_rows(g, memories)?;
        let mut peepholes = Vec::new();
        for (number, seen) in [memories, inner, memories].into_iter().enumerate() {
            let gate = slice(g, gates, 1, number * size..(number + 1) * size)?;
            let terms = Mul.apply(g, gate, seen)?;
            peepholes.push(sum(g, terms, &[0], false)?);
        }
        return node.set("extra", concat(g, &peepholes, 0)?);
    }

    let opened = slice(g, gates, 1, 0..2 * size)?;
    let first = outer_sum(g, opened, states)?;
    let second = if cell == Cell::Gru {
        node.omit("extra")?;
        let new = slice(g, gates, 1, 2 * size..3 * size)?;
        outer_sum(g, new, inner)?
    } else {
        node.set("extra", inner)?;
        outer_sum(g, inner, states)?
    };
    node.set("weights", concat(g, &[first, second], 0)?)
}

/// `[steps, batch, n]` as a matrix with a row for each item at each step.
fn as_rows(g: &mut Graph, x: Value) -> Result<Value> {
    let shape = g.shape(x)?;
    reshape(g, x, &[shape[0] * shape[1], shape[2]])
}

/// The sum of the outer products of the rows of two matrices.
fn outer_sum(g: &mut Graph, left: Value, right: Value) -> Result<Value> {
    let left = transposed(g, left)?;
    product(g, left, right)
}

/// Takes the steps of a `Recurrence` from the last to the first. `dhidden` and `dmemory` go from the gradients of the
/// last states to those of the first. Steps beyond a sequence's length give zeros.
#[op(
    domain = OPWEAVE, private, types(T = [f32, f64]), infer = infer, samples = samples,
    flops = 2 * steps * batch * width * size,
    checks_first,
)]
fn recurrence_gradient<T: Float + bytemuck::Pod>(
    #[shape(steps, batch, width)] inputs: In<T>,
    #[shape(width, size)] weights: In<T>,
    #[shape(steps, batch, width)] products: In<T>,
    #[shape(steps, batch, size)] states: In<T>,
    #[shape(steps, batch, size)] dy: In<T>,
    #[shape(batch, size)] mut dhidden: InOut<T>,
    #[shape(batch, size)] mut dmemory: InOut<T>,
    #[shape(steps, batch, size)] memories: Option<In<T>>,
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
    #[shape(batch, width)] mut sums: Scratch<T>,
    #[shape(batch, width)] mut gates: Scratch<T>,
    #[shape(batch, width)] mut dproducts: Scratch<T>,
    #[shape(batch, size)] mut through: Scratch<T>,
    #[per_thread] mut scratch: Scratch<f32>,
    #[shape(steps, batch, width)] mut dinputs: Out<T>,
    /// What else the weights' gradients need: an LSTM's new memory, a GRU's reset state or, where the product is reset
    /// instead, the gradient of that product.
    #[shape(steps, batch, size)]
    mut inner: Option<Out<T>>,
    pool: &Pool,
) -> Result<()> {
    let lengths = lengths.as_deref();
    check_lengths(lengths, steps)?;
    let inner = inner.as_deref_mut().unwrap_or_default();
    inner.fill(T::ZERO);
    dinputs.fill(T::ZERO);
    if dinputs.is_empty() {
        return Ok(());
    }
    // An item that has not begun is multiplied with the others, and its result is not read.
    dproducts.fill(T::ZERO);
    let mut multiply = |part: usize, dproducts: &[T], through: &mut [T]| {
        let rows = cell.parts(size)[part].clone();
        let weights = &weights[rows.start * size..rows.end * size];
        if let (Some(dproducts), Some(weights), Some(through)) =
            (as_f32(dproducts), as_f32(weights), as_f32_mut(through))
        {
            let left = Matrix::row_major(dproducts, [batch, width]).block(0..batch, rows.clone());
            let right = Matrix::row_major(weights, [rows.len(), size]);
            return Gemm::new(&left, &right).run(Cpu::new(pool), through, size, &mut scratch);
        }
        through.fill(T::ZERO);
        for (factors, through) in dproducts.chunks(width).zip(through.chunks_mut(size)) {
            for (&factor, row) in factors[rows.clone()].iter().zip(weights.chunks(size)) {
                for (total, &weight) in through.iter_mut().zip(row) {
                    *total += factor * weight;
                }
            }
        }
    };

    let layer = Layer { cell, activations: &activations.0, clip, extra: extra.as_deref() };
    let memories = memories.as_deref().unwrap_or_default();
    // The body runs on the `Step` of each item that is at `time`.
    macro_rules! for_each_step {
        ($time:expr, |$step:ident| $body:expr) => {
            for (item, row) in running($time, [steps, batch], lengths, reverse) {
                let wide = |index: usize| index * width..(index + 1) * width;
                let narrow = |index: usize| index * size..(index + 1) * size;
                let $step = Step {
                    input: &inputs[wide(row)],
                    product: &products[wide(row)],
                    state: &states[narrow(row)],
                    memory: memories.get(narrow(row)).unwrap_or_default(),
                    dy: &dy[narrow(row)],
                    sums: &mut sums[wide(item)],
                    gates: &mut gates[wide(item)],
                    dhidden: &mut dhidden[narrow(item)],
                    dmemory: &mut dmemory[narrow(item)],
                    dinput: &mut dinputs[wide(row)],
                    dproduct: &mut dproducts[wide(item)],
                    through: &mut through[narrow(item)],
                    inner: inner.get_mut(narrow(row)).unwrap_or_default(),
                };
                $body;
            }
        };
    }
    for time in interruptible((0..steps).rev()) {
        for_each_step!(time, |step| layer.begin(step));
        if cell == Cell::Gru {
            multiply(1, &dproducts, &mut through);
            for_each_step!(time, |step| layer.reset_state(step));
        }
        multiply(0, &dproducts, &mut through);
        for_each_step!(time, |step| add_to(step.dhidden, step.through));
    }
    Ok(())
}

struct Layer<'a, T> {
    cell: Cell,
    activations: &'a [Activation],
    clip: Option<f32>,
    extra: Option<&'a [T]>,
}

/// One item at one step.
struct Step<'a, T> {
    input: &'a [T],
    product: &'a [T],
    /// The state before the step.
    state: &'a [T],
    memory: &'a [T],
    dy: &'a [T],
    /// The gates before their activations.
    sums: &'a mut [T],
    gates: &'a mut [T],
    dhidden: &'a mut [T],
    dmemory: &'a mut [T],
    dinput: &'a mut [T],
    dproduct: &'a mut [T],
    /// What has last come back through the weights.
    through: &'a mut [T],
    inner: &'a mut [T],
}

impl<T: Float> Step<'_, T> {
    /// Computes a gate from its sum.
    fn open(&mut self, number: usize, activation: Activation, clip: Option<f32>) {
        let size = self.state.len();
        let gate = &mut self.gates[number * size..][..size];
        gate.copy_from_slice(&self.sums[number * size..][..size]);
        activation.apply(gate, clip);
    }

    /// Turns the gradient of a gate, in `dinput`, into that of its sum.
    fn chain(&mut self, number: usize, activation: Activation, clip: Option<f32>) {
        let size = self.state.len();
        let own = number * size..(number + 1) * size;
        activation.chain(&self.sums[own.clone()], &self.gates[own.clone()], clip, &mut self.dinput[own]);
    }
}

impl<T: Float> Layer<'_, T> {
    /// Sets the gradients of the gates, and leaves in `dhidden` the part that does not pass through the weights.
    fn begin(&self, mut step: Step<'_, T>) {
        add_to(step.dhidden, step.dy);
        step.sums.copy_from_slice(step.product);
        match self.cell {
            Cell::Rnn => {
                add_to(step.sums, step.input);
                step.open(0, self.activations[0], self.clip);
                step.dinput.copy_from_slice(step.dhidden);
                step.chain(0, self.activations[0], self.clip);
                step.dproduct.copy_from_slice(step.dinput);
                step.dhidden.fill(T::ZERO);
            }
            Cell::Gru | Cell::GruResetAfter => self.gru(step),
            Cell::Lstm | Cell::LstmCoupled => self.lstm(step),
        }
    }

    fn gru(&self, mut step: Step<'_, T>) {
        const UPDATE: usize = 0;
        const RESET: usize = 1;
        const NEW: usize = 2;
        let size = step.state.len();
        let resets_product = self.cell == Cell::GruResetAfter;
        add_to(&mut step.sums[..NEW * size], step.input);
        step.open(UPDATE, self.activations[0], self.clip);
        step.open(RESET, self.activations[0], self.clip);
        let new = &mut step.sums[NEW * size..];
        if resets_product {
            add_to(new, self.extra.unwrap_or_default());
            // The reset gate's gradient is this product times that of the new state's sum.
            step.dinput[RESET * size..NEW * size].copy_from_slice(new);
            multiply_by(new, &step.gates[RESET * size..]);
        }
        add_to(new, &step.input[NEW * size..]);
        step.open(NEW, self.activations[1], self.clip);

        for i in 0..size {
            let update = step.gates[i];
            let gradient = step.dhidden[i];
            step.dinput[i] = gradient * (step.state[i] - step.gates[NEW * size + i]);
            step.dinput[NEW * size + i] = gradient * (T::ONE - update);
            step.dhidden[i] = gradient * update;
        }
        step.chain(UPDATE, self.activations[0], self.clip);
        step.chain(NEW, self.activations[1], self.clip);
        if resets_product {
            let (opened, new) = step.dinput.split_at_mut(NEW * size);
            multiply_by(&mut opened[RESET * size..], new);
            step.chain(RESET, self.activations[0], self.clip);
        }
        step.dproduct.copy_from_slice(step.dinput);
        if resets_product {
            multiply_by(&mut step.dproduct[NEW * size..], &step.gates[RESET * size..]);
            step.inner.copy_from_slice(&step.dproduct[NEW * size..]);
        }
    }

    /// Finishes a GRU whose state is reset, once `through` holds the gradient of the reset state.
    fn reset_state(&self, mut step: Step<'_, T>) {
        let size = step.state.len();
        for i in 0..size {
            let reset = step.gates[size + i];
            step.inner[i] = reset * step.state[i];
            step.dinput[size + i] = step.through[i] * step.state[i];
            step.dhidden[i] += step.through[i] * reset;
        }
        step.chain(1, self.activations[0], self.clip);
        step.dproduct.copy_from_slice(step.dinput);
    }

    fn lstm(&self, mut step: Step<'_, T>) {
        const INPUT: usize = 0;
        const OUTPUT: usize = 1;
        const FORGET: usize = 2;
        const NEW: usize = 3;
        let size = step.state.len();
        let is_coupled = self.cell == Cell::LstmCoupled;
        let peepholes = |gate: usize| self.extra.map_or(&[][..], |all| &all[gate * size..][..size]);
        let kept =
            |gates: &[T], i: usize| if is_coupled { T::ONE - gates[i] } else { gates[FORGET * size + i] };

        add_to(step.sums, step.input);
        for gate in [INPUT, FORGET] {
            add_products(&mut step.sums[gate * size..], peepholes(gate), step.memory);
            step.open(gate, self.activations[0], self.clip);
        }
        step.open(NEW, self.activations[1], self.clip);
        for i in 0..size {
            step.inner[i] = kept(step.gates, i) * step.memory[i] + step.gates[i] * step.gates[NEW * size + i];
        }
        add_products(&mut step.sums[OUTPUT * size..], peepholes(OUTPUT), step.inner);
        step.open(OUTPUT, self.activations[0], self.clip);
        // `through` is free until the product, and holds the activation of the new memory.
        step.through.copy_from_slice(step.inner);
        self.activations[2].apply(step.through, None);

        step.dinput[OUTPUT * size..][..size].copy_from_slice(step.dhidden);
        multiply_by(&mut step.dinput[OUTPUT * size..], step.through);
        step.chain(OUTPUT, self.activations[0], self.clip);
        multiply_by(step.dhidden, &step.gates[OUTPUT * size..]);
        self.activations[2].chain(step.inner, step.through, None, step.dhidden);
        add_to(step.dmemory, step.dhidden);
        add_products(step.dmemory, peepholes(OUTPUT), &step.dinput[OUTPUT * size..]);
        step.dhidden.fill(T::ZERO);

        for i in 0..size {
            let gradient = step.dmemory[i];
            let of_kept = gradient * step.memory[i];
            let of_taken = gradient * step.gates[NEW * size + i];
            step.dinput[i] = if is_coupled { of_taken - of_kept } else { of_taken };
            step.dinput[FORGET * size + i] = if is_coupled { T::ZERO } else { of_kept };
            step.dinput[NEW * size + i] = gradient * step.gates[i];
            step.dmemory[i] = gradient * kept(step.gates, i);
        }
        step.chain(NEW, self.activations[1], self.clip);
        for gate in [INPUT, FORGET] {
            step.chain(gate, self.activations[0], self.clip);
            add_products(step.dmemory, peepholes(gate), &step.dinput[gate * size..]);
        }
        step.dproduct.copy_from_slice(step.dinput);
    }
}

// These three stop at the end of their shortest operand.

fn add_to<T: Float>(values: &mut [T], others: &[T]) {
    for (value, &other) in values.iter_mut().zip(others) {
        *value += other;
    }
}

fn multiply_by<T: Float>(values: &mut [T], factors: &[T]) {
    for (value, &factor) in values.iter_mut().zip(factors) {
        *value *= factor;
    }
}

fn add_products<T: Float>(values: &mut [T], left: &[T], right: &[T]) {
    for ((value, &left), &right) in values.iter_mut().zip(left).zip(right) {
        *value += left * right;
    }
}

fn infer(op: &RecurrenceGradient, infer: &mut Infer) -> Result<()> {
    let size = check_cell(op.cell, &op.activations, infer)?;
    ensure!(infer.optional("memories")?.is_some() || !op.cell.is_lstm(), "an LSTM needs `memories`");
    ensure!(infer.output_count() == 4 || op.cell == Cell::Rnn, "{:?} needs the output `inner`", op.cell);
    let batch = infer.shape("dhidden")?[0];
    let products = op.cell.parts(size).map(|rows| GemmShape { batch: 1, m: batch, n: size, k: rows.len() });
    infer.set_shape("scratch", [products[0].scratch_len(1).max(products[1].scratch_len(1))])
}

fn samples() -> Result<Vec<Sample>> {
    let mut samples = Vec::new();
    for (Recurrence { cell, activations, clip, reverse }, extra) in sample_operands()? {
        let width = 2 * cell.gates();
        let sample = Sample::new(RecurrenceGradient { cell, activations, clip, reverse });
        let forward = sample.random([3, 2, width]).random([width, 2]).random([3, 2, width]).random([3, 2, 2]);
        let gradients = forward.random([3, 2, 2]).random([2, 2]).random([2, 2]);
        samples.push(gradients.random([3, 2, 2]).random([extra]).input([3_i32, 1]));
    }
    Ok(samples)
}
