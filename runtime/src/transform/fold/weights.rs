//! Folds what is made from weights, once patterns have seen it.
//!
//! Only the values that the rest of the graph reads are kept. Each is remembered by how it is made, from which
//! weights and by which ops, so the next plan finds it without any of the values in between.

use std::sync::{Arc, LazyLock, OnceLock};

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

use super::{Candidate, Folder, become_constants, read_values};
use crate::ir::{Facts, Form, Graph, Machine, NodeId, ValueId, evaluate};
use crate::system::Duplicate;
use crate::tensor::{Excerpt, Tensor};
use crate::transform::memo::{Memo, Operand, Remembered};
use crate::watch::Watch;
use crate::{Context, Result, error};

type Results = Vec<Option<Tensor>>;

/// The results of a node, if some plan has needed them for more than making others.
pub(crate) type Folded = OnceLock<Results>;

/// All sessions share it, so those of one loaded model share their folded weights.
static FOLDS: LazyLock<Memo<Folded>> = LazyLock::new(Memo::default);

/// The nodes that are to be folded.
type Chosen = FxHashMap<NodeId, Arc<Remembered<Folded>>>;

/// The pass. A large view of a weight stays a view if the kernels that read it can take its layout, so that a tied
/// embedding's transpose is never copied.
pub(crate) fn fold_weights(graph: &mut Graph, folder: &mut Folder<'_>) -> Result<()> {
    let mut fixed = EntitySet::new();
    let mut order = graph.order()?;
    order.retain(|&id| {
        let is_fixed = is_foldable(graph, id, |producer| fixed.contains(producer));
        is_fixed && fixed.insert(id)
    });
    let mut chosen = Chosen::default();
    for &id in &order {
        let keep_views = graph[id].output_values().flat_map(|output| &graph[output].uses).all(|slot| {
            let user = graph[slot.node].definition();
            !fixed.contains(slot.node) && user.form == Form::Kernel && user.takes_strided(slot.index as usize)
        });
        folder.choose(graph, id, keep_views, &mut chosen)?;
    }

    let is_needed = |value: ValueId| {
        graph[value].output_uses > 0 || graph[value].uses.iter().any(|slot| !chosen.contains_key(&slot.node))
    };
    order.retain(|id| chosen.contains_key(id) && graph[*id].output_values().any(is_needed));
    for (id, results) in order.iter().zip(folder.compute(graph, &chosen, &order)?) {
        become_constants(graph, *id, results);
    }
    Ok(())
}

/// Whether a node reads only constants that are the same for every shape, and results of nodes that `is_folded`.
fn is_foldable(graph: &Graph, id: NodeId, is_folded: impl Fn(NodeId) -> bool) -> bool {
    let node = &graph[id];
    let is_fixed = |input: ValueId| {
        graph[input].constant().is_some() || graph.producer_of(input).is_some_and(&is_folded)
    };
    !node.inputs.is_empty()
        && read_values(&node.op, &node.inputs).all(is_fixed)
        && node.input_values().all(|input| graph[input].varying.is_none())
        && node.can_fold()
        && !node.op.is_inplace()
        && !graph.topo_cons.involves(id)
}

