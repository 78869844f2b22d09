//! Ops that are wrong on purpose, in safe code. Each gets an error or harmless values, and leaves the session
//! usable. A debug build checks the preconditions of unsafe code, and so stops at a fault that slips through.

mod hooks;
mod impostor;

use opweave::prelude::*;
use opweave::{Options, Outputs, Session};

const DOMAIN: &str = "test.wrong";

fn ones(shape: &[usize]) -> Tensor {
    Tensor::new(shape, vec![1.0_f32; shape.iter().product()]).unwrap()
}

/// Runs, twice in one session, the graph that `build` makes from an input of ones. Both runs must end alike.
fn run(
    shape: &[usize],
    options: Options,
    build: impl FnOnce(&mut Graph, Value) -> Result<Value>,
) -> Result<Outputs> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", shape)?;
    let y = build(&mut g, x.erase())?;
    g.output("y", y)?;
    let (session, x) = (Session::with_options(g, options.threads(3))?, ones(shape));
    let [first, second] = [(); 2].map(|()| session.run([("x", &x)]));
    assert_eq!(first.as_ref().err().map(|error| error.kind()), second.err().map(|error| error.kind()));
    first
}
