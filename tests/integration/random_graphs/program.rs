//! A random program, as the interpreter reads it. Every value is a small matrix of integers.

use opweave::prelude::*;

/// Rows and columns.
pub type Size = [usize; 2];

/// A value of a block: its inputs are numbered first, then the results of each statement.
pub type Id = usize;

pub const REMOTE_ROWS: usize = 2;

/// Each size has a remote buffer of its own.
pub fn buffer_of([rows, columns]: Size) -> i64 {
    (rows * 1000 + columns) as i64
}

#[derive(Clone)]
pub struct Matrix {
    pub size: Size,
    pub data: Vec<i32>,
}

impl Matrix {
    pub fn from_fn(size: Size, mut element: impl FnMut(usize, usize) -> i32) -> Self {
        Self {
            size,
            data: (0..size[0] * size[1]).map(|index| element(index / size[1], index % size[1])).collect(),
        }
    }

    pub fn random(size: Size, random: &mut fastrand::Rng) -> Self {
        Self::from_fn(size, |_, _| random.i32(-99..100))
    }

    /// An axis of size 1 is repeated.
    pub fn at(&self, row: usize, column: usize) -> i32 {
        self.data[row % self.size[0] * self.size[1] + column % self.size[1]]
    }

    pub fn tensor(&self) -> Tensor {
        Tensor::new(self.size, &self.data).expect("the data fits the size")
    }
}

/// Statements run in the order written.
pub struct Block {
    pub statements: Vec<Statement>,
    pub outputs: Vec<Id>,
    /// The size of each output.
    pub sizes: Vec<Size>,
}

pub enum Statement {
    Constant(Matrix),
    /// If `certain`, the results share the memory of `x`.
    View {
        view: View,
        x: Id,
        certain: bool,
    },
    /// If `inplace`, the first results are written to the first inputs.
    Compute {
        op: Compute,
        inputs: Vec<Id>,
        inplace: bool,
    },
    Store {
        x: Id,
        row: Number,
    },
    /// `modified` are positions among the arguments.
    Call {
        body: Block,
        arguments: Vec<Id>,
        modified: Vec<usize>,
    },
    Repeat {
        body: Block,
        arguments: Vec<Id>,
        count: usize,
    },
    /// The first arguments are carried. A further output of the body is stacked, row under row.
    Loop {
        body: Block,
        arguments: Vec<Id>,
        carried: usize,
        modified: Vec<usize>,
        count: usize,
    },
    /// Takes the first branch if the number, of two, is 0.
    If {
        choice: Number,
        branches: [Block; 2],
        arguments: Vec<Id>,
    },
}

/// An index that is written in the program, or else follows from a value's contents.
#[derive(Clone, Copy)]
pub enum Number {
    Fixed(usize),
    Drawn(Id),
}

#[derive(Clone, Copy)]
pub enum View {
    Transpose,
    Slice { axis: usize, start: Number, len: usize, step: isize },
    Split { axis: usize, at: usize },
    Reshape(Size),
    Expand(Size),
}

#[derive(Clone, Copy)]
pub enum Compute {
    Add,
    Sub,
    Mul,
    Relu,
    MatMul,
    Concat(usize),
    Assign,
    Init(Size),
    Load(Number),
    Mirror,
    Accumulate,
    Trade,
    /// `Drain`, then the `Digest` of what it took.
    Drain,
}

impl Compute {
    /// How many of its inputs the inplace variant changes.
    pub fn changes(self) -> usize {
        match self {
            Self::MatMul | Self::Concat(_) | Self::Init(_) | Self::Mirror => 0,
            Self::Trade => 2,
            _ => 1,
        }
    }
}
