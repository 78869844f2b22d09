//! Lets ops write their outputs over inputs that nothing needs afterwards.
//!
//! Candidates are tried once each: highest priority first, then the latest node. One is accepted if every other
//! reader of the overwritten elements can run before it, and those become constraints. That is enough even for
//! chains: what an owner's readers see is settled among them alone, before anything is written over it.

use std::cmp::Reverse;

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use super::aliases::Aliases;
use crate::ir::{
    Graph, Inplace, Levels, Mutations, Node, NodeId, Recompute, Role, ValueId, ValueKind, positions,
};
use crate::system::Region;

/// The name under which a node's settings exclude it from this pass.
const NAME: &str = "Inplace";

/// An input that a node does not alias or overwrite, and why.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub node: NodeId,
    pub input: ValueId,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reason {
    Excluded,
    /// A hand-placed inplace op changes its memory.
    Volatile,
    /// This node cannot take the layout.
    Layout(NodeId),
    /// A view that is a graph output.
    Returned,
    Unmodifiable(&'static str),
    Repeats,
    Strided,
    AliasesInput,
    /// This node already writes over it.
    Taken(NodeId),
    /// This node reads it, and has to run later.
    Cycle(NodeId),
    /// This node reads it, and produces a graph output.
    ReaderIsOutput(NodeId),
    TooCostly,
}

impl Refusal {
    pub(crate) fn explain(&self, graph: &Graph) -> String {
        let name = |id: NodeId| graph[id].label.describe(Region::of(&graph[id]).name());
        let why = match self.reason {
            Reason::Excluded => "the node's settings exclude it".to_owned(),
            Reason::Volatile => "an inplace op that was placed by hand changes that memory".to_owned(),
            Reason::Layout(reader) => format!("{} cannot take the layout", name(reader)),
            Reason::Returned => "the result is a graph output, which needs memory of its own".to_owned(),
            Reason::Unmodifiable(what) => format!("it is, or aliases, {what}"),
            Reason::Repeats => "it holds some elements twice".to_owned(),
            Reason::Strided => "it is not contiguous".to_owned(),
            Reason::AliasesInput => "it aliases another input of the node".to_owned(),
            Reason::Taken(writer) => format!("{} already writes over it", name(writer)),
            Reason::Cycle(reader) => format!("{} reads it later", name(reader)),
            Reason::ReaderIsOutput(reader) => {
                format!("{} would have to run first, and produces a graph output", name(reader))
            }
            Reason::TooCostly => "proving it safe would take too long".to_owned(),
        };
        format!("{} does not reuse {}: {why}", name(self.node), graph.describe(self.input))
    }
}

/// The priority of reusing an input, unless the node is excluded.
pub(super) fn priority(node: &Node, input: usize) -> Option<f32> {
    let declared = || {
        let pairs = Region::of(node).members().last().map_or(&[][..], |last| last.definition().inplace);
        pairs
            .iter()
            .find(|pair| pair.input == input)
            .or(pairs.first())
            .map_or(Inplace::DEFAULT_PRIORITY, |pair| pair.priority)
    };
    Some(node.settings().inplace_priority.unwrap_or_else(declared))
        .filter(|&priority| priority > 0.0 && !node.settings().excludes(NAME))
}

struct Candidate {
    node: NodeId,
    index: usize,
    input: ValueId,
    output: ValueId,
    priority: f32,
}

/// The `(input, output)` indices that a node could run in place.
fn pairs(graph: &Graph, node: &Node) -> SmallVec<[(usize, usize); 4]> {
    if Region::of(node).is_elementwise() {
        let alike = |input, output| {
            let (input, output) = (graph.info_of(input), graph.info_of(output));
            (input.dtype(), input.len()) == (output.dtype(), output.len())
        };
        let outputs = |(index, input)| {
            node.output_values()
                .enumerate()
                .filter(move |&(_, output)| alike(input, output))
                .map(move |(output, _)| (index, output))
        };
        return node.indexed_inputs().flat_map(outputs).collect();
    }
    let declared =
        if node.definition().form == crate::ir::Form::Kernel { node.definition().inplace } else { &[] };
    declared.iter().map(|pair| (pair.input, pair.output)).collect()
}

pub(super) fn overwrite_inputs(
    graph: &mut Graph,
    order: Vec<NodeId>,
    mutations: &Mutations,
    aliases: &mut Aliases,
    refusals: &mut Vec<Refusal>,
) {
    let mut candidates = Vec::new();
    let mut readers = SecondaryMap::<ValueId, SmallVec<[(NodeId, ValueId); 2]>>::new();
    for (id, node) in order.iter().map(|&id| (id, &graph[id])) {
        let is_alias =
            node.outputs.iter().all(|output| output.is_none_or(|output| aliases.view(output).is_some()))
                && node.definition().form == crate::ir::Form::View;
        for (_, input) in node.indexed_inputs().filter(|&(index, _)| node.touches(index) && !is_alias) {
            readers[aliases.owner(input)].push((id, input));
        }
        for (index, output) in pairs(graph, node).into_iter().filter(|_| !node.op.is_inplace()) {
            let Some((input, output)) = node.input(index).zip(node.output(output)) else { continue };
            match priority(node, index) {
                Some(priority) => candidates.push(Candidate { node: id, index, input, output, priority }),
                None => refusals.push(Refusal { node: id, input, reason: Reason::Excluded }),
            }
        }
    }
    let mut returned = SecondaryMap::<ValueId, SmallVec<[ValueId; 1]>>::new();
    graph.output_ids().iter().for_each(|&output| returned[aliases.owner(output)].push(output));
    let positions = positions(&order);
    candidates.sort_by(|a, b| {
        b.priority
            .total_cmp(&a.priority)
            .then_with(|| (Reverse(positions[a.node]), a.index).cmp(&(Reverse(positions[b.node]), b.index)))
    });

    let budget = 100_000 + 32 * order.len();
    let mut pass = Pass {
        graph,
        mutations,
        aliases,
        readers,
        returned,
        writers: SecondaryMap::new(),
        order,
        positions,
        budget,
    };
    for candidate in candidates {
        if pass.aliases.overwrites[candidate.output].is_none()
            && let Err(reason) = pass.accept(&candidate)
        {
            refusals.push(Refusal { node: candidate.node, input: candidate.input, reason });
        }
    }
}

struct Pass<'a> {
    graph: &'a mut Graph,
    mutations: &'a Mutations,
    aliases: &'a mut Aliases,
    /// For each owner: who reads it, through which value.
    readers: SecondaryMap<ValueId, SmallVec<[(NodeId, ValueId); 2]>>,
    writers: SecondaryMap<ValueId, SmallVec<[(NodeId, ValueId); 1]>>,
    /// For each owner: the graph outputs that lie in it.
    returned: SecondaryMap<ValueId, SmallVec<[ValueId; 1]>>,
    /// Kept legal as constraints are added, so that most need no search for a cycle.
    order: Vec<NodeId>,
    positions: SecondaryMap<NodeId, u32>,
    /// The searching that is left. It bounds the pass at linear time on any graph.
    budget: usize,
}

