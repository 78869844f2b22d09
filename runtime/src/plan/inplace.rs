//! Lets ops write their outputs over inputs that nothing needs afterwards.
//!
//! Candidates are tried once each: those that a user placed by hand, then the highest priority, then the latest node. One is accepted if every other
//! reader of the overwritten elements can run before it, and those become constraints. That is enough even for
//! chains: what an owner's readers see is settled among them alone, before anything is written over it.

use std::cmp::Reverse;

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use super::aliases::Aliases;
use crate::ir::{Form, Graph, Inplace, Levels, Node, NodeId, Recompute, Role, ValueId, ValueKind, positions};
use crate::system::Region;

/// The name under which a node's settings exclude it from this pass.
const NAME: &str = "Inplace";

/// The overwrites that a user asked for may take this many times the searching of all the others.
const ASKED_BUDGETS: usize = 64;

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
    /// A view that is read after a hand-placed write has changed its input.
    Changed,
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
            Reason::Changed => "an inplace op that was placed by hand changes that memory".to_owned(),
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
        if let Some((pair, _)) = Region::of(node).inplace().find(|(pair, _)| pair.input == input) {
            return pair.priority;
        }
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

/// A way in which a node could write an output over an input.
#[derive(Clone, Copy)]
pub(super) struct Overwrite {
    node: NodeId,
    /// That of the input.
    index: usize,
    pub input: ValueId,
    pub output: ValueId,
}

/// Why an overwrite is tried.
#[derive(Clone, Copy, PartialEq)]
enum Wish {
    /// It is a link in the chain of a state, whose memory it may write.
    State,
    /// A user placed the op by hand.
    User,
    /// It would save memory.
    Planner,
}

pub(super) fn overwrites_of(graph: &Graph, id: NodeId) -> impl Iterator<Item = Overwrite> + '_ {
    let node = &graph[id];
    let overwrite = move |(index, output)| {
        Some(Overwrite { node: id, index, input: node.input(index)?, output: node.output(output)? })
    };
    pairs(graph, node).into_iter().filter_map(overwrite)
}

/// The `(input, output)` indices that a node could run in place.
fn pairs(graph: &Graph, node: &Node) -> SmallVec<[(usize, usize); 4]> {
    if let Some(program) = Region::of(node).row_program() {
        return program.overwrites().into();
    }
    if Region::of(node).is_elementwise() {
        let alike = |input: ValueId, output: ValueId| {
            graph[input].dtype == graph[output].dtype
                && graph.count_of(input).always_equals(graph.count_of(output))
        };
        let outputs = |(index, input)| {
            node.output_values()
                .enumerate()
                .filter(move |&(_, output)| alike(input, output))
                .map(move |(output, _)| (index, output))
        };
        return node.indexed_inputs().flat_map(outputs).collect();
    }
    Region::of(node).inplace().map(|(pair, _)| (pair.input, pair.output)).collect()
}

/// Decides the overwrites: those of `chains` and those placed by hand, and with `is_free_to_choose` any others.
///
/// Returns the views that stood in the way of one that was placed by hand, and had better be copies.
pub(super) fn overwrite_inputs(
    graph: &mut Graph,
    order: Vec<NodeId>,
    chains: &[Overwrite],
    is_free_to_choose: bool,
    aliases: &mut Aliases,
    refusals: &mut Vec<Refusal>,
) -> Vec<ValueId> {
    let mut asked: Vec<_> = chains.iter().map(|&link| (link, Wish::State)).collect();
    let mut chosen = Vec::new();
    for &id in &order {
        for overwrite in overwrites_of(graph, id) {
            match priority(&graph[id], overwrite.index) {
                _ if graph[id].label.writes_in_place => asked.push((overwrite, Wish::User)),
                _ if !is_free_to_choose => {}
                Some(priority) => chosen.push((overwrite, priority)),
                None => refusals.push(Refusal { node: id, input: overwrite.input, reason: Reason::Excluded }),
            }
        }
    }
    let mut pass = Pass::new(graph, aliases, order);
    let place = |overwrite: &Overwrite| (Reverse(pass.positions[overwrite.node]), overwrite.index);
    chosen.sort_by(|one, other| other.1.total_cmp(&one.1).then_with(|| place(&one.0).cmp(&place(&other.0))));

    let budget = 100_000 + 32 * pass.order.len();
    pass.budget = budget.saturating_mul(ASKED_BUDGETS);
    let mut in_the_way = Vec::new();
    for (overwrite, wish) in asked {
        if let Some(Reason::Cycle(reader)) = pass.try_overwrite(overwrite, wish, refusals) {
            let owner = pass.aliases.owner(overwrite.input);
            let views = pass.graph[reader].input_values();
            in_the_way.extend(views.filter(|&input| input != owner && pass.aliases.owner(input) == owner));
        }
    }
    pass.budget = budget;
    for (overwrite, _) in chosen {
        pass.try_overwrite(overwrite, Wish::Planner, refusals);
    }
    in_the_way
}

