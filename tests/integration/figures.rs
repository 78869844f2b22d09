//! The figures of a plan with cuts, loops and branches are true.

use std::process::Command;

use opweave::format::write_npy;
use opweave::prelude::*;
use opweave::{Options, Plan, Session, Step};
use opweave_tests::onnx::{GraphParts, Model, NodeParts, graph, node};
use serde_json::Value as Json;

const WIDTH: usize = 32;
const WEIGHT_BYTES: usize = 4 * WIDTH * WIDTH;
const PRODUCT_FLOPS: u64 = 2 * (WIDTH * WIDTH) as u64;

fn filled(rows: usize, value: f32) -> Tensor {
    Tensor::new([rows, WIDTH], vec![value; rows * WIDTH]).expect("the data fits the shape")
}

/// A product with `v`, and then a loop of products with `w`.
fn looping(trips: i64) -> Model {
    let body = graph("i c h", [node("Identity", "c", "d"), node("MatMul", "h w", "p").named("inner")], "d p");
    let nodes =
        [node("MatMul", "x v", "a"), node("Loop", "trips _ a", "y").named("again").with_graph("body", body)];
    let main = graph("x", nodes, "y").constant("trips", Tensor::scalar(trips));
    Model::new(17, main.constant("v", filled(WIDTH, 1.0)).constant("w", filled(WIDTH, 0.25)))
}

/// Has a cut in the main graph, one in a loop's body and one in a branch.
fn cut_everywhere() -> Model {
    let body = graph("i c h", [node("NonZero", "h", "n").named("in_loop"), node("Neg", "h", "m")], "c m n");
    let then = graph("", [node("Unique", "x", "u").named("in_branch")], "u");
    let otherwise = graph("", [node("Neg", "x", "e")], "e");
    let nodes = [
        node("NonMaxSuppression", "boxes x most", "kept").named("suppress"),
        node("Loop", "trips _ x", "last found").named("again").with_graph("body", body),
        node("ReduceMax", "last", "top").with("keepdims", 0_i64),
        node("Cast", "top", "any").with("to", 9_i64),
        node("If", "any", "z").with_graph("then_branch", then).with_graph("else_branch", otherwise),
    ];
    let boxes = Tensor::new([1, 2, 4], [0.0_f32, 0.0, 1.0, 1.0, 2.0, 2.0, 3.0, 3.0]).unwrap();
    let main = graph("x", nodes, "kept found z").constant("boxes", boxes).constant("most", [2_i64]);
    Model::new(17, main.constant("trips", Tensor::scalar(3_i64)))
}

fn scores() -> Tensor {
    Tensor::new([1, 1, 2], [0.5_f32, 0.75]).unwrap()
}

#[track_caller]
fn step(plan: &Plan, name: &str) -> Step {
    plan.steps()
        .into_iter()
        .find(|step| step.name == name)
        .unwrap_or_else(|| panic!("no `{name}` in\n{plan}"))
}

#[test]
fn a_timed_plan_has_the_nodes_at_cuts() -> Result<()> {
    let plan = Session::new(cut_everywhere().import()?)?.run_timed([("x", &scores())])?;
    let trace: Json = serde_json::from_str(&plan.trace()).unwrap();
    let page = plan.report("model");
    let wanted = [
        ("suppress", "NonMaxSuppression", 1),
        ("again", "Loop", 1),
        ("in_loop", "NonZero", 3),
        ("in_branch", "Unique", 1),
    ];
    for (name, op, runs) in wanted {
        let step = step(&plan, name);
        assert_eq!(
            (&*step.op, step.runs, step.on_host, step.time.is_some()),
            (op, runs, true, true),
            "{plan}"
        );
        assert!(trace["traceEvents"].as_array().unwrap().iter().any(|event| event["name"] == op), "{op}");
        assert!(page.contains(&format!("<td>{op}</td><td>{name}</td>")), "{op}");
        assert!(
            plan.to_string().lines().any(|line| line.contains(op) && line.contains("on the host")),
            "{plan}"
        );
    }
    // Three times, it reads two floats and writes three coordinates for each.
    assert_eq!(step(&plan, "in_loop").bytes, 3 * (2 * 4 + 6 * 8));
    Ok(())
}

