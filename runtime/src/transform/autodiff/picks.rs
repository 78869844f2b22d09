//! The slices that a loop's body picks from a captured tensor, as `Scan` does from its inputs.
//!
//! The gradient of one pick is as large as the whole tensor, so summing them iteration by iteration would take a time
//! that grows with the square of their number. Instead the backward loop stacks the gradients of the slices, and the op is
//! differentiated once, as if it had picked them all together.

use super::sweep::{Contributions, Step, Sweeper};
use crate::error::guard;
use crate::ir::{Contents, Graph, Infer, Operator, Slot, Split, Value, ValueId};
use crate::system::Permute;
use crate::{Context, Result};

/// A node of a body that reads slices of one of its inputs.
pub(super) struct Pick {
    op: Operator,
    /// The index of that input.
    pub capture: usize,
    /// Which of the node's two inputs that is.
    table: usize,
    axis: usize,
    pub indices: ValueId,
    pub output: ValueId,
}

impl Pick {
    /// The picks from an input of a body, if it has no other use.
    pub(super) fn all_from(body: &Graph, capture: usize) -> Result<Option<Vec<Self>>> {
        let table = &body[body.inputs[capture]];
        if table.output_uses > 0 {
            return Ok(None);
        }
        let mut picks = Vec::new();
        for &slot in table.uses.iter().filter(|slot| body[slot.node].touches(slot.index as usize)) {
            let Some(pick) = Self::at(body, capture, slot)? else { return Ok(None) };
            picks.push(pick);
        }
        Ok(Some(picks))
    }

    fn at(body: &Graph, capture: usize, slot: Slot) -> Result<Option<Self>> {
        let node = &body[slot.node];
        let definition = node.definition();
        if node.signature.is_none() || node.inputs.len() != 2 || node.outputs.len() != 1 {
            return Ok(None);
        }
        let facts = body.facts_of(&node.inputs);
        let declared = guard(|| node.op.split(&Infer::reading(definition, &facts))).at(|| node.describe())?;
        let (name, axis) = match declared {
            Some(Split::Rows { table, .. }) => (table, 0),
            Some(Split::Slices { table, axis, .. }) => (table, axis),
            _ => return Ok(None),
        };
        let table = slot.index as usize;
        let is_table = definition.input(table).is_some_and(|port| port.name == name);
        let values = node.input(1 - table).zip(node.output(0)).filter(|_| is_table);
        Ok(values.map(|(indices, output)| Self {
            op: node.op.clone(),
            capture,
            table,
            axis,
            indices,
            output,
        }))
    }
}

impl Sweeper<'_> {
    /// The gradient of `table`, given a pick's indices and gradients with a first axis for the iterations.
    pub(super) fn all_picks(
        &mut self,
        graph: &mut Graph,
        pick: &Pick,
        table: ValueId,
        indices: Value,
        mut gradients: Value,
        known: &mut Contents,
    ) -> Result<Contributions> {
        if pick.axis > 0 {
            let mut perm: Vec<_> = (1..graph.rank(gradients)?).collect();
            perm.insert(pick.axis.min(perm.len()), 0);
            gradients = Permute { perm }.apply(graph, gradients)?;
        }
        let mut inputs = [Some(indices); 2];
        inputs[pick.table] = Some(graph.handle(table));
        let id = graph.add_node(pick.op.clone(), &inputs, &[true])?;
        let wanted = vec![pick.table == 0, pick.table == 1];
        self.step(graph, Step { id, gradients: vec![Some(gradients.id)], wanted, known })
    }
}
