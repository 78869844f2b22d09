//! A plan as a user reads it.

use std::fmt::{self, Write};
use std::ops::Range;
use std::time::Duration;

use super::data_flow::DataFlow;
use super::fit::Footprint;
use super::overlap::{Overlap, OverlappedStream};
use super::run::Runner;
use super::trace::{self, CutNode, Visited};
use crate::Result;
use crate::device::{Clock, Cost, Estimate, Lane, MemoryUsage};
use crate::plan::{self, Home, Placement, Work};
use crate::profile::{Profile, human, human_time};
use crate::system::Region;

/// What a session does for one set of inputs. It displays as the schedule.
pub struct Plan {
    pub(super) segments: Vec<Visited>,
    pub(super) batches: usize,
    pub(super) micro_batches: usize,
    device: Profile,
    replicas: usize,
    remote_bytes: usize,
    cut_at: Option<String>,
}

/// A buffer of the arena.
pub(crate) struct Tenant {
    pub name: String,
    pub bytes: Range<usize>,
    pub steps: Range<usize>,
}

/// One kernel launch or, in a plan that was run, a node that ran on the host between segments.
///
/// The operations, the bytes and the times are the totals of all its `runs`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// The op; fused ops are joined by `+`. A copy is `Copy`, or the name of the view that makes it.
    pub op: String,
    /// The name of its node, or else of its first output.
    pub name: String,
    /// Whether it writes over an input.
    pub inplace: bool,
    /// Whether it ran on the host, as loops and ops whose shapes depend on data do. The simulated clock gives it no
    /// time. A loop's measured time leaves out that of the steps of its body.
    pub on_host: bool,
    /// How many times it runs: more than once in a loop's body, or with several batches to a run.
    pub runs: usize,
    /// Its floating-point operations, as the ops declare them.
    pub flops: u64,
    /// The bytes that it reads and writes.
    pub bytes: usize,
    /// The bytes of the arena that are live while it runs.
    pub live_bytes: usize,
    /// Its place on the simulated clock.
    pub estimate: Estimate,
    /// The time that it took, in a plan from [`Session::run_timed`](super::Session::run_timed).
    pub time: Option<Duration>,
}

impl Plan {
    /// Takes what a run, real or dry, has traced.
    pub(super) fn new(runner: &mut Runner<'_>, flow: &DataFlow) -> Result<Self> {
        let mut segments = runner.trace.take().unwrap_or_default().totals()?;
        segments
            .retain(|visited| visited.step_count() > 0 || visited.binding.template.boundary.cut.is_none());
        let (device, remote_bytes) = (runner.compiler.budget.device.clone(), runner.state().remote.bytes());
        Ok(Self {
            segments,
            batches: flow.batches,
            micro_batches: flow.micro_batches,
            device,
            replicas: runner.replica.count(),
            remote_bytes,
            cut_at: runner.stopped.take(),
        })
    }

