//! Ops with the kinds of parameter that the standard integer ops lack. The interpreter shares their arithmetic.

use opweave::prelude::*;

const DOMAIN: &str = "test.random_graphs";

/// Depends on every element and on their order.
pub fn hash(elements: impl IntoIterator<Item = i32>) -> i32 {
    elements.into_iter().fold(7, |hash: i32, element| hash.wrapping_mul(31).wrapping_add(element))
}

pub fn below(hash: i32, bound: usize) -> usize {
    hash.unsigned_abs() as usize % bound
}

pub fn running_sum(x: &mut [i32], start: i32) {
    x.iter_mut().fold(start, |sum, element| {
        *element = element.wrapping_add(sum);
        *element
    });
}

#[op(domain = DOMAIN)]
pub fn mirror(
    #[shape(r, c)] x: In<i32>,
    #[shape(r, c)] mut y: Out<i32>,
    #[shape(r, c)] mut spare: Scratch<i32>,
) {
    spare.copy_from_slice(&x);
    spare.reverse();
    y.copy_from_slice(&spare);
}

#[op(domain = DOMAIN)]
pub fn accumulate(mut x: InOut<i32>, start: In<i32>) {
    running_sum(&mut x, hash(start.iter().copied()));
}

#[op(domain = DOMAIN)]
pub fn trade(mut a: InOut<i32>, mut b: InOut<i32>) {
    let (from_a, from_b) = (hash(a.iter().copied()), hash(b.iter().copied()));
    running_sum(&mut a, from_b);
    running_sum(&mut b, from_a);
}

/// Takes out the odd elements, and leaves their halves.
#[op(domain = DOMAIN)]
pub fn drain(#[shape(r, c)] mut x: InOut<i32>, #[shape(r * c)] mut odd: DynOut<i32>) -> Result<()> {
    let taken = odd.alloc(&[x.iter().filter(|&element| element % 2 != 0).count()])?;
    for (slot, element) in taken.iter_mut().zip(x.iter_mut().filter(|element| **element % 2 != 0)) {
        *slot = std::mem::replace(element, *element / 2);
    }
    Ok(())
}

#[op(domain = DOMAIN)]
pub fn digest(x: In<i32>, #[shape(1, 1)] mut y: Out<i32>) {
    y[0] = hash(x.iter().copied());
}

#[op(domain = DOMAIN)]
pub fn draw(x: In<i32>, #[attr] bound: usize, #[shape()] mut y: Out<i32>) {
    y[0] = below(hash(x.iter().copied()), bound.max(1)) as i32;
}
