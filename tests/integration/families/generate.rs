//! Draws a graph whose input sizes are open, with a naive way to compute each of its values.
//!
//! Every value is a matrix of small integers, held as `f32` so that the tuned kernels and their patterns take part.

use std::rc::Rc;

use opweave::ir::{Declared, Extent, Op};
use opweave::prelude::*;
use opweave_ops as ops;

use super::matrix::{Dim, Matrix, SYMBOLS};

const DOMAIN: &str = "test.families";
/// A value that may be larger is clipped, so that all arithmetic is exact.
const MOST_MAGNITUDE: f64 = 200.0;
const CLIPPED: f32 = 9.0;
/// With every symbol at its largest.
const MOST_ELEMENTS: usize = 600;

/// Reverses each row, through scratch memory.
#[op(domain = DOMAIN)]
fn flip_rows(
    #[shape(r, c)] x: In<f32>,
    #[shape(r, c)] mut y: Out<f32>,
    #[shape(c)] mut row: Scratch<f32>,
    #[dim] c: usize,
) {
    for (from, to) in x.chunks(c.max(1)).zip(y.chunks_mut(c.max(1))) {
        row.copy_from_slice(from);
        row.reverse();
        to.copy_from_slice(&row);
    }
}

/// Adds each element's column, from a table that it builds for the shape.
#[op(domain = DOMAIN, composite)]
fn add_columns(g: &mut Graph, #[shape(_, _)] x: Value<f32>) -> Result<Value<f32>> {
    let columns = g.shape(x)?[1];
    let table = g.vector((0..columns).map(|column| (column % 5) as f32).collect::<Vec<_>>());
    ops::Add.apply(g, x, table)
}

/// Negates a matrix that has an odd number of rows, and so builds other nodes at other sizes.
#[op(domain = DOMAIN, composite)]
fn negate_if_odd(g: &mut Graph, #[shape(_, _)] x: Value<f32>) -> Result<Value<f32>> {
    if g.shape(x)?[0] % 2 == 1 { ops::Neg.apply(g, x) } else { Ok(x) }
}

/// Computes a value from those before it.
type Rule = Rc<dyn Fn(&[Matrix]) -> Matrix>;

#[derive(Clone)]
struct Drawn {
    value: Value,
    dims: [Dim; 2],
    magnitude: f64,
}

pub struct Case {
    pub graph: Graph,
    pub inputs: Vec<[Dim; 2]>,
    /// For each value after the inputs.
    rules: Vec<Rule>,
    outputs: Vec<usize>,
    values: Vec<Drawn>,
    random: fastrand::Rng,
}

impl Case {
    pub fn new(mut random: fastrand::Rng) -> Result<Self> {
        let (inputs, steps) = (random.usize(1..4), random.usize(1..16));
        let mut case = Self {
            graph: Graph::new(),
            inputs: Vec::new(),
            rules: Vec::new(),
            outputs: Vec::new(),
            values: Vec::new(),
            random,
        };
        for index in 0..inputs {
            let dims = [case.any_dim(), case.any_dim()];
            let extent =
                |dim: &Dim| if let Dim::Fixed(size) = dim { Extent::Fixed(*size) } else { Extent::Unknown };
            let declared = Declared::new(DataType::F32, dims.iter().map(extent));
            let value = case.graph.add_input(&format!("x{index}"), declared)?;
            case.inputs.push(dims.clone());
            case.values.push(Drawn { value, dims, magnitude: f64::from(CLIPPED) });
        }
        for _ in 0..steps {
            case.step()?;
        }
        for _ in 0..case.random.usize(1..4) {
            let output = case.pick();
            case.outputs.push(output);
            case.graph.add_output(case.values[output].value)?;
        }
        Ok(case)
    }

    pub fn interpret(&self, inputs: &[Matrix]) -> Vec<Matrix> {
        let mut values = inputs.to_vec();
        for rule in &self.rules {
            values.push(rule(&values));
        }
        self.outputs.iter().map(|&output| values[output].clone()).collect()
    }

    fn any_dim(&mut self) -> Dim {
        if self.random.u8(..3) == 0 {
            Dim::Fixed(self.random.usize(1..5))
        } else {
            Dim::Symbol(self.random.usize(..SYMBOLS))
        }
    }

    /// A value whose dims fit, more often a recent one.
    fn pick_if(&mut self, fits: impl Fn(&[Dim; 2]) -> bool) -> Option<usize> {
        let ids: Vec<_> = (0..self.values.len()).filter(|&id| fits(&self.values[id].dims)).collect();
        let recent = [1, 3, ids.len()][self.random.usize(..3)];
        self.random.choice(&ids[ids.len().saturating_sub(recent)..]).copied()
    }

