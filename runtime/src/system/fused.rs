//! Several ops that run as one step.

use super::OPWEAVE_DOMAIN;
use crate::ir::{Form, Inplace, Inputs, Node, PortKind, ValueId};
use crate::prelude::*;

/// Elementwise ops of one shape that run block by block in one pass, or as the epilogue of the kernel that
/// heads them.
#[op(domain = OPWEAVE_DOMAIN, intrinsic, private, infer = fused_outputs, samples = super::samples::fused)]
pub(crate) fn fused(inputs: &[In<Any>], #[attr] body: &Subgraph, outputs: &mut [Out<Any>]) {}

fn fused_outputs(op: &Fused, infer: &mut Infer) -> Result<()> {
    let outputs = op.body.infer(&infer.input_facts().iter().flatten().copied().collect::<Vec<_>>())?;
    infer.set_output_facts(outputs);
    Ok(())
}

/// A node seen as the ops that it runs: itself, or those that were fused into it.
#[derive(Clone, Copy)]
pub(crate) struct Region<'a> {
    node: &'a Node,
    /// Input `i` of the body is value `i` of its graph.
    body: Option<&'a Subgraph>,
}

impl<'a> Region<'a> {
    pub(crate) fn of(node: &'a Node) -> Self {
        let is_intrinsic = node.definition().form == Form::Intrinsic;
        Self {
            node,
            body: is_intrinsic.then(|| node.op.downcast::<Fused>()).flatten().map(|fused| &fused.body),
        }
    }

    pub(crate) fn body(self) -> Option<&'a Subgraph> {
        self.body
    }

    /// The ops, in order.
    pub(crate) fn members(self) -> impl Iterator<Item = &'a Node> {
        let inner = self.body.into_iter().flat_map(|body| body.order().iter().map(|&id| &body.graph()[id]));
        inner.chain(self.body.is_none().then_some(self.node))
    }

    /// The whole-tensor kernel, if there is one.
    pub(crate) fn kernel(self) -> Option<&'a Node> {
        self.members().next().filter(|first| first.definition().form == Form::Kernel)
    }

    /// Which of the node's inputs each input of the kernel is.
    pub(crate) fn kernel_inputs(self) -> impl Iterator<Item = Option<usize>> + 'a {
        let inputs: Inputs = self.kernel().map(|kernel| kernel.inputs.clone()).unwrap_or_default();
        let outer =
            move |index, input: ValueId| if self.body.is_some() { input.as_u32() as usize } else { index };
        inputs.into_iter().enumerate().map(move |(index, input)| Some(outer(index, input?)))
    }

    /// Each input of the node that its kernel finds in an output: that pair, with the node's own number for the input,
    /// and whether the kernel reads the old contents. The kernel's outputs are the node's first.
    pub(crate) fn inplace(self) -> impl Iterator<Item = (Inplace, bool)> + 'a {
        let definition = self.kernel().map(Node::definition);
        definition.into_iter().flat_map(move |definition| {
            definition.inplace.iter().filter_map(move |pair| {
                let input = self.kernel_inputs().nth(pair.input)??;
                Some((
                    Inplace::new(input, pair.output, pair.priority),
                    definition.input_kind(pair.input) != PortKind::Overwrite,
                ))
            })
        })
    }

    pub(crate) fn is_elementwise(self) -> bool {
        self.members().next().is_some_and(|first| first.definition().form == Form::Elementwise)
    }

    /// Whether an input can arrive in any layout.
    pub(crate) fn takes_strided(self, input: usize) -> bool {
        let Some(graph) = self.body.map(Subgraph::graph) else {
            return self.node.definition().takes_strided(input);
        };
        graph[graph.inputs[input]]
            .uses
            .iter()
            .all(|slot| graph[slot.node].definition().takes_strided(slot.index as usize))
    }

    /// The ops' names, joined by `+`.
    pub(crate) fn name(self) -> String {
        self.members().map(|member| member.op.to_string()).collect::<Vec<_>>().join("+")
    }

    /// The declared floating-point operations; an elementwise op that declares none counts one an element.
    pub(crate) fn flops(self, elements: usize) -> u64 {
        let flops = |member: &Node| {
            let fallback = if member.definition().form == Form::Elementwise { elements as u64 } else { 0 };
            member.signature.as_ref().and_then(|signature| signature.flops).unwrap_or(fallback)
        };
        self.members().map(flops).fold(0, u64::saturating_add)
    }
}
