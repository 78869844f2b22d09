//! What the tests of plans share: a few ops that no pass rewrites, and short ways to plan and run.

use opweave::ir::NodeId;
use opweave::prelude::*;
use opweave::{Options, Plan, Session};

const DOMAIN: &str = "test.plans";

/// Reverses its input, into memory of its own.
#[op(domain = DOMAIN)]
pub fn flip(#[shape(..all)] x: In<f32>, #[shape(..all)] mut y: Out<f32>) {
    y.copy_from_slice(&x);
    y.reverse();
}

/// Adds the sum of `other` to each element.
#[op(domain = DOMAIN)]
pub fn raise(mut x: InOut<f32>, other: Strided<f32>, #[attr(default = 1.0)] scale: f32) {
    let sum: f32 = other.iter().sum();
    x.iter_mut().for_each(|element| *element += scale * sum);
}

/// A result of any size, from any inputs. Sizes count lines of 64 bytes.
#[op(domain = DOMAIN)]
pub fn lines(
    inputs: &[In<f32>],
    #[attr] count: usize,
    #[attr] spare: usize,
    #[shape(count, 16)] mut y: Out<f32>,
    #[shape(spare, 16)] scratch: Scratch<f32>,
) {
    let _ = (count, spare, scratch);
    y.fill(inputs.iter().filter_map(|input| input.first()).sum());
}

pub const LINE: usize = 64;

/// Adds a [`Lines`] that has no scratch.
pub fn sized(g: &mut Graph, name: &str, count: usize, inputs: &[Value<f32>]) -> Result<Value<f32>> {
    let value = Lines { count, spare: 0 }.apply(g, inputs)?;
    named(g, name, value)
}

/// Names a value, and so the step that makes it.
pub fn named<T>(g: &mut Graph, name: &str, value: Value<T>) -> Result<Value<T>> {
    g.set_name(value, name).map(|()| value)
}

pub fn node<T>(g: &Graph, value: Value<T>) -> NodeId {
    g.producer(value).expect("a node computes the value")
}

pub fn planned(graph: &Graph) -> Result<Plan> {
    planned_with(graph, Options::default())
}

pub fn planned_with(graph: &Graph, options: Options) -> Result<Plan> {
    Session::with_options(graph.clone(), options.threads(1))?.plan_shapes([])
}

/// The names of the steps that have one, in order.
pub fn step_names(plan: &Plan) -> String {
    let names: Vec<_> =
        plan.steps().into_iter().map(|step| step.name).filter(|name| !name.is_empty()).collect();
    names.join(" ")
}

pub fn step_ops(plan: &Plan) -> Vec<String> {
    plan.steps().into_iter().map(|step| step.op).collect()
}

/// The elements of each output, for a graph whose one input is `x`.
pub fn results(session: &Session, x: impl Into<Tensor>) -> Result<Vec<Vec<f32>>> {
    let outputs = session.run([("x", &x.into())])?;
    outputs.iter().map(|output| Ok(output.data()?.to_vec())).collect()
}

/// The message of a failure.
pub fn refusal<T>(result: Result<T>) -> String {
    result.map(drop).expect_err("it should be refused").to_string()
}
