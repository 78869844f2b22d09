//! The listings of the book's tutorial.

use opweave::{Session, eval};
use opweave_ops::prelude::*;

// ANCHOR: formula
/// Scales each row to the length 1.
#[op(domain = "com.example", composite)]
fn unit_rows<T: Float>(x: Expr<T>, #[attr(default = 1e-6)] epsilon: f32) -> Expr<T> {
    x / ((x * x).sum(-1) + epsilon).sqrt()
}
// ANCHOR_END: formula

// ANCHOR: elementwise
/// Squashes `x` smoothly into the range from `-cap` to `cap`.
#[op(domain = "com.example", elementwise, grad = auto)]
fn softcap<T: Real>(x: T, #[attr(default = 30.0)] cap: f32) -> T {
    (x / T::of(cap)).tanh() * T::of(cap)
}
// ANCHOR_END: elementwise

// ANCHOR: kernel
/// Subtracts from each row its weighted sum.
#[op(domain = "com.example")]
fn centre<T: Float>(#[shape(..rows, d)] mut x: InOut<T>, #[shape(d)] weights: In<T>, #[dim] d: usize) {
    for row in x.chunks_exact_mut(d.max(1)) {
        let mut sum = <T::Acc>::ZERO;
        for (v, w) in row.iter().zip(weights.iter()) {
            sum += v.widen() * w.widen();
        }
        for v in row {
            *v = T::narrow(v.widen() - sum);
        }
    }
}
// ANCHOR_END: kernel

#[test]
fn an_op_runs_in_one_line() -> Result<()> {
    // ANCHOR: eval
    assert_eq!(eval(UnitRows { epsilon: 0.0 }, [[3.0_f32, 4.0]])?, [0.6_f32, 0.8].into());
    // ANCHOR_END: eval
    assert_eq!(eval(Softcap { cap: 2.0 }, [[0.0_f32, 1000.0]])?, [0.0_f32, 2.0].into());
    Ok(())
}

#[test]
fn the_ops_run_in_a_graph() -> Result<()> {
    // ANCHOR: graph
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [1, 2])?;
    let weights = g.vector([0.5_f32, 0.5]);
    let capped = Softcap { cap: 2.0 }.apply(&mut g, x)?;
    let y = Centre.apply(&mut g, capped, weights)?;
    g.output("y", y)?;

    let outputs = Session::new(g)?.run([("x", &[[0.0_f32, 1000.0]].into())])?;
    assert_eq!(outputs["y"], [[-1.0_f32, 1.0]].into());
    // ANCHOR_END: graph
    Ok(())
}

#[test]
fn a_broken_contract_shows_the_shapes() -> Result<()> {
    let mut g = Graph::new();
    let (x, weights) = (g.input::<f32>("x", [4, 8])?, g.input::<f32>("weights", [4])?);
    let (error, line) = (Centre.apply(&mut g, x, weights).unwrap_err(), line!());
    let message = error.to_string().replace(&format!("{}:{line}", file!()), "src/main.rs:12");
    assert_eq!(message, include_str!("tutorial_error.txt").trim_end());
    Ok(())
}

// ANCHOR: check
#[test]
fn the_ops_pass_their_self_test() -> Result<()> {
    opweave::check_ops(&["com.example.UnitRows", "com.example.Softcap", "com.example.Centre"])
}
// ANCHOR_END: check
