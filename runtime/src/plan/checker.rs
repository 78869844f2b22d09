//! Proves a finished plan right by replaying it, with none of the planner's reasoning.
//!
//! It reads the graph, the steps and the buffers' homes; never the alias model, the tensor table or a buffer's
//! life. It notes where each value was put and every write since, and so shows that:
//!
//! - every node runs once, after its producers and after all that constraints put before it;
//! - every read finds its value, in a layout that the kernel takes, aligned and in bounds;
//! - no constant is written, and no input but a state;
//! - at the end the outputs are intact, and each state holds its new value.
//!
//! Contents are tracked by layout, not by element, so the cost follows the number of steps.

mod memory;
#[cfg(test)]
mod tests;

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;

use self::memory::{Memory, Sighting, same_elements};
use super::{Home, Placement, Plan, Step, Work};
use crate::ir::{Form, Graph, NodeId, ValueId};
use crate::system::Region;
use crate::tensor::TensorInfo;
use crate::{Context, Result, bail, ensure, error};

pub(super) fn check(plan: &Plan, threads: usize) -> Result<()> {
    let replay = || {
        let mut replay = Replay::new(plan, threads)?;
        // An exchange moves nothing itself.
        let moving = plan.steps.iter().filter(|step| !matches!(step.work, Work::Exchange { .. }));
        let mut steps = &moving.cloned().collect::<Vec<_>>()[..];
        while let Some(id) = steps.first().and_then(|step| step.node) {
            let (own, rest) = steps.split_at(steps.iter().take_while(|step| step.node == Some(id)).count());
            replay.node(id, own).at(|| plan.graph[id].describe())?;
            replay.release(id);
            steps = rest;
        }
        replay.end(steps)
    };
    replay().at(|| "the plan is wrong")
}

struct Replay<'a> {
    plan: &'a Plan,
    graph: &'a Graph,
    threads: usize,
    memory: Memory<'a>,
    /// Where each value was put.
    places: SecondaryMap<ValueId, Option<Sighting>>,
    /// Further copies, which serve only the node that made them.
    staged: FxHashMap<ValueId, Vec<Sighting>>,
    has_steps: EntitySet<NodeId>,
    done: EntitySet<NodeId>,
    /// How many of the edges into each node come from one that has yet to run.
    waiting: SecondaryMap<NodeId, usize>,
}

impl<'a> Replay<'a> {
    fn new(plan: &'a Plan, threads: usize) -> Result<Self> {
        let graph = &plan.graph;
        let (places, staged, has_steps, done, waiting) = Default::default();
        let memory = Memory::new(plan)?;
        let mut this = Self { plan, graph, threads, memory, places, staged, has_steps, done, waiting };
        for (id, buffer) in &plan.buffers {
            let value = match &buffer.home {
                Home::Input(index) | Home::State(index) => graph.inputs.get(*index).copied(),
                Home::Constant(tensor) => buffer.owner.filter(|&owner| {
                    graph[owner].constant().is_some_and(|data| data.identity() == tensor.identity())
                }),
                Home::Arena(_) | Home::Output(_) => continue,
            };
            let value = value.filter(|&value| this.places[value].is_none());
            let value = value.ok_or_else(|| error!(Internal: "{id} is no input or constant of its own"))?;
            this.places[value] = Some(this.memory.given(Placement::whole(id, graph.info_of(value)))?);
        }
        for id in plan.steps.iter().filter_map(|step| step.node) {
            ensure!(graph.contains_node(id), Internal: "a step runs {id}, which is not in the graph");
            this.has_steps.insert(id);
        }
        graph.iter_nodes().for_each(|(id, _)| this.waiting[id] = graph.predecessors(id).count());
        for (id, _) in graph.iter_nodes() {
            if this.is_free(id) && !this.done.contains(id) {
                this.alias(id);
                this.release(id);
            }
        }
        Ok(this)
    }

    /// Whether a node that has no step can take effect now, which it does as early as it can. It is a view, or
    /// else is skipped: its outputs are then nowhere, and only an op that does not read them can take them.
    fn is_free(&self, id: NodeId) -> bool {
        let node = &self.graph[id];
        let needs_no_step =
            node.definition().form == Form::View || (node.inputs.is_empty() && node.effects.is_pure());
        self.waiting[id] == 0 && !self.has_steps.contains(id) && needs_no_step
    }

    fn release(&mut self, id: NodeId) {
        let mut finished = vec![id];
        while let Some(id) = finished.pop() {
            self.done.insert(id);
            for next in self.graph.successors(id) {
                self.waiting[next] -= 1;
                if self.is_free(next) {
                    self.alias(next);
                    finished.push(next);
                }
            }
        }
    }

