//! Says why patterns did not match. It is noted as they are tried, since later ones change the graph.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::bind::Demand;
use super::declaration::{Head, Pattern};
use super::guards::Refusal;
use super::matcher::{Nearest, Wanted};
use crate::ir::{Form, Graph, NodeId, ValueId};

/// The most reasons that are given for one pattern.
const MOST_REASONS: usize = 3;
/// A pattern that applies elsewhere, or one below the default priority such as a standard one, is tried at many nodes
/// that it was never meant for. It is mentioned only where this many of its ops fit.
const NEAR: usize = 3;

#[derive(Default)]
pub(crate) struct Explanations(IndexMap<*const Pattern, Outcomes>);

struct Outcomes {
    pattern: &'static Pattern,
    rewrites: usize,
    /// For each node at which it failed, the attempt that came furthest.
    misses: IndexMap<NodeId, Miss>,
}

struct Miss {
    /// How many ops fitted.
    ops: usize,
    /// Whether the whole header did.
    is_whole: bool,
    place: String,
    reason: String,
}

impl Explanations {
    pub(super) fn start(&mut self, patterns: &[&'static Pattern]) {
        for &pattern in patterns {
            self.0.insert(pattern, Outcomes { pattern, rewrites: 0, misses: IndexMap::new() });
        }
    }

    pub(super) fn note_rewrite(&mut self, pattern: &Pattern, root: NodeId) {
        let outcomes = &mut self.0[&std::ptr::from_ref(pattern)];
        outcomes.rewrites += 1;
        outcomes.misses.shift_remove(&root);
    }

    pub(super) fn note_mismatch(
        &mut self,
        graph: &Graph,
        pattern: &Pattern,
        root: NodeId,
        nearest: &Nearest,
    ) {
        let ops = nearest.progress.0;
        if ops > 0 {
            let (reader, found) = (nearest.reader, found(graph, nearest.value));
            let reason = format!("{reader} reads {found} where the pattern has {}", any_of(&nearest.wanted));
            self.note(pattern, root, Miss { ops, is_whole: false, place: graph[root].describe(), reason });
        }
    }

    pub(super) fn note_refusal(
        &mut self,
        graph: &Graph,
        pattern: &Pattern,
        root: NodeId,
        ops: usize,
        refusal: Refusal,
    ) {
        let reason = match refusal {
            Refusal::Shared => {
                "a value within the match is needed elsewhere, and the pattern is not `shared`"
            }
            Refusal::Excluded => "the node's settings exclude it",
            Refusal::Effect => "a node of the match has an effect, or draws random numbers",
            Refusal::Shard => "a value within the match is a shard",
            Refusal::Settings => "the nodes of the match differ in their settings",
            Refusal::Unfolded => "a constant that it takes is not computed before the run",
            Refusal::Declined => "the header fits, but the function declines",
            Refusal::Gradient => "the replacement would not have the same gradient",
            Refusal::Cycle => "the replacement would make a cycle",
        };
        self.note(
            pattern,
            root,
            Miss { ops, is_whole: true, place: graph[root].describe(), reason: reason.into() },
        );
    }

    fn note(&mut self, pattern: &Pattern, root: NodeId, miss: Miss) {
        let misses = &mut self.0[&std::ptr::from_ref(pattern)].misses;
        if misses.get(&root).is_none_or(|earlier| earlier.nearness() < miss.nearness()) {
            misses.insert(root, miss);
        }
    }

    /// Forgets the misses at nodes that were rewritten after all, such as those within a later match.
    pub(super) fn finish(&mut self, graph: &Graph) {
        for outcomes in self.0.values_mut() {
            let (is_authors, is_unused) = (outcomes.pattern.priority >= 0, outcomes.rewrites == 0);
            outcomes.misses.retain(|&root, miss| {
                graph.contains_node(root) || (is_authors && (is_unused || miss.is_whole))
            });
        }
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        self.0.values().flat_map(Outcomes::lines).collect()
    }
}

impl Miss {
    fn nearness(&self) -> (bool, usize) {
        (self.is_whole, self.ops)
    }
}

impl Outcomes {
    fn lines(&self) -> Vec<String> {
        let name = self.pattern.name;
        let is_authors = self.pattern.priority >= 0;
        if is_authors && self.rewrites == 0 && self.misses.is_empty() {
            let heads: Vec<_> = self.pattern.term.first_heads().into_iter().map(Wanted::Op).collect();
            return vec![format!("pattern `{name}` does not match: no value is {}", any_of(&heads))];
        }
        let is_near =
            |miss: &&Miss| miss.ops >= NEAR || (is_authors && (miss.is_whole || self.rewrites == 0));
        let mut misses: Vec<_> = self.misses.values().filter(is_near).collect();
        misses.sort_by_key(|miss| Reverse(miss.nearness()));
        let mut by_reason = IndexMap::<&str, Vec<&str>>::new();
        for miss in misses {
            by_reason.entry(&miss.reason).or_default().push(&miss.place);
        }
        let line = |(reason, places): (&&str, &Vec<&str>)| {
            let others =
                if places.len() > 1 { format!(" and {} more", places.len() - 1) } else { String::new() };
            format!("pattern `{name}` does not match at {}{others}: {reason}", places[0])
        };
        by_reason.iter().take(MOST_REASONS).map(line).collect()
    }
}

/// What a value is, in words that are the same for each layer of a model.
fn found(graph: &Graph, value: Option<ValueId>) -> String {
    let Some(value) = value else { return "nothing".to_owned() };
    let dtype = graph.info_of(value).dtype().rust_name();
    match (graph[value].constant(), graph[value].producer) {
        (Some(tensor), _) if tensor.len() == 1 => format!("the constant {tensor:?}"),
        (Some(tensor), _) => format!("a constant {}", tensor.info().brief()),
        (None, Some(slot)) => {
            let node = &graph[slot.node];
            let which = if slot.index == 0 { "result".to_owned() } else { format!("output {}", slot.index) };
            let within = node.label.within.map(|outer| format!(" (in {outer})")).unwrap_or_default();
            format!("the {dtype} {which} of {}{within}", node.op)
        }
        (None, None) => format!("an input of {dtype}"),
    }
}

fn any_of(wanted: &[Wanted]) -> String {
    let described = wanted.iter().map(|wanted| match wanted {
        Wanted::Op(Head::Form(Form::View)) => "the result of a view".to_owned(),
        Wanted::Op(Head::Form(_)) => "the result of an elementwise op".to_owned(),
        Wanted::Op(head) => format!("the result of {}", head.definition().map_or("another op", |op| op.name)),
        Wanted::Absent => "nothing".to_owned(),
        Wanted::Number(number) => format!("the constant {number}"),
        Wanted::Demand(Demand::Type(dtype)) => format!("a value of {}", dtype.rust_name()),
        Wanted::Demand(Demand::Number) => "a constant number".to_owned(),
        Wanted::Demand(Demand::Integer) => "a constant integer".to_owned(),
        Wanted::Demand(Demand::Constant) => "a constant".to_owned(),
        Wanted::Present | Wanted::Demand(Demand::Nothing | Demand::Op) => "a value".to_owned(),
        Wanted::Repeat => "the same value as elsewhere in it".to_owned(),
    });
    Vec::from_iter(described.collect::<indexmap::IndexSet<_>>()).join(" or ")
}
