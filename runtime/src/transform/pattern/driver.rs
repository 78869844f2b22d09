//! Applies patterns until none applies: by priority over the whole graph, and then from the inputs on.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use cranelift_entity::SecondaryMap;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::{SmallVec, smallvec};

use super::declaration::{PATTERNS, Pattern};
use super::ranks::Ranks;
use super::rewrite::Rewriter;
use crate::ir::{Graph, NodeId, OpDefinition, Operator, ValueId};
use crate::transform::PassContext;
use crate::watch::Watch;
use crate::{Result, error};

/// The rewrites allowed for each node of the graph, and for any graph. More than that is taken for a loop.
const REWRITES_PER_NODE: usize = 32;
const REWRITES: usize = 4096;
/// The most nodes that one change puts back on the list at once. A value with more readers waits until the list
/// is empty, so that many changes to it cost no more than one.
const MOST_WOKEN: usize = 48;

/// How far beyond its match a pattern is assumed to look: into a composite, or through `Graph::writer`.
const SLACK: usize = 2;

type Candidates = Rc<[&'static Pattern]>;

/// The nodes that have patterns left to try.
///
/// A node waits only for a pattern that may apply to it. Each priority is a sweep of the graph, which is too large for the
/// processor's caches, so most of the cost of a hopeless attempt would be in fetching the node.
struct Worklist<'p> {
    patterns: &'p [&'static Pattern],
    /// For each op met so far, with the composites that it ends, the patterns that can start there.
    by_ops: FxHashMap<SmallVec<[*const OpDefinition; 2]>, Candidates>,
    heap: BinaryHeap<(i32, Reverse<(u32, NodeId)>)>,
    /// The priority at which each node is waiting. Any other entry for it in the heap is stale.
    waiting: SecondaryMap<NodeId, Option<i32>>,
    crowded: IndexSet<ValueId, FxBuildHasher>,
    /// How far from a change a match can start.
    reach: usize,
}

impl Worklist<'_> {
    /// The patterns that can start at a node, in order.
    fn candidates(&mut self, rewriter: &Rewriter<'_, '_>, id: NodeId) -> Candidates {
        let (graph, lineage) = (&*rewriter.graph, &rewriter.context.lineage);
        let node = &graph[id];
        let mut ops: SmallVec<[&Operator; 2]> = smallvec![&node.op];
        if let Some(output) = node.output(0) {
            ops.extend(lineage.composites_of(graph, output).map(|(composite, _)| &composite.op));
        }
        let can_start = |pattern: &&Pattern| ops.iter().any(|op| pattern.term.can_start(op));
        let select = || self.patterns.iter().copied().filter(can_start).collect();
        let key = ops.iter().map(|op| std::ptr::from_ref(op.definition())).collect();
        self.by_ops.entry(key).or_insert_with(select).clone()
    }

    fn wait(&mut self, ranks: &Ranks, id: NodeId, next: Option<&&Pattern>) {
        let priority = next.map(|pattern| pattern.priority);
        if std::mem::replace(&mut self.waiting[id], priority) != priority {
            self.heap.extend(priority.map(|priority| (priority, Reverse((ranks.of(id), id)))));
        }
    }

    fn push(&mut self, rewriter: &Rewriter<'_, '_>, id: NodeId) {
        let candidates = self.candidates(rewriter, id);
        self.wait(&rewriter.ranks, id, candidates.iter().find(|pattern| rewriter.may_apply(pattern, id)));
    }

    /// Puts back the nodes at which a pattern could see a value, nearest first.
    fn wake(&mut self, rewriter: &Rewriter<'_, '_>, value: ValueId) {
        let graph = &*rewriter.graph;
        let (mut values, mut woken): (SmallVec<[_; 16]>, _) =
            (smallvec![(value, 1)], SmallVec::<[NodeId; 16]>::new());
        let mut next = 0;
        while let Some(&(value, distance)) = values.get(next) {
            next += 1;
            if woken.len() + graph[value].uses.len() > MOST_WOKEN {
                self.crowded.insert(value);
                continue;
            }
            for reader in graph[value].uses.iter().map(|slot| slot.node) {
                if !woken.contains(&reader) {
                    woken.push(reader);
                    let candidates = self.candidates(rewriter, reader);
                    let first = candidates
                        .iter()
                        .take_while(|pattern| Some(pattern.priority) > self.waiting[reader])
                        .find(|pattern| {
                            distance <= pattern.depth + SLACK && rewriter.may_apply(pattern, reader)
                        });
                    if first.is_some() {
                        self.wait(&rewriter.ranks, reader, first);
                    }
                    let outputs = graph[reader].output_values().filter(|_| distance < self.reach + SLACK);
                    values.extend(outputs.map(|output| (output, distance + 1)));
                }
            }
        }
    }

    fn pop(&mut self, rewriter: &Rewriter<'_, '_>) -> Option<(NodeId, i32)> {
        loop {
            match self.heap.pop() {
                Some((priority, Reverse((_, id))))
                    if self.waiting[id] == Some(priority) && rewriter.graph.contains_node(id) =>
                {
                    return Some((id, priority));
                }
                Some(_) => {}
                None if self.crowded.is_empty() => return None,
                None => {
                    for value in std::mem::take(&mut self.crowded) {
                        rewriter.graph[value].uses.iter().for_each(|slot| self.push(rewriter, slot.node));
                    }
                }
            }
        }
    }
}

