//! Steps that keep a gradient finite where the plain formula would multiply zero by infinity or NaN.

use opweave::prelude::*;

use crate::OPWEAVE;

/// `a * b`, but zero if either is, whatever the other.
#[op(domain = OPWEAVE, private, elementwise, commutative, grad = weigh_grad, types(T = [f32, f64]))]
pub(crate) fn weigh<T: Real>(a: T, b: T) -> T {
    if (a == T::ZERO) | (b == T::ZERO) { T::ZERO } else { a * b }
}

fn weigh_grad(_: &Weigh, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let dy = node.gradient("output")?;
    node.set("a", Weigh.apply(g, dy, node.input("b")?)?)?;
    node.set("b", Weigh.apply(g, dy, node.input("a")?)?)
}

/// 1 where `x` is the extreme of its lane, and 0 elsewhere.
#[op(domain = OPWEAVE, private, elementwise, grad = none, types(T = [f32, f64]))]
pub(crate) fn ties<T: Real>(x: T, extreme: T) -> T {
    if x == extreme { T::ONE } else { T::ZERO }
}

/// The `p`th root that ends a norm. Its slope at zero is taken as zero, as that of `Abs` is.
#[op(domain = OPWEAVE, private, elementwise, grad = auto, types(T = [f32, f64]))]
pub(crate) fn norm_root<T: Real>(sum: T, #[attr(default = 2)] p: u32) -> T {
    let root = if p == 2 { sum.sqrt() } else { sum.powf(T::of(p).recip()) };
    if sum == T::ZERO { T::ZERO } else { root }
}
