//! The gradients of kernels: from a formula, and by hand with a saved output.

use opweave::format::onnx;
use opweave::prelude::*;
use opweave::transform::{Autodiff, Stitching};
use opweave::{ErrorKind, Session};
use opweave_ops::{Add, Div, Mul, ReduceMean, RmsNormalization, Sqrt, Sub, Unsqueeze};

use super::run;

const DOMAIN: &str = "test.gradients.kernels";

// ANCHOR: same_as
/// Divides each row by its root mean square, and scales it by `1 + w`.
#[op(domain = DOMAIN, same_as = GemmaNormFormula)]
fn gemma_norm(
    #[shape(..rows, d)] mut x: InOut<f32>,
    #[shape(d)] w: In<f32>,
    #[attr(default = 1e-6)] epsilon: f32,
    #[dim] d: usize,
) {
    for row in x.chunks_mut(d.max(1)) {
        let squares: f32 = row.iter().map(|x| x * x).sum();
        let inverse = (squares / d as f32 + epsilon).sqrt().recip();
        for (x, w) in row.iter_mut().zip(w.iter()) {
            *x *= inverse * (1.0 + w);
        }
    }
}

#[op(domain = DOMAIN, composite, private)]
fn gemma_norm_formula(
    g: &mut Graph,
    x: Value<f32>,
    w: Value<f32>,
    #[attr] epsilon: f32,
) -> Result<Value<f32>> {
    let [one, epsilon] = [g.scalar(1.0_f32), g.scalar(epsilon)];
    let last = g.vector([-1_i64]);
    let squares = Mul.apply(g, x, x)?;
    let mean = ReduceMean::default().apply(g, squares, last)?;
    let shifted = Add.apply(g, mean, epsilon)?;
    let root = Sqrt.apply(g, shifted)?;
    let normal = Div.apply(g, x, root)?;
    let scale = Add.apply(g, w, one)?;
    Mul.apply(g, normal, scale)
}
// ANCHOR_END: same_as

// ANCHOR: by_hand
/// Divides each row by its root mean square, and scales it by `w`.
#[op(domain = DOMAIN, grad = rms_gradient, same_as = RmsNormalization)]
fn rms(
    #[shape(..rows, d)] x: In<f32>,
    #[shape(d)] w: In<f32>,
    #[attr(default = 1e-5)] epsilon: f32,
    #[dim] d: usize,
    #[shape(..rows, d)] mut y: Out<f32>,
    /// One over each row's root mean square.
    #[saved]
    #[shape(..rows)]
    mut inverse: Option<Out<f32>>,
    #[dim] rows: usize,
) {
    for row in 0..rows {
        let x = &x[row * d..][..d];
        let squares: f32 = x.iter().map(|x| x * x).sum();
        let factor = (squares / d as f32 + epsilon).sqrt().recip();
        for column in 0..d {
            y[row * d + column] = x[column] * factor * w[column];
        }
        if let Some(inverse) = &mut inverse {
            inverse[row] = factor;
        }
    }
}

fn rms_gradient(_: &Rms, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let last = g.vector([-1_i64]);
    let inverse = Unsqueeze.apply(g, node.output("inverse")?, last)?;
    let normal = Mul.apply(g, node.input("x")?, inverse)?;
    let dy = node.gradient("y")?;

    // This has a row for each row of `x`. They are summed to the shape of `w`.
    node.set("w", Mul.apply(g, dy, normal)?)?;

    let scaled = Mul.apply(g, dy, node.input("w")?)?;
    let products = Mul.apply(g, scaled, normal)?;
    let slope = ReduceMean::default().apply(g, products, last)?;
    let along = Mul.apply(g, normal, slope)?;
    let across = Sub.apply(g, scaled, along)?;
    node.set("x", Mul.apply(g, across, inverse)?)
}
// ANCHOR_END: by_hand

