//! Lists the ways in which a pattern fits at a value, by backtracking. It recurses on the pattern only.

use smallvec::{SmallVec, smallvec};

use super::bind::{Bound, Demand};
use super::declaration::{Head, Pattern, Term};
use super::lineage::Lineage;
use crate::ir::{Form, Graph, NodeId, OpDefinition, Operator, ValueId};
use crate::tensor::{DataType, Tensor};

/// Each commutative op can double the ways to match. Beyond this many, the rest are not offered.
const MOST_MATCHES: usize = 64;

/// How many levels of a pattern are looked at before matching starts.
const GLANCE: usize = 2;
/// The driver may be late in telling so many readers that their input has changed, so a glance does not rely on it.
const MANY_READERS: usize = 8;

pub(super) type Nodes = SmallVec<[NodeId; 12]>;

/// One way in which a pattern fits.
pub(super) struct Match {
    pub bound: Vec<Bound>,
    /// The nodes that it covers, once each.
    pub nodes: Nodes,
    /// The constants that vary, and whose present contents it relies on.
    pub constants: Vec<ValueId>,
    /// How many ops of the pattern it has.
    pub ops: usize,
}

/// Where the attempt that came furthest failed.
pub(super) struct Nearest {
    /// How many ops fitted before that, and how many terms of any kind.
    pub progress: (usize, usize),
    /// The name of the op that reads the value.
    pub reader: &'static str,
    pub value: Option<ValueId>,
    /// What would have fitted in its place.
    pub wanted: Vec<Wanted>,
}

#[derive(Clone, Copy)]
pub(super) enum Wanted {
    Op(Head),
    Present,
    Absent,
    Number(f64),
    Demand(Demand),
    /// The value that the same name has matched already.
    Repeat,
}

/// A term that has yet to be matched.
#[derive(Clone, Copy)]
struct Goal {
    term: &'static Term,
    value: Option<ValueId>,
    /// A constant of higher rank would add axes by broadcasting, and so is not a mere number.
    rank: usize,
    /// A bit for each name that wants the op found here.
    naming: u128,
    /// The name of the op whose input it is.
    reader: &'static str,
}

#[derive(Clone, Default)]
struct Name<'g> {
    /// `Some(None)` is an absent input.
    value: Option<Option<ValueId>>,
    op: Option<&'g Operator>,
    list: Option<Vec<ValueId>>,
}

struct Matcher<'g> {
    graph: &'g Graph,
    lineage: &'g Lineage,
    pattern: &'static Pattern,
    goals: SmallVec<[Goal; 8]>,
    names: SmallVec<[Name<'g>; 8]>,
    nodes: Nodes,
    /// The constants that matched a number.
    numbers: SmallVec<[ValueId; 4]>,
    found: Vec<Match>,
    /// How many ops, and how many terms, fit on the present path.
    progress: (usize, usize),
    keeps_nearest: bool,
    nearest: Option<Nearest>,
}

pub(super) fn matches(
    graph: &Graph,
    lineage: &Lineage,
    pattern: &'static Pattern,
    value: ValueId,
) -> Vec<Match> {
    if !may_match(graph, lineage, pattern, value) {
        return Vec::new();
    }
    search(graph, lineage, pattern, value, false).found
}

/// The same, with what is needed to say why there is no match.
pub(super) fn matches_or_nearest(
    graph: &Graph,
    lineage: &Lineage,
    pattern: &'static Pattern,
    value: ValueId,
) -> (Vec<Match>, Option<Nearest>) {
    let matcher = search(graph, lineage, pattern, value, true);
    (matcher.found, matcher.nearest)
}

