//! Which views alias, which ops overwrite their inputs, and what a hand-placed write does.

use opweave::ir::{NodeSettings, Recompute, Role};
use opweave::prelude::*;
use opweave::system::{Assign, AssignInplace};
use opweave::{Options, Plan, Session};
use opweave_ops::{
    Add, AddInplace, Expand, ExpandInplace, Mul, Reshape, ReshapeInplace, Slice, SliceInplace, Split,
    Transpose, TransposeInplace,
};

use crate::plans::{Flip, Raise, named, node, planned, planned_with, refusal, results, step_ops};

type Float = Value<f32>;

/// A graph with an input `x`, and `a`, which the planner may overwrite.
fn start() -> Result<(Graph, Float, Float)> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [4])?;
    let a = Flip.apply(&mut g, x)?;
    g.set_name(a, "a")?;
    Ok((g, x, a))
}

fn raised(g: &mut Graph, name: &str, x: Float, other: Float) -> Result<Float> {
    let y = Raise::default().apply(g, x, other)?;
    named(g, name, y)
}

fn raised_with(
    g: &mut Graph,
    change: fn(&mut NodeSettings),
    name: &str,
    x: Float,
    other: Float,
) -> Result<Float> {
    g.with_settings(change, |g| raised(g, name, x, other))
}

fn slice(g: &mut Graph, x: Float, [start, end, step]: [i64; 3]) -> Result<Float> {
    let [start, end, step] = [start, end, step].map(|bound| g.vector([bound]));
    Slice.apply(g, x.erase(), start, end, None, Some(step))?.typed(g)
}

fn shared_slice(g: &mut Graph, x: Float, [start, end, step]: [i64; 3]) -> Result<Float> {
    let [start, end, step] = [start, end, step].map(|bound| g.vector([bound]));
    SliceInplace.apply(g, x.erase(), start, end, None, Some(step))?.typed(g)
}

/// Outputs each value through another op, so that being an output decides nothing about it.
fn finish(g: &mut Graph, values: &[Float]) -> Result<()> {
    values.iter().try_for_each(|&value| Flip.apply(g, value).and_then(|output| g.add_output(output)))
}

fn inplace_steps(plan: &Plan) -> Vec<String> {
    let mut names: Vec<_> =
        plan.steps().into_iter().filter(|step| step.inplace).map(|step| step.name).collect();
    names.sort();
    names
}

