//! A finished graph. It cannot change, so no graph can call itself.

use std::fmt;
use std::sync::{Arc, OnceLock};

use cranelift_entity::EntitySet;

use super::{Effects, Facts, Graph, Mutations, NodeId, Value};
use crate::ir::blockwise::TileProgram;
use crate::limits::Limit;
use crate::{Context, Result, ensure};

/// A graph that is checked and frozen, for `Call`, `Loop` or `If` to run. Clones share it.
///
/// Its inputs are those that the graph declared, followed by the values that it captured.
#[derive(Clone)]
pub struct Subgraph(Arc<Frozen>);

struct Frozen {
    graph: Graph,
    /// The nodes that have to run, in a legal order.
    order: Vec<NodeId>,
    mutations: Mutations,
    effects: Effects,
    captures: Vec<Value>,
    size: Size,
    /// The subgraph that a transform made this one from.
    original: Option<Subgraph>,
    /// Set once a kernel has run it on tiles.
    tile_program: OnceLock<Box<TileProgram>>,
}

impl Subgraph {
    /// Freezes a graph. A cycle, a value that nothing produces and an ambiguous mutation are errors.
    pub fn new(graph: Graph) -> Result<Self> {
        graph.pin_all("the graph is made a subgraph");
        Self::with_varying_sizes(graph)
    }

    /// As [`new`](Self::new), for a body whose sizes vary with those of the graph around it.
    pub(crate) fn with_varying_sizes(mut graph: Graph) -> Result<Self> {
        let (captures, streams): (Vec<_>, Vec<_>) = std::mem::take(&mut graph.captures).into_iter().unzip();
        graph.inputs.extend(streams);
        Self::freeze(graph, captures, None)
    }

    /// Freezes a changed clone of this one's graph, which has the same inputs.
    pub(crate) fn revised(&self, graph: Graph) -> Result<Self> {
        Self::freeze(graph, self.captures().to_vec(), Some(self.original().clone()))
    }

    /// The subgraph as it was before any revision.
    pub(crate) fn original(&self) -> &Self {
        self.0.original.as_ref().unwrap_or(self)
    }

    pub(in crate::ir) fn freeze(
        mut graph: Graph,
        captures: Vec<Value>,
        original: Option<Self>,
    ) -> Result<Self> {
        graph.check_sources()?;
        graph.history = None;
        let size @ Size { nesting, nodes } = Size::of(&graph);
        Limit::nesting().check(nesting, || format!("subgraphs are nested {nesting} deep"))?;
        Limit::nodes().check(nodes, || format!("the graph has {nodes} nodes once its calls are inlined"))?;
        let mut order = graph.order()?;
        let effects = Effects::of_graph(&graph);
        if effects.writes_remote && !order.is_sorted() {
            graph.pin_remote_accesses()?;
            order = graph.order()?;
        }
        let mutations = Mutations::of(&graph, &order)?;
        mutations.check_unambiguous(&graph, &order)?;
        let order = needed(&graph, order);
        let tile_program = OnceLock::new();
        Ok(Self(Arc::new(Frozen {
            graph,
            order,
            mutations,
            effects,
            captures,
            size,
            original,
            tile_program,
        })))
    }

    /// The graph.
    pub fn graph(&self) -> &Graph {
        &self.0.graph
    }

    /// The values of the enclosing graph that its last inputs stand for.
    pub fn captures(&self) -> &[Value] {
        &self.0.captures
    }

    /// How many inputs it has, the captured values included.
    pub fn input_count(&self) -> usize {
        self.graph().inputs.len()
    }

    /// How many outputs it has.
    pub fn output_count(&self) -> usize {
        self.graph().output_ids().len()
    }

    pub(crate) fn order(&self) -> &[NodeId] {
        &self.0.order
    }

    pub(crate) fn mutations(&self) -> &Mutations {
        &self.0.mutations
    }

    pub(crate) fn effects(&self) -> Effects {
        self.0.effects
    }

    pub(in crate::ir) fn tile_program(&self) -> &OnceLock<Box<TileProgram>> {
        &self.0.tile_program
    }

    /// Equal for clones, and different for any two that are alive at once.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    /// Checks the arguments of a call against what the inputs declare.
    pub(crate) fn check_arguments(&self, arguments: &[Facts<'_>]) -> Result<()> {
        let (graph, given, wanted) = (self.graph(), arguments.len(), self.input_count());
        ensure!(given == wanted, Graph: "{self:?} has {wanted} inputs, but was given {given}");
        for (&input, argument) in graph.inputs.iter().zip(arguments) {
            if let Some((declared, info)) = graph[input].declared.as_ref().zip(argument.info) {
                declared.check(info).at(|| format!("input {} of {self:?}", graph.describe(input)))?;
            }
        }
        Ok(())
    }
}

/// How large a graph is, with those that it calls.
#[derive(Clone, Copy, Default)]
struct Size {
    /// The longest chain of calls, on which passes recurse.
    nesting: usize,
    /// A body counts once for each node that calls it.
    nodes: usize,
}

impl Size {
    fn of(graph: &Graph) -> Self {
        let mut size = Self::default();
        for (_, node) in graph.iter_nodes() {
            size.nodes = size.nodes.saturating_add(1);
            if node.definition().has_subgraphs() {
                for body in node.op.attributes().subgraphs().map(|body| body.0.size) {
                    size.nesting = size.nesting.max(body.nesting + 1);
                    size.nodes = size.nodes.saturating_add(body.nodes);
                }
            }
        }
        size
    }
}

/// Drops from an order the nodes that no output and no side effect depends on.
fn needed(graph: &Graph, mut order: Vec<NodeId>) -> Vec<NodeId> {
    let mut live = EntitySet::with_capacity(graph.values.len());
    graph.output_ids().iter().for_each(|&output| _ = live.insert(output));
    order.reverse();
    order.retain(|&id| {
        let node = &graph[id];
        let is_pinned = node.has_side_effect() || node.effects.unknown || graph.topo_cons.involves(id);
        let keep = node.output_values().any(|output| live.contains(output)) || is_pinned;
        node.input_values().filter(|_| keep).for_each(|input| _ = live.insert(input));
        keep
    });
    order.reverse();
    order
}

impl PartialEq for Subgraph {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl fmt::Debug for Subgraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.graph().name.as_str() {
            "" => f.write_str("subgraph"),
            name => write!(f, "subgraph {name:?}"),
        }
    }
}
