//! `apply`: what it accepts, and the types that it returns. What it refuses at compile time is in `ui`.

use opweave::ErrorKind;
use opweave::prelude::*;

use super::DOMAIN;
use super::elementwise::{Choose, Convert, Leaky, LeakyInplace, Limit, Plus, Product, Same};
use super::kernels::{Affine, Noise, Repeat, ReverseOrder, Save};
use super::structure::{Deal, Permute, Total};

/// Its parameters have the names that the expansion uses for its own.
#[op(domain = DOMAIN, flops = dims * op)]
fn frame(
    #[shape(dims)] g: In<f32>,
    operands: In<f32>,
    count: In<f32>,
    #[attr] op: usize,
    #[attr(default = 2.0)] r#type: f32,
    #[shape(dims)] outputs: &mut [Out<f32>],
) {
    outputs.iter_mut().for_each(|output| output.fill(g[0] + operands[0] + count[0] + op as f32 * r#type));
}

#[op(domain = DOMAIN, elementwise)]
fn block(i: i32, output: i32, #[attr] varied: i32) -> i32 {
    i + output + varied
}

#[op(domain = DOMAIN, types(T = [f32]))]
fn mask<T: Element, M: Int>(mut x: InOut<T>, keep: Option<In<M>>) {
    x.iter_mut().zip(keep.iter().flat_map(|keep| keep.iter())).for_each(|(value, &keep)| {
        *value = if keep == M::ZERO { T::default() } else { *value };
    });
}

#[op(domain = DOMAIN, elementwise)]
fn keep<T: Element>(x: T) -> T {
    x
}

// ANCHOR: results
#[test]
fn results_keep_their_static_types() -> Result<()> {
    let g = &mut Graph::new();
    let (x, n) = (g.input::<f32>("x", [4])?, g.input::<i64>("n", [4])?);
    let equal: Value<bool> = Same.apply(g, n, n)?;
    let chosen: Value<f32> = Choose.apply(g, equal, x, x)?;
    let (repeated, sum): (Value<f32>, Value<f32>) = Repeat { times: 2 }.apply(g, chosen)?;
    let turned: Value<f32> = Permute::default().apply(g, repeated)?;
    let dealt: Vec<Value<f32>> = Deal.apply(g, turned, 3)?;
    let reversed: Vec<Value<f32>> = ReverseOrder.apply(g, &dealt, 3)?;
    let product: Value<f32> = Product.apply(g, &reversed)?;
    let (total, _): (Value<f32>, Value) = Total.apply(g, &[product, sum])?;
    let changed: Value<f32> = LeakyInplace::default().apply(g, total)?;
    let converted: Value = Convert::default().apply(g, changed)?;
    let _: Value<f64> = Noise { n: 1 }.apply(g)?;
    let (): () = Save { id: 0 }.apply(g, x, None)?;
    assert_eq!(g.info(converted)?, &TensorInfo::new(DataType::U8, [3]));
    Ok(())
}
// ANCHOR_END: results

#[test]
fn plain_values_are_checked_when_the_node_is_added() -> Result<()> {
    let g = &mut Graph::new();
    let (x, n) = (g.input::<f32>("x", [1])?, g.input::<i64>("n", [1])?);
    let _: Value<f32> = Plus.apply(g, x, x.erase())?;
    let _: Value = Plus.apply(g, x.erase(), x)?;
    let refusals = [
        Leaky::default().apply(g, n.erase()).unwrap_err(),
        Plus.apply(g, x, n.erase()).unwrap_err(),
        Choose.apply(g, n.erase(), x, x).unwrap_err(),
        Limit.apply(g, x, Maybe::from(Some(n)), None).unwrap_err(),
    ];
    assert_eq!(refusals.map(|error| error.kind()), [ErrorKind::Type; 4]);
    Ok(())
}

#[test]
fn optional_inputs_need_no_annotations() -> Result<()> {
    let g = &mut Graph::new();
    let (x, n) = (g.input::<f32>("x", [1])?, g.input::<i64>("n", [1])?);
    let results = [
        Limit.apply(g, x, None, None)?,
        Limit.apply(g, x, Some(x), x.erase())?,
        Affine.apply(g, x, x, x)?,
        Mask.apply(g, x, None)?,
        Mask.apply(g, x, n)?,
        Mask.apply(g, x, Some(n.erase()))?,
    ];
    assert!(results.iter().all(|&value| g.dtype(value).is_ok_and(|dtype| dtype == DataType::F32)));
    Ok(())
}

#[test]
fn generic_code_can_call_any_op_that_covers_its_bound() -> Result<()> {
    fn element<T: Element>(g: &mut Graph, x: Value<T>) -> Result<Value<T>> {
        Keep.apply(g, x)
    }
    fn int<T: Int>(g: &mut Graph, x: Value<T>) -> Result<Value<T>> {
        Plus.apply(g, x, x).and_then(|sum| Keep.apply(g, sum))
    }
    fn float<T: Float>(g: &mut Graph, x: Value<T>) -> Result<Value<T>> {
        let x = Leaky::default().apply(g, x)?;
        Plus.apply(g, x, x).and_then(|sum| Keep.apply(g, sum))
    }
    let g = &mut Graph::new();
    let (a, b, c) = (g.scalar(true), g.scalar(1u16), g.scalar(bf16::ONE));
    let results = [element(g, a)?.erase(), int(g, b)?.erase(), float(g, c)?.erase()];
    assert_eq!(results.map(|value| g.dtype(value).unwrap()), [DataType::Bool, DataType::U16, DataType::BF16]);
    Ok(())
}

#[test]
fn the_author_s_names_never_meet_the_macro_s() -> Result<()> {
    let op = Frame { op: 1, r#type: 4.0 };
    assert_eq!(opweave::eval(op.clone(), [[1.0f32]; 3])?, [7.0f32].into());
    assert_eq!(opweave::eval(Block { varied: 4 }, [[1], [2]])?, [7].into());
    let g = &mut Graph::new();
    let x = g.input::<f32>("x", [1])?;
    assert_eq!(op.apply(g, x, x, x, 2)?.len(), 2);
    Ok(())
}
