//! Graphs as models come: with open shapes, shape arithmetic and constant weights.

use opweave::ir::Declared;
use opweave_ops::{Equal, Reshape, Size};

use super::*;

/// The square of `x` times `w`, which is flattened in a branch that the size of `x` chooses.
fn model() -> Result<Graph> {
    let mut g = Graph::new();
    let x = g.add_input("x", Declared::new(DataType::F32, ["batch".into(), 2.into()]))?;
    let w = g.vector([3.0_f32, 5.0]);
    g.set_name(w, "w")?;
    let (size, four) = (Size.apply(&mut g, x)?, g.scalar(4_i64));
    let is_four = Equal.apply(&mut g, size, four)?;
    let branch = |g: &Graph, flatten: bool| {
        let mut body = Graph::new();
        let (x, w, size) = (body.capture(g, x)?, body.capture(g, w)?, body.capture(g, size)?);
        let (mut y, one) = (Mul.apply(&mut body, x, w)?, body.vector([1_i64]));
        if flatten {
            let shape = Mul.apply(&mut body, size, one)?;
            y = Reshape { allowzero: false }.apply(&mut body, y, shape)?;
        }
        body.add_output(y)?;
        Subgraph::new(body)
    };
    let (then_branch, else_branch) = (branch(&g, true)?, branch(&g, false)?);
    let y = g.if_else(is_four, &then_branch, &else_branch)?[0];
    let loss = Mul.apply(&mut g, y, y)?;
    g.output("loss", loss)?;
    Ok(g)
}

#[test]
fn a_model_is_differentiated_once_its_shapes_are_fixed() -> Result<()> {
    let mut g = model()?;
    // ANCHOR: imported
    let [x, w, loss] = ["x", "w", "loss"].map(|name| g.find(name).expect("the model has it"));
    g.fix_shape(x, [2, 2])?;
    g.make_variable(w)?;
    let gradients = g.gradients(loss, &[w])?;
    // ANCHOR_END: imported
    let input = Tensor::from([[1.0_f32, 2.0], [3.0, 4.0]]);
    assert_eq!(run(&g, &[("x", input)], &gradients)?, [[60.0, 200.0]]);
    assert!(run(&g, &[("x", Tensor::from([[1.0_f32, 2.0]]))], &gradients).is_err());
    assert_eq!(Session::new(g)?.variables(), ["w"]);
    Ok(())
}

#[test]
fn values_change_their_source_only_where_that_is_sound() -> Result<()> {
    let mut g = Graph::new();
    let (x, shape) =
        (g.add_input("x", Declared::new(DataType::F32, ["n".into()]))?, g.input::<i64>("shape", [2])?);
    let w = g.scalar(2.0_f32);
    let scaled = Mul.apply(&mut g, x, w)?;
    let y = Reshape { allowzero: false }.apply(&mut g, scaled, shape)?;
    let refusals = [
        g.fix_shape(x, [2, 2]),
        g.fix_shape(y, [2]),
        g.make_variable(x),
        g.make_input(w),
        g.make_constant(shape, [1_i64]),
    ];
    assert!(refusals.iter().all(Result::is_err), "{refusals:?}");

    g.fix_shape(x, [2])?;
    assert!(g.gradients(y, &[x]).unwrap_err().to_string().contains("make_constant"));
    g.make_constant(shape, [2_i64, 1])?;
    assert!(g.make_variable(shape).unwrap_err().to_string().contains("decides a shape"));
    g.set_name(w, "w")?;
    g.make_input(w)?;
    let (gradients, input) = (g.gradients(y, &[x])?, ("x", Tensor::from([1.0_f32, 1.0])));
    assert_eq!(run(&g, std::slice::from_ref(&input), &gradients)?, [[2.0, 2.0]]);
    assert_eq!(run(&g, &[input, ("w", Tensor::scalar(7.0_f32))], &gradients)?, [[7.0, 7.0]]);
    Ok(())
}
