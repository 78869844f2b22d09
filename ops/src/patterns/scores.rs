//! Finds the elementwise ops between the product of queries and keys and a softmax, for the kernel to run on its tiles.

use std::collections::{HashMap, HashSet};

use opweave::ir::{Form, NodeRef, NodeSettings};
use opweave::prelude::*;

use super::layout::{keeps_order, padded, stored_constant, trimmed, viewed};
use crate::attention::{ScoreOps, Scoring, is};
use crate::compose::shape::is_same_shape;
use crate::linear::Linear;
use crate::{Add, Expand, Sub, Where};

/// The most ops that are looked at.
const MOST_OPS: usize = 64;
/// A mask that several layers share is computed again by each, from its positions, if it has more elements than this.
const MOST_STORED: usize = 256 * 1024;

pub(super) struct ScoreRegion {
    pub(super) queries: Value,
    /// They are transposed.
    pub(super) keys: Value,
    pub(super) scale: f32,
    products: Value,
    scores: Value,
    /// The results of the ops that are made from the products.
    dependent: HashSet<Value>,
    /// Those of the other ops that run in the kernel.
    taken: HashSet<Value>,
}

impl ScoreRegion {
    /// `None` unless the scores come from a product whose every part is needed for nothing else. `y` is the result of
    /// the attention.
    pub(super) fn find(g: &Graph, scores: Value, y: Value) -> Result<Option<Self>> {
        let Some(settings) = g.writer(y).map(NodeRef::settings) else { return Ok(None) };
        let mut ancestors = Ancestors { g, settings, order: Vec::new(), seen: HashSet::new() };
        ancestors.visit(scores);
        let shape = g.sizes(scores)?;
        for &products in &ancestors.order {
            let Some((node, op)) =
                g.writer(products).and_then(|node| Some((node, node.op().downcast::<Linear>()?)))
            else {
                continue;
            };
            let inputs: Vec<_> = node.inputs().into_iter().flatten().collect();
            let fits = node.settings() == settings && is_same_shape(&g.sizes(products)?, &shape);
            if let (&[queries, keys], true) = (&inputs[..], fits && g.dtype(scores)? == DataType::F32)
                && let Some(dependent) = ancestors.made_from(products, scores)
            {
                let taken = ancestors.worth_taking(&dependent, products)?;
                return Ok(Some(Self { queries, keys, scale: op.alpha, products, scores, dependent, taken }));
            }
        }
        Ok(None)
    }

    pub(super) fn scoring(&self, g: &mut Graph) -> Result<Scoring> {
        let scores = self.without_zeros(g, self.scores);
        let ops = ScoreOps {
            products: self.products,
            unmasked: self.unmasked(g, scores)?,
            scores,
            takes_in: &|value| self.dependent.contains(&value) || self.taken.contains(&value),
            unexpanded: &unexpanded,
        };
        Scoring::new(g, &ops)
    }

    fn is_dependent(&self, value: Value) -> bool {
        value == self.products || self.dependent.contains(&value)
    }

    /// If a value is some scores with a mask added or chosen: those scores, and the mask's operands.
    fn masked(&self, g: &Graph, value: Value) -> Option<(Value, Vec<Value>)> {
        let node = g.writer(value).filter(|_| self.dependent.contains(&value))?;
        let (scores, operands): (Vec<_>, _) =
            node.inputs().into_iter().flatten().partition(|&input| self.is_dependent(input));
        let &[scores] = &scores[..] else { return None };
        let is_first = node.input(0) == Some(scores);
        let is_mask = is::<Add>(node) || (is::<Sub>(node) && is_first) || (is::<Where>(node) && !is_first);
        is_mask.then_some((scores, operands))
    }

    /// Exporters add a mask of zeros where there is none.
    fn without_zeros(&self, g: &Graph, value: Value) -> Value {
        let is_zero = |x| {
            let stored = stored_constant(g, x).and_then(|tensor| tensor.data::<f32>().ok());
            stored.is_some_and(|values| values.iter().all(|&value| value == 0.0))
        };
        match self.masked(g, value) {
            Some((scores, operands)) if matches!(operands[..], [mask] if is_zero(mask)) => {
                self.without_zeros(g, scores)
            }
            _ => value,
        }
    }

    /// Where the masks begin. They are looked at for every block, so they stop short of what seldom hides one: an
    /// addition before a choice, or of something that differs from head to head.
    fn unmasked(&self, g: &Graph, mut value: Value) -> Result<Value> {
        let mut unmasked = value;
        let mut is_in_last_additions = true;
        while let Some((scores, operands)) = self.masked(g, value) {
            match operands[..] {
                [addend] => {
                    is_in_last_additions &=
                        padded(&g.sizes(unexpanded(g, addend))?, 4)[1] == 1 || g.rank(value)? < 4
                }
                _ => (unmasked, is_in_last_additions) = (scores, false),
            }
            if is_in_last_additions {
                unmasked = scores;
            }
            value = scores;
        }
        Ok(unmasked)
    }
}