#[test]
fn each_rule_refuses_with_its_reason() -> Result<()> {
    type Build = fn(&mut Graph, Float, Float) -> Result<Float>;
    let cases: &[(&str, Build)] = &[
        ("the node's settings exclude it", |g, x, a| {
            raised_with(g, |settings| settings.inplace_priority = Some(0.0), "y", a, x)
        }),
        ("the node's settings exclude it", |g, x, a| {
            raised_with(g, |settings| settings.excluded_patterns.push("Inplace".into()), "y", a, x)
        }),
        ("it aliases another input of the node", |g, _, a| raised(g, "y", a, a)),
        ("it aliases another input of the node", |g, _, a| {
            let reversed = slice(g, a, [-1, -5, -1])?;
            Mul.apply(g, a, reversed)
        }),
        ("it aliases another input of the node", |g, _, a| {
            let (low, middle) = (slice(g, a, [0, 2, 1])?, slice(g, a, [1, 3, 1])?);
            raised(g, "y", low, middle)
        }),
        ("(Raise) reads it later", |g, x, a| {
            let y = raised(g, "y", a, x)?;
            raised(g, "z", x, y)
                .and_then(|z| raised_with(g, |settings| settings.inplace_priority = Some(0.0), "w", z, a))
        }),
        ("(Flip) reads it later", |g, x, a| {
            let (y, reader) = (raised(g, "y", a, x)?, Flip.apply(g, a)?);
            g.run_before(node(g, y), node(g, reader))?;
            finish(g, &[reader]).map(|()| y)
        }),
        // The reader has no phase, but waits for a node of a later one.
        ("(Raise) reads it later", |g, x, a| {
            let y = raised_with(g, |settings| settings.execution_phase = Some(0), "y", a, x)?;
            let late = raised_with(g, |settings| settings.execution_phase = Some(1), "late", x, x)?;
            let reader = raised_with(g, |settings| settings.inplace_priority = Some(0.0), "reader", late, a)?;
            finish(g, &[reader]).map(|()| y)
        }),
        ("would have to run first, and produces a graph output", |g, x, a| {
            finish(g, &[a])?;
            raised(g, "y", a, x)
        }),
        ("an input, whose memory is the caller's", |g, x, a| raised(g, "y", x, a)),
        ("a constant", |g, _, a| {
            let constant = g.vector([1.0_f32; 4]);
            raised(g, "y", constant, a)
        }),
        ("a variable", |g, _, a| {
            let variable = g.variable("v", [1.0_f32; 8])?.typed(g)?;
            let part = slice(g, variable, [0, 4, 1])?;
            raised(g, "y", part, a)
        }),
        ("it is, or aliases, a graph output", |g, x, a| {
            g.add_output(a)?;
            let part = slice(g, a, [0, 2, 1])?;
            raised(g, "y", part, x)
        }),
        ("an optimizer tensor", |g, x, a| {
            g.value_settings_mut(a)?.roles.push(Role::Optimizer);
            raised(g, "y", a, x)
        }),
        ("a tensor that a pipeline restores", |g, x, a| {
            g.value_settings_mut(a)?.roles.push(Role::RestoreInplace);
            raised(g, "y", a, x)
        }),
        ("a tensor that is recomputed", |g, x, _| {
            let again =
                g.with_settings(|settings| settings.recompute = Recompute::Recompute, |g| Flip.apply(g, x))?;
            raised(g, "y", again, x)
        }),
        ("a checkpoint", |g, x, a| {
            let again =
                g.with_settings(|settings| settings.recompute = Recompute::Recompute, |g| Flip.apply(g, a))?;
            finish(g, &[again])?;
            raised(g, "y", a, x)
        }),
        ("it holds some elements twice", |g, x, a| {
            let shape = g.vector([3_i64, 4]);
            let wide = Expand.apply(g, a.erase(), shape)?.typed(g)?;
            raised(g, "y", wide, x)
        }),
        ("it is not contiguous", |g, x, a| slice(g, a, [0, 4, 2]).and_then(|evens| raised(g, "y", evens, x))),
    ];
    for (row, (reason, build)) in cases.iter().enumerate() {
        let (mut g, x, a) = start()?;
        let y = build(&mut g, x, a)?;
        finish(&mut g, &[y])?;
        let plan = planned(&g)?;
        assert!(plan.explain().iter().any(|line| line.contains(reason)), "row {row}: {:#?}", plan.explain());
        assert!(inplace_steps(&plan).is_empty(), "row {row}:\n{plan}");
    }
    Ok(())
}

#[test]
fn other_readers_are_moved_ahead_of_the_write() -> Result<()> {
    let (mut g, x, a) = start()?;
    let (y, reader) = (raised(&mut g, "y", a, x)?, Flip.apply(&mut g, a)?);
    finish(&mut g, &[y, reader])?;
    let plan = planned(&g)?;
    assert_eq!(inplace_steps(&plan), ["y"]);
    assert!(plan.graph_text().contains("(%a, %x) after @"), "{}", plan.graph_text());
    assert!(inplace_steps(&planned_with(&g, Options::default().inplace(false))?).is_empty());
    let outputs = results(&Session::new(g)?, [1.0_f32, 2.0, 3.0, 4.0])?;
    assert_eq!(outputs, [[11.0, 12.0, 13.0, 14.0], [4.0, 3.0, 2.0, 1.0]]);
    Ok(())
}

#[test]
fn the_highest_priority_wins_and_then_the_latest_node() -> Result<()> {
    for (priority, winner) in [(None, "second"), (Some(9.0), "second"), (Some(11.0), "first")] {
        let (mut g, x, a) = start()?;
        let first =
            g.with_settings(|settings| settings.inplace_priority = priority, |g| raised(g, "first", a, x))?;
        let second = Raise { scale: 2.0 }.apply(&mut g, a, x)?;
        g.set_name(second, "second")?;
        finish(&mut g, &[first, second])?;
        let plan = planned(&g)?;
        assert_eq!(inplace_steps(&plan), [winner]);
        assert!(plan.explain().concat().contains("already writes over it"));
    }
    Ok(())
}

