//! Computes at compile time what depends only on constants and shapes.
//!
//! Shapes and small constants are folded as they are met. What is made from a weight waits until patterns have seen
//! how it is made: see [`weights`].

mod literals;
mod weights;

use std::sync::Arc;

use cranelift_entity::EntitySet;
pub(crate) use literals::fold_literals;
use rustc_hash::FxHashSet;
pub(crate) use weights::{Folded, SharedCopy, fold_weights};

use super::memo::{Remembered, SMALL_BYTES};
use crate::Result;
use crate::ir::{
    Facts, Form, Graph, Inferred, Machine, NodeId, Operator, PortKind, Signature, ValueId, ValueKind,
    evaluate_inferred, fold_varying, view,
};
use crate::kernel::Pool;
use crate::limits::Limit;
use crate::sizes::{Constant, MOST_ELEMENTS, has_few_elements};
use crate::tensor::{DataType, Layout, Tensor, TensorInfo};
use crate::watch::Watch;

/// How much to fold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Folding {
    /// Only shapes, and arithmetic on short lists of integers.
    Shapes,
    /// Everything that reads and makes at most this many bytes, and makes not much more than it reads.
    UpTo(usize),
}

/// A result may be this large whatever its inputs, which allows for masks and position tables.
const FREE_BYTES: usize = 1 << 20;
/// Beyond that it may be this many times its inputs, which allows for widening 8-bit weights to `f32`.
const GROWTH: usize = 4;
/// A strided view of a constant up to this size is simply copied.
const COPIED_VIEW_BYTES: usize = 16 << 10;
/// With a limit on each fold, those of weights may make this many times the limit in all.
const LIMITED_FOLDS: usize = 16;
/// A fold that reads or does no more than this is always made, since otherwise the plan might be cut there.
const TRIVIAL: usize = 1024;

/// Folds for one plan.
pub(crate) struct Folder<'a> {
    folding: Folding,
    pool: &'a Pool,
    /// The bytes that folds of weights have made.
    made_bytes: usize,
    /// What remains of [`Limits::folding_work`](crate::Limits::folding_work).
    work_left: u64,
    /// The large tensors that were made from no weight, such as masks, by their identities.
    not_weights: FxHashSet<(u64, usize)>,
    /// The values that are made from weights, and have yet to be folded.
    deferred: EntitySet<ValueId>,
    /// What the plan must hold, so that the next plan finds it.
    pub remembered: Vec<Arc<Remembered<Folded>>>,
}

/// A node, or one that is about to be added, whose shapes are known.
struct Candidate<'a> {
    op: &'a Operator,
    inputs: &'a [Option<Facts<'a>>],
    outputs: &'a [&'a TensorInfo],
    signature: &'a Signature,
    output_count: usize,
}

impl Candidate<'_> {
    fn read_bytes(&self) -> usize {
        let is_read = |&(index, _): &(usize, _)| self.op.definition().input_kind(index) != PortKind::Meta;
        let infos =
            self.inputs.iter().enumerate().filter(is_read).filter_map(|(_, input)| input.as_ref()?.info);
        infos.map(|info| info.bytes().unwrap_or(0)).fold(0, usize::saturating_add)
    }

    fn written_bytes(&self) -> usize {
        self.outputs.iter().map(|info| info.bytes().unwrap_or(0)).fold(0, usize::saturating_add)
    }

    /// Whether it is a view of which every output is a contiguous part of its input.
    fn shares_storage(&self) -> bool {
        let input =
            self.inputs[0].and_then(|facts| facts.info).filter(|_| self.op.definition().form == Form::View);
        let Some(input) = input else { return false };
        let whole = Layout::contiguous(input.shape());
        let layouts = view::layouts(self.op, self.signature, self.inputs, self.output_count, &whole);
        layouts.is_ok_and(|layouts| layouts.iter().all(Layout::is_contiguous))
    }
}

impl<'a> Folder<'a> {
    pub(crate) fn new(folding: Folding, pool: &'a Pool) -> Self {
        Self {
            folding,
            pool,
            made_bytes: 0,
            work_left: Limit::folding_work().most,
            not_weights: FxHashSet::default(),
            deferred: EntitySet::new(),
            remembered: Vec::new(),
        }
    }

