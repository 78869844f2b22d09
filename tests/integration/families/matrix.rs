//! The naive interpreter's matrices, and their sizes as functions of a few symbols.

use std::rc::Rc;

use opweave::prelude::*;

pub const SYMBOLS: usize = 3;
pub const LARGEST_SYMBOL: usize = 9;

/// A size. Two are equal only if they are so for every value of the symbols.
#[derive(Clone)]
pub enum Dim {
    Fixed(usize),
    Symbol(usize),
    Derived(Rc<dyn Fn([usize; SYMBOLS]) -> usize>),
}

impl PartialEq for Dim {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Fixed(one), Self::Fixed(other)) | (Self::Symbol(one), Self::Symbol(other)) => one == other,
            (Self::Derived(one), Self::Derived(other)) => Rc::ptr_eq(one, other),
            _ => false,
        }
    }
}

impl Dim {
    pub fn at(&self, symbols: [usize; SYMBOLS]) -> usize {
        match self {
            Self::Fixed(size) => *size,
            Self::Symbol(index) => symbols[*index],
            Self::Derived(size) => size(symbols),
        }
    }

    pub fn largest(&self) -> usize {
        self.at([LARGEST_SYMBOL; SYMBOLS])
    }

    pub fn with(&self, change: impl Fn(usize) -> usize + 'static) -> Self {
        self.combined(&Self::Fixed(0), move |size, _| change(size))
    }

    pub fn combined(&self, other: &Self, combine: impl Fn(usize, usize) -> usize + 'static) -> Self {
        if let (Self::Fixed(one), Self::Fixed(other)) = (self, other) {
            return Self::Fixed(combine(*one, *other));
        }
        let (one, other) = (self.clone(), other.clone());
        Self::Derived(Rc::new(move |symbols| combine(one.at(symbols), other.at(symbols))))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    pub size: [usize; 2],
    pub data: Vec<f32>,
}

impl Matrix {
    pub fn from_fn(size: [usize; 2], mut element: impl FnMut(usize, usize) -> f32) -> Self {
        Self {
            size,
            data: (0..size[0] * size[1]).map(|index| element(index / size[1], index % size[1])).collect(),
        }
    }

    pub fn random(size: [usize; 2], random: &mut fastrand::Rng) -> Self {
        Self::from_fn(size, |_, _| f32::from(random.i8(-9..=9)))
    }

    pub fn of(tensor: &Tensor) -> Result<Self> {
        Ok(Self { size: [tensor.shape()[0], tensor.shape()[1]], data: tensor.data()?.to_vec() })
    }

    pub fn tensor(&self) -> Tensor {
        Tensor::new(self.size, &self.data).expect("the data fits the size")
    }

    /// An axis of size 1 is repeated.
    pub fn at(&self, row: usize, column: usize) -> f32 {
        self.data[row % self.size[0] * self.size[1] + column % self.size[1]]
    }

    pub fn map(&self, change: impl Fn(f32) -> f32) -> Self {
        Self { size: self.size, data: self.data.iter().copied().map(change).collect() }
    }

    pub fn transposed(&self) -> Self {
        Self::from_fn([self.size[1], self.size[0]], |row, column| self.at(column, row))
    }

    /// The rows or the columns whose indices pass a test.
    pub fn keep(&self, axis: usize, is_kept: impl Fn(usize) -> bool) -> Self {
        if axis == 1 {
            return self.transposed().keep(0, is_kept).transposed();
        }
        let rows: Vec<_> = (0..self.size[0]).filter(|&row| is_kept(row)).collect();
        Self::from_fn([rows.len(), self.size[1]], |row, column| self.at(rows[row], column))
    }

    pub fn joined(&self, other: &Self, axis: usize) -> Self {
        if axis == 1 {
            return self.transposed().joined(&other.transposed(), 0).transposed();
        }
        Self {
            size: [self.size[0] + other.size[0], self.size[1]],
            data: [&self.data[..], &other.data].concat(),
        }
    }

    pub fn summed(&self, axis: usize) -> Self {
        if axis == 1 {
            return self.transposed().summed(0).transposed();
        }
        Self::from_fn([1, self.size[1]], |_, column| (0..self.size[0]).map(|row| self.at(row, column)).sum())
    }

    pub fn times(&self, other: &Self) -> Self {
        let dot =
            |row, column| (0..self.size[1]).map(|inner| self.at(row, inner) * other.at(inner, column)).sum();
        Self::from_fn([self.size[0], other.size[1]], dot)
    }
}