struct Pass<'a> {
    graph: &'a mut Graph,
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

impl<'a> Pass<'a> {
    fn new(graph: &'a mut Graph, aliases: &'a mut Aliases, order: Vec<NodeId>) -> Self {
        let mut readers = SecondaryMap::<ValueId, SmallVec<[_; 2]>>::new();
        for (id, node) in order.iter().map(|&id| (id, &graph[id])) {
            let is_alias = node.definition().form == Form::View
                && node.output_values().all(|output| aliases.view(output).is_some());
            for (_, input) in node.indexed_inputs().filter(|&(index, _)| node.touches(index) && !is_alias) {
                readers[aliases.owner(input)].push((id, input));
            }
        }
        let mut returned = SecondaryMap::<ValueId, SmallVec<[_; 1]>>::new();
        for &output in graph.output_ids() {
            returned[aliases.owner(output)].push(output);
        }
        let positions = positions(&order);
        Self { graph, aliases, readers, returned, writers: SecondaryMap::new(), order, positions, budget: 0 }
    }

    /// Returns why an overwrite is refused, if it is.
    fn try_overwrite(
        &mut self,
        overwrite: Overwrite,
        wish: Wish,
        refusals: &mut Vec<Refusal>,
    ) -> Option<Reason> {
        if self.aliases.overwrites[overwrite.output].is_some() {
            return None;
        }
        let reason = self.accept(overwrite, wish).err()?;
        refusals.push(Refusal { node: overwrite.node, input: overwrite.input, reason });
        Some(reason)
    }

    fn accept(&mut self, overwrite: Overwrite, wish: Wish) -> Result<(), Reason> {
        let Overwrite { node, input, output, .. } = overwrite;
        let owner = self.aliases.owner(input);
        self.check_writable(input, wish)?;
        if wish == Wish::Planner {
            self.check_unprotected(overwrite)?;
        }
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
        if wish == Wish::Planner {
            // A write that was placed by hand gets a copy of its other input.
            if earlier.iter().filter(|&&reader| reader == node).count() > 1 {
                return Err(Reason::AliasesInput);
            }
            if earlier.iter().any(|&reader| self.graph[reader].settings().recompute == Recompute::Recompute) {
                return Err(Reason::Unmodifiable("a checkpoint"));
            }
        }
        earlier.retain(|reader| *reader != node);
        let is_output = |reader: &&NodeId| {
            self.graph[**reader].output_values().any(|output| self.graph[output].output_uses > 0)
        };
        let obstacle = earlier.iter().find(is_output).copied().filter(|_| wish == Wish::Planner);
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

    fn check_writable(&self, input: ValueId, wish: Wish) -> Result<(), Reason> {
        Err(match (self.graph[self.aliases.owner(input)].kind, self.aliases.view(input)) {
            (ValueKind::Constant, _) => Reason::Unmodifiable("a constant"),
            (ValueKind::Variable, _) if wish != Wish::State => Reason::Unmodifiable("a variable"),
            (ValueKind::Stream, _) if wish != Wish::State => {
                Reason::Unmodifiable("an input, whose memory is the caller's")
            }
            (_, Some((_, layout))) if layout.has_repeats() => Reason::Repeats,
            (_, Some((_, layout))) if !layout.is_contiguous() => Reason::Strided,
            _ => return Ok(()),
        })
    }

    /// Refuses the tensors that only a user may have written over.
    fn check_unprotected(&self, Overwrite { input, output, .. }: Overwrite) -> Result<(), Reason> {
        let (graph, owner) = (&*self.graph, self.aliases.owner(input));
        let has_role = |role| {
            [owner, input, output].iter().any(|&value| {
                graph[value].settings.as_ref().is_some_and(|settings| settings.roles.contains(&role))
            })
        };
        let is_recomputed = graph
            .producer_of(owner)
            .is_some_and(|producer| graph[producer].settings().recompute == Recompute::Recompute);
        if has_role(Role::Optimizer) {
            Err(Reason::Unmodifiable("an optimizer tensor"))
        } else if has_role(Role::RestoreInplace) {
            Err(Reason::Unmodifiable("a tensor that a pipeline restores"))
        } else if is_recomputed {
            Err(Reason::Unmodifiable("a tensor that is recomputed"))
        } else {
            Ok(())
        }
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
