//! One rewrite: runs the author's function, checks what it built, and joins that to the graph.

use smallvec::SmallVec;

use super::bind::{Bound, Demand};
use super::declaration::{Pattern, note_expansion};
use super::guards::{Proposal, Refusal, forbidden, repeats_work};
use super::matcher::{Match, Nodes, matches, matches_or_nearest, may_match};
use super::ranks::Ranks;
use super::site::{Memos, Recognised, Site};
use crate::error::guard;
use crate::ir::{Form, Graph, Inputs, Mutations, Node, NodeId, Operator, ValueId, ValueKind, infer};
use crate::sizes::attribute_pins;
use crate::transform::PassContext;
use crate::transform::elaborate::{Elaborator, Outcome, Request, ToPrimitives};
use crate::{Context, Result, bail, ensure};

/// Each old value, and the one that takes its place.
type Replacements = SmallVec<[(ValueId, ValueId); 2]>;

pub(super) struct Rewriter<'a, 'f> {
    pub graph: &'a mut Graph,
    pub context: &'a mut PassContext<'f>,
    pub ranks: Ranks,
    /// The values whose readers may now match where they did not before.
    pub disturbed: Vec<ValueId>,
    pub memos: Memos,
}

impl Rewriter<'_, '_> {
    /// Whether an attempt is worth making, unless something near `root` changes. To explain a mismatch, all are.
    pub(super) fn may_apply(&self, pattern: &Pattern, root: NodeId) -> bool {
        let may_match = |value| may_match(self.graph, &self.context.lineage, pattern, value);
        self.context.explanations.is_some() || self.graph[root].output(0).is_some_and(may_match)
    }

