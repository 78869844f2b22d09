//! `#[pattern]`, its guards, and the standard patterns. Each case checks the plan, and that the results are
//! the same with patterns off.

mod declared;
mod endless;
mod guards;
mod layers;
mod layouts;
mod matching;
mod random;
mod recognised;
mod weights;

use std::cell::RefCell;

use opweave::ir::NodeId;
use opweave::prelude::*;
use opweave::{Options, Plan, Session};
use opweave_ops::{Reshape, Transpose};

/// A graph and its inputs. It is built through `&self`, so that calls nest.
pub(crate) struct Model {
    pub(crate) graph: RefCell<Graph>,
    feeds: RefCell<Vec<(String, Tensor)>>,
    rng: RefCell<fastrand::Rng>,
}

impl Model {
    pub(crate) fn new() -> Self {
        Self { graph: RefCell::default(), feeds: RefCell::default(), rng: fastrand::Rng::with_seed(7).into() }
    }

    /// A model with the one output that `build` returns.
    pub(crate) fn of(build: impl FnOnce(&Self) -> Value) -> Self {
        let model = Self::new();
        model.output(build(&model));
        model
    }

    pub(crate) fn random(&self, shape: &[usize]) -> Tensor {
        let values: Vec<f32> =
            (0..shape.iter().product()).map(|_| self.rng.borrow_mut().f32() * 2.0 - 1.0).collect();
        Tensor::new(shape, values).unwrap()
    }

    pub(crate) fn feed(&self, tensor: impl Into<Tensor>) -> Value {
        let (name, tensor) = (format!("x{}", self.feeds.borrow().len()), tensor.into());
        let value = self.graph.borrow_mut().add_input(&name, tensor.info().clone()).unwrap();
        self.feeds.borrow_mut().push((name, tensor));
        value
    }

    pub(crate) fn input(&self, shape: &[usize]) -> Value {
        self.feed(self.random(shape))
    }

    pub(crate) fn constant(&self, tensor: impl Into<Tensor>) -> Value {
        self.graph.borrow_mut().constant(tensor)
    }

    pub(crate) fn weight(&self, shape: &[usize]) -> Value {
        self.constant(self.random(shape))
    }

    pub(crate) fn number(&self, value: f32) -> Value {
        self.constant(Tensor::scalar(value))
    }

    pub(crate) fn ints(&self, values: &[usize]) -> Value {
        self.constant(values.iter().map(|&value| value as i64).collect::<Vec<_>>())
    }

    pub(crate) fn op<const N: usize>(&self, op: impl Into<Operator>, inputs: [Value; N]) -> Value {
        self.graph.borrow_mut().apply(op, &inputs.map(Some), 1).unwrap()[0]
    }

    pub(crate) fn reshape(&self, x: Value, shape: &[usize]) -> Value {
        self.op(Reshape::default(), [x, self.ints(shape)])
    }

    pub(crate) fn transpose(&self, x: Value, perm: &[i64]) -> Value {
        self.op(Transpose { perm: Some(perm.to_vec()) }, [x])
    }

    fn node(&self, value: Value) -> NodeId {
        self.graph.borrow().producer(value).unwrap()
    }

    pub(crate) fn output(&self, value: Value) {
        self.graph.borrow_mut().add_output(value).unwrap();
    }

    pub(crate) fn compile(&self, options: Options) -> Result<(Plan, Vec<Tensor>)> {
        let session = Session::with_options(self.graph.borrow().clone(), options.threads(1))?;
        let feeds = self.feeds.borrow();
        let feeds = || feeds.iter().map(|(name, tensor)| (name.as_str(), tensor));
        Ok((session.plan(feeds())?, session.run(feeds())?.into_vec()))
    }

    /// The plan, once its results are found to be those of the graph as written.
    #[track_caller]
    fn checked(&self, options: Options) -> Plan {
        let graph = self.graph.borrow();
        let (plan, got) = self.compile(options.clone()).unwrap_or_else(|error| panic!("{error}\n{graph}"));
        let (_, wanted) = self.compile(options.patterns(false)).unwrap();
        for (got, wanted) in got.iter().zip(&wanted) {
            assert_eq!(got.info(), wanted.info());
            let (got, wanted) = (got.to_f64s().unwrap(), wanted.to_f64s().unwrap());
            let scale = wanted
                .iter()
                .filter(|value| value.is_finite())
                .fold(1.0, |most, value| value.abs().max(most));
            let agree =
                |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= 1e-4 * scale || (a.is_nan() && b.is_nan());
            assert!(
                got.iter().zip(&wanted).all(agree),
                "{got:?} is not {wanted:?}\n{graph}{}",
                plan.graph_text()
            );
        }
        plan
    }

    /// The launches of the checked plan.
    #[track_caller]
    pub(crate) fn steps(&self) -> String {
        steps(&self.checked(Options::default()))
    }
}

fn steps(plan: &Plan) -> String {
    plan.steps().into_iter().map(|step| step.op).collect::<Vec<_>>().join(" ")
}

/// Why, the graph, and the launches that it should come to.
type Case<'a> = (&'a str, &'a dyn Fn(&Model) -> Value, &'a str);

#[track_caller]
fn check(cases: &[Case<'_>]) {
    let outcomes = cases.iter().map(|(why, build, wanted)| (why, Model::of(build).steps(), wanted));
    let wrong = outcomes
        .filter(|(_, got, wanted)| got != **wanted)
        .map(|(why, got, wanted)| format!("{why}: `{got}`, not `{wanted}`"));
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
