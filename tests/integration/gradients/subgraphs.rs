//! Gradients through calls and branches, and backward graphs.

use opweave::ir::Declared;
use opweave::transform::Connection::{Forward, Gradient};
use opweave::transform::{BackwardGraph, Stitching};

use super::*;

const STITCHINGS: [Stitching; 4] = [
    Stitching::RecomputeMinimal,
    Stitching::RecomputeAllNonInputs,
    Stitching::AddFwdOutputs,
    Stitching::SafeAddFwdOutputs,
];

/// `x² w`, by way of `x²`, and the square of that.
struct Layer {
    graph: Graph,
    x: Value,
    w: Value,
    squared: Value,
    y: Value,
    z: Value,
}

fn layer(declared: impl Into<Declared> + Clone) -> Result<Layer> {
    let mut graph = Graph::named("layer");
    let (x, w) = (graph.add_input("x", declared.clone())?, graph.add_input("w", declared)?);
    let squared = Square.apply(&mut graph, x)?;
    let y = Mul.apply(&mut graph, squared, w)?;
    let z = Square.apply(&mut graph, y)?;
    [y, z].into_iter().try_for_each(|output| graph.add_output(output))?;
    Ok(Layer { graph, x, w, squared, y, z })
}

fn one_float() -> TensorInfo {
    TensorInfo::new(DataType::F32, [1])
}

/// A graph with the inputs `x` and `w`, for which [`feeds`] gives 2 and 3.
fn caller() -> Result<(Graph, Value, Value)> {
    let mut g = Graph::new();
    let (x, w) = (g.add_input("x", one_float())?, g.add_input("w", one_float())?);
    Ok((g, x, w))
}

fn feeds() -> Vec<(&'static str, Tensor)> {
    vec![("x", [2.0_f32].into()), ("w", [3.0_f32].into())]
}

#[test]
fn every_stitching_gives_the_same_gradients_through_nested_calls() -> Result<()> {
    for stitching in STITCHINGS {
        let inner = Subgraph::new(layer(DataType::F32)?.graph)?;
        let (mut g, x, w) = caller()?;
        let mut outer = Graph::named("twice");
        let (input, captured) = (outer.add_input("input", DataType::F32)?, outer.capture(&g, w)?);
        let once = outer.call(&inner, &[input, captured])?[0];
        let twice = outer.call(&inner, &[once, captured])?[0];
        [twice, twice, input].into_iter().try_for_each(|output| outer.add_output(output))?;
        let provided: Vec<_> =
            g.call(&Subgraph::new(outer)?, &[x])?.into_iter().map(|output| (output, None)).collect();
        // The sum is 2 x⁴ w³ + x.
        let gradients = Autodiff::new().stitching(stitching).gradients(&mut g, &provided, &[x, w])?;
        assert_eq!(run(&g, &feeds(), &gradients)?, [[1729.0], [864.0]], "{stitching:?}");
    }
    Ok(())
}

#[test]
fn each_stitching_connects_what_it_says() -> Result<()> {
    let Layer { graph, x, w, squared, y, z } = layer(one_float())?;
    let forward = Subgraph::new(graph)?;
    let cases = [
        (Stitching::RecomputeAllNonInputs, vec![x, w], 2),
        (Stitching::RecomputeMinimal, vec![x, w, y], 2),
        (Stitching::AddFwdOutputs, vec![x, w, squared, y], 3),
        (Stitching::SafeAddFwdOutputs, vec![x, w, squared, y], 3),
    ];
    for (stitching, taken, output_count) in cases {
        let derived =
            Autodiff::new().stitching(stitching).backward_graph(&forward, Some(&[z]), Some(&[w, x]))?;
        assert_eq!(derived.inputs(), [vec![Gradient(z)], taken.into_iter().map(Forward).collect()].concat());
        assert_eq!(derived.outputs(), [Gradient(w), Gradient(x)]);
        assert_eq!(derived.forward().output_count(), output_count);

        let (mut g, x, w) = caller()?;
        // ANCHOR: call_backward
        let results = g.call(derived.forward(), &[x, w])?;
        let ones = g.vector([1.0_f32]).erase();
        let gradients = derived.call(&mut g, &[x, w], &results, &[ones])?;
        // ANCHOR_END: call_backward
        assert_eq!(run(&g, &feeds(), &gradients)?, [[96.0], [288.0]]);
    }
    Ok(())
}

