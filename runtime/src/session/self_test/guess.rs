//! Makes up calls from an op's definition. Most need not be valid, since the op refuses those that are not.

use super::draft::Draft;
use crate::Result;
use crate::error::guard;
use crate::ir::{
    Arity, AttrDefinition, AttrKind, AttrValue, Attributes, Dim, Expr, Form, OpDefinition, Operator, Port,
    PortKind, PortType, SampleInput,
};
use crate::kernel::Rng;
use crate::tensor::{DataType, Shape, Tensor, TensorInfo};

/// The shapes that a call is built around, in turn.
const SHAPES: &[&[usize]] = &[
    &[2, 3],
    &[],
    &[5],
    &[0],
    &[2, 3, 4],
    &[1],
    &[3, 3],
    &[2, 0],
    &[2, 2, 4, 5],
    &[0, 3],
    &[3, 1, 2],
    &[1, 2, 2, 3, 2],
];

struct Guesser {
    definition: &'static OpDefinition,
    rng: Rng,
    shape: Shape,
    /// It takes defaults and equal shapes, as the first call around each shape does.
    is_plain: bool,
    is_for_pattern: bool,
    /// How many tensors a variadic port has.
    count: usize,
    attributes: Attributes,
    /// What the names in contracts stand for.
    names: Vec<(&'static str, Vec<usize>)>,
}

/// The call with this number; an error if its attributes are refused.
pub(super) fn draft(definition: &'static OpDefinition, attempt: usize) -> Result<Draft> {
    let (mut rng, is_plain) = (Rng::new(0, attempt as u64), attempt < SHAPES.len());
    let (shape, count) = (SHAPES[attempt % SHAPES.len()], if is_plain { 2 } else { 1 + rng.below(3) });
    let mut guesser = Guesser::new(definition, rng, shape, count);
    guesser.is_plain = is_plain;
    guesser.draft()
}

/// A call for a pattern to match, in which no input is absent. The contracts follow the inputs that have shapes.
pub(super) fn around(
    definition: &'static OpDefinition,
    shape: &[usize],
    shapes: &[Option<Shape>],
    rng: Rng,
) -> Result<Draft> {
    let listed = shapes.len().saturating_sub(definition.inputs.len().saturating_sub(1));
    let mut guesser = Guesser::new(definition, rng, shape, listed.max(1));
    guesser.is_for_pattern = true;
    for (port, shape) in definition.inputs.iter().zip(shapes) {
        if let Some((contract, shape)) = port.shape.zip(shape.as_ref()) {
            guesser.bind(contract, shape);
        }
    }
    guesser.draft()
}

/// The same op, with one of its attributes guessed.
pub(super) fn varied(op: &Operator, shape: &[usize], rng: Rng) -> Result<Operator> {
    let definition = op.definition();
    let mut guesser = Guesser::new(definition, rng, shape, 1);
    guesser.is_for_pattern = true;
    let mut attributes = op.attributes();
    if !definition.attributes.is_empty() {
        let attribute = &definition.attributes[guesser.rng.below(definition.attributes.len())];
        if let Some(value) = guesser.attribute(attribute) {
            attributes.set(attribute.name, value);
        }
    }
    guard(|| (definition.create)(&attributes))
}

impl Guesser {
    fn new(definition: &'static OpDefinition, rng: Rng, shape: &[usize], count: usize) -> Self {
        Self {
            definition,
            rng,
            shape: shape.into(),
            is_plain: false,
            is_for_pattern: false,
            count,
            attributes: Attributes::new(),
            names: Vec::new(),
        }
    }

    fn draft(mut self) -> Result<Draft> {
        let definition = self.definition;
        // A pattern often declines all but the defaults of an op that has many attributes.
        let odds = if self.is_for_pattern { self.pick(&[2, 8]) } else { 2 };
        for attribute in definition.attributes {
            if let Some(value) =
                (attribute.required || self.strays(odds)).then(|| self.attribute(attribute)).flatten()
            {
                self.attributes.set(attribute.name, value);
            }
        }
        let op = guard(|| (definition.create)(&self.attributes))?;
        self.attributes = op.attributes();

        let mut inputs = Vec::new();
        for port in definition.inputs {
            for _ in 0..if port.arity == Arity::Variadic { self.count } else { 1 } {
                let is_absent = port.arity == Arity::Optional && !self.is_for_pattern && self.strays(2);
                inputs.push(if is_absent {
                    SampleInput::Absent
                } else {
                    self.input(port, inputs.is_empty())?
                });
            }
        }
        let outputs = definition.outputs;
        let output_count = match outputs.last().map(|port| port.arity) {
            Some(Arity::Variadic) => outputs.len() - 1 + self.count,
            Some(Arity::Optional) if self.strays(2) => {
                outputs.iter().filter(|port| port.arity == Arity::Required).count().max(1)
            }
            _ => outputs.len(),
        };
        Ok(Draft { op, inputs, output_count, is_guessed: true })
    }

