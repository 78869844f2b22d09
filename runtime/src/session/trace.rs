//! A record of what a run, real or dry, went through.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::program::Stage;
use crate::ir::{Graph, Node};

#[derive(Default)]
pub(super) struct Trace {
    entries: Vec<Visited>,
    /// The sum of all the times in the entries.
    timed: Duration,
}

/// A stage, and what was spent in it.
pub(super) struct Visited {
    pub stage: Arc<Stage>,
    pub visits: usize,
    /// The total time of each launch, if they were run.
    pub times: Vec<Duration>,
    /// The node at which it was cut, if that was run.
    pub cut: Option<CutNode>,
}

/// A node that runs between stages, on the host.
pub(super) struct CutNode {
    pub op: String,
    pub name: String,
    /// The bytes that it read and wrote, over all visits.
    pub bytes: usize,
    /// Its total time. That of a loop or a call leaves out what its body's steps took.
    pub time: Duration,
}

/// The moment at which a cut's node started.
pub(super) struct Started {
    entry: usize,
    at: Instant,
    timed: Duration,
}

impl Trace {
    pub(super) fn push(&mut self, stage: Arc<Stage>, times: Vec<Duration>) {
        self.timed += times.iter().sum::<Duration>();
        self.entries.push(Visited { stage, visits: 1, times, cut: None });
    }

    /// Starts to time the cut of the last stage.
    pub(super) fn start_cut(&self) -> Started {
        Started { entry: self.entries.len() - 1, at: Instant::now(), timed: self.timed }
    }

    pub(super) fn end_cut(&mut self, started: Started, graph: &Graph, node: &Node, bytes: usize) {
        let time = started.at.elapsed().saturating_sub(self.timed - started.timed);
        self.timed += time;
        let name = name_of(graph, node).to_owned();
        self.entries[started.entry].cut = Some(CutNode { op: node.op.to_string(), name, bytes, time });
    }

    /// A place in the trace, for [`repeat_from`](Self::repeat_from).
    pub(super) fn end(&self) -> usize {
        self.entries.len()
    }

    /// Counts what came after `start` as done this many times. A dry run goes through a loop's body only once.
    pub(super) fn repeat_from(&mut self, start: usize, times: usize) {
        for entry in &mut self.entries[start..] {
            entry.visits = entry.visits.saturating_mul(times);
        }
    }

    /// Each stage once, in the order of the first visits, with the totals of all.
    pub(super) fn totals(self) -> Vec<Visited> {
        let mut totals = Vec::<Visited>::new();
        let mut indices = FxHashMap::default();
        for entry in self.entries {
            let index = *indices.entry(Arc::as_ptr(&entry.stage)).or_insert(totals.len());
            match totals.get_mut(index) {
                Some(total) => total.add(entry),
                None => totals.push(entry),
            }
        }
        totals
    }
}

impl Visited {
    fn add(&mut self, other: Self) {
        self.visits = self.visits.saturating_add(other.visits);
        for (total, time) in self.times.iter_mut().zip(other.times) {
            *total += time;
        }
        if let Some((total, cut)) = self.cut.as_mut().zip(other.cut) {
            total.bytes = total.bytes.saturating_add(cut.bytes);
            total.time += cut.time;
        }
    }

    /// Its launches, and its cut.
    pub(super) fn step_count(&self) -> usize {
        self.stage.executable.plan.steps.len() + usize::from(self.cut.is_some())
    }
}

/// The name of a node, or else of its first output that has one.
pub(super) fn name_of<'a>(graph: &'a Graph, node: &'a Node) -> &'a str {
    let output_name = || node.output_values().find_map(|output| graph[output].name.as_deref());
    node.label.name.as_deref().or_else(output_name).unwrap_or("")
}
