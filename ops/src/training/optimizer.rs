//! Optimizers and their hyper-parameters.

use std::collections::BTreeMap;

use opweave::{Result, ensure};

/// A hyper-parameter. Each is a variable of the training graph, so changing it compiles nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Hyper {
    /// The size of a step.
    LearningRate,
    /// How strongly weights are pulled towards zero.
    WeightDecay,
    /// The share of its velocity that [`Optimizer::momentum`] keeps.
    Momentum,
    /// The share of the gradient's running mean that Adam keeps; at first 0.9.
    Beta1,
    /// The same for the gradient's square; at first 0.999.
    Beta2,
    /// What keeps Adam's divisor from zero; at first 1e-8.
    Epsilon,
    /// The limit of [`Training::clip_norm`](super::Training::clip_norm).
    MaxNorm,
    /// The factor of [`Training::loss_scale`](super::Training::loss_scale).
    LossScale,
}

impl Hyper {
    /// The name of the variable that holds it: the shared one, or a weight's own.
    pub fn variable(self, weight: Option<&str>) -> String {
        let name = match self {
            Self::LearningRate => "learningRate",
            Self::WeightDecay => "weightDecay",
            Self::Momentum => "sgdMomentum",
            Self::Beta1 => "adamBeta1",
            Self::Beta2 => "adamBeta2",
            Self::Epsilon => "adamEps",
            Self::MaxNorm => "maxNorm",
            Self::LossScale => "lossScaling",
        };
        weight
            .map_or_else(|| format!("{name}___default___"), |weight| format!("{name}___specific___{weight}"))
    }

    pub(super) fn check(self, value: f32) -> Result<()> {
        let (is_valid, range) = match self {
            Self::LearningRate | Self::WeightDecay => {
                (value >= 0.0 && value.is_finite(), "finite, and 0 or more")
            }
            Self::Momentum | Self::Beta1 | Self::Beta2 => {
                ((0.0..1.0).contains(&value), "at least 0 and below 1")
            }
            Self::Epsilon | Self::LossScale => (value > 0.0 && value.is_finite(), "finite, and above 0"),
            Self::MaxNorm => (value > 0.0, "above 0"),
        };
        ensure!(is_valid, "{self:?} must be {range}, but is {value}");
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rule {
    Sgd,
    Momentum,
    Adam { decoupled: bool },
}

impl Rule {
    /// What checkpoints call it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Sgd => "sgd",
            Self::Momentum => "momentum",
            Self::Adam { decoupled: false } => "adam",
            Self::Adam { decoupled: true } => "adamw",
        }
    }

    /// What its update op takes, in order.
    pub(super) fn hypers(self) -> &'static [Hyper] {
        use Hyper::{Beta1, Beta2, Epsilon, LearningRate, Momentum, WeightDecay};
        match self {
            Self::Sgd => &[LearningRate, WeightDecay],
            Self::Momentum => &[LearningRate, WeightDecay, Momentum],
            Self::Adam { .. } => &[LearningRate, WeightDecay, Beta1, Beta2, Epsilon],
        }
    }

    /// The prefixes of the names of a weight's state.
    pub(super) fn states(self) -> &'static [&'static str] {
        match self {
            Self::Sgd => &[],
            Self::Momentum => &["Accl___"],
            Self::Adam { .. } => &["Accl1___", "Accl2___"],
        }
    }
}

/// A rule that updates weights from their gradients, and its first hyper-parameters.
#[derive(Clone, Debug)]
pub struct Optimizer {
    pub(super) rule: Rule,
    /// By the weight that each is for; `None` for those that are shared.
    pub(super) values: BTreeMap<(Hyper, Option<String>), f32>,
}

impl Optimizer {
    fn new(rule: Rule, learning_rate: f32) -> Self {
        let blank = Self { rule, values: BTreeMap::new() };
        blank.with(Hyper::LearningRate, learning_rate).with(Hyper::WeightDecay, 0.0)
    }

    /// Gradient descent, which keeps no state.
    pub fn sgd(learning_rate: f32) -> Self {
        Self::new(Rule::Sgd, learning_rate)
    }

    /// Gradient descent with momentum.
    pub fn momentum(learning_rate: f32, momentum: f32) -> Self {
        Self::new(Rule::Momentum, learning_rate).with(Hyper::Momentum, momentum)
    }

    /// Adam. Any weight decay is added to the gradient.
    pub fn adam(learning_rate: f32) -> Self {
        let adam = Self::new(Rule::Adam { decoupled: false }, learning_rate);
        adam.with(Hyper::Beta1, 0.9).with(Hyper::Beta2, 0.999).with(Hyper::Epsilon, 1e-8)
    }

    /// AdamW, in which decay shrinks the weights directly.
    pub fn adamw(learning_rate: f32, weight_decay: f32) -> Self {
        let adam = Self::adam(learning_rate).with(Hyper::WeightDecay, weight_decay);
        Self { rule: Rule::Adam { decoupled: true }, ..adam }
    }

    /// Sets a hyper-parameter for the weights that have none of their own.
    #[must_use]
    pub fn with(mut self, hyper: Hyper, value: f32) -> Self {
        self.values.insert((hyper, None), value);
        self
    }

    /// Gives one weight a hyper-parameter of its own.
    #[must_use]
    pub fn with_for(mut self, weight: &str, hyper: Hyper, value: f32) -> Self {
        self.values.insert((hyper, Some(weight.to_owned())), value);
        self
    }
}
