//! The copy of a graph that export edits, with the types and ranks that trials find for its values.

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::bodies::{self, Body};
use super::functions::Cache;
use super::identity::identity;
use super::schemas::Standards;
use super::writes;
use crate::ir::{Exported, Graph, Node, NodeId, OpDefinition, Registry, Subgraph, ValueId};
use crate::system::{Guess, Loop, Trial};
use crate::tensor::{DataType, TensorInfo};
use crate::watch::Watch;
use crate::{Context, Result, ensure};

/// Protobuf readers stop at 100 nested messages, and each subgraph takes three.
const MAX_DEPTH: usize = 30;

/// A model may suit only some sizes. The last shows which ranks are not fixed, since some ops drop axes of size 1.
const TRIALS: [Trial; 3] = [trial(64), trial(448), trial(1)];

const fn trial(size: usize) -> Trial {
    Trial { size, has_true_shapes: false }
}

/// The standard's names for an attribute that gives the type of an output.
const TYPE_ATTRIBUTES: [&str; 4] = ["to", "dtype", "output_dtype", "output_datatype"];

/// What each trial found for the values of a graph.
pub(super) type Guesses = [SecondaryMap<ValueId, Guess>; TRIALS.len()];

#[derive(Clone)]
pub(super) struct Draft {
    pub graph: Graph,
    /// The drafts of each node's subgraphs. They are what is written, and not the subgraphs in its attributes.
    pub bodies: FxHashMap<NodeId, Vec<Draft>>,
    /// The function of each node that has been asked for one.
    pub functions: FxHashMap<NodeId, Option<Draft>>,
    pub cache: Cache,
    /// The kernels whose formulas it is part of.
    pub within: Vec<&'static OpDefinition>,
    /// Whether it still has inplace ops whose writes matter.
    pub has_writes: bool,
    guesses: Guesses,
    depth: usize,
}

impl Draft {
    pub fn of(main: &Subgraph) -> Result<Self> {
        Self::new(main, &[], Guesses::default(), Cache::default(), 0)
    }

    /// The draft of a graph that one of this one's nodes calls.
    pub fn nested(
        &self,
        subgraph: &Subgraph,
        kept: &[ValueId],
        guesses: Guesses,
        cache: Cache,
    ) -> Result<Self> {
        let draft = Self::new(subgraph, kept, guesses, cache, self.depth + 1)?;
        Ok(Self { within: self.within.clone(), ..draft })
    }

    /// `kept` are the inputs whose changes outlast one run of the graph.
    fn new(
        subgraph: &Subgraph,
        kept: &[ValueId],
        guesses: Guesses,
        cache: Cache,
        depth: usize,
    ) -> Result<Self> {
        ensure!(depth <= MAX_DEPTH, Limit: "a model cannot nest subgraphs more than {MAX_DEPTH} deep");
        let mut graph = subgraph.graph().clone();
        let has_writes = !writes::remove(&mut graph, subgraph.mutations(), kept)?;
        if depth > 0 {
            separate_outputs(&mut graph)?;
        }
        let (bodies, functions, within) = Default::default();
        let mut draft = Self { graph, bodies, functions, cache, within, has_writes, guesses, depth };
        let order = draft.graph.order()?;
        draft.try_values(0);
        for id in order {
            draft.try_node(id)?;
        }
        Ok(draft)
    }

    /// Enters guesses for the values, from the one at this index on, that no node computes.
    pub fn try_values(&mut self, first: usize) {
        for id in (first..self.graph.values.len()).map(|index| ValueId::from_u32(index as u32)) {
            if self.graph[id].producer.is_none() {
                for (trial, guesses) in TRIALS.iter().zip(&mut self.guesses) {
                    guesses[id] = trial.complete(guesses[id].clone(), &self.graph[id]);
                }
                self.graph[id].dtype = self.graph[id].dtype.or(self.guesses[0][id].dtype);
            }
        }
    }

    /// Enters guesses for the outputs of a node whose inputs have theirs, and drafts its subgraphs.
    pub fn try_node(&mut self, id: NodeId) -> Result<()> {
        Watch::current().check()?;
        let node = self.graph[id].clone();
        for (trial, guesses) in TRIALS.iter().zip(&mut self.guesses) {
            trial.node(&self.graph, &node, guesses);
        }
        for (index, output) in node.outputs.iter().enumerate() {
            let Some(output) = *output else { continue };
            let guessed = self.guesses.iter().find_map(|guesses| guesses[output].dtype);
            let dtype = self.graph[output].dtype.or(guessed).or_else(|| self.type_by_schema(&node, index));
            self.graph[output].dtype = dtype;
            for guesses in &mut self.guesses {
                guesses[output].dtype = dtype;
            }
        }
        for body in bodies::split(&node).at(|| node.describe())?.1 {
            let draft = self.body(&node, &body).at(|| node.describe())?;
            self.bodies.entry(id).or_default().push(draft);
        }
        Ok(())
    }