    /// Where a view's outputs are, if its input is at `input`.
    fn viewed(&self, id: NodeId, input: &Sighting) -> Vec<(ValueId, Sighting)> {
        let node = &self.graph[id];
        let layouts = self.graph.view_layouts(id, &input.placement.layout).unwrap_or_default();
        node.outputs
            .iter()
            .zip(layouts)
            .filter_map(|(output, layout)| Some(((*output)?, input.through(layout))))
            .collect()
    }

    /// Finds each output of a view within its input.
    fn alias(&mut self, id: NodeId) {
        let node = &self.graph[id];
        let Some(input) = node.input(0) else { return };
        let found = self.places[input].as_ref().map(|place| self.viewed(id, place)).unwrap_or_default();
        found.into_iter().for_each(|(output, place)| self.places[output] = Some(place));
    }

    fn read(&self, value: ValueId, placement: &Placement) -> Result<()> {
        let info = self.graph.info_of(value);
        let fits = placement.dtype == info.dtype() && placement.layout.len() == info.len();
        ensure!(fits, Internal: "{} is {info:?}, but is read as {placement:?}", self.graph.describe(value));
        let staged = self.staged.get(&value).into_iter().flatten();
        let mut sightings = self.places[value]
            .iter()
            .chain(staged)
            .filter(|seen| same_elements(&seen.placement, placement))
            .peekable();
        match (info.is_empty(), sightings.peek().is_some()) {
            (true, _) => Ok(()),
            (_, false) => bail!(Internal: "{} was never put at {placement:?}", self.graph.describe(value)),
            _ if sightings.any(|seen| self.memory.is_intact(seen)) => Ok(()),
            _ => bail!(Internal: "{} is overwritten before it is read", self.graph.describe(value)),
        }
    }

    /// Checks the source of a copy, and returns the value that it moves.
    fn copied(&self, step: &Step, from: &Placement, to: &Placement) -> Result<ValueId> {
        let value = step.copied.ok_or_else(|| error!(Internal: "a copy does not say what it moves"))?;
        let alike = from.dtype == to.dtype && from.layout.len() == to.layout.len();
        let is_possible = (from.layout.is_contiguous() || to.layout.is_contiguous()) && !from.collides(to);
        ensure!(alike && is_possible, Internal: "{from:?} cannot be copied to {to:?}");
        self.read(value, from).map(|()| value)
    }

    fn node(&mut self, id: NodeId, steps: &[Step]) -> Result<()> {
        ensure!(!self.done.contains(id), Internal: "it runs twice");
        if let Some(before) = self.graph.predecessors(id).find(|&before| !self.done.contains(before)) {
            bail!(Internal: "it runs before {}", self.graph[before].describe());
        }
        let replayed = match self.graph[id].definition().form {
            Form::View => self.view(id, steps),
            _ => self.kernel(id, steps),
        };
        self.staged = FxHashMap::default();
        replayed
    }

    fn view(&mut self, id: NodeId, steps: &[Step]) -> Result<()> {
        self.alias(id);
        for step in steps {
            let Work::Copy { from, to } = &step.work else { bail!(Internal: "a view is run as a kernel") };
            let value = self.copied(step, from, to)?;
            let copy = self.memory.write(to, self.graph.info_of(value))?;
            if self.graph.producer_of(value) == Some(id) {
                self.places[value] = Some(copy);
            } else {
                ensure!(self.graph[id].input(0) == Some(value), Internal: "it copies what it does not view");
                for (output, place) in self.viewed(id, &copy) {
                    self.staged.entry(output).or_default().push(place);
                }
            }
        }
        Ok(())
    }

    fn kernel(&mut self, id: NodeId, steps: &[Step]) -> Result<()> {
        let Some((Step { work: Work::Run { inputs, outputs, scratch }, .. }, copies)) = steps.split_last()
        else {
            bail!(Internal: "it never runs")
        };
        for step in copies {
            let Work::Copy { from, to } = &step.work else { bail!(Internal: "it runs twice") };
            let value = self.copied(step, from, to)?;
            let copy = self.memory.write(to, &TensorInfo::new(to.dtype, to.layout.shape()))?;
            self.staged.entry(value).or_default().push(copy);
        }
        self.run(id, inputs, outputs, scratch)
    }