#[test]
fn no_time_is_counted_twice() -> Result<()> {
    let session = Session::new(looping(50).import()?)?;
    let start = std::time::Instant::now();
    let plan = session.run_timed([("x", &filled(64, 0.0))])?;
    let whole = start.elapsed();
    assert!(plan.steps().iter().filter_map(|step| step.time).sum::<std::time::Duration>() <= whole);
    Ok(())
}

#[test]
fn the_profile_of_the_command_line_has_them_too() -> Result<()> {
    let folder = tempfile::tempdir()?;
    cut_everywhere().write(folder.path().join("m.onnx"));
    write_npy(folder.path().join("x.npy"), &scores())?;
    let line = "bench m.onnx --input x=x.npy --runs 3 --profile --json";
    let output = Command::new(env!("CARGO_BIN_EXE_with_faults"))
        .args(line.split(' '))
        .current_dir(&folder)
        .output()?;
    let figures: Json = serde_json::from_slice(&output.stdout).unwrap();
    for (op, steps) in [("NonMaxSuppression", 1), ("Loop", 1), ("NonZero", 3), ("Neg", 3), ("Unique", 1)] {
        let row = figures["ops"].as_array().unwrap().iter().find(|row| row["op"] == op);
        assert!(row.is_some_and(|row| row["steps"] == steps), "{op} in {figures:#}");
    }
    Ok(())
}

#[test]
fn a_body_counts_once_for_each_iteration() -> Result<()> {
    let x = filled(1, 0.0);
    let session = Session::new(looping(10).import()?)?;
    let planned = session.plan([("x", &x)])?;
    let timed = session.run_timed([("x", &x)])?;
    for plan in [&planned, &timed] {
        let inner = step(plan, "inner");
        assert_eq!((inner.runs, inner.flops), (10, 10 * PRODUCT_FLOPS), "{plan}");
    }
    assert_eq!(planned.estimated_seconds(), timed.estimated_seconds());
    let never = Session::new(looping(0).import()?)?.plan([("x", &x)])?;
    assert!(never.steps().iter().all(|step| step.name != "inner"), "{never}");
    Ok(())
}

#[test]
fn a_run_of_several_batches_counts_them_all() -> Result<()> {
    let mut ir = opweave::Ir::from(looping(2).import()?);
    ir.set_batches_per_step(3, 1)?;
    let plan = Session::new(ir)?.plan([("x", &filled(3, 0.0).reshaped([3, 1, WIDTH])?)])?;
    assert_eq!(step(&plan, "inner").runs, 6, "{plan}");
    Ok(())
}

#[test]
fn the_weights_of_all_stages_are_on_the_device() -> Result<()> {
    let plan = Session::new(looping(2).import()?)?.plan([("x", &filled(1, 0.0))])?;
    let memory = plan.memory();
    assert_eq!(memory.weight_bytes, 2 * WEIGHT_BYTES);
    assert_eq!(plan.bytes_by_device(), [memory.peak_bytes() - memory.prepared_bytes]);
    Ok(())
}

#[test]
fn a_weight_that_several_stages_stream_counts_once() -> Result<()> {
    let body = graph("i c h", [node("MatMul", "h w", "p")], "c p");
    let nodes = [node("MatMul", "x w", "a"), node("Loop", "trips _ a", "y").with_graph("body", body)];
    let zeros = |rows| Tensor::zeros(TensorInfo::new(DataType::F32, [rows, 256]));
    let main = graph("x", nodes, "y").constant("trips", Tensor::scalar(2_i64)).constant("w", zeros(256)?);
    let session = Session::with_options(
        Model::new(17, main).import()?,
        Options::default().threads(1).memory(200 << 10),
    )?;
    let plan = session.plan([("x", &zeros(1)?)])?;
    assert_eq!(plan.memory().remote_bytes, 256 << 10, "{plan}");
    Ok(())
}