    /// Gives the plain names of a contract the sizes that they have in a shape.
    fn bind(&mut self, contract: &[Dim], mut shape: &[usize]) {
        let Some(spare) = (shape.len() + 1).checked_sub(contract.len()) else { return };
        for dim in contract {
            let len = if matches!(dim, Dim::Rest(_)) { spare } else { 1 };
            let Some((axes, rest)) = shape.split_at_checked(len) else { return };
            if let Dim::Rest(name) | Dim::Size(Expr::Name(name)) = *dim {
                self.names.push((name, axes.to_vec()));
            }
            shape = rest;
        }
    }

    /// Whether to leave the plain choice, which happens one time in `odds`.
    fn strays(&mut self, odds: usize) -> bool {
        !self.is_plain && self.rng.below(odds) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[if self.is_plain { 0 } else { self.rng.below(choices.len()) }].clone()
    }

    fn attribute(&mut self, attribute: &AttrDefinition) -> Option<AttrValue> {
        // Away from zero, where a scale or an epsilon would make a correct op singular.
        const FLOATS: &[f64] = &[0.5, 1.5, 0.25, 2.0];
        const WORDS: &[&str] = &["a", "1", "b c"];
        let bound =
            self.definition.types.iter().find(|parameter| parameter.attribute == Some(attribute.name));
        Some(match attribute.kind {
            AttrKind::Bool => AttrValue::Int(self.pick(&[0, 1])),
            AttrKind::Int => AttrValue::Int(self.pick(&[1, 0, 2, -1, 3])),
            AttrKind::Ints => AttrValue::Ints(self.integers()),
            AttrKind::Float => AttrValue::Float(self.pick(FLOATS)),
            AttrKind::Floats => {
                AttrValue::Floats(FLOATS.iter().copied().cycle().take(self.list_len()).collect())
            }
            AttrKind::String => AttrValue::String(self.pick(WORDS).to_owned()),
            AttrKind::Strings => AttrValue::Strings(
                WORDS.iter().cycle().take(self.list_len()).map(|&word| word.to_owned()).collect(),
            ),
            AttrKind::Enum(names) => AttrValue::String(self.pick(names).to_owned()),
            AttrKind::Tensor => AttrValue::Tensor(Tensor::from([1.5_f32])),
            AttrKind::DataType => {
                let usual = [
                    DataType::F32,
                    DataType::I64,
                    DataType::F64,
                    DataType::F16,
                    DataType::U8,
                    DataType::Bool,
                ];
                AttrValue::Int(
                    self.pick(bound.map_or(&usual, |parameter| parameter.allowed)).onnx_code().into(),
                )
            }
            AttrKind::Group => AttrValue::Ints(vec![1, 1]),
            AttrKind::Type => AttrValue::Type(DataType::F32.into()),
            AttrKind::Graph | AttrKind::Graphs => return None,
        })
    }

    /// A list usually has an entry for each tensor, each axis or each spatial axis, or two for each.
    fn list_len(&mut self) -> usize {
        let (rank, spatial) = (self.shape.len(), self.shape.len().saturating_sub(2));
        self.pick(&[self.count, 1, rank, rank, spatial, spatial, 2 * rank, 2 * spatial])
    }

    /// Something like axes, a permutation, a shape, strides or pads.
    fn integers(&mut self) -> Vec<i64> {
        // Patterns look for particular permutations and axes.
        if self.is_for_pattern && self.strays(2) {
            let rank = self.shape.len().max(1);
            if self.strays(2) {
                return vec![self.rng.below(2 * rank) as i64 - rank as i64];
            }
            let mut order: Vec<_> = (0..rank as i64).collect();
            order.swap(self.rng.below(rank), self.rng.below(rank));
            return order;
        }
        let len = self.list_len() as i64;
        match self.pick(&[0, 1, 2, 3, 4, 5, 6]) {
            0 => vec![1; len as usize],
            1 => vec![2; len as usize],
            2 => (0..len).collect(),
            3 => (0..len).rev().collect(),
            4 => self.shape.iter().map(|&size| size as i64).collect(),
            5 => vec![-1],
            _ => (0..len).map(|_| self.rng.below(3) as i64).collect(),
        }
    }

