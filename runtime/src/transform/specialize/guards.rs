//! What a segment takes from a run, and what it relies on of that.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Environment, Held, Knowledge};
use crate::ir::ValueId;
use crate::sizes::{self, Axes, Constant, Freedom, Number, Varying, elements, has_few_elements};
use crate::tensor::{Shape, Tensor, TensorInfo};

/// The numbers of a run's values that vary within a family, in the order in which its tape reads them.
pub(crate) type Given = SmallVec<[i64; 8]>;

/// What a segment relies on of one value.
struct Guard {
    value: ValueId,
    /// As it was when the segment was compiled.
    info: TensorInfo,
    axes: Axes,
    is_constant: bool,
    /// Its very contents, if they were used.
    contents: Option<Constant>,
}

/// One number of a value.
#[derive(Clone, Copy)]
enum Part {
    Axis(usize),
    Element(usize),
}

#[derive(Default)]
pub(crate) struct Guards {
    guards: Vec<Guard>,
    /// Where each number of [`Given`] comes from.
    given: Vec<(ValueId, Part)>,
}

/// What a segment took from an earlier run: each value's info and, if they were used and are few, its elements.
pub(crate) struct Sample(FxHashMap<ValueId, (TensorInfo, Option<Tensor>)>);

impl Guards {
    /// Relies on a value's type and rank, and on those of its axes that the samples do not show to vary. Returns
    /// the guard's index, and the axes.
    pub(super) fn add(&mut self, value: ValueId, held: &Held, samples: &[&Sample]) -> (usize, Axes) {
        let info = held.tensor.info();
        let mut axes = Axes::new();
        for (axis, &size) in info.shape().iter().enumerate() {
            let of_sample = |sample: usize| Some(*samples[sample].0.get(&value)?.0.shape().get(axis)? as i64);
            axes.push(self.read(
                value,
                Part::Axis(axis),
                sizes::input(size as i64, Freedom::Axis, of_sample),
            ));
        }
        let is_constant = held.knowledge == Knowledge::Fixed;
        self.guards.push(Guard {
            value,
            info: info.clone(),
            axes: axes.clone(),
            is_constant,
            contents: None,
        });
        (self.guards.len() - 1, axes)
    }

    /// Also relies on the contents of a guard's value. Where they are few, they may vary as its axes do.
    pub(super) fn add_contents(&mut self, guard: usize, tensor: Tensor, samples: &[&Sample]) -> Constant {
        let value = self.guards[guard].value;
        for axis in self.guards[guard].axes.clone() {
            axis.pin(|| "a list that decides a shape has another length".to_owned());
        }
        let mut numbers = Vec::new();
        if has_few_elements(tensor.info()) {
            for (index, element) in elements(&tensor).enumerate() {
                let of_sample =
                    |sample: usize| elements(samples[sample].0.get(&value)?.1.as_ref()?).nth(index);
                numbers.push(self.read(
                    value,
                    Part::Element(index),
                    sizes::input(element, Freedom::Free, of_sample),
                ));
            }
        }
        let constant = Constant { varying: Varying::with_elements(tensor.shape(), &numbers), tensor };
        self.guards[guard].contents = Some(constant.clone());
        constant
    }

    fn read(&mut self, value: ValueId, part: Part, number: Number) -> Number {
        if number.varies() {
            self.given.push((value, part));
        }
        number
    }

    pub(super) fn value(&self, guard: usize) -> ValueId {
        self.guards[guard].value
    }

    /// Whether they are on contents that may differ from one replica to another.
    pub(crate) fn read_computed_data(&self) -> bool {
        self.guards.iter().any(|guard| guard.contents.is_some() && !guard.is_constant)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = ValueId> + '_ {
        self.guards.iter().map(|guard| guard.value)
    }

    /// The numbers that vary, if all else is as the segment needs it.
    pub(crate) fn check(&self, environment: &Environment) -> Option<Given> {
        if !self
            .guards
            .iter()
            .all(|guard| environment.get(&guard.value).is_some_and(|held| guard.admits(held)))
        {
            return None;
        }
        let number = |&(value, part): &(ValueId, Part)| {
            let tensor = &environment[&value].tensor;
            match part {
                Part::Axis(axis) => Some(tensor.shape()[axis] as i64),
                Part::Element(index) => elements(tensor).nth(index),
            }
        };
        self.given.iter().map(number).collect()
    }

    pub(crate) fn sample(&self) -> Sample {
        let entry = |guard: &Guard| {
            let contents = guard.contents.as_ref().map(|contents| contents.tensor.clone());
            (guard.value, (guard.info.clone(), contents.filter(|tensor| has_few_elements(tensor.info()))))
        };
        Sample(self.guards.iter().map(entry).collect())
    }
}

