//! Grows a region of rows around each kernel that has some: a reduction, or one whose leading axes are independent.
//!
//! A neighbour joins if each row that it shares with a member stays that row, and no path leaves the region and
//! comes back. The search stays near the kernel in the graph's order, which keeps the pass linear.

use std::ops::RangeInclusive;
use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use super::body::{Edges, escapes, replace};
use super::{have_same_settings, is_large_kernel, may_fuse};
use crate::Result;
use crate::ir::rowwise::{Role, RowProgram, is_long, rows_of};
use crate::ir::{Form, Graph, NodeId, Signature, ValueId, ValueKind, positions};
use crate::sizes::Number;

/// The most ops in a region. A norm with its backward pass has about forty.
const MOST_OPS: usize = 96;
/// The most places in the order from a region's first member to its last.
const MOST_SPAN: u32 = 192;
/// The most elements in a value that a region computes once for all its rows.
const MOST_SHARED: usize = 16 * 1024;

/// A legal order of the graph, which is kept so as regions replace their members.
struct Order {
    nodes: Vec<Option<NodeId>>,
    positions: SecondaryMap<NodeId, u32>,
}

struct Growing<'a> {
    graph: &'a Graph,
    order: &'a Order,
    rows: Number,
    seed: NodeId,
    members: Vec<(NodeId, Role)>,
    span: RangeInclusive<u32>,
    has_long_rows: bool,
}

pub(super) fn fuse(graph: &mut Graph) -> Result<()> {
    let nodes = graph.order()?;
    let mut order = Order { positions: positions(&nodes), nodes: nodes.iter().copied().map(Some).collect() };
    // A sum over the rows can end any region that has those rows, so it starts one only if none has taken it.
    for sums_may_start in [false, true] {
        for &seed in &nodes {
            let is_free = graph.contains_node(seed) && may_join(graph, seed);
            let Some(rows) = is_free.then(|| rows_of(graph, seed)).flatten() else { continue };
            let Some(role) = Role::of(graph, seed, rows) else { continue };
            if matches!(role, Role::SumRows { .. }) != sums_may_start {
                continue;
            }
            let Some(members) = Growing::around(graph, &order, rows, seed, role) else { continue };
            let ids: Vec<_> = members.iter().map(|member| member.0).collect();
            let span = order.span(members.iter().filter(|member| member.1.is_some()).map(|member| member.0));
            let edges = Edges::of(graph, &ids, None);
            let program = RowProgram::new(graph, rows, &members, &edges.inputs, &edges.outputs);
            let signature = Signature { row_program: Some(Arc::new(program)), ..Signature::default() };
            let fused = replace(graph, &ids, edges, signature)?;
            order.insert(graph, &ids, span, fused);
        }
    }
    Ok(())
}

/// A write that was placed by hand must be able to go over its input, which a region does not promise.
fn may_join(graph: &Graph, id: NodeId) -> bool {
    may_fuse(&graph[id]) && !graph[id].label.writes_in_place
}

impl Order {
    fn span(&self, members: impl Iterator<Item = NodeId> + Clone) -> RangeInclusive<usize> {
        let positions = members.map(|id| self.positions[id] as usize);
        positions.clone().min().unwrap_or(0)..=positions.max().unwrap_or(0)
    }

    /// Puts a region among the nodes that lay between its members: after those that need not follow it.
    fn insert(&mut self, graph: &Graph, members: &[NodeId], span: RangeInclusive<usize>, fused: NodeId) {
        for &member in members {
            self.nodes[self.positions[member] as usize] = None;
        }
        let mut before = Vec::new();
        let mut after = vec![fused];
        for id in self.nodes[span.clone()].iter_mut().filter_map(Option::take) {
            let follows = graph.predecessors(id).any(|earlier| after.contains(&earlier));
            if follows { after.push(id) } else { before.push(id) }
        }
        for (position, id) in span.zip(before.into_iter().chain(after)) {
            self.nodes[position] = Some(id);
            self.positions[id] = position as u32;
        }
    }
}

