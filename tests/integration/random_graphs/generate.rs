//! Draws a program, and builds its graph alongside.

use std::collections::BTreeSet;

use opweave::Ir;
use opweave::ir::{Op, Operator};
use opweave::prelude::*;
use opweave::system::{Assign, Init, RemoteLoad, RemoteStore};
use opweave_ops as ops;

use super::kernels;
use super::ordering::{OrderedGraph, Tracked};
use super::program::{Block, Compute, Id, Matrix, Number, REMOTE_ROWS, Size, Statement, View, buffer_of};

const MAX_DEPTH: usize = 2;
const MAX_ELEMENTS: usize = 64;

pub struct Case {
    pub ir: Ir,
    /// Its inputs are those of the graph, then the variables.
    pub main: Block,
    pub inputs: Vec<Size>,
    pub variables: Vec<Matrix>,
    /// The size of a row of each remote buffer.
    pub buffers: BTreeSet<Size>,
}

impl Case {
    pub fn new(random: &mut fastrand::Rng) -> Result<Self> {
        // Some graphs never mutate or cut, so that the planner has long stretches to itself.
        let habits = Habits { mutation: [0, 15, 40][random.usize(..3)], cuts: random.bool() };
        let mut buffers = BTreeSet::new();
        let mut builder = Builder::new(random.fork(), habits, 0, &mut buffers);
        let inputs: Vec<_> = (0..random.usize(1..3)).map(|_| any_size(random)).collect();
        let variables: Vec<_> =
            (0..random.usize(..3)).map(|_| Matrix::random(any_size(random), random)).collect();
        inputs.iter().try_for_each(|&size| builder.input(size))?;
        for (index, initial) in variables.iter().enumerate() {
            let variable = builder.g.graph.variable(&format!("v{index}"), initial.tensor())?;
            builder.g.own(variable, initial.size);
        }
        builder.fill(random.usize(1..24))?;
        let (graph, main) = builder.finish(&[], random.usize(1..5))?;
        let mut ir = Ir::from(graph);
        for &size in &buffers {
            ir.add_remote_buffer(buffer_of(size), TensorInfo::new(DataType::I32, size), REMOTE_ROWS)?;
        }
        Ok(Self { ir, main, inputs, variables, buffers })
    }
}

fn any_size(random: &mut fastrand::Rng) -> Size {
    [(); 2].map(|()| [1, 2, 2, 3, 4, 4][random.usize(..6)])
}

fn variant(op: impl Op, inplace: bool) -> Operator {
    if inplace { Operator::inplace(op) } else { op.into() }
}

#[derive(Clone, Copy)]
struct Habits {
    /// The percentage of ops that are the inplace variant.
    mutation: u8,
    cuts: bool,
}

struct Builder<'a> {
    g: OrderedGraph,
    statements: Vec<Statement>,
    habits: Habits,
    depth: usize,
    buffers: &'a mut BTreeSet<Size>,
}

impl<'a> Builder<'a> {
    fn new(random: fastrand::Rng, habits: Habits, depth: usize, buffers: &'a mut BTreeSet<Size>) -> Self {
        Self { g: OrderedGraph::new(random), statements: Vec::new(), habits, depth, buffers }
    }

    fn input(&mut self, size: Size) -> Result<()> {
        let input = self.g.graph.input::<i32>(&format!("x{}", self.g.values.len()), size)?;
        self.g.own(input.erase(), size);
        Ok(())
    }

    fn below(&mut self, bound: usize) -> usize {
        self.g.random.usize(..bound)
    }

    fn size(&self, id: Id) -> Size {
        self.g.values[id].size
    }

    /// A value that `fits`, more often a recent one.
    fn pick_if(&mut self, fits: impl Fn(Size) -> bool) -> Option<Id> {
        let ids: Vec<_> = (0..self.g.values.len()).filter(|&id| fits(self.size(id))).collect();
        let recent = [1, 3, ids.len()][self.below(3)];
        self.g.random.choice(&ids[ids.len().saturating_sub(recent)..]).copied()
    }

    fn pick(&mut self) -> Id {
        self.pick_if(|_| true).expect("a block has an input")
    }

