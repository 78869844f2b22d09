//! Chooses the calls that an op is tested on.

use rustc_hash::FxHashSet;

use super::draft::{Case, Draft, Purpose};
use super::guess;
use super::routes::{self, is_refusal};
use super::stress::{self, Accepted};
use super::values::Values;
use crate::error::guard;
use crate::ir::{OpDefinition, Registry, Sample};
use crate::tensor::DataType;
use crate::{Context, Error, Result, error};

/// How many calls are guessed at most, and how many valid ones are enough.
const ATTEMPTS: usize = 600;
const ENOUGH: usize = 24;
/// Types multiply the work, so only this many guessed calls are tried in all of them.
const IN_EVERY_TYPE: usize = 2;

/// The calls that an op accepts, smallest first; an error with one of its refusals if there are none.
pub(super) fn of(definition: &'static OpDefinition) -> Result<Vec<Case>> {
    let mut chooser = Chooser::default();
    match samples(definition).at(|| "its samples")? {
        Some(samples) => {
            for sample in samples {
                chooser.add(sample.into(), true);
            }
        }
        None => chooser.guess(definition),
    }
    let Chooser { mut cases, accepted, refusal } = chooser;
    if cases.is_empty() {
        return Err(refusal.unwrap_or_else(|| error!("it has no samples")));
    }
    cases.extend(stress::cases(definition, &accepted));
    cases.sort_by_key(|case| (case.purpose == Purpose::Extreme, case.size()));
    Ok(cases)
}

/// The author's samples. A formula that has none takes those of its kernel.
pub(super) fn samples(definition: &'static OpDefinition) -> Result<Option<Vec<Sample>>> {
    if let Some(samples) = definition.samples {
        return guard(samples).map(Some);
    }
    let definitions = Registry::global()?.entries().map(|entry| entry.definition);
    let names_it =
        |kernel: &&OpDefinition| kernel.same_as.is_some_and(|formula| std::ptr::eq(formula, definition));
    let Some(samples) = definitions.filter(names_it).find_map(|kernel| kernel.samples) else {
        return Ok(None);
    };
    let mut samples = guard(samples)?;
    for sample in &mut samples {
        sample.op = sample.op.formula()?.unwrap_or(sample.op.clone());
    }
    Ok(Some(samples))
}

/// Each sample in its usual type or, without samples, the first few guesses that the op accepts.
pub(super) fn few(definition: &'static OpDefinition) -> Result<Vec<Case>> {
    const GUESSES: usize = 3;
    let mut chooser = Chooser::default();
    if let Some(samples) = samples(definition)? {
        for sample in samples {
            chooser.add(sample.into(), false);
        }
    } else {
        for draft in (0..ATTEMPTS).filter_map(|attempt| guess::draft(definition, attempt).ok()) {
            chooser.add(draft, false);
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

impl Chooser {
    fn guess(&mut self, definition: &'static OpDefinition) {
        let (mut seen, mut in_every_type) = (FxHashSet::default(), 0);
        for attempt in 0..ATTEMPTS {
            match guess::draft(definition, attempt) {
                Ok(draft) if seen.insert(format!("{draft:?}")) => {
                    let is_rich =
                        draft.random_shapes().next().is_none_or(|shape| shape.iter().product::<usize>() > 1);
                    let (thorough, before) = (is_rich && in_every_type < IN_EVERY_TYPE, self.accepted.len());
                    self.add(draft, thorough);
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

    /// Keeps the cases of a draft that the op accepts: in every type if `thorough`, else in the usual one.
    fn add(&mut self, draft: Draft, thorough: bool) {
        let mut first = None;
        for typing in draft.typings().into_iter().take(if thorough { usize::MAX } else { 1 }) {
            // Functions have different domains, so the first typing gets every range of values.
            let ranges = if thorough && first.is_none() && draft.random_shapes().next().is_some() {
                Values::ALL.len()
            } else {
                1
            };
            let accepted = Values::ALL
                .into_iter()
                .filter_map(|values| Some((values, self.attempt(&draft, &typing, values)?)));
            for (values, case) in accepted.take(ranges).collect::<Vec<_>>() {
                first.get_or_insert((typing.clone(), values));
                self.cases.push(case);
            }
        }
        self.accepted.extend(first.map(|(typing, values)| Accepted { draft, typing, values }));
    }

    fn attempt(&mut self, draft: &Draft, typing: &[DataType], values: Values) -> Option<Case> {
        let accept = |case: Case| match routes::alone(&case) {
            Err(error) if is_refusal(&error) => {
                Err(error.at(format_args!("it refuses every sample, such as {case}\nwith")))
            }
            _ => Ok(case),
        };
        // Only the first refusal is kept, so the others are not worth describing.
        if self.refusal.is_some() {
            return draft
                .case(typing, values)
                .ok()
                .filter(|case| !routes::alone(case).is_err_and(|error| is_refusal(&error)));
        }
        draft.case(typing, values).and_then(accept).map_err(|error| self.refusal = Some(error)).ok()
    }
}