    fn pick(&mut self) -> usize {
        self.pick_if(|_| true).expect("the graph has an input")
    }

    fn apply(&mut self, op: impl Op, inputs: &[Value]) -> Result<Value> {
        one(&mut self.graph, op, inputs)
    }

    fn list(&mut self, numbers: &[i64]) -> Value {
        self.graph.vector(numbers).erase()
    }

    /// The size of an axis as a list of one, computed as exporters write it.
    fn size(&mut self, id: usize, axis: usize) -> Result<Value> {
        let shape = self.apply(ops::Shape::default(), &[self.values[id].value])?;
        let index = self.list(&[axis as i64]);
        self.apply(ops::Gather { axis: 0 }, &[shape, index])
    }

    fn scalar_size(&mut self, id: usize, axis: usize) -> Result<Value> {
        let size = self.size(id, axis)?;
        self.apply(ops::Squeeze, &[size])
    }

    fn add(
        &mut self,
        value: Value,
        dims: [Dim; 2],
        magnitude: f64,
        rule: impl Fn(&[Matrix]) -> Matrix + 'static,
    ) -> Result<()> {
        if dims[0].largest().max(1) * dims[1].largest().max(1) > MOST_ELEMENTS {
            return Ok(());
        }
        let (mut value, mut magnitude, mut rule) = (value, magnitude, Rc::new(rule) as Rule);
        if magnitude > MOST_MAGNITUDE {
            let [low, high] = [-CLIPPED, CLIPPED].map(|bound| self.graph.scalar(bound).erase());
            value = self.apply(ops::Clip, &[value, low, high])?;
            magnitude = f64::from(CLIPPED);
            rule = Rc::new(move |values| rule(values).map(|element| element.clamp(-CLIPPED, CLIPPED)));
        }
        self.values.push(Drawn { value, dims, magnitude });
        self.rules.push(rule);
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        let x = self.pick();
        match self.random.usize(..20) {
            0..6 => self.view(x),
            6..10 => self.binary(x),
            10..12 => self.product(x),
            12..18 => self.other(x),
            _ => self.control(x),
        }
    }

    fn view(&mut self, x: usize) -> Result<()> {
        let Drawn { value, mut dims, magnitude } = self.values[x].clone();
        let (axis, other) = (self.random.usize(..2), self.pick());
        let axes = self.list(&[axis as i64]);
        match self.random.usize(..7) {
            0 | 1 => {
                let y = self.apply(ops::Transpose { perm: None }, &[value])?;
                dims.reverse();
                self.add(y, dims, magnitude, move |v| v[x].transposed())
            }
            2 => {
                let (start, step) = [(1, 1), (0, 2), (1, 2)][self.random.usize(..3)];
                let [starts, ends, steps] =
                    [start as i64, i64::MAX, step as i64].map(|number| self.list(&[number]));
                let y = self.apply(ops::Slice, &[value, starts, ends, axes, steps])?;
                dims[axis] = dims[axis].with(move |size| size.saturating_sub(start).div_ceil(step));
                self.add(y, dims, magnitude, move |v| {
                    v[x].keep(axis, |index| index >= start && (index - start) % step == 0)
                })
            }
            3 => {
                let (starts, ends) = (self.list(&[0]), self.size(other, axis)?);
                let y = self.apply(ops::Slice, &[value, starts, ends, axes])?;
                dims[axis] = dims[axis].combined(&self.values[other].dims[axis], usize::min);
                self.add(y, dims, magnitude, move |v| v[x].keep(axis, |index| index < v[other].size[axis]))
            }
            4 => {
                let (rows, columns) = (self.size(x, 0)?, self.size(x, 1)?);
                let (count, single) = (self.apply(ops::Mul, &[rows, columns])?, self.list(&[1]));
                let is_flat = self.random.bool();
                let parts = if is_flat { [single, count] } else { [columns, rows] };
                let shape = self.apply(ops::Concat { axis: 0 }, &parts)?;
                let y = self.apply(ops::Reshape { allowzero: true }, &[value, shape])?;
                let [r, c] = dims;
                let dims = if is_flat { [Dim::Fixed(1), r.combined(&c, |r, c| r * c)] } else { [c, r] };
                self.add(y, dims, magnitude, move |v| {
                    let [r, c] = v[x].size;
                    Matrix { size: if is_flat { [1, r * c] } else { [c, r] }, data: v[x].data.clone() }
                })
            }
            5 if dims[0] == Dim::Fixed(1) => {
                let parts = [self.size(other, axis)?, self.list(&[1])];
                let shape = self.apply(ops::Concat { axis: 0 }, &parts)?;
                let y = self.apply(ops::Expand, &[value, shape])?;
                dims[0] = self.values[other].dims[axis].clone();
                self.add(y, dims, magnitude, move |v| {
                    Matrix::from_fn([v[other].size[axis], v[x].size[1]], |_, c| v[x].at(0, c))
                })
            }
            _ => {
                let split = ops::Split { axis: axis as i64, num_outputs: Some(2) };
                let halves = self.graph.apply(split, &[Some(value)], 2)?;
                for (half, &y) in halves.iter().enumerate() {
                    let mut dims = dims.clone();
                    dims[axis] =
                        dims[axis].with(move |size| if half == 0 { size.div_ceil(2) } else { size / 2 });
                    let is_kept = move |index: usize, size: usize| (index < size.div_ceil(2)) == (half == 0);
                    self.add(y, dims, magnitude, move |v| {
                        v[x].keep(axis, |index| is_kept(index, v[x].size[axis]))
                    })?;
                }
                Ok(())
            }
        }
    }

