//! A call whose random inputs have no type or values yet, and the concrete call made from it.

use std::fmt::{self, Display};

use crate::Result;
use crate::ir::{Attr, Facts, OpDefinition, Operator, PortType, Sample, SampleInput};
use crate::kernel::Rng;
use crate::tensor::{DataType, Shape, Tensor, TensorInfo};

/// The types that stand for "any": every width, and the kinds that are held differently.
const ERASED: &[DataType] = {
    use DataType::{Bool, Complex128, F16, F32, F64, I32, I64, String, U8};
    &[F32, F64, F16, I64, I32, U8, Bool, String, Complex128]
};

/// Which values random inputs take. An op may accept only the narrower ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Values {
    /// Floats within 2 of zero, and integers within 4.
    Signed,
    /// Floats from 0.1 to 0.9, and integers from 1 to 3.
    Positive,
    /// Floats from 1.1 to 2, and integers that can index any axis of two.
    Indices,
}

impl Values {
    pub(super) const ALL: [Self; 3] = [Self::Signed, Self::Positive, Self::Indices];

    fn draw(self, dtype: DataType, rng: &mut Rng) -> f64 {
        let is_whole = dtype.is_fixed_point() || dtype == DataType::String;
        match self {
            _ if dtype == DataType::Bool => rng.below(2) as f64,
            Self::Signed if is_whole => rng.below(9) as f64 - if dtype.is_signed_int() { 4.0 } else { 0.0 },
            Self::Positive if is_whole => 1.0 + rng.below(3) as f64,
            Self::Indices if is_whole => rng.below(2) as f64,
            // Multiples of 2⁻¹² print briefly, and stay exact when a finite difference moves them.
            Self::Signed => grid(rng, -2.0, 2.0),
            Self::Positive => grid(rng, 0.1, 0.9),
            Self::Indices => grid(rng, 1.1, 2.0),
        }
    }

    pub(super) fn tensor(self, dtype: DataType, shape: &[usize], rng: &mut Rng) -> Result<Tensor> {
        let info = TensorInfo::new(dtype, shape);
        match dtype {
            DataType::Sequence => Ok(Tensor::sequence(vec![
                self.tensor(DataType::F32, shape, rng)?,
                self.tensor(DataType::F32, shape, rng)?,
            ])),
            DataType::Optional => Ok(Tensor::optional(Some(self.tensor(DataType::F32, shape, rng)?))),
            _ => {
                info.with_dtype(DataType::F64).bytes()?;
                let numbers: Vec<_> = (0..info.len()).map(|_| self.draw(dtype, rng)).collect();
                if dtype == DataType::String {
                    Tensor::from_strings(shape, numbers.iter().map(f64::to_string).collect())
                } else {
                    Tensor::from_f64s(info, &numbers)
                }
            }
        }
    }
}

fn grid(rng: &mut Rng, low: f64, high: f64) -> f64 {
    ((low + (high - low) * rng.uniform()) * 4096.0).round() / 4096.0
}

#[derive(Clone, Debug)]
pub(super) struct Pattern {
    pub op: Operator,
    pub inputs: Vec<SampleInput>,
    pub output_count: usize,
    /// Whether attributes that bind a type are tried in every type too.
    pub is_guessed: bool,
}

impl From<Sample> for Pattern {
    fn from(Sample { op, inputs, output_count }: Sample) -> Self {
        let output_count = output_count.unwrap_or(op.definition().outputs.len());
        Self { op: op.with_inplace(false), inputs, output_count, is_guessed: false }
    }
}

impl Pattern {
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
        Ok(Case { op, inputs, wanted: vec![true; self.output_count], is_large: false })
    }

    pub(super) fn random_shapes(&self) -> impl Iterator<Item = &Shape> {
        self.inputs
            .iter()
            .filter_map(|input| if let SampleInput::Random(shape) = input { Some(shape) } else { None })
    }

    /// The same call with every random axis of one size made another size.
    pub(super) fn resized(&self, from: usize, to: usize) -> Self {
        let mut resized = self.clone();
        for input in &mut resized.inputs {
            if let SampleInput::Random(shape) = input {
                shape.iter_mut().filter(|size| **size == from).for_each(|size| *size = to);
            }
        }
        resized
    }
}

/// One call of an op.
#[derive(Clone, Debug)]
pub(super) struct Case {
    pub op: Operator,
    pub inputs: Vec<Option<Tensor>>,
    pub wanted: Vec<bool>,
    /// It is there to cross blocks and threads, and is too slow for every check.
    pub is_large: bool,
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
