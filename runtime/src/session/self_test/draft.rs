//! A call whose random inputs have no type or values yet, and the concrete call made from it.

use std::fmt::{self, Display};

use super::values::Values;
use crate::Result;
use crate::ir::{Attr, Dim, Expr, Facts, OpDefinition, Operator, PortType, Sample, SampleInput};
use crate::kernel::Rng;
use crate::tensor::{DataType, Shape, Tensor};

/// The types that stand for "any": every width, and the kinds that are held differently.
const ERASED: &[DataType] = {
    use DataType::{Bool, Complex128, F16, F32, F64, I32, I64, String, U8};
    &[F32, F64, F16, I64, I32, U8, Bool, String, Complex128]
};

#[derive(Clone, Debug)]
pub(super) struct Draft {
    pub op: Operator,
    pub inputs: Vec<SampleInput>,
    pub output_count: usize,
    /// Whether attributes that bind a type are tried in every type too.
    pub is_guessed: bool,
}

impl From<Sample> for Draft {
    fn from(Sample { op, inputs, output_count }: Sample) -> Self {
        let output_count = output_count.unwrap_or(op.definition().outputs.len());
        Self { op: op.with_inplace(false), inputs, output_count, is_guessed: false }
    }
}

impl Draft {
    /// The place of a port's type in a typing: its parameter's, or the last if it is erased.
    fn slot(&self, input: usize) -> Option<usize> {
        let definition = self.op.definition();
        match definition.input(input)?.ty {
            PortType::Parameter(index) => Some(index),
            PortType::Any => Some(definition.types.len()),
            PortType::Fixed(_) | PortType::Accumulator(_) => None,
        }
    }

    /// The types to try for each parameter, and then for erased inputs. The first of each is the most usual.
    fn choices(&self) -> Vec<Vec<DataType>> {
        let definition: &OpDefinition = self.op.definition();
        let choose = |slot: usize| {
            let (parameter, inputs) = (definition.types.get(slot), || {
                self.inputs.iter().enumerate().filter(|(index, _)| self.slot(*index) == Some(slot))
            });
            let mut given = inputs().filter_map(|(_, input)| {
                if let SampleInput::Given(tensor) = input { Some(tensor.dtype()) } else { None }
            });
            let attribute = parameter.and_then(|parameter| parameter.attribute);
            let bound = attribute
                .and_then(|name| DataType::from_value(self.op.attributes().get(name)?).ok())
                .filter(|_| !self.is_guessed);
            let mut types = parameter.map_or(ERASED, |parameter| parameter.allowed).to_vec();
            if parameter.is_none() {
                types
                    .extend(given.by_ref().filter(|dtype| !ERASED.contains(dtype) && dtype.size().is_some()));
            }
            if let Some(only) = bound.or(given.next()) {
                return vec![only];
            }
            types.sort_by_key(|&dtype| {
                ERASED.iter().position(|&usual| usual == dtype).unwrap_or(ERASED.len())
            });
            let is_free =
                attribute.is_some() || inputs().any(|(_, input)| matches!(input, SampleInput::Random(_)));
            types.truncate(if is_free { usize::MAX } else { 1 });
            types
        };
        (0..=definition.types.len()).map(choose).collect()
    }

    /// Typings in which every type of every parameter appears, the most usual first.
    pub(super) fn typings(&self) -> Vec<Vec<DataType>> {
        let choices = self.choices();
        let usual: Vec<_> =
            choices.iter().map(|types| types.first().copied().unwrap_or(DataType::Undefined)).collect();
        let mut typings = indexmap::IndexSet::from([usual.clone()]);
        for (slot, &dtype) in
            choices.iter().enumerate().flat_map(|(slot, types)| types.iter().map(move |dtype| (slot, dtype)))
        {
            // Once for all the parameters that take it, as an op may need them to agree, and once alone.
            let with = |alone: bool| {
                (0..usual.len())
                    .map(|other| {
                        if other == slot || (!alone && choices[other].contains(&dtype)) {
                            dtype
                        } else {
                            usual[other]
                        }
                    })
                    .collect()
            };
            typings.extend([with(false), with(true)]);
        }
        typings.into_iter().collect()
    }

