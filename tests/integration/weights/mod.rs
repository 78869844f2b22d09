//! Weights are held once and in the form that they came in, and quantised models run in integers.

mod blocks;
mod formats;
mod held_once;
mod integers;

use opweave::prelude::*;
use opweave::{Context, Opt, Options, Plan, Session};

use crate::plans::step_ops;

fn floats(shape: &[usize], seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    let data: Vec<_> = (0..shape.iter().product::<usize>()).map(|_| 2.0 * rng.f32() - 1.0).collect();
    Tensor::new(shape, data).expect("the data fits the shape")
}

/// Any bit patterns of a type of up to a byte.
fn codes(dtype: DataType, shape: &[usize], seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    let bytes =
        Tensor::new(shape, (0..shape.iter().product::<usize>()).map(|_| rng.u8(..)).collect::<Vec<_>>());
    opweave::eval(opweave_ops::Cast::to(dtype), [bytes.expect("the data fits the shape")])
        .expect("integers wrap")
}

#[track_caller]
fn assert_near(got: &Tensor, wanted: &Tensor, share: f64, why: &str) -> Result<()> {
    assert_eq!(got.info(), wanted.info(), "{why}");
    let (got, wanted) = (got.to_f64s()?, wanted.to_f64s()?);
    let most = share * wanted.iter().fold(0.0, |largest, x| x.abs().max(largest));
    let wrong = got
        .iter()
        .zip(&wanted)
        .position(|(got, wanted)| (got - wanted).abs().is_nan() || (got - wanted).abs() > most);
    assert!(most > 0.0 && wrong.is_none(), "{why}: {:?}", wrong.map(|at| (at, got[at], wanted[at])));
    Ok(())
}

/// Checks a graph of one input against its run node by node, and returns its plan.
fn checked(g: &Graph, x: &Tensor, options: Options, why: &str) -> Result<Plan> {
    let session = Session::with_options(g.clone(), options).at(|| why)?;
    let (got, plan) = (session.run([("x", x)]).at(|| why)?, session.plan([("x", x)])?);
    let wanted = Session::with_options(g.clone(), Options::default().opt(Opt::None))?.run([("x", x)])?;
    got.iter().zip(wanted.iter()).try_for_each(|(got, wanted)| assert_near(got, wanted, 2e-5, why))?;
    Ok(plan)
}

fn has_step(plan: &Plan, op: &str) -> bool {
    step_ops(plan).iter().any(|step| step.split('+').any(|part| part == op))
}
