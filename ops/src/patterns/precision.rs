//! Computes norms, softmax and attention in `f32` when a graph of 16-bit floats writes them from their parts.
//!
//! Squares, exponentials and scores leave the range of `f16` long before the results do. Exporters write them in
//! many ways, so they are known by the [`Role`] of each value, not by a formula. Each op that has such a part for
//! an operand is built again in `f32`, and its result is rounded; the next op then looks through that rounding.
//! Everything else still rounds after each op, as it is written.

use std::collections::HashMap;

use opweave::ir::{Form, NodeRef};
use opweave::prelude::*;

use super::WIDEN;
use super::layout::viewed;
use crate::attention::is;
use crate::cast::Convert;
use crate::compose::math::{cast, cast_like};
use crate::linear::Linear;
use crate::pool::GlobalAverageChannelsLast;
use crate::reduce::{Fold, ReduceRun};
use crate::{Abs, Exp, LogSoftmax, Mul, Softmax};

/// How many ops back a role can come from.
const REACH: usize = 24;

/// What a value is to a norm, a softmax or attention. Views and casts keep a role, and an elementwise op mostly
/// takes the last of its operands' roles.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Constant,
    Other,
    /// It comes from a matrix product.
    Scores,
    /// It comes from a softmax.
    Weights,
    /// Data that has just met a reduction again, such as `x - mean`.
    Deviation,
    /// It comes from a square, an exponential or a magnitude.
    Power,
    /// It comes from reductions and constants alone, such as a mean or a maximum.
    Summary,
    /// A summary with a sum of powers in it, such as a variance.
    Statistic,
}

#[pattern(y @ (ReduceRun(_) | GlobalAverageChannelsLast(_)), priority = WIDEN)]
fn wide_sum_of_powers(g: &mut Graph, site: &mut Site, y: Value) -> Result<Option<Value>> {
    let mut widening = Widening::new(g, site, y);
    if widening.role(y, REACH) != Role::Statistic {
        return Ok(None);
    }
    widening.finish(false)
}

#[pattern(y @ op @ elementwise(operands @ ..), priority = WIDEN)]
fn wide_use_of_statistic(
    g: &mut Graph,
    site: &mut Site,
    y: Value,
    op: &Operator,
    operands: &[Value],
) -> Result<Option<Value>> {
    if op.downcast::<Convert>().is_some() {
        return Ok(None);
    }
    let mut widening = Widening::new(g, site, y);
    for &x in operands {
        if is_rounded(widening.g, x) && widening.role(x, REACH) == Role::Statistic {
            return widening.finish(false);
        }
    }
    Ok(None)
}

#[pattern(y @ (Softmax(x) | LogSoftmax(x)), priority = WIDEN)]
fn wide_scores(g: &mut Graph, site: &mut Site, y: Value, x: Value) -> Result<Option<Value>> {
    let mut widening = Widening::new(g, site, y);
    if widening.role(x, REACH) < Role::Scores {
        return Ok(None);
    }
    widening.finish(true)
}

#[pattern(y @ op @ Linear(weights, v), priority = WIDEN)]
fn wide_weights(
    g: &mut Graph,
    site: &mut Site,
    y: Value,
    op: &Linear,
    weights: Value,
    v: Value,
) -> Result<Option<Value<f32>>> {
    if !is_rounded(g, weights) {
        return Ok(None);
    }
    let mut widening = Widening::new(g, site, y);
    if widening.role(weights, REACH) != Role::Weights {
        return Ok(None);
    }
    let wide = widening.wide(weights, true)?;
    if wide == weights {
        return Ok(None);
    }
    op.clone().apply(g, wide, v, None, None).map(Some)
}

fn is_half(g: &Graph, x: Value) -> bool {
    matches!(g.dtype(x), Ok(DataType::F16 | DataType::BF16))
}

/// The input of the cast among `f32` and the 16-bit floats that computes `x`, if one does.
fn uncast(g: &Graph, x: Value) -> Option<Value> {
    let source = g.writer(x).filter(|node| node.op().downcast::<Convert>().is_some())?.input(0)?;
    let is_float = |x| is_half(g, x) || matches!(g.dtype(x), Ok(DataType::F32));
    (is_float(x) && is_float(source)).then_some(source)
}

/// Whether `x` is a 16-bit float, or only views and casts away from one.
fn is_rounded(g: &Graph, x: Value) -> bool {
    let sources = std::iter::successors(Some(x), |&x| uncast(g, x).or_else(|| viewed(g, x)));
    sources.take(REACH).any(|x| is_half(g, x))
}

/// One rewrite, which replaces `root`.
struct Widening<'a> {
    g: &'a mut Graph,
    site: &'a mut Site,
    root: Value,
    roles: HashMap<Value, Role>,
    /// What [`wide`](Self::wide) gave.
    done: HashMap<Value, Value>,
}

impl<'a> Widening<'a> {
    fn new(g: &'a mut Graph, site: &'a mut Site, root: Value) -> Self {
        Self { g, site, root, roles: HashMap::new(), done: HashMap::new() }
    }

    fn role(&mut self, x: Value, reach: usize) -> Role {
        role(self.g, x, reach, &mut self.roles)
    }