impl<'a> Growing<'a> {
    /// The members of the region around a kernel, in order, if there is one that is worth having.
    fn around(
        graph: &'a Graph,
        order: &'a Order,
        rows: Number,
        seed: NodeId,
        role: Role,
    ) -> Option<Vec<(NodeId, Option<Role>)>> {
        let position = order.positions[seed];
        let span = position..=position;
        let mut region = Self { graph, order, rows, seed, members: Vec::new(), span, has_long_rows: false };
        let mut pending = std::collections::VecDeque::new();
        if !region.add(seed, role) {
            return None;
        }
        pending.extend(region.neighbours(seed));
        while let Some(id) = pending.pop_front() {
            // One that is refused is tried again whenever another of its neighbours joins.
            if region.members.len() < MOST_OPS && region.role_of(id).is_none() && region.try_to_add(id) {
                pending.extend(region.neighbours(id));
            }
        }
        region.drop_outer_views();

        let mut members: Vec<_> = region.shared().into_iter().map(|id| (id, None)).collect();
        members.extend(region.members.into_iter().map(|(id, role)| (id, Some(role))));
        members.sort_by_key(|(id, role)| (role.is_some(), order.positions[*id]));
        (members.len() > 1 || needs_copy(graph, seed) || reads_broadcast(graph, seed, rows))
            .then_some(members)
    }

    fn role_of(&self, id: NodeId) -> Option<&Role> {
        self.members.iter().find(|member| member.0 == id).map(|member| &member.1)
    }

    fn contains(&self, id: NodeId) -> bool {
        self.role_of(id).is_some()
    }

    /// The nodes whose results it reads, and those that read its own.
    fn neighbours(&self, id: NodeId) -> SmallVec<[NodeId; 8]> {
        let (graph, node) = (self.graph, &self.graph[id]);
        let producers = node.input_values().filter_map(|input| graph.producer_of(input));
        let uses = node.output_values().flat_map(|output| graph[output].uses.iter().take(MOST_OPS));
        producers.chain(uses.map(|slot| slot.node)).collect()
    }

    fn try_to_add(&mut self, id: NodeId) -> bool {
        let (graph, position) = (self.graph, self.order.positions[id]);
        let span = position.min(*self.span.start())..=position.max(*self.span.end());
        let is_near = span.end() - span.start() <= MOST_SPAN;
        if !is_near || !may_join(graph, id) || !have_same_settings(&graph[id], &graph[self.seed]) {
            return false;
        }
        let Some(role) = Role::of(graph, id, self.rows) else { return false };
        let Some(shared) = self.values_shared_with(id, &role) else { return false };
        // Waiting for a product only to hand on a few numbers would keep the rows that they come from alive.
        let is_narrow = |&value: &ValueId| graph.info_of(value).len() == self.rows.present() as usize;
        // A part of the backward pass that ran early would have its results kept for all the layers between.
        let is_other_pass = graph[id].settings().after_loss != graph[self.seed].settings().after_loss;
        let passed = (*span.start()..*self.span.start()).chain(self.span.end() + 1..=*span.end());
        let mut passed = passed.filter_map(|position| self.order.nodes[position as usize]);
        if (is_other_pass || shared.iter().all(is_narrow))
            && passed.any(|other| is_large_kernel(graph, other))
        {
            return false;
        }
        if self.would_make_cycle(id) || !self.add(id, role) {
            return false;
        }
        self.span = span;
        true
    }

    /// Adds a member, unless the region would then have both long rows and a sum over the rows, whose bands would
    /// take too much memory.
    fn add(&mut self, id: NodeId, role: Role) -> bool {
        let node = &self.graph[id];
        let mut own = node.indexed_inputs().filter(|&(index, _)| {
            !matches!(role, Role::Elementwise) && role.reads_by_rows(self.graph, id, index, self.rows)
        });
        let is_sum = |role: &Role| matches!(role, Role::SumRows { .. });
        let has_long_rows = self.has_long_rows
            || own.any(|(_, input)| is_long(self.graph, input, self.rows))
            || (!is_sum(&role) && node.output_values().any(|output| is_long(self.graph, output, self.rows)));
        if has_long_rows && (is_sum(&role) || self.members.iter().any(|member| is_sum(&member.1))) {
            return false;
        }
        self.has_long_rows = has_long_rows;
        self.members.push((id, role));
        true
    }

    /// The values that go between a node and the members, if they all go row by row.
    fn values_shared_with(&self, id: NodeId, role: &Role) -> Option<SmallVec<[ValueId; 4]>> {
        let graph = self.graph;
        let mut shared = SmallVec::new();
        for (index, input) in graph[id].indexed_inputs() {
            if let Some(producer) = graph.producer_of(input).and_then(|producer| self.role_of(producer)) {
                if matches!(producer, Role::SumRows { .. })
                    || !role.reads_by_rows(graph, id, index, self.rows)
                {
                    return None;
                }
                shared.push(input);
            }
        }
        for (reader, reading) in &self.members {
            for (index, input) in graph[*reader].indexed_inputs() {
                if graph.producer_of(input) != Some(id) {
                    continue;
                }
                if matches!(role, Role::SumRows { .. })
                    || !reading.reads_by_rows(graph, *reader, index, self.rows)
                {
                    return None;
                }
                shared.push(input);
            }
        }
        Some(shared)
    }

