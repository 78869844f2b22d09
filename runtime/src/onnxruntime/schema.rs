//! The ops of a library as onnxruntime sees them: under each name, a kernel for every combination of types.

use std::collections::BTreeSet;

use super::selection::{crate_of, exported, is_shared};
use crate::ir::{Arity, Entry, OpDefinition, Port, PortKind, PortType, Registry};
use crate::tensor::DataType;
use crate::{Result, error};

/// The type of each input and output of one kernel. `Undefined` admits any.
#[derive(PartialEq, Eq, PartialOrd, Ord, Clone)]
pub(super) struct Overload {
    pub inputs: Vec<DataType>,
    pub outputs: Vec<DataType>,
}

/// The ops of `domains` or, with none, of the crate that holds `module`; ordered by domain.
///
/// A crate's dependencies are left out unless asked for, since a session takes each domain from one library.
pub(super) fn library(module: &str, domains: &[&str]) -> Result<Vec<Entry>> {
    let all: Vec<_> = Registry::global()?.entries().collect();
    if let Some(domain) = domains.iter().find(|&&domain| all.iter().all(|op| op.definition.domain != domain))
    {
        let error = error!(Registry: "no op has the domain `{domain}`");
        let error = error.with_help("link the crate that declares it with `use my_ops as _;`");
        return Err(error.suggest(domain, all.iter().map(|op| op.definition.domain)));
    }
    let is_asked_for = |op: &Entry| match domains {
        [] => crate_of(op.definition.module) == crate_of(module),
        _ => domains.contains(&op.definition.domain),
    };
    let name = |op: &Entry| (op.definition.domain, op.definition.name);
    let by_name = all.chunk_by(|one, other| name(one) == name(other));
    let ops: Vec<_> = by_name.filter_map(|versions| exported(versions).ok()).filter(is_asked_for).collect();
    if ops.is_empty() {
        let error = error!(Registry: "`{}` has no op that can run in onnxruntime", crate_of(module));
        return Err(error.with_help("`opweave ops --onnxruntime` gives the reasons"));
    }
    Ok(ops)
}

/// The kernels of an op. onnxruntime takes the first that fits a node's inputs, and its outputs' types from that.
pub(super) fn overloads(definition: &OpDefinition) -> Vec<Overload> {
    let is_erased = |port: &&Port| port.ty == PortType::Any;
    // No input tells these, so they stay open for the shape callback or the model's declaration to settle.
    let is_open = |parameter: usize| {
        let binds = |port: &Port| port.ty == PortType::Parameter(parameter) && port.arity != Arity::Optional;
        definition.types[parameter].attribute.is_some() && !definition.inputs.iter().any(binds)
    };
    let has_open = (0..definition.types.len()).any(is_open);
    // onnxruntime gives an open output the type of the last open input. Unless that is the right guess, the
    // first erased input is treated as one more type parameter.
    let mut erased = definition.inputs.iter().filter(is_erased);
    let first_erased = erased.next().filter(|_| has_open || erased.next().is_some());

    let shared = |types: &[DataType]| types.iter().copied().filter(|&dtype| is_shared(dtype)).collect();
    let mut choices: Vec<Vec<DataType>> = (definition.types.iter().enumerate())
        .map(|(index, parameter)| if is_open(index) { Vec::new() } else { shared(parameter.allowed) })
        .collect();
    choices.push(if first_erased.is_some() { shared(DataType::ALL) } else { Vec::new() });

    let overload = |mut number: usize| {
        let pick = |choices: &Vec<DataType>| {
            let digit = number % choices.len().max(1);
            number /= choices.len().max(1);
            choices.get(digit).copied().unwrap_or(DataType::Undefined)
        };
        let types: Vec<_> = choices.iter().map(pick).collect();
        let type_of = |port: &Port, follows_first: bool| match port.ty {
            PortType::Parameter(index) => types[index],
            PortType::Accumulator(index) => types[index].accumulator(),
            PortType::Fixed(dtype) => dtype,
            PortType::Any if follows_first => types[definition.types.len()],
            PortType::Any => DataType::Undefined,
        };
        let input = |port| type_of(port, first_erased.is_some_and(|first| std::ptr::eq(first, port)));
        let output = |port: &Port| type_of(port, port.kind != PortKind::HostOut);
        Overload {
            inputs: definition.inputs.iter().map(input).collect(),
            outputs: definition.outputs.iter().map(output).collect(),
        }
    };
    // A parameter of scratch tensors alone would repeat a kernel, which onnxruntime refuses.
    let (count, mut seen) = (choices.iter().map(|types| types.len().max(1)).product(), BTreeSet::new());
    (0..count).map(overload).filter(|overload| seen.insert(overload.clone())).collect()
}
