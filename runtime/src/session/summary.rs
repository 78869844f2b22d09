//! A plan as a user reads it.

use std::fmt::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::program::Stage;
use super::run::Trace;
use crate::device::MemoryUsage;
use crate::plan::{self, Home, Placement, Work};
use crate::profile::human;
use crate::system::Region;

/// What a session does for one set of inputs. It displays as the schedule.
pub struct Plan {
    /// Each stage once, with the total time of each of its launches.
    stages: Trace,
    remote_bytes: usize,
    cut_at: Option<String>,
}

/// One kernel launch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// The op; fused ops are joined by `+`. A copy is `Copy`, or the name of the view that makes it.
    pub op: String,
    /// The name of its node, or else of its first output.
    pub name: String,
    /// Whether it writes over an input.
    pub inplace: bool,
    /// Its floating-point operations, as the ops declare them.
    pub flops: u64,
    /// The bytes that it reads and writes.
    pub bytes: usize,
    /// The bytes of the arena that are live while it runs.
    pub live_bytes: usize,
    /// The time that it took, in a plan from [`Session::profile`](super::Session::profile).
    pub time: Option<Duration>,
}

impl Plan {
    pub(super) fn new(trace: Trace, remote_bytes: usize, cut_at: Option<String>) -> Self {
        let (mut stages, mut seen) = (Trace::new(), FxHashMap::<*const Stage, usize>::default());
        for (stage, times) in trace
            .into_iter()
            .filter(|(stage, _)| !stage.executable.plan.steps.is_empty() || stage.cut.is_none())
        {
            match *seen.entry(Arc::as_ptr(&stage)).or_insert(stages.len()) {
                index if index == stages.len() => stages.push((stage, times)),
                index => stages[index].1.iter_mut().zip(times).for_each(|(total, time)| *total += time),
            }
        }
        Self { stages, remote_bytes, cut_at }
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &plan::Plan> {
        self.stages.iter().map(|(stage, _)| &stage.executable.plan)
    }

    /// The memory that it needs.
    pub fn memory(&self) -> MemoryUsage {
        let usage = MemoryUsage::of(self.stages.iter().map(|(stage, _)| &stage.executable));
        MemoryUsage { remote_bytes: usage.remote_bytes.saturating_add(self.remote_bytes), ..usage }
    }

    /// The launches, in order. Those of a loop's body appear once.
    pub fn steps(&self) -> Vec<Step> {
        let steps = self.stages.iter().flat_map(|(stage, times)| {
            let plan = &stage.executable.plan;
            let live = plan.live_bytes().into_iter().enumerate();
            live.map(move |(index, live_bytes)| Step {
                live_bytes,
                time: times.get(index).copied(),
                ..describe(plan, index)
            })
        });
        steps.collect()
    }

    /// The node from which the plan depends on data, and so is made only in a run.
    pub fn cut_at(&self) -> Option<&str> {
        self.cut_at.as_deref()
    }

    /// Why each view that copies does so, and why each op that could overwrite an input does not.
    pub fn explain(&self) -> Vec<String> {
        self.parts()
            .flat_map(|plan| plan.refusals.iter().map(|refusal| refusal.explain(&plan.graph)))
            .collect()
    }

    /// The optimised graph in text form; one for each stretch between cuts.
    pub fn graph_text(&self) -> String {
        self.parts().map(|plan| plan.graph.to_string()).collect()
    }

    /// The optimised graph in Graphviz's language.
    pub fn dot(&self) -> String {
        let quote = |text: &str| {
            text.escape_debug()
                .to_string()
                .replace('\\', "\\\\")
                .replace("\\\\\"", "\\\"")
                .replace('&', "&amp;")
        };
        let mut lines = vec![
            "digraph plan {".to_owned(),
            "  node [shape=box, fontname=sans]; edge [fontname=sans, fontsize=10];".to_owned(),
        ];
        for (part, graph) in self.parts().map(|plan| &plan.graph).enumerate() {
            let source = |value| {
                graph
                    .producer_of(value)
                    .map_or(format!("v{part}_{}", value.as_u32()), |id| format!("{id}_{part}"))
            };
            for (id, value) in graph.values.iter().filter(|(_, value)| value.is_used()) {
                let (name, info) = (quote(value.name.as_deref().unwrap_or("")), graph.info_of(id).brief());
                if value.producer.is_none() {
                    lines.push(format!("  {} [shape=ellipse, label=\"{name}\"];", source(id)));
                }
                lines.extend(
                    value
                        .uses
                        .iter()
                        .map(|slot| format!("  {} -> {}_{part} [label=\"{info}\"];", source(id), slot.node)),
                );
                if value.output_uses > 0 {
                    let output = format!("out{part}_{}", id.as_u32());
                    lines.push(format!(
                        "  {output} [shape=ellipse, label=\"{name}\"]; {} -> {output} [label=\"{info}\"];",
                        source(id)
                    ));
                }
            }
            lines.extend(
                graph.iter_nodes().map(|(id, node)| {
                    format!("  {id}_{part} [label=\"{}\"];", quote(&Region::of(node).name()))
                }),
            );
            lines.extend(
                graph
                    .topo_cons
                    .iter()
                    .map(|(before, after, _)| format!("  {before}_{part} -> {after}_{part} [style=dashed];")),
            );
        }
        lines.join("\n") + "\n}\n"
    }
}

fn describe(plan: &plan::Plan, index: usize) -> Step {
    let (step, graph) = (&plan.steps[index], &plan.graph);
    let node = step.node.map(|id| &graph[id]);
    let output_name = || node?.output_values().find_map(|output| graph[output].name.clone());
    let name = node
        .and_then(|node| node.label.name.clone())
        .or_else(output_name)
        .as_deref()
        .unwrap_or("")
        .to_owned();
    let moved =
        |placement: &Placement| placement.span().len().min(placement.layout.len() * placement.element_size());
    let (op, inplace, flops, bytes) = match (&step.work, node) {
        (Work::Run { inputs, outputs, .. }, Some(node)) => {
            let is_reused = |(index, value): (usize, _)| {
                plan.table.get(value).is_ok_and(|held| {
                    inputs[index]
                        .as_ref()
                        .is_some_and(|input| outputs.contains(&inputs[index]) && held.collides(input))
                })
            };
            let elements = outputs.iter().flatten().next().map_or(0, |output| output.layout.len());
            let (region, bytes) = (Region::of(node), inputs.iter().chain(outputs).flatten().map(moved).sum());
            (region.name(), node.indexed_inputs().any(is_reused), region.flops(elements), bytes)
        }
        (work, _) => {
            let view = node.filter(|node| node.definition().form == crate::ir::Form::View);
            (
                view.map_or("Copy".to_owned(), |view| view.op.to_string()),
                false,
                0,
                work.placements().map(moved).sum(),
            )
        }
    };
    Step { op, name, inplace, flops, bytes, live_bytes: 0, time: None }
}

/// Where a step writes.
fn destination(plan: &plan::Plan, index: usize) -> String {
    let written: Vec<_> = match &plan.steps[index].work {
        Work::Copy { to, .. } => vec![to],
        Work::Run { outputs, .. } => outputs.iter().flatten().collect(),
    };
    let show = |placement: &Placement| {
        let place = match plan.buffers[placement.buffer].home {
            Home::Arena(offset) => format!("@{}", offset + placement.span().start),
            Home::State(_) => "state".to_owned(),
            _ => "output".to_owned(),
        };
        format!("{}{:?} {place}", placement.dtype.rust_name(), placement.layout.shape())
    };
    written.into_iter().map(show).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = self.steps();
        let destinations: Vec<_> = self
            .parts()
            .flat_map(|plan| (0..plan.steps.len()).map(move |index| destination(plan, index)))
            .collect();
        let ops: Vec<_> = steps
            .iter()
            .map(|step| [step.op.as_str(), if step.inplace { " (in place)" } else { "" }].concat())
            .collect();
        let width =
            |column: &[String], least: usize| column.iter().map(String::len).fold(least, usize::max).min(48);
        let (op_width, written_width) = (width(&ops, 2), width(&destinations, 6));
        writeln!(f, "step  {:op_width$}  {:written_width$}  {:>10}  node", "op", "writes", "live")?;
        let mut line = String::new();
        for (index, ((step, op), written)) in steps.iter().zip(&ops).zip(&destinations).enumerate() {
            line.clear();
            write!(
                line,
                "{index:>4}  {op:op_width$}  {written:written_width$}  {:>10}  {}",
                human(step.live_bytes),
                step.name.escape_debug()
            )?;
            writeln!(f, "{}", line.trim_end())?;
        }
        if let Some(node) = &self.cut_at {
            writeln!(f, "      the rest, from {node}, depends on the data and is planned during the run")?;
        }
        let memory = self.memory();
        writeln!(f, "\nweights             {:>10}", human(memory.weight_bytes))?;
        writeln!(f, "prepared state      {:>10}", human(memory.prepared_bytes))?;
        writeln!(
            f,
            "arena               {:>10}  (floor {})",
            human(memory.activation_bytes),
            human(memory.activation_floor_bytes)
        )?;
        writeln!(f, "inputs and outputs  {:>10}", human(memory.stream_bytes))?;
        writeln!(f, "peak on the device  {:>10}", human(memory.peak_bytes()))?;
        writeln!(f, "remote buffers      {:>10}", human(memory.remote_bytes))
    }
}
