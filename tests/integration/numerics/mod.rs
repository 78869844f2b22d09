//! An optimisation may change a result only by rounding. Each case has its right value, not another route's.

mod attention;
mod constants;
mod convolution;
mod halves;
mod sums;

use opweave::prelude::*;
use opweave::{Opt, Options};

use crate::patterns::Model;

const INF: f32 = f32::INFINITY;
const NAN: f32 = f32::NAN;

fn tensor(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::new(shape, values).unwrap()
}

fn filled(shape: &[usize], value: f32) -> Tensor {
    tensor(shape, &vec![value; shape.iter().product()])
}

/// The elements of all the outputs, one after another.
fn results(model: &Model, opt: Opt) -> Vec<f64> {
    let (_, outputs) = model.compile(Options::default().opt(opt)).unwrap();
    outputs.iter().flat_map(|output| output.to_f64s().unwrap()).collect()
}

fn steps(model: &Model) -> String {
    let (plan, _) = model.compile(Options::default()).unwrap();
    plan.steps().into_iter().map(|step| step.op).collect::<Vec<_>>().join(" ")
}

/// Compares each element to within a share of its own size. `want` is repeated as often as it takes.
#[track_caller]
fn assert_near(why: &str, got: &[f64], want: &[f64], tolerance: f64) {
    assert!(!got.is_empty() && got.len().is_multiple_of(want.len()), "{why}: {got:?} is not {want:?}");
    for (index, (&got, &want)) in got.iter().zip(want.iter().cycle()).enumerate() {
        let is_near = want.is_finite() && (got - want).abs() <= tolerance * want.abs();
        let is_same = got == want || (got.is_nan() && want.is_nan());
        assert!(is_near || is_same, "{why}: element {index} is {got:e}, not {want:e}");
    }
}

/// Checks a graph with optimisation and without.
#[track_caller]
fn check(why: &str, want: &[f64], tolerance: f64, build: impl FnOnce(&Model) -> Value) {
    let model = Model::of(build);
    for opt in [Opt::Full, Opt::None] {
        assert_near(&format!("{why}, {opt:?}"), &results(&model, opt), want, tolerance);
    }
}

/// The gradient of the sum of `y`.
fn gradient(m: &Model, y: Value, x: Value) -> Value {
    gradients(m, y, &[x])[0]
}

fn gradients(m: &Model, y: Value, inputs: &[Value]) -> Vec<Value> {
    opweave::transform::Autodiff::new().gradients(&mut m.graph.borrow_mut(), &[(y, None)], inputs).unwrap()
}
