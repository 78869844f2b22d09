//! Calls, loops and branches.

use opweave::Session;
use opweave::prelude::*;
use opweave_ops::{Add, AddInplace, Concat, Less, Mul, Neg, ReshapeInplace, SliceInplace};

use crate::plans::{Flip, node, planned, refusal, results, step_ops};

/// Adds 1 to its input, in place, and returns twice the result.
fn bump() -> Result<Subgraph> {
    let mut body = Graph::named("bump");
    let (x, one) = (body.input::<f32>("x", [2])?, body.scalar(1.0_f32));
    let bumped = AddInplace.apply(&mut body, x, one)?;
    let doubled = Add.apply(&mut body, bumped, bumped)?;
    body.add_output(doubled)?;
    Subgraph::new(body)
}

fn outputs(mut g: Graph, values: &[Value], x: impl Into<Tensor>) -> Result<Vec<Vec<f32>>> {
    values.iter().try_for_each(|&value| g.add_output(value))?;
    results(&Session::new(g)?, x)
}

/// A loop's body with its first two inputs, of which the condition is returned.
fn loop_body() -> Result<(Graph, Value<bool>)> {
    let mut body = Graph::new();
    body.input::<i64>("iteration", [])?;
    let condition = body.input::<bool>("condition", [])?;
    Ok((body, condition))
}

// ANCHOR: call
#[test]
fn a_subgraph_serves_many_calls() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [2])?;

    let mut body = Graph::named("scale");
    let input = body.input::<f32>("input", [2])?;
    let factor = body.capture(&g, x)?;
    let product = Mul.apply(&mut body, input, factor)?;
    body.add_output(product)?;
    let scale = Subgraph::new(body)?;

    let square = g.call(&scale, &[x.erase()])?;
    let cube = g.call(&scale, &square)?;
    g.output("cube", cube[0])?;

    let outputs = Session::new(g)?.run([("x", &Tensor::from([2.0_f32, 3.0]))])?;
    assert_eq!(outputs["cube"], Tensor::from([8.0_f32, 27.0]));
    Ok(())
}
// ANCHOR_END: call

// ANCHOR: modified
#[test]
fn only_a_modified_argument_sees_the_callees_writes() -> Result<()> {
    let mut g = Graph::new();
    let kept = g.variable("kept", [0.0_f32, 10.0])?;
    let changed = g.variable("changed", [0.0_f32, 10.0])?;
    let bump = bump()?; // adds 1 to its input, with `AddInplace`
    g.call(&bump, &[kept])?;
    g.call_modifying(&bump, &[changed], &[changed])?;

    let session = Session::new(g)?;
    session.run([])?;
    assert_eq!(session.read_variable("kept")?, Tensor::from([0.0_f32, 10.0]));
    assert_eq!(session.read_variable("changed")?, Tensor::from([1.0_f32, 11.0]));
    Ok(())
}
// ANCHOR_END: modified

#[test]
fn a_call_is_inlined_and_copies_only_what_it_must() -> Result<()> {
    for (modifies, steps) in [(false, &["Flip", "Duplicate", "Add+Add"][..]), (true, &["Flip", "Add+Add"])] {
        let mut g = Graph::new();
        let x = g.input::<f32>("x", [2])?;
        let argument = [Flip.apply(&mut g, x)?.erase()];
        let y = g.call_modifying(&bump()?, &argument, if modifies { &argument } else { &[] })?;
        g.add_output(y[0])?;
        assert_eq!(step_ops(&planned(&g)?), steps);
    }
    Ok(())
}

#[test]
fn a_callee_sees_a_strided_argument_as_contiguous() -> Result<()> {
    let mut body = Graph::new();
    let (input, flat, one) =
        (body.input::<f32>("input", [2, 2])?, body.vector([4_i64]), body.scalar(1.0_f32));
    let flat = ReshapeInplace::default().apply(&mut body, input.erase(), flat)?;
    AddInplace.apply(&mut body, flat, one.erase())?;

    let mut g = Graph::new();
    let x = g.input::<f32>("x", [2, 3])?.erase();
    let [start, end, axis] = [0_i64, 2, 1].map(|bound| g.vector([bound]));
    let left = SliceInplace.apply(&mut g, x, start, end, Some(axis), None)?;
    g.call_modifying(&Subgraph::new(body)?, &[left], &[left])?;
    assert_eq!(outputs(g, &[x], [[0.0_f32; 3]; 2])?, [[1.0, 1.0, 0.0, 1.0, 1.0, 0.0]]);
    Ok(())
}