/// `a * b`.
#[op(domain = DOMAIN, same_as = ProductFormula)]
fn product(#[shape(n)] a: In<f32>, #[shape(n)] b: In<f32>, #[attr] flaw: i64, #[shape(n)] mut y: Out<f32>) {
    let _ = flaw;
    for i in 0..y.len() {
        y[i] = a[i] * b[i];
    }
}

/// The self-test guesses no `flaw` this large.
#[op(domain = DOMAIN, composite)]
fn product_formula(g: &mut Graph, a: Value<f32>, b: Value<f32>, #[attr] flaw: i64) -> Result<Value<f32>> {
    match flaw {
        10 => Product { flaw }.apply(g, a, b),
        11 => ReduceMean::default().apply(g, a, None),
        12 => bail!("not for these inputs"),
        _ => Mul.apply(g, a, b),
    }
}

/// Its hook does not read what it saves.
#[op(domain = DOMAIN, grad = passes_on)]
fn hoards(
    #[shape(n)] _x: InOut<f32>,
    #[saved]
    #[shape(n)]
    spare: Option<Out<f32>>,
) {
    if let Some(mut spare) = spare {
        spare.fill(0.0);
    }
}

fn passes_on(_: &Hoards, _: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("x", node.gradient("x")?)
}

type Norm = fn(&mut Graph, Value<f32>, Value<f32>) -> Result<Value<f32>>;

fn inputs() -> Result<[(&'static str, Tensor); 2]> {
    Ok([
        ("x", Tensor::new([2, 3], [1.0_f32, -2.0, 0.5, 3.0, 0.25, -1.0])?),
        ("w", [0.5_f32, -1.5, 2.0].into()),
    ])
}

/// A graph whose outputs are a norm, and the gradients of the sum of its squares.
fn differentiated(norm: Norm) -> Result<Graph> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [2, 3])?;
    let w = g.input::<f32>("w", [3])?;
    let y = norm(&mut g, x, w)?;
    let loss = Mul.apply(&mut g, y, y)?;
    g.output("y", y)?;
    for gradient in g.gradients(loss, &[x, w])? {
        g.add_output(gradient)?;
    }
    g.verify()?;
    Ok(g)
}

#[track_caller]
fn assert_same_outputs(found: Graph, wanted: Graph) -> Result<()> {
    let inputs = inputs()?;
    let outputs = |g| Session::new(g)?.run(inputs.iter().map(|(name, tensor)| (*name, tensor)));
    let (found, wanted) = (outputs(found)?.into_vec(), outputs(wanted)?.into_vec());
    assert_eq!(found.len(), 3);
    for (found, wanted) in found.iter().zip(&wanted) {
        let mut pairs = found.data::<f32>()?.iter().zip(wanted.data::<f32>()?);
        assert!(pairs.all(|(a, b)| (a - b).abs() < 1e-4), "{found:?} is not {wanted:?}");
    }
    Ok(())
}

fn standard_rms() -> Result<Graph> {
    differentiated(|g, x, w| RmsNormalization::default().apply(g, x, w))
}

/// How many outputs the node of this op has.
fn output_count(g: &Graph, name: &str) -> usize {
    g.nodes().find(|node| node.op().definition().name == name).unwrap().outputs().len()
}

#[test]
fn a_formula_gives_a_kernel_its_gradient() -> Result<()> {
    let kernel = differentiated(|g, x, w| GemmaNorm { epsilon: 0.5 }.apply(g, x, w))?;
    let producer = kernel.value(kernel.find("y").unwrap())?.producer().unwrap();
    assert_eq!(producer.op().definition().name, "GemmaNorm");
    assert_same_outputs(kernel, differentiated(|g, x, w| GemmaNormFormula { epsilon: 0.5 }.apply(g, x, w))?)
}