    fn run(
        &mut self,
        id: NodeId,
        inputs: &[Option<Placement>],
        outputs: &[Option<Placement>],
        scratch: &[Placement],
    ) -> Result<()> {
        let (graph, node) = (self.graph, &self.graph[id]);
        let region = Region::of(node);
        let is_complete = inputs.len() == node.inputs.len()
            && outputs.iter().map(Option::is_some).eq(node.wanted_outputs());
        ensure!(is_complete, Internal: "its step has other operands than it has");

        // An input under an output is read as the step starts. Any other has to outlast the step's writes.
        let mut apart = Vec::new();
        let lies_over = |output: usize, input: usize| {
            let may = region
                .row_program()
                .map_or(region.is_elementwise(), |program| program.overwrites().contains(&(input, output)));
            may && outputs[output] == inputs[input]
        };
        for (index, value) in node.indexed_inputs().filter(|&(index, _)| node.touches(index)) {
            let input =
                inputs[index].as_ref().ok_or_else(|| error!(Internal: "input {index} has no place"))?;
            let pair = region.inplace().find(|(pair, _)| pair.input == index);
            if let Some((output, is_read)) =
                pair.and_then(|(pair, is_read)| Some((outputs.get(pair.output)?.as_ref()?, is_read)))
            {
                ensure!(output == input, Internal: "input {index} is not where its output is");
                if is_read {
                    self.read(value, input)?;
                }
            } else if !input.layout.is_empty() && (0..outputs.len()).any(|output| lies_over(output, index)) {
                self.read(value, input)?;
            } else {
                let is_taken = input.layout.is_contiguous() || region.takes_strided(index);
                let is_taken = is_taken
                    && (input.layout.is_empty() || input.layout.shape() == graph.info_of(value).shape());
                ensure!(is_taken, Internal: "it cannot take input {index} as {input:?}");
                let collides = outputs.iter().flatten().any(|output| output.collides(input));
                ensure!(!collides, Internal: "it writes over input {index} while it reads it");
                apart.push((value, input));
            }
        }

        for (index, (value, output)) in node.outputs.iter().zip(outputs).enumerate() {
            let (Some(value), Some(output)) = (*value, output) else { continue };
            ensure!(output.layout.is_contiguous(), Internal: "output {index} is not contiguous");
            self.places[value] = Some(self.memory.write(output, graph.info_of(value))?);
        }
        let needed = region.scratch(self.threads);
        ensure!(needed.len() == scratch.len(), Internal: "it needs {} scratch tensors", needed.len());
        let scratch =
            scratch.iter().zip(&needed).map(|(placement, (info, _))| self.memory.write(placement, info));
        let scratch = scratch.collect::<Result<Vec<_>>>()?;
        ensure!(scratch.iter().all(|place| self.memory.is_intact(place)), Internal: "its scratch tensors overlap");
        apart
            .into_iter()
            .chain(node.output_values().zip(outputs.iter().flatten()))
            .try_for_each(|(value, placement)| self.read(value, placement))
    }

    /// `steps` are those after the last node's.
    fn end(mut self, steps: &[Step]) -> Result<()> {
        let (plan, graph) = (self.plan, self.graph);
        if let Some((_, node)) = graph.iter_nodes().find(|&(id, _)| !self.done.contains(id)) {
            bail!(Internal: "{} never runs", node.describe());
        }
        for step in steps {
            let (Work::Copy { from, to }, None) = (&step.work, step.node) else {
                bail!(Internal: "a step runs after the outputs are copied")
            };
            let value = self.copied(step, from, to)?;
            let copy = self.memory.write(to, graph.info_of(value))?;
            self.staged.entry(value).or_default().push(copy);
        }
        let is_complete = plan.results.len() + plan.states.len() == graph.output_ids().len();
        ensure!(is_complete, Internal: "an output is not returned");
        for (&state, &value) in plan.states.iter().zip(&graph.output_ids()[plan.results.len()..]) {
            let place = self.places[graph.inputs[state]]
                .as_ref()
                .filter(|place| matches!(plan.buffers[place.placement.buffer].home, Home::State(_)));
            let place = place.ok_or_else(|| error!(Internal: "input {state} is not a state"))?;
            self.read(value, &place.placement).at(|| graph.describe(graph.inputs[state]))?;
        }
        for (index, &input) in graph.inputs.iter().enumerate() {
            let is_intact = self.places[input].as_ref().is_some_and(|place| self.memory.is_intact(place));
            let lasts = is_intact || plan.states.binary_search(&index).is_ok();
            ensure!(lasts, Internal: "the input {} does not last", graph.describe(input));
        }
        for (&output, &buffer) in graph.output_ids().iter().zip(&plan.results) {
            // The tensor that is returned has the type and shape of this value.
            let like = match plan.buffers[buffer].home {
                Home::Output(index) => plan.fresh_outputs.get(index).copied(),
                Home::Input(_) | Home::Constant(_) => plan.buffers[buffer].owner,
                Home::Arena(_) | Home::State(_) => None,
            };
            let info = graph.info_of(output);
            let is_returned = like.is_some_and(|like| graph.info_of(like) == info);
            ensure!(is_returned, Internal: "{buffer} cannot be returned as {}", graph.describe(output));
            self.read(output, &Placement::whole(buffer, info))?;
        }
        Ok(())
    }
}
