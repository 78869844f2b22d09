//! What the scheduler needs of a graph: tasks, the edges between them, and the buffers that they touch.

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use crate::Result;
use crate::ir::{Form, Graph, Node, NodeId, Precedence, ValueId, positions};
use crate::plan::aliases::Aliases;
use crate::system::Region;
use crate::tensor::TensorInfo;

/// Signed, for differences, and wide enough for any sum over the steps.
pub(super) type Bytes = i128;

/// Indices, in ascending order and without repeats.
pub(super) type Set = SmallVec<[usize; 3]>;

/// A node, or a fence between two phases.
#[derive(Default)]
pub(super) struct Task {
    pub node: Option<NodeId>,
    pub befores: Set,
    pub afters: Set,
    /// Those of `befores` that it is tied to.
    pub tied: Set,
    /// How much the distances of all ties fall when it runs one place later.
    pub pull: isize,
    /// Its own priority, then the highest among the tasks that wait for it; as integers of the same order.
    pub priority: (i32, i32),
    /// False for a fence, a template and a view that aliases, which take neither time nor memory.
    pub is_step: bool,
    /// The buffers that it reads or writes. Each is free after the last task that lists it.
    pub buffers: Set,
    /// The size of the buffers that it is the first to write.
    pub allocates: Bytes,
    pub scratch: Bytes,
}

pub(super) struct Problem {
    /// In the plain order, so every edge leads to a higher index.
    pub tasks: Vec<Task>,
    /// The size of each buffer that is freed before the end.
    pub sizes: Vec<Bytes>,
}

/// The memory that a value lies in.
#[derive(Clone, Copy, Default)]
struct Storage {
    /// The value that it was made for; none for inputs and constants, which no order can free.
    root: Option<ValueId>,
    buffer: Option<usize>,
}

impl Problem {
    pub(super) fn new(graph: &Graph, aliases: &Aliases, threads: usize) -> Result<Self> {
        let precedence = Precedence::of(graph);
        let order = precedence.order()?;
        let positions = positions(&order);
        let mut tasks: Vec<Task> = Vec::with_capacity(order.len());
        for (index, &id) in order.iter().enumerate() {
            let befores = set(precedence.befores(id).map(|before| positions[before] as usize));
            befores.iter().for_each(|&before| tasks[before].afters.push(index));
            tasks.push(Task { node: graph.contains_node(id).then_some(id), befores, ..Task::default() });
        }
        for (before, after, _) in graph.topo_cons.iter().filter(|&(.., tied)| tied) {
            let (before, after) = (positions[before] as usize, positions[after] as usize);
            tasks[before].pull += 1;
            tasks[after].pull -= 1;
            tasks[after].tied.push(before);
        }
        for index in (0..tasks.len()).rev() {
            tasks[index].tied.sort_unstable();
            let own = tasks[index].node.map(|id| ordered(graph[id].settings().schedule_priority));
            let waiting = tasks[index].afters.iter().map(|&after| tasks[after].priority);
            let inherited = waiting.map(|(own, inherited)| own.max(inherited)).fold(0, i32::max);
            tasks[index].priority = (own.unwrap_or(0), inherited.max(own.unwrap_or(0)));
        }
        let mut problem = Self { tasks, sizes: Vec::new() };
        problem.add_memory(graph, aliases, threads);
        Ok(problem)
    }

    fn add_memory(&mut self, graph: &Graph, aliases: &Aliases, threads: usize) {
        let size = |value: ValueId| graph[value].info.as_ref().map_or(0, bytes);
        let mut storage = SecondaryMap::<ValueId, Storage>::with_capacity(graph.values.len());
        let made = self.tasks.iter().filter_map(|task| task.node).filter(|&id| !graph.is_template(id));
        for output in made.flat_map(|id| graph[id].output_values()) {
            storage[output].root = match (aliases.view(output), aliases.overwrites[output]) {
                (Some((owner, _)), _) => storage[owner].root,
                // A template has no memory until something is written over it.
                (_, Some(input)) if !graph.producer_of(input).is_some_and(|id| graph.is_template(id)) => {
                    storage[input].root
                }
                _ => Some(output),
            };
        }
        // An output that is all of its buffer leaves the arena. A part keeps its buffer to the end.
        let mut kept = SecondaryMap::<ValueId, Option<Bytes>>::new();
        for (output, root) in
            graph.output_ids().iter().filter_map(|&output| Some((output, storage[output].root?)))
        {
            let held = if size(output) == size(root) { 0 } else { size(root) };
            kept[root] = Some(kept[root].map_or(held, |other| other.min(held)));
        }
        for task in &mut self.tasks {
            let Some(node) = task.node.filter(|&id| !graph.is_template(id)).map(|id| &graph[id]) else {
                continue;
            };
            task.is_step = node.definition().form != Form::View
                || node.output_values().any(|output| aliases.view(output).is_none());
            if !task.is_step {
                continue;
            }
            for output in node.output_values() {
                if storage[output].root == Some(output) {
                    task.allocates += kept[output].unwrap_or(size(output));
                    storage[output].buffer = kept[output].is_none().then_some(self.sizes.len());
                    self.sizes.extend(kept[output].is_none().then(|| size(output)));
                }
            }
            let read =
                node.indexed_inputs().filter(|&(index, _)| node.touches(index)).map(|(_, input)| input);
            task.buffers = set(read
                .chain(node.output_values())
                .filter_map(|value| storage[storage[value].root?].buffer));
            task.scratch = scratch(node, threads);
        }
    }
}

fn set(items: impl Iterator<Item = usize>) -> Set {
    let mut set: Set = items.collect();
    set.sort_unstable();
    set.dedup();
    set
}

fn bytes(info: &TensorInfo) -> Bytes {
    info.bytes().unwrap_or(0) as Bytes
}

fn scratch(node: &Node, threads: usize) -> Bytes {
    Region::of(node).scratch(threads).iter().map(|(info, _)| bytes(info)).sum()
}

/// An integer that sorts as a float does. Both zeros and NaN give 0.
fn ordered(priority: f32) -> i32 {
    let magnitude = if priority.is_nan() { 0 } else { priority.abs().to_bits().cast_signed() };
    if priority < 0.0 { -magnitude } else { magnitude }
}
