//! Views and composites: the ops with no loop of their own.

use opweave::eval_all;
use opweave::prelude::*;

use super::elementwise::{Leaky, Limit, Plus};
use super::{DOMAIN, check, tensors};

#[op(domain = DOMAIN, view)]
pub fn permute(x: &Layout, #[attr] order: Option<&[usize]>) -> Result<Layout> {
    x.permute(order.unwrap_or(&(0..x.rank()).rev().collect::<Vec<_>>()))
}

#[op(domain = DOMAIN, view, types(I = [i32, i64]))]
fn skip<I: Int>(x: &Layout, first: Option<Known<I>>, like: Meta) -> Result<Layout> {
    x.slice(0, first.map_or(0, |first| first[0].to_i64() as usize), like.shape()[0], 1)
}

// ANCHOR: deal
#[op(domain = DOMAIN, view)]
pub fn deal(x: &Layout, #[outputs] count: usize) -> Result<Vec<Layout>> {
    (0..count).map(|first| x.slice(0, first, x.shape()[0] / count, count as isize)).collect()
}
// ANCHOR_END: deal

// ANCHOR: leak_twice
#[op(domain = DOMAIN, composite)]
pub fn leak_twice<T: Float>(g: &mut Graph, x: Value<T>, #[attr] alpha: f32) -> Result<Value<T>> {
    let once = Leaky { alpha }.apply(g, x)?;
    Leaky { alpha }.apply(g, once)
}
// ANCHOR_END: leak_twice

#[op(domain = DOMAIN, composite)]
pub fn total<T: Number>(g: &mut Graph, terms: &[Value<T>]) -> Result<(Value<T>, Option<Value>)> {
    let sum = terms[1..].iter().try_fold(terms[0], |sum, &term| Plus.apply(g, sum, term))?;
    Ok((sum, Some(g.scalar(terms.len() as i64).erase())))
}

#[op(domain = DOMAIN, composite)]
fn floors(
    g: &mut Graph,
    #[shape(n)] x: Value<i32>,
    #[known] step: Value,
    high: Option<Value<i32>>,
    #[outputs] count: usize,
    #[dim] n: usize,
) -> Result<Vec<Value<i32>>> {
    let step = g.constant_of(step)?.to_i64s()?[0] as usize;
    let floor = |i| {
        let low = g.scalar((n + i * step) as i32);
        Limit.apply(g, x, Some(low), high)
    };
    (0..count).map(floor).collect()
}

#[test]
fn views_map_layouts() {
    check(Permute::default(), tensors![[[1, 2], [3, 4]]], [[1, 3], [2, 4]]);
    check(PermuteInplace { order: Some(vec![0, 1]) }, tensors![[[true, false]]], [[true, false]]);
    check(Skip, tensors![[1u8, 2, 3, 4], [1i32], [0.0f32, 0.0]], [2u8, 3]);
    assert_eq!(eval_all(Deal, &[Some([1, 2, 3, 4].into())], 2).unwrap(), tensors![[1, 3], [2, 4]]);
}

#[test]
fn composites_run_their_subgraphs() {
    check(LeakTwice { alpha: 0.5 }, tensors![[-4.0f32]], [-1.0f32]);
    let outputs = eval_all(Total, &tensors![[1u8], [2u8], [4u8]].map(Some), 2).unwrap();
    assert_eq!(outputs, tensors![[7u8], Tensor::scalar(3i64)]);
    assert_eq!(eval_all(Floors, &tensors![[0, 3], [2u8]].map(Some), 2).unwrap(), tensors![[2, 3], [4, 4]]);
}
