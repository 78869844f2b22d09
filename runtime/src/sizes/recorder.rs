//! Writes a tape, and guesses from the samples which results vary.
//!
//! The recorder belongs to the compiling thread, so that a size can have operators and need no graph. With none,
//! every number is fixed.

use std::any::Any;
use std::cell::RefCell;
use std::hash::{BuildHasher, Hash};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::number::Term;
use super::tape::{Entry, Form};
use super::{
    Constant, Contents, Freedom, Function, Number, Numbers, Results, Tape, Varying, has_few_elements,
};
use crate::Result;
use crate::tensor::Tensor;

/// A function's results for the present inputs, each with its term if it varies.
#[derive(Default)]
pub(crate) struct Derived {
    pub numbers: Vec<Number>,
    pub constants: Vec<Constant>,
}

/// All that a compile recorded.
#[derive(Default)]
pub(crate) struct Recording {
    pub tape: Tape,
    /// What pinned a size, in words.
    pub pins: Vec<String>,
    /// Whether the tape may serve some sample. If not, it is not likely to serve any other shape.
    pub is_general: bool,
}

/// The shapes of an earlier run, followed through the tape.
struct Sample {
    index: usize,
    numbers: Numbers,
    /// Whether no pin has put it outside the family.
    is_inside: bool,
}

/// A number's value now, and then for each sample.
type Values = SmallVec<[i64; 6]>;

/// A function that was recorded, or that was turned down.
type Known = (Arc<dyn Function>, Option<Rc<Derived>>);

#[derive(Default)]
struct Recorder {
    tape: Tape,
    present: Numbers,
    samples: Vec<Sample>,
    terms: FxHashMap<Values, Term>,
    /// By hash. The layers of a model repeat each other's functions, and each is recorded once.
    known: FxHashMap<u64, Vec<Known>>,
    pins: Vec<String>,
    /// Set if a function failed on the present inputs, which leaves the tape with a hole.
    is_spoilt: bool,
}

thread_local! {
    static RECORDER: RefCell<Option<Box<Recorder>>> = const { RefCell::new(None) };
}

/// Puts back the recorder that the thread had, even after a panic.
struct Restore(Option<Box<Recorder>>);

impl Drop for Restore {
    fn drop(&mut self) {
        RECORDER.set(self.0.take());
    }
}

/// Runs a compile that has this many samples. With none, nothing varies and nothing is recorded.
pub(crate) fn record<R>(samples: usize, compile: impl FnOnce() -> R) -> (R, Recording) {
    let sample = |index| Sample { index, numbers: Numbers::default(), is_inside: true };
    let recorder = Recorder { samples: (0..samples).map(sample).collect(), ..Recorder::default() };
    let _outer = Restore(RECORDER.replace((samples > 0).then(|| Box::new(recorder))));
    let result = compile();
    let Some(recorder) = RECORDER.take() else { return (result, Recording::default()) };
    let is_general = !recorder.is_spoilt && recorder.samples.iter().any(|sample| sample.is_inside);
    (result, Recording { tape: recorder.tape, pins: recorder.pins, is_general })
}

pub(crate) fn is_recording() -> bool {
    RECORDER.with_borrow(Option::is_some)
}

/// The thread has no recorder while `work` runs, since functions call authors' code, which may compile too.
fn with_recorder<R>(work: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
    let mut taken = Restore(RECORDER.take());
    taken.0.as_deref_mut().map(work)
}

/// Records a function, unless an equal one is on the tape. Returns `None` if nothing is being recorded, or if it
/// fails on the present inputs: the caller then goes on with fixed numbers, and the tape is not used.
pub(crate) fn derive<F: Function + Hash + PartialEq>(function: F) -> Option<Rc<Derived>> {
    with_recorder(|recorder| recorder.find_or_add(function, false)).flatten()
}

/// As [`derive`], but records nothing unless the function succeeds on every sample, and gives only tensors whose
/// elements can be terms.
pub(crate) fn derive_if_shapes_are_fixed<F: Function + Hash + PartialEq>(function: F) -> Option<Rc<Derived>> {
    with_recorder(|recorder| recorder.find_or_add(function, true)).flatten()
}

/// A number that the inputs give. `of_sample` has it for each sample, unless that sample is of another kind.
pub(crate) fn input(value: i64, freedom: Freedom, of_sample: impl Fn(usize) -> Option<i64>) -> Number {
    with_recorder(|recorder| recorder.input(value, freedom, of_sample)).unwrap_or(Number::fixed(value))
}

