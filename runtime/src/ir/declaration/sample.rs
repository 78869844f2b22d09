//! Inputs that an op's author supplies for its self-test.

use super::Operator;
use crate::tensor::{Shape, Tensor};

/// One call of an op, for the self-test: `Sample::new(Gather { axis: 0 }).random([4, 3]).input([2_i64, 0])`.
#[derive(Clone, Debug)]
pub struct Sample {
    pub(crate) op: Operator,
    pub(crate) inputs: Vec<SampleInput>,
    pub(crate) output_count: Option<usize>,
}

#[derive(Clone, Debug)]
pub(crate) enum SampleInput {
    Given(Tensor),
    Random(Shape),
    Absent,
}

impl Sample {
    /// A call with these attributes and, so far, no inputs.
    pub fn new(op: impl Into<Operator>) -> Self {
        Self { op: op.into(), inputs: Vec::new(), output_count: None }
    }

    /// Adds an input with these very values.
    #[must_use]
    pub fn input(mut self, tensor: impl Into<Tensor>) -> Self {
        self.inputs.push(SampleInput::Given(tensor.into()));
        self
    }

    /// Adds an input of this shape, which is tried with random values in every type that the op allows.
    #[must_use]
    pub fn random(mut self, shape: impl Into<Shape>) -> Self {
        self.inputs.push(SampleInput::Random(shape.into()));
        self
    }

    /// Leaves out an optional input.
    #[must_use]
    pub fn absent(mut self) -> Self {
        self.inputs.push(SampleInput::Absent);
        self
    }

    /// Sets the number of outputs; by default, one for each output parameter.
    #[must_use]
    pub fn outputs(mut self, count: usize) -> Self {
        self.output_count = Some(count);
        self
    }
}
