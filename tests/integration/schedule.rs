//! The order of nodes: constraints, levels, priorities, ties and memory.

use opweave::ir::{ExecutionContext, NodeSettings};
use opweave::prelude::*;
use opweave::system::{RemoteLoad, RemoteStore};
use opweave::{Options, Scheduler};
use opweave_ops::{Neg, Relu};

use crate::plans::{
    Flip, LINE, Lines, named, node, planned, planned_with, refusal, sized, step_names, step_ops,
};

const SCHEDULERS: [Scheduler; 4] =
    [Scheduler::Plain, Scheduler::Optimal, Scheduler::Random(1), Scheduler::Random(2)];

#[op(domain = "test.schedule", composite)]
fn flip_twice(g: &mut Graph, x: Value<f32>) -> Result<Value<f32>> {
    let once = Flip.apply(g, x)?;
    Flip.apply(g, once)
}

#[op(domain = "test.schedule", composite)]
fn nothing(g: &mut Graph, x: Value<f32>) -> Result<Value<f32>> {
    g.info(x).map(|_| x)
}

/// Outputs `a`, `b`, `c` and so on, that do not depend on each other.
fn independent(settings: &[fn(&mut NodeSettings)]) -> Result<(Graph, Vec<Value<f32>>)> {
    let mut g = Graph::new();
    let (x, mut values) = (g.input::<f32>("x", [4])?, Vec::new());
    for (name, change) in ('a'..).zip(settings) {
        values.push(g.with_settings(change, |g| sized(g, &name.to_string(), values.len() + 1, &[x]))?);
    }
    values.iter().try_for_each(|&value| g.add_output(value))?;
    Ok((g, values))
}

fn order(graph: &Graph, scheduler: Scheduler) -> Result<String> {
    Ok(step_names(&planned_with(graph, Options::default().scheduler(scheduler))?))
}

fn floor(graph: &Graph, scheduler: Scheduler) -> Result<usize> {
    Ok(planned_with(graph, Options::default().scheduler(scheduler))?.memory().activation_floor_bytes / LINE)
}

#[test]
fn contexts_phases_and_stages_ascend_whatever_the_priorities() -> Result<()> {
    let contexts = independent(&[
        |settings| (settings.context, settings.schedule_priority) = (ExecutionContext::WeightsToHost, 9.0),
        |settings| {
            (settings.context, settings.execution_phase) = (ExecutionContext::AccumulateOuter, Some(0))
        },
        |settings| settings.execution_phase = Some(3),
        |settings| settings.context = ExecutionContext::WeightsFromHost,
    ])?;
    let levels = independent(&[
        |settings| settings.pipeline_stage = Some(7),
        |settings| (settings.execution_phase, settings.pipeline_stage) = (Some(2), Some(0)),
        |settings| (settings.execution_phase, settings.schedule_priority) = (Some(1), 9.0),
        |settings| settings.execution_phase = Some(0),
    ])?;
    for scheduler in SCHEDULERS {
        assert_eq!([order(&contexts.0, scheduler)?, order(&levels.0, scheduler)?], ["d c b a"; 2]);
    }
    Ok(())
}

// ANCHOR: priority
#[test]
fn a_higher_priority_runs_earlier() -> Result<()> {
    let g = &mut Graph::new();
    let x = g.input::<f32>("x", [4])?;
    let usual = Neg.apply(g, x)?;
    let urgent = g.with_settings(|node| node.schedule_priority = 1.0, |g| Relu.apply(g, x))?;

    assert_eq!(g.schedule(Scheduler::Optimal)?, [node(g, urgent), node(g, usual)]);
    assert_eq!(g.schedule(Scheduler::Plain)?, [node(g, usual), node(g, urgent)]);
    g.run_before(node(g, usual), node(g, urgent))?;
    assert_eq!(g.schedule(Scheduler::Optimal)?, [node(g, usual), node(g, urgent)]);
    Ok(())
}
// ANCHOR_END: priority

#[test]
fn a_low_priority_waits_and_what_a_high_one_needs_goes_first() -> Result<()> {
    let (mut g, values) = independent(&[|settings| settings.schedule_priority = -1.0, |_| {}, |_| {}])?;
    let last =
        g.with_settings(|settings| settings.schedule_priority = 1.0, |g| sized(g, "d", 1, &values[2..]))?;
    g.add_output(last)?;
    assert_eq!(order(&g, Scheduler::Optimal)?, "c d b a");
    Ok(())
}

