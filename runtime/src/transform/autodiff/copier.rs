//! Copies nodes from one graph into another.

use cranelift_entity::SecondaryMap;

use crate::ir::{Graph, Label, NodeId, ValueData, ValueId, ValueKind};

/// What the values of one graph have become in another.
pub(super) struct Copier<'a> {
    from: &'a Graph,
    pub values: SecondaryMap<ValueId, Option<ValueId>>,
}

impl<'a> Copier<'a> {
    pub(super) fn new(from: &'a Graph) -> Self {
        Self { from, values: SecondaryMap::new() }
    }

    /// The copy of a value, which is made if there is none yet.
    pub(super) fn value(&mut self, into: &mut Graph, id: ValueId) -> ValueId {
        let ValueData { name, kind, dtype, info, data, settings, .. } = &self.from[id];
        *self.values[id].get_or_insert_with(|| {
            let (name, data, settings) = (name.clone(), data.clone(), settings.clone());
            into.values.push(ValueData {
                name,
                data,
                settings,
                ..ValueData::new(*kind, *dtype, info.clone())
            })
        })
    }

    /// Makes a value the next input of the other graph.
    pub(super) fn input(&mut self, into: &mut Graph, id: ValueId) {
        let copy = self.value(into, id);
        let input = &mut into[copy];
        (input.kind, input.data) = (ValueKind::Stream, None);
        input.declared = input.info.clone().map(|info| Box::new(info.into()));
        into.inputs.push(copy);
    }

    /// Copies nodes, which are in order, and the constraints between them.
    pub(super) fn nodes(
        &mut self,
        into: &mut Graph,
        nodes: &[NodeId],
        label: impl Fn(&Label) -> Label,
    ) -> Vec<NodeId> {
        let (from, mut copies) = (self.from, SecondaryMap::<NodeId, Option<NodeId>>::new());
        for &id in nodes {
            let node = &from[id];
            let inputs = node.inputs.iter().map(|input| input.map(|id| self.value(into, id))).collect();
            // An output that the other graph takes as an input is computed again, and not used.
            let mut output = |id: ValueId| {
                let copy = self.value(into, id);
                let is_taken = into[copy].kind != ValueKind::Activation;
                if is_taken {
                    into.values.push(ValueData::new(
                        ValueKind::Activation,
                        from[id].dtype,
                        from[id].info.clone(),
                    ))
                } else {
                    copy
                }
            };
            let outputs = node.outputs.iter().map(|id| id.map(&mut output)).collect();
            copies[id] = Some(into.connect(
                node.op.clone(),
                inputs,
                outputs,
                node.signature.clone(),
                node.effects,
                label(&node.label),
            ));
        }
        for (before, after, tied) in from.topo_cons.iter() {
            if let Some((before, after)) = copies[before].zip(copies[after]) {
                into.topo_cons.insert(before, after, tied);
            }
        }
        nodes.iter().filter_map(|&id| copies[id]).collect()
    }
}
