//! A compiled layer packs its weights, reads views where they lie and takes an epilogue. It must still give
//! what the op gives alone.

use opweave::ir::Operator;
use opweave::prelude::*;
use opweave::{Options, Session};
use opweave_ops::{Add, Attention, Cast, Conv, ConvTranspose, Gemm, Gru, MatMul, MatMulInteger, Neg, Slice};

use DataType::{F16, F32, I8, U8};

/// Small whole numbers if `dtype` is an integer, and otherwise those over 16.
fn tensor(dtype: DataType, shape: &[usize]) -> Tensor {
    let (len, step) = (shape.iter().product::<usize>(), if dtype.is_int() { 1.0 } else { 0.0625 });
    let lowest = if dtype == U8 { 0.0 } else { -5.0 };
    let values: Vec<f32> = (0..len).map(|i| (((i * i + len) % 11) as f32 + lowest) * step).collect();
    opweave::eval(Cast::to(dtype), [Tensor::new(shape, values).unwrap()]).unwrap()
}

fn reversal() -> [Tensor; 4] {
    [-1, i64::MIN, -2, -1].map(|number| Tensor::vector([number]))
}

/// Runs `-addend + op(inputs)`, with the first input a reversed view and the others constants. Returns the steps.
fn compiled(op: impl Into<Operator>, inputs: &[Tensor]) -> Result<Vec<String>> {
    let op = op.into();
    let alone = opweave::eval(op.clone(), inputs.to_vec())?;
    let addend = tensor(alone.dtype(), alone.shape());
    let wanted = opweave::eval(Add, [opweave::eval(Neg, [addend.clone()])?, alone])?;
    let reversed = opweave::eval(Slice, [inputs[0].clone()].into_iter().chain(reversal()))?;

    let mut g = Graph::new();
    let (x, extra) =
        (g.add_input("x", reversed.info().clone())?, g.add_input("addend", addend.info().clone())?);
    let negated = Neg.apply(&mut g, extra)?;
    let [start, end, axis, step] = reversal().map(|tensor| g.constant(tensor));
    let mut values = vec![Some(Slice.apply(&mut g, x, start, end, axis, step)?)];
    values.extend(inputs[1..].iter().map(|input| Some(g.constant(input.clone()))));
    let y = g.apply(op, &values, 1)?[0];
    let y = Add.apply(&mut g, negated, y)?;
    g.output("y", y)?;

    let session = Session::with_options(g, Options::default().threads(2))?;
    let feeds = [("x", &reversed), ("addend", &addend)];
    assert_close(session.run(feeds)?.get("y")?, &wanted)?;
    Ok(session.plan(feeds)?.steps().into_iter().map(|step| step.op).collect())
}

fn assert_close(found: &Tensor, wanted: &Tensor) -> Result<()> {
    assert_eq!(found.info(), wanted.info());
    for (found, wanted) in found.to_f64s()?.into_iter().zip(wanted.to_f64s()?) {
        assert!((found - wanted).abs() < 1e-3, "{found} is not {wanted}");
    }
    Ok(())
}

#[test]
fn a_product_and_the_ops_after_it_are_one_step() -> Result<()> {
    let steps = compiled(MatMul, &[tensor(F32, &[2, 9, 70]), tensor(F32, &[70, 130])])?;
    assert_eq!(steps, ["Linear+Neg+Add"]);
    let inputs = [tensor(F32, &[70, 9]), tensor(F32, &[130, 70]), tensor(F32, &[130])];
    let steps = compiled(Gemm { trans_a: true, trans_b: true, beta: 2.0, alpha: 0.5 }, &inputs)?;
    assert_eq!(steps, ["Linear+Neg+Add"]);
    for b in [&[70, 130][..], &[2, 70, 3]] {
        let steps = compiled(MatMulInteger, &[tensor(U8, &[2, 9, 70]), tensor(I8, b), tensor(U8, &[])])?;
        assert_eq!(steps.last().unwrap(), "ByteProduct+Neg+Add");
    }
    Ok(())
}

#[test]
fn packed_weights_change_no_result() -> Result<()> {
    compiled(MatMul, &[tensor(F16, &[3, 20]), tensor(F16, &[20, 70])])?;
    compiled(MatMul, &[tensor(F32, &[2, 1, 3, 20]), tensor(F32, &[3, 20, 7])])?;
    for (group, weights) in [(1, [16, 16, 3, 3]), (2, [6, 8, 2, 3]), (16, [16, 1, 3, 3])] {
        let op = Conv { group, pads: Some(vec![1; 4]), ..Conv::default() };
        compiled(op, &[tensor(F32, &[2, 16, 7, 9]), tensor(F32, &weights), tensor(F32, &weights[..1])])?;
    }
    let op = ConvTranspose { strides: Some(vec![4]), ..ConvTranspose::default() };
    compiled(op, &[tensor(F32, &[1, 6, 11]), tensor(F32, &[6, 5, 8])])?;
    compiled(Gru::default(), &[tensor(F32, &[4, 3, 5]), tensor(F32, &[1, 21, 5]), tensor(F32, &[1, 21, 7])])?;
    Ok(())
}

#[test]
fn attention_never_holds_its_scores() -> Result<()> {
    let inputs =
        [&[2, 4, 9, 8][..], &[2, 2, 11, 8], &[2, 2, 11, 5], &[2, 1, 1, 11]].map(|shape| tensor(F32, shape));
    let steps = compiled(Attention { is_causal: true, ..Attention::default() }, &inputs)?;
    assert_eq!(steps[0], "ScaledDotProduct");
    assert!(steps.iter().all(|step| !step.contains("Linear")), "{steps:?}");
    Ok(())
}

#[test]
fn weights_that_change_are_transformed_on_each_run() -> Result<()> {
    let (op, x) = (Conv { pads: Some(vec![1; 4]), ..Conv::default() }, tensor(F32, &[2, 16, 11, 12]));
    let mut g = Graph::new();
    let (images, filters) = (g.constant(x.clone()), g.input::<f32>("w", [16, 16, 3, 3])?);
    let y = op.apply(&mut g, images, filters, None)?;
    g.output("y", y)?;
    let session = Session::with_options(g, Options::default().threads(2))?;
    let first = tensor(F32, &[16, 16, 3, 3]);
    for w in [opweave::eval(Neg, [first.clone()])?, first] {
        let wanted = opweave::eval(op.clone(), [x.clone(), w.clone()])?;
        assert_close(session.run([("w", &w)])?.get("y")?, &wanted)?;
    }
    Ok(())
}
