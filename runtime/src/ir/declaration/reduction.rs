//! What the kernels that the form `reduction` writes call: their inference, and the derived gradient.

use std::ops::Range;

use super::{Backward, Graph, Infer, Operator, ReductionKind};
use crate::kernel::tiles::steps;
use crate::kernel::{Arith, Dual, Float, Pool, Real, vectorize};
use crate::tensor::{Shape, normalize_axis};
use crate::{Result, ensure};

/// The most leaves of a tree of combinations that is held on the stack.
const LEAVES: usize = 256;

/// The length of the reduced axis, and the elements that follow each of its positions.
pub fn lanes(shape: &[usize], axis: i64) -> Result<[usize; 2]> {
    let axis = normalize_axis(axis, shape.len())?;
    Ok([shape[axis], shape[axis + 1..].iter().product()])
}

/// The `infer` hook of a reduction.
pub fn infer(axis: i64, keepdims: bool, infer: &mut Infer) -> Result<()> {
    let info = infer.info("x")?;
    let axis = normalize_axis(axis, info.rank())?;
    infer.set_flops(info.len() as u64);
    infer.set_reduction(ReductionKind::Associative, axis..axis + 1);
    infer.set_shape("y", reduced(info.shape(), axis, keepdims))
}

fn reduced(shape: &[usize], axis: usize, keepdims: bool) -> Shape {
    let kept: &[usize] = if keepdims { &[1] } else { &[] };
    [&shape[..axis], kept, &shape[axis + 1..]].concat().into()
}

/// The `infer` hook of its gradient.
pub fn infer_gradient(axis: i64, infer: &mut Infer) -> Result<()> {
    let (x, dy) = (infer.shape("x")?, infer.shape("dy")?);
    let axis = normalize_axis(axis, x.len())?;
    let fits = [true, false].into_iter().any(|keepdims| *reduced(x, axis, keepdims) == *dy);
    ensure!(fits, Shape: "`dy` has the shape {dy:?}, which is not that of {x:?} reduced along axis {axis}");
    if axis + 1 == x.len() { infer.set_independent(axis, &["x", "dy"]) } else { Ok(()) }
}

/// The gradient hook of a reduction.
pub fn apply_gradient(backward: Operator, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let dx = g.apply(backward, &[Some(node.input("x")?), Some(node.gradient("y")?)], 1)?[0];
    node.set("x", dx)
}

/// The gradient of each lane's reduction, by the chain rule through a balanced tree of combinations. So elements that
/// tie for a maximum get one gradient between them.
pub fn gradient<T: Float>(
    pool: &Pool,
    x: &[T],
    [len, inner]: [usize; 2],
    dy: &[T],
    dx: &mut [T],
    identity: T::Acc,
    combine: impl Fn(Dual<T::Acc>, Dual<T::Acc>) -> Dual<T::Acc> + Sync + Copy,
) {
    // A lone element meets only the identity, which may still change it: the length of -1 is 1.
    if len == 1 {
        for ((dx, x), dy) in dx.iter_mut().zip(x).zip(dy) {
            let slope = combine(Dual::constant(identity), Dual::variable(x.widen())).tangent;
            *dx = T::narrow(chain(dy.widen(), slope));
        }
        return;
    }
    pool.rows(dx, len * inner, |first, planes| {
        for (plane, dx) in (first..).zip(planes.chunks_exact_mut(len * inner)) {
            for column in 0..inner {
                let lane = Lane { x: &x[plane * len * inner + column..], stride: inner, combine };
                lane.backward(0..len, dy[plane * inner + column].widen(), &mut dx[column..]);
            }
        }
    });
}

struct Lane<'a, T, F> {
    x: &'a [T],
    stride: usize,
    combine: F,
}

/// The levels of a tree, one after the other, from the leaves to the root. Each is half as long as the one before.
type Tree<A> = [A; 2 * LEAVES + 8];

impl<T: Float, F: Fn(Dual<T::Acc>, Dual<T::Acc>) -> Dual<T::Acc> + Copy> Lane<'_, T, F> {
    /// The elements under each leaf of the tree over a range.
    fn leaf_len(range: &Range<usize>) -> usize {
        if range.len() <= LEAVES { 1 } else { range.len().div_ceil(LEAVES).next_multiple_of(LEAVES) }
    }

    /// Fills the tree over a range. Returns how many leaves it has, and its root.
    fn forward(&self, range: Range<usize>, tree: &mut Tree<T::Acc>) -> (usize, T::Acc) {
        let leaf_len = Self::leaf_len(&range);
        let leaves = range.len().div_ceil(leaf_len);
        if leaf_len == 1 {
            for (leaf, index) in tree.iter_mut().zip(range) {
                *leaf = self.x[index * self.stride].widen();
            }
        } else {
            let mut below = *tree;
            for (leaf, part) in tree.iter_mut().zip(steps(range, leaf_len)) {
                *leaf = self.forward(part, &mut below).1;
            }
        }
        let combine = self.combine;
        let (mut start, mut len) = (0, leaves);
        while len > 1 {
            let (level, above) = tree[start..].split_at_mut(len);
            let (left, right) = level.split_at(len.div_ceil(2));
            // With an odd length, the middle one goes up as it is.
            above[left.len() - 1] = left[left.len() - 1];
            vectorize(
                #[inline(always)]
                || {
                    for ((parent, &left), &right) in above.iter_mut().zip(left).zip(right) {
                        *parent = combine(Dual::constant(left), Dual::constant(right)).value;
                    }
                },
            );
            (start, len) = (start + len, len.div_ceil(2));
        }
        (leaves, tree[start])
    }

    fn backward(&self, range: Range<usize>, gradient: T::Acc, dx: &mut [T]) {
        let mut tree = [<T::Acc>::ZERO; _];
        let (leaves, _) = self.forward(range.clone(), &mut tree);
        self.descend(&mut tree, leaves, gradient);
        let leaf_len = Self::leaf_len(&range);
        for (part, &gradient) in steps(range, leaf_len).zip(&tree) {
            if leaf_len == 1 {
                dx[part.start * self.stride] = T::narrow(gradient);
            } else {
                self.backward(part, gradient, dx);
            }
        }
    }

    /// Replaces the values of a level of `len`, and of all above it, by their gradients.
    fn descend(&self, tree: &mut [T::Acc], len: usize, gradient: T::Acc) {
        if len == 1 {
            tree[0] = gradient;
            return;
        }
        let (level, above) = tree.split_at_mut(len);
        let (left, right) = level.split_at_mut(len.div_ceil(2));
        self.descend(above, left.len(), gradient);
        if left.len() > right.len() {
            left[right.len()] = above[right.len()];
        }
        let combine = self.combine;
        vectorize(
            #[inline(always)]
            || {
                for ((&parent, left), right) in above.iter().zip(left).zip(right) {
                    let to_left = combine(Dual::variable(*left), Dual::constant(*right)).tangent;
                    let to_right = combine(Dual::constant(*left), Dual::variable(*right)).tangent;
                    (*left, *right) = (chain(parent, to_left), chain(parent, to_right));
                }
            },
        );
    }
}

/// Zero times anything is zero, so a branch that was not taken cannot spread a NaN.
#[inline(always)]
fn chain<A: Real>(gradient: A, slope: A) -> A {
    if (gradient == A::ZERO) | (slope == A::ZERO) { A::ZERO } else { gradient * slope }
}
