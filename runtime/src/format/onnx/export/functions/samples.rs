//! Builds a composite's body at many sizes of its inputs' open axes.
//!
//! The model's trials give every open axis one size, so they cannot tell a batch from a length. Here each set of the
//! open axes is changed in turn, in several ways. The op refuses most sets, and the rest are the samples.

use std::collections::BTreeSet;

use crate::ir::{Arity, Facts, Graph, Operator, ValueId, composite, have_same_nodes, infer_declared};
use crate::tensor::{Shape, Tensor, TensorInfo};
use crate::watch::Watch;
use crate::{Result, ensure, error};

/// Every set of the open axes is tried, so there can be only a few.
const MAX_OPEN_AXES: usize = 12;

/// Ways to change a size. Some keep ratios and some differences, as an op may need. The large ones come last, when a
/// body that builds a table of its sizes has been found out.
const CHANGES: [fn(usize) -> usize; 7] = [
    |size| size.saturating_mul(3),
    |_| 1,
    |size| size.saturating_add(3),
    |size| size.div_ceil(32),
    |size| size.div_ceil(8),
    |size| size.saturating_mul(1031),
    |size| size.saturating_add(1_000_003),
];

/// A composite, and what export knows of the inputs that one node gives it.
#[derive(Clone)]
pub(super) struct Use {
    pub op: Operator,
    pub arguments: Vec<Option<Argument>>,
    /// The node's outputs.
    pub wanted: Vec<bool>,
}

impl PartialEq for Use {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.op.definition(), other.op.definition())
            && (&self.arguments, &self.wanted) == (&other.arguments, &other.wanted)
            && self.op.attributes() == other.op.attributes()
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Argument {
    /// What each trial of the model found, if it came this far. There is one rank among them.
    pub tried: Vec<Option<TensorInfo>>,
    /// Whether the shape is inferred, and not only tried.
    pub is_certain: bool,
    pub data: Option<Tensor>,
}

/// An axis of one of the inputs that are present.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct InputAxis {
    pub input: usize,
    pub axis: usize,
}

/// The body at one set of sizes.
pub(super) struct Sample {
    pub inputs: Vec<TensorInfo>,
    pub body: Graph,
    /// Which of the changes gave it.
    change: Option<usize>,
}

/// Bodies that all have the same nodes.
pub(super) struct Samples {
    /// The first has the sizes of the model's first trial, where the op takes those.
    pub all: Vec<Sample>,
    pub open: Vec<InputAxis>,
    /// The axes that the body depends on, and that only the trials take to be fixed.
    pub assumed: Vec<InputAxis>,
}

impl Samples {
    /// Shapes of the inputs for one of the trials of the body's own nodes, which differ as the model's do.
    pub fn inputs_for_trial(&self, trial: usize) -> &[TensorInfo] {
        let most_changed = self.all.iter().rfind(|sample| sample.change == trial.checked_sub(1));
        &most_changed.unwrap_or(&self.all[0]).inputs
    }
}

impl Use {
    pub fn present(&self) -> impl Iterator<Item = &Argument> {
        self.arguments.iter().flatten()
    }

    pub fn samples(&self) -> Result<Samples> {
        let trials = self.trials();
        let first = trials.first().ok_or_else(|| error!(Shape: "no trial found the shapes of its inputs"))?;
        let axes = axes_of(first);
        let differs = |&axis: &InputAxis| trials.iter().any(|trial| size(trial, axis) != size(first, axis));
        let open: Vec<_> = axes.iter().copied().filter(differs).collect();
        ensure!(open.len() <= MAX_OPEN_AXES, Limit: "its inputs have too many open axes");

        let base = self.first_sample(&trials, &open)?;
        let is_assumed = |axis: &InputAxis| !open.contains(axis) && !self.is_certain(axis.input);
        let mut assumed: Vec<_> = axes.iter().copied().filter(is_assumed).collect();
        assumed.retain(|&axis| self.depends_on(&base, size(&base.inputs, axis)));

        let mut all = vec![base];
        for (index, change) in CHANGES.iter().enumerate() {
            for set in sets(&open) {
                let inputs = resized(&all[0].inputs, &set, |axis| change(size(&all[0].inputs, axis)));
                self.add_sample(&mut all, inputs, Some(index))?;
            }
        }
        // Sizes that follow from each other in the model may have to change together, in a way of their own.
        for inputs in trials {
            self.add_sample(&mut all, inputs, Some(CHANGES.len()))?;
        }
        Ok(Samples { all, open, assumed })
    }

    /// The shapes of the inputs in each trial that found them all.
    fn trials(&self) -> Vec<Vec<TensorInfo>> {
        let count = self.present().map(|argument| argument.tried.len()).max().unwrap_or(1);
        let trial = |index: usize| self.present().map(|argument| argument.tried[index].clone()).collect();
        (0..count).filter_map(trial).collect()
    }