    fn input(&mut self, port: &Port, is_first: bool) -> Result<SampleInput> {
        let index_type = match port.ty {
            PortType::Fixed(dtype) => Some(dtype).filter(|dtype| dtype.is_int()),
            PortType::Parameter(index) | PortType::Accumulator(index) => {
                let allowed = self.definition.types[index].allowed;
                allowed
                    .iter()
                    .copied()
                    .find(|dtype| dtype.is_signed_int())
                    .filter(|_| allowed.iter().all(|dtype| dtype.is_int()))
            }
            PortType::Any => {
                Some(DataType::I64).filter(|_| port.kind == PortKind::Known || (!is_first && self.strays(4)))
            }
        };
        let is_argument = port.kind == PortKind::Known || port.ty == PortType::Any || self.strays(4);
        if let Some(dtype) = index_type
            .filter(|_| is_argument && port.shape.is_none() && self.definition.form != Form::Elementwise)
        {
            let numbers: Vec<_> = self.integers().into_iter().map(|number| number as f64).collect();
            let shape = if numbers.len() == 1 && self.strays(2) { Vec::new() } else { vec![numbers.len()] };
            return Tensor::from_f64s(TensorInfo::new(dtype, &shape[..]), &numbers).map(SampleInput::Given);
        }
        Ok(SampleInput::Random(match port.shape {
            Some(contract) => self.contracted(contract),
            None if is_first && self.definition.form != Form::Elementwise => self.shape.clone(),
            None => self.related(),
        }))
    }

    /// A shape that often goes with the first: itself, a broadcast, a scalar, a channel's or a row's vector.
    fn related(&mut self) -> Shape {
        let shape = &self.shape.clone()[..];
        // A pattern often asks for a weight or a bias that is one row.
        if self.is_for_pattern && self.strays(4) {
            return shape[shape.len().saturating_sub(1)..].into();
        }
        let kinds = if self.definition.form == Form::Elementwise { 4 } else { 7 };
        match if self.strays(2) { self.rng.below(kinds) } else { kinds } {
            0 => Shape::new(),
            1 => shape[shape.len().saturating_sub(1)..].into(),
            2 => shape.iter().map(|&size| self.pick(&[size, 1])).collect(),
            3 => [1].into(),
            4 if kinds > 4 => shape.iter().skip(1).take(1).copied().collect(),
            5 => shape.iter().take(1).copied().collect(),
            6 => shape.iter().rev().copied().collect(),
            _ => shape.into(),
        }
    }

    fn contracted(&mut self, contract: &[Dim]) -> Shape {
        let fixed = contract.iter().filter(|dim| !matches!(dim, Dim::Rest(_))).count();
        let mut shape = Shape::new();
        for dim in contract {
            match *dim {
                Dim::Rest(name) => {
                    let axes = self.shape[..self.shape.len().saturating_sub(fixed)].to_vec();
                    shape.extend(self.named(name, axes));
                }
                Dim::Size(size) => shape.push(usize::try_from(self.size(size)).unwrap_or(0).min(MAX_SIZE)),
                Dim::Any => shape.push(self.free_size()),
            }
        }
        shape
    }

    /// What a name stands for, which is `axes` if this is its first use.
    fn named(&mut self, name: &'static str, axes: Vec<usize>) -> Vec<usize> {
        let bound = self.names.iter().find(|(held, _)| *held == name).map(|(_, axes)| axes.clone());
        self.names.push((name, axes.clone()));
        bound.unwrap_or(axes)
    }

    fn free_size(&mut self) -> usize {
        // Sizes differ from name to name, so that an op which mixes two of them up is caught.
        let usual = self.shape.iter().rev().cycle().nth(self.names.len()).copied().unwrap_or(1);
        if self.strays(2) { self.pick(&[2, 4, 3, 1, 6]) } else { usual }
    }

    fn size(&mut self, size: Expr) -> i64 {
        match size {
            Expr::Int(value) => value,
            Expr::Name(name) => {
                let free = vec![self.free_size()];
                self.named(name, free).iter().product::<usize>() as i64
            }
            Expr::Attr(name) => {
                if let Some(AttrValue::Int(value)) = self.attributes.get(name) {
                    *value
                } else {
                    1
                }
            }
            Expr::Binary(left, sign, right) => {
                Expr::operate(self.size(*left), sign, self.size(*right)).unwrap_or(0)
            }
            Expr::Min(left, right) => self.size(*left).min(self.size(*right)),
            Expr::Max(left, right) => self.size(*left).max(self.size(*right)),
        }
    }
}

/// A contract that asks for a longer axis than this is left to the author's samples.
const MAX_SIZE: usize = 4096;