#[test]
fn an_elementwise_op_takes_whichever_input_is_free_and_large_enough() -> Result<()> {
    let (mut g, x, a) = start()?;
    let (one, right) = (slice(&mut g, a, [0, 1, 1])?, Flip.apply(&mut g, a)?);
    let small = Flip.apply(&mut g, one)?;
    let (free, broadcast) = (Add.apply(&mut g, x, right)?, Add.apply(&mut g, small, x)?);
    let outputs = [named(&mut g, "free", free)?, named(&mut g, "broadcast", broadcast)?];
    finish(&mut g, &outputs)?;
    assert_eq!(inplace_steps(&planned(&g)?), ["free"]);
    Ok(())
}

#[test]
fn disjoint_slices_do_not_alias() -> Result<()> {
    for (other, inplace) in [([2, 4, 1], 1), ([2, 4, 2], 1), ([1, 3, 1], 0)] {
        let (mut g, x, a) = start()?;
        let (low, other) = (slice(&mut g, a, [0, 2, 1])?, slice(&mut g, a, other)?);
        let y = raised(&mut g, "y", low, x)?;
        let z = raised(&mut g, "z", x, y)?;
        let reader =
            raised_with(&mut g, |settings| settings.inplace_priority = Some(0.0), "reader", z, other)?;
        finish(&mut g, &[reader])?;
        assert_eq!(inplace_steps(&planned(&g)?).len(), inplace);
    }
    Ok(())
}

// ANCHOR: views
#[test]
fn views_cost_no_copy() -> Result<()> {
    let g = &mut Graph::new();
    let x = g.input::<f32>("x", [24])?;
    let shape = g.vector([4_i64, 6]);
    let matrix = Reshape::default().apply(g, x.erase(), shape)?;
    let turned = Transpose::default().apply(g, matrix)?;
    let halves = g.apply(Split::default(), &[Some(turned)], 2)?;
    let sum = Add.apply(g, halves[0], halves[1])?;
    g.output("sum", sum)?;

    let plan = Session::new(g.clone())?.plan_shapes([])?;
    assert_eq!(step_ops(&plan), ["Add"]);
    assert_eq!(plan.memory().activation_bytes, 0);
    Ok(())
}
// ANCHOR_END: views

#[test]
fn the_transpose_of_one_element_settles() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [1, 1])?;
    let turned = Transpose::default().apply(&mut g, x.erase())?.typed(&g)?;
    let sum = Add.apply(&mut g, turned, x)?;
    finish(&mut g, &[sum])?;
    assert_eq!(results(&Session::new(g)?, [[2.0_f32]])?, [[4.0]]);
    Ok(())
}

#[test]
fn a_view_is_copied_once_for_readers_that_need_it_contiguous() -> Result<()> {
    let (mut g, x, _) = start()?;
    let evens = slice(&mut g, x, [0, 4, 2])?;
    let other = Flip.apply(&mut g, x)?;
    let lines = crate::plans::sized(&mut g, "both", 1, &[evens, other])?;
    g.add_output(lines)?;
    finish(&mut g, &[evens])?;
    let plan = planned(&g)?;
    assert_eq!(step_ops(&plan).iter().filter(|op| ["Slice", "Copy"].contains(&op.as_str())).count(), 1);
    assert!(plan.explain().concat().contains("cannot take the layout"));
    Ok(())
}

// ANCHOR: mutation
#[test]
fn a_write_through_a_certain_view_changes_the_variable() -> Result<()> {
    let g = &mut Graph::new();
    let x = g.input::<f32>("x", [2, 1])?;
    let totals = g.variable("totals", [[0.0_f32; 2]; 2])?;
    let [start, end, axis] = [1_i64, 2, 1].map(|bound| g.vector([bound]));
    let column = SliceInplace.apply(g, totals, start, end, Some(axis), None)?;
    AddInplace.apply(g, column, x.erase())?;

    let session = Session::new(g.clone())?;
    for _ in 0..3 {
        session.run([("x", &Tensor::from([[1.0_f32], [2.0]]))])?;
    }
    assert_eq!(session.read_variable("totals")?, Tensor::from([[0.0_f32, 3.0], [0.0, 6.0]]));
    Ok(())
}
// ANCHOR_END: mutation

