//! Copies nodes from one graph into another, and replaces a composite by its body where it stands.

use cranelift_entity::SecondaryMap;

use crate::ir::{
    Facts, Graph, Label, NodeId, PortKind, Subgraph, ValueData, ValueId, ValueKind, composite, infer, mix,
};
use crate::system::Same;
use crate::{Context, Result, error};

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

/// Replaces a composite by its body, and returns the new nodes in order. Its outputs keep their ids.
///
/// The body is not shown the contents of a constant that `varies`, lest it build them into its structure.
pub(super) fn expand(
    graph: &mut Graph,
    id: NodeId,
    depth: u32,
    varies: impl Fn(ValueId) -> bool,
) -> Result<Vec<NodeId>> {
    let node = graph[id].clone();
    let signature = node.signature.as_ref().ok_or_else(|| error!(Internal: "a shape is unknown"))?;
    let mut facts = graph.facts_of(&node.inputs);
    for (index, input) in node.indexed_inputs() {
        if varies(input) && node.definition().input_kind(index) != PortKind::Known {
            facts[index] = facts[index].map(|facts| Facts { data: None, ..facts });
        }
    }
    let body = composite::expand(&node.op, signature, &facts, &node.wanted_outputs(), depth)
        .at(|| node.describe())?;
    let mut copier = Copier::new(body.graph());
    for (inner, outer) in composite::arguments(&body, &facts).zip(node.input_values()) {
        copier.values[inner] = Some(outer);
    }
    drop(facts);

    // Remote accesses are otherwise ordered by when they were added, and the body's are added last.
    if node.effects.reads_remote {
        let conflicts = graph.remote_conflicts(&graph.order()?);
        conflicts.into_iter().for_each(|(before, after)| graph.topo_cons.insert(before, after, false));
    }
    let (befores, afters): (Vec<_>, Vec<_>) =
        (graph.topo_cons.befores(id).collect(), graph.topo_cons.afters(id).collect());
    graph.remove(id);
    let added = splice(
        graph,
        &body,
        copier,
        &node.output_values().collect::<Vec<_>>(),
        &Label { within: node.label.within.or(Some(node.definition().name)), ..node.label.clone() },
    )?;
    for &new in &added {
        befores.iter().for_each(|&before| graph.topo_cons.insert(before, new, false));
        afters.iter().for_each(|&after| graph.topo_cons.insert(new, after, false));
    }
    Ok(added)
}

/// Adds a body's nodes so that they produce `outputs`, which have no producer.
fn splice(
    graph: &mut Graph,
    body: &Subgraph,
    mut copier: Copier<'_>,
    outputs: &[ValueId],
    label: &Label,
) -> Result<Vec<NodeId>> {
    let mut repeated = Vec::new();
    for (&inner, &outer) in body.graph().output_ids().iter().zip(outputs) {
        if body.graph()[inner].producer.is_some() && copier.values[inner].is_none() {
            copier.values[inner] = Some(outer);
        } else {
            repeated.push((inner, outer));
        }
    }
    let mut added = copier.nodes(graph, body.order(), |inner| Label {
        stream: mix(label.stream, inner.stream),
        ..label.clone()
    });
    for (inner, outer) in repeated {
        let source = copier.value(graph, inner);
        let (inputs, outputs) = ([Some(source)].into_iter().collect(), [Some(outer)].into_iter().collect());
        let inferred = infer(&Same.into(), &[Some(graph[source].facts())], &[true], 0)?;
        added.push(graph.connect(
            Same.into(),
            inputs,
            outputs,
            inferred.signature,
            inferred.effects,
            label.clone(),
        ));
    }
    Ok(added)
}
