//! A graph under construction, with the constraints that make it mean what its statements mean in order.

use opweave::ir::{ExecutionContext, NodeId, Operator};
use opweave::prelude::*;

use super::program::{Id, Size};

/// What the generator knows of a value.
#[derive(Clone)]
pub struct Tracked {
    pub value: Value,
    pub size: Size,
    /// The value whose memory it shares for certain; itself if none.
    pub root: Id,
    /// Within the root, unless that depends on data.
    pub layout: Option<Layout>,
    pub is_writable: bool,
}

pub struct OrderedGraph {
    pub graph: Graph,
    pub values: Vec<Tracked>,
    pub random: fastrand::Rng,
    /// Each node that touched a value, and whether it wrote.
    accesses: Vec<(NodeId, Id, bool)>,
    nodes: Vec<NodeId>,
    edges: Vec<(NodeId, NodeId)>,
    last_remote: Option<NodeId>,
    /// If the graph has phases, the current one.
    phase: Option<u32>,
}

impl OrderedGraph {
    pub fn new(mut random: fastrand::Rng) -> Self {
        let (graph, values, accesses, nodes, edges) = Default::default();
        let phase = (random.u8(..5) == 0).then_some(0);
        Self { graph, values, random, accesses, nodes, edges, last_remote: None, phase }
    }

    /// Tracks a value that has memory of its own.
    pub fn own(&mut self, value: Value, size: Size) {
        let (root, layout) = (self.values.len(), Some(Layout::contiguous(&size)));
        self.values.push(Tracked { value, size, root, layout, is_writable: true });
    }

    pub fn handles(&self, ids: &[Id]) -> Vec<Value> {
        ids.iter().map(|&id| self.values[id].value).collect()
    }

    /// Whether two values may share an element, as far as the graph can tell before a run.
    pub fn may_overlap(&self, one: Id, other: Id) -> bool {
        let layout = |id: Id| {
            let known = |id: Id| self.graph.info(self.values[id].value).is_ok();
            self.values[id].layout.as_ref().filter(|_| known(id) && known(self.values[id].root))
        };
        let meet = |(one, other): (&Layout, &Layout)| {
            one.offsets().any(|at| other.offsets().any(|offset| offset == at))
        };
        self.values[one].root == self.values[other].root && layout(one).zip(layout(other)).is_none_or(meet)
    }

    /// Adds a node that reads all its inputs, but for the first of a certain view, and changes the first `changes`.
    pub fn apply(
        &mut self,
        op: Operator,
        inputs: &[Value],
        changes: usize,
        outputs: usize,
    ) -> Result<Vec<Value>> {
        let is_renaming = op.is_inplace() && changes == 0;
        let is_remote = op.definition().remote.is_some();
        let present: Vec<_> = inputs.iter().copied().map(Some).collect();
        let (node, results) = self.with_settings(|g| match outputs {
            0 => g.add_node(op, &present, &[]).map(|node| (Some(node), Vec::new())),
            _ => g.apply(op, &present, outputs).map(|results| (g.producer(results[0]), results.into_vec())),
        })?;
        let node = node.expect("a result has a producer");
        self.order(node, inputs, usize::from(is_renaming), &inputs[..changes], is_remote)?;
        Ok(results)
    }

    /// Adds, by `build`, a node that has a body and at least one output.
    pub fn control(
        &mut self,
        inputs: &[Value],
        changed: &[Value],
        build: impl FnOnce(&mut Graph) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let results = self.with_settings(build)?;
        let node = self.graph.producer(results[0]).expect("a result has a producer");
        self.order(node, inputs, 0, changed, true)?;
        Ok(results)
    }

    fn with_settings<R>(&mut self, build: impl FnOnce(&mut Graph) -> R) -> R {
        let random = &mut self.random;
        self.phase = self.phase.map(|phase| phase + u32::from(random.u8(..4) == 0));
        self.graph.with_settings(
            |settings| {
                settings.execution_phase = self.phase.filter(|_| random.bool());
                if self.phase > Some(2) {
                    settings.context = ExecutionContext::AccumulateOuter;
                }
                match random.u8(..16) {
                    0 => settings.schedule_priority = f32::from(random.i8(-2..3)),
                    1 => settings.inplace_priority = Some(f32::from(random.i8(0..20))),
                    _ => {}
                }
            },
            build,
        )
    }

    /// Adds the constraints that a new node needs, and now and then one that it does not. It does not touch the
    /// memory of its first `untouched` inputs.
    fn order(
        &mut self,
        node: NodeId,
        inputs: &[Value],
        untouched: usize,
        changed: &[Value],
        is_remote: bool,
    ) -> Result<()> {
        self.edges.extend(inputs.iter().filter_map(|&input| Some((self.graph.producer(input)?, node))));
        if is_remote {
            // The graph is not told: remote accesses keep their order by themselves.
            self.edges.extend(self.last_remote.replace(node).map(|last| (last, node)));
        }
        for input in &inputs[untouched..] {
            let Some(id) = self.values.iter().position(|tracked| tracked.value == *input) else { continue };
            let writes = changed.contains(input);
            for (earlier, other, wrote) in self.accesses.clone() {
                if earlier != node && (writes || wrote) && self.may_overlap(id, other) {
                    self.constrain(earlier, node, false)?;
                }
            }
            self.accesses.push((node, id, writes));
        }
        if let Some(&other) = self.random.choice(&self.nodes) {
            match self.random.u8(..16) {
                choice @ (0 | 1) => self.constrain(other, node, choice == 0)?,
                2 | 3 if self.phase.is_none() && !self.reaches(other, node) => {
                    self.constrain(node, other, false)?
                }
                _ => {}
            }
        }
        self.nodes.push(node);
        Ok(())
    }

    fn constrain(&mut self, before: NodeId, after: NodeId, tied: bool) -> Result<()> {
        self.edges.push((before, after));
        if tied { self.graph.run_just_before(before, after) } else { self.graph.run_before(before, after) }
    }

    fn reaches(&self, from: NodeId, to: NodeId) -> bool {
        let mut reached = vec![from];
        while let Some(&(_, after)) =
            self.edges.iter().find(|(before, after)| reached.contains(before) && !reached.contains(after))
        {
            reached.push(after);
        }
        reached.contains(&to)
    }
}