/// Runs `work`, and says of each size that it pins who did so.
pub(crate) fn attribute_pins<R>(who: impl FnOnce() -> String, work: impl FnOnce() -> R) -> R {
    let before = with_recorder(|recorder| recorder.pins.len());
    let result = work();
    with_recorder(|recorder| {
        let added = recorder.pins.get_mut(before.unwrap_or(0)..).unwrap_or_default();
        if !added.is_empty() {
            let who = who();
            for pin in added {
                *pin = format!("{who}: {pin}");
            }
        }
    });
    result
}

/// Whether two numbers are equal now and for every sample.
pub(super) fn agree(one: Number, other: Number) -> bool {
    let agree_on_samples = |recorder: &mut Recorder| {
        recorder.samples.iter().all(|sample| sample.numbers.get(one) == sample.numbers.get(other))
    };
    one.value == other.value && with_recorder(agree_on_samples).unwrap_or(true)
}

/// Reads one of the inputs' numbers.
#[derive(Hash, PartialEq)]
struct Given(usize, Freedom);

impl Function for Given {
    fn evaluate(&self, numbers: &Numbers, results: &mut Results) -> Result<()> {
        results.push(numbers.given[self.0], self.1);
        Ok(())
    }
}

impl Recorder {
    fn input(&mut self, value: i64, freedom: Freedom, of_sample: impl Fn(usize) -> Option<i64>) -> Number {
        let is_usable: Vec<_> = self.samples.iter().map(|sample| of_sample(sample.index).is_some()).collect();
        self.keep_samples(&is_usable);
        let is_short_axis = freedom == Freedom::Axis && value < 2;
        if is_short_axis || self.samples.iter().all(|sample| of_sample(sample.index) == Some(value)) {
            return Number::fixed(value);
        }
        let given = Given(self.present.given.len(), freedom);
        self.present.given.push(value);
        for sample in &mut self.samples {
            sample.numbers.given.extend(of_sample(sample.index));
        }
        self.add(Arc::new(given), false).map_or(Number::fixed(value), |derived| derived.numbers[0])
    }

    fn find_or_add<F: Function + Hash + PartialEq>(
        &mut self,
        function: F,
        may_decline: bool,
    ) -> Option<Rc<Derived>> {
        let hash = FxBuildHasher.hash_one(&function);
        for (known, derived) in self.known.get(&hash).into_iter().flatten() {
            if (&**known as &dyn Any).downcast_ref::<F>() == Some(&function) {
                return derived.clone();
            }
        }
        let function: Arc<dyn Function> = Arc::new(function);
        let derived = self.add(function.clone(), may_decline).map(Rc::new);
        self.is_spoilt |= derived.is_none() && !may_decline;
        self.known.entry(hash).or_default().push((function, derived.clone()));
        derived
    }

    fn add(&mut self, function: Arc<dyn Function>, may_decline: bool) -> Option<Derived> {
        let mut present = Results::default();
        function.evaluate(&self.present, &mut present).ok()?;
        if present.is_pinned {
            self.pins.extend(function.reason());
            return None;
        }
        let tried: Vec<_> =
            self.samples.iter().map(|sample| evaluate_like(&*function, sample, &present)).collect();
        let has_fixed_shapes = |results: &Results| {
            results.tensors.iter().zip(&present.tensors).all(|(one, other)| one.info() == other.info())
        };
        if may_decline && !tried.iter().all(|results| results.as_ref().is_some_and(has_fixed_shapes)) {
            return None;
        }
        self.keep_samples(&tried.iter().map(Option::is_some).collect::<Vec<_>>());
        let mut others: Vec<_> = tried.into_iter().flatten().collect();
        if others.iter().any(|results| results.is_pinned) {
            self.pins.extend(function.reason());
        }

        let tensors = present.tensors.clone();
        let forms: Box<[_]> = (0..tensors.len()).map(|index| form(&tensors[index], index, &others)).collect();
        let own_numbers = present.numbers.len();
        let (first_term, first_table) = (self.tape.term_count, self.present.tables.len());
        present.take_tensors(&forms, &mut self.present.tables)?;
        for (sample, results) in self.samples.iter_mut().zip(&mut others) {
            sample.is_inside &= !results.is_pinned;
            results.take_tensors(&forms, &mut sample.numbers.tables)?;
        }
        let mut expected = Vec::with_capacity(present.numbers.len());
        for (index, &(value, freedom)) in present.numbers.iter().enumerate() {
            let of_samples = others.iter().map(|results| results.numbers[index].0);
            expected.push(self.guess(std::iter::once(value).chain(of_samples).collect(), freedom));
        }
        let constants = constants(tensors, &forms, &expected[own_numbers..], first_table);
        let numbers = expected[..own_numbers].to_vec();
        let defines = self.tape.term_count > first_term || self.present.tables.len() > first_table;
        let can_wait = !defines && function.stands_alone();
        let entries = if can_wait { &mut self.tape.checks } else { &mut self.tape.ordered };
        entries.push(Entry { function, forms, expected: expected.into() });
        Some(Derived { numbers, constants })
    }

