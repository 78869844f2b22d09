//! Makes harder cases of the calls that an op has accepted: longer axes, larger numbers and long sums in 16 bits.
//!
//! An axis grows by an odd factor, which keeps what divided its size and leaves a remainder in every vector loop.

use std::time::{Duration, Instant};

use indexmap::IndexSet;
use rustc_hash::FxHashSet;

use super::draft::{Axis, Case, Draft, Purpose};
use super::routes::{self, is_refusal};
use super::values::{Values, is_half, is_real, mapped};
use crate::ir::{Form, OpDefinition, SampleInput, infer};
use crate::tensor::DataType;

/// The lengths to try for an axis: beyond an unrolled loop of the widest vectors, or else beyond a short one.
const PAST_VECTORS: [usize; 2] = [130, 34];
/// The most elements of a tensor that has such an axis.
const MEDIUM: usize = 4096;
/// The elements at which elementwise ops cross several blocks, and at which kernels share out their work.
const SEVERAL_BLOCKS: usize = 2500;
const SEVERAL_THREADS: usize = 40_000;
/// A sum of this many numbers from 1 to 2 is far off if it is kept in `f16`.
const LONG_SUM: usize = 3000;
/// Factors for the values. The exponential overflows `f16` with the first, and every type with the second.
const MAGNITUDES: [f64; 2] = [16.0, 512.0];
const MAGNIFIED_INPUTS: usize = 3;
/// An op whose cost grows faster than its tensors stops growing when one call takes this long.
const SLOW: Duration = Duration::from_millis(250);
/// How many of an author's samples, and how many guesses, are made harder.
const SAMPLES: usize = 6;
const GUESSES: usize = 2;
/// How many axes of one call are grown in turn.
const AXES: usize = 5;

/// A draft, with the first typing and values in which it was accepted.
#[derive(Clone)]
pub(super) struct Accepted {
    pub draft: Draft,
    pub typing: Vec<DataType>,
    pub values: Values,
}

pub(super) fn cases(definition: &OpDefinition, accepted: &[Accepted]) -> Vec<Case> {
    let mut cases = with_repeats(definition, accepted);
    // Two axes that cannot grow apart give the same case.
    let mut seen = FxHashSet::default();
    cases.retain(|case| seen.insert(case.to_string()));
    cases
}

fn with_repeats(definition: &OpDefinition, accepted: &[Accepted]) -> Vec<Case> {
    let mut richest_first: Vec<_> = accepted.iter().filter(|accepted| accepted.draft.size() > 0).collect();
    richest_first.sort_by_key(|accepted| std::cmp::Reverse(accepted.draft.size()));
    let Some(&richest) = richest_first.first() else { return Vec::new() };
    if definition.form == Form::Elementwise {
        return richest.long_ends(SEVERAL_BLOCKS);
    }

    // The other axes of a guess must leave room for one to grow.
    let has_room = |accepted: &&Accepted| !accepted.draft.is_guessed || accepted.largest() <= 30;
    let count = if richest.draft.is_guessed { GUESSES } else { SAMPLES };
    let mut chosen: Vec<_> = richest_first.iter().copied().filter(has_room).take(count).collect();
    if chosen.is_empty() {
        chosen.push(richest);
    }
    let mut cases = Vec::new();
    for axis in chosen[0].axes() {
        cases.extend(chosen[0].past_vectors(axis));
    }
    for other in &chosen[1..] {
        cases.extend(other.axes().into_iter().rev().find_map(|axis| other.past_vectors(axis)));
    }
    if definition.form != Form::Kernel {
        return cases;
    }

    cases.extend(chosen[0].all_grown());
    cases.extend(richest.long_ends(SEVERAL_THREADS));
    for &accepted in &chosen {
        if definition.same_as.is_some() {
            cases.extend(accepted.magnified());
        }
        cases.extend(accepted.in_16_bits().iter().flat_map(Accepted::magnified));
    }
    // The fewer elements the other axes have, the longer a sum can be.
    let is_matrix =
        |accepted: &&&Accepted| accepted.first_shape().iter().filter(|&&size| size > 1).count() > 1;
    let thinnest = richest_first.iter().rfind(is_matrix).unwrap_or(&richest);
    cases.extend(thinnest.in_16_bits().iter().flat_map(Accepted::long_sums));
    cases
}

impl Accepted {
    fn first_shape(&self) -> &[usize] {
        self.draft.random_shapes().next().map_or(&[], |shape| shape)
    }

    fn largest(&self) -> usize {
        self.draft.random_shapes().map(|shape| shape.iter().product()).max().unwrap_or(0)
    }

    /// The axes to grow. One of size 1 may be there to broadcast, so it stays.
    fn axes(&self) -> Vec<Axis> {
        let distinct: IndexSet<_> = self.draft.axes().filter(|axis| axis.size > 1).collect();
        distinct.into_iter().take(AXES).collect()
    }

