//! Finds which steps of a plan have to be lowered again for other sizes.
//!
//! Two steps are *twins* if they differ only in their buffers, as those of a model's layers do. They then have the same
//! code for any sizes, so a binding lowers only the first.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ir::{Graph, Node, Signature, have_same_nodes, have_same_op};
use crate::plan::{Placement, Plan, Step, Work};
use crate::system::Region;

/// How many steps of the same ops and layouts a step is compared with.
const MOST_COMPARED: usize = 8;

/// What a step needs in another binding.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Resizing {
    /// Only the offsets of its buffers change.
    Move,
    Lower,
    /// It takes the code of its twin, the earlier step of this index.
    Follow(usize),
}

pub(super) fn resizings(plan: &Plan) -> Vec<Resizing> {
    let mut lowered = FxHashMap::<_, Vec<usize>>::default();
    let mut resizings = Vec::with_capacity(plan.steps.len());
    for (index, step) in plan.steps.iter().enumerate() {
        if !varies(&plan.graph, step) {
            resizings.push(Resizing::Move);
            continue;
        }
        let members = step.node.into_iter().flat_map(|id| Region::of(&plan.graph[id]).members());
        let ops: Vec<_> = members.map(|member| member.definition().name).collect();
        let layouts: Vec<_> = step.work.placements().map(|placement| &placement.layout).collect();
        let alike = lowered.entry((ops, layouts)).or_default();
        let is_twin = |&&other: &&usize| are_twins(&plan.graph, step, &plan.steps[other]);
        match alike.iter().rev().take(MOST_COMPARED).find(is_twin) {
            Some(&twin) => resizings.push(Resizing::Follow(twin)),
            None => {
                alike.push(index);
                resizings.push(Resizing::Lower);
            }
        }
    }
    resizings
}

/// Whether more of a step than the offsets of its buffers differs within the family of shapes.
fn varies(graph: &Graph, step: &Step) -> bool {
    let kernel_varies = |kernel: &Node| kernel.signature.as_ref().is_some_and(Signature::has_varying_dims);
    let node_varies = |node: &Node| {
        node.input_values().any(|input| graph[input].varying.is_some())
            || Region::of(node).kernel().is_some_and(kernel_varies)
    };
    step.work.placements().any(|placement| placement.layout.varies())
        || step.node.is_some_and(|id| node_varies(&graph[id]))
}

/// The steps have the same layouts.
fn are_twins(graph: &Graph, one: &Step, other: &Step) -> bool {
    if operands(&one.work) != operands(&other.work) {
        return false;
    }
    match (&one.work, &other.work, one.node.zip(other.node)) {
        (Work::Copy { .. }, Work::Copy { .. }, _) => true,
        (Work::Run { inputs, .. }, Work::Run { .. }, Some((one, other))) => {
            let (one, other) = (&graph[one], &graph[other]);
            // The kernel is still told the shape of an input whose memory it is not given.
            let has_same_input = |index: usize| match (one.input(index), other.input(index)) {
                (Some(one), Some(other)) => {
                    graph[one].info == graph[other].info && graph.axes(one) == graph.axes(other)
                }
                (one, other) => one == other,
            };
            (0..inputs.len()).all(has_same_input) && have_same_code(one, other)
        }
        _ => false,
    }
}

/// For each operand that is present, its type and the first operand that shares its buffer. Then the number of inputs
/// and of outputs.
fn operands(work: &Work) -> impl PartialEq + use<> {
    let (all, counts): (SmallVec<[Option<&Placement>; 8]>, _) = match work {
        Work::Copy { from, to } => ([Some(from), Some(to)].into_iter().collect(), [1, 1]),
        Work::Exchange { .. } => Default::default(),
        Work::Run { inputs, outputs, scratch } => {
            let given = inputs.iter().chain(outputs).map(Option::as_ref);
            (given.chain(scratch.iter().map(Some)).collect(), [inputs.len(), outputs.len()])
        }
    };
    let mut firsts = FxHashMap::default();
    let mut describe = |(index, operand): (usize, Option<&Placement>)| {
        operand.map(|operand| (operand.dtype, *firsts.entry(operand.buffer).or_insert(index)))
    };
    (all.into_iter().enumerate().map(&mut describe).collect::<Vec<_>>(), counts)
}

fn have_same_code(one: &Node, other: &Node) -> bool {
    let (ours, theirs) = (Region::of(one), Region::of(other));
    let has_same_ops = match (ours.body(), theirs.body()) {
        (Some(ours), Some(theirs)) => {
            ours.order() == theirs.order() && have_same_nodes(ours.graph(), theirs.graph())
        }
        (None, None) => have_same_op(one, other),
        _ => false,
    };
    has_same_ops
        && ours.row_program() == theirs.row_program()
        && ours.members().zip(theirs.members()).all(|(one, other)| one.signature == other.signature)
}
