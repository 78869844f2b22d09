//! Graphs with random inputs, and the comparison of their gradients with finite differences.

use opweave::ir::{Declared, Operator};

use super::*;

/// Applies an op for its first output.
pub(super) fn op(g: &mut Graph, op: impl Into<Operator>, inputs: &[Value]) -> Value {
    ops(g, op, inputs, 1)[0]
}

pub(super) fn ops(g: &mut Graph, op: impl Into<Operator>, inputs: &[Value], count: usize) -> Vec<Value> {
    let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
    g.apply(op, &inputs, count).unwrap().into_vec()
}

/// A graph with inputs of any type and shape.
pub(super) fn open_body<const N: usize>() -> (Graph, [Value; N]) {
    let mut body = Graph::new();
    let inputs =
        std::array::from_fn(|index| body.add_input(&format!("in{index}"), Declared::default()).unwrap());
    (body, inputs)
}

pub(super) fn finish(mut body: Graph, outputs: &[Value]) -> Subgraph {
    for &output in outputs {
        body.add_output(output).unwrap();
    }
    Subgraph::new(body).unwrap()
}

pub(super) fn tensor(dtype: DataType, shape: &[usize], numbers: &[f64]) -> Tensor {
    let wide = Tensor::new(shape, numbers).unwrap();
    if dtype == DataType::F64 { wide } else { opweave::eval(opweave_ops::Cast::to(dtype), [wide]).unwrap() }
}

pub(super) fn assert_close(found: &[f64], wanted: &[f64], tolerance: f64, what: &str) {
    assert_eq!(found.len(), wanted.len(), "{what}");
    for (index, (found, wanted)) in found.iter().zip(wanted).enumerate() {
        let is_close = (found - wanted).abs() <= tolerance * (1.0 + wanted.abs());
        assert!(is_close, "{what}: element {index} is {found}, not {wanted}");
    }
}

pub(super) struct Case {
    pub g: Graph,
    pub feeds: Vec<(String, Tensor)>,
    dtype: DataType,
    rng: fastrand::Rng,
}

impl Case {
    pub(super) fn new(dtype: DataType) -> Self {
        Self { g: Graph::new(), feeds: Vec::new(), dtype, rng: fastrand::Rng::with_seed(5) }
    }

    /// The numbers are the same in `f32` as in `f64`.
    pub(super) fn random(&mut self, shape: &[usize]) -> Tensor {
        let count = shape.iter().product();
        let numbers: Vec<_> = (0..count).map(|_| f64::from(self.rng.f32() * 2.0 - 1.0)).collect();
        tensor(self.dtype, shape, &numbers)
    }

    pub(super) fn input(&mut self, shape: &[usize]) -> Value {
        let name = format!("x{}", self.feeds.len());
        let tensor = self.random(shape);
        let input = self.g.add_input(&name, tensor.info().clone()).unwrap();
        self.feeds.push((name, tensor));
        input
    }

    pub(super) fn number(&mut self, number: f64) -> Value {
        self.g.constant(tensor(self.dtype, &[], &[number]))
    }

    pub(super) fn feeds(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.feeds.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// A session whose outputs are the graph's, and then these values.
    pub(super) fn session(&self, values: &[Value], options: Options) -> Result<Session> {
        let mut g = self.g.clone();
        g.verify()?;
        for &value in values {
            g.add_output(value)?;
        }
        Session::with_options(g, options.threads(1))
    }

    pub(super) fn run(&self, session: &Session) -> Result<Vec<Vec<f64>>> {
        session.run(self.feeds())?.into_vec().iter().map(Tensor::to_f64s).collect()
    }

    /// Gives each output random weights as its gradient.
    pub(super) fn weigh(&mut self, outputs: &[Value]) -> Result<Vec<(Value, Option<Value>)>> {
        self.g.infer_shapes()?;
        let mut provided = Vec::new();
        for &output in outputs {
            let weights = self.random(&self.g.shape(output)?);
            provided.push((output, Some(self.g.constant(weights))));
        }
        Ok(provided)
    }

    /// Checks the gradient of each input against finite differences, and returns them all.
    pub(super) fn check(
        &mut self,
        autodiff: &Autodiff,
        outputs: &[Value],
        what: &str,
    ) -> Result<Vec<Vec<f64>>> {
        let (step, tolerance) = if self.dtype == DataType::F64 { (1e-6, 1e-7) } else { (1e-2, 2e-3) };
        let provided = self.weigh(outputs)?;
        let weights: Vec<_> = provided.iter().filter_map(|pair| pair.1).collect();
        let forward = self.session(&[outputs, &weights].concat(), Options::default())?;
        let inputs = self.g.inputs();
        let gradients = autodiff.gradients(&mut self.g, &provided, &inputs)?;

        let loss = |case: &Self| {
            let results = case.run(&forward)?;
            let (outputs, weights) = results.split_at(outputs.len());
            Ok::<f64, opweave::Error>(outputs.concat().iter().zip(weights.concat()).map(|(y, w)| y * w).sum())
        };
        let mut wanted = Vec::new();
        for input in 0..inputs.len() {
            let original = self.feeds[input].1.clone();
            let mut slopes = Vec::new();
            for element in 0..original.len() {
                let mut at = |offset: f64| {
                    let mut numbers = original.to_f64s()?;
                    numbers[element] += offset;
                    self.feeds[input].1 = tensor(self.dtype, original.shape(), &numbers);
                    loss(self)
                };
                slopes.push((at(step)? - at(-step)?) / (2.0 * step));
            }
            self.feeds[input].1 = original;
            wanted.push(slopes);
        }
        for opt in [Opt::None, Opt::Full] {
            let found = self.run(&self.session(&gradients, Options::default().opt(opt))?)?;
            for (input, (found, wanted)) in found.iter().zip(&wanted).enumerate() {
                assert_close(found, wanted, tolerance, &format!("{what}, input {input}, {opt:?}"));
            }
        }
        Ok(wanted)
    }
}
