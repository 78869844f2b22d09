//! Runs one case by every route, and records where they disagree.

use super::compare::{Likeness, same};
use super::draft::{Case, Purpose};
use super::routes::{self, Rig};
use super::values::Values;
use super::{Fault, FaultKind, Verdict, accuracy, gradient, independence};
use crate::device::{Preparation, Request};
use crate::ir::OPWEAVE_DOMAIN;
use crate::ir::{Form, Op, PortKind, infer, infer_declared};
use crate::kernel::{Pool, Rng};
use crate::system::{Accumulate, Duplicate};
use crate::tensor::{Layout, PackedForm, Tensor, TensorInfo, scatter_strided};
use crate::{ErrorKind, Opt, Result, ensure, eval, op};

/// Old contents: NaN and -1, then large positive numbers, which a comparison does not pass over.
const FILLS: [u8; 2] = [0xFF, 0x47];

pub(super) fn run(case: &Case, pool: &Pool, verdict: &mut Verdict) {
    let mut log = Log { case, faults: &mut verdict.faults };
    let Some(alone) = log.attempt(FaultKind::Panic, || routes::alone(case)) else { return };
    if case.purpose == Purpose::Extreme {
        // These faults would show here once more, as a wrong number.
        if !log.faults.iter().any(|fault| matches!(fault.kind, FaultKind::OldContents | FaultKind::Shape)) {
            log.accuracy(&alone);
        }
        return;
    }
    let compare = |found: Vec<Tensor>, likeness| same(case, &found, &alone, likeness);
    let is_steady = log.attempt(FaultKind::OldContents, || {
        FILLS
            .into_iter()
            .try_for_each(|fill| compare(routes::evaluate(case, &Pool::serial(), fill)?, Likeness::Identical))
    });
    // A result that is arbitrary, or of the wrong shape, would fail every other check for the same reason.
    if is_steady.and_then(|()| log.attempt(FaultKind::Shape, || shapes(case, &alone))).is_none() {
        return;
    }
    // A false declaration would show with threads and with an epilogue too.
    if log.attempt(FaultKind::Independence, || independence::check(case, &alone)).is_none() {
        return;
    }
    log.attempt(FaultKind::Threads, || compare(routes::evaluate(case, pool, 0)?, Likeness::Rounded));
    log.attempt(FaultKind::Saved, || saved(case, pool, &alone));
    verdict.comparisons += usize::from(log.accuracy(&alone));

    let ahead = || infer(&case.op, &routes::facts_ahead(case), &case.wanted, 0);
    let Some(effects) = log.attempt(FaultKind::Planned, ahead).map(|inferred| inferred.effects) else {
        return;
    };
    if effects.reads_remote {
        return;
    }
    // A session numbers its random streams in its own way.
    let planned = log.attempt(FaultKind::Planned, || {
        let planned = Rig::plain(case)?.run(Opt::None)?;
        if effects.random || effects.unknown { Ok(()) } else { compare(planned.clone(), Likeness::Rounded) }
            .map(|()| planned)
    });
    let Some(planned) = planned else { return };
    log.attempt(FaultKind::Inplace, || inplace(case, &planned));
    log.attempt(FaultKind::Fused, || fused(case, &planned));
    log.attempt(FaultKind::Prepared, || prepared(case, &planned));
    log.attempt(FaultKind::Strided, || strided(case, &planned));
    log.attempt(FaultKind::MissingGradient, || gradient::check_hook(case));
    if let Some(found) = log.attempt(FaultKind::Gradient, || gradient::check(case, effects.random)) {
        verdict.gradients += found.confirmed;
        for name in found.without_gradient {
            if !verdict.without_gradient.contains(&name) {
                verdict.without_gradient.push(name);
            }
        }
    }
}

struct Log<'a> {
    case: &'a Case,
    faults: &'a mut Vec<Fault>,
}

impl Log<'_> {
    /// Compares the results with the formula's or else, if they have 16 bits, with those in `f32`. Returns whether
    /// the formula gave any.
    fn accuracy(&mut self, results: &[Tensor]) -> bool {
        let case = self.case;
        let by_formula = self.attempt(FaultKind::Formula, || accuracy::against_formula(case, results));
        if by_formula == Some(false) {
            self.attempt(FaultKind::Precision, || accuracy::against_f32(case, results));
        }
        by_formula == Some(true)
    }

    /// Runs a check, and records its failure unless a smaller case has shown the same.
    fn attempt<T>(&mut self, kind: FaultKind, check: impl FnOnce() -> Result<T>) -> Option<T> {
        if self.faults.iter().any(|fault| fault.kind == kind) {
            return None;
        }
        let fault = |error: crate::Error| {
            // The place would be a line of the self-test, which is no help.
            let detail = if kind == FaultKind::Gradient && error.kind() != ErrorKind::Invalid {
                error.to_string()
            } else {
                error.message().to_owned()
            };
            self.faults.push(Fault { kind, detail, sample: self.case.to_string() });
        };
        check().map_err(fault).ok()
    }
}

