//! Tests a pattern on graphs that are made up from its header. It is the only pattern that is applied, and each graph
//! is computed node by node, before and after.

mod build;
mod outline;

use cranelift_entity::SecondaryMap;

use self::build::Example;
use super::accuracy::Reference;
use super::compare::precision;
use super::{Fault, FaultKind, PatternVerdict};
use crate::ir::{Facts, Graph, Machine, evaluate};
use crate::kernel::Pool;
use crate::session::Options;
use crate::session::compile::Compiler;
use crate::session::passes::first_segment;
use crate::tensor::Tensor;
use crate::transform::pattern::{Pattern, apply_only};
use crate::transform::{Segment, make_functional, merge_duplicates};
use crate::{Context, Result, error};

/// How many graphs are made up at most, and how many rewrites are enough.
const ATTEMPTS: u64 = 400;
const ENOUGH: usize = 48;

pub(super) fn check(pattern: &'static Pattern) -> PatternVerdict {
    let mut verdict = PatternVerdict { name: pattern.name, module: pattern.module, rewrites: 0, fault: None };
    for example in (0..ATTEMPTS).filter_map(|attempt| build::example(pattern, attempt).ok()) {
        match try_on(pattern, &example) {
            Ok(is_rewritten) => verdict.rewrites += usize::from(is_rewritten),
            Err(error) => {
                let detail = error.message().to_owned();
                verdict.fault = Some(Fault { kind: FaultKind::Rewrite, detail, sample: example.to_string() });
            }
        }
        if verdict.fault.is_some() || verdict.rewrites == ENOUGH {
            break;
        }
    }
    verdict
}

/// Returns whether the pattern rewrote the example. One that is not valid, or cannot be planned whole, is passed over.
fn try_on(pattern: &'static Pattern, example: &Example) -> Result<bool> {
    let compiler = Compiler::new(Options::default().threads(1), std::iter::empty(), 0)?;
    let mut context = compiler.pass_context();
    let Ok(Segment { graph: mut before, boundary }) = first_segment(example.graph.clone(), &mut context)
    else {
        return Ok(false);
    };
    if boundary.end < example.graph.nodes().count() {
        return Ok(false);
    }
    make_functional(&mut before, &mut context)?;
    merge_duplicates(&mut before, &mut context.lineage)?;
    let mut after = before.clone();
    let rewrites = apply_only(&mut after, &mut context, pattern);
    if matches!(rewrites, Ok(0)) {
        return Ok(false);
    }
    let inputs: Vec<_> = boundary.imports.iter().map(|&input| example.feed(input).cloned()).collect();
    let Ok(wanted) = compute(&before, &inputs) else { return Ok(false) };
    rewrites?;
    let found = compute(&after, &inputs).map_err(|error| error!("the replacement fails: {error}"))?;

    let types = before.values.values().chain(after.values.values()).filter_map(|value| value.dtype);
    let reference = Reference {
        inputs: &inputs,
        is_data: &|_| true,
        compute: &|inputs| compute(&before, inputs),
        precision: types.map(precision).fold(0.0, f64::max),
        least_scale: 1.0,
    };
    reference.compare("the result", 0, &found[0], &wanted[0])?;
    Ok(true)
}

/// The outputs of a specialised graph.
fn compute(graph: &Graph, inputs: &[Option<Tensor>]) -> Result<Vec<Tensor>> {
    let pool = Pool::serial();
    let mut tensors = SecondaryMap::<_, Option<Tensor>>::new();
    for (id, value) in &graph.values {
        tensors[id] = value.constant().cloned();
    }
    for (&id, input) in graph.inputs.iter().zip(inputs) {
        tensors[id] = input.clone();
    }
    for id in graph.order()? {
        let node = &graph[id];
        let facts: Vec<_> =
            node.inputs.iter().map(|input| tensors[(*input)?].as_ref().map(Facts::of)).collect();
        let results = evaluate(&node.op, &facts, &node.wanted_outputs(), &mut Machine::new(&pool))
            .at(|| node.op.to_string())?;
        for (output, result) in node.output_values().zip(results.into_iter().flatten()) {
            tensors[output] = Some(result);
        }
    }
    let output = |&id: &_| tensors[id].clone().ok_or_else(|| error!(Internal: "an output was not computed"));
    graph.output_ids().iter().map(output).collect()
}