impl Pass<'_> {
    fn accept(&mut self, candidate: &Candidate) -> Result<(), Reason> {
        let &Candidate { node, input, output, .. } = candidate;
        let owner = self.aliases.owner(input);
        self.check_writable(candidate)?;
        let overlaps = |aliases: &Aliases, &&(_, value): &&(NodeId, ValueId)| aliases.overlap(value, input);
        self.spend(self.writers[owner].len() + self.returned[owner].len())?;
        if self.returned[owner].iter().any(|&returned| self.aliases.overlap(returned, input)) {
            return Err(Reason::Unmodifiable("a graph output"));
        }
        if let Some(&(writer, _)) = self.writers[owner].iter().find(|writer| overlaps(self.aliases, writer)) {
            return Err(Reason::Taken(writer));
        }
        self.spend(self.readers[owner].len())?;
        let readers = self.readers[owner].iter().filter(|reader| overlaps(self.aliases, reader));
        let mut earlier: SmallVec<[NodeId; 4]> = readers.map(|&(reader, _)| reader).collect();
        if earlier.iter().filter(|&&reader| reader == node).count() > 1 {
            return Err(Reason::AliasesInput);
        }
        if earlier.iter().any(|&reader| self.graph[reader].settings().recompute == Recompute::Recompute) {
            return Err(Reason::Unmodifiable("a checkpoint"));
        }
        earlier.retain(|reader| *reader != node);
        let is_output = |reader: &&NodeId| {
            self.graph[**reader].output_values().any(|output| self.graph[output].output_uses > 0)
        };
        let obstacle = earlier.iter().find(is_output).copied();
        // A cycle is the better reason to give, and a move that turns out needless leaves the order legal.
        self.move_after(node, &earlier)?;
        if let Some(reader) = obstacle {
            return Err(Reason::ReaderIsOutput(reader));
        }
        earlier.into_iter().for_each(|reader| self.graph.topo_cons.insert(reader, node, false));
        self.writers[owner].push((node, input));
        self.aliases.overwrites[output] = Some(input);
        Ok(())
    }

    fn check_writable(&self, &Candidate { input, output, .. }: &Candidate) -> Result<(), Reason> {
        let (graph, owner) = (&*self.graph, self.aliases.owner(input));
        let has_role = |role| {
            [owner, input, output].iter().any(|&value| {
                graph[value].settings.as_ref().is_some_and(|settings| settings.roles.contains(&role))
            })
        };
        let is_recomputed = graph
            .producer_of(owner)
            .is_some_and(|producer| graph[producer].settings().recompute == Recompute::Recompute);
        Err(match (graph[owner].kind, self.aliases.view(input)) {
            _ if self.mutations.is_volatile(input) || self.mutations.is_volatile(output) => Reason::Volatile,
            (ValueKind::Constant, _) => Reason::Unmodifiable("a constant"),
            (ValueKind::Variable, _) => Reason::Unmodifiable("a variable"),
            (ValueKind::Stream, _) => Reason::Unmodifiable("an input, whose memory is the caller's"),
            _ if has_role(Role::Optimizer) => Reason::Unmodifiable("an optimizer tensor"),
            _ if has_role(Role::RestoreInplace) => Reason::Unmodifiable("a tensor that a pipeline restores"),
            _ if is_recomputed => Reason::Unmodifiable("a tensor that is recomputed"),
            (_, Some((_, layout))) if layout.has_repeats() => Reason::Repeats,
            (_, Some((_, layout))) if !layout.is_contiguous() => Reason::Strided,
            _ => return Ok(()),
        })
    }

    /// Moves a node, and all that must follow it, after some others; unless one of them must follow it.
    fn move_after(&mut self, node: NodeId, others: &[NodeId]) -> Result<(), Reason> {
        let first = self.positions[node] as usize;
        let Some(last) =
            others.iter().map(|&other| self.positions[other] as usize).max().filter(|&last| last > first)
        else {
            return Ok(());
        };
        self.spend(last - first)?;
        let offset = |id: NodeId| {
            (self.positions[id] as usize).checked_sub(first).filter(|&offset| offset <= last - first)
        };
        let mut follows = vec![false; last - first + 1];
        follows[0] = true;
        let (mut staying, mut moving) = (Vec::new(), Vec::new());
        let mut lowest = Levels::default();
        for (index, &id) in self.order[first..=last].iter().enumerate() {
            let levels = self.graph[id].settings().levels();
            follows[index] |= lowest.precede(levels);
            if follows[index] {
                lowest = lowest.lowest(levels);
                moving.push(id);
                self.graph.successors(id).filter_map(offset).for_each(|after| follows[after] = true);
            } else {
                staying.push(id);
            }
        }
        if let Some(&reader) = others.iter().find(|&&other| offset(other).is_some_and(|other| follows[other]))
        {
            return Err(Reason::Cycle(reader));
        }
        for (position, id) in (first..).zip(staying.into_iter().chain(moving)) {
            (self.order[position], self.positions[id]) = (id, position as u32);
        }
        Ok(())
    }

    fn spend(&mut self, work: usize) -> Result<(), Reason> {
        const FREE: usize = 16;
        self.budget = self.budget.checked_sub(work.saturating_sub(FREE)).ok_or(Reason::TooCostly)?;
        Ok(())
    }
}