impl Guard {
    fn admits(&self, held: &Held) -> bool {
        let info = held.tensor.info();
        let fits = |(axis, &size): (&Number, &usize)| axis.varies() || axis.present() == size as i64;
        self.is_constant == (held.knowledge == Knowledge::Fixed)
            && (info.dtype(), info.rank()) == (self.info.dtype(), self.info.rank())
            && info.meta_shape() == self.info.meta_shape()
            && self.axes.iter().zip(info.shape()).all(fits)
            && self.contents.as_ref().is_none_or(|contents| has_contents(held, contents))
    }
}

fn has_contents(held: &Held, contents: &Constant) -> bool {
    if held.knowledge == Knowledge::Placeholder {
        return false;
    }
    match contents.varying.as_ref().and_then(|varying| varying.elements()) {
        None => contents.tensor == held.tensor,
        Some(numbers) => {
            let fits = |(number, element): (&Number, i64)| number.varies() || number.present() == element;
            contents.tensor.info() == held.tensor.info()
                && numbers.iter().zip(elements(&held.tensor)).all(fits)
        }
    }
}

impl Sample {
    /// A guess at a run with another prompt. It is far from this one, to show the sizes that change in steps.
    pub(crate) fn with_other_lengths(environment: &Environment, lengths: &[usize]) -> Self {
        let change = |length: usize| if length > 32 { -(length as i64 / 2) } else { 32 };
        let axis = |&size: &usize| {
            if lengths.contains(&size) { (size as i64 + change(size)) as usize } else { size }
        };
        // A number that decides a shape may be a length, or the last position.
        let of_element = |element: i64| {
            let length =
                lengths.iter().find(|&&length| [length as i64, length as i64 - 1].contains(&element));
            length.map_or(0, |&length| change(length))
        };
        let entry = |(&value, Held { tensor, knowledge }): (&ValueId, &Held)| {
            let shape: Shape = if tensor.is_empty() {
                tensor.shape().into()
            } else {
                tensor.shape().iter().map(axis).collect()
            };
            let is_at_hand = *knowledge != Knowledge::Placeholder && !tensor.is_in_file();
            let contents = match is_at_hand && has_few_elements(tensor.info()) {
                true if tensor.dtype().is_int() => increased(tensor, of_element),
                true => Some(tensor.clone()),
                false => None,
            };
            (value, (tensor.info().with_shape(shape), contents))
        };
        Self(environment.iter().map(entry).collect())
    }

    /// If a value that was empty no longer is, it is a cache, and will go on growing. This is then a guess at the next
    /// run, in which whatever has changed since this sample is one more.
    pub(crate) fn next_after(&self, environment: &Environment) -> Option<Self> {
        let (mut next, mut has_filled) = (FxHashMap::default(), false);
        for (value, (info, contents)) in &self.0 {
            let now = &environment.get(value).filter(|held| held.tensor.shape().len() == info.rank())?.tensor;
            has_filled |= info.is_empty() && !now.is_empty();
            let axes = now.shape().iter().zip(info.shape());
            let shape: Shape = axes.map(|(&now, &was)| now + usize::from(now != was && now > 1)).collect();
            let has_changed =
                |was: &Tensor| was != now && now.dtype().is_int() && has_few_elements(now.info());
            let contents = contents
                .as_ref()
                .map(|was| if has_changed(was) { increased(now, |_| 1) } else { Some(now.clone()) });
            next.insert(
                *value,
                (now.info().with_shape(shape), contents.map_or(Some(None), |contents| contents.map(Some))?),
            );
        }
        has_filled.then_some(Self(next))
    }

    /// Whether it could be of one family with a run, and differs from it.
    pub(crate) fn is_sibling(&self, environment: &Environment) -> bool {
        let mut differs = false;
        for (value, (info, contents)) in &self.0 {
            let Some(held) = environment.get(value) else { return false };
            let tensor = &held.tensor;
            let is_alike = |(&one, &other): (&usize, &usize)| one == other || one.min(other) > 1;
            let is_same_kind = (info.dtype(), info.rank()) == (tensor.dtype(), tensor.shape().len());
            if !is_same_kind || !info.shape().iter().zip(tensor.shape()).all(is_alike) {
                return false;
            }
            differs |= info != tensor.info() || contents.as_ref().is_some_and(|contents| contents != tensor);
        }
        differs
    }
}

fn increased(integers: &Tensor, by: impl Fn(i64) -> i64) -> Option<Tensor> {
    let width = integers.dtype().size()?;
    let next = elements(integers).map(|element| element.wrapping_add(by(element)));
    let bytes: Vec<_> = next.flat_map(|element| element.to_le_bytes().into_iter().take(width)).collect();
    Tensor::from_bytes(integers.info().clone(), &bytes).ok()
}
