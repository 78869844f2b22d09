//! The tape, and its replay.

use std::any::Any;
use std::sync::Arc;

use smallvec::SmallVec;

use super::varying::elements;
use super::{Number, number::Term};
use crate::Result;
use crate::tensor::{Tensor, TensorInfo};

/// What the terms of a tape come to for one set of inputs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Numbers {
    /// The inputs' own numbers that vary, in the order in which the tape reads them.
    pub(super) given: SmallVec<[i64; 8]>,
    pub(super) terms: Vec<i64>,
    /// The constants that vary and are too large to have a term for each element.
    pub(super) tables: Vec<Tensor>,
}

impl Numbers {
    #[inline]
    pub(crate) fn get(&self, number: Number) -> i64 {
        match number.term {
            Some(Term(index)) => self.terms[index as usize],
            None => number.value,
        }
    }

    /// A number that is a size, and so is not negative.
    #[inline]
    pub(crate) fn size(&self, number: Number) -> usize {
        self.get(number) as usize
    }

    pub(crate) fn host_bytes(&self) -> usize {
        let tables: usize = self.tables.iter().map(|table| table.info().bytes().unwrap_or(0)).sum();
        size_of_val(&self.terms[..]) + tables
    }
}

/// A computation on a tape. It must depend on nothing but itself and the numbers.
pub(crate) trait Function: Any + Send + Sync {
    /// An error means that these numbers are outside the family.
    fn evaluate(&self, numbers: &Numbers, results: &mut Results) -> Result<()>;

    /// Whether it takes any numbers, and the rest of the tape is consistent whatever it gives. It then only says
    /// whether the template computes the right thing, and can be asked late.
    fn stands_alone(&self) -> bool {
        false
    }

    /// What to tell the user if it pins a size.
    fn reason(&self) -> Option<String> {
        None
    }
}

/// How a result may differ from the one that was recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Freedom {
    /// Not at all: a decision relies on it.
    Fixed,
    /// 0 and 1 stay what they are, and any other size stays above 1.
    Axis,
    Free,
    /// As `Free`, and no guess is made about it. That suits a number such as the size of a kernel's scratch memory,
    /// which decides nothing, and is often rounded so that near sizes share it.
    Unguessed,
}

/// What a function gives.
#[derive(Clone, Default)]
pub(crate) struct Results {
    pub(super) numbers: Vec<(i64, Freedom)>,
    pub(super) tensors: Vec<Tensor>,
    pub(super) is_pinned: bool,
}

impl Results {
    #[inline]
    pub(crate) fn push(&mut self, value: i64, freedom: Freedom) {
        self.numbers.push((value, freedom));
    }

    #[inline]
    pub(crate) fn fact(&mut self, holds: bool) {
        self.push(i64::from(holds), Freedom::Fixed);
    }

    /// The rank, and then each axis.
    #[inline]
    pub(crate) fn shape(&mut self, shape: &[usize]) {
        self.push(shape.len() as i64, Freedom::Fixed);
        for &axis in shape {
            self.push(axis as i64, Freedom::Axis);
        }
    }

    pub(crate) fn tensor(&mut self, tensor: Tensor) {
        self.tensors.push(tensor);
    }

    /// Says that the numbers are valid, but that what was built from the recorded ones does not serve them.
    pub(crate) fn pin(&mut self) {
        self.is_pinned = true;
    }

    fn clear(&mut self) {
        self.numbers.clear();
        self.tensors.clear();
        self.is_pinned = false;
    }

    /// Turns the tensors into numbers and tables. Returns `None` if one does not have its form.
    pub(super) fn take_tensors(&mut self, forms: &[Form], tables: &mut Vec<Tensor>) -> Option<()> {
        if self.tensors.len() != forms.len() {
            return None;
        }
        let mut tensors = std::mem::take(&mut self.tensors);
        for (tensor, form) in tensors.drain(..).zip(forms) {
            match form {
                Form::Same(recorded) if *recorded == tensor => {}
                Form::Elements(info) if info == tensor.info() => {
                    self.numbers.extend(elements(&tensor).map(|element| (element, Freedom::Free)));
                }
                Form::Table(info) if info.dtype() == tensor.dtype() => {
                    self.shape(tensor.shape());
                    tables.push(tensor);
                }
                _ => return None,
            }
        }
        self.tensors = tensors;
        Some(())
    }
}

/// How a tensor among a function's results varies.
pub(super) enum Form {
    Same(Tensor),
    /// Its shape is fixed, and each element is a number.
    Elements(TensorInfo),
    Table(TensorInfo),
}

pub(super) struct Entry {
    pub function: Arc<dyn Function>,
    pub forms: Box<[Form]>,
    /// What each number must be. A term that is met for the first time is defined by it.
    pub expected: Box<[Number]>,
}

impl Entry {
    /// Runs the function, and turns what it gives into numbers.
    fn run(&self, numbers: &Numbers, results: &mut Results, tables: &mut Vec<Tensor>) -> Option<()> {
        results.clear();
        self.function.evaluate(numbers, results).ok()?;
        results.take_tensors(&self.forms, tables)?;
        (!results.is_pinned && results.numbers.len() == self.expected.len()).then_some(())
    }

    fn is_as_expected(&self, results: &Results, numbers: &Numbers) -> bool {
        results.numbers.iter().zip(&self.expected).all(|(&(value, freedom), &expected)| {
            let is_short_axis = freedom == Freedom::Axis && expected.varies() && value < 2;
            numbers.get(expected) == value && !is_short_axis
        })
    }
}

/// The computations on sizes that one compile made, in order.
#[derive(Default)]
pub(crate) struct Tape {
    /// A replay stops at the first of these that fails, so that each is given only what a compile would give it.
    pub(super) ordered: Vec<Entry>,
    /// Those that define nothing and stand alone. They can be run in any order, once the numbers are known.
    pub(super) checks: Vec<Entry>,
    pub(super) term_count: usize,
}

impl Tape {
    /// The numbers for other inputs. They make a valid plan, which is the right one if every check
    /// [`holds`](Self::holds) for them.
    pub(crate) fn solve(&self, given: &[i64]) -> Option<Numbers> {
        let mut numbers =
            Numbers { given: given.into(), terms: Vec::with_capacity(self.term_count), tables: Vec::new() };
        let (mut results, mut tables) = (Results::default(), Vec::new());
        for entry in &self.ordered {
            entry.run(&numbers, &mut results, &mut tables)?;
            numbers.tables.append(&mut tables);
            for (&(value, _), expected) in results.numbers.iter().zip(&entry.expected) {
                if expected.term == Some(Term(numbers.terms.len() as u32)) {
                    numbers.terms.push(value);
                }
            }
            if !entry.is_as_expected(&results, &numbers) {
                return None;
            }
        }
        Some(numbers)
    }

    pub(crate) fn check_count(&self) -> usize {
        self.checks.len()
    }

    /// Whether one of the facts that the compile relied on holds for these numbers. `results` is working memory.
    pub(crate) fn holds(&self, check: usize, numbers: &Numbers, results: &mut Results) -> bool {
        let entry = &self.checks[check];
        entry.run(numbers, results, &mut Vec::new()).is_some() && entry.is_as_expected(results, numbers)
    }

    /// An estimate of the memory that it takes.
    pub(crate) fn host_bytes(&self) -> usize {
        // An op's call holds its operands, and an expansion its body.
        const ENTRY_BYTES: usize = 1024;
        (self.ordered.len() + self.checks.len()) * ENTRY_BYTES
    }
}