#[test]
fn wrong_calls_are_refused() -> Result<()> {
    let mut g = Graph::new();
    let (x, long) = (g.input::<f32>("x", [2])?.erase(), g.input::<f32>("long", [3])?.erase());
    assert!(refusal(g.call(&bump()?, &[x, x])).contains("has 1 inputs, but was given 2"));
    assert!(refusal(g.call(&bump()?, &[long])).contains("expected f32[2], but was given f32[3]"));
    assert!(refusal(g.call_modifying(&bump()?, &[x], &[long])).contains("neither an argument nor captured"));
    assert!(refusal(g.repeat(&bump()?, 2, &[])).contains("1 outputs, but only 0 inputs"));

    let mut unordered = g.clone();
    unordered.call_modifying(&bump()?, &[x], &[x])?;
    Neg.apply(&mut unordered, x)?;
    assert!(refusal(Session::new(unordered)).contains("nothing says which runs first"));

    let mut two = Graph::new();
    ["a", "b"].into_iter().try_for_each(|name| two.input::<f32>(name, [2]).map(drop))?;
    let shape = g.vector([2_i64]);
    let alias = ReshapeInplace::default().apply(&mut g, x, shape)?;
    g.call_modifying(&Subgraph::new(two)?, &[x, alias], &[x, alias])?;
    assert!(refusal(Session::new(g)).contains("which share memory"));
    Ok(())
}

#[test]
fn carried_values_are_replaced_all_at_once() -> Result<()> {
    // ANCHOR: repeat
    let mut step = Graph::named("fibonacci");
    let (a, b) = (step.input::<f32>("a", [])?, step.input::<f32>("b", [])?);
    let sum = Add.apply(&mut step, a, b)?;
    step.add_output(b)?;
    step.add_output(sum)?;
    let step = Subgraph::new(step)?;

    for (count, wanted) in [(0, [[1.0], [1.0]]), (1, [[1.0], [2.0]]), (5, [[8.0], [13.0]])] {
        let mut g = Graph::new();
        let x = g.input::<f32>("x", [])?.erase();
        let pair = g.repeat(&step, count, &[x, x])?;
        assert_eq!(outputs(g, &pair, Tensor::scalar(1.0_f32))?, wanted);
    }
    // ANCHOR_END: repeat
    Ok(())
}

// ANCHOR: while_loop
#[test]
fn a_loop_runs_while_its_condition_holds() -> Result<()> {
    let mut body = Graph::named("double");
    body.input::<i64>("iteration", [])?;
    body.input::<bool>("condition", [])?;
    let value = body.input::<f32>("value", [])?;
    let doubled = Add.apply(&mut body, value, value)?;
    let bound = body.scalar(10.0_f32);
    let goes_on = Less.apply(&mut body, doubled, bound)?;
    body.add_output(goes_on)?; // the condition,
    body.add_output(doubled)?; // the carried value,
    body.add_output(value)?; // and a scan output

    let mut g = Graph::new();
    let x = g.input::<f32>("x", [])?;
    let results = g.while_loop(&Subgraph::new(body)?, None, None, &[x.erase()], &[])?;
    assert_eq!(outputs(g, &results, Tensor::scalar(3.0_f32))?, [vec![12.0], vec![3.0, 6.0]]);
    Ok(())
}
// ANCHOR_END: while_loop