    pub(super) fn case(&self, typing: &[DataType], values: Values) -> Result<Case> {
        let (definition, mut op) = (self.op.definition(), self.op.clone());
        if self.is_guessed && definition.types.iter().any(|parameter| parameter.attribute.is_some()) {
            let bound = definition
                .types
                .iter()
                .zip(typing)
                .filter_map(|(parameter, dtype)| Some((parameter.attribute?, dtype)));
            op = (definition.create)(
                &bound.fold(op.attributes(), |attributes, (name, dtype)| attributes.with(name, dtype)),
            )?;
        }
        let input = |(index, input): (usize, &SampleInput)| match input {
            SampleInput::Absent => Ok(None),
            SampleInput::Given(tensor) => Ok(Some(tensor.clone())),
            SampleInput::Random(shape) => {
                let dtype = match definition.input(index).map(|port| port.ty) {
                    Some(PortType::Fixed(dtype)) => dtype,
                    Some(PortType::Accumulator(parameter)) => typing[parameter].accumulator(),
                    _ => self.slot(index).map_or(DataType::F32, |slot| typing[slot]),
                };
                values.tensor(dtype, shape, &mut Rng::new(values as u64, index as u64)).map(Some)
            }
        };
        let inputs = self.inputs.iter().enumerate().map(input).collect::<Result<_>>()?;
        Ok(Case { op, inputs, wanted: vec![true; self.output_count], purpose: Purpose::Small })
    }

    pub(super) fn random_shapes(&self) -> impl Iterator<Item = &Shape> {
        self.inputs
            .iter()
            .filter_map(|input| if let SampleInput::Random(shape) = input { Some(shape) } else { None })
    }

    /// The elements in all random inputs.
    pub(super) fn size(&self) -> usize {
        self.random_shapes().map(|shape| shape.iter().product::<usize>()).sum()
    }

    /// The axes of one input, if it is random.
    fn axes_of(&self, index: usize) -> Vec<Axis> {
        let SampleInput::Random(shape) = &self.inputs[index] else { return Vec::new() };
        let contract = self.op.definition().input(index).and_then(|port| port.shape).unwrap_or_default();
        let spare = (shape.len() + 1).saturating_sub(contract.len());
        let mut names = Vec::new();
        for dim in contract {
            match *dim {
                Dim::Rest(name) => names.extend((0..spare).rev().map(|from_end| Some((name, from_end)))),
                Dim::Size(Expr::Name(name)) => names.push(Some((name, 0))),
                _ => names.push(None),
            }
        }
        let axis = |(at, &size): (usize, &usize)| {
            let (name, from_end) = names.get(at).copied().flatten().unwrap_or(("", shape.len() - 1 - at));
            Axis { size, name, from_end }
        };
        shape.iter().enumerate().map(axis).collect()
    }

    /// The axes of all random inputs.
    pub(super) fn axes(&self) -> impl Iterator<Item = Axis> {
        (0..self.inputs.len()).flat_map(|index| self.axes_of(index))
    }

    /// The same call, with a new size for each random axis.
    pub(super) fn resized(&self, size: impl Fn(Axis) -> usize) -> Self {
        let mut resized = self.clone();
        for (index, input) in resized.inputs.iter_mut().enumerate() {
            if let SampleInput::Random(shape) = input {
                *shape = self.axes_of(index).into_iter().map(&size).collect();
            }
        }
        resized
    }
}

/// An axis of a random input. Two that are equal here probably have to be equally long.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Axis {
    pub size: usize,
    /// Its name in a contract, if it has one.
    name: &'static str,
    /// How many axes follow it, among those of that name or else in its tensor.
    from_end: usize,
}

/// What a case is for, which decides the checks that it gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Purpose {
    Small,
    /// It crosses vectors, blocks or threads, and has too many elements to move each by itself.
    Grown,
    /// Its numbers are large or its sums long, so that routes may well differ. Only its accuracy is checked.
    Extreme,
}

/// One call of an op.
#[derive(Clone, Debug)]
pub(super) struct Case {
    pub op: Operator,
    pub inputs: Vec<Option<Tensor>>,
    pub wanted: Vec<bool>,
    pub purpose: Purpose,
}

impl Case {
    pub(super) fn present(&self) -> impl Iterator<Item = (usize, &Tensor)> {
        self.inputs.iter().enumerate().filter_map(|(index, input)| Some((index, input.as_ref()?)))
    }

    pub(super) fn facts(&self) -> Vec<Option<Facts<'_>>> {
        self.inputs.iter().map(|input| input.as_ref().map(Facts::of)).collect()
    }

    /// The elements in all inputs.
    pub(super) fn size(&self) -> usize {
        self.present().map(|(_, input)| input.len()).sum()
    }

    pub(super) fn output_name(&self, index: usize) -> &'static str {
        self.op.definition().output(index).map_or("?", |port| port.name)
    }

    pub(super) fn input_name(&self, index: usize) -> &'static str {
        self.op.definition().input(index).map_or("?", |port| port.name)
    }
}

impl Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.op)?;
        self.present().try_for_each(|(index, input)| write!(f, "\n{} = {input:?}", self.input_name(index)))
    }
}
