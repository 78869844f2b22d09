//! Differentiating whole graphs. The self-test checks the gradients of single ops.

mod case;
mod command_line;
mod imported;
mod kernels;
mod loops;
mod patterns;
mod recurrent;
mod subgraphs;

use opweave::prelude::*;
use opweave::transform::Autodiff;
use opweave::{ErrorKind, Opt, Options, Session};
use opweave_ops::{Add, AddInplace, Dropout, Floor, Mul, Sqrt, Sub, Tanh, Where};

const DOMAIN: &str = "test.gradients";

#[op(domain = DOMAIN, elementwise, grad = auto)]
fn square<T: Real>(x: T) -> T {
    x * x
}

#[op(domain = DOMAIN, elementwise)]
fn opaque<T: Real>(x: T) -> T {
    x + T::ONE
}

#[op(domain = DOMAIN, elementwise, grad = only_a)]
fn lopsided<T: Real>(a: T, b: T) -> T {
    a + b
}

fn only_a(_: &Lopsided, _: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("a", node.gradient("output")?)
}

/// Returns its input, and one result twice.
#[op(domain = DOMAIN, composite)]
fn echo(g: &mut Graph, x: Value<f32>, y: Value<f32>) -> Result<(Value<f32>, Value<f32>, Value<f32>)> {
    let product = Mul.apply(g, x, y)?;
    Ok((x, product, product))
}

/// The values, which must be the same with and without optimisation.
fn run<T>(g: &Graph, inputs: &[(&str, Tensor)], values: &[Value<T>]) -> Result<Vec<Vec<f64>>> {
    let mut g = g.clone();
    g.verify()?;
    values.iter().try_for_each(|&value| g.add_output(value))?;
    let with = |opt| {
        let session = Session::with_options(g.clone(), Options::default().threads(1).opt(opt))?;
        let outputs = session.run(inputs.iter().map(|(name, tensor)| (*name, tensor)))?.into_vec();
        outputs[outputs.len() - values.len()..].iter().map(Tensor::to_f64s).collect::<Result<Vec<_>>>()
    };
    assert_eq!(with(Opt::None)?, with(Opt::Full)?);
    with(Opt::Full)
}

#[test]
fn a_linear_model_has_its_gradients() -> Result<()> {
    // ANCHOR: gradients
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [2, 2])?;
    let w = g.variable("w", [1.0_f32, -1.0])?.typed::<f32>(&g)?;
    let b = g.variable("b", Tensor::scalar(0.5_f32))?.typed::<f32>(&g)?;
    let scaled = Mul.apply(&mut g, x, w)?;
    let y = Add.apply(&mut g, scaled, b)?;
    let loss = Mul.apply(&mut g, y, y)?;

    for gradient in g.gradients(loss, &[w, b])? {
        g.add_output(gradient)?;
    }
    let outputs = Session::new(g)?.run([("x", &Tensor::from([[1.0_f32, 2.0], [3.0, 4.0]]))])?;
    assert_eq!(outputs.get("Gradient___w")?, &Tensor::from([24.0_f32, -34.0]));
    // ANCHOR_END: gradients
    assert_eq!(outputs.get("Gradient___b")?, &Tensor::scalar(0.0_f32));
    Ok(())
}

#[test]
fn broadcasts_are_undone_and_uses_summed() -> Result<()> {
    let mut g = Graph::new();
    let (a, b) = (g.input::<f32>("a", [2, 1, 2])?, g.input::<f32>("b", [3, 1])?);
    let product = Mul.apply(&mut g, a, b)?;
    let loss = Sub.apply(&mut g, product, a)?;
    let gradients = g.gradients(loss, &[a, b, product])?;
    let inputs = [
        ("a", Tensor::new([2, 1, 2], [1.0_f32, 2.0, 3.0, 4.0])?),
        ("b", Tensor::from([[1.0_f32], [2.0], [4.0]])),
    ];
    assert_eq!(run(&g, &inputs, &gradients)?, [vec![4.0; 4], vec![10.0; 3], vec![1.0; 12]]);
    Ok(())
}