pub(crate) fn apply_patterns(graph: &mut Graph, context: &mut PassContext<'_>) -> Result<()> {
    apply_counting(graph, context).map(drop)
}

/// Applies all the patterns, and returns how many times one did.
pub(crate) fn apply_counting(graph: &mut Graph, context: &mut PassContext<'_>) -> Result<usize> {
    apply(graph, context, &PATTERNS)
}

/// Applies one pattern and no other, and returns how many times it did.
pub(crate) fn apply_only(
    graph: &mut Graph,
    context: &mut PassContext<'_>,
    pattern: &'static Pattern,
) -> Result<usize> {
    apply(graph, context, &[pattern])
}

fn apply(graph: &mut Graph, context: &mut PassContext<'_>, patterns: &[&'static Pattern]) -> Result<usize> {
    if let Some(explanations) = &mut context.explanations {
        explanations.start(patterns);
    }
    let order = graph.order()?;
    let (disturbed, memos) = Default::default();
    let mut rewriter = Rewriter { graph, context, ranks: Ranks::new(&order), disturbed, memos };
    // A reader that is itself unused would make a value look shared.
    rewriter.remove_unused(order.iter().copied().collect());
    rewriter.disturbed.clear();

    let rewrites = search(&mut rewriter, patterns)?;
    if let Some(explanations) = &mut context.explanations {
        explanations.finish(graph);
    }
    Ok(rewrites)
}

/// Applies patterns until none applies, and returns how many times one did.
fn search(rewriter: &mut Rewriter<'_, '_>, patterns: &[&'static Pattern]) -> Result<usize> {
    let reach = patterns.iter().map(|pattern| pattern.depth).max().unwrap_or(0);
    let (by_ops, heap, waiting, crowded) = Default::default();
    let mut list = Worklist { patterns, by_ops, heap, waiting, crowded, reach };
    rewriter.graph.iter_nodes().for_each(|(id, _)| list.push(rewriter, id));

    let allowed = REWRITES + REWRITES_PER_NODE * rewriter.graph.node_bound();
    let mut applied = Vec::new();
    let watch = Watch::current();
    while let Some((id, priority)) = list.pop(rewriter) {
        watch.check()?;
        let (first, candidates) = (rewriter.graph.node_bound(), list.candidates(rewriter, id));
        let is_next = |pattern: &&&Pattern| pattern.priority < priority && rewriter.may_apply(pattern, id);
        list.wait(&rewriter.ranks, id, candidates.iter().find(is_next));
        for pattern in candidates.iter().copied().filter(|pattern| pattern.priority == priority) {
            if rewriter.attempt(pattern, id)? {
                applied.push(pattern.name);
                rewriter
                    .graph
                    .nodes_in(first..rewriter.graph.node_bound())
                    .for_each(|new| list.push(rewriter, new));
                while let Some(value) = rewriter.disturbed.pop() {
                    list.wake(rewriter, value);
                }
                break;
            }
        }
        if applied.len() > allowed {
            return Err(endless(&applied));
        }
    }
    // A pattern that was stopped may have declined, which must not be remembered.
    watch.check().map(|()| applied.len())
}

fn endless(applied: &[&str]) -> crate::Error {
    let mut latest: Vec<_> =
        applied.iter().rev().take(REWRITES / 4).map(|name| format!("`{name}`")).collect();
    latest.sort_unstable();
    latest.dedup();
    error!(Limit: "patterns keep rewriting the graph; the latest to apply were {}", latest.join(", "))
        .with_help(
            "return `Ok(None)` where the replacement would match again, or undo what another pattern did",
        )
}
