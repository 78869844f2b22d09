//! The simulated device: its limits, its remote buffers, and running what does not fit.

mod exchanges;
mod least;
mod limits;
mod locations;
mod offload;
mod overlap;
mod remote;
mod residents;
mod shared_rows;
mod table;

use opweave::prelude::*;
use opweave::{ErrorKind, Options, Plan, Session};

/// Small whole numbers, whose sums are exact in any order.
fn numbers(shape: &[usize], seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    let data: Vec<_> = (0..shape.iter().product::<usize>()).map(|_| f32::from(rng.i8(-1..=1))).collect();
    Tensor::new(shape, data).expect("the data fits the shape")
}

/// How many steps begin with an op.
fn count(plan: &Plan, op: &str) -> usize {
    plan.steps().iter().filter(|step| step.op.split('+').next() == Some(op)).count()
}

/// The memory that the refusal of a tiny device asks for.
fn least_memory(graph: &Graph, options: &Options, inputs: &[(&str, &Tensor)]) -> usize {
    let session =
        Session::with_options(graph.clone(), options.clone().memory(1)).expect("the graph is valid");
    let error = session.run(inputs.iter().copied()).map(drop).expect_err("nothing fits one byte");
    assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
    let number = error.help().and_then(|help| help.split(' ').find_map(|word| word.parse().ok()));
    number.expect("the help gives the least memory")
}

/// Runs within a budget, checks the results against those of an unlimited run, and returns the plan.
fn run_within(graph: &Graph, options: &Options, bytes: usize, inputs: &[(&str, &Tensor)]) -> Result<Plan> {
    let wanted = Session::new(graph.clone())?.run(inputs.iter().copied())?;
    let session = Session::with_options(graph.clone(), options.clone().memory(bytes))?;
    for _ in 0..2 {
        assert!(*session.run(inputs.iter().copied())? == *wanted, "wrong results in {bytes} bytes");
    }
    let plan = session.plan(inputs.iter().copied())?;
    assert!(plan.memory().peak_bytes() <= bytes, "{plan}");
    Ok(plan)
}
