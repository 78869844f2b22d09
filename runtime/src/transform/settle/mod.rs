//! Works out, in place, the shapes that were unknown when a graph's nodes were added.
//!
//! Unlike `specialize`, it keeps the graph's values, calls and branches, so that the caller's handles stay
//! valid. It computes only the constants on which a shape depends.

mod loops;

use rustc_hash::FxHashMap;

use super::elaborate::expand_in_place;
use crate::ir::{Calls, Contents, Form, Graph, Mutations, NodeId, PortKind, Slot, Subgraph, ValueId, infer};
use crate::system::{Call, If, Loop};
use crate::tensor::{Tensor, TensorInfo};
use crate::{Context, Result};

/// The most elements in an argument whose contents may decide a shape in the callee.
const SHAPE_LEN: usize = 64;

type Arguments = Vec<(TensorInfo, Option<Tensor>)>;

/// Remembers the callees that it has settled, so that each is done once for each list of arguments.
#[derive(Default)]
pub(super) struct Settler(FxHashMap<usize, Vec<Settled>>);

struct Settled {
    /// Holding it keeps its identity from being reused.
    _callee: Subgraph,
    arguments: Arguments,
    result: Subgraph,
}

impl Settler {
    /// `known` may start with the contents of some inputs, which the graph is then right only for.
    pub(super) fn settle(&mut self, graph: &mut Graph, known: &mut Contents) -> Result<()> {
        graph.pin_all("the graph's shapes are inferred again");
        let order = graph.order()?;
        graph.mark_volatile(&Mutations::of(graph, &order)?, known);
        let mut pending: Vec<_> = order.into_iter().rev().map(|id| (id, 0)).collect();
        while let Some((id, depth)) = pending.pop() {
            if is_settled(graph, id) || graph[id].input_values().any(|input| graph[input].info.is_none()) {
                continue;
            }
            for (index, input) in graph[id].indexed_inputs().collect::<Vec<_>>() {
                if graph[id].definition().input_kind(index) == PortKind::Known
                    && graph[input].constant().is_none()
                    && let Some(tensor) = graph.contents(input, known, Calls::Skip)?
                {
                    let constant = graph.push_constant(tensor);
                    graph.set_input(Slot { node: id, index: index as u32 }, constant);
                }
            }
            self.settle_bodies(graph, id, known).at(|| graph[id].describe())?;
            let node = &graph[id];
            let inferred = infer(&node.op, &graph.facts_of(&node.inputs), &node.wanted_outputs(), depth)
                .at(|| node.describe())?;
            for (output, facts) in
                node.outputs.clone().into_iter().flatten().zip(inferred.outputs.into_iter().flatten())
            {
                (graph[output].dtype, graph[output].info) = (facts.dtype, facts.info);
            }
            (graph[id].signature, graph[id].effects) = (inferred.signature, inferred.effects);
            // A composite may compute shapes of its own, which inference does not follow.
            if graph[id].definition().form == Form::Composite
                && graph[id].signature.is_some()
                && !is_settled(graph, id)
            {
                let added = expand_in_place(graph, id, depth, |_| false)?;
                pending.extend(added.into_iter().rev().map(|id| (id, depth + 1)));
            }
        }
        Ok(())
    }

    /// Settles what a `Call`, an `If` or a `Loop` runs. An `If` whose condition follows from shapes becomes a `Call`.
    fn settle_bodies(&mut self, graph: &mut Graph, id: NodeId, known: &mut Contents) -> Result<()> {
        let (op, inputs): (_, Vec<_>) = (graph[id].op.clone(), graph[id].input_values().collect());
        if let Some(call) = op.downcast::<Call>() {
            graph[id].op =
                Call { callee: self.callee(graph, &call.callee, &inputs, known)?, ..call.clone() }.into();
        } else if let Some(branches) = op.downcast::<If>() {
            let condition =
                graph.contents(inputs[0], known, Calls::Skip)?.map(|condition| condition.bytes() != [0]);
            let mut branch = |condition| {
                let (body, arguments) = branches.branch(condition);
                self.callee(graph, body, &inputs[arguments], known)
            };
            if let Some(condition) = condition {
                let call = Call { callee: branch(condition)?, modified_inputs: Vec::new() };
                let arguments = inputs[branches.branch(condition).1].iter().copied().map(Some).collect();
                graph.replace_node(id, call.into(), arguments);
            } else if let (Ok(then_branch), Ok(else_branch)) = (branch(true), branch(false)) {
                // Otherwise a branch is wrong for these shapes, which is no fault unless it is taken.
                graph[id].op = If { then_branch, else_branch }.into();
            }
        } else if op.downcast::<Loop>().is_some() {
            self.settle_loop(graph, id, known)?;
        }
        Ok(())
    }

    /// A callee for just these arguments, which are values of `graph`.
    pub(super) fn callee(
        &mut self,
        graph: &Graph,
        callee: &Subgraph,
        arguments: &[ValueId],
        known: &mut Contents,
    ) -> Result<Subgraph> {
        callee.check_arguments(
            &arguments.iter().map(|&argument| graph[argument].facts()).collect::<Vec<_>>(),
        )?;
        self.body(callee, describe(graph, arguments, known)?)
    }

    fn body(&mut self, callee: &Subgraph, arguments: Arguments) -> Result<Subgraph> {
        let mut body = callee.graph().clone();
        let is_fixed = body.inputs.iter().all(|&input| body[input].info.is_some());
        if is_fixed && body.iter_nodes().all(|(id, _)| is_settled(&body, id)) {
            return Ok(callee.clone());
        }
        if let Some(done) =
            self.0.get(&callee.identity()).and_then(|all| all.iter().find(|done| done.arguments == arguments))
        {
            return Ok(done.result.clone());
        }
        let mut given = Contents::default();
        for (&input, (info, contents)) in callee.graph().inputs.iter().zip(&arguments) {
            body.fix_info(input, info.clone());
            given.insert(input, contents.clone());
        }
        self.settle(&mut body, &mut given)?;
        let result = callee.revised(body)?;
        self.0.entry(callee.identity()).or_default().push(Settled {
            _callee: callee.clone(),
            arguments,
            result: result.clone(),
        });
        Ok(result)
    }
}

/// The type and shape of each value, and its contents if they are known and may decide a shape.
fn describe(graph: &Graph, values: &[ValueId], known: &mut Contents) -> Result<Arguments> {
    let mut arguments = Vec::new();
    for &value in values {
        let info = graph.info(graph.handle::<()>(value))?;
        let may_be_shape =
            info.len() <= SHAPE_LEN && (!info.dtype().is_float() || graph[value].constant().is_some());
        let contents = if may_be_shape { graph.contents(value, known, Calls::Skip)? } else { None };
        arguments.push((info.clone(), contents));
    }
    Ok(arguments)
}

pub(super) fn is_settled(graph: &Graph, id: NodeId) -> bool {
    graph[id].signature.is_some() && graph[id].output_values().all(|output| graph[output].info.is_some())
}