/// Both what the definition declares and what a composite's body infers must hold.
fn shapes(case: &Case, results: &[Tensor]) -> Result<()> {
    let facts = routes::facts_ahead(case);
    // A composite may refuse what it cannot read before the run, which the check in a session reports.
    for inferred in [infer_declared(&case.op, &facts, &case.wanted), infer(&case.op, &facts, &case.wanted, 0)]
        .into_iter()
        .flatten()
    {
        for (index, (output, result)) in inferred.outputs.iter().flatten().zip(results).enumerate() {
            let (name, found) =
                (case.op.definition().output(index).map_or("?", |port| port.name), result.info());
            if let Some(info) = output
                .info
                .as_ref()
                .filter(|info| (info.dtype(), info.shape()) != (found.dtype(), found.shape()))
            {
                crate::bail!("`{name}` is {found:?}, but was inferred as {info:?}");
            }
            if let Some(dtype) = output.dtype {
                ensure!(
                    dtype == found.dtype(),
                    "`{name}` is {found:?}, but was inferred to hold {}",
                    dtype.rust_name()
                );
            }
            if let Some(bound) =
                inferred.signature.as_ref().and_then(|signature| signature.bounds.get(index)?.as_ref())
            {
                let fits = bound.len() == found.rank()
                    && found.shape().iter().zip(bound).all(|(size, most)| size <= most);
                ensure!(fits, "`{name}` is {found:?}, which exceeds its bound {bound:?}");
            }
        }
    }
    Ok(())
}

/// Saving changes no other output, and what is saved is as steady as they are.
fn saved(case: &Case, pool: &Pool, wanted: &[Tensor]) -> Result<()> {
    let definition = case.op.definition();
    if definition.saved.is_empty() || case.wanted.len() != definition.outputs.len() {
        return Ok(());
    }
    let saving = Case { wanted: vec![true; definition.all_outputs().count()], ..case.clone() };
    let all = routes::alone(&saving)?;
    let mut shown = all.clone();
    shown.drain(case.wanted.len()..saving.wanted.len());
    same(case, &shown, wanted, Likeness::Rounded)?;
    for fill in FILLS {
        same(&saving, &routes::evaluate(&saving, pool, fill)?, &all, Likeness::Rounded)?;
    }
    Ok(())
}

fn is_on_device(tensor: &Tensor) -> bool {
    tensor.dtype().size().is_some()
}

fn inplace(case: &Case, wanted: &[Tensor]) -> Result<()> {
    let (op, pairs) = (case.op.with_inplace(true), case.op.definition().inplace);
    // An elementwise op cannot be written over an input that it broadcasts.
    let applies = infer(&op, &case.facts(), &case.wanted, 0).is_ok()
        && case.present().all(|(_, input)| is_on_device(input));
    if !applies || op.definition().form == Form::View {
        return Ok(());
    }
    let rig = Rig::new(case, &op, |rig, index, tensor| {
        let input = rig.feed(tensor)?;
        if pairs.iter().any(|pair| pair.input == index) {
            Duplicate.apply(&mut rig.graph, input)
        } else {
            Ok(input)
        }
    })?;
    same(case, &rig.run(Opt::Full)?, wanted, Likeness::Rounded)
}

/// Adds a different number to each element of the result, so that an epilogue which is skipped, repeated or
/// given the wrong position shows. A result that cannot be added to gets a neighbour in front instead.
fn fused(case: &Case, wanted: &[Tensor]) -> Result<()> {
    let definition = case.op.definition();
    let Some(result) = wanted.first().filter(|_| {
        definition.can_have_epilogue() || matches!(definition.form, Form::Elementwise | Form::Composite)
    }) else {
        return Ok(());
    };
    let can_add = |tensor: &Tensor| Accumulate.definition().types[0].allowed.contains(&tensor.dtype());
    if !can_add(result) {
        let rig = Rig::new(case, &case.op, |rig, _, tensor| {
            let input = rig.feed(tensor)?;
            if !can_add(tensor) {
                return Ok(input);
            }
            let nothing = rig.graph.constant(Tensor::from_f64s(tensor.info().with_shape([0; 0]), &[-0.0])?);
            Accumulate.apply(&mut rig.graph, input, nothing)
        })?;
        return same(case, &rig.run(Opt::Full)?, wanted, Likeness::Rounded);
    }
    let addend = Values::Indices.tensor(result.dtype(), result.shape(), &mut Rng::new(0, 0))?;
    let (mut rig, mut wanted) = (Rig::plain(case)?, wanted.to_vec());
    let input = rig.feed(&addend)?;
    rig.outputs[0] = Accumulate.apply(&mut rig.graph, rig.outputs[0], input)?;
    wanted[0] = eval(Accumulate, [result.clone(), addend])?;
    same(case, &rig.run(Opt::Full)?, &wanted, Likeness::Rounded)
}

