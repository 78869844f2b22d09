//! Graphs on which a standard pattern could match its own replacement.

use opweave::Session;
use opweave::prelude::*;
use opweave_ops::{Add, Concat, MatMul, Neg, Relu, Split, Transpose};

#[test]
fn a_split_with_an_empty_part() -> Result<()> {
    let g = &mut Graph::new();
    let x = g.input::<f32>("x", [1, 2])?.erase();
    let w = g.constant(Tensor::from([[1.0_f32, -2.0], [3.0, -4.0]]));
    let product = MatMul.apply(g, x, w)?;
    let parts = g.apply(Split { axis: 0, num_outputs: Some(2) }, &[Some(product)], 2)?;
    let y = Relu.apply(g, parts[0])?;
    g.output("y", y)?;
    g.output("rest", parts[1])?;
    let outputs = Session::new(g.clone())?.run([("x", &[[1.0_f32, 1.0]].into())])?;
    assert_eq!(outputs[0], Tensor::from([[4.0_f32, 0.0]]));
    Ok(())
}

#[test]
fn transposes_of_empty_tensors() -> Result<()> {
    let g = &mut Graph::new();
    let (a, b) = (g.input::<f32>("a", [0, 2])?.erase(), g.input::<f32>("b", [2, 0])?.erase());
    let turned = Transpose::default().apply(g, a)?;
    let joined = g.apply(Concat { axis: 0 }, &[Some(b), Some(turned)], 1)?[0];
    for y in [joined, Add.apply(g, turned, b)?] {
        let y = Neg.apply(g, y)?;
        g.add_output(y)?;
    }
    let (a, b) = (Tensor::new([0, 2], [0.0_f32; 0])?, Tensor::new([2, 0], [0.0_f32; 0])?);
    let outputs = Session::new(g.clone())?.run([("a", &a), ("b", &b)])?;
    assert_eq!((outputs[0].shape(), outputs[1].shape()), (&[4, 0][..], &[2, 0][..]));
    Ok(())
}