    fn binary(&mut self, x: usize) -> Result<()> {
        let Drawn { value, dims, magnitude } = self.values[x].clone();
        let broadcasts =
            |other: &[Dim; 2]| (0..2).all(|axis| other[axis] == dims[axis] || other[axis] == Dim::Fixed(1));
        let y = self.pick_if(broadcasts).unwrap_or(x);
        let (operands, other) = ([value, self.values[y].value], self.values[y].magnitude);
        let (result, magnitude, combine): (_, _, fn(f32, f32) -> f32) = match self.random.usize(..3) {
            0 => (self.apply(ops::Add, &operands)?, magnitude + other, |a, b| a + b),
            1 => (self.apply(ops::Sub, &operands)?, magnitude + other, |a, b| a - b),
            _ => (self.apply(ops::Mul, &operands)?, magnitude * other, |a, b| a * b),
        };
        self.add(result, dims, magnitude, move |v| {
            Matrix::from_fn(v[x].size, |r, c| combine(v[x].at(r, c), v[y].at(r, c)))
        })
    }

    fn product(&mut self, x: usize) -> Result<()> {
        let Drawn { value, dims: [rows, inner], magnitude } = self.values[x].clone();
        let terms = inner.largest() as f64;
        if let Dim::Fixed(inner) = inner {
            let weight = Matrix::random([inner, self.random.usize(1..6)], &mut self.random);
            let (constant, columns) = (self.graph.constant(weight.tensor()), Dim::Fixed(weight.size[1]));
            let y = self.apply(ops::MatMul, &[value, constant])?;
            return self.add(y, [rows, columns], magnitude * 9.0 * terms, move |v| v[x].times(&weight));
        }
        let other = self.pick_if(|dims| dims[1] == inner).unwrap_or(x);
        let Drawn { value: right, dims: [columns, _], magnitude: factor } = self.values[other].clone();
        let right = self.apply(ops::Transpose { perm: None }, &[right])?;
        let y = self.apply(ops::MatMul, &[value, right])?;
        self.add(y, [rows, columns], magnitude * factor * terms, move |v| v[x].times(&v[other].transposed()))
    }

    fn other(&mut self, x: usize) -> Result<()> {
        let Drawn { value, mut dims, magnitude } = self.values[x].clone();
        let axis = self.random.usize(..2);
        match self.random.usize(..10) {
            0 => {
                let y = self.pick_if(|other| other[1 - axis] == dims[1 - axis]).unwrap_or(x);
                let joined = self.apply(ops::Concat { axis: axis as i64 }, &[value, self.values[y].value])?;
                dims[axis] = dims[axis].combined(&self.values[y].dims[axis], |a, b| a + b);
                self.add(joined, dims, magnitude.max(self.values[y].magnitude), move |v| {
                    v[x].joined(&v[y], axis)
                })
            }
            1 => {
                let axes = self.list(&[axis as i64]);
                let y = self.apply(ops::ReduceSum::default(), &[value, axes])?;
                let terms = std::mem::replace(&mut dims[axis], Dim::Fixed(1)).largest() as f64;
                self.add(y, dims, magnitude * terms, move |v| v[x].summed(axis))
            }
            2 => {
                let size = self.size(x, axis)?;
                let factor = self.apply(ops::CastLike::default(), &[size, value])?;
                let y = self.apply(ops::Mul, &[value, factor])?;
                let magnitude = magnitude * dims[axis].largest() as f64;
                self.add(y, dims, magnitude, move |v| v[x].map(|element| element * v[x].size[axis] as f32))
            }
            3 => {
                let y = self.causal_mask(x)?;
                self.add(y, dims, magnitude, move |v| {
                    Matrix::from_fn(v[x].size, |r, c| if r < c { 0.0 } else { v[x].at(r, c) })
                })
            }
            4 => {
                let pads = self.list(&[0, 1, 0, 0]);
                let y = self.apply(ops::Pad::default(), &[value, pads])?;
                dims[1] = dims[1].with(|size| size + 1);
                self.add(y, dims, magnitude, move |v| {
                    Matrix::from_fn([v[x].size[0], 1], |_, _| 0.0).joined(&v[x], 1)
                })
            }
            5 => {
                let y = self.apply(FlipRows, &[value])?;
                self.add(y, dims, magnitude, move |v| {
                    Matrix::from_fn(v[x].size, |r, c| v[x].at(r, v[x].size[1] - 1 - c))
                })
            }
            6 => {
                let y = self.apply(AddColumns, &[value])?;
                self.add(y, dims, magnitude + 4.0, move |v| {
                    Matrix::from_fn(v[x].size, |r, c| v[x].at(r, c) + (c % 5) as f32)
                })
            }
            7 => {
                let y = self.apply(NegateIfOdd, &[value])?;
                self.add(y, dims, magnitude, move |v| {
                    v[x].map(|element| if v[x].size[0] % 2 == 1 { -element } else { element })
                })
            }
            _ => {
                let negated = self.apply(ops::Neg, &[value])?;
                let relu =
                    if self.random.u8(..4) == 0 { Operator::inplace(ops::Relu) } else { ops::Relu.into() };
                let y = self.graph.apply(relu, &[Some(negated)], 1)?[0];
                self.add(y, dims, magnitude, move |v| v[x].map(|element| (-element).max(0.0)))
            }
        }
    }