    fn fill(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            let statement = match self.below(20) {
                0..6 => self.view()?,
                6 => self.constant(),
                7 => self.store()?,
                8 | 9 if self.depth < MAX_DEPTH => self.control()?,
                _ => self.compute()?,
            };
            self.statements.push(statement);
        }
        Ok(())
    }

    /// Returns a value of each of `sizes`, then `more` of any size.
    fn finish(mut self, sizes: &[Size], more: usize) -> Result<(Graph, Block)> {
        let mut outputs: Vec<_> =
            sizes.iter().filter_map(|&wanted| self.pick_if(|size| size == wanted)).collect();
        outputs.extend((0..more).map(|_| self.pick()));
        self.g.handles(&outputs).into_iter().try_for_each(|output| self.g.graph.add_output(output))?;
        let sizes = outputs.iter().map(|&output| self.size(output)).collect();
        Ok((self.g.graph, Block { statements: self.statements, outputs, sizes }))
    }

    fn constant(&mut self) -> Statement {
        let matrix = Matrix::random(any_size(&mut self.g.random), &mut self.g.random);
        let (value, id) = (self.g.graph.constant(matrix.tensor()), self.g.values.len());
        self.g.own(value, matrix.size);
        self.g.values[id].is_writable = false;
        Statement::Constant(matrix)
    }

    fn number(&mut self, bound: usize, may_draw: bool) -> Number {
        if may_draw && self.below(3) == 0 {
            Number::Drawn(self.pick())
        } else {
            Number::Fixed(self.below(bound))
        }
    }

    fn scalar(&mut self, number: Number, bound: usize) -> Result<Value> {
        match number {
            Number::Fixed(fixed) => Ok(self.g.graph.scalar(fixed as i32).erase()),
            Number::Drawn(id) => self.one(kernels::Draw { bound }, &self.g.handles(&[id])),
        }
    }

    fn one(&mut self, op: impl Op, inputs: &[Value]) -> Result<Value> {
        Ok(self.g.apply(op.into(), inputs, 0, 1)?[0])
    }

    fn list(&mut self, numbers: &[usize]) -> Value {
        self.g.graph.vector(numbers.iter().map(|&number| number as i64).collect::<Vec<_>>()).erase()
    }

    fn view(&mut self) -> Result<Statement> {
        let (x, axis) = (self.pick(), self.below(2));
        let Tracked { value, size, root, layout, is_writable } = self.g.values[x].clone();
        let (dim, elements) = (size[axis], size[0] * size[1]);
        let view = match self.below(8) {
            0 if dim > 1 => View::Split { axis, at: 1 + self.below(dim - 1) },
            1 if elements <= 8 => {
                View::Expand(size.map(|dim| if dim == 1 { 1 + self.below(4) } else { dim }))
            }
            2 | 3 => View::Transpose,
            4 => {
                let rows = self
                    .g
                    .random
                    .choice((1..=elements).filter(|rows| elements % rows == 0).collect::<Vec<_>>());
                View::Reshape(rows.map_or(size, |rows| [rows, elements / rows]))
            }
            _ => {
                let step: isize = [1, 1, 1, 2, -1][self.below(5)];
                let len = 1 + self.below(dim.div_ceil(step.unsigned_abs()));
                let reach = (len - 1) * step.unsigned_abs();
                let start = match self.number(dim - reach, self.habits.cuts && step == 1) {
                    Number::Fixed(low) if step < 0 => Number::Fixed(low + reach),
                    start => start,
                };
                View::Slice { axis, start, len, step }
            }
        };
        let shared = layout.as_ref().and_then(|layout| layouts(view, layout));
        let may_share = shared.is_some() || !matches!(view, View::Reshape(_));
        let certain = may_share && self.g.random.u8(..100) < 2 * self.habits.mutation;
        let (op, mut inputs) = match view {
            View::Transpose => (variant(ops::Transpose { perm: None }, certain), Vec::new()),
            View::Reshape(size) => {
                (variant(ops::Reshape { allowzero: false }, certain), vec![self.list(&size)])
            }
            View::Expand(size) => (variant(ops::Expand, certain), vec![self.list(&size)]),
            View::Split { at, .. } => {
                let op = ops::Split { axis: axis as i64, num_outputs: None };
                (variant(op, certain), vec![self.list(&[at, dim - at])])
            }
            View::Slice { start, len, step, .. } => {
                (variant(ops::Slice, certain), self.bounds(axis, dim, start, len, step)?)
            }
        };
        inputs.insert(0, value);
        let somewhere = match view {
            View::Slice { len, .. } => View::Slice { axis, start: Number::Fixed(0), len, step: 1 },
            _ => view,
        };
        let sizes =
            layouts(somewhere, &Layout::contiguous(&size)).expect("any view takes a contiguous input");
        for (index, (value, alone)) in
            self.g.apply(op, &inputs, 0, sizes.len())?.into_iter().zip(sizes).enumerate()
        {
            let size = [alone.shape()[0], alone.shape()[1]];
            if certain {
                let (layout, is_writable) = (
                    shared.as_ref().map(|shared| shared[index].clone()),
                    is_writable && !alone.has_repeats(),
                );
                self.g.values.push(Tracked { value, size, root, layout, is_writable });
            } else {
                self.g.own(value, size);
            }
        }
        Ok(Statement::View { view, x, certain })
    }

    /// The starts, ends, axes and steps of a slice.
    fn bounds(
        &mut self,
        axis: usize,
        dim: usize,
        start: Number,
        len: usize,
        step: isize,
    ) -> Result<Vec<Value>> {
        let reach = len as i32 * step as i32;
        let [axes, steps, reaches] =
            [axis as i32, step as i32, reach].map(|number| self.g.graph.vector([number]).erase());
        let [starts, ends] = if let Number::Fixed(start) = start {
            let end = Some(start as i32 + reach).filter(|&end| end >= 0).unwrap_or(i32::MIN);
            [start as i32, end].map(|number| self.g.graph.vector([number]).erase())
        } else {
            let (start, shape) = (self.scalar(start, dim - len + 1)?, self.list(&[1]));
            let starts = self.one(ops::Reshape { allowzero: false }, &[start, shape])?;
            [starts, self.one(ops::Add, &[starts, reaches])?]
        };
        Ok(vec![starts, ends, axes, steps])
    }

    fn store(&mut self) -> Result<Statement> {
        let (x, row) = (self.pick(), self.number(REMOTE_ROWS, true));
        let inputs = [self.g.values[x].value, self.scalar(row, REMOTE_ROWS)?];
        self.buffers.insert(self.size(x));
        self.g.apply(RemoteStore { bufferid: buffer_of(self.size(x)) }.into(), &inputs, 0, 0)?;
        Ok(Statement::Store { x, row })
    }

    /// An op, its inputs, and the sizes of its results.
    fn computation(&mut self) -> Option<(Compute, Vec<Id>, Vec<Size>)> {
        let (x, any, axis) = (self.pick(), self.pick(), self.below(2));
        let size = self.size(x);
        Some(match self.below(18) {
            0 => (Compute::Relu, vec![x], vec![size]),
            1 => (Compute::Mirror, vec![x], vec![size]),
            2 | 3 => (Compute::Accumulate, vec![x, any], vec![size]),
            4 => (Compute::Trade, vec![x, any], vec![size, self.size(any)]),
            5 if self.habits.cuts => (Compute::Drain, vec![x], vec![size, [1, 1]]),
            6 => (Compute::Init(size), Vec::new(), vec![size]),
            7 | 8 => (Compute::Load(self.number(REMOTE_ROWS, true)), vec![x], vec![size]),
            9 => (Compute::Assign, vec![x, self.pick_if(|other| other == size)?], vec![size]),
            10 => {
                let other = self.pick_if(|other| other[0] == size[1])?;
                (Compute::MatMul, vec![x, other], vec![[size[0], self.size(other)[1]]])
            }
            11 => {
                let (other, mut joined) = (self.pick_if(|other| other[1 - axis] == size[1 - axis])?, size);
                joined[axis] += self.size(other)[axis];
                (Compute::Concat(axis), vec![x, other], vec![joined])
            }
            _ => {
                let other = self.pick_if(|other| {
                    (0..2).all(|axis| other[axis] == size[axis] || other[axis].min(size[axis]) == 1)
                })?;
                let op = [Compute::Add, Compute::Sub, Compute::Mul][self.below(3)];
                (op, vec![x, other], vec![[0, 1].map(|axis| size[axis].max(self.size(other)[axis]))])
            }
        })
    }

    fn compute(&mut self) -> Result<Statement> {
        let (op, inputs, sizes) = loop {
            if let Some(drawn) =
                self.computation().filter(|(.., sizes)| sizes[0][0] * sizes[0][1] <= MAX_ELEMENTS)
            {
                break drawn;
            }
        };
        let targets = &inputs[..op.changes()];
        let inplace = self.g.random.u8(..100) < self.habits.mutation
            && targets.first().is_some_and(|&first| self.size(first) == sizes[0])
            && self.can_change(targets);
        let mut handles = self.g.handles(&inputs);
        let operator = match op {
            Compute::Add => variant(ops::Add, inplace),
            Compute::Sub => variant(ops::Sub, inplace),
            Compute::Mul => variant(ops::Mul, inplace),
            Compute::Relu => variant(ops::Relu, inplace),
            Compute::MatMul => ops::MatMul.into(),
            Compute::Concat(axis) => ops::Concat { axis: axis as i64 }.into(),
            Compute::Assign => variant(Assign, inplace),
            Compute::Init(size) => Init::like(&TensorInfo::new(DataType::I32, size)).into(),
            Compute::Mirror => kernels::Mirror.into(),
            Compute::Accumulate => variant(kernels::Accumulate, inplace),
            Compute::Trade => variant(kernels::Trade, inplace),
            Compute::Drain => variant(kernels::Drain, inplace),
            Compute::Load(row) => {
                handles.push(self.scalar(row, REMOTE_ROWS)?);
                self.buffers.insert(sizes[0]);
                variant(RemoteLoad { bufferid: buffer_of(sizes[0]) }, inplace)
            }
        };
        let changes = if inplace { targets.len() } else { 0 };
        let mut results = self.g.apply(operator, &handles, changes, sizes.len())?;
        if let Compute::Drain = op {
            results[1] = self.one(kernels::Digest, &results[1..])?;
        }
        for (index, (value, size)) in results.into_iter().zip(sizes).enumerate() {
            match targets[..changes].get(index) {
                Some(&target) => self.g.values.push(Tracked { value, ..self.g.values[target].clone() }),
                None => self.g.own(value, size),
            }
        }
        Ok(Statement::Compute { op, inputs, inplace })
    }

    /// Whether one node can write to all of these.
    fn can_change(&self, targets: &[Id]) -> bool {
        targets.iter().enumerate().all(|(index, &id)| {
            self.g.values[id].is_writable
                && targets[..index].iter().all(|&other| !self.g.may_overlap(id, other))
        })
    }

    /// A body that takes the first `passed` arguments as inputs and captures the others. It returns values like
    /// the first `alike` arguments, then `more`. A loop's body stops after `stop` iterations.
    fn body(
        &mut self,
        arguments: &[Id],
        [passed, alike, more]: [usize; 3],
        stop: Option<usize>,
    ) -> Result<(Subgraph, Block)> {
        let sizes: Vec<_> = arguments.iter().map(|&id| self.size(id)).collect();
        let count = self.below(7);
        let mut inner = Builder::new(self.g.random.fork(), self.habits, self.depth + 1, self.buffers);
        if let Some(stop) = stop {
            let g = &mut inner.g.graph;
            let (iteration, _) = (g.input::<i64>("iteration", [])?, g.input::<bool>("condition", [])?);
            let last = g.scalar(stop as i64 - 1);
            let goes_on = ops::Less.apply(g, iteration, last)?;
            g.add_output(goes_on)?;
        }
        sizes[..passed].iter().try_for_each(|&size| inner.input(size))?;
        for (&id, &size) in arguments.iter().zip(&sizes).skip(passed) {
            let captured = inner.g.graph.capture(&self.g.graph, self.g.values[id].value)?;
            inner.g.own(captured, size);
        }
        inner.fill(count)?;
        let (graph, block) = inner.finish(&sizes[..alike], more)?;
        Ok((Subgraph::new(graph)?, block))
    }

    /// Some positions, from `first` on, of arguments that a node can change.
    fn modified(&mut self, arguments: &[Id], first: usize) -> Vec<usize> {
        let (mut positions, mut targets) = (Vec::new(), Vec::new());
        for (position, &id) in arguments.iter().enumerate().skip(first) {
            // A value that is passed twice is modified at its last position.
            let is_last = !arguments[position + 1..].contains(&id);
            if is_last
                && self.g.random.u8(..100) < 2 * self.habits.mutation
                && self.can_change(&[&targets[..], &[id]].concat())
            {
                positions.push(position);
                targets.push(id);
            }
        }
        positions
    }

    fn control(&mut self) -> Result<Statement> {
        let passed = 1 + self.below(2);
        let mut arguments: Vec<_> = (0..passed).map(|_| self.pick()).collect();
        arguments.extend((0..self.below(3)).map(|_| self.pick()).collect::<BTreeSet<_>>());
        let handles = self.g.handles(&arguments);
        let at =
            |positions: &[usize]| positions.iter().map(|&position| handles[position]).collect::<Vec<_>>();
        let (given, count, more) = (&handles[..passed], self.below(4), self.below(2));
        let (results, sizes, statement) = match self.below(if self.habits.cuts { 5 } else { 2 }) {
            0 | 2 => {
                let ((callee, body), modified) =
                    (self.body(&arguments, [passed, 0, 1 + more], None)?, self.modified(&arguments, 0));
                let changed = at(&modified);
                let results =
                    self.g.control(&handles, &changed, |g| g.call_modifying(&callee, given, &changed))?;
                (results, body.sizes.clone(), Statement::Call { body, arguments, modified })
            }
            1 => return self.branch(arguments.into_iter().collect()),
            3 => {
                let (step, body) = self.body(&arguments, [passed, (1 + more).min(passed), 0], None)?;
                let results = self.g.control(&handles, &[], |g| g.repeat(&step, count, given))?;
                (results, body.sizes.clone(), Statement::Repeat { body, arguments, count })
            }
            _ => {
                let (stop, scans) = (1 + self.below(3), more.min(count));
                let (step, body) = self.body(&arguments, [passed, passed, scans], Some(stop))?;
                let (modified, limit) =
                    (self.modified(&arguments, passed), self.g.graph.scalar(count as i64));
                let (changed, count, mut sizes) = (at(&modified), count.min(stop), body.sizes.clone());
                let mut results = self.g.control(&handles, &changed, |g| {
                    g.while_loop(&step, Some(limit), None, given, &changed)
                })?;
                if let Some(stacked) = sizes.get_mut(passed) {
                    stacked[0] *= count;
                    let shape = self.list(stacked);
                    results[passed] =
                        self.one(ops::Reshape { allowzero: false }, &[results[passed], shape])?;
                }
                (results, sizes, Statement::Loop { body, arguments, carried: passed, modified, count })
            }
        };
        results.into_iter().zip(sizes).for_each(|(value, size)| self.g.own(value, size));
        Ok(statement)
    }

    fn branch(&mut self, captured: BTreeSet<Id>) -> Result<Statement> {
        let (arguments, choice) = (Vec::from_iter(captured), self.number(2, self.habits.cuts));
        let counts = [0, 1 + self.below(arguments.len()), 0];
        let ((then, first), (otherwise, second)) =
            (self.body(&arguments, counts, None)?, self.body(&arguments, counts, None)?);
        let operands = [self.scalar(choice, 2)?, self.g.graph.scalar(1).erase()];
        let condition = self.one(ops::Less, &operands)?;
        let inputs = [vec![condition], self.g.handles(&arguments)].concat();
        let results = self.g.control(&inputs, &[], |g| g.if_else(condition.typed(g)?, &then, &otherwise))?;
        results.into_iter().zip(&first.sizes).for_each(|(value, &size)| self.g.own(value, size));
        Ok(Statement::If { choice, branches: [first, second], arguments })
    }
}

/// Where the results of a view lie, if that is known and needs no copy.
fn layouts(view: View, x: &Layout) -> Option<Vec<Layout>> {
    let found = match view {
        View::Transpose => vec![x.permute(&[1, 0])],
        View::Slice { start: Number::Drawn(_), .. } => return None,
        View::Slice { axis, start: Number::Fixed(start), len, step } => vec![x.slice(axis, start, len, step)],
        View::Split { axis, at } => vec![x.slice(axis, 0, at, 1), x.slice(axis, at, x.shape()[axis] - at, 1)],
        View::Reshape(size) => vec![x.reshape(&size)],
        View::Expand(size) => vec![x.broadcast_to(&size)],
    };
    found.into_iter().collect::<Result<_>>().ok()
}
