//! Adds the backward pass and the updates to a forward graph.
//!
//! An update waits only for its own gradient and its weight's readers, unless clipping or loss scaling makes it
//! depend on all the gradients. The scheduler then runs it as soon as that frees memory.

use std::collections::BTreeMap;

use opweave::ir::{Operator, Role, Update};
use opweave::prelude::*;
use opweave::system::AssignInplace;
use opweave::transform::Autodiff;
use opweave::{Context, error};

use super::control::{
    AdaptLossScaleInplace, AddMicroBatchInplace, CountUpdateInplace, GradientFactor, PartialSquares,
};
use super::optimizer::Rule;
use super::{AdamUpdateInplace, Hyper, MomentumUpdateInplace, SgdUpdateInplace, Training, weights};
use crate::compose::math::{binary, cast, cast_like, sum, widen};
use crate::compose::shape::reshape;
use crate::{Add, Div, Equal};

/// The variable that counts updates.
pub(super) const STEP: &str = "Step___";
/// The variable in which the host says which micro-batch a run is.
pub(super) const COUNTER: &str = "Counter___";

struct Step<'a> {
    g: &'a mut Graph,
    training: &'a Training,
    hypers: BTreeMap<(Hyper, Option<String>), Value>,
}

pub(super) fn build(g: &mut Graph, loss: Value, training: &Training) -> Result<()> {
    let weights = weights::settle(g, loss, training.choice.as_ref())?;
    let mut step = Step { g, training, hypers: BTreeMap::new() };
    step.add_hypers(&weights)?;
    let hypers = step.hypers;
    g.with_settings(
        |settings| settings.after_loss = true,
        |g| Step { g, training, hypers }.add(loss, &weights),
    )
}

