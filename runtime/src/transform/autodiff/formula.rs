//! The gradient of a kernel that names a formula.
//!
//! The kernel stays in the forward pass. The formula is added to the backward pass and swept by itself, so only
//! those of its parts that the gradient reads are computed, and nothing but the kernel's inputs is kept for it.

use super::sweep::{Contributions, Step, Sweeper};
use super::trace::{Trace, unknown_shape};
use crate::ir::{Graph, Node, NodeId, ValueId};
use crate::{Context, Result, ensure, error};

impl Sweeper<'_> {
    pub(super) fn formula(&mut self, graph: &mut Graph, step: Step<'_>) -> Result<Contributions> {
        let kernel = graph[step.id].clone();
        let definition = kernel.definition();
        if self.opened.iter().any(|&outer| std::ptr::eq(outer, definition)) {
            let error = error!(Graph: "the formula of {0} uses {0} itself", definition.name);
            return Err(
                error.with_help("write the formula with other ops, or give the kernel `grad = a_function`")
            );
        }
        let formula = add_formula(graph, &kernel)?;

        let mut seeds = Vec::new();
        for (output, gradient) in graph[formula].outputs.iter().zip(&step.gradients) {
            seeds.extend(output.zip(*gradient));
        }
        let provided: Vec<ValueId> = seeds.iter().map(|seed| seed.0).collect();
        let mut required = Vec::new();
        for (index, input) in kernel.indexed_inputs() {
            // The sweep sums over all the uses of a value that is given twice.
            if step.wanted[index] && !required.contains(&input) {
                required.push(input);
            }
        }
        let trace = Trace::among(graph, &[formula], &provided, &required)?;
        self.opened.push(definition);
        let gradients = self.sweep(graph, &trace, &seeds, &required, step.known);
        self.opened.pop();
        let pairs = required.into_iter().zip(gradients?);
        Ok(pairs.filter_map(|(input, gradient)| Some((input, gradient?))).collect())
    }
}

/// Applies a kernel's formula to its inputs, and checks what the compiler could not.
fn add_formula(graph: &mut Graph, kernel: &Node) -> Result<NodeId> {
    let definition = kernel.definition();
    let op = kernel.op.formula()?.ok_or_else(|| error!(Graph: "{} names no formula", definition.name))?;
    let place = || format!("its formula, {op}");
    let inputs: Vec<_> = kernel.inputs.iter().map(|input| input.map(|id| graph.handle(id))).collect();
    let id = graph.add_node(op.clone(), &inputs, &op.with_required(&kernel.wanted_outputs())).at(place)?;
    ensure!(graph[id].effects.is_pure(), Graph: "{} has an effect, or draws random numbers", place());
    for (index, (own, theirs)) in kernel.outputs.iter().zip(&graph[id].outputs).enumerate() {
        let Some((own, theirs)) = own.zip(*theirs) else { continue };
        let name = definition.output(index).map_or("?", |port| port.name);
        let own = graph.info_of(own);
        let theirs = graph[theirs].info.as_ref().ok_or_else(|| unknown_shape(graph, theirs))?;
        ensure!(own == theirs, Shape: "`{name}` is {own:?}, but {}, gives {theirs:?}", place());
    }
    Ok(id)
}
