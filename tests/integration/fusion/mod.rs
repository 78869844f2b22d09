//! Formulas run as one step, forwards and backwards, and give what their parts do.

mod backward;
mod random;
mod reductions;
mod rows;
mod scores;

use opweave::kernel::Rng;
use opweave::{Opt, Options, Plan, Session};
use opweave_ops::prelude::*;

use crate::plans::step_ops;

/// A graph, with tensors for its inputs.
#[derive(Clone, Default)]
struct Model {
    graph: Graph,
    feeds: Vec<(String, Tensor)>,
}

/// Normally distributed numbers.
fn noise(shape: &[usize], seed: u64) -> Tensor {
    let mut rng = Rng::new(seed, 0);
    let values: Vec<_> = (0..shape.iter().product()).map(|_| rng.normal() as f32).collect();
    Tensor::new(shape, values).unwrap()
}

/// Indices below `classes`.
fn labels(shape: &[usize], classes: usize) -> Tensor {
    let values: Vec<_> =
        (0..shape.iter().product()).map(|at: usize| ((at * 7919 + 3) % classes) as i64).collect();
    Tensor::new(shape, values).unwrap()
}

impl Model {
    fn feed<T: Element>(&mut self, tensor: Tensor) -> Value<T> {
        let name = format!("input_{}", self.feeds.len());
        let value = self.graph.input::<T>(&name, tensor.shape()).unwrap();
        self.feeds.push((name, tensor));
        value
    }

    fn random(&mut self, shape: &[usize]) -> Value<f32> {
        self.feed(noise(shape, self.feeds.len() as u64))
    }

    fn output<T>(&mut self, body: impl FnOnce() -> Expr<T>) -> Value<T> {
        let y = formula(&mut self.graph, body).unwrap();
        self.graph.add_output(y).unwrap();
        y
    }

    /// Adds outputs for the gradients, given a random one for `y`.
    fn differentiate(&mut self, y: Value<f32>, inputs: &[Value<f32>]) {
        let dy = self.random(&self.graph.shape(y).unwrap());
        let inputs: Vec<_> = inputs.iter().map(|input| input.erase()).collect();
        let provided = [(y.erase(), Some(dy.erase()))];
        for gradient in
            opweave::transform::Autodiff::new().gradients(&mut self.graph, &provided, &inputs).unwrap()
        {
            self.graph.add_output(gradient).unwrap();
        }
    }

    fn feeds(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.feeds.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    fn plan(&self) -> Plan {
        let session = Session::with_options(self.graph.clone(), Options::default().threads(1)).unwrap();
        session.plan(self.feeds()).unwrap()
    }

    fn steps(&self) -> Vec<String> {
        step_ops(&self.plan())
    }

    fn run(&self, opt: Opt, threads: usize) -> Result<Vec<Tensor>> {
        let session =
            Session::with_options(self.graph.clone(), Options::default().opt(opt).threads(threads))?;
        Ok(session.run(self.feeds())?.into_vec())
    }

    /// Fused must agree with unfused, and give the very same on any number of threads.
    #[track_caller]
    fn check(&self, tolerance: f64) {
        let fused = self.run(Opt::Full, 1).unwrap();
        assert_agree(&fused, &self.run(Opt::None, 1).unwrap(), tolerance, &self.plan().to_string());
        assert_agree(&self.run(Opt::Full, 3).unwrap(), &fused, 0.0, "on three threads");
    }

    #[track_caller]
    fn check_one_step(&self, tolerance: f64) {
        assert_eq!(self.steps().len(), 1, "{}", self.plan());
        self.check(tolerance);
    }
}

/// Each tensor must agree to within a share of its largest finite element, or of one.
#[track_caller]
fn assert_agree(got: &[Tensor], want: &[Tensor], tolerance: f64, why: &str) {
    assert_eq!(got.len(), want.len(), "{why}");
    for (output, (got, want)) in got.iter().zip(want).enumerate() {
        assert_eq!(got.info(), want.info(), "output {output}: {why}");
        let (got, want) = (got.to_f64s().unwrap(), want.to_f64s().unwrap());
        let scale = want.iter().filter(|x| x.is_finite()).fold(1.0, |most: f64, x| most.max(x.abs()));
        for (at, (got, want)) in got.iter().zip(&want).enumerate() {
            let agrees =
                got == want || (got - want).abs() <= tolerance * scale || (got.is_nan() && want.is_nan());
            assert!(agrees, "element {at} of output {output} is {got}, not {want}: {why}");
        }
    }
}