#[test]
fn the_limit_and_the_condition_are_tested_first_and_shapes_may_grow() -> Result<()> {
    let (mut body, condition) = loop_body()?;
    let list = body.add_input("list", DataType::F32)?;
    let (longer, row) = (Concat { axis: 0 }.apply(&mut body, &[list, list])?, body.scalar(7.0_f32));
    [condition.erase(), longer, row.erase()].into_iter().try_for_each(|output| body.add_output(output))?;

    let mut g = Graph::new();
    let (limit, condition) = (g.input::<i64>("limit", [])?, g.input::<bool>("condition", [])?);
    let start = g.vector([1.0_f32]).erase();
    let results = g.while_loop(&Subgraph::new(body)?, Some(limit), Some(condition), &[start], &[])?;
    results.into_iter().try_for_each(|result| g.add_output(result))?;
    let session = Session::new(g)?;
    for (limit, condition, trips) in
        [(3_i64, true, 3), (3, false, 0), (0, true, 0), (-1, true, 0), (1, true, 1)]
    {
        let outputs =
            session.run([("limit", &Tensor::scalar(limit)), ("condition", &Tensor::scalar(condition))])?;
        assert_eq!([outputs[0].shape(), outputs[1].shape()], [[1 << trips], [trips]]);
    }
    Ok(())
}

#[test]
fn a_write_to_a_captured_value_reaches_the_next_iteration() -> Result<()> {
    for (modifies, left) in [(false, 1.0), (true, 8.0)] {
        let mut g = Graph::new();
        let (x, limit) = (g.input::<f32>("x", [])?.erase(), g.scalar(3_i64));
        let (mut body, condition) = loop_body()?;
        let captured = body.capture(&g, x)?;
        let doubled = AddInplace.apply(&mut body, captured, captured)?;
        [condition.erase(), doubled].into_iter().try_for_each(|output| body.add_output(output))?;
        let rows =
            g.while_loop(&Subgraph::new(body)?, Some(limit), None, &[], &[x][..usize::from(modifies)])?[0];
        let after = Neg.apply(&mut g, x)?;
        g.run_before(node(&g, rows), node(&g, after))?;
        assert_eq!(outputs(g, &[rows, after], Tensor::scalar(1.0_f32))?, [vec![2.0, 4.0, 8.0], vec![-left]]);
    }
    Ok(())
}

#[test]
fn only_the_chosen_branch_runs() -> Result<()> {
    // ANCHOR: if_else
    let mut g = Graph::new();
    let (x, zero) = (g.input::<f32>("x", [1])?, g.scalar(0.0_f32));
    let is_negative = Less.apply(&mut g, x, zero)?;

    let (mut negate, mut double) = (Graph::new(), Graph::new());
    let inner = negate.capture(&g, x)?;
    let negated = Neg.apply(&mut negate, inner)?;
    negate.add_output(negated)?;
    let inner = double.capture(&g, x.erase())?;
    let twice = Concat { axis: 0 }.apply(&mut double, &[inner, inner])?;
    double.add_output(twice)?;

    let y = g.if_else(is_negative, &Subgraph::new(negate)?, &Subgraph::new(double)?)?;
    g.output("y", y[0])?;
    let session = Session::new(g)?;
    assert_eq!(results(&session, [-2.0_f32])?, [[2.0]]);
    assert_eq!(results(&session, [3.0_f32])?, [[3.0, 3.0]]);
    // ANCHOR_END: if_else
    assert!(session.plan_shapes([])?.cut_at().is_some_and(|node| node.contains("(If)")));
    assert_eq!(step_ops(&session.run_timed([("x", &Tensor::from([-2.0_f32]))])?), ["Less", "Neg"]);
    Ok(())
}

#[test]
fn branches_must_agree_in_type() -> Result<()> {
    let returning = |tensor: Tensor| {
        let mut branch = Graph::new();
        let constant = branch.constant(tensor);
        branch.add_output(constant).and_then(|()| Subgraph::new(branch))
    };
    let mut g = Graph::new();
    let condition = g.input::<bool>("condition", [])?;
    let message = refusal(g.if_else(condition, &returning([1.0_f32].into())?, &returning([1].into())?));
    assert!(message.contains("output 0 is float32 in one branch and int32 in the other"), "{message}");
    Ok(())
}
