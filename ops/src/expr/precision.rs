//! Applying an op to expressions, with 16-bit floats computed in `f32`.
//!
//! The casts are ordinary nodes, so a formula means the same whether it is fused, run node by node or exported. A value
//! is widened only when something computes with it: a slice or a pick of a large table converts only what it takes.

use opweave::error;
use opweave::ir::{Form, OpDefinition, PortType, Traced};
use opweave::prelude::*;

use super::scope::Scope;
use crate::Cast;

pub(super) fn is_half(dtype: DataType) -> bool {
    matches!(dtype, DataType::F16 | DataType::BF16)
}

/// An `f32` that stands for a 16-bit float.
pub(super) fn wide(value: Value, dtype: DataType) -> Traced {
    let mut traced = Traced::new(value, Some(dtype));
    traced.is_wide = true;
    traced
}

/// A value that holds elements of `source`, as that held them.
pub(super) fn moved(value: Value, source: Traced) -> Traced {
    let mut traced = source;
    traced.value = Some(value);
    traced
}

impl Scope {
    /// The type that the author sees.
    pub fn dtype(&self, x: Traced) -> Option<DataType> {
        x.dtype.or_else(|| self.graph.dtype(x.value?).ok())
    }

    pub fn known_dtype(&self, x: Traced) -> Result<DataType> {
        x.dtype.map_or_else(|| self.graph.dtype(self.value(x)?), Ok)
    }

    pub fn typed(&self, mut x: Traced, dtype: DataType) -> Result<Traced> {
        self.value(x)?;
        if let Some(held) = self.dtype(x).filter(|&held| held != dtype) {
            let error = error!(Type: "the expression holds {}, not {}", held.rust_name(), dtype.rust_name());
            return Err(error.with_help("to convert it, use `cast`"));
        }
        x.dtype = Some(dtype);
        Ok(x)
    }

    /// The one type of several expressions, if that is known.
    pub fn common_dtype(&self, all: impl IntoIterator<Item = Traced>) -> Result<Option<DataType>> {
        let mut types = all.into_iter().filter_map(|x| self.dtype(x));
        let Some(first) = types.next() else { return Ok(None) };
        if let Some(other) = types.find(|&other| other != first) {
            let error = error!(Type: "the operands hold {} and {}", first.rust_name(), other.rust_name());
            return Err(error.with_help("`cast` one to the other's type"));
        }
        Ok(Some(first))
    }

    /// The value in `f32`, if it is a 16-bit float.
    pub fn widened(&mut self, x: Traced) -> Result<Value> {
        let value = self.value(x)?;
        if x.is_wide || !self.dtype(x).is_some_and(is_half) {
            return Ok(value);
        }
        if let Some(&known) = self.widened.get(&value) {
            return Ok(known);
        }
        let widened = self.add_one(Cast::to(DataType::F32), &[value])?;
        self.widened.insert(value, widened);
        Ok(widened)
    }

    /// The value in the type that the author sees.
    pub fn rounded(&mut self, x: Traced) -> Result<Value> {
        let value = self.value(x)?;
        match x.dtype {
            Some(dtype) if x.is_wide => self.add_one(Cast::to(dtype), &[value]),
            _ => Ok(value),
        }
    }

    pub fn cast(&mut self, x: Traced, to: DataType) -> Result<Traced> {
        let value = self.value(x)?;
        let from = self.dtype(x);
        if is_half(to) && from.is_some_and(|from| from.is_int() || from == DataType::Bool) {
            return Ok(wide(self.add_one(Cast::to(DataType::F32), &[value])?, to));
        }
        let converted = if to == DataType::F32 && from.is_some_and(is_half) {
            self.widened(x)?
        } else if from == Some(to) {
            self.rounded(x)?
        } else {
            self.add_one(Cast::to(to), &[value])?
        };
        Ok(Traced::new(converted, Some(to)))
    }

    /// Applies an op whose inputs are all present, for one output.
    pub fn apply(&mut self, op: impl Into<Operator>, inputs: &[Traced]) -> Result<Traced> {
        let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
        Ok(self.apply_all(op.into(), &inputs, 1)?[0])
    }

    /// Applies any op. It runs in `f32` wherever its type table lets that stand for a 16-bit float.
    pub fn apply_all(
        &mut self,
        op: Operator,
        inputs: &[Option<Traced>],
        count: usize,
    ) -> Result<Vec<Traced>> {
        let definition = op.definition();
        let mut types = Vec::new();
        for parameter in 0..definition.types.len() {
            let has_it = |index: &usize| input_parameter(definition, *index) == Some(parameter);
            types
                .push(self.common_dtype((0..inputs.len()).filter(has_it).filter_map(|index| inputs[index]))?);
        }
        let half = |parameter: usize| {
            types[parameter].filter(|&dtype| is_half(dtype) && can_widen(definition, parameter, dtype))
        };
        let viewed = inputs.first().copied().flatten().filter(|_| definition.form == Form::View);

        let mut values = Vec::new();
        for (index, &input) in inputs.iter().enumerate() {
            values.push(match input {
                None => None,
                Some(x) if index == 0 && viewed.is_some() => Some(self.value(x)?),
                Some(x) if input_parameter(definition, index).and_then(half).is_some() => {
                    Some(self.widened(x)?)
                }
                Some(x) => Some(self.rounded(x)?),
            });
        }
        let mut results = Vec::new();
        for (index, value) in self.add(op, &values, count)?.into_iter().enumerate() {
            results.push(match (viewed, definition.output(index).map(|port| port.ty)) {
                (Some(source), _) => moved(value, source),
                (None, Some(PortType::Parameter(parameter))) => match half(parameter) {
                    Some(dtype) => wide(value, dtype),
                    None => Traced::new(value, types[parameter]),
                },
                (None, _) => Traced::new(value, None),
            });
        }
        Ok(results)
    }
}

fn input_parameter(definition: &OpDefinition, index: usize) -> Option<usize> {
    match definition.input(index)?.ty {
        PortType::Parameter(parameter) => Some(parameter),
        _ => None,
    }
}

/// Whether `f32` can stand for a 16-bit type. Not where an attribute names the type, or where a tensor of any type may
/// have to agree with it.
fn can_widen(definition: &OpDefinition, parameter: usize, half: DataType) -> bool {
    let declared = &definition.types[parameter];
    let mut ports = definition.inputs.iter().chain(definition.outputs);
    declared.allowed.contains(&DataType::F32)
        && declared.allowed.contains(&half)
        && declared.attribute.is_none()
        && ports.all(|port| port.ty != PortType::Any)
}