    /// The wanted outputs of a node that is about to be added, if it is to be folded now.
    pub(super) fn fold(
        &mut self,
        graph: &Graph,
        op: &Operator,
        inputs: &[Option<ValueId>],
        inferred: &Inferred,
    ) -> Result<Option<Vec<Constant>>> {
        let Some(signature) = &inferred.signature else { return Ok(None) };
        if !inferred.effects.is_pure() || signature.is_transient || !self.has_fixed_inputs(graph, op, inputs)
        {
            return Ok(None);
        }
        let outputs: Vec<_> =
            inferred.outputs.iter().flatten().filter_map(|output| output.info.as_ref()).collect();
        let is_small = outputs.iter().all(|info| has_few_elements(info));
        let facts = graph.facts_of(inputs);
        let candidate = Candidate {
            op,
            inputs: &facts,
            outputs: &outputs,
            signature,
            output_count: inferred.outputs.len(),
        };
        let is_free = candidate.shares_storage();
        let reads_weight = read_values(op, inputs).any(|input| self.is_weight(graph, input));
        let reads_deferred = read_values(op, inputs).any(|input| graph[input].constant().is_none());
        // A few numbers may decide a shape, or be what a pattern looks for.
        if reads_weight && !is_small && (reads_deferred || !is_free) {
            return Ok(None);
        }
        if !self.takes_on(&candidate, is_free, true) {
            return Ok(None);
        }
        if inputs.iter().flatten().any(|&input| graph[input].varying.is_some()) {
            return Ok((is_small && !reads_deferred)
                .then(|| fold_varying(graph, op, inputs, inferred))
                .flatten());
        }

        let mut contents = vec![None; inputs.len()];
        for (index, input) in inputs.iter().enumerate() {
            if let Some(input) = input.filter(|&input| self.is_deferred(graph, input) && is_read(op, index)) {
                let Some(tensor) = self.force(graph, input)? else { return Ok(None) };
                contents[index] = Some(tensor);
            }
        }
        let facts: Vec<_> = facts
            .iter()
            .zip(&contents)
            .map(|(facts, forced)| forced.as_ref().map(Facts::of).or(*facts))
            .collect();
        Watch::current().check()?;
        let results = evaluate_inferred(op, &facts, inferred, &mut Machine::new(self.pool))?;
        if !reads_weight {
            let large = results.iter().flatten().filter(|tensor| tensor.byte_len() > SMALL_BYTES);
            self.not_weights.extend(large.map(Tensor::identity));
        }
        Ok(Some(results.into_iter().flatten().map(Constant::from).collect()))
    }

    /// Notes a node that was added and not folded, which may be made from weights.
    pub(in crate::transform) fn note_added(&mut self, graph: &Graph, id: NodeId) {
        let node = &graph[id];
        let varies = node.input_values().any(|input| graph[input].varying.is_some());
        if !varies && node.can_fold() && self.has_fixed_inputs(graph, &node.op, &node.inputs) {
            self.deferred.extend(node.output_values());
        }
    }

    /// Whether a value is made from constants, and has yet to be folded.
    pub(super) fn is_deferred(&self, graph: &Graph, value: ValueId) -> bool {
        self.deferred.contains(value) && graph[value].constant().is_none()
    }

    fn has_fixed_inputs(&self, graph: &Graph, op: &Operator, inputs: &[Option<ValueId>]) -> bool {
        let is_fixed = |input: ValueId| graph[input].constant().is_some() || self.deferred.contains(input);
        // A node with no inputs makes a fresh tensor for others to overwrite; as a constant it would be a weight.
        !inputs.is_empty() && !op.is_inplace() && read_values(op, inputs).all(is_fixed)
    }

    fn is_weight(&self, graph: &Graph, value: ValueId) -> bool {
        let is_weight = |tensor: &Tensor| {
            (tensor.byte_len() > SMALL_BYTES || holds_codes(tensor.info()))
                && !self.not_weights.contains(&tensor.identity())
        };
        graph[value].constant().is_none_or(is_weight)
    }

    /// Whether a fold is worth its memory and its time, which are then counted as spent. With `keep_views`, a large
    /// strided view is not.
    fn takes_on(&mut self, candidate: &Candidate<'_>, is_free: bool, keep_views: bool) -> bool {
        let Folding::UpTo(limit) = self.folding else {
            let is_shape = |info: &&TensorInfo| {
                info.dtype().is_fixed_point() && info.rank() <= 1 && info.len() <= MOST_ELEMENTS
            };
            return candidate.outputs.iter().all(is_shape) && self.spend(candidate);
        };
        if is_free {
            return true;
        }
        let (read, written) = (candidate.read_bytes(), candidate.written_bytes());
        let most = match candidate.op.definition().form {
            Form::View if keep_views => COPIED_VIEW_BYTES,
            _ => limit.min(FREE_BYTES.max(read.saturating_mul(GROWTH))),
        };
        let is_counted = read > TRIVIAL && limit < usize::MAX;
        let has_room =
            read <= limit && self.made_bytes.saturating_add(written) <= limit.saturating_mul(LIMITED_FOLDS);
        if written > most || (is_counted && !has_room) || !self.spend(candidate) {
            return false;
        }
        if is_counted {
            self.made_bytes += written;
        }
        true
    }

    fn spend(&mut self, candidate: &Candidate<'_>) -> bool {
        let work = candidate.signature.flops.unwrap_or(0).saturating_add(candidate.written_bytes() as u64);
        let is_affordable = work <= self.work_left.max(TRIVIAL as u64);
        if is_affordable {
            self.work_left = self.work_left.saturating_sub(work);
        }
        is_affordable
    }
}

/// Whether a constant may be quantised. Patterns have to see how that is decoded even if it is small, since a small
/// filter can have much work to do.
fn holds_codes(info: &TensorInfo) -> bool {
    matches!(info.dtype(), DataType::U8 | DataType::I8) && info.rank() >= 2 && info.len() > MOST_ELEMENTS
}

fn is_read(op: &Operator, input: usize) -> bool {
    op.definition().input_kind(input) != PortKind::Meta
}

/// The inputs whose contents an op reads.
fn read_values<'a>(op: &'a Operator, inputs: &'a [Option<ValueId>]) -> impl Iterator<Item = ValueId> + 'a {
    inputs.iter().enumerate().filter_map(|(index, input)| input.filter(|_| is_read(op, index)))
}

/// Replaces a node by its results.
fn become_constants(graph: &mut Graph, id: NodeId, results: Vec<Option<Tensor>>) {
    for (output, tensor) in graph.remove(id).output_values().zip(results.into_iter().flatten()) {
        graph[output].kind = ValueKind::Constant;
        graph[output].data = Some(tensor);
    }
}