    /// Whether the pattern replaced the first output of `root`.
    pub(super) fn attempt(&mut self, pattern: &'static Pattern, root: NodeId) -> Result<bool> {
        let Some(value) = self.graph[root].output(0) else { return Ok(false) };
        let (graph, lineage) = (&*self.graph, &self.context.lineage);
        let ways = match &mut self.context.explanations {
            None => matches(graph, lineage, pattern, value),
            Some(explanations) => {
                let (ways, nearest) = matches_or_nearest(graph, lineage, pattern, value);
                if let Some(nearest) = nearest.filter(|_| ways.is_empty()) {
                    explanations.note_mismatch(graph, pattern, root, &nearest);
                }
                ways
            }
        };
        for mut found in ways {
            let refusal = self.apply(pattern, root, value, &mut found)?;
            match (&mut self.context.explanations, refusal) {
                (Some(explanations), Some(refusal)) => {
                    explanations.note_refusal(self.graph, pattern, root, found.ops, refusal);
                }
                (Some(explanations), None) => explanations.note_rewrite(pattern, root),
                (None, _) => {}
            }
            if refusal.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Rewrites one match, or says why it is left alone.
    fn apply(
        &mut self,
        pattern: &Pattern,
        root: NodeId,
        value: ValueId,
        found: &mut Match,
    ) -> Result<Option<Refusal>> {
        let graph = &*self.graph;
        let has_other_results = || graph[root].output_values().skip(1).any(|output| graph[output].is_used());
        if !pattern.shared && (has_other_results() || repeats_work(graph, root, &found.nodes)) {
            return Ok(Some(Refusal::Shared));
        }
        if let Some(refusal) = forbidden(graph, pattern, root, &found.nodes) {
            return Ok(Some(refusal));
        }
        if !self.fold_constants(pattern, found).at(|| self.graph[root].describe())? {
            return Ok(Some(Refusal::Unfolded));
        }
        let graph = &*self.graph;
        let first = graph.node_bound();
        let origins = self.context.lineage.origins(graph, &found.nodes);
        let memos = std::mem::take(&mut self.memos);
        let site = Site::new(origins.clone(), self.context.device.memory.is_some(), memos);
        let (label, op) = (graph[root].label.clone(), graph[root].op.clone());
        let who = || format!("pattern `{}` at {}", pattern.name, label.describe(&op));
        let built = attribute_pins(who, || self.build(pattern, root, value, found, site));
        let replacements =
            built.at(|| format!("pattern `{}`", pattern.name)).at(|| self.graph[root].describe())?;
        let mut nodes = std::mem::take(&mut found.nodes);
        nodes.extend(replacements.iter().skip(1).filter_map(|&(old, _)| self.graph.producer_of(old)));
        let refusal = if replacements.is_empty() {
            Some(Refusal::Declined)
        } else {
            let cycle = || (!self.is_legal(&replacements, &nodes, first)).then_some(Refusal::Cycle);
            let refusal = forbidden(self.graph, pattern, root, &nodes).or_else(cycle);
            refusal.or_else(|| (!self.is_admitted(&replacements, &nodes, first)).then_some(Refusal::Gradient))
        };
        if refusal.is_none() {
            self.context.lineage.add_origins(first..self.graph.node_bound(), &origins);
            self.commit(&replacements, &nodes, first);
        } else {
            for id in self.new_nodes(first) {
                self.graph.remove(id);
            }
        }
        Ok(refusal)
    }

    /// Computes the constants that the function takes, and that have yet to be folded. Returns whether all can be.
    fn fold_constants(&mut self, pattern: &Pattern, found: &mut Match) -> Result<bool> {
        for (bound, demand) in found.bound.iter_mut().zip(pattern.demands) {
            if let (Bound::Value(value), Demand::Constant) = (&*bound, demand) {
                let Some(tensor) = self.context.folder.force(self.graph, value.id)? else { return Ok(false) };
                *bound = Bound::Constant(tensor);
            }
            if let Bound::Constant(tensor) = bound {
                tensor.loaded()?;
            }
        }
        Ok(true)
    }

    fn new_nodes(&self, first: usize) -> Nodes {
        self.graph.nodes_in(first..self.graph.node_bound()).collect()
    }

    /// Runs the author's function. There are no replacements if it declines.
    fn build(
        &mut self,
        pattern: &Pattern,
        root: NodeId,
        value: ValueId,
        found: &Match,
        mut site: Site,
    ) -> Result<Replacements> {
        let graph = &mut *self.graph;
        let edges = |graph: &Graph| (graph.inputs.len(), graph.output_ids().len());
        let (first, before) = (graph.node_bound(), edges(graph));
        for &constant in &found.constants {
            graph.pin(constant, &|| "it matches a constant that varies".to_owned());
        }
        let rewrite = |graph: &mut Graph| guard(|| (pattern.rewrite)(graph, &mut site, &found.bound));
        let result = graph.only_adding(graph[root].label.clone(), rewrite)?;
        self.memos = site.memos;
        ensure!(edges(graph) == before, Graph: "it added an input or an output to the graph");
        let Some(result) = result.filter(|&result| result != graph.handle::<()>(value)) else {
            return Ok(Replacements::new());
        };

        let (mut olds, mut news) = (SmallVec::<[_; 2]>::from_elem(value, 1), vec![graph.id_of(result)?]);
        for (old, new) in site.others {
            let old = graph.id_of(old)?;
            let is_computed =
                graph.producer_of(old).is_some_and(|producer| (producer.as_u32() as usize) < first);
            ensure!(is_computed, Graph: "it replaces {}, which no node of the graph computes", graph.describe(old));
            ensure!(!olds.contains(&old), Graph: "it replaces {} twice", graph.describe(old));
            olds.push(old);
            news.push(graph.id_of(new)?);
        }
        if let Some(Recognised { value, inputs, .. }) = &site.recognised {
            for &value in [value].into_iter().chain(inputs.iter().flatten()) {
                news.push(graph.id_of(value)?);
            }
        }
        elaborate_new_nodes(graph, self.context, first, &mut news)?;
        if let (Some(Recognised { op, inputs, .. }), [value, present @ ..]) =
            (&site.recognised, &news[olds.len()..])
        {
            let mut present = present.iter().copied();
            let inputs = inputs.iter().map(|input| input.and_then(|_| present.next())).collect();
            note_recognised(graph, self.context, op, &inputs, *value, first)?;
        }
        for (&old, &new) in olds.iter().zip(&news) {
            let (wanted, given) = (graph.info_of(old), graph.present_info(graph.handle::<()>(new))?);
            if (wanted.dtype(), wanted.shape()) != (given.dtype(), given.shape()) {
                let error = crate::error!(Graph: "it replaces {} by {}", wanted.brief(), given.brief());
                return Err(error.with_help(
                    "keep the type and the shape, or return `Ok(None)` where an input is broadcast",
                ));
            }
            for (old_axis, new_axis) in graph.axes(old).into_iter().zip(graph.axes(new)) {
                old_axis.equals(new_axis);
            }
        }
        Ok(olds.into_iter().zip(news).collect())
    }

    fn is_admitted(&mut self, replacements: &Replacements, matched: &[NodeId], first: usize) -> bool {
        let added = self.new_nodes(first);
        let proposal = Proposal { matched, added: &added, replacements };
        self.context.admits.as_mut().is_none_or(|admits| admits(self.graph, &proposal))
    }

    /// Whether the replacement would make no cycle.
    fn is_legal(&self, replacements: &Replacements, nodes: &[NodeId], first: usize) -> bool {
        let (graph, cons) = (&*self.graph, &self.graph.topo_cons);
        let mut earlier = self.new_nodes(first);
        let mut later: Nodes = replacements.iter().filter_map(|&(old, _)| graph.producer_of(old)).collect();
        earlier.extend(replacements.iter().filter_map(|&(_, new)| graph.producer_of(new)));
        for &id in nodes.iter().filter(|&&id| cons.involves(id)) {
            earlier.extend(cons.befores(id).filter(|before| !nodes.contains(before)));
            later.extend(cons.afters(id).filter(|after| !nodes.contains(after)));
        }
        !self.ranks.leads_to(graph, &later, earlier, first)
    }

    fn commit(&mut self, replacements: &Replacements, nodes: &[NodeId], first: usize) {
        let added = self.new_nodes(first);
        let mut dying: Nodes =
            replacements.iter().filter_map(|&(old, _)| self.graph.producer_of(old)).collect();
        let floor = dying.iter().map(|&id| self.ranks.of(id)).min().unwrap_or(0);
        let mut sources = Nodes::new();
        for (index, &(old, new)) in replacements.iter().enumerate() {
            let is_alone =
                replacements.iter().enumerate().all(|(other, pair)| other == index || pair.1 != new);
            sources.extend(self.graph.producer_of(new).filter(|&source| self.ranks.of(source) > floor));
            let kept = self.merge(old, new, is_alone);
            self.disturbed.push(kept);
        }
        let is_constrained = nodes.iter().any(|&id| self.graph.topo_cons.involves(id));
        if is_constrained {
            self.inherit_constraints(nodes, &added);
        }
        self.ranks.insert(self.graph, &added, floor);
        sources.extend(added.iter().copied().filter(|_| is_constrained));
        self.ranks.spread(self.graph, sources);
        dying.extend(added);
        self.remove_unused(dying);
    }

    /// Makes two values one, and returns the id that it has. It moves whichever list of uses is shorter.
    fn merge(&mut self, old: ValueId, new: ValueId, may_rename: bool) -> ValueId {
        let (graph, lineage) = (&mut *self.graph, &mut self.context.lineage);
        let weight = |id: ValueId| graph[id].uses.len() + graph[id].output_uses as usize;
        let is_lighter = graph[new].kind == ValueKind::Activation
            && graph[new].output_uses == 0
            && weight(new) <= weight(old);
        match (graph[old].producer, graph[new].producer) {
            (Some(from), Some(to)) if may_rename && is_lighter && !lineage.is_from_composite(graph, new) => {
                graph[from.node].outputs[from.index as usize] = Some(new);
                graph[to.node].outputs[to.index as usize] = Some(old);
                (graph[old].producer, graph[new].producer) = (Some(to), Some(from));
                lineage.replace_uses(graph, new, old);
                old
            }
            _ => {
                lineage.replace_uses(graph, old, new);
                new
            }
        }
    }

    /// Orders every new node as the matched ones were ordered against the rest of the graph.
    fn inherit_constraints(&mut self, nodes: &[NodeId], added: &[NodeId]) {
        let cons = &mut self.graph.topo_cons;
        for &id in nodes {
            let pairs: Vec<_> = cons
                .of(id)
                .filter(|(before, after, _)| !(nodes.contains(before) && nodes.contains(after)))
                .collect();
            for (before, after, tied) in pairs {
                for &new in added {
                    if before == id { cons.insert(new, after, tied) } else { cons.insert(before, new, tied) }
                }
            }
        }
    }

    /// Removes those of `nodes` that nothing needs, and then what only they needed.
    pub(super) fn remove_unused(&mut self, mut nodes: Nodes) {
        let graph = &mut *self.graph;
        while let Some(id) = nodes.pop() {
            if graph.contains_node(id)
                && !graph[id].has_side_effect()
                && !graph[id].output_values().any(|output| graph[output].is_used())
            {
                for input in graph.remove_keeping_order(id).input_values() {
                    nodes.extend(graph.producer_of(input));
                    self.disturbed.extend(graph[input].producer.map(|_| input));
                }
            }
        }
    }
}

/// Records that the nodes from `first` up to the one that computes `value` are as good as a composite's parts.
fn note_recognised(
    graph: &Graph,
    context: &mut PassContext<'_>,
    op: &Operator,
    inputs: &Inputs,
    value: ValueId,
    first: usize,
) -> Result<()> {
    let last = graph.producer_of(value).map(|node| node.as_u32() as usize).filter(|&node| node >= first);
    let Some(last) = last else { bail!(Graph: "it recognises {op} in a value that it has not built") };
    let inferred = infer(op, &graph.facts_of(inputs), &op.with_required(&[true]), 0)
        .at(|| format!("recognising {op}"))?;
    let result = inferred.outputs.first().and_then(|output| output.as_ref()?.info.as_ref());
    let info = graph.info_of(value);
    ensure!(result == Some(info), Graph: "it recognises {op} in {}, which that op does not give", info.brief());
    note_expansion(&mut context.lineage, op, inputs, value, first..last + 1);
    Ok(())
}

/// Replaces the nodes from `first` on, which an author's function added, by what elaborating them gives. It keeps
/// `results` pointing at the values that they stand for.
fn elaborate_new_nodes(
    graph: &mut Graph,
    context: &mut PassContext<'_>,
    first: usize,
    results: &mut [ValueId],
) -> Result<()> {
    let mutations = Mutations::default();
    let added: Nodes = graph.nodes_in(first..graph.node_bound()).collect();
    let mut elaborator = Elaborator::new(graph, ToPrimitives { known: (), context });
    for id in added {
        let first_part = elaborator.graph.node_bound();
        let constraints: Vec<_> = elaborator.graph.topo_cons.of(id).collect();
        let node = elaborator.graph.remove(id);
        let label = node.label.clone();
        let streams = [0, label.stream];
        let request =
            Request { node: &node, mutations: &mutations, is_ordered: false, label, streams, depth: 0 };
        let outcome = elaborator.add(&request, node.inputs.clone())?;

        let graph = &mut *elaborator.graph;
        let parts: Nodes = graph.nodes_in(first_part..graph.node_bound()).collect();
        let is_pure = |node: &Node| !node.op.is_inplace() && node.effects.is_pure();
        let is_allowed = !node.op.is_inplace() && parts.iter().all(|&part| is_pure(&graph[part]));
        ensure!(is_allowed, Graph: "its replacement uses {}, which has an effect or changes its input", node.op);
        let (Outcome::Added(outputs), false) = (outcome, node.definition().form == Form::Intrinsic) else {
            bail!(Graph: "its replacement uses {}, whose outputs cannot be planned before the run", node.op);
        };
        for (before, after, tied) in constraints {
            for &part in &parts {
                let (before, after) = if before == id { (part, after) } else { (before, part) };
                graph.topo_cons.insert(before, after, tied);
            }
        }
        for (old, new) in node.output_values().zip(outputs.into_iter().flatten()) {
            elaborator.policy.context.lineage.replace_uses(graph, old, new);
            graph[new].settings = graph[old].settings.take().or(graph[new].settings.take());
            for result in results.iter_mut().filter(|result| **result == old) {
                *result = new;
            }
        }
    }
    Ok(())
}
