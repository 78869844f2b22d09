//! Chooses the calls that an op is tested on.

use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::guess;
use super::pattern::{Case, Pattern, Values};
use super::routes::{self, is_refusal};
use crate::error::guard;
use crate::ir::{Form, OpDefinition, infer};
use crate::tensor::DataType;
use crate::{Error, Result, error};

/// How many calls are guessed at most, and how many valid ones are enough.
const ATTEMPTS: usize = 600;
const ENOUGH: usize = 24;
/// Types multiply the work, so only this many guessed calls are tried in all of them.
const IN_EVERY_TYPE: usize = 2;
/// The elements at which elementwise ops cross several blocks, and at which kernels share out their work.
const SEVERAL_BLOCKS: usize = 2500;
const SEVERAL_THREADS: usize = 40_000;
/// An op whose cost grows faster than its tensors stops growing when one call takes this long.
const SLOW: Duration = Duration::from_millis(250);

/// The calls that an op accepts, smallest first; an error with one of its refusals if there are none.
pub(super) fn of(definition: &'static OpDefinition) -> Result<Vec<Case>> {
    let mut chooser = Chooser::default();
    match definition.samples {
        Some(samples) => guard(samples)
            .map_err(|error| error.at("its samples"))?
            .into_iter()
            .for_each(|sample| chooser.add(sample.into(), true)),
        None => chooser.guess(definition),
    }
    let Chooser { mut cases, accepted, refusal } = chooser;
    if cases.is_empty() {
        return Err(refusal.unwrap_or_else(|| error!("it has no samples")));
    }
    let target = match definition.form {
        Form::Elementwise => Some(SEVERAL_BLOCKS),
        Form::Kernel => Some(SEVERAL_THREADS),
        _ => None,
    };
    let richest = accepted.iter().rev().max_by_key(|accepted| {
        accepted.pattern.random_shapes().map(|shape| shape.iter().product::<usize>()).sum::<usize>()
    });
    if let Some((target, accepted)) = target.zip(richest) {
        let axes = accepted
            .pattern
            .random_shapes()
            .next()
            .map(|shape| [shape.first().copied(), shape.last().copied()]);
        let sizes: indexmap::IndexSet<_> = axes.into_iter().flatten().flatten().collect();
        cases.extend(sizes.into_iter().filter_map(|size| accepted.enlarged(size, target)));
    }
    cases.sort_by_key(Case::size);
    Ok(cases)
}

/// Each sample in its usual type or, without samples, the first few guesses that the op accepts.
pub(super) fn few(definition: &'static OpDefinition) -> Result<Vec<Case>> {
    const GUESSES: usize = 3;
    let mut chooser = Chooser::default();
    if let Some(samples) = definition.samples {
        for sample in guard(samples)? {
            chooser.add(sample.into(), false);
        }
    } else {
        for pattern in (0..ATTEMPTS).filter_map(|attempt| guess::pattern(definition, attempt).ok()) {
            chooser.add(pattern, false);
            if chooser.cases.len() == GUESSES {
                break;
            }
        }
    }
    Ok(chooser.cases)
}

#[derive(Default)]
struct Chooser {
    cases: Vec<Case>,
    accepted: Vec<Accepted>,
    refusal: Option<Error>,
}

/// A pattern, with the first typing and values in which it was accepted.
struct Accepted {
    pattern: Pattern,
    typing: Vec<DataType>,
    values: Values,
}

impl Chooser {
    fn guess(&mut self, definition: &'static OpDefinition) {
        let (mut seen, mut in_every_type) = (FxHashSet::default(), 0);
        for attempt in 0..ATTEMPTS {
            match guess::pattern(definition, attempt) {
                Ok(pattern) if seen.insert(format!("{pattern:?}")) => {
                    let is_rich = pattern
                        .random_shapes()
                        .next()
                        .is_none_or(|shape| shape.iter().product::<usize>() > 1);
                    let (thorough, before) = (is_rich && in_every_type < IN_EVERY_TYPE, self.accepted.len());
                    self.add(pattern, thorough);
                    in_every_type += usize::from(thorough && self.accepted.len() > before);
                }
                Ok(_) => {}
                Err(error) => _ = self.refusal.get_or_insert(error),
            }
            if self.accepted.len() == ENOUGH {
                break;
            }
        }
    }

    /// Keeps the cases of a pattern that the op accepts: in every type if `thorough`, else in the usual one.
    fn add(&mut self, pattern: Pattern, thorough: bool) {
        let mut first = None;
        for typing in pattern.typings().into_iter().take(if thorough { usize::MAX } else { 1 }) {
            // Functions have different domains, so the first typing gets every range of values.
            let ranges = if thorough && first.is_none() && pattern.random_shapes().next().is_some() {
                Values::ALL.len()
            } else {
                1
            };
            let accepted = Values::ALL
                .into_iter()
                .filter_map(|values| Some((values, self.attempt(&pattern, &typing, values)?)));
            for (values, case) in accepted.take(ranges).collect::<Vec<_>>() {
                first.get_or_insert((typing.clone(), values));
                self.cases.push(case);
            }
        }
        self.accepted.extend(first.map(|(typing, values)| Accepted { pattern, typing, values }));
    }

    fn attempt(&mut self, pattern: &Pattern, typing: &[DataType], values: Values) -> Option<Case> {
        let accept = |case: Case| match routes::alone(&case) {
            Err(error) if is_refusal(&error) => {
                Err(error.at(format_args!("it refuses every sample, such as {case}\nwith")))
            }
            _ => Ok(case),
        };
        // Only the first refusal is kept, so the others are not worth describing.
        if self.refusal.is_some() {
            return pattern
                .case(typing, values)
                .ok()
                .filter(|case| !routes::alone(case).is_err_and(|error| is_refusal(&error)));
        }
        pattern.case(typing, values).and_then(accept).map_err(|error| self.refusal = Some(error)).ok()
    }
}

impl Accepted {
    /// Grows the axes of one size, until a tensor has about `target` elements or the op refuses.
    fn enlarged(&self, size: usize, target: usize) -> Option<Case> {
        let (mut best, mut grown) = (None, size);
        while (1..target).contains(&grown) {
            // An odd multiple keeps what divided the size, and leaves a remainder in every vector loop.
            grown *= 3;
            let Ok(case) = self.pattern.resized(size, grown).case(&self.typing, self.values) else { break };
            let Ok(inferred) = infer(&case.op, &case.facts(), &case.wanted, 0) else { break };
            let outputs = inferred.outputs.iter().flatten().filter_map(|output| output.info.as_ref());
            let largest =
                outputs.chain(case.present().map(|(_, input)| input.info())).map(|info| info.len()).max()?;
            let start = Instant::now();
            if largest > 4 * target || routes::alone(&case).is_err_and(|error| is_refusal(&error)) {
                break;
            }
            best = Some(Case { is_large: true, ..case });
            if largest >= target || start.elapsed() > SLOW {
                break;
            }
        }
        best
    }
}
