//! Keeps the updates of a training step out of the way of the other passes.
//!
//! No pass may touch the readers of memory that a node writes. But an update comes after every reader of its
//! variables, so it can be taken out while passes run, and put back at the end.

use cranelift_entity::EntitySet;

use crate::Result;
use crate::ir::{Form, Graph, Mutations, Node, NodeId, ValueId, ValueKind};
use crate::system::Duplicate;

/// Runs `passes` on the graph less its updates. With `opens_views`, views of the updated variables then alias
/// them for certain, which the planner would not otherwise allow, and no pass may follow.
pub(crate) fn without_updates<R>(
    graph: &mut Graph,
    opens_views: bool,
    passes: impl FnOnce(&mut Graph) -> Result<R>,
) -> Result<R> {
    let updates: Vec<_> = updates(graph)?.into_iter().map(|id| graph.remove(id)).collect();
    if updates.is_empty() {
        return passes(graph);
    }
    // As outputs, their operands are kept, and are followed through every rewrite.
    let first = graph.output_ids().len();
    updates.iter().flat_map(Node::input_values).for_each(|input| graph.push_output(input));
    let result = passes(graph)?;

    let mut variables = EntitySet::new();
    variables.extend(updates.iter().flat_map(written));
    if opens_views {
        open_views(graph, variables.clone())?;
    }
    let mut operands = Vec::new();
    while graph.output_ids().len() > first {
        operands.push(graph.remove_output(graph.output_ids().len() - 1)?.id);
    }
    let mut restored = Vec::new();
    for mut node in updates {
        for input in node.inputs.iter_mut().flatten() {
            let operand = operands.pop().expect("no pass removes an output");
            // A pass found that the operand equals a variable, which may be updated first.
            *input = if operand != *input && variables.contains(operand) {
                let inputs = [Some(operand)].into_iter().collect();
                let copy = graph.insert(Duplicate.into(), inputs, &[true], node.label.clone())?;
                graph[copy].output(0).expect("a copy has an output")
            } else {
                operand
            };
        }
        restored.push(node);
    }
    for node in restored {
        graph.connect(node.op, node.inputs, node.outputs, node.signature, node.effects, node.label);
    }
    graph.pin_conflicts(&graph.order()?)?;
    Ok(result)
}

fn written(node: &Node) -> impl Iterator<Item = ValueId> + '_ {
    node.mutated_inputs().into_iter().filter_map(|input| node.input(input))
}

/// The nodes after the loss that write whole variables, and that nothing has to follow.
fn updates(graph: &Graph) -> Result<Vec<NodeId>> {
    let is_whole_variable = |value: ValueId| {
        graph[value].kind == ValueKind::Variable
            && graph[value].uses.iter().all(|slot| !graph[slot.node].is_certain_view())
    };
    let is_update = |&(id, node): &(NodeId, &Node)| {
        node.settings().after_loss
            && node.has_side_effect()
            && node.effects.is_pure()
            && written(node).all(is_whole_variable)
            && node.output_values().all(|output| !graph[output].is_used())
            && graph.topo_cons.afters(id).next().is_none()
    };
    let mut updates: Vec<_> = graph.iter_nodes().filter(is_update).map(|(id, _)| id).collect();
    if !updates.is_empty() {
        let (order, mut followed) = (graph.order()?, EntitySet::new());
        followed
            .extend(Mutations::of(graph, &order)?.conflicts(graph, &order).into_iter().map(|pair| pair.0));
        updates.retain(|&id| !followed.contains(id));
    }
    Ok(updates)
}

fn open_views(graph: &mut Graph, variables: EntitySet<ValueId>) -> Result<()> {
    let order = graph.order()?;
    let mutations = Mutations::of(graph, &order)?;
    let mut layouts = rustc_hash::FxHashMap::default();
    for variable in variables.keys().filter(|&id| variables.contains(id) && !mutations.is_volatile(id)) {
        layouts.insert(variable, crate::tensor::Layout::contiguous(graph.info_of(variable).shape()));
    }
    for id in order {
        let node = &graph[id];
        let stays_inside = |output: ValueId| graph[output].output_uses == 0 && !mutations.is_volatile(output);
        if node.definition().form == Form::View
            && node.output_values().all(stays_inside)
            && let Some(views) = node.input(0).and_then(|input| graph.view_layouts(id, layouts.get(&input)?))
        {
            layouts
                .extend(node.outputs.iter().zip(views).filter_map(|(output, view)| Some(((*output)?, view))));
            graph[id].op = graph[id].op.with_inplace(true);
        }
    }
    Ok(())
}