#[test]
fn a_formula_sums_over_an_input_that_is_given_twice_and_has_a_second_derivative() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [2])?;
    let square = Product { flaw: 0 }.apply(&mut g, x, x)?;
    let cube = Product { flaw: 0 }.apply(&mut g, square, x)?;
    let first = g.gradients(cube, &[x])?[0];
    let second = g.gradients(first, &[x])?[0];
    assert_eq!(run(&g, &[("x", [2.0_f32, -3.0].into())], &[first, second])?, [[12.0, 27.0], [12.0, -18.0]]);
    Ok(())
}

#[test]
fn a_formula_that_does_not_fit_is_an_error() -> Result<()> {
    let cases = [
        (10, "the formula of Product uses Product itself"),
        (11, "but its formula, ProductFormula, gives"),
        (12, "its formula, ProductFormula"),
    ];
    for (flaw, words) in cases {
        let mut g = Graph::new();
        let x = g.input::<f32>("x", [2])?;
        let y = Product { flaw }.apply(&mut g, x, x)?;
        let error = g.gradients(y, &[x]).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    Ok(())
}

#[test]
fn a_hook_reads_a_saved_output() -> Result<()> {
    let g = differentiated(|g, x, w| Rms::default().apply(g, x, w))?;
    assert_eq!(output_count(&g, "Rms"), 2);
    assert_same_outputs(g, standard_rms()?)
}

#[test]
fn only_a_gradient_that_reads_a_saved_output_pays_for_it() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [3])?;
    let normal = Rms::default().apply(&mut g, x, x)?;
    let y = Hoards.apply(&mut g, normal)?;
    g.gradients(y, &[normal])?;
    g.verify()?;
    assert_eq!([output_count(&g, "Rms"), output_count(&g, "Hoards")], [1, 1]);

    let definition = Operator::from(Rms::default()).definition();
    assert_eq!([definition.outputs.len(), definition.saved.len()], [1, 1]);
    Ok(())
}

#[test]
fn a_saved_output_crosses_calls_and_files() -> Result<()> {
    let stored = onnx::to_bytes(&differentiated(|g, x, w| Rms::default().apply(g, x, w))?)?;
    assert_same_outputs(onnx::from_bytes(stored)?, standard_rms()?)?;

    let norms: [Norm; 2] = [
        |g, x, w| Rms::default().apply(g, x, w),
        |g, x, w| {
            let one = g.scalar(1.0_f32);
            let w = Sub.apply(g, w, one)?;
            GemmaNorm { epsilon: 1e-5 }.apply(g, x, w)
        },
    ];
    for stitching in [Stitching::RecomputeAllNonInputs, Stitching::RecomputeMinimal, Stitching::AddFwdOutputs]
    {
        for norm in norms {
            let mut callee = Graph::new();
            let [x, w] = [callee.input::<f32>("x", [2, 3])?, callee.input::<f32>("w", [3])?];
            let y = norm(&mut callee, x, w)?;
            callee.add_output(y)?;

            let mut g = Graph::new();
            let [x, w] = [g.input::<f32>("x", [2, 3])?.erase(), g.input::<f32>("w", [3])?.erase()];
            let y = g.call(&Subgraph::new(callee)?, &[x, w])?[0];
            let loss = Mul.apply(&mut g, y, y)?;
            g.add_output(y)?;
            for gradient in
                Autodiff::new().stitching(stitching).gradients(&mut g, &[(loss, None)], &[x, w])?
            {
                g.add_output(gradient)?;
            }
            assert_same_outputs(g, standard_rms()?)?;
        }
    }
    Ok(())
}

#[test]
fn a_second_derivative_through_a_saved_output_is_an_error() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [3])?;
    let y = Rms::default().apply(&mut g, x, x)?;
    let first = g.gradients(y, &[x])?[0];
    let error = g.gradients(first, &[x]).unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("`inverse`"), "{error}");
    Ok(())
}

#[test]
fn the_kernels_pass_their_self_test() -> Result<()> {
    opweave::check_ops(&[DOMAIN])
}