#[test]
fn tied_nodes_are_neighbours_however_far_apart_they_were_made() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [4])?;
    let loads = (0..100)
        .map(|index| sized(&mut g, &format!("load{index}"), index + 1, &[x]))
        .collect::<Result<Vec<_>>>()?;
    let mut y = x;
    for (index, &load) in loads.iter().enumerate() {
        y = sized(&mut g, &format!("use{index}"), 1, &[y])?;
        g.run_just_before(node(&g, load), node(&g, y))?;
        g.add_output(load)?;
    }
    g.add_output(y)?;
    let wanted: Vec<_> = (0..100).map(|index| format!("load{index} use{index}")).collect();
    assert_eq!(order(&g, Scheduler::Optimal)?, wanted.join(" "));
    Ok(())
}

#[test]
fn branches_are_finished_one_at_a_time() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [4])?;
    let mut wide = Vec::new();
    for index in 0..50 {
        wide.push(sized(&mut g, &format!("wide{index}"), 100 + index, &[x])?);
    }
    let narrow = wide
        .iter()
        .map(|&wide| Lines { count: 1, spare: 0 }.apply(&mut g, &[wide]))
        .collect::<Result<Vec<_>>>()?;
    let y = sized(&mut g, "y", 1, &narrow)?;
    g.add_output(y)?;
    assert!(floor(&g, Scheduler::Plain)? > 6000);
    assert_eq!(
        floor(&g, Scheduler::Optimal)?,
        150,
        "the widest branch goes first, while nothing else is live"
    );
    assert_eq!(order(&g, Scheduler::Optimal)?, order(&g, Scheduler::Optimal)?);
    Ok(())
}

#[test]
fn scratch_counts_towards_the_peak() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [4])?;
    let held = sized(&mut g, "held", 10, &[x])?;
    let hungry = Lines { count: 11, spare: 100 }.apply(&mut g, &[x])?;
    let y = sized(&mut g, "y", 1, &[held, hungry])?;
    g.add_output(y)?;
    assert_eq!([floor(&g, Scheduler::Plain)?, floor(&g, Scheduler::Optimal)?], [121, 111]);
    Ok(())
}

#[test]
fn below_the_peak_tensors_are_still_made_late() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [4])?;
    let peak = sized(&mut g, "peak", 100, &[x])?;
    let small = sized(&mut g, "small", 1, &[peak])?;
    let early = sized(&mut g, "early", 9, &[small])?;
    let first = sized(&mut g, "first", 2, &[small])?;
    let second = sized(&mut g, "second", 2, &[first])?;
    let y = sized(&mut g, "y", 1, &[early, second])?;
    g.add_output(y)?;
    assert_eq!(order(&g, Scheduler::Optimal)?, "peak small first second early y");
    Ok(())
}

#[test]
fn constraints_survive_fusion_composites_and_calls() -> Result<()> {
    type Build = fn(&mut Graph, Value<f32>) -> Result<(Value<f32>, Value<f32>)>;
    let cases: [(&[&str], Build); 4] = [
        (&["Neg+Relu"], |g, x| Neg.apply(g, x).and_then(|inner| Ok((inner, Relu.apply(g, inner)?)))),
        (&["Flip", "Flip"], |g, x| FlipTwice.apply(g, x).map(|y| (y, y))),
        (&["Duplicate", "Flip"], |g, x| {
            Nothing.apply(g, x).and_then(|same| Ok((same, Flip.apply(g, same)?)))
        }),
        (&["Flip"], |g, x| {
            let mut body = Graph::new();
            let flipped = body.capture(g, x).and_then(|x| Flip.apply(&mut body, x))?;
            body.add_output(flipped)?;
            g.call(&Subgraph::new(body)?, &[])?[0].typed(g).map(|y| (y, y))
        }),
    ];
    for (ops, build) in cases {
        let mut g = Graph::new();
        let x = g.input::<f32>("x", [4])?;
        let last = sized(&mut g, "last", 1, &[x])?;
        let (constrained, y) = build(&mut g, x)?;
        let first = sized(&mut g, "first", 2, &[x])?;
        g.run_before(node(&g, first), node(&g, constrained))?;
        g.run_before(node(&g, y), node(&g, last))?;
        [first, y, last].into_iter().try_for_each(|output| g.add_output(output))?;
        for scheduler in SCHEDULERS {
            let plan = planned_with(&g, Options::default().scheduler(scheduler))?;
            assert_eq!(step_ops(&plan), [&["Lines"], ops, &["Lines"]].concat());
            assert!(step_names(&plan).starts_with("first"));
        }
    }
    Ok(())
}