#[test]
fn by_default_the_gradients_are_those_that_can_be_had() -> Result<()> {
    let (mut g, x, w) = caller()?;
    let (unused, _) = (g.add_input("unused", one_float())?, g.input::<i64>("count", [1])?);
    let hidden = Opaque.apply(&mut g, w)?;
    let y = Mul.apply(&mut g, x, hidden)?;
    g.add_output(y)?;
    let forward = Subgraph::new(g)?;
    assert_eq!(Autodiff::new().backward_graph(&forward, None, None)?.outputs(), [Gradient(x)]);
    for (required, words) in
        [(&[][..], "at least one input"), (&[w], "Opaque"), (&[unused], "`unused`"), (&[y], "not an input")]
    {
        let error = Autodiff::new().backward_graph(&forward, None, Some(required)).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
    Ok(())
}

/// One branch gives `x² w`, and the other `x`.
fn branching(g: &mut Graph, x: Value, w: Value) -> Result<Value> {
    let (mut first, mut second) = (Graph::new(), Graph::new());
    let arguments = [first.capture(g, x)?, first.capture(g, w)?];
    let y = first.call(&Subgraph::new(layer(DataType::F32)?.graph)?, &arguments)?[0];
    first.add_output(y)?;
    let same = second.capture(g, x)?;
    second.add_output(same)?;
    let condition = g.input::<bool>("condition", [0; 0])?;
    Ok(g.if_else(condition, &Subgraph::new(first)?, &Subgraph::new(second)?)?[0])
}

#[test]
fn the_gradient_of_a_branch_follows_the_condition() -> Result<()> {
    for stitching in STITCHINGS {
        let (mut g, x, w) = caller()?;
        let y = branching(&mut g, x, w)?;
        let gradients = Autodiff::new().stitching(stitching).gradients(&mut g, &[(y, None)], &[x, w]);
        if stitching == Stitching::AddFwdOutputs {
            assert!(gradients.unwrap_err().to_string().contains("SafeAddFwdOutputs"));
            continue;
        }
        for (condition, wanted) in [(true, [[12.0], [4.0]]), (false, [[1.0], [0.0]])] {
            let inputs = [feeds(), vec![("condition", Tensor::scalar(condition))]].concat();
            assert_eq!(run(&g, &inputs, gradients.as_ref().unwrap())?, wanted, "{stitching:?}");
        }
    }
    Ok(())
}

#[test]
fn a_draw_in_a_callee_or_a_branch_is_the_same_backwards() -> Result<()> {
    for is_branch in [false, true] {
        let mut g = Graph::new();
        let (x, condition) = (g.input::<f32>("x", [64])?, g.input::<bool>("condition", [0; 0])?);
        let mut body = Graph::new();
        let (inner, training) = (body.capture(&g, x)?, body.scalar(true));
        let (dropped, _) = Dropout { seed: None }.apply(&mut body, inner, None, training)?;
        body.add_output(dropped)?;
        let body = Subgraph::new(body)?;
        let y = if is_branch { g.if_else(condition, &body, &body)? } else { g.call(&body, &[])? }[0];
        let gradient = g.gradients(y, &[x.erase()])?[0];
        let results =
            run(&g, &[("x", [1.0_f32; 64].into()), ("condition", Tensor::scalar(true))], &[y, gradient])?;
        assert!(results[0] == results[1] && results[0].contains(&0.0), "{is_branch}: {results:?}");
    }
    Ok(())
}

#[test]
fn a_supplied_backward_graph_replaces_the_derived_one() -> Result<()> {
    // ANCHOR: supplied
    // Rounds down, but passes its gradient straight through.
    let mut forward = Graph::named("quantise");
    let input = forward.input::<f32>("input", [1])?;
    let output = Floor.apply(&mut forward, input)?;
    forward.add_output(output)?;
    forward.set_can_be_recursively_autodiffed(false);
    let forward = Subgraph::new(forward)?;

    let mut backward = Graph::new();
    let gradient = backward.input::<f32>("gradient", [1])?;
    backward.add_output(gradient)?;
    let (takes, gives) = ([Gradient(output.erase())], [Gradient(input.erase())]);
    let autodiff =
        Autodiff::new().supply(BackwardGraph::new(&forward, &Subgraph::new(backward)?, &takes, &gives)?);
    // ANCHOR_END: supplied

    let (mut g, x, w) = caller()?;
    let rounded = g.call(&forward, &[x])?[0];
    let y = Mul.apply(&mut g, rounded, w)?;
    let error = g.gradients(y, &[x]).unwrap_err().to_string();
    assert!(error.contains("\"quantise\"") && error.contains("Autodiff::supply"), "{error}");
    // The flag is about calls: the graph itself, and a path that does not enter it, are fine.
    Autodiff::new().backward_graph(&forward, None, None)?;
    g.gradients(y, &[w])?;
    for _ in 0..2 {
        let gradients = autodiff.gradients(&mut g, &[(y, None)], &[x])?;
        assert_eq!(run(&g, &feeds(), &gradients)?, [[3.0]]);
    }
    Ok(())
}

#[test]
fn a_supplied_backward_graph_is_stitched_and_checked() -> Result<()> {
    let Layer { graph, x: inner_x, w: inner_w, squared, y, .. } = layer(one_float())?;
    let (forward, (mut backward, first, second)) = (Subgraph::new(graph)?, caller()?);
    let product = Mul.apply(&mut backward, first, second)?;
    backward.add_output(product)?;
    let backward = Subgraph::new(backward)?;
    let takes = [Forward(squared), Gradient(y)];
    assert!(BackwardGraph::new(&forward, &backward, &takes[..1], &[Gradient(inner_w)]).is_err());
    assert!(BackwardGraph::new(&forward, &backward, &takes, &[Forward(inner_x)]).is_err());
    for stitching in STITCHINGS {
        let supplied = BackwardGraph::new(&forward, &backward, &takes, &[Gradient(inner_w)])?;
        let (autodiff, (mut g, x, w)) = (Autodiff::new().stitching(stitching).supply(supplied), caller()?);
        let provided = [(g.call(&forward, &[x, w])?[0], None)];
        let gradients = autodiff.gradients(&mut g, &provided, &[w])?;
        assert_eq!(run(&g, &feeds(), &gradients)?, [[4.0]]);
        let error = autodiff.gradients(&mut g, &provided, &[x]).unwrap_err();
        assert!(error.to_string().contains("does not give the gradient of `x`"), "{error}");
    }
    Ok(())
}

#[test]
fn a_callee_that_mutates_is_refused() -> Result<()> {
    let (mut g, x, w) = caller()?;
    let (mut body, a, b) = caller()?;
    let sum = AddInplace.apply(&mut body, a, b)?;
    body.add_output(sum)?;
    let called = g.call(&Subgraph::new(body)?, &[x, w])?[0];
    assert!(g.gradients(called, &[x]).unwrap_err().to_string().contains("AddInplace"));
    Ok(())
}