    fn is_certain(&self, input: usize) -> bool {
        self.present().nth(input).is_some_and(|argument| argument.is_certain)
    }

    /// An axis may be declared open and yet have to match a fixed one, such as a weight's.
    fn first_sample(&self, trials: &[Vec<TensorInfo>], open: &[InputAxis]) -> Result<Sample> {
        let first = &trials[0];
        let mut candidates = vec![first.clone()];
        let fixed = axes_of(first).into_iter().filter(|axis| !open.contains(axis));
        for fixed_size in
            fixed.map(|axis| size(first, axis)).filter(|&size| size > 1).collect::<BTreeSet<_>>()
        {
            candidates.extend(sets(open).map(|set| resized(first, &set, |_| fixed_size)));
        }
        candidates.extend(trials[1..].iter().cloned());
        for inputs in candidates {
            Watch::current().check()?;
            if let Ok(body) = self.expand(&inputs) {
                return Ok(Sample { inputs, body, change: None });
            }
        }
        Err(error!(Shape: "the op refuses every size that was tried"))
    }

    fn add_sample(
        &self,
        all: &mut Vec<Sample>,
        inputs: Vec<TensorInfo>,
        change: Option<usize>,
    ) -> Result<()> {
        Watch::current().check()?;
        let Ok(body) = self.expand(&inputs) else { return Ok(()) };
        let first = &all[0].body;
        let keeps_shape = |id: ValueId| first[id].info == body[id].info;
        let is_alike = have_same_nodes(first, &body) && constants(first).all(keeps_shape);
        ensure!(is_alike, Unsupported: "its body has other nodes or tables at other sizes");
        all.push(Sample { inputs, body, change });
        Ok(())
    }

    /// Whether the body is another, or none, once the axes of this size have another.
    fn depends_on(&self, base: &Sample, old: usize) -> bool {
        let is_changed = |axis: &InputAxis| {
            size(&base.inputs, *axis) == old
                && self.present().nth(axis.input).is_some_and(|it| it.data.is_none())
        };
        let set: Vec<_> = axes_of(&base.inputs).into_iter().filter(is_changed).collect();
        let is_same = |body: Graph| {
            have_same_nodes(&base.body, &body)
                && constants(&body).all(|id| body[id].data == base.body[id].data)
        };
        !self.expand(&resized(&base.inputs, &set, |_| old.saturating_mul(3).max(2))).is_ok_and(is_same)
    }

    /// The outputs that the body has, of which a formula's may be more than its kernel's.
    pub fn outputs(&self) -> Vec<bool> {
        let count = self.wanted.iter().rposition(|&wanted| wanted).map_or(0, |last| last + 1);
        let is_list = self.op.definition().outputs.iter().any(|port| port.arity == Arity::Variadic);
        if is_list { self.wanted.clone() } else { self.op.with_required(&self.wanted[..count]) }
    }

    fn expand(&self, inputs: &[TensorInfo]) -> Result<Graph> {
        let mut infos = inputs.iter();
        let mut facts = Vec::new();
        for argument in &self.arguments {
            facts.push(argument.as_ref().and_then(|argument| {
                let info = infos.next()?;
                Some(Facts { dtype: Some(info.dtype()), info: Some(info), data: argument.data.as_ref() })
            }));
        }
        let wanted = self.outputs();
        let signature = infer_declared(&self.op, &facts, &wanted)?.signature;
        let signature = signature.ok_or_else(|| error!(Shape: "its shapes depend on the run"))?;
        Ok(composite::expand(&self.op, &signature, &facts, &wanted, 0)?.graph().clone())
    }
}

pub(super) fn constants(body: &Graph) -> impl Iterator<Item = ValueId> {
    body.values.iter().filter(|(_, value)| value.constant().is_some()).map(|(id, _)| id)
}

fn axes_of(inputs: &[TensorInfo]) -> Vec<InputAxis> {
    let axes =
        |(input, info): (usize, &TensorInfo)| (0..info.rank()).map(move |axis| InputAxis { input, axis });
    inputs.iter().enumerate().flat_map(axes).collect()
}

fn size(inputs: &[TensorInfo], at: InputAxis) -> usize {
    inputs[at.input].shape()[at.axis]
}

/// Every set of some axes but the empty one. The last has them all.
fn sets(axes: &[InputAxis]) -> impl Iterator<Item = Vec<InputAxis>> {
    let set = |bits: usize| (0..axes.len()).filter(|bit| bits >> bit & 1 == 1).map(|bit| axes[bit]).collect();
    (1..1 << axes.len()).map(set)
}

fn resized(inputs: &[TensorInfo], set: &[InputAxis], new: impl Fn(InputAxis) -> usize) -> Vec<TensorInfo> {
    let mut inputs = inputs.to_vec();
    for &at in set {
        let mut shape = Shape::from(inputs[at.input].shape());
        shape[at.axis] = new(at);
        inputs[at.input] = inputs[at.input].with_shape(shape);
    }
    inputs
}