fn search<'g>(
    graph: &'g Graph,
    lineage: &'g Lineage,
    pattern: &'static Pattern,
    value: ValueId,
    keeps_nearest: bool,
) -> Matcher<'g> {
    let names = smallvec![Name::default(); pattern.demands.len()];
    let mut matcher = Matcher {
        graph,
        lineage,
        pattern,
        goals: SmallVec::new(),
        names,
        nodes: Nodes::new(),
        numbers: SmallVec::new(),
        found: Vec::new(),
        progress: (0, 0),
        keeps_nearest,
        nearest: None,
    };
    matcher.attempt(Goal { term: &pattern.term, value: Some(value), rank: 0, naming: 0, reader: "" });
    matcher
}

/// A quick test of the ops alone. Nearly every attempt fails it, and a match never does.
pub(super) fn may_match(graph: &Graph, lineage: &Lineage, pattern: &Pattern, value: ValueId) -> bool {
    could_match(graph, lineage, &pattern.term, Some(value), GLANCE)
}

/// The same for one term, to `depth` levels.
fn could_match(graph: &Graph, lineage: &Lineage, term: &Term, value: Option<ValueId>, depth: usize) -> bool {
    match *term {
        Term::Any | Term::Rest | Term::Present | Term::Absent => true,
        _ if depth < GLANCE && value.is_some_and(|value| graph[value].uses.len() > MANY_READERS) => true,
        Term::Number(_) => value.is_some_and(|value| graph[value].data.is_some()),
        Term::Named(_, term) => could_match(graph, lineage, term, value, depth),
        Term::Either(options) => {
            options.iter().any(|option| could_match(graph, lineage, option, value, depth))
        }
        Term::Op { inputs, skippable: true, .. } if could_match(graph, lineage, &inputs[0], value, depth) => {
            true
        }
        Term::Op { head, inputs: terms, .. } => {
            let Some((value, node)) =
                value.and_then(|value| Some((value, &graph[graph.producer_of(value)?])))
            else {
                return false;
            };
            let fits = |inputs: &[Option<ValueId>]| {
                terms.iter().enumerate().all(|(index, term)| {
                    could_match(graph, lineage, term, inputs.get(index).copied().flatten(), depth - 1)
                })
            };
            let swapped = || matches!(node.inputs[..], [first, second] if node.definition().commutative && fits(&[second, first]));
            (head.accepts(&node.op) && (depth == 0 || fits(&node.inputs) || swapped()))
                || lineage.composites_of(graph, value).any(|(composite, _)| head.accepts(&composite.op))
        }
    }
}

impl<'g> Matcher<'g> {
    /// Matches the goals that are left. Like `attempt`, it leaves all but `found` as it was.
    fn proceed(&mut self) {
        let Some(goal) = self.goals.pop() else { return self.record() };
        self.progress.1 += 1;
        self.attempt(goal);
        self.progress.1 -= 1;
        self.goals.push(goal);
    }

    fn miss(&mut self, reader: &'static str, value: Option<ValueId>, wanted: Wanted) {
        if !self.keeps_nearest {
            return;
        }
        match &mut self.nearest {
            Some(nearest) if nearest.progress == self.progress && nearest.value == value => {
                nearest.wanted.push(wanted)
            }
            Some(nearest) if nearest.progress >= self.progress => {}
            nearest => {
                *nearest = Some(Nearest { progress: self.progress, reader, value, wanted: vec![wanted] })
            }
        }
    }

    fn attempt(&mut self, goal: Goal) {
        match *goal.term {
            _ if self.found.len() == MOST_MATCHES => {}
            Term::Present if goal.value.is_none() => self.miss(goal.reader, None, Wanted::Present),
            Term::Absent if goal.value.is_some() => self.miss(goal.reader, goal.value, Wanted::Absent),
            Term::Any | Term::Rest | Term::Present | Term::Absent => self.proceed(),
            Term::Number(wanted) => self.number(wanted, goal),
            Term::Named(number, term) => self.name(number, Goal { term, ..goal }),
            Term::Either(options) => {
                for term in options {
                    self.attempt(Goal { term, ..goal });
                }
            }
            Term::Op { head, inputs, skippable } => {
                self.ops(head, inputs, goal);
                if skippable {
                    self.attempt(Goal { term: &inputs[0], naming: 0, ..goal });
                }
            }
        }
    }

