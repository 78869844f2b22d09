//! The naive interpreter: a cell for each element, statements in order, and a copy wherever one could matter.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use super::kernels::{below, hash, running_sum};
use super::program::{Block, Compute, Id, Matrix, Number, REMOTE_ROWS, Size, Statement, View};

/// Values that share memory hold the same cells.
#[derive(Clone)]
struct Cells {
    size: Size,
    cells: Vec<Rc<Cell<i32>>>,
}

impl Cells {
    fn new(matrix: &Matrix) -> Self {
        Self {
            size: matrix.size,
            cells: matrix.data.iter().map(|&element| Rc::new(Cell::new(element))).collect(),
        }
    }

    fn read(&self) -> Matrix {
        Matrix { size: self.size, data: self.cells.iter().map(|cell| cell.get()).collect() }
    }

    fn write(&self, matrix: &Matrix) {
        self.cells.iter().zip(&matrix.data).for_each(|(cell, &element)| cell.set(element));
    }

    /// `source` maps each position of the result to one of this.
    fn select(&self, size: Size, source: impl Fn([usize; 2]) -> [usize; 2]) -> Self {
        let cell = |index| {
            let [row, column] = source([index / size[1], index % size[1]]);
            self.cells[row * self.size[1] + column].clone()
        };
        Self { size, cells: (0..size[0] * size[1]).map(cell).collect() }
    }

    fn slice(&self, axis: usize, start: usize, len: usize, step: isize) -> Self {
        let mut size = self.size;
        size[axis] = len;
        self.select(size, |mut at| {
            at[axis] = start.strict_add_signed(at[axis] as isize * step);
            at
        })
    }
}

fn number(number: Number, bound: usize, values: &[Cells]) -> usize {
    match number {
        Number::Fixed(fixed) => fixed,
        Number::Drawn(id) => below(hash(values[id].read().data), bound),
    }
}

fn view(view: View, x: &Cells, values: &[Cells]) -> Vec<Cells> {
    match view {
        View::Transpose => vec![x.select([x.size[1], x.size[0]], |[row, column]| [column, row])],
        View::Slice { axis, start, len, step } => {
            vec![x.slice(axis, number(start, x.size[axis] - len + 1, values), len, step)]
        }
        View::Split { axis, at } => vec![x.slice(axis, 0, at, 1), x.slice(axis, at, x.size[axis] - at, 1)],
        View::Reshape(size) => vec![Cells { size, cells: x.cells.clone() }],
        View::Expand(size) => vec![x.select(size, |[row, column]| [row % x.size[0], column % x.size[1]])],
    }
}

#[derive(Default)]
pub struct Interpreter {
    remote: HashMap<(Size, usize), Matrix>,
}

impl Interpreter {
    pub fn row(&mut self, size: Size, row: usize) -> &mut Matrix {
        self.remote.entry((size, row)).or_insert_with(|| Matrix::from_fn(size, |_, _| 0))
    }

    /// Returns the outputs, and leaves the arguments as the block leaves its inputs.
    pub fn block(&mut self, block: &Block, arguments: &mut [Matrix]) -> Vec<Matrix> {
        let mut values: Vec<_> = arguments.iter().map(Cells::new).collect();
        for statement in &block.statements {
            let results = self.statement(statement, &values);
            values.extend(results);
        }
        arguments.iter_mut().zip(&values).for_each(|(argument, value)| *argument = value.read());
        block.outputs.iter().map(|&output| values[output].read()).collect()
    }