#[test]
fn an_unordered_write_and_read_is_refused_by_name() -> Result<()> {
    let (mut g, x, a) = start()?;
    let (read, written) = (Flip.apply(&mut g, a)?, AddInplace.apply(&mut g, a, x)?);
    [read, written, a].into_iter().try_for_each(|output| g.add_output(output))?;
    let message = refusal(Session::new(g.clone()));
    for part in ["(Flip) and node at", "(AddInplace) use the same memory", "inplace.rs:", "Graph::run_before"]
    {
        assert!(message.contains(part), "{message}");
    }
    let orders = [((read, written), [1.0, 2.0, 3.0, 4.0]), ((written, read), [5.0; 4])];
    for ((before, after), seen) in orders {
        let mut g = g.clone();
        g.run_before(node(&g, before), node(&g, after))?;
        assert_eq!(results(&Session::new(g)?, [1.0_f32, 2.0, 3.0, 4.0])?, [seen, [5.0; 4], [5.0; 4]]);
    }
    Ok(())
}

#[test]
fn writes_to_interleaved_slices_need_no_order() -> Result<()> {
    let (mut g, _, a) = start()?;
    for (start, added) in [(0, 10.0_f32), (1, 20.0)] {
        let (part, added) = (shared_slice(&mut g, a, [start, 4, 2])?, g.scalar(added));
        AddInplace.apply(&mut g, part, added)?;
    }
    g.add_output(a)?;
    assert_eq!(results(&Session::new(g)?, [1.0_f32, 2.0, 3.0, 4.0])?, [[14.0, 23.0, 12.0, 21.0]]);
    Ok(())
}

#[test]
fn the_plain_variant_and_the_callers_tensor_are_left_alone() -> Result<()> {
    let (mut g, x, a) = start()?;
    let plain = Assign.apply(&mut g, a.erase(), x.erase())?;
    let certain = AssignInplace.apply(&mut g, x.erase(), a.erase())?;
    g.run_before(node(&g, plain), node(&g, certain))?;
    [plain, a.erase(), x.erase()].into_iter().try_for_each(|output| g.add_output(output))?;
    let given = Tensor::from([1.0_f32, 2.0, 3.0, 4.0]);
    let outputs = results(&Session::new(g)?, given.clone())?;
    assert_eq!(outputs, [[1.0, 2.0, 3.0, 4.0], [4.0, 3.0, 2.0, 1.0], [4.0, 3.0, 2.0, 1.0]]);
    assert_eq!(given.data::<f32>()?, [1.0, 2.0, 3.0, 4.0]);
    Ok(())
}

#[test]
fn a_write_that_cannot_be_made_is_refused() -> Result<()> {
    type Build = fn(&mut Graph, Value) -> Result<Value>;
    let cases: [(&str, Build); 3] = [
        ("which is a constant", |g, _| Ok(g.vector([0.0_f32; 4]).erase())),
        ("holds some elements twice", |g, a| {
            let shape = g.vector([2_i64, 4]);
            ExpandInplace.apply(g, a, shape)
        }),
        ("without a copy", |g, a| {
            let (square, flat) = (g.vector([2_i64, 2]), g.vector([4_i64]));
            let matrix = ReshapeInplace::default().apply(g, a, square)?;
            let turned = TransposeInplace::default().apply(g, matrix)?;
            ReshapeInplace::default().apply(g, turned, flat)
        }),
    ];
    for (reason, build) in cases {
        let (mut g, x, a) = start()?;
        let target = build(&mut g, a.erase())?;
        AddInplace.apply(&mut g, target, x.erase())?;
        let message = refusal(Session::new(g));
        assert!(message.contains(reason), "{message}");
    }
    Ok(())
}