#[test]
fn provided_gradients_weigh_several_outputs() -> Result<()> {
    let mut g = Graph::new();
    let (x, weights) = (g.input::<f32>("x", [2])?, g.vector([10.0_f32, 100.0]).erase());
    let y = Square.apply(&mut g, x)?.erase();
    let gradients =
        Autodiff::new().gradients(&mut g, &[(y, Some(weights)), (x.erase(), None)], &[x.erase()])?;
    assert_eq!(run(&g, &[("x", [1.0_f32, 2.0].into())], &gradients)?, [[21.0, 401.0]]);
    Ok(())
}

#[test]
fn equal_gradients_get_names_of_their_own() -> Result<()> {
    let mut g = Graph::new();
    let (a, b) = (g.input::<f32>("a", [0; 0])?, g.input::<f32>("b", [0; 0])?);
    let sum = Add.apply(&mut g, a, b)?;
    g.gradients(sum, &[a, b])?.into_iter().try_for_each(|gradient| g.add_output(gradient))?;
    let names: Vec<_> = Session::new(g)?.outputs().iter().map(|output| output.name.clone()).collect();
    assert_eq!(names, ["Gradient___a", "Gradient___b"]);
    Ok(())
}

#[test]
fn a_composite_is_opened_and_its_values_survive() -> Result<()> {
    let mut g = Graph::new();
    let (x, y) = (g.input::<f32>("x", [1])?, g.vector([3.0_f32]));
    let (same, first, second) = Echo.apply(&mut g, x, y)?;
    let product = Mul.apply(&mut g, first, second)?;
    let loss = Add.apply(&mut g, product, same)?;
    // The second call finds the constant where the first one left it.
    let (dx, dy) = (g.gradients(loss, &[x])?[0], g.gradients(loss, &[y])?[0]);
    assert_eq!(run(&g, &[("x", [2.0_f32].into())], &[dx, dy, same, second])?, [[37.0], [24.0], [2.0], [6.0]]);
    Ok(())
}

#[test]
fn a_gradient_can_be_differentiated() -> Result<()> {
    let mut g = Graph::new();
    let (x, row) = (g.input::<f32>("x", [0; 0])?, g.vector([1.0_f32, 2.0]));
    let scaled = Mul.apply(&mut g, x, row)?;
    let squared = Mul.apply(&mut g, scaled, scaled)?;
    let first = g.gradients(squared, &[x])?[0];
    let second = g.gradients(first, &[x])?[0];
    assert_eq!(run(&g, &[("x", Tensor::scalar(3.0_f32))], &[first, second])?, [[30.0], [10.0]]);
    Ok(())
}

#[test]
fn a_declared_zero_is_zero_and_a_branch_not_taken_spreads_no_nan() -> Result<()> {
    let mut g = Graph::new();
    let (x, zero, keep) = (g.input::<f32>("x", [2])?, g.scalar(0.0_f32), g.vector([false, true]));
    let (floor, root) = (Floor.apply(&mut g, x)?, Sqrt.apply(&mut g, x)?);
    let chosen = Where.apply(&mut g, keep, root, zero)?;
    let gradients = [g.gradients(floor, &[x])?[0], g.gradients(chosen, &[x])?[0]];
    assert_eq!(run(&g, &[("x", [0.0_f32, 4.0].into())], &gradients)?, [[0.0, 0.0], [0.0, 0.25]]);
    Ok(())
}

