//! Plans that are spoiled on purpose, to show that the checker can fail.

use super::check;
use crate::ir::{Graph, ValueId};
use crate::plan::{Buffer, BufferId, Home, Placement, Plan, PlanOptions, Scheduler, Work, plan};
use crate::prelude::*;

const DOMAIN: &str = "test.checker";

#[op(domain = DOMAIN, elementwise)]
fn sum(a: f32, b: f32) -> f32 {
    a + b
}

#[op(domain = DOMAIN, view)]
fn evens(x: &Layout) -> Result<Layout> {
    x.slice(0, 0, x.shape()[0] / 2, 2)
}

#[op(domain = DOMAIN)]
fn mirror(#[shape(n)] x: In<f32>, #[shape(n)] mut y: Out<f32>, #[shape(n)] mut spare: Scratch<f32>) {
    spare.copy_from_slice(&x);
    spare.reverse();
    y.copy_from_slice(&spare);
}

fn planned(graph: Graph, states: &[usize]) -> Result<Plan> {
    plan(
        graph,
        PlanOptions { states, io_streams: &[], inplace: true, threads: 1, scheduler: Scheduler::Plain },
    )
}

/// Steps: 0 makes `a`, 1 makes `b`, 2 makes `c` over `b`, 3 makes `d`, 4 copies a view of `a` out.
fn pure() -> Result<Plan> {
    let mut graph = Graph::new();
    let g = &mut graph;
    let x = g.input::<f32>("x", [32])?;
    let a = Mirror.apply(g, x)?;
    let b = Mirror.apply(g, a)?;
    let c = Sum.apply(g, b, a)?;
    let d = Mirror.apply(g, c)?;
    let part = Evens.apply(g, a)?;
    [("a", a), ("b", b), ("c", c)].into_iter().try_for_each(|(name, value)| g.set_name(value, name))?;
    g.output("d", d)?;
    g.output("part", part)?;
    planned(graph, &[])
}

/// Steps: 0 makes `seen`, 1 adds over the state, 2 makes `other`, 3 copies that into the second state.
fn updating() -> Result<Plan> {
    let mut graph = Graph::new();
    let g = &mut graph;
    let (state, second) = (g.input::<f32>("state", [32])?, g.input::<f32>("second", [32])?);
    let seen = Mirror.apply(g, state)?;
    let sum = Sum.apply(g, state, seen)?;
    let writer = g.producer(sum).expect("it is computed");
    g[writer].label.writes_in_place = true;
    let other = Mirror.apply(g, second)?;
    g.output("seen", seen)?;
    g.output("sum", sum)?;
    g.output("other", other)?;
    planned(graph, &[0, 1])
}

fn value(plan: &Plan, name: &str) -> ValueId {
    plan.graph.values.iter().find(|(_, value)| value.name.as_deref() == Some(name)).expect(name).0
}

fn buffer<'a>(plan: &'a mut Plan, name: &str) -> &'a mut Buffer {
    let id = placement(plan, name).buffer;
    &mut plan.buffers[id]
}

fn placement(plan: &Plan, name: &str) -> Placement {
    plan.table.get(value(plan, name)).expect(name).clone()
}

/// The inputs, outputs and scratch tensors of a step; or the source and destination of a copy.
fn operand(plan: &mut Plan, step: usize, index: usize) -> &mut Placement {
    let mut all: Vec<_> = match &mut plan.steps[step].work {
        Work::Copy { from, to } => vec![from, to],
        Work::Exchange { .. } => Vec::new(),
        Work::Run { inputs, outputs, scratch } => {
            inputs.iter_mut().chain(outputs).flatten().chain(scratch).collect()
        }
    };
    all.swap_remove(index)
}

fn share_home(plan: &mut Plan, moved: BufferId, with: &str) {
    plan.buffers[moved].home = buffer(plan, with).home.clone();
}

type Spoil = (&'static str, fn(&mut Plan));

fn assert_found(make: fn() -> Result<Plan>, spoils: &[Spoil]) -> Result<()> {
    check(&make()?, 1)?;
    for (row, (wanted, spoil)) in spoils.iter().enumerate() {
        let mut plan = make()?;
        spoil(&mut plan);
        let found = check(&plan, 1).map_or_else(|error| error.to_string(), |()| "nothing".to_owned());
        assert!(found.contains(wanted), "row {row}: wanted {wanted:?}, but found {found}");
    }
    Ok(())
}

#[test]
fn a_spoiled_layout_is_found() -> Result<()> {
    assert_found(
        pure,
        &[
            ("`a` is overwritten", |plan| share_home(plan, placement(plan, "b").buffer, "a")),
            ("`a` is overwritten", |plan| {
                let scratch = operand(plan, 1, 2).buffer;
                share_home(plan, scratch, "a");
            }),
            ("`part` is overwritten", |plan| {
                let scratch = operand(plan, 3, 2).buffer;
                share_home(plan, scratch, "a");
            }),
            ("misaligned", |plan| buffer(plan, "a").home = Home::Arena(4)),
            ("outside the arena", |plan| plan.arena_bytes -= 1),
            ("outside its 64 bytes", |plan| buffer(plan, "b").bytes = 64),
        ],
    )
}

#[test]
fn a_spoiled_step_is_found() -> Result<()> {
    assert_found(
        pure,
        &[
            ("it runs before", |plan| plan.steps.swap(1, 2)),
            ("runs twice", |plan| plan.steps.insert(2, plan.steps[0].clone())),
            ("runs twice", |plan| plan.steps.insert(1, plan.steps[0].clone())),
            ("never runs", |plan| _ = plan.steps.remove(3)),
            ("`part` was never put", |plan| _ = plan.steps.remove(4)),
            ("`c` was never put", |plan| *operand(plan, 3, 0) = placement(plan, "a")),
            ("`part` was never put", |plan| operand(plan, 4, 0).layout = Layout::contiguous(&[16]).into()),
            ("writes over input 0", |plan| *operand(plan, 1, 1) = placement(plan, "a")),
            ("is an input or a constant", |plan| *operand(plan, 1, 1) = placement(plan, "x")),
            ("cannot be returned", |plan| plan.results[0] = placement(plan, "b").buffer),
            ("cannot be returned", |plan| plan.results.swap(0, 1)),
            ("`part` is overwritten", |plan| {
                *operand(plan, 2, 2) = placement(plan, "a");
                *operand(plan, 3, 0) = placement(plan, "a");
            }),
        ],
    )
}

#[test]
fn a_spoiled_update_is_found() -> Result<()> {
    assert_found(
        updating,
        &[
            ("`second`: `other` was never put", |plan| _ = plan.steps.remove(3)),
            ("`state`: `sum` is overwritten", |plan| *operand(plan, 3, 1) = placement(plan, "state")),
            ("is an input or a constant", |plan| buffer(plan, "state").home = Home::Input(0)),
            ("it runs before", |plan| plan.steps.swap(0, 1)),
        ],
    )
}