#[test]
fn two_ordered_calls_need_no_constraint_for_each_pair_of_nodes() -> Result<()> {
    let mut body = Graph::new();
    let input = body.input::<f32>("input", [4])?;
    for count in 1..=30 {
        let inner = Lines { count, spare: 0 }.apply(&mut body, &[input])?;
        Flip.apply(&mut body, inner).and_then(|output| body.add_output(output))?;
    }
    let (body, mut g) = (Subgraph::new(body)?, Graph::new());
    let (x, y) = (g.input::<f32>("x", [4])?, g.input::<f32>("y", [4])?);
    let (late, early) = (g.call(&body, &[x.erase()])?, g.call(&body, &[y.erase()])?);
    g.run_before(node(&g, early[0]), node(&g, late[0]))?;
    for (name, outputs) in [("l", late), ("e", early)] {
        outputs
            .into_iter()
            .zip(0..)
            .try_for_each(|(output, index)| g.output(&format!("{name}{index}"), output))?;
    }
    for scheduler in SCHEDULERS {
        let plan = planned_with(&g, Options::default().scheduler(scheduler))?;
        assert!(plan.steps()[..60].iter().all(|step| !step.name.starts_with('l')), "{plan}");
        assert!(plan.graph_text().matches("after @").count() < 60);
    }
    Ok(())
}

#[test]
fn a_called_graph_runs_in_its_callers_context() -> Result<()> {
    let (mut g, values) =
        independent(&[|settings| settings.context = ExecutionContext::AccumulateOuter, |_| {}])?;
    let mut body = Graph::new();
    let flipped = body.capture(&g, values[0]).and_then(|a| Flip.apply(&mut body, a))?;
    body.add_output(flipped)?;
    let body = Subgraph::new(body)?;
    let called = g.with_settings(
        |settings| settings.context = ExecutionContext::AccumulateOuter,
        |g| g.call(&body, &[]),
    )?;
    g.output("called", called[0])?;
    assert_eq!(step_names(&planned(&g)?), "b a called");
    Ok(())
}

#[test]
fn remote_accesses_keep_their_order_unless_their_rows_differ() -> Result<()> {
    for (row, is_reordered) in [(0, false), (1, true)] {
        let mut g = Graph::new();
        let (x, zero, row) = (g.input::<f32>("x", [4])?, g.scalar(0), g.scalar(row));
        let store = g.add_node(RemoteStore { bufferid: 0 }, &[Some(x.erase()), Some(zero.erase())], &[])?;
        let load = |g: &mut Graph| RemoteLoad { bufferid: 0 }.apply(g, x, Some(row.erase()));
        g.with_settings(|settings| settings.schedule_priority = 1.0, load)?;
        assert_eq!(g.schedule(Scheduler::Optimal)?[1] == store, is_reordered);
    }
    Ok(())
}

#[test]
fn a_cycle_lists_its_nodes() -> Result<()> {
    let mut g = Graph::new();
    assert!(g.schedule(Scheduler::Optimal)?.is_empty());
    let x = g.input::<f32>("x", [4])?;
    let (first, _) = (Neg.apply(&mut g, x)?, sized(&mut g, "apart", 1, &[x])?);
    let second = Flip.apply(&mut g, first)?;
    let third = Relu.apply(&mut g, second).and_then(|third| named(&mut g, "third", third))?;
    assert!(refusal(g.run_before(node(&g, first), node(&g, first))).contains("before itself"));
    g.run_before(node(&g, third), node(&g, first))?;
    assert!(refusal(g.run_before(node(&g, first), node(&g, third))).contains("already required"));
    for message in [refusal(g.schedule(Scheduler::Plain)), refusal(planned(&g))] {
        let ops: Vec<_> =
            message.lines().filter_map(|line| line.strip_suffix(')')?.rsplit('(').next()).collect();
        assert_eq!(ops, ["Flip", "Relu", "Neg"], "{message}");
    }

    let (mut g, values) = independent(&[|settings| settings.execution_phase = Some(1)])?;
    g.with_settings(|settings| settings.execution_phase = Some(0), |g| Flip.apply(g, values[0]))?;
    let message = refusal(g.schedule(Scheduler::Optimal));
    assert!(["(Lines)", "(Flip)", "ascending order"].iter().all(|part| message.contains(part)), "{message}");
    Ok(())
}

#[test]
fn deep_and_wide_graphs_are_planned_on_a_small_stack() {
    let plan = || {
        let mut g = Graph::new();
        let x = g.input::<f32>("x", [16])?;
        let mut values = vec![x];
        for index in 0..4000 {
            values.push(Flip.apply(&mut g, values[if index < 2000 { index } else { index - 2000 }])?);
        }
        let y = sized(&mut g, "y", 1, &values[2000..])?;
        g.add_output(y)?;
        planned(&g).map(|plan| plan.steps().len())
    };
    let thread = std::thread::Builder::new().stack_size(256 << 10).spawn(plan).unwrap();
    assert!(thread.join().unwrap().unwrap() > 2000);
}
