//! What is made from weights is folded after patterns, once for the model, and nothing in between is kept.

use std::sync::atomic::{AtomicUsize, Ordering};

use opweave::ir::{Declared, Extent};
use opweave::prelude::*;
use opweave::{Options, Session};
use opweave_ops as ops;
use opweave_tests::counting::thread_bytes;

use crate::plans::step_ops;

const DOMAIN: &str = "test.folded_weights";
const SIDE: usize = 512;

static DECODED: AtomicUsize = AtomicUsize::new(0);

/// Widens codes, and counts how often it does.
#[op(domain = DOMAIN)]
fn counted_codes(#[shape(..all)] codes: In<i8>, #[shape(..all)] mut y: Out<f32>) {
    DECODED.fetch_add(usize::from(codes.len() == SIDE * SIDE), Ordering::Relaxed);
    for (y, &code) in y.iter_mut().zip(codes.iter()) {
        *y = f32::from(code);
    }
}

#[op(domain = DOMAIN, elementwise)]
fn widened_codes(code: i8) -> f32 {
    f32::from(code)
}

#[op(domain = DOMAIN, elementwise)]
fn add_codes(x: f32, code: i8) -> f32 {
    x + f32::from(code)
}

#[pattern(ops::Add(x, WidenedCodes(codes)))]
fn codes_stay_narrow(g: &mut Graph, x: Value<f32>, codes: Value<i8>) -> Result<Option<Value<f32>>> {
    AddCodes.apply(g, x, codes).map(Some)
}

/// Stands for adding the first element of `w`, until a pattern replaces it.
#[op(domain = DOMAIN)]
fn add_first(#[shape(..all)] x: In<f32>, w: In<f32>, #[shape(..all)] mut y: Out<f32>) {
    for (y, x) in y.iter_mut().zip(x.iter()) {
        *y = x + w.first().unwrap_or(&0.0);
    }
}

#[pattern(AddFirst(x, w))]
fn first_as_scalar(g: &mut Graph, x: Value<f32>, w: &Tensor) -> Result<Option<Value<f32>>> {
    let first = g.scalar(w.data::<f32>()?.first().copied().unwrap_or(0.0));
    ops::Add.apply(g, x, first).map(Some)
}

fn codes(g: &mut Graph) -> Result<Value<i8>> {
    g.constant(Tensor::new([SIDE, SIDE], vec![3_i8; SIDE * SIDE])?).typed(g)
}

#[test]
fn a_pattern_sees_how_a_weight_is_made() -> Result<()> {
    let g = &mut Graph::new();
    let (x, codes) = (g.input::<f32>("x", [SIDE, SIDE])?, codes(g)?);
    let w = WidenedCodes.apply(g, codes)?;
    let y = ops::Add.apply(g, x, w)?;
    g.output("y", y)?;
    let plan = Session::new(g.clone())?.plan_shapes([])?;
    assert_eq!((step_ops(&plan), plan.memory().weight_bytes), (vec!["AddCodes".to_owned()], SIDE * SIDE));
    Ok(())
}

#[test]
fn a_pattern_that_takes_a_tensor_gets_a_weight_folded() -> Result<()> {
    let g = &mut Graph::new();
    let (x, codes) = (g.input::<f32>("x", [1])?, codes(g)?);
    let w = WidenedCodes.apply(g, codes)?;
    let y = AddFirst.apply(g, x, w)?;
    g.output("y", y)?;
    let (session, x) = (Session::new(g.clone())?, Tensor::from([1.0_f32]));
    assert_eq!(step_ops(&session.plan([("x", &x)])?), ["Add"]);
    assert_eq!(session.run([("x", &x)])?[0], Tensor::from([4.0_f32]));
    Ok(())
}

#[test]
fn a_weight_is_folded_once_and_its_steps_are_not_kept() -> Result<()> {
    let g = &mut Graph::new();
    let x = g
        .add_input("x", Declared::new(DataType::F32, [Extent::Unknown, 1.into(), 1.into()]))?
        .typed::<f32>(g)?;
    let codes = codes(g)?;
    let mut w = CountedCodes.apply(g, codes)?;
    for _ in 0..3 {
        let two = g.scalar(2.0_f32);
        w = ops::Add.apply(g, w, two)?;
        w = ops::Neg.apply(g, w)?;
    }
    let y = ops::Mul.apply(g, x, w)?;
    g.output("y", y)?;

    let session = Session::with_options(g.clone(), Options::default().threads(1))?;
    let before = thread_bytes();
    for rows in [1, 2, 3] {
        let plan = session.plan_shapes([("x", TensorInfo::new(DataType::F32, [rows, 1, 1]))])?;
        assert_eq!(step_ops(&plan), ["Mul"]);
    }
    assert_eq!((session.compile_counts().templates, DECODED.load(Ordering::Relaxed)), (3, 1));
    assert!(
        thread_bytes() - before < (SIDE * SIDE * 4 * 3 / 2) as isize,
        "{} bytes",
        thread_bytes() - before
    );
    assert_eq!(session.run([("x", &Tensor::new([1, 1, 1], [2.0_f32])?)])?[0].data::<f32>()?[7], -10.0);
    Ok(())
}