impl Step<'_> {
    fn add_hypers(&mut self, weights: &[Value]) -> Result<()> {
        let Training { optimizer, max_norm, loss_scale, .. } = self.training;
        for (hyper, weight) in optimizer.values.keys() {
            ensure!(optimizer.rule.hypers().contains(hyper), "this optimizer has no {hyper:?}");
            if let Some(name) = weight {
                let is_trained = weights.contains(&self.g.resolve(name)?);
                ensure!(
                    is_trained,
                    "`{}` has a {hyper:?} of its own, but is not trained",
                    name.escape_debug()
                );
            }
        }
        let shared = [(Hyper::MaxNorm, *max_norm), (Hyper::LossScale, *loss_scale)];
        let shared = shared.into_iter().filter_map(|(hyper, value)| Some(((hyper, None), value?)));
        for ((hyper, weight), value) in optimizer.values.clone().into_iter().chain(shared) {
            hyper.check(value)?;
            let variable =
                self.variable(&hyper.variable(weight.as_deref()), Tensor::scalar(value), Role::Optimizer)?;
            self.hypers.insert((hyper, weight), variable);
        }
        Ok(())
    }

    fn shared(&self, hyper: Hyper) -> Option<Value> {
        self.hypers.get(&(hyper, None)).copied()
    }

    fn variable(&mut self, name: &str, initial: Tensor, role: Role) -> Result<Value> {
        let variable = self.g.variable(name, initial)?;
        let settings = self.g.value_settings_mut(variable)?;
        (settings.roles, settings.update) = (vec![role], Update::None);
        Ok(variable)
    }

    fn zeros(&mut self, name: &str, like: Value, role: Role) -> Result<Value> {
        self.variable(name, Tensor::zeros(self.g.info(like)?.clone())?, role)
    }

    fn name(&self, weight: Value) -> Result<String> {
        Ok(self.g.value(weight)?.name().unwrap_or_default().to_owned())
    }

    /// Applies an inplace op to `written` and `read`, after every other use of the former.
    fn write(&mut self, op: impl Into<Operator>, written: &[Value], read: &[Value]) -> Result<Value> {
        let inputs: Vec<_> = written.iter().chain(read).copied().map(Some).collect();
        let node = self.g.add_node(op, &inputs, &vec![true; written.len()])?;
        self.g.run_after_readers(node)?;
        self.g.node(node)?.outputs()[0].ok_or_else(|| error!(Internal: "an update has no output"))
    }

    fn add(&mut self, loss: Value, weights: &[Value]) -> Result<()> {
        let mut gradients = self.gradients(loss, weights)?;
        let micro_batches = self.training.micro_batches()?;
        let mut is_due = self.g.scalar(true).erase();
        if micro_batches > 1 {
            let counter = self.variable(COUNTER, Tensor::scalar(0_u32), Role::Accumulator)?;
            for (gradient, &weight) in gradients.iter_mut().zip(weights) {
                let total =
                    self.zeros(&format!("Accum___{}", self.name(weight)?), *gradient, Role::Accumulator)?;
                *gradient = self.write(AddMicroBatchInplace, &[total], &[*gradient, counter])?;
            }
            let last = self.g.scalar(micro_batches - 1).erase();
            is_due = binary(self.g, Equal, counter, last)?;
        }
        self.copy_updates()?;
        let factor = self.factor(&gradients, is_due)?;
        let step = self.variable(STEP, Tensor::scalar(0_u32), Role::OptimizerState)?;
        let step = self.write(CountUpdateInplace, &[step], &[factor])?;
        // Last weight first, which is the order in which their gradients are ready.
        for (&weight, &gradient) in weights.iter().zip(&gradients).rev() {
            self.update(weight, gradient, factor, step)?;
        }
        if let Some(scale) = self.shared(Hyper::LossScale).filter(|_| self.training.adapts_loss_scale) {
            let streak = self.variable("lossScaleStreak___", Tensor::scalar(0_u32), Role::OptimizerState)?;
            self.write(AdaptLossScaleInplace, &[scale, streak], &[factor, is_due])?;
        }
        Ok(())
    }

    /// The gradients, times the loss scale, in 32 bits or more.
    fn gradients(&mut self, loss: Value, weights: &[Value]) -> Result<Vec<Value>> {
        let mut seed = self.shared(Hyper::LossScale);
        self.g.infer_shapes()?;
        let help = "fix the shape of each input with `Graph::fix_shape`";
        let info = self.g.info(loss).map_err(|error| error.with_help(help))?.clone();
        if info.len() != 1 {
            let error = error!(Shape: "the loss must have one element, but is {info:?}");
            return Err(error.with_help("take its mean, with `ReduceMean`"));
        }
        if let Some(seed) = &mut seed {
            *seed = cast(self.g, *seed, info.dtype())?;
            *seed = reshape(self.g, *seed, info.shape())?;
        }
        let gradients = Autodiff::new().gradients(self.g, &[(loss, seed)], weights)?;
        gradients.into_iter().map(|gradient| widen(self.g, gradient)).collect()
    }

    /// What the updates multiply the gradients by.
    fn factor(&mut self, gradients: &[Value], is_due: Value) -> Result<Value> {
        let (scale, max_norm) = (self.shared(Hyper::LossScale), self.shared(Hyper::MaxNorm));
        let parts = if self.training.sums { 1 } else { self.training.micro_batches()? };
        let g = &mut *self.g;
        let [mut share, mut squares, unlimited] =
            [1.0 / parts as f32, 0.0, f32::INFINITY].map(|number| g.scalar(number).erase());
        if let Some(scale) = scale {
            share = binary(g, Div, share, scale)?;
        }
        if scale.or(max_norm).is_some() {
            for &gradient in gradients.iter().rev() {
                let parts = PartialSquares.apply(g, gradient)?.erase();
                squares = binary(g, Add, parts, squares)?;
            }
            squares = sum(g, squares, &[0], false)?;
        }
        let inputs = [share, squares, max_norm.unwrap_or(unlimited), is_due];
        Ok(g.apply(GradientFactor, &inputs.map(Some), 1)?[0])
    }

    fn update(&mut self, weight: Value, gradient: Value, factor: Value, step: Value) -> Result<()> {
        let (name, rule) = (self.name(weight)?, self.training.optimizer.rule);
        // Small steps would be rounded away in a narrow weight, so they are made on a wide copy.
        let is_narrow = self.g.dtype(weight)? != self.g.dtype(gradient)?;
        let mut written = vec![if is_narrow { self.master(weight, &name)? } else { weight }];
        for prefix in rule.states() {
            written.push(self.zeros(&format!("{prefix}{name}"), gradient, Role::OptimizerState)?);
        }
        let hyper =
            |&hyper: &Hyper| self.hypers.get(&(hyper, Some(name.clone()))).copied().or(self.shared(hyper));
        let mut read: Vec<_> =
            [gradient, factor].into_iter().chain(rule.hypers().iter().filter_map(hyper)).collect();
        let op: Operator = match rule {
            Rule::Sgd => SgdUpdateInplace.into(),
            Rule::Momentum => MomentumUpdateInplace.into(),
            Rule::Adam { decoupled } => {
                read.push(step);
                AdamUpdateInplace { decoupled }.into()
            }
        };
        let updated =
            self.write(op, &written, &read).at(|| format!("the update of `{}`", name.escape_debug()))?;
        if is_narrow {
            let narrowed = cast_like(self.g, updated, weight)?;
            self.write(AssignInplace, &[weight], &[narrowed])?;
        }
        Ok(())
    }

    fn master(&mut self, weight: Value, name: &str) -> Result<Value> {
        let narrow =
            self.g.value(weight)?.tensor().ok_or_else(|| error!(Internal: "a variable has no data"))?;
        let wide: Vec<_> = narrow.to_f64s()?.into_iter().map(|element| element as f32).collect();
        self.variable(&format!("Master___{name}"), Tensor::new(narrow.shape(), wide)?, Role::OptimizerState)
    }

    fn copy_updates(&mut self) -> Result<()> {
        let weights = self.g.values().filter(|value| value.is_weight());
        let copied = weights.filter_map(|value| match value.settings().update {
            Update::Copy(source) => Some((value.handle(), source)),
            _ => None,
        });
        let mut copied: Vec<_> = copied.collect();
        // A source that is itself a variable is read before any is overwritten.
        for (_, source) in &mut copied {
            if self.g.value(*source)?.producer().is_none() {
                *source = opweave::system::Duplicate.apply(self.g, *source)?;
            }
        }
        copied
            .into_iter()
            .try_for_each(|(target, source)| self.write(AssignInplace, &[target], &[source]).map(drop))
    }
}
