//! Ops and patterns, as another crate would declare them. Each pattern needs one of these ops, since it applies
//! to every graph in the program.

use opweave::prelude::*;
use opweave_ops::{Add, AddInplace, Concat, MatMul, Mul, Neg, NonZero, Softmax, Transpose};

const DOMAIN: &str = "test.patterns";

// ANCHOR: first
#[op(domain = DOMAIN, elementwise)]
pub fn squash<T: Real>(x: T) -> T {
    x / (T::ONE + x.abs())
}

#[op(domain = DOMAIN, elementwise)]
pub fn gate<T: Real>(x: T) -> T {
    x * squash(x)
}

#[pattern(Mul(x, Squash(x)))]
fn fuse_gate(g: &mut Graph, x: Value) -> Result<Option<Value>> {
    Gate.apply(g, x).map(Some)
}
// ANCHOR_END: first

#[op(domain = DOMAIN, elementwise)]
pub fn stretch<T: Real>(x: T, offset: Option<T>, #[attr] by: f64) -> T {
    x * T::of(by) + offset.unwrap_or(T::ZERO)
}

// ANCHOR: constants
/// Takes a constant factor, and perhaps a negation, into the op after them.
#[pattern(op @ Stretch(minus @ Neg?(Mul(x, factor)), offset?))]
fn absorb_factor(
    g: &mut Graph,
    op: &Stretch,
    minus: Option<&Neg>,
    x: Value<f32>,
    factor: f64,
    offset: Option<Value<f32>>,
) -> Result<Option<Value<f32>>> {
    let by = op.by * if minus.is_some() { -factor } else { factor };
    if !by.is_finite() {
        return Ok(None);
    }
    Stretch { by }.apply(g, x, offset).map(Some)
}
// ANCHOR_END: constants

/// The identity. Its attribute chooses which of the patterns below applies.
#[op(domain = DOMAIN)]
pub fn mark(#[shape(..all)] x: In<f32>, #[attr] which: i64, #[shape(..all)] mut y: Out<f32>) {
    let _ = which;
    y.copy_from_slice(&x);
}

#[op(domain = DOMAIN, elementwise)]
pub fn hold<T: Real>(x: T) -> T {
    x
}

#[pattern(Hold(Mul(x, 0.1)))]
fn tenth(g: &mut Graph, x: Value) -> Result<Option<Value>> {
    Stretch { by: 0.1 }.apply(g, x, None).map(Some)
}

/// It declines unless the constant is the second that it is offered, so it needs both orders to be tried.
#[pattern(Hold(Add(x, c)))]
fn offset_by_weight(g: &mut Graph, x: Value, c: Value) -> Result<Option<Value>> {
    let y = Stretch { by: 1.0 }.apply(g, x, c)?;
    Ok(g.is_fixed(c).then_some(y))
}

#[pattern(Hold(Concat(first, rest @ ..)))]
fn hold_first(g: &mut Graph, first: Value, rest: &[Value]) -> Result<Option<Value>> {
    let first = Hold.apply(g, first)?;
    Concat { axis: 0 }.apply(g, &[&[first], rest].concat()).map(Some)
}

#[pattern(Hold(soft @ Softmax(x)), shared)]
fn repeat_softmax(g: &mut Graph, soft: &Softmax, x: Value) -> Result<Option<Value>> {
    let x = Hold.apply(g, x)?;
    soft.clone().apply(g, x).map(Some)
}

#[pattern(Hold(Neg(x)), priority = 2)]
fn preferred(g: &mut Graph, x: Value) -> Result<Option<Value>> {
    Stretch { by: -1.0 }.apply(g, x, None).map(Some)
}

#[pattern(Hold(Neg(x)), priority = 1)]
fn never_reached(g: &mut Graph, x: Value) -> Result<Option<Value>> {
    Neg.apply(g, x).map(Some)
}

// ANCHOR: composite
/// `stretch(x * w)` is `x * stretch(w)`, and the second `stretch` is computed once.
#[pattern(op @ Stretch(MatMul(x, w)))]
fn stretch_weights(g: &mut Graph, op: &Stretch, x: Value, w: Value) -> Result<Option<Value>> {
    if !g.is_fixed(w) {
        return Ok(None);
    }
    let w = op.clone().apply(g, w, None)?;
    MatMul.apply(g, x, w).map(Some)
}
// ANCHOR_END: composite

#[op(domain = DOMAIN, view)]
pub fn flip(x: &Layout) -> Result<Layout> {
    x.permute(&[1, 0])
}

// ANCHOR: form
#[pattern(op @ elementwise(Flip(x)))]
fn flip_later(g: &mut Graph, op: &Operator, x: Value) -> Result<Option<Value>> {
    let y = g.apply(op.clone(), &[Some(x)], 1)?[0];
    Flip.apply(g, y).map(Some)
}
// ANCHOR_END: form

#[op(domain = DOMAIN)]
pub fn low(#[shape(n)] x: In<f32>, #[shape(n)] y: In<f32>, #[shape(n)] mut low: Out<f32>) {
    low.iter_mut().enumerate().for_each(|(i, low)| *low = x[i].min(y[i]));
}

#[op(domain = DOMAIN)]
pub fn high(#[shape(n)] x: In<f32>, #[shape(n)] y: In<f32>, #[shape(n)] mut high: Out<f32>) {
    high.iter_mut().enumerate().for_each(|(i, high)| *high = x[i].max(y[i]));
}

#[op(domain = DOMAIN)]
pub fn both(
    #[shape(n)] x: In<f32>,
    #[shape(n)] y: In<f32>,
    #[shape(n)] z: In<f32>,
    #[shape(n)] mut low: Out<f32>,
    #[shape(n)] mut high: Out<f32>,
) {
    (0..x.len()).for_each(|i| (low[i], high[i]) = (x[i].min(y[i]), x[i].max(z[i])));
}

// ANCHOR: siblings
/// `Low(x, y)` and `High(x, z)` in one pass over `x`.
#[pattern(Low(x, y))]
fn low_and_high(g: &mut Graph, site: &mut Site, x: Value, y: Value) -> Result<Option<Value<f32>>> {
    let sibling =
        g.readers(x).find(|node| node.op().downcast::<High>().is_some() && node.input(0) == Some(x));
    let Some((z, old)) = sibling.and_then(|node| node.input(1).zip(node.output(0))) else { return Ok(None) };
    let (low, high) = Both.apply(g, x, y, z)?;
    site.replace(old, high);
    Ok(Some(low))
}
// ANCHOR_END: siblings

/// Each way in which a pattern can be wrong.
#[pattern(y @ op @ Mark(x))]
fn faulty(g: &mut Graph, y: Value, op: &Mark, x: Value) -> Result<Option<Value>> {
    Ok(match op.which {
        1 => Some(Transpose::default().apply(g, x)?),
        2 => panic!("not today"),
        3 => Some(op.clone().apply(g, x)?.erase()),
        4 => Some(AddInplace.apply(g, x, x)?),
        5 => g.add_output(x).map(|()| None)?,
        6 => g.replace_value(y, x).map(|()| None)?,
        7 => Some(NonZero.apply(g, x)?.erase()),
        8 => bail!("no such luck"),
        9 => Some(Hold.apply(g, y)?),
        10 => g.remove_output(0).and_then(|_| g.add_output(x)).map(|()| None)?,
        11 => g.producer(y).map(|node| g.node_settings_mut(node)).transpose().map(|_| None)?,
        _ => None,
    })
}