    /// The root, computed from wide operands; `None` if it is already.
    fn finish(mut self, in_softmax: bool) -> Result<Option<Value>> {
        let wide = self.rebuild(self.root, in_softmax)?;
        if wide == self.root {
            return Ok(None);
        }
        cast_like(self.g, wide, self.root).map(Some)
    }

    /// `x` with no 16-bit type, and if it is a part, with no rounding to one on the way. Scores and weights are
    /// parts only of a softmax: what a norm takes from a product is its data.
    fn wide(&mut self, x: Value, in_softmax: bool) -> Result<Value> {
        if let Some(&wide) = self.done.get(&x) {
            return Ok(wide);
        }
        let least = if in_softmax { Role::Scores } else { Role::Deviation };
        let rebuilt = if self.role(x, REACH) >= least { self.rebuild(x, in_softmax)? } else { x };
        let wide = self.widen(rebuilt)?;
        // Other readers take the new value too, or the part would be computed twice.
        if rebuilt != x && Some(wide) != uncast(self.g, x) && !self.g.is_read_once(x) {
            let rounded = cast_like(self.g, wide, x)?;
            self.site.replace(x, rounded);
        }
        self.done.insert(x, wide);
        Ok(wide)
    }

    /// Applies the op that computes `x` to wide operands. It is `x` if they are the same.
    fn rebuild(&mut self, x: Value, in_softmax: bool) -> Result<Value> {
        if let Some(source) = uncast(self.g, x) {
            return self.wide(source, in_softmax);
        }
        let Some(node) = self.g.writer(x).filter(|&node| !is::<Linear>(node)) else { return Ok(x) };
        let in_softmax = in_softmax || is::<Exp>(node);
        let is_leaf = x != self.root && is::<Softmax>(node);
        let op = node.op().clone();
        let given = node.inputs();
        let mut inputs = given.clone();
        for input in inputs.iter_mut().flatten() {
            *input = if is_leaf { self.widen(*input)? } else { self.wide(*input, in_softmax)? };
        }
        if inputs == given {
            return Ok(x);
        }
        // An op of another crate may take only 16-bit floats. It then stays as it is.
        Ok(self.g.apply(op, &inputs, 1).map_or(x, |outputs| outputs[0]))
    }

    /// `x` as `f32` if it is a 16-bit float. A cast that exists is shared, so that later patterns see one value.
    fn widen(&mut self, x: Value) -> Result<Value> {
        let g = &*self.g;
        if !is_half(g, x) {
            return Ok(x);
        }
        let settings = g.writer(self.root).map(NodeRef::settings);
        for reader in g.readers(x) {
            let widens = reader.op().downcast::<Convert>().is_some_and(|op| op.to == DataType::F32);
            if let Some(wide) = reader.output(0)
                && widens
                && g.writer(wide).map(NodeRef::settings) == settings
            {
                return Ok(wide);
            }
        }
        cast(self.g, x, DataType::F32)
    }
}

/// The role of `x`, looking at most `reach` ops back.
fn role(g: &Graph, x: Value, reach: usize, known: &mut HashMap<Value, Role>) -> Role {
    if let Some(&role) = known.get(&x) {
        return role;
    }
    let found = match g.writer(x) {
        // A lone number that is fed in, such as an epsilon, is as good as a constant.
        None if g.is_fixed(x) || g.rank(x).is_ok_and(|rank| rank == 0) => Role::Constant,
        Some(node) if reach > 0 && node.outputs().len() == 1 => {
            role_of_result(g, node, x, &mut |input| role(g, input, reach - 1, known))
        }
        _ => Role::Other,
    };
    known.insert(x, found);
    found
}

fn role_of_result(g: &Graph, node: NodeRef<'_>, y: Value, role: &mut dyn FnMut(Value) -> Role) -> Role {
    if let Some(source) = uncast(g, y).or_else(|| viewed(g, y)) {
        return role(source);
    }
    if is::<Linear>(node) {
        return Role::Scores;
    }
    if is::<Softmax>(node) {
        return Role::Weights;
    }
    let reduction = node.op().downcast::<ReduceRun>();
    if reduction.is_some() || is::<GlobalAverageChannelsLast>(node) {
        let is_sum = reduction.is_none_or(|op| matches!(op.how, Fold::Sum | Fold::Mean));
        return match node.input(0).map(role) {
            Some(Role::Power | Role::Statistic) if is_sum => Role::Statistic,
            _ => Role::Summary,
        };
    }
    if node.op().definition().form != Form::Elementwise || is::<Convert>(node) {
        return Role::Other;
    }

    let roles: Vec<_> = node.inputs().into_iter().flatten().map(role).collect();
    let last = roles.iter().copied().max().unwrap_or(Role::Constant);
    if roles.iter().all(|&role| role == Role::Constant || role >= Role::Summary) {
        return last;
    }
    let is_square = is::<Mul>(node) && node.input(0) == node.input(1);
    if is_square || is::<Exp>(node) || is::<Abs>(node) {
        return Role::Power;
    }
    match last {
        Role::Summary | Role::Statistic => Role::Deviation,
        // The norm has ended, and this is the next layer's data.
        Role::Deviation => Role::Other,
        last => last,
    }
}