    fn statement(&mut self, statement: &Statement, values: &[Cells]) -> Vec<Cells> {
        let read = |ids: &[Id]| ids.iter().map(|&id| values[id].read()).collect::<Vec<_>>();
        let copy_back = |ids: &[Id], modified: &[usize], left: &[Matrix]| {
            modified.iter().for_each(|&position| values[ids[position]].write(&left[position]));
        };
        let results = match statement {
            Statement::Constant(matrix) => vec![matrix.clone()],
            &Statement::View { view: kind, x, certain: true } => return view(kind, &values[x], values),
            &Statement::View { view: kind, x, .. } => {
                view(kind, &values[x], values).iter().map(Cells::read).collect()
            }
            Statement::Compute { op, inputs, inplace } => {
                let result = |(index, result): (usize, &Matrix)| {
                    let target = (*inplace && index < op.changes()).then(|| &values[inputs[index]]);
                    target
                        .inspect(|target| target.write(result))
                        .map_or_else(|| Cells::new(result), Cells::clone)
                };
                return self.compute(*op, read(inputs), values).iter().enumerate().map(result).collect();
            }
            &Statement::Store { x, row } => {
                *self.row(values[x].size, number(row, REMOTE_ROWS, values)) = values[x].read();
                Vec::new()
            }
            Statement::Call { body, arguments, modified } => {
                let mut held = read(arguments);
                let outputs = self.block(body, &mut held);
                copy_back(arguments, modified, &held);
                outputs
            }
            Statement::Repeat { body, arguments, count } => {
                let mut held = read(arguments);
                for _ in 0..*count {
                    let outputs = self.block(body, &mut held.clone());
                    held[..outputs.len()].clone_from_slice(&outputs);
                }
                held[..body.outputs.len()].to_vec()
            }
            Statement::Loop { body, arguments, carried, modified, count } => {
                let (mut held, mut stack) = (read(arguments), None);
                for _ in 0..*count {
                    let outputs = self.block(body, &mut held);
                    held[..*carried].clone_from_slice(&outputs[..*carried]);
                    if let Some(rows) = outputs.get(*carried) {
                        stack = Some(stack.map_or_else(|| rows.clone(), |stack| joined(&stack, rows, 0)));
                    }
                }
                copy_back(arguments, modified, &held);
                held.drain(..*carried).chain(stack).collect()
            }
            Statement::If { choice, branches, arguments } => {
                self.block(&branches[number(*choice, 2, values)], &mut read(arguments))
            }
        };
        results.iter().map(Cells::new).collect()
    }

    fn compute(&mut self, op: Compute, mut inputs: Vec<Matrix>, values: &[Cells]) -> Vec<Matrix> {
        let hashes: Vec<_> = inputs.iter().map(|input| hash(input.data.iter().copied())).collect();
        let zipped = |combine: fn(i32, i32) -> i32| {
            let size = [0, 1].map(|axis| inputs[0].size[axis].max(inputs[1].size[axis]));
            vec![Matrix::from_fn(size, |row, column| {
                combine(inputs[0].at(row, column), inputs[1].at(row, column))
            })]
        };
        match op {
            Compute::Add => return zipped(i32::wrapping_add),
            Compute::Sub => return zipped(i32::wrapping_sub),
            Compute::Mul => return zipped(i32::wrapping_mul),
            Compute::Assign => return zipped(|_, source| source),
            Compute::Concat(axis) => return vec![joined(&inputs[0], &inputs[1], axis)],
            Compute::Init(size) => return vec![Matrix::from_fn(size, |_, _| 0)],
            Compute::Load(row) => {
                return vec![self.row(inputs[0].size, number(row, REMOTE_ROWS, values)).clone()];
            }
            Compute::MatMul => {
                let (a, b) = (&inputs[0], &inputs[1]);
                let dot = |row, column| {
                    (0..a.size[1])
                        .map(|k| a.at(row, k).wrapping_mul(b.at(k, column)))
                        .fold(0, i32::wrapping_add)
                };
                return vec![Matrix::from_fn([a.size[0], b.size[1]], dot)];
            }
            Compute::Relu => inputs[0].data.iter_mut().for_each(|element| *element = (*element).max(0)),
            Compute::Mirror => inputs[0].data.reverse(),
            Compute::Accumulate => {
                running_sum(&mut inputs[0].data, hashes[1]);
                inputs.pop();
            }
            Compute::Trade => (0..2).for_each(|own| running_sum(&mut inputs[own].data, hashes[1 - own])),
            Compute::Drain => {
                let odd = inputs[0].data.iter_mut().filter(|element| **element % 2 != 0);
                let digest = hash(odd.map(|element| std::mem::replace(element, *element / 2)));
                inputs.push(Matrix { size: [1, 1], data: vec![digest] });
            }
        }
        inputs
    }
}

fn joined(first: &Matrix, second: &Matrix, axis: usize) -> Matrix {
    let mut size = first.size;
    size[axis] += second.size[axis];
    Matrix::from_fn(size, |row, column| {
        let mut at = [row, column];
        let part = if at[axis] < first.size[axis] { first } else { second };
        at[axis] = at[axis].checked_sub(first.size[axis]).unwrap_or(at[axis]);
        part.at(at[0], at[1])
    })
}
