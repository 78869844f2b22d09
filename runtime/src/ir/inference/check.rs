//! The checks of a node against its definition that need no shape contract.

use smallvec::SmallVec;

use super::{Arity, Attr, Facts, Form, Operator, OutputFacts, Port, PortKind, PortType};
use crate::tensor::{DataType, TensorInfo};
use crate::{Result, bail, ensure, error};

/// Checks how many inputs and outputs there are, and that the required ones are present.
pub(in crate::ir) fn arity(op: &Operator, inputs: &[Option<Facts<'_>>], wanted: &[bool]) -> Result<()> {
    let definition = op.definition();
    ensure!(!op.is_inplace() || !definition.inplace.is_empty(), Graph: "{} has no inplace variant", definition.name);
    let may_be_empty = definition.form == Form::Intrinsic;
    count("input", definition.inputs, inputs.len(), |index| inputs[index].is_some(), may_be_empty)?;
    // An unused output of a variadic port can be left out, as the others keep their places.
    let is_variadic = |index| definition.output(index).is_some_and(|port| port.arity == Arity::Variadic);
    let optional_in_list = |index| is_variadic(index) && definition.form != Form::Kernel;
    // Saved outputs are all optional, and an error does not list them.
    let has_only_saved = wanted.len() <= definition.all_outputs().count();
    let shown = if has_only_saved { wanted.len().min(definition.outputs.len()) } else { wanted.len() };
    count("output", definition.outputs, shown, |index| wanted[index] || optional_in_list(index), may_be_empty)
}

fn count(
    what: &str,
    ports: &[Port],
    given: usize,
    is_present: impl Fn(usize) -> bool,
    may_be_empty: bool,
) -> Result<()> {
    let names = || ports.iter().map(|port| port.name).collect::<Vec<_>>().join("`, `");
    let variadic = ports.last().filter(|port| port.arity == Arity::Variadic);
    if variadic.is_none() && (ports.len()..given).any(&is_present) {
        let error = error!(Graph: "it has {given} {what}s, but the op has at most {}", ports.len());
        return Err(if ports.is_empty() {
            error
        } else {
            error.with_help(format!("its {what}s are `{}`", names()))
        });
    }
    for index in 0..given.max(ports.len()) {
        let Some(port) = ports.get(index).or(variadic) else { break };
        let needed = match port.arity {
            Arity::Required => true,
            Arity::Optional => false,
            Arity::Variadic => index < given || !may_be_empty,
        };
        if needed && !(index < given && is_present(index)) {
            let error = error!(Graph: "the required {what} {index}, `{}`, is missing", port.name);
            return Err(error.with_help(format!("its {what}s are `{}`", names())));
        }
    }
    Ok(())
}

/// Checks the inputs against the type table, and returns the type of each parameter that is known.
pub(in crate::ir) fn types(
    op: &Operator,
    inputs: &[Option<Facts<'_>>],
) -> Result<SmallVec<[Option<DataType>; 8]>> {
    let definition = op.definition();
    let mut bound = SmallVec::<[Option<(DataType, &str)>; 4]>::from_elem(None, definition.types.len());
    let mut undecided = 0_u64;
    for (slot, parameter) in bound.iter_mut().zip(definition.types) {
        if let Some(name) = parameter.attribute {
            *slot =
                op.attributes().get(name).map(DataType::from_value).transpose()?.map(|dtype| (dtype, name));
        }
    }
    for (index, input) in inputs.iter().enumerate() {
        let (Some(facts), Some(port)) = (input, definition.input(index)) else { continue };
        match (port.ty, facts.dtype) {
            (PortType::Parameter(parameter), None) => undecided |= 1 << (parameter % 64),
            (PortType::Parameter(parameter), Some(dtype)) => {
                let (first, binder) = *bound[parameter].get_or_insert((dtype, port.name));
                if first != dtype {
                    let (name, types) =
                        (definition.types[parameter].name, (first.rust_name(), dtype.rust_name()));
                    let error = error!(Type: "`{binder}` is {} and `{}` is {}, but both have the type {name}", types.0, port.name, types.1);
                    return Err(error.with_help("cast one to the type of the other"));
                }
            }
            (PortType::Fixed(wanted), Some(dtype)) if wanted != dtype => {
                return Err(disallowed(port.name, dtype, &[wanted]));
            }
            (PortType::Any, Some(dtype))
                if dtype.is_container() && definition.form == Form::Kernel && port.kind != PortKind::Host =>
            {
                bail!(Type: "`{}` must be a tensor, not {dtype}", port.name)
            }
            _ => {}
        }
    }
    let decide = |(index, (parameter, bound)): (usize, (&super::TypeParameter, _))| match bound {
        Some((dtype, _)) if parameter.allowed.contains(&dtype) => Ok(Some(dtype)),
        Some((dtype, binder)) => Err(disallowed(binder, dtype, parameter.allowed)),
        None if undecided & (1 << (index % 64)) != 0 => Ok(None),
        None => Ok(parameter.allowed.first().copied()),
    };
    let types: SmallVec<_> =
        definition.types.iter().zip(bound).enumerate().map(decide).collect::<Result<_>>()?;
    accumulators(op, inputs, &types)?;
    Ok(types)
}

/// Checks the inputs of type `T::Acc`. They do not bind `T`, since several types have one accumulator.
fn accumulators(op: &Operator, inputs: &[Option<Facts<'_>>], types: &[Option<DataType>]) -> Result<()> {
    for (index, input) in inputs.iter().enumerate() {
        if let Some(port) = op.definition().input(index)
            && let PortType::Accumulator(parameter) = port.ty
            && let Some(wanted) = types[parameter].map(DataType::accumulator)
            && let Some(dtype) = input.and_then(|facts| facts.dtype)
            && dtype != wanted
        {
            return Err(disallowed(port.name, dtype, &[wanted]));
        }
    }
    Ok(())
}

fn disallowed(port: &str, dtype: DataType, allowed: &[DataType]) -> crate::Error {
    let allowed = allowed.iter().map(|dtype| dtype.rust_name()).collect::<Vec<_>>().join(", ");
    error!(Type: "`{port}` is {}, which the op does not take", dtype.rust_name())
        .with_help(format!("it takes {allowed}"))
}

/// Checks that each output that is, or may be, written over an input has that input's type and shape.
pub(in crate::ir) fn inplace_outputs(
    op: &Operator,
    inputs: &[Option<&TensorInfo>],
    outputs: &[Option<OutputFacts>],
) -> Result<()> {
    let definition = op.definition();
    if definition.form == Form::Kernel || (definition.form == Form::Elementwise && op.is_inplace()) {
        for pair in definition.inplace {
            let output = outputs.get(pair.output).and_then(|output| output.as_ref()?.info.as_ref());
            let input = inputs.get(pair.input).copied().flatten();
            let name = definition.input(pair.input).map_or("?", |port| port.name);
            ensure!(input.is_some() == output.is_some(), Graph: "`{name}` must be both an input and an output, or neither");
            if let Some((input, output)) = input.zip(output) {
                let same = (input.dtype(), input.shape()) == (output.dtype(), output.shape());
                ensure!(same, Shape: "the result is {}, so it cannot be written over `{name}`, which is {}", output.brief(), input.brief());
            }
        }
    }
    Ok(())
}