    /// Whether its segments take turns on the device.
    pub(super) fn is_offloaded(&self) -> bool {
        self.segments.iter().any(|visited| visited.binding.executable.provision.is_offloaded)
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &plan::Plan> {
        self.segments.iter().map(|visited| &*visited.plan)
    }

    /// The memory that it needs.
    pub fn memory(&self) -> MemoryUsage {
        let segments = self.segments.iter().map(|visited| (&visited.binding.executable, &visited.residency));
        let usage = MemoryUsage::of(segments);
        let activation_floor_bytes = self.parts().map(|plan| plan.floor_bytes).max().unwrap_or(0);
        let remote_bytes = usage.remote_bytes.saturating_add(self.remote_bytes);
        MemoryUsage { remote_bytes, activation_floor_bytes, ..usage }
    }

    /// How many replicas follow it. Every other figure is that of one.
    pub fn replicas(&self) -> usize {
        self.replicas
    }

    /// The device that it is for.
    pub fn device(&self) -> &Profile {
        &self.device
    }

    /// For each device that it uses, the bytes there of weights, variables, arena, inputs and outputs. Prepared
    /// state is not among them.
    pub fn bytes_by_device(&self) -> Vec<usize> {
        let devices = self.parts().map(|plan| plan.device_arenas.len()).max().unwrap_or(0);
        let on = |device| {
            if self.is_offloaded() {
                let bytes = |Visited { plan, residency, .. }: &Visited| {
                    let own: usize = residency.residents.iter().map(|resident| resident.bytes).sum();
                    Footprint::on(device, plan).bytes() + (residency.resident_bytes - own)
                };
                self.segments.iter().map(bytes).max().unwrap_or(0)
            } else {
                Footprint::together(device, self.parts())
            }
        };
        (0..devices as u32).map(on).collect()
    }

    /// The steps, in order. Those of a loop's body appear once.
    pub fn steps(&self) -> Vec<Step> {
        let (mut clock, mut steps) = (Clock::new(&self.device, self.replicas), Vec::new());
        for Visited { plan, visits, times, cut, .. } in &self.segments {
            for (index, (live_bytes, estimate)) in
                plan.live_bytes().into_iter().zip(clock.run(plan, *visits)).enumerate()
            {
                let Cost { flops, bytes, .. } = Cost::of(plan, &plan.steps[index]);
                let ((op, inplace), name) =
                    (op_of(plan, &plan.steps[index]), name_of(plan, &plan.steps[index]));
                steps.push(Step {
                    op,
                    name,
                    inplace,
                    on_host: false,
                    runs: *visits,
                    flops: flops.saturating_mul(*visits as u64),
                    bytes: bytes.saturating_mul(*visits),
                    live_bytes,
                    estimate,
                    time: times.get(index).copied(),
                });
            }
            steps.extend(cut.as_ref().map(|cut| host_step(cut, *visits, clock.now())));
        }
        let lead = self.overlap(clock.now(), clock.host_seconds()).lead;
        steps.iter_mut().for_each(|step| step.estimate.start += lead);
        steps
    }

    /// The inputs and outputs whose transfers overlap with the steps.
    pub fn overlapped_streams(&self) -> Vec<OverlappedStream> {
        self.timed().streams
    }

    fn timed(&self) -> Overlap {
        let mut clock = Clock::new(&self.device, self.replicas);
        self.segments.iter().for_each(|visited| _ = clock.run(&visited.plan, visited.visits));
        self.overlap(clock.now(), clock.host_seconds())
    }

    /// An estimate of the seconds that one run takes on the device, from the simulated clock. In a plan that was not
    /// run, a loop whose length depends on data counts one iteration.
    pub fn estimated_seconds(&self) -> f64 {
        self.timed().seconds
    }

    /// The share of its devices' time in which they do not compute, by the simulated clock. In a pipeline this is
    /// the bubble: the time that it takes to fill and to drain, and any that a stage waits for a slower one.
    pub fn bubble(&self) -> f64 {
        let estimates: Vec<_> =
            self.steps().into_iter().filter(|step| !step.on_host).map(|step| step.estimate).collect();
        let devices: rustc_hash::FxHashSet<_> = estimates.iter().map(|step| step.device).collect();
        let busy: f64 =
            estimates.iter().filter(|step| step.lane == Lane::Compute).map(|step| step.seconds).sum();
        let first = estimates.iter().map(|step| step.start).fold(f64::INFINITY, f64::min);
        let last = estimates.iter().map(|step| step.start + step.seconds).fold(0.0, f64::max);
        if last > first { (1.0 - busy / ((last - first) * devices.len() as f64)).max(0.0) } else { 0.0 }
    }

    /// What lies in the arena.
    pub(crate) fn tenants(&self) -> Vec<Tenant> {
        let (mut tenants, mut base) = (Vec::new(), 0);
        for visited in &self.segments {
            let plan = &visited.plan;
            for buffer in plan.buffers.values().filter(|buffer| buffer.bytes > 0) {
                let (&Home::Arena(offset), Some((first, last))) = (&buffer.home, buffer.life) else {
                    continue;
                };
                let name = buffer.owner.map_or("scratch".to_owned(), |owner| {
                    format!("{} {}", plan.graph.describe(owner), plan.graph.info_of(owner).brief())
                });
                tenants.push(Tenant {
                    name,
                    bytes: offset..offset + buffer.bytes,
                    steps: base + first..base + last + 1,
                });
            }
            base += visited.step_count();
        }
        tenants
    }

    /// The node from which the plan depends on data, and so is made only in a run.
    pub fn cut_at(&self) -> Option<&str> {
        self.cut_at.as_deref()
    }

    /// Why each view that copies does so, and why each op that could overwrite an input does not. With
    /// [`Options::explain`](super::Options::explain), also why patterns did not match.
    pub fn explain(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for Visited { plan, binding, .. } in &self.segments {
            lines.extend(plan.refusals.iter().map(|refusal| refusal.explain(&plan.graph)));
            lines.extend(binding.template.explanations.iter().cloned());
        }
        lines
    }

    /// What was found to pin a size when it was compiled. Nothing is until a second shape has been met:
    /// [`Session::pins`](super::Session::pins) tries some.
    pub fn pins(&self) -> Vec<String> {
        self.segments.iter().flat_map(|visited| visited.binding.template.pins.iter().cloned()).collect()
    }

    /// The optimised graph in text form; one for each segment.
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

fn host_step(cut: &CutNode, runs: usize, start: f64) -> Step {
    Step {
        op: cut.op.clone(),
        name: cut.name.clone(),
        inplace: false,
        on_host: true,
        runs,
        flops: 0,
        bytes: cut.bytes,
        live_bytes: 0,
        estimate: Estimate { device: 0, lane: Lane::Compute, start, seconds: 0.0 },
        time: Some(cut.time),
    }
}

fn name_of(plan: &plan::Plan, step: &plan::Step) -> String {
    step.node.map_or("", |id| trace::name_of(&plan.graph, &plan.graph[id])).to_owned()
}

/// The op's name, and whether it writes over an input.
fn op_of(plan: &plan::Plan, step: &plan::Step) -> (String, bool) {
    match (&step.work, step.node.map(|id| &plan.graph[id])) {
        (Work::Run { inputs, outputs, .. }, Some(node)) => {
            let is_reused = |(index, value): (usize, _)| {
                let under_output = inputs[index].as_ref().filter(|_| outputs.contains(&inputs[index]));
                under_output.is_some_and(|input| plan.table.get(value).is_ok_and(|held| held.collides(input)))
            };
            (Region::of(node).name(), node.indexed_inputs().any(is_reused))
        }
        (Work::Exchange { .. }, _) => ("MultiExchange".to_owned(), false),
        (_, Some(view)) if view.definition().form == crate::ir::Form::View => (view.op.to_string(), false),
        _ => ("Copy".to_owned(), false),
    }
}

/// Where a step writes.
fn destination(plan: &plan::Plan, index: usize) -> String {
    let show = |placement: &Placement| {
        let place = match plan.buffers[placement.buffer].home {
            Home::Arena(offset) => format!("@{}", offset + placement.span().start),
            Home::State(_) => "state".to_owned(),
            _ => "output".to_owned(),
        };
        format!("{}{:?} {place}", placement.dtype.rust_name(), placement.layout.shape())
    };
    plan.steps[index].work.written().map(show).collect::<Vec<_>>().join(", ")
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = self.steps();
        let mut destinations = Vec::new();
        for Visited { plan, cut, .. } in &self.segments {
            destinations.extend((0..plan.steps.len()).map(|index| destination(plan, index)));
            destinations.extend(cut.as_ref().map(|_| "on the host".to_owned()));
        }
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
        if memory.io_bytes > 0 {
            writeln!(f, "on the IO tiles     {:>10}  (of those two)", human(memory.io_bytes))?;
        }
        writeln!(f, "peak on the device  {:>10}", human(memory.peak_bytes()))?;
        let by_device = Some(self.bytes_by_device()).filter(|devices| devices.len() > 1);
        for (device, bytes) in by_device.into_iter().flatten().enumerate() {
            writeln!(f, "  on device {device:<7} {:>10}", human(bytes))?;
        }
        if self.replicas > 1 {
            writeln!(f, "replicas            {:>10}  (each has all of this)", self.replicas)?;
        }
        writeln!(f, "remote buffers      {:>10}", human(memory.remote_bytes))?;
        writeln!(
            f,
            "estimated time      {:>10}  (on {})",
            human_time(self.estimated_seconds()),
            self.device.name.escape_debug()
        )
    }
}