/// What a value is a broadcast of.
fn unexpanded(g: &Graph, x: Value) -> Value {
    let Some((node, source)) = g.writer(x).zip(viewed(g, x)) else { return x };
    let (Ok(shape), Ok(own)) = (g.sizes(x), g.sizes(source)) else { return x };
    let adds_ones = own.len() <= shape.len()
        && is_same_shape(trimmed(&own), trimmed(&shape))
        && keeps_order(g, &[x, source]);
    if is::<Expand>(node) || adds_ones { unexpanded(g, source) } else { x }
}

/// The values that some scores are made from by elementwise ops.
struct Ancestors<'a> {
    g: &'a Graph,
    settings: &'a NodeSettings,
    /// Each comes after those that it is made from.
    order: Vec<Value>,
    seen: HashSet<Value>,
}

impl Ancestors<'_> {
    /// The inputs of the op that computes a value, if that op could run in the kernel.
    fn inputs(&self, value: Value) -> Option<Vec<Value>> {
        let node = self.g.writer(value).filter(|node| node.op().definition().form == Form::Elementwise)?;
        let inputs: Vec<_> =
            node.inputs().into_iter().flatten().map(|input| unexpanded(self.g, input)).collect();
        let is_number = |&value: &Value| self.g.dtype(value).is_ok_and(|dtype| dtype.size().is_some());
        let is_free =
            node.settings() == self.settings && node.befores().is_empty() && node.afters().is_empty();
        (is_free && !node.op().is_inplace() && is_number(&value) && inputs.iter().all(is_number))
            .then_some(inputs)
    }

    /// As [`inputs`](Self::inputs), if the search went on to them all.
    fn visited_inputs(&self, value: Value) -> Option<Vec<Value>> {
        self.inputs(value).filter(|inputs| inputs.iter().all(|input| self.seen.contains(input)))
    }

    fn visit(&mut self, value: Value) {
        if !self.seen.insert(value) {
            return;
        }
        if self.seen.len() < MOST_OPS {
            for input in self.inputs(value).unwrap_or_default() {
                self.visit(input);
            }
        }
        self.order.push(value);
    }

    /// Whether all that reads a value, or a broadcast of it, computes one of these.
    fn is_read_only_by(&self, value: Value, is_inside: &dyn Fn(Value) -> bool) -> bool {
        let g = self.g;
        let is_fine = |result: Value| {
            is_inside(result) || (unexpanded(g, result) != result && self.is_read_only_by(result, is_inside))
        };
        let is_output = g.value(value).is_ok_and(|value| value.output_index().is_some());
        !is_output && g.readers(value).all(|reader| reader.output(0).is_some_and(is_fine))
    }

    /// The values that are made from `products`, if nothing else needs any of them.
    fn made_from(&self, products: Value, scores: Value) -> Option<HashSet<Value>> {
        let mut dependent = HashSet::new();
        for &value in &self.order {
            let depends = |input: &Value| *input == products || dependent.contains(input);
            if self.visited_inputs(value).is_some_and(|inputs| inputs.iter().any(depends)) {
                dependent.insert(value);
            }
        }
        let is_private = |&value: &Value| {
            value == scores || self.is_read_only_by(value, &|result| dependent.contains(&result))
        };
        let is_whole = (scores == products || dependent.contains(&scores)) && self.g.is_read_once(scores);
        (is_whole && is_private(&products) && dependent.iter().all(is_private)).then_some(dependent)
    }

    /// The other values that are better not stored: those with an element for each query and key, if only the scores
    /// need them, or if they are large and come from nothing as large.
    fn worth_taking(&self, dependent: &HashSet<Value>, products: Value) -> Result<HashSet<Value>> {
        let is_square = |value: Value| {
            Ok::<_, opweave::Error>(
                padded(&self.g.sizes(value)?, 2).iter().rev().take(2).all(|&len| len != 1),
            )
        };
        let mut is_from_positions = HashMap::new();
        for &value in &self.order {
            let is_light = |input: &Value| is_from_positions.get(input).copied().unwrap_or(false);
            let from_light = self.visited_inputs(value).is_some_and(|inputs| inputs.iter().all(is_light));
            is_from_positions.insert(value, !is_square(value)? || from_light);
        }
        let mut taken = HashSet::new();
        for &value in self.order.iter().rev() {
            if value == products
                || dependent.contains(&value)
                || self.visited_inputs(value).is_none()
                || !is_square(value)?
            {
                continue;
            }
            let is_private =
                self.is_read_only_by(value, &|result| dependent.contains(&result) || taken.contains(&result));
            if is_private || (is_from_positions[&value] && self.g.count(value)? > MOST_STORED) {
                taken.insert(value);
            }
        }
        Ok(taken)
    }
}