    /// The case of a resized draft and the elements of its largest tensor, unless those are more than `most` or the
    /// op refuses it.
    fn resized(&self, change: impl Fn(Axis) -> usize, most: usize) -> Option<(Case, usize)> {
        let resized = Self { draft: self.draft.resized(change), ..self.clone() };
        if resized.largest() > most {
            return None;
        }
        let case = resized.draft.case(&self.typing, self.values).ok()?;
        let inferred = infer(&case.op, &case.facts(), &case.wanted, 0).ok()?;
        let outputs = inferred.outputs.iter().flatten().filter_map(|output| output.info.as_ref());
        let largest = outputs.map(|info| info.len()).fold(resized.largest(), usize::max);
        (largest <= most && is_accepted(&case)).then_some((Case { purpose: Purpose::Grown, ..case }, largest))
    }

    /// Grows one axis. If the op refuses, all those of its size grow, and then their multiples too, as `h` and
    /// `2 * h` must.
    fn grown(&self, axis: Axis, factor: usize, most: usize) -> Option<(Case, usize)> {
        let choices: [&dyn Fn(Axis) -> bool; 3] =
            [&|own| own == axis, &|own| own.size == axis.size, &|own| own.size.is_multiple_of(axis.size)];
        let mut tried = 0;
        for grows in choices {
            // Each choice holds the one before it.
            let count = self.draft.axes().filter(|&own| grows(own)).count();
            if std::mem::replace(&mut tried, count) < count
                && let Some(found) =
                    self.resized(|own| if grows(own) { own.size * factor } else { own.size }, most)
            {
                return Some(found);
            }
        }
        None
    }

    fn past_vectors(&self, axis: Axis) -> Option<Case> {
        let grown = |length: usize| self.grown(axis, length.div_ceil(axis.size) | 1, MEDIUM);
        PAST_VECTORS.into_iter().filter(|&length| length > axis.size).find_map(grown).map(|(case, _)| case)
    }

    /// Every axis is longer, as a kernel that works in tiles needs.
    fn all_grown(&self) -> Option<Case> {
        let grown = |factor: usize| {
            self.resized(|axis| if axis.size > 1 { axis.size * factor } else { axis.size }, MEDIUM)
        };
        [17, 9, 5, 3].into_iter().find_map(grown).map(|(case, _)| case)
    }

    /// A case in which the first input's first axis is long, and one in which its last is.
    fn long_ends(&self, elements: usize) -> Vec<Case> {
        let axes: Vec<_> = self.draft.axes().take(self.first_shape().len()).collect();
        let ends: IndexSet<_> = axes.first().into_iter().chain(axes.last()).copied().collect();
        let is_enough = |_, largest| largest >= elements;
        ends.into_iter().filter_map(|axis| self.grown_until(axis, 4 * elements, is_enough)).collect()
    }

    /// Grows an axis until its length and the largest tensor are enough, or the op refuses.
    fn grown_until(&self, axis: Axis, most: usize, is_enough: impl Fn(usize, usize) -> bool) -> Option<Case> {
        let mut best = None;
        let mut factor = 3;
        while (1..=most).contains(&(axis.size * factor)) {
            let start = Instant::now();
            let Some((case, largest)) = self.grown(axis, factor, most) else { break };
            best = Some(case);
            if is_enough(axis.size * factor, largest) || start.elapsed() > SLOW {
                break;
            }
            factor *= 3;
        }
        best
    }

    /// The same call in the first 16-bit type that the op accepts.
    fn in_16_bits(&self) -> Option<Self> {
        let is_narrow = |case: &Case| case.present().any(|(_, input)| is_half(input.dtype()));
        let mut typings =
            self.draft.typings().into_iter().filter(|typing| typing.iter().copied().any(is_half));
        let typing = typings.find(|typing| {
            self.draft.case(typing, self.values).is_ok_and(|case| is_narrow(&case) && is_accepted(&case))
        })?;
        Some(Self { typing, ..self.clone() })
    }

    /// Each axis in turn is long, and the values are positive, so that a sum along it keeps growing.
    fn long_sums(&self) -> Vec<Case> {
        let positive = Self { values: Values::Indices, ..self.clone() };
        let long = |axis| positive.grown_until(axis, SEVERAL_THREADS, |length, _| length >= LONG_SUM);
        let cases = self.axes().into_iter().filter_map(long);
        cases.map(|case| Case { purpose: Purpose::Extreme, ..case }).collect()
    }

    /// Each input of random floats in turn is large. If two were, even their plain product would overflow `f16`.
    fn magnified(&self) -> Vec<Case> {
        let Ok(plain) = self.draft.case(&self.typing, self.values) else { return Vec::new() };
        let is_random = |index: usize| matches!(self.draft.inputs[index], SampleInput::Random(_));
        let floats = plain.present().filter(|&(index, input)| is_random(index) && is_real(input.dtype()));
        let mut cases = Vec::new();
        for (index, input) in floats.take(MAGNIFIED_INPUTS) {
            for factor in MAGNITUDES {
                let Ok(large) = mapped(input, input.dtype(), |value| value * factor) else { continue };
                let mut case = Case { purpose: Purpose::Extreme, ..plain.clone() };
                case.inputs[index] = Some(large);
                if is_accepted(&case) {
                    cases.push(case);
                }
            }
        }
        cases
    }
}

/// A panic is no refusal: the case is kept, and shows it.
fn is_accepted(case: &Case) -> bool {
    !routes::alone(case).is_err_and(|error| is_refusal(&error))
}
