//! Computes at compile time what depends only on constants and shapes.

use std::sync::Arc;

use cranelift_entity::EntitySet;

use super::memo::{Memo, Remembered, SMALL_BYTES};
use crate::ir::{
    Facts, Form, Graph, Inferred, Machine, Mutations, NodeId, Operator, PortKind, ValueId, ValueKind,
    evaluate, evaluate_inferred, infer_declared,
};
use crate::kernel::Pool;
use crate::limits::Limit;
use crate::system::Duplicate;
use crate::tensor::{Excerpt, Layout, Tensor};
use crate::watch::Watch;
use crate::{Context, Result};

type Results = Vec<Option<Tensor>>;

/// The folded weights of one model.
pub(crate) type Folds = Memo<Results>;

/// How much to fold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Folding {
    /// Only shapes, and arithmetic on short lists of integers.
    Shapes,
    /// Everything that reads and makes at most this many bytes, and makes not much more than it reads.
    UpTo(usize),
}

/// The most elements in what counts as a shape.
const SHAPE_LEN: usize = 64;
/// A result may be this large whatever its inputs, which allows for masks and position tables.
const FREE_BYTES: usize = 1 << 20;
/// Beyond that it may be this many times its inputs, which allows for widening 8-bit weights to `f32`.
const GROWTH: usize = 4;
/// A strided view of a constant up to this size is simply copied.
const COPIED_VIEW_BYTES: usize = 16 << 10;
/// With a limit on each fold, those of weights may make this many times the limit in all.
const LIMITED_FOLDS: usize = 16;

/// Folds for one plan.
pub(crate) struct Folder<'a> {
    pub folding: Folding,
    /// Whether the device has a budget, within which a copy of a weight is dear.
    pub memory_is_limited: bool,
    /// How many replicas run the plan.
    pub replicas: usize,
    /// Where patterns matched in earlier plans.
    pub recipes: Option<&'a super::Recipes>,
    memo: &'a Folds,
    pool: &'a Pool,
    /// The bytes that folds of weights have made.
    made: usize,
    /// What remains of [`Limits::folding_work`](crate::Limits::folding_work).
    work_left: u64,
    /// What the plan must hold, so that the next plan finds it.
    pub remembered: Vec<Arc<Remembered<Results>>>,
}

impl<'a> Folder<'a> {
    pub(crate) fn new(folding: Folding, memo: &'a Folds, pool: &'a Pool) -> Self {
        let work_left = Limit::folding_work().most;
        Self {
            folding,
            memory_is_limited: false,
            replicas: 1,
            recipes: None,
            memo,
            pool,
            made: 0,
            work_left,
            remembered: Vec::new(),
        }
    }

