//! Expands a composite op into a graph of its own.

use super::{
    Expansion, Facts, Graph, Operator, PortType, Signature, Subgraph, ValueData, ValueId, ValueKind,
};
use crate::error::guard;
use crate::tensor::DataType;
use crate::{Result, ensure, error};

/// Far more than any set of ops needs, so reaching it means that a composite uses itself.
const MAX_DEPTH: u32 = 32;

/// The body of a composite, for these inputs. It has an input for each that is present (unused, if that is
/// a constant, which the body holds instead) and an output for each that is wanted.
pub(crate) fn expand(
    op: &Operator,
    signature: &Signature,
    inputs: &[Option<Facts<'_>>],
    wanted: &[bool],
    depth: u32,
) -> Result<Subgraph> {
    Subgraph::new(build(op, signature, inputs, wanted, depth)?)
}

/// The value that stands, in a body, for each input that is present.
pub(crate) fn arguments<'a>(
    body: &'a Subgraph,
    inputs: &'a [Option<Facts<'_>>],
) -> impl Iterator<Item = ValueId> + 'a {
    // `build` adds a constant straight after the input that it replaces.
    let stand_in = |(input, facts): (&ValueId, &Facts<'_>)| {
        ValueId::from_u32(input.as_u32() + u32::from(facts.data.is_some()))
    };
    body.graph().inputs.iter().zip(inputs.iter().flatten()).map(stand_in)
}

pub(in crate::ir) fn build(
    op: &Operator,
    signature: &Signature,
    inputs: &[Option<Facts<'_>>],
    wanted: &[bool],
    depth: u32,
) -> Result<Graph> {
    ensure!(depth < MAX_DEPTH, Limit: "composites are nested more than {MAX_DEPTH} deep; does one use itself?");
    let definition = op.definition();
    let mut body = Graph::new();
    body.depth = depth + 1;
    let mut add_input = |facts: &Facts<'_>| {
        let stream = body.values.push(ValueData::new(ValueKind::Stream, facts.dtype, facts.info.cloned()));
        body.inputs.push(stream);
        let id = facts.data.map_or(stream, |tensor| body.push_constant(tensor.clone()));
        body.handle(id)
    };
    let values: Vec<_> = inputs.iter().map(|input| input.as_ref().map(&mut add_input)).collect();
    let expansion = Expansion {
        types: &signature.types,
        dims: &signature.dims,
        inputs: &values,
        output_count: wanted.len(),
        derived: Some(op.derived()),
    };
    let outputs = guard(|| op.expand(&mut body, &expansion))?;

    let is_list = definition.outputs.last().is_some_and(|port| port.arity == super::Arity::Variadic);
    ensure!(!is_list || outputs.len() == wanted.len(), Graph: "the op gives {} outputs, but the node has {}", outputs.len(), wanted.len());
    for index in (0..wanted.len()).filter(|&index| wanted[index]) {
        let absent = || error!(Graph: "the op does not give output {index} for these inputs and attributes");
        let id = body.id_of(outputs.get(index).copied().flatten().ok_or_else(absent)?)?;
        let declared = match definition.output(index).map(|port| port.ty) {
            Some(PortType::Parameter(parameter)) => signature.types.get(parameter).copied(),
            Some(PortType::Fixed(dtype)) => Some(dtype),
            _ => None,
        };
        if let Some((declared, found)) = declared.zip(body[id].dtype) {
            let agree = declared == found || (declared, found) == (DataType::U64, DataType::String);
            ensure!(agree, Type: "output {index} is declared as {declared}, but the body gives {found}");
        }
        body.push_output(id);
    }
    Ok(body)
}