    /// Zeros above the diagonal, by comparing positions.
    fn causal_mask(&mut self, x: usize) -> Result<Value> {
        let [zero, step] = [0_i64, 1].map(|number| self.graph.scalar(number).erase());
        let (rows, columns) = (self.scalar_size(x, 0)?, self.scalar_size(x, 1)?);
        let rows = self.apply(ops::Range::default(), &[zero, rows, step])?;
        let columns = self.apply(ops::Range::default(), &[zero, columns, step])?;
        let last = self.list(&[1]);
        let rows = self.apply(ops::Unsqueeze, &[rows, last])?;
        let (is_above, fill) = (self.apply(ops::Less, &[rows, columns])?, self.graph.scalar(0.0_f32).erase());
        self.apply(ops::Where, &[is_above, fill, self.values[x].value])
    }

    fn control(&mut self, x: usize) -> Result<()> {
        let Drawn { value, dims, magnitude } = self.values[x].clone();
        match self.random.usize(..3) {
            0 => {
                let operands = [self.scalar_size(x, 0)?, self.graph.scalar(4_i64).erase()];
                let is_short = self.apply(ops::Less, &operands)?.assume();
                let (then, otherwise) = (self.branch(value, ops::Neg)?, self.branch(value, ops::Abs)?);
                let y = self.graph.if_else(is_short, &then, &otherwise)?[0];
                self.add(y, dims, magnitude, move |v| {
                    v[x].map(|element| if v[x].size[0] < 4 { -element } else { element.abs() })
                })
            }
            1 => {
                let mut body = Graph::new();
                let carried = body.add_input("carried", DataType::F32)?;
                let next = one(&mut body, AddColumns, &[carried])?;
                body.add_output(next)?;
                let y = self.graph.repeat(&Subgraph::new(body)?, 2, &[value])?[0];
                self.add(y, dims, magnitude + 8.0, move |v| {
                    Matrix::from_fn(v[x].size, |r, c| v[x].at(r, c) + 2.0 * (c % 5) as f32)
                })
            }
            _ => {
                // The number of elements that are not zero decides a shape, and then a value.
                let found = self.apply(ops::NonZero, &[value])?;
                let count = self.apply(ops::Size, &[found])?;
                let count = self.apply(ops::CastLike::default(), &[count, value])?;
                let y = self.apply(ops::Add, &[value, count])?;
                let count =
                    |x: &Matrix| 2.0 * x.data.iter().filter(|&&element| element != 0.0).count() as f32;
                self.add(y, dims, magnitude + 2.0 * MOST_ELEMENTS as f64, move |v| {
                    v[x].map(|element| element + count(&v[x]))
                })
            }
        }
    }

    fn branch(&mut self, value: Value, op: impl Op) -> Result<Subgraph> {
        let mut body = Graph::new();
        let captured = body.capture(&self.graph, value)?;
        let result = one(&mut body, op, &[captured])?;
        body.add_output(result)?;
        Subgraph::new(body)
    }
}

fn one(g: &mut Graph, op: impl Op, inputs: &[Value]) -> Result<Value> {
    Ok(g.apply(op, &inputs.iter().copied().map(Some).collect::<Vec<_>>(), 1)?[0])
}