impl Folder<'_> {
    /// The contents of a value that is made from constants, now. Returns `None` if that is more than may be folded.
    pub(in crate::transform) fn force(&mut self, graph: &Graph, value: ValueId) -> Result<Option<Tensor>> {
        let Some(slot) = graph[value].producer else { return Ok(graph[value].constant().cloned()) };
        let mut chosen = Chosen::default();
        let mut pending = vec![(slot.node, false)];
        while let Some((id, has_inputs)) = pending.pop() {
            if chosen.contains_key(&id) {
                continue;
            }
            if !has_inputs {
                pending.push((id, true));
                let inputs = read_values(&graph[id].op, &graph[id].inputs);
                pending.extend(inputs.filter_map(|input| Some((graph.producer_of(input)?, false))));
            } else if !self.choose(graph, id, false, &mut chosen)? {
                return Ok(None);
            }
        }
        Ok(self.compute(graph, &chosen, &[slot.node])?.swap_remove(0).swap_remove(slot.index as usize))
    }

    /// Adds a node to those that are to be folded, if all that it reads is among them and it is worth folding.
    fn choose(&mut self, graph: &Graph, id: NodeId, keep_views: bool, chosen: &mut Chosen) -> Result<bool> {
        let node = &graph[id];
        let signature =
            node.signature.as_ref().filter(|_| is_foldable(graph, id, |other| chosen.contains_key(&other)));
        let Some(signature) = signature else { return Ok(false) };
        let inputs = graph.facts_of(&node.inputs);
        let outputs: Vec<_> = node.output_values().map(|output| graph.info_of(output)).collect();
        let candidate = Candidate {
            op: &node.op,
            inputs: &inputs,
            outputs: &outputs,
            signature,
            output_count: node.outputs.len(),
        };
        if !self.takes_on(&candidate, candidate.shares_storage(), keep_views) {
            return Ok(false);
        }

        let mut operands = vec![Operand::Tensor(Tensor::vector(node.wanted_outputs()), None)];
        for (index, input) in node.inputs.iter().enumerate() {
            operands.push(match input.map(|input| &graph[input]) {
                None => Operand::Absent,
                Some(value) => match (value.constant(), value.producer) {
                    _ if !node.touches(index) => Operand::Info(value.info.clone()),
                    (Some(tensor), _) => Operand::Tensor(tensor.clone(), None),
                    (None, Some(slot)) => Operand::Result(chosen[&slot.node].id, slot.index),
                    (None, None) => return Err(error!(Internal: "a folded node reads an input")),
                },
            });
        }
        let remembered = FOLDS.get(&node.op, operands);
        self.remembered.push(remembered.clone());
        chosen.insert(id, remembered);
        Ok(true)
    }

    /// The results of some of the chosen nodes. Those of the others are dropped as soon as they have been read.
    fn compute(&mut self, graph: &Graph, chosen: &Chosen, wanted: &[NodeId]) -> Result<Vec<Results>> {
        let sources = |id: NodeId| {
            read_values(&graph[id].op, &graph[id].inputs).filter_map(|input| graph.producer_of(input))
        };
        let mut readers = FxHashMap::<NodeId, usize>::default();
        for source in chosen.keys().flat_map(|&id| sources(id)) {
            *readers.entry(source).or_default() += 1;
        }
        let mut passing = FxHashMap::<NodeId, Results>::default();
        let mut all = Vec::with_capacity(wanted.len());
        for &goal in wanted {
            let mut pending = vec![goal];
            while let Some(&id) = pending.last() {
                let results_of = |id: NodeId| chosen[&id].value.get().or(passing.get(&id));
                if results_of(id).is_some() {
                    pending.pop();
                } else if let Some(source) = sources(id).find(|&source| results_of(source).is_none()) {
                    pending.push(source);
                } else {
                    let results = self.run(graph, id, results_of).at(|| graph[id].describe())?;
                    passing.insert(id, results);
                    for source in sources(id) {
                        let left = readers
                            .entry(source)
                            .and_modify(|left| *left = left.saturating_sub(1))
                            .or_default();
                        if *left == 0 {
                            passing.remove(&source);
                        }
                    }
                }
            }
            let results = || {
                let results = passing.remove(&goal).unwrap_or_default();
                results.into_iter().map(|result| result.map(Tensor::into_weight)).collect()
            };
            all.push(chosen[&goal].value.get_or_init(results).clone());
        }
        Ok(all)
    }

    fn run<'r>(
        &self,
        graph: &'r Graph,
        id: NodeId,
        results_of: impl Fn(NodeId) -> Option<&'r Results>,
    ) -> Result<Results> {
        Watch::current().check()?;
        let node = &graph[id];
        let facts = |input: ValueId| {
            let computed =
                graph[input].producer.and_then(|slot| results_of(slot.node)?[slot.index as usize].as_ref());
            computed.map_or(graph[input].facts(), Facts::of)
        };
        let touched = |(index, input): (usize, &Option<ValueId>)| {
            input.map(|input| if node.touches(index) { facts(input) } else { graph[input].facts() })
        };
        let inputs: Vec<_> = node.inputs.iter().enumerate().map(touched).collect();
        evaluate(&node.op, &inputs, &node.wanted_outputs(), &mut Machine::new(self.pool))
    }

    /// A weight in memory of its own, which the plans that need it share.
    pub(crate) fn read(&mut self, weight: &Tensor) -> Result<Tensor> {
        let SharedCopy { tensor, remembered } = SharedCopy::of(&Excerpt::whole(weight))?;
        self.remembered.extend(remembered);
        Ok(tensor)
    }
}

/// Part of a weight, in memory that all who need that part share, and that is freed with the last of them.
pub(crate) struct SharedCopy {
    pub tensor: Tensor,
    remembered: Option<Arc<Remembered<Folded>>>,
}

impl SharedCopy {
    pub(crate) fn of(part: &Excerpt) -> Result<Self> {
        if !part.is_in_file() && part.layout.is_contiguous() {
            return Ok(Self { tensor: part.to_tensor()?, remembered: None });
        }
        let operand =
            Operand::Tensor(part.tensor.reshaped([part.tensor.len()])?, Some(part.layout.coalesced()));
        let remembered = FOLDS.get(&Duplicate.into(), vec![operand]);
        if remembered.value.get().is_none() {
            let _ = remembered.value.set(vec![Some(part.to_tensor()?.into_weight())]);
        }
        let copy = remembered.value.get().and_then(|results| results[0].as_ref());
        let tensor = copy.map_or_else(|| part.to_tensor(), |copy| copy.reshaped(part.layout.shape()))?;
        Ok(Self { tensor, remembered: Some(remembered) })
    }
}