#[test]
fn dropout_masks_its_gradient_as_it_did_its_input() -> Result<()> {
    let mut g = Graph::new();
    let (x, training) = (g.input::<f32>("x", [64])?, g.scalar(true));
    let (y, _) = Dropout { seed: None }.apply(&mut g, x, None, training)?;
    let inputs = [("x", Tensor::from([1.0_f32; 64]))];
    let before = run(&g, &inputs, &[y])?;
    let gradient = g.gradients(y, &[x])?[0];
    let results = run(&g, &inputs, &[y, gradient])?;
    assert_eq!(results[0], before[0], "differentiating changed the draw");
    assert!(results[0] == results[1] && results[0].contains(&0.0) && results[0].contains(&2.0));
    Ok(())
}

#[test]
fn the_backward_pass_of_elementwise_ops_is_one_step() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [64, 64])?;
    let squared = Square.apply(&mut g, x)?;
    let bent = Tanh.apply(&mut g, squared)?;
    let loss = Mul.apply(&mut g, bent, x)?;
    let gradient = g.gradients(loss, &[x])?[0];
    g.add_output(gradient)?;
    let steps = Session::new(g)?.plan_shapes([])?.steps();
    assert!(steps.len() == 1 && steps[0].op.contains("SquareDerivative"), "{steps:?}");
    Ok(())
}

#[test]
fn a_long_chain_needs_no_deep_stack() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [1])?;
    let sum = (0..10_000).try_fold(x, |sum, _| Add.apply(&mut g, sum, x))?;
    let gradient = g.gradients(sum, &[x])?;
    assert_eq!(run(&g, &[("x", [0.0_f32].into())], &gradient)?, [[10_001.0]]);
    Ok(())
}

#[test]
fn an_op_without_a_gradient_matters_only_on_the_path() -> Result<()> {
    let mut g = Graph::new();
    let (x, y) = (g.input::<f32>("x", [1])?, g.input::<f32>("y", [1])?);
    let hidden = Opaque.apply(&mut g, y)?;
    let loss = Lopsided.apply(&mut g, x, hidden)?;
    let gradient = g.gradients(loss, &[x])?;
    assert_eq!(run(&g, &[("x", [0.0_f32].into()), ("y", [0.0_f32].into())], &gradient)?, [[1.0]]);
    Ok(())
}

#[test]
fn what_cannot_be_differentiated_is_refused_and_changes_nothing() -> Result<()> {
    type Build = fn(&mut Graph, Value<f32>) -> Result<(Value<f32>, Value)>;
    let cases: [(Build, ErrorKind, &str); 7] = [
        (
            |g, x| Ok((Opaque.apply(g, x)?, x.erase())),
            ErrorKind::Unsupported,
            "(Opaque): Opaque has no gradient",
        ),
        (
            |g, x| Ok((Lopsided.apply(g, x, x)?, x.erase())),
            ErrorKind::Unsupported,
            "no gradient with respect to `b`",
        ),
        (
            |g, x| Ok((AddInplace.apply(g, x, x)?, x.erase())),
            ErrorKind::Graph,
            "(AddInplace): a graph that changes",
        ),
        (|g, x| Ok((x, g.input::<f32>("other", [1])?.erase())), ErrorKind::Graph, "`other` has no gradient"),
        (|g, x| Ok((x, g.input::<i32>("count", [1])?.erase())), ErrorKind::Type, "`count` holds i32"),
        (|_, x| Ok((x, Graph::new().scalar(0.0_f32).erase())), ErrorKind::Graph, "another graph"),
        (
            |g, x| {
                let open = g.add_input("open", DataType::F32)?;
                Ok((Mul.apply(g, x, open)?, x.erase()))
            },
            ErrorKind::Shape,
            "the shape of `open`",
        ),
    ];
    for (build, kind, words) in cases {
        let mut g = Graph::new();
        let x = g.input::<f32>("x", [1])?;
        let (loss, value) = build(&mut g, x)?;
        let before = format!("{g:?}");
        let error = g.gradients(loss, &[value]).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{words}: {error}");
        assert_eq!(format!("{g:?}"), before);
    }
    Ok(())
}