    /// The number that has these values: a fixed one, an earlier term, or a new one.
    fn guess(&mut self, values: Values, freedom: Freedom) -> Number {
        let value = values[0];
        let is_unguessed = freedom == Freedom::Unguessed;
        let is_held = freedom == Freedom::Fixed || (freedom == Freedom::Axis && value < 2);
        if !is_unguessed {
            if is_held || values.iter().all(|&other| other == value) {
                return Number::fixed(value);
            }
            if let Some(&term) = self.terms.get(&values) {
                return Number { value, term: Some(term), is_unguessed };
            }
        }
        let term = Term(self.tape.term_count as u32);
        self.tape.term_count += 1;
        self.present.terms.push(value);
        for (sample, &value) in self.samples.iter_mut().zip(&values[1..]) {
            sample.numbers.terms.push(value);
        }
        if !is_unguessed {
            self.terms.insert(values, term);
        }
        Number { value, term: Some(term), is_unguessed }
    }

    /// Drops the samples that the graph, as it is being built, cannot take.
    fn keep_samples(&mut self, is_kept: &[bool]) {
        if !is_kept.contains(&false) {
            return;
        }
        let mut is_kept = is_kept.iter();
        self.samples.retain(|_| is_kept.next() == Some(&true));
        let mut terms: Vec<_> = self.terms.drain().map(|(_, term)| term).collect();
        terms.sort_unstable_by_key(|term| term.0);
        for term in terms {
            let index = term.0 as usize;
            let of_samples = self.samples.iter().map(|sample| sample.numbers.terms[index]);
            let values = std::iter::once(self.present.terms[index]).chain(of_samples).collect();
            self.terms.entry(values).or_insert(term);
        }
    }
}

/// A function's results for a sample, if they can be set beside the present ones.
fn evaluate_like(function: &dyn Function, sample: &Sample, present: &Results) -> Option<Results> {
    let mut results = Results::default();
    function.evaluate(&sample.numbers, &mut results).ok()?;
    if results.is_pinned {
        // The sample goes on, so that every pin is found and not only the first.
        return Some(Results { is_pinned: true, ..present.clone() });
    }
    let kind = |tensor: &Tensor| (tensor.dtype(), tensor.shape().len());
    let is_alike = results.numbers.len() == present.numbers.len()
        && results.tensors.iter().map(kind).eq(present.tensors.iter().map(kind));
    is_alike.then_some(results)
}

/// How the tensor at `index` varies over the samples' results.
fn form(tensor: &Tensor, index: usize, others: &[Results]) -> Form {
    let mut others = others.iter().map(|results| &results.tensors[index]);
    if others.clone().all(|other| other == tensor) {
        Form::Same(tensor.clone())
    } else if has_few_elements(tensor.info()) && others.all(|other| other.info() == tensor.info()) {
        Form::Elements(tensor.info().clone())
    } else {
        Form::Table(tensor.info().clone())
    }
}

/// Gives each tensor its share of the numbers that [`Results::take_tensors`] made.
fn constants(
    tensors: Vec<Tensor>,
    forms: &[Form],
    mut numbers: &[Number],
    mut table: usize,
) -> Vec<Constant> {
    let mut constants = Vec::new();
    for (tensor, form) in tensors.into_iter().zip(forms) {
        let varying = match form {
            Form::Same(_) => None,
            Form::Elements(info) => {
                let (own, rest) = numbers.split_at(info.len());
                numbers = rest;
                Varying::with_elements(info.shape(), own)
            }
            Form::Table(info) => {
                let (own, rest) = numbers.split_at(1 + info.rank());
                numbers = rest;
                table += 1;
                Some(Arc::new(Varying { axes: own[1..].into(), contents: Some(Contents::Table(table - 1)) }))
            }
        };
        constants.push(Constant { tensor, varying });
    }
    constants
}