    fn number(&mut self, wanted: f64, goal: Goal) {
        if let Some(value) =
            goal.value.filter(|_| self.scalar(goal).is_some_and(|tensor| rounds_to(wanted, tensor)))
        {
            self.numbers.push(value);
            self.proceed();
            self.numbers.pop();
        } else {
            self.miss(goal.reader, goal.value, Wanted::Number(wanted));
        }
    }

    fn scalar(&self, goal: Goal) -> Option<&'g Tensor> {
        self.graph[goal.value?]
            .constant()
            .filter(|tensor| tensor.len() == 1 && tensor.shape().len() <= goal.rank)
    }

    fn name(&mut self, number: usize, mut goal: Goal) {
        let (earlier, demand) = (self.names[number].value, self.pattern.demands[number]);
        let suits = goal.value.is_none_or(|value| match demand {
            Demand::Nothing | Demand::Op => true,
            Demand::Type(dtype) => self.graph[value].dtype == Some(dtype),
            Demand::Number => self.scalar(goal).and_then(real).is_some(),
            Demand::Integer => self.scalar(goal).and_then(integer).is_some(),
            Demand::Constant => {
                self.graph[value].constant().is_some() || self.graph.is_fixed(self.graph.handle::<()>(value))
            }
        });
        if !suits {
            self.miss(goal.reader, goal.value, Wanted::Demand(demand));
        } else if earlier.is_some_and(|earlier| earlier != goal.value) {
            self.miss(goal.reader, goal.value, Wanted::Repeat);
        } else {
            if demand == Demand::Op {
                goal.naming |= 1_u128.unbounded_shl(number as u32);
            }
            self.names[number].value = Some(goal.value);
            self.attempt(goal);
            self.names[number].value = earlier;
        }
    }

    /// Tries the node that computes the value, and each composite that it is the last part of.
    fn ops(&mut self, head: Head, terms: &'static [Term], goal: Goal) {
        let (graph, covered) = (self.graph, self.nodes.len());
        // If the op does fit, any failure after it comes further, and takes the place of this one.
        self.miss(goal.reader, goal.value, Wanted::Op(head));
        let Some((value, slot)) = goal.value.and_then(|value| Some((value, graph[value].producer?))) else {
            return;
        };
        let node = &graph[slot.node];
        if head.accepts(&node.op) && slot.index == 0 {
            self.nodes.push(slot.node);
            self.op(&node.op, &node.inputs, terms, goal.naming);
            self.nodes.truncate(covered);
        }
        for (composite, inputs) in
            self.lineage.composites_of(graph, value).filter(|(composite, _)| head.accepts(&composite.op))
        {
            self.nodes.extend(graph.nodes_in(composite.nodes.clone()));
            self.op(&composite.op, &inputs, terms, goal.naming);
            self.nodes.truncate(covered);
        }
    }

    fn op(&mut self, op: &'g Operator, inputs: &[Option<ValueId>], terms: &'static [Term], naming: u128) {
        let named = || {
            (0..u128::BITS - naming.leading_zeros())
                .filter(|bit| naming >> bit & 1 == 1)
                .map(|bit| bit as usize)
        };
        let earlier: SmallVec<[_; 2]> = named().map(|number| self.names[number].op.replace(op)).collect();
        self.progress.0 += 1;
        self.inputs(op.definition(), inputs, terms);
        if let [first, second] = *inputs
            && first != second
            && op.definition().commutative
        {
            self.inputs(op.definition(), &[second, first], terms);
        }
        self.progress.0 -= 1;
        named().zip(earlier).for_each(|(number, op)| self.names[number].op = op);
    }

    fn inputs(&mut self, definition: &OpDefinition, inputs: &[Option<ValueId>], terms: &'static [Term]) {
        let broadcasts = matches!(definition.form, Form::Elementwise | Form::Composite);
        let (single, list) = match terms {
            [single @ .., Term::Rest] => (single, None),
            [single @ .., Term::Named(number, Term::Rest)] => (single, Some(*number)),
            _ if let Some(&extra) = inputs.iter().skip(terms.len()).flatten().next() => {
                return self.miss(definition.name, Some(extra), Wanted::Absent);
            }
            _ => (terms, None),
        };
        let earlier = list.and_then(|number| {
            self.names[number].list.replace(inputs.iter().skip(single.len()).flatten().copied().collect())
        });
        if list.is_none_or(|number| earlier.is_none() || earlier == self.names[number].list) {
            let pending = self.goals.len();
            for (index, term) in single.iter().enumerate().rev() {
                let value = inputs.get(index).copied().flatten();
                let mut rank = usize::MAX;
                if broadcasts && value.is_some_and(|value| self.graph[value].data.is_some()) {
                    let others = inputs
                        .iter()
                        .enumerate()
                        .filter_map(|(other, input)| input.filter(|_| other != index));
                    rank = others.map(|other| self.graph.info_of(other).rank()).max().unwrap_or(rank);
                }
                self.goals.push(Goal { term, value, rank, naming: 0, reader: definition.name });
            }
            self.proceed();
            self.goals.truncate(pending);
        }
        if let Some(number) = list {
            self.names[number].list = earlier;
        }
    }

    fn record(&mut self) {
        let graph = self.graph;
        let bind = |name: &Name<'_>, demand: Demand| {
            if let Some(list) = &name.list {
                return Some(Bound::List(list.iter().map(|&id| graph.handle(id)).collect()));
            }
            let value = name.value??;
            match demand {
                Demand::Nothing | Demand::Type(_) => Some(Bound::Value(graph.handle(value))),
                Demand::Number => real(graph[value].constant()?).map(Bound::Number),
                Demand::Integer => integer(graph[value].constant()?).map(Bound::Integer),
                // What is made from weights is folded only once the pattern's function is to be called.
                Demand::Constant => Some(
                    graph[value]
                        .constant()
                        .cloned()
                        .map_or(Bound::Value(graph.handle(value)), Bound::Constant),
                ),
                Demand::Op => name.op.cloned().map(Bound::Op),
            }
        };
        let bound = self
            .names
            .iter()
            .zip(self.pattern.demands)
            .map(|(name, &demand)| bind(name, demand).unwrap_or_default());
        let mut nodes = self.nodes.clone();
        nodes.sort_unstable();
        nodes.dedup();
        let mut constants = self.numbers.clone();
        for (name, demand) in self.names.iter().zip(self.pattern.demands) {
            if matches!(demand, Demand::Number | Demand::Integer | Demand::Constant) {
                constants.extend(name.value.flatten());
            }
        }
        let constants = constants.into_iter().filter(|&constant| graph[constant].varying.is_some()).collect();
        self.found.push(Match { bound: bound.collect(), nodes, constants, ops: self.progress.0 });
    }
}

fn real(scalar: &Tensor) -> Option<f64> {
    scalar.to_f64s().ok()?.pop()
}

fn integer(scalar: &Tensor) -> Option<i64> {
    scalar.to_i64s().ok()?.pop()
}

/// Whether a constant is `wanted`, as its type rounds that. An `f64` may have been an `f32` once.
fn rounds_to(wanted: f64, scalar: &Tensor) -> bool {
    let rounded = match scalar.dtype() {
        DataType::F64 | DataType::F32 => f64::from(wanted as f32),
        DataType::F16 => half::f16::from_f64(wanted).to_f64(),
        DataType::BF16 => half::bf16::from_f64(wanted).to_f64(),
        _ => wanted,
    };
    real(scalar).is_some_and(|held| held == wanted || (held == rounded && rounded.is_normal()))
}