    /// The outputs of a node, if it can and should be folded. With `keep_views`, a large strided view is not.
    pub(super) fn fold(
        &mut self,
        op: &Operator,
        inputs: &[Option<Facts<'_>>],
        inferred: &Inferred,
        keep_views: bool,
    ) -> Result<Option<Results>> {
        let definition = op.definition();
        let is_meta = |index| definition.input_kind(index) == PortKind::Meta;
        let has_data = |(index, input): (usize, &Option<Facts<'_>>)| {
            input.is_none_or(|facts| facts.data.is_some() || is_meta(index))
        };
        // A node with no inputs makes a fresh tensor for others to overwrite; as a constant it would be a weight.
        let can_fold =
            !inputs.is_empty() && inputs.iter().enumerate().all(has_data) && inferred.effects.is_pure();
        if !can_fold || op.is_inplace() || matches!(definition.form, Form::Intrinsic | Form::Composite) {
            return Ok(None);
        }
        let data = || {
            inputs
                .iter()
                .enumerate()
                .map(|(index, input)| input.and_then(|facts| facts.data).filter(|_| !is_meta(index)))
        };
        let outputs = || inferred.outputs.iter().flatten().filter_map(|output| output.info.as_ref());
        let read: usize = data().flatten().map(|tensor| tensor.byte_len()).sum();
        let written = outputs().map(|info| info.bytes().unwrap_or(0)).fold(0, usize::saturating_add);
        let is_free = definition.form == Form::View && shares_storage(op, inputs, inferred);
        let is_worthwhile = match self.folding {
            Folding::Shapes => outputs()
                .all(|info| info.dtype().is_fixed_point() && info.rank() <= 1 && info.len() <= SHAPE_LEN),
            Folding::UpTo(_) if is_free => true,
            Folding::UpTo(_) if definition.form == Form::View && keep_views => written <= COPIED_VIEW_BYTES,
            Folding::UpTo(limit) => written <= limit.min(FREE_BYTES.max(read.saturating_mul(GROWTH))),
        };
        if !is_worthwhile {
            return Ok(None);
        }
        let flops = inferred.signature.as_ref().and_then(|signature| signature.flops).unwrap_or(0);
        let work = if is_free { 0 } else { flops.saturating_add(written as u64) };
        // Arithmetic on shapes is always done, since otherwise the plan would be cut there.
        if work > self.work_left.max(SMALL_BYTES as u64) {
            return Ok(None);
        }
        if let Folding::UpTo(limit) = self.folding
            && read > SMALL_BYTES
            && limit < usize::MAX
            && !is_free
        {
            if read > limit || self.made + written > limit.saturating_mul(LIMITED_FOLDS) {
                return Ok(None);
            }
            self.made += written;
        }
        self.work_left = self.work_left.saturating_sub(work);
        Watch::current().check()?;
        let compute = || evaluate_inferred(op, inputs, inferred, &mut Machine::new(self.pool));
        let all_wanted = inferred.outputs.iter().all(Option::is_some)
            && inferred.outputs.len() == definition.outputs.len();
        if read <= SMALL_BYTES || !all_wanted || (0..inputs.len()).any(is_meta) {
            return compute().map(Some);
        }
        let remembered =
            self.memo.get(op, data().map(|tensor| Some((tensor?.clone(), None))).collect(), compute)?;
        let results = remembered.value.clone();
        self.remembered.push(remembered);
        Ok(Some(results))
    }

    /// Part of a weight in memory of its own, which the plans that need it share.
    pub(crate) fn read(&mut self, part: &Excerpt) -> Result<Tensor> {
        if !part.is_in_file() && part.layout.is_contiguous() {
            return part.to_tensor();
        }
        let operand = (part.tensor.reshaped([part.tensor.len()])?, Some(part.layout.coalesced()));
        let remembered =
            self.memo.get(&Duplicate.into(), vec![Some(operand)], || Ok(vec![Some(part.to_tensor()?)]))?;
        let tensor = remembered.value[0].as_ref().map(|tensor| tensor.reshaped(part.layout.shape()));
        self.remembered.push(remembered);
        tensor.unwrap_or_else(|| part.to_tensor())
    }

    /// The pass: folds what earlier passes left or made. A large view of a weight stays a view if the kernels
    /// that read it can take its layout, so that a tied embedding's transpose is never copied.
    pub(crate) fn run(&mut self, graph: &mut Graph) -> Result<()> {
        let order = graph.order()?;
        let mutations = Mutations::of(graph, &order)?;
        let mut derived = EntitySet::<NodeId>::new();
        for &id in &order {
            let node = &graph[id];
            let is_fixed = |(index, input): (usize, ValueId)| {
                !node.touches(index)
                    || graph[input].kind == ValueKind::Constant
                    || graph.producer_of(input).is_some_and(|producer| derived.contains(producer))
            };
            if node.indexed_inputs().all(is_fixed)
                && node.effects.is_pure()
                && !mutations.involves(node)
                && !graph.topo_cons.involves(id)
            {
                derived.insert(id);
            }
        }
        for &id in order.iter().filter(|&&id| derived.contains(id)) {
            let node = &graph[id];
            let keep_views = node.output_values().flat_map(|output| &graph[output].uses).all(|slot| {
                let user = graph[slot.node].definition();
                !derived.contains(slot.node)
                    && user.form == Form::Kernel
                    && user.takes_strided(slot.index as usize)
            });
            let inputs = graph.facts_of(&node.inputs);
            let inferred = infer_declared(&node.op, &inputs, &node.wanted_outputs());
            let folded = inferred
                .and_then(|inferred| self.fold(&node.op, &inputs, &inferred, keep_views))
                .at(|| node.describe())?;
            drop(inputs);
            if let Some(results) = folded {
                become_constants(graph, id, results);
            }
        }
        Ok(())
    }
}

/// Folds, once for a model, the small constants that exporters write as nodes, so that no plan has to.
pub(crate) fn fold_literals(graph: &mut Graph) {
    if graph.iter_nodes().any(|(_, node)| node.op.is_inplace() || !node.mutated_inputs().is_empty()) {
        return;
    }
    let pool = Pool::serial();
    let is_small = |value: &crate::ir::ValueData| {
        value.info.as_ref().is_some_and(|info| info.bytes().is_ok_and(|bytes| bytes <= SMALL_BYTES))
    };
    let (ids, watch): (Vec<_>, _) = (graph.nodes_in(0..graph.node_bound()).collect(), Watch::current());
    for id in ids.into_iter().take_while(|_| watch.check().is_ok()) {
        let node = &graph[id];
        let is_literal = node.input_values().all(|input| graph[input].kind == ValueKind::Constant)
            && node.input_values().chain(node.output_values()).all(|value| is_small(&graph[value]))
            && (node.definition().form == Form::Composite || !node.inputs.is_empty())
            && node.effects.is_pure()
            && !graph.topo_cons.involves(id);
        // A node that fails is left for the plan, which reports it only if it is needed.
        let results = is_literal.then(|| {
            evaluate(
                &node.op,
                &graph.facts_of(&node.inputs),
                &node.wanted_outputs(),
                &mut Machine::new(&pool),
            )
        });
        if let Some(Ok(results)) = results {
            become_constants(graph, id, results);
        }
    }
}

fn become_constants(graph: &mut Graph, id: NodeId, results: Results) {
    for (output, tensor) in graph.remove(id).output_values().zip(results.into_iter().flatten()) {
        (graph[output].kind, graph[output].data) = (ValueKind::Constant, Some(tensor));
    }
}

/// Whether every output of a view is a contiguous part of its input.
fn shares_storage(op: &Operator, inputs: &[Option<Facts<'_>>], inferred: &Inferred) -> bool {
    let (Some(signature), Some(input)) = (&inferred.signature, inputs[0].and_then(|facts| facts.info)) else {
        return false;
    };
    let layouts = crate::ir::view::layouts(
        op,
        signature,
        inputs,
        inferred.outputs.len(),
        &Layout::contiguous(input.shape()),
    );
    layouts.is_ok_and(|layouts| layouts.iter().all(Layout::is_contiguous))
}