    /// Whether a path between a node and a member passes through another node that is outside.
    fn would_make_cycle(&self, id: NodeId) -> bool {
        let (graph, positions) = (self.graph, &self.order.positions);
        let leads_in = |next: &dyn Fn(NodeId) -> SmallVec<[NodeId; 8]>| {
            let mut seen: Vec<_> = next(id).into_iter().filter(|&other| !self.contains(other)).collect();
            let mut done = 0;
            while let Some(&outside) = seen.get(done) {
                done += 1;
                for other in next(outside) {
                    if self.contains(other) {
                        return true;
                    }
                    if !seen.contains(&other) {
                        seen.push(other);
                    }
                }
            }
            false
        };
        // Beyond the members' own places in the order, no path can reach one.
        leads_in(&|id| {
            graph.predecessors(id).filter(|&other| positions[other] >= *self.span.start()).collect()
        }) || leads_in(&|id| {
            graph.successors(id).filter(|&other| positions[other] <= *self.span.end()).collect()
        })
    }

    /// A view of an input, or one that only others read, costs nothing outside.
    fn drop_outer_views(&mut self) {
        let graph = self.graph;
        loop {
            let is_outer = |(id, role): &(NodeId, Role)| {
                let is_fed = || {
                    graph[*id]
                        .input(0)
                        .and_then(|input| graph.producer_of(input))
                        .is_some_and(|id| self.contains(id))
                };
                let is_read = || graph.successors(*id).any(|id| self.contains(id));
                matches!(role, Role::View(_)) && !(is_fed() && is_read())
            };
            let Some(index) = self.members.iter().position(is_outer) else { return };
            self.members.remove(index);
        }
    }

    /// The small elementwise ops that only the region reads, and that are the same for all its rows.
    fn shared(&self) -> Vec<NodeId> {
        let graph = self.graph;
        let mut all: Vec<_> = self.members.iter().map(|member| member.0).collect();
        let mut done = 0;
        while let Some(&reader) = all.get(done) {
            done += 1;
            for input in graph[reader].input_values() {
                let Some(id) = graph.producer_of(input).filter(|id| !all.contains(id)) else { continue };
                let info = graph.info_of(input);
                let is_small = (1..=MOST_SHARED).contains(&info.len()) && info.dtype().size().is_some();
                let reads_member = || graph.predecessors(id).any(|producer| self.contains(producer));
                if graph[id].definition().form == Form::Elementwise
                    && is_small
                    && all.len() < MOST_OPS
                    && may_join(graph, id)
                    && have_same_settings(&graph[id], &graph[self.seed])
                    && !graph.topo_cons.involves(id)
                    && !escapes(graph, input, &all)
                    && !reads_member()
                {
                    all.push(id);
                }
            }
        }
        all.split_off(self.members.len())
    }
}

/// Whether a kernel changes an input that is needed elsewhere. As a region, it copies each piece while that is in cache.
fn needs_copy(graph: &Graph, id: NodeId) -> bool {
    let node = &graph[id];
    node.definition().inplace.iter().filter_map(|pair| node.input(pair.input)).any(|mut input| {
        while let Some(view) =
            graph.producer_of(input).filter(|&id| graph[id].definition().form == Form::View)
            && graph[input].uses.len() == 1
            && let Some(source) = graph[view].input(0)
        {
            input = source;
        }
        let value = &graph[input];
        value.kind != ValueKind::Activation || value.uses.len() > 1 || value.output_uses > 0
    })
}

/// Whether a kernel reads short rows of a broadcast, as of the gradient of a sum. As a region, it writes out only a piece.
fn reads_broadcast(graph: &Graph, id: NodeId, rows: Number) -> bool {
    let Some(role) = Role::of(graph, id, rows) else { return false };
    graph[id].indexed_inputs().any(|(index, input)| {
        let view = graph.producer_of(input).filter(|&view| graph[view].definition().form == Form::View);
        let source = view.and_then(|view| graph[view].input(0));
        source.is_some_and(|source| graph.info_of(source).len() < graph.info_of(input).len())
            && !graph[id].definition().takes_strided(index)
            && role.reads_by_rows(graph, id, index, rows)
            && !is_long(graph, input, rows)
    })
}
