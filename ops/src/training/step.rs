//! Adds the backward pass and the updates to a forward graph.
//!
//! An update waits only for its own gradient and its weight's readers, unless clipping or loss scaling makes it
//! depend on all the gradients. The scheduler then runs it as soon as that frees memory.

use std::collections::BTreeMap;

use opweave::ir::{ExecutionContext, Operator, Role, StreamMode, Update, ValueRef};
use opweave::prelude::*;
use opweave::replica::{CollectiveOperator, CommGroup, VariableSettings};
use opweave::system::{AssignInplace, ReplicatedAllReduce, ReplicatedAllReduceInplace};
use opweave::transform::Autodiff;
use opweave::{Context, Ir, error};

use super::control::{
    AdaptLossScaleInplace, AddMicroBatchInplace, CountUpdateInplace, GradientFactor, PartialSquares,
};
use super::optimizer::Rule;
use super::replicas::Weight;
use super::{AdamUpdateInplace, Hyper, MomentumUpdateInplace, SgdUpdateInplace, Training, weights};
use crate::compose::math::{binary, cast, cast_like, sum, widen};
use crate::compose::shape::reshape;
use crate::{Add, Div};

/// The variable that counts updates.
pub(super) const STEP: &str = "Step___";
/// The variable in which the session says which micro-batch a run is; in a pipeline, an input.
pub(super) const COUNTER: &str = "Counter___";

struct Step<'a> {
    g: &'a mut Graph,
    training: &'a Training,
    replicas: usize,
    hypers: BTreeMap<(Hyper, Option<String>), Value>,
}