/// Makes the prepared input a constant; for a composite, whose parts may prepare anything, all but the first.
fn prepared(case: &Case, wanted: &[Tensor]) -> Result<()> {
    let definition = case.op.definition();
    let is_constant =
        |index| definition.prepared_from == Some(index) || (definition.form == Form::Composite && index > 0);
    if !case.present().any(|(index, _)| is_constant(index)) {
        return Ok(());
    }
    let rig = Rig::new(case, &case.op, |rig, index, tensor| {
        if is_constant(index) { Ok(rig.graph.constant(tensor.clone())) } else { rig.feed(tensor) }
    })?;
    same(case, &rig.run(Opt::Full)?, wanted, Likeness::Rounded)?;
    if definition.restores { restored(case) } else { Ok(()) }
}

/// A weight that has given way to its state must come back from it, bit for bit.
fn restored(case: &Case) -> Result<()> {
    let port = case.op.definition().prepared_from;
    let Some((port, weight)) = case.present().find(|&(index, _)| Some(index) == port) else { return Ok(()) };
    let Some(signature) = infer_declared(&case.op, &case.facts(), &case.wanted)?.signature else {
        return Ok(());
    };
    let layout = Layout::contiguous(weight.shape());
    let preparation =
        Preparation::new(Request { op: case.op.clone(), signature, dtype: weight.dtype(), layout }, weight)?;
    if preparation.stands_in() {
        let mut restored = Tensor::zeros(weight.info().clone())?;
        preparation.restore(restored.bytes_mut()?)?;
        ensure!(restored == *weight, "its `restore` hook does not give back `{}`", case.input_name(port));
    }
    Ok(())
}

fn strided(case: &Case, wanted: &[Tensor]) -> Result<()> {
    let definition = case.op.definition();
    let is_seen = |index| match definition.form {
        Form::Kernel => definition.input_kind(index) == PortKind::Strided,
        _ => definition.input_kind(index) == PortKind::In,
    };
    let is_scattered = |index, tensor: &Tensor| is_seen(index) && is_on_device(tensor) && tensor.len() > 1;
    if !case.present().any(|(index, tensor)| is_scattered(index, tensor)) {
        return Ok(());
    }
    for transposed in [true, false] {
        let rig = Rig::new(case, &case.op, |rig, index, tensor| {
            if !is_scattered(index, tensor) {
                return rig.feed(tensor);
            }
            let (view, size) = (
                Scattered { shape: tensor.shape().to_vec(), transposed },
                tensor.dtype().size().unwrap_or(0),
            );
            let mut storage = Tensor::zeros(TensorInfo::new(tensor.dtype(), [2 * tensor.len()]))?;
            let layout = scattered(&Layout::contiguous(storage.shape()), &view.shape, transposed)?;
            scatter_strided(storage.bytes_mut()?, &layout, tensor.bytes(), size);
            let storage = rig.feed(&storage)?;
            view.apply(&mut rig.graph, storage)
        })?;
        same(case, &rig.run(Opt::Full)?, wanted, Likeness::Rounded)?;
    }
    Ok(())
}

/// Half of a vector, as a tensor that is transposed, or else runs backwards and has gaps.
#[op(domain = OPWEAVE_DOMAIN, private, view, samples = scattered_samples)]
fn scattered(storage: &Layout, #[attr] shape: &[usize], #[attr] transposed: bool) -> Result<Layout> {
    let half = storage.len() / 2;
    if !transposed {
        return storage.slice(0, storage.len().saturating_sub(1), half, -2)?.reshape(shape);
    }
    let reversed: Vec<_> = shape.iter().rev().copied().collect();
    storage.slice(0, half, half, 1)?.reshape(&reversed)?.permute(&(0..shape.len()).rev().collect::<Vec<_>>())
}

fn scattered_samples() -> Result<Vec<crate::ir::Sample>> {
    Ok([true, false]
        .map(|transposed| crate::ir::Sample::new(Scattered { shape: vec![2, 3], transposed }).random([12]))
        .into())
}
