//! Several ops that run as one step.

use super::OPWEAVE_DOMAIN;
use crate::ir::rowwise::RowProgram;
use crate::ir::{Form, Inplace, Inputs, Node, PortKind, ValueId, scratch_infos};
use crate::prelude::*;
use crate::sizes::Axes;

/// Elementwise ops of one shape that run block by block in one pass, or as the epilogue of the kernel that
/// heads them; or ops that run a few rows at a time.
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

    /// How it runs, if that is a few rows at a time.
    pub(crate) fn row_program(self) -> Option<&'a RowProgram> {
        self.node.signature.as_ref()?.row_program.as_deref()
    }

    /// Its first op, if that has this form and the region does not run by rows.
    fn first_of_form(self, form: Form) -> Option<&'a Node> {
        self.members().next().filter(|first| first.definition().form == form && self.row_program().is_none())
    }

    /// The whole-tensor kernel, if there is one.
    pub(crate) fn kernel(self) -> Option<&'a Node> {
        self.first_of_form(Form::Kernel)
    }

    /// The scratch tensors that it needs on this many threads, each with its axes for the whole family.
    pub(crate) fn scratch(self, threads: usize) -> Vec<(TensorInfo, Axes)> {
        if let Some(bytes) = self.row_program().and_then(|program| program.scratch_bytes(threads)) {
            return vec![(
                TensorInfo::new(DataType::U8, [bytes.present() as usize]),
                Axes::from_elem(bytes, 1),
            )];
        }
        let Some((kernel, signature)) =
            self.kernel().and_then(|kernel| Some((kernel, kernel.signature.as_ref()?)))
        else {
            return Vec::new();
        };
        let with_axes = |(index, info): (usize, TensorInfo)| {
            let mut axes = signature.scratch_axes(index);
            if info.rank() > axes.len() {
                axes.insert(0, threads.into());
            }
            (info, axes)
        };
        scratch_infos(&kernel.op, signature, threads).enumerate().map(with_axes).collect()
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
        self.first_of_form(Form::Elementwise).is_some()
    }

    /// Whether the planner chooses which input, if any, each output is written over.
    pub(crate) fn chooses_overwrites(self) -> bool {
        self.is_elementwise() || self.row_program().is_some()
    }

    /// Whether an input can arrive in any layout.
    pub(crate) fn takes_strided(self, input: usize) -> bool {
        if let Some(program) = self.row_program() {
            return program.takes_strided(input);
        }
        let Some(graph) = self.body.map(Subgraph::graph) else {
            return self.node.definition().takes_strided(input);
        };
        graph[graph.inputs[input]]
            .uses
            .iter()
            .all(|slot| graph[slot.node].definition().takes_strided(slot.index as usize))
    }

    /// The ops' names, joined by `+`. Views within a region are left out.
    pub(crate) fn name(self) -> String {
        let does_work = |member: &&Node| self.body.is_none() || member.definition().form != Form::View;
        self.members().filter(does_work).map(|member| member.op.to_string()).collect::<Vec<_>>().join("+")
    }

    /// The declared floating-point operations; an elementwise op that declares none counts one an element.
    pub(crate) fn flops(self, elements: usize) -> u64 {
        let flops = |member: &Node| {
            // The ops of a region of rows differ in size.
            let own = self.body.filter(|_| self.row_program().is_some()).zip(member.output(0));
            let elements = own.map_or(elements, |(body, output)| body.graph().info_of(output).len());
            let fallback = if member.definition().form == Form::Elementwise { elements as u64 } else { 0 };
            member.signature.as_ref().and_then(|signature| signature.flops).unwrap_or(fallback)
        };
        self.members().map(flops).fold(0, u64::saturating_add)
    }
}