/// Returns the loss over all the replicas.
pub(super) fn build(ir: &mut Ir, loss: Value, training: &Training) -> Result<Value> {
    let replicas = training.session.replica_count();
    let trained = weights::settle(ir.graph_mut(), loss, training.choice.as_ref())?;
    let weights =
        trained.iter().map(|&value| Weight::new(ir, value, replicas)).collect::<Result<Vec<_>>>()?;
    let values = ir.graph().values().map(ValueRef::handle);
    let anchored: Vec<_> = values.filter(|&value| ir.is_anchored(value)).collect();
    let mut step = Step { g: ir.graph_mut(), training, replicas, hypers: BTreeMap::new() };
    step.add_hypers(&trained)?;
    let Step { g, hypers, .. } = step;
    g.with_settings(
        |settings| settings.after_loss = true,
        |g| Step { g, training, replicas, hypers }.add(loss, &weights, &anchored),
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
        self.own(variable, role).map(|()| variable)
    }

    /// Marks a variable as the optimizer's own, and not one to train.
    fn own(&mut self, variable: Value, role: Role) -> Result<()> {
        let settings = self.g.value_settings_mut(variable)?;
        (settings.roles, settings.update) = (vec![role], Update::None);
        Ok(())
    }

    /// A variable that lies over the replicas as a weight does, and has the type of its gradient.
    fn zeros(&mut self, prefix: &str, weight: &Weight, gradient: Value, role: Role) -> Result<Value> {
        let info = TensorInfo::new(self.g.dtype(gradient)?, weight.shape.clone());
        let variable = self.variable(&format!("{prefix}{}", weight.name), Tensor::zeros(info)?, role)?;
        weight.spread(self.g, variable).map(|()| variable)
    }

    /// Applies an inplace op to `written` and `read`, after every other use of the former.
    fn write(&mut self, op: impl Into<Operator>, written: &[Value], read: &[Value]) -> Result<Value> {
        let inputs: Vec<_> = written.iter().chain(read).copied().map(Some).collect();
        let node = self.g.add_node(op, &inputs, &vec![true; written.len()])?;
        self.g.run_after_readers(node)?;
        self.g.node(node)?.outputs()[0].ok_or_else(|| error!(Internal: "an update has no output"))
    }

    fn add(&mut self, loss: Value, weights: &[Weight], anchored: &[Value]) -> Result<Value> {
        let mut gradients = self.gradients(loss, weights, anchored)?;
        self.copy_updates()?;
        for (gradient, weight) in gradients.iter_mut().zip(weights) {
            weight.shards.map_or(Ok(()), |over| self.g.shard_variable(weight.value, over))?;
            *gradient = weight.scatter(self.g, *gradient)?;
        }
        let micro_batches = self.training.micro_batches()?;
        let counter = (micro_batches > 1).then(|| self.counter()).transpose()?;
        for (gradient, weight) in gradients.iter_mut().zip(weights).filter(|_| counter.is_some()) {
            let total = self.zeros("Accum___", weight, *gradient, Role::Accumulator)?;
            // Micro-batch 0 starts the sum afresh, so a step that stops need not put it back.
            self.g.value_settings_mut(total)?.roles.push(Role::Scratch);
            *gradient =
                self.write(AddMicroBatchInplace, &[total], &[&[*gradient], counter.as_slice()].concat())?;
        }
        let loss = self.overall(loss)?;
        // The rest runs once in a step, after the last micro-batch.
        let is_outer = counter.is_some() || self.training.devices.is_some();
        let context = if is_outer { ExecutionContext::AccumulateOuter } else { ExecutionContext::Normal };
        let (training, replicas, hypers) = (self.training, self.replicas, std::mem::take(&mut self.hypers));
        self.g.with_settings(
            |settings| settings.context = context,
            |g| Step { g, training, replicas, hypers }.apply(weights, gradients, counter.is_some()),
        )?;
        Ok(loss)
    }

    fn counter(&mut self) -> Result<Value> {
        if self.training.devices.is_none() {
            let counter = self.variable(COUNTER, Tensor::scalar(0_u32), Role::Accumulator)?;
            self.g.value_settings_mut(counter)?.roles.extend([Role::MicroBatch, Role::Scratch]);
            return Ok(counter);
        }
        let counter = self.g.input::<u32>(COUNTER, [0; 0])?.erase();
        self.g.value_settings_mut(counter)?.stream_mode = StreamMode::Broadcast;
        Ok(counter)
    }

    fn overall(&mut self, loss: Value) -> Result<Value> {
        if self.replicas == 1 {
            return Ok(loss);
        }
        let op = if self.training.sums { CollectiveOperator::Add } else { CollectiveOperator::Mean };
        let loss = widen(self.g, loss)?;
        ReplicatedAllReduce { op, group: CommGroup::All }.apply(self.g, loss)
    }

    /// Sums the gradients over the replicas, and updates the weights.
    fn apply(&mut self, weights: &[Weight], mut gradients: Vec<Value>, are_accumulators: bool) -> Result<()> {
        let op = CollectiveOperator::Add;
        for (gradient, weight) in gradients.iter_mut().zip(weights).rev() {
            *gradient = match weight.twins()?.into() {
                CommGroup::None => *gradient,
                group if are_accumulators => {
                    self.write(ReplicatedAllReduceInplace { op, group }, &[*gradient], &[])?
                }
                group => ReplicatedAllReduce { op, group }.apply(self.g, *gradient)?,
            };
        }
        let factor = self.factor(weights, &gradients)?;
        let step = self.variable(STEP, Tensor::scalar(0_u32), Role::OptimizerState)?;
        let step = self.write(CountUpdateInplace, &[step], &[factor])?;
        // Last weight first, which is the order in which their gradients are ready.
        for (weight, &gradient) in weights.iter().zip(&gradients).rev() {
            self.update(weight, gradient, factor, step)?;
        }
        if let Some(scale) = self.shared(Hyper::LossScale).filter(|_| self.training.adapts_loss_scale) {
            let streak = self.variable("lossScaleStreak___", Tensor::scalar(0_u32), Role::OptimizerState)?;
            self.write(AdaptLossScaleInplace, &[scale, streak], &[factor])?;
        }
        Ok(())
    }

    /// The gradients, times the loss scale, in 32 bits or more.
    fn gradients(&mut self, loss: Value, weights: &[Weight], anchored: &[Value]) -> Result<Vec<Value>> {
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
        let weights: Vec<_> = weights.iter().map(|weight| weight.value).collect();
        let gradients = Autodiff::new().gradients(self.g, &[(loss, seed)], &weights)?;
        // The session could not do this once the weights are sharded or the step is pipelined.
        if self.training.session.applies_patterns() {
            self.g.optimize_gradients(anchored)?;
        }
        gradients.into_iter().map(|gradient| widen(self.g, gradient)).collect()
    }

    /// What the updates multiply the gradients by.
    fn factor(&mut self, weights: &[Weight], gradients: &[Value]) -> Result<Value> {
        let (scale, max_norm) = (self.shared(Hyper::LossScale), self.shared(Hyper::MaxNorm));
        let parts =
            if self.training.sums { 1 } else { self.training.micro_batches()? as usize * self.replicas };
        let g = &mut *self.g;
        let [mut share, mut squares, unlimited] =
            [1.0 / parts as f32, 0.0, f32::INFINITY].map(|number| g.scalar(number).erase());
        if let Some(scale) = scale {
            share = binary(g, Div, share, scale)?;
        }
        if scale.or(max_norm).is_some() {
            // A replica that has only part of a gradient needs the squares of the rest, which each of its twins has.
            let mut partial = None;
            for (&gradient, weight) in gradients.iter().zip(weights).rev() {
                let (parts, twins) =
                    (PartialSquares.apply(g, gradient)?.erase(), weight.twins()?.group_size());
                if twins == self.replicas {
                    squares = binary(g, Add, parts, squares)?;
                } else {
                    let twins = g.scalar(twins as f32).erase();
                    let own = binary(g, Div, parts, twins)?;
                    partial = Some(partial.map_or(Ok(own), |others| binary(g, Add, own, others))?);
                }
            }
            if let Some(partial) = partial {
                let total = ReplicatedAllReduce::default().apply(g, partial)?;
                squares = binary(g, Add, total, squares)?;
            }
            squares = sum(g, squares, &[0], false)?;
        }
        let inputs = [share, squares, max_norm.unwrap_or(unlimited)];
        Ok(g.apply(GradientFactor, &inputs.map(Some), 1)?[0])
    }

    fn update(&mut self, trained: &Weight, gradient: Value, factor: Value, step: Value) -> Result<()> {
        let (weight, name, rule) = (trained.value, &trained.name, self.training.optimizer.rule);
        // Small steps would be rounded away in a narrow weight, so they are made on a wide copy.
        let is_narrow = self.g.dtype(weight)? != self.g.dtype(gradient)?;
        let mut written = vec![if is_narrow { self.master(trained)? } else { weight }];
        for prefix in rule.states() {
            written.push(self.zeros(prefix, trained, gradient, Role::OptimizerState)?);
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

    fn master(&mut self, weight: &Weight) -> Result<Value> {
        let narrow = self
            .g
            .value(weight.value)?
            .try_tensor()?
            .ok_or_else(|| error!(Internal: "a variable has no data"))?;
        let wide: Vec<_> = narrow.to_f64s()?.into_iter().map(|element| element as f32).collect();
        let (wide, mut settings) = (Tensor::new(narrow.shape(), wide)?, VariableSettings::default());
        if *wide.shape() != *weight.shape {
            settings.group = weight.group.into();
        }
        let master =
            self.g.variable_with(&format!("Master___{}", weight.name), wide, settings, self.replicas)?;
        self.own(master, Role::OptimizerState)?;
        self.g.value_settings_mut(weight.value)?.master = Some(master);
        weight.spread(self.g, master).map(|()| master)
    }

    fn copy_updates(&mut self) -> Result<()> {
        let weights = self.g.values().filter(|value| value.is_weight());
        let copied = weights.filter_map(|value| match value.settings().update {
            Update::Copy(source) => Some((value.handle(), source)),
            _ => None,
        });
        let mut copied: Vec<_> = copied.collect();
        // A source that is itself a variable is read before any is overwritten.
        for (target, source) in &mut copied {
            // Each replica's statistics are those of its own batch.
            let group = self.g.value(*target)?.settings().variable.group;
            if group.grouping(self.replicas)?.group_size() > 1 && self.g.dtype(*source)?.is_float() {
                *source =
                    ReplicatedAllReduce { op: CollectiveOperator::Mean, group }.apply(self.g, *source)?;
            }
            if self.g.value(*source)?.producer().is_none() {
                *source = opweave::system::Duplicate.apply(self.g, *source)?;
            }
        }
        copied
            .into_iter()
            .try_for_each(|(target, source)| self.write(AssignInplace, &[target], &[source]).map(drop))
    }
}