    /// An output's type as the standard gives it. An op that takes any type tells only once it knows the shapes.
    fn type_by_schema(&self, node: &Node, output: usize) -> Option<DataType> {
        let definition = node.definition();
        let entry =
            Registry::global().ok()?.exact(definition.domain, definition.name, *definition.since.last()?)?;
        let schema = Standards::global().ok()?.of(entry).filter(|_| !definition.has_subgraphs())?;
        let parameter = schema.outputs.at(output)?.parameter;
        if let [only] = schema.types[parameter][..] {
            return Some(only);
        }
        let shares = |index| schema.inputs.at(index).is_some_and(|input| input.parameter == parameter);
        let attributes = node.op.attributes();
        let stated = TYPE_ATTRIBUTES.iter().filter_map(|name| attributes.read::<DataType>(name).ok());
        let sharing = node.indexed_inputs().filter(|&(index, _)| shares(index));
        let mut types = sharing.filter_map(|(_, input)| self.graph[input].dtype).chain(stated);
        types.find(|&dtype| dtype != DataType::Undefined)
    }

    fn body(&self, node: &Node, body: &Body<'_>) -> Result<Self> {
        let inputs = &body.subgraph.graph().inputs;
        let (own, captured) = inputs.split_at(inputs.len() - body.outer.len());
        let repeated = node.op.downcast::<Loop>();
        let mut guesses = Guesses::default();
        for (inner, outer) in guesses.iter_mut().zip(&self.guesses) {
            for (&input, source) in captured.iter().zip(body.outer) {
                inner[input] = source.map(|source| outer[source].clone()).unwrap_or_default();
            }
            let Some(op) = repeated else { continue };
            for (&input, counter) in own.iter().zip(op.counters()) {
                inner[input] = Guess::shaped(counter);
            }
            // A carried value may change its rank, and an optional may give way to its content.
            for (&input, initial) in own.iter().zip(&node.inputs).skip(2) {
                let dtype = initial.and_then(|initial| self.graph[initial].dtype);
                inner[input] = Guess::typed(dtype.filter(|&dtype| dtype != DataType::Optional));
            }
        }
        let kept = match repeated {
            Some(_) => captured,
            None if node.mutated_inputs().is_empty() => &[],
            None => &inputs[..],
        };
        let mut draft = self.nested(&body.subgraph, kept, guesses, self.cache.clone())?;
        // onnxruntime refuses a body that does not give these two a shape.
        for (&input, counter) in own.iter().zip(repeated.into_iter().flat_map(Loop::counters)) {
            draft.graph[input].declared = Some(Box::new(counter.into()));
        }
        Ok(draft)
    }

    /// The rank of a value, if every trial that reached it found the same.
    pub fn rank(&self, value: ValueId) -> Option<usize> {
        let mut ranks = self.guesses.iter().filter_map(|guesses| guesses[value].rank());
        let first = ranks.next()?;
        ranks.all(|rank| rank == first).then_some(first)
    }

    /// The type and shape of a value in each trial.
    pub fn tried(&self, value: ValueId) -> Vec<Option<TensorInfo>> {
        self.guesses.iter().map(|guesses| guesses[value].info.clone()).collect()
    }

    /// The rank of a value for sizes other than 1, if a trial found one.
    pub fn usual_rank(&self, value: ValueId) -> Option<usize> {
        self.guesses.iter().find_map(|guesses| guesses[value].rank())
    }

    /// Gives a value the guesses of one that it replaces.
    pub fn copy_guesses(&mut self, from: ValueId, to: ValueId) {
        for guesses in &mut self.guesses {
            if guesses[to].info.is_none() {
                guesses[to] = guesses[from].clone();
            }
        }
        self.graph[to].dtype = self.graph[to].dtype.or(self.graph[from].dtype);
    }

    /// A node, as its op's hooks see it.
    pub fn exported(&self, node: &Node) -> Exported {
        Exported {
            definition: node.definition(),
            inputs: node.inputs.iter().map(|input| input.map(|id| self.graph.handle(id))).collect(),
            ranks: node.inputs.iter().map(|&input| self.rank(input?)).collect(),
            wanted: node.wanted_outputs().to_vec(),
        }
    }
}

/// Other readers want each output of a subgraph to come from a node of its own.
fn separate_outputs(graph: &mut Graph) -> Result<()> {
    let mut listed = FxHashSet::default();
    for (index, output) in graph.output_ids().to_vec().into_iter().enumerate() {
        if graph[output].producer.is_none() || !listed.insert(output) {
            let copy = identity(graph, output)?;
            graph[copy].name = graph[output].name.clone();
            graph[copy].declared = graph[output].declared.clone();
            graph.replace_output(index, graph.handle::<()>(copy))?;
        }
    }
    Ok(())
}
