//! A record of what a run, real or dry, went through.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::template::Binding;
use crate::Result;
use crate::device::Residency;
use crate::ir::{Graph, Node};
use crate::plan::Plan;

#[derive(Default)]
pub(super) struct Trace {
    entries: Vec<Visited>,
    /// By the address of their bindings, which the entries keep alive.
    plans: FxHashMap<usize, Arc<Plan>>,
    /// The sum of all the times in the entries.
    timed: Duration,
}

/// A segment, and what was spent in it.
pub(super) struct Visited {
    pub binding: Arc<Binding>,
    /// With the binding's sizes. In the totals, it has no loads of resident weights.
    pub plan: Arc<Plan>,
    /// That of the last visit.
    pub residency: Residency,
    pub visits: usize,
    /// The total time of each launch, if they were run.
    pub times: Vec<Duration>,
    /// The node at which it was cut, if that was run.
    pub cut: Option<CutNode>,
}

/// A node that runs between segments, on the host.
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
    pub(super) fn push(
        &mut self,
        binding: Arc<Binding>,
        times: Vec<Duration>,
        residency: Residency,
    ) -> Result<()> {
        self.timed += times.iter().sum::<Duration>();
        let plan = match self.plans.entry(Arc::as_ptr(&binding).addr()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(slot) => {
                // Making it is no part of what a loop around it takes.
                let start = Instant::now();
                let plan = slot.insert(binding.executable.sized_plan()?).clone();
                self.timed += start.elapsed();
                plan
            }
        };
        self.entries.push(Visited { binding, plan, residency, visits: 1, times, cut: None });
        Ok(())
    }

    /// Starts to time the cut of the last segment.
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

    /// Each segment once, in the order of the first visits, with the totals of all.
    pub(super) fn totals(self) -> Result<Vec<Visited>> {
        let mut totals = Vec::<Visited>::new();
        let mut indices = FxHashMap::default();
        for entry in self.entries {
            let index = *indices.entry(Arc::as_ptr(&entry.binding)).or_insert(totals.len());
            match totals.get_mut(index) {
                Some(total) => total.add(entry),
                None => totals.push(entry),
            }
        }
        for total in &mut totals {
            total.leave_out_skipped_loads()?;
        }
        Ok(totals)
    }
}

impl Visited {
    fn add(&mut self, other: Self) {
        self.visits = self.visits.saturating_add(other.visits);
        self.residency = other.residency;
        for (total, time) in self.times.iter_mut().zip(other.times) {
            *total += time;
        }
        if let Some((total, cut)) = self.cut.as_mut().zip(other.cut) {
            total.bytes = total.bytes.saturating_add(cut.bytes);
            total.time += cut.time;
        }
    }

    fn leave_out_skipped_loads(&mut self) -> Result<()> {
        let streamed = self.binding.executable.streamed.iter();
        let residents = streamed.filter(|weight| self.residency.residents.contains(&weight.id));
        let mut loads: Vec<_> = residents.flat_map(|weight| &weight.loads).copied().collect();
        if loads.is_empty() {
            return Ok(());
        }
        loads.sort_unstable();
        self.plan = Arc::new(self.plan.without_loads(&loads)?);
        let times = self.times.iter().enumerate().filter(|(step, _)| loads.binary_search(step).is_err());
        self.times = times.map(|(_, &time)| time).collect();
        Ok(())
    }

    /// Its launches, and its cut.
    pub(super) fn step_count(&self) -> usize {
        self.plan.steps.len() + usize::from(self.cut.is_some())
    }
}

/// The name of a node, or else of its first output that has one.
pub(super) fn name_of<'a>(graph: &'a Graph, node: &'a Node) -> &'a str {
    let output_name = || node.output_values().find_map(|output| graph[output].name.as_deref());
    node.label.name.as_deref().or_else(output_name).unwrap_or("")
}
