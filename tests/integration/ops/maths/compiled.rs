//! What the composites cost once compiled, and the gradients that finite differences cannot judge.

use opweave::Session;
use opweave::prelude::*;
use opweave_ops::{
    Cast, Clip, CumProd, DequantizeLinear, Dropout, Max, Pow, QuantizeLinear, ReduceLogSumExp, ReduceMax,
    ReduceMean, ReduceProd, Relu,
};

use super::tensor;

type Build = fn(&mut Graph, Value) -> Result<Value>;

/// The steps of the graph that `build` makes from the input `x`, and its result.
fn compiled(
    x: &str,
    build: impl FnOnce(&mut Graph, Value) -> Result<Value>,
) -> Result<(Vec<String>, Tensor)> {
    let (mut g, x) = (Graph::new(), tensor(x));
    let input = g.add_input("x", x.info().clone())?;
    let y = build(&mut g, input)?;
    g.output("y", y)?;
    let session = Session::new(g)?;
    let steps = session.plan([("x", &x)])?.steps().into_iter().map(|step| step.op).collect();
    Ok((steps, session.run([("x", &x)])?[0].clone()))
}

/// Applies an op to `x` and to constants.
fn with(g: &mut Graph, op: impl Into<Operator>, x: Value, constants: &[&str]) -> Result<Value> {
    let constants = constants.iter().map(|text| g.constant(tensor(text)));
    let inputs: Vec<_> = [x].into_iter().chain(constants).map(Some).collect();
    Ok(g.apply(op, &inputs, 1)?[0])
}

#[test]
fn a_chain_of_composites_is_one_step() -> Result<()> {
    let (steps, y) = compiled("i32[3] -3 1 2", |g, x| {
        let x = Cast::to(DataType::F32).apply(g, x)?;
        let x = with(g, Pow, x, &["i64[] 3"])?;
        let x = with(g, Max, x, &["f32[] -20", "f32[3] -30 2 0"])?;
        let x = with(g, Clip, x, &["f32[] -10", "f32[] 7"])?;
        let x = with(g, QuantizeLinear::default(), x, &["f32[] 2", "u8[] 128"])?;
        with(g, DequantizeLinear::default(), x, &["f32[] 2", "u8[] 128"])
    })?;
    assert_eq!((steps.len(), y), (1, tensor("f32[3] -10 2 8")), "{steps:?}");
    assert!(steps[0].contains("Mul+Mul") && !steps[0].contains("Power"), "{steps:?}");
    Ok(())
}

#[test]
fn ops_that_change_nothing_cost_nothing() -> Result<()> {
    let (steps, _) = compiled("f32[2] -1 1", |g, x| {
        let x = with(g, Dropout::default(), x, &["f32[] 0.5", "bool[] 0"])?;
        let x = Cast::to(DataType::F32).apply(g, x)?;
        let x = with(g, Pow, x, &["f32[] 1"])?;
        Relu.apply(g, x)
    })?;
    assert_eq!(steps, ["Relu"]);
    Ok(())
}

#[test]
fn neighbouring_axes_are_reduced_in_one_step() -> Result<()> {
    let (steps, y) =
        compiled("f32[1,2,2] 1 2 3 6", |g, x| with(g, ReduceMean::default(), x, &["i64[2] 2 1"]))?;
    assert_eq!((steps.len(), y), (1, tensor("f32[1,1,1] 3")), "{steps:?}");
    Ok(())
}

#[test]
fn gradients_at_ties_zeros_and_extremes() -> Result<()> {
    let cases: [(Build, _, _); 5] = [
        (|g, x| with(g, ReduceMax::default(), x, &[]), "f32[3] 5 1 5", "f32[3] 0.5 0 0.5"),
        (|g, x| with(g, ReduceProd::default(), x, &[]), "f32[3] 2 0 5", "f32[3] 0 10 0"),
        (|g, x| with(g, CumProd::default(), x, &["i64[] 0"]), "f32[3] 2 0 5", "f32[3] 1 12 0"),
        (|g, x| with(g, ReduceLogSumExp::default(), x, &[]), "f32[3] 900 -inf 900", "f32[3] 0.5 0 0.5"),
        (|g, x| with(g, Pow, x, &["f32[] 3"]), "f32[3] -2 0 1", "f32[3] 12 0 3"),
    ];
    for (build, x, wanted) in cases {
        let (_, gradient) = compiled(x, |g, x| {
            let y = build(g, x)?;
            Ok(g.gradients(y, &[x])?[0])
        })?;
        assert_eq!(gradient, tensor(wanted), "at {x}");
    }
    Ok(())
}
