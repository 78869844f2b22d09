//! A session keeps the weights that fit beside what its runs need, and streams the rest.

use opweave::format::onnx;
use opweave::prelude::*;
use opweave::{Options, Plan, Session};
use opweave_tests::onnx::{GraphParts, Model, NodeParts, graph, node};

use super::{numbers, run_within};

const SIDE: usize = 128;
const LAYER: usize = SIDE * SIDE * size_of::<f32>();

/// Eight layers, a loop over four more, and four more again.
fn model() -> Result<(tempfile::NamedTempFile, Graph)> {
    let layers = |name: &'static str, count: usize| {
        (0..count).flat_map(move |at| {
            let (product, next) = (format!("{name}_product{at}"), format!("{name}{}", at + 1));
            [node("MatMul", &format!("{name}{at} w_{name}{at}"), &product), node("Sign", &product, &next)]
        })
    };
    let repeated =
        node("Loop", "trips _ a8", "c0").with_graph("body", graph("i go b0", layers("b", 4), "go b4"));
    let nodes = layers("a", 8).chain([repeated]).chain(layers("c", 4));
    let mut main = graph("a0", nodes, "c4").constant("trips", Tensor::scalar(5_i64));
    for (seed, (name, at)) in [("a", 8), ("b", 4), ("c", 4)]
        .iter()
        .flat_map(|&(name, count)| (0..count).map(move |at| (name, at)))
        .enumerate()
    {
        main = main.constant(&format!("w_{name}{at}"), numbers(&[SIDE, SIDE], seed as u64));
    }
    let file = tempfile::NamedTempFile::new()?;
    Model::new(17, main).write(file.path());
    let graph = onnx::load(file.path())?;
    Ok((file, graph))
}

/// The loads of one run, and how many of those are in the loop.
fn loads(plan: &Plan) -> [usize; 2] {
    let runs = || plan.steps().into_iter().filter(|step| step.op == "RemoteLoad").map(|step| step.runs);
    [runs().sum(), runs().filter(|&runs| runs > 1).sum()]
}

#[test]
fn the_weights_of_a_loop_stay_first_and_others_fill_the_rest() -> Result<()> {
    let ((_file, model), x) = (model()?, numbers(&[1, SIDE], 99));
    let mut fewer_than = usize::MAX;
    for layers in [9, 12, 15] {
        let plan = run_within(&model, &Options::default().threads(1), layers * LAYER, &[("a0", &x)])?;
        let [all, in_loop] = loads(&plan);
        assert!(in_loop == 0 && all > 0 && all < fewer_than, "{plan}");
        // Two layers are on their way, and a product needs about one more to work in.
        assert!(plan.memory().weight_bytes >= (layers - 4) * LAYER, "{plan}");
        fewer_than = all;
    }
    Ok(())
}

/// A product with each of 13 weights, on any number of rows. A step writes over the first, which so cannot be resident.
fn one_segment() -> Result<(tempfile::NamedTempFile, Graph)> {
    let layer = |at: usize| {
        let (product, next) = (format!("product{at}"), format!("a{}", at + 1));
        [node("MatMul", &format!("a{at} w{at}"), &product), node("Sign", &product, &next)]
    };
    let first =
        [node("ReduceMax", "a0", "top"), node("Add", "w0 top", "raised"), node("MatMul", "a0 raised", "a1")];
    let mut main = graph("a0", first.into_iter().chain((1..=12).flat_map(layer)), "a13");
    for at in 0..=12 {
        main = main.constant(&format!("w{at}"), numbers(&[SIDE, SIDE], at));
    }
    let file = tempfile::NamedTempFile::new()?;
    Model::new(17, main).write(file.path());
    let graph = onnx::load(file.path())?;
    Ok((file, graph))
}

#[test]
fn weights_make_way_for_a_large_run_and_come_back_with_no_compiling() -> Result<()> {
    const BUDGET: usize = 12 * LAYER;
    for (_file, model) in [one_segment()?, model()?] {
        let session = Session::with_options(model.clone(), Options::default().threads(2).memory(BUDGET))?;
        let unlimited = Session::new(model)?;
        let kept_after = |rows: usize, runs: usize| -> Result<usize> {
            let x = numbers(&[rows, SIDE], 99);
            for _ in 0..runs {
                assert!(*session.run([("a0", &x)])? == *unlimited.run([("a0", &x)])?);
            }
            let plan = session.run_timed([("a0", &x)])?;
            assert!(plan.memory().peak_bytes() <= BUDGET, "{plan}");
            assert!(plan.steps().iter().all(|step| step.time.is_some()));
            Ok(plan.memory().weight_bytes / LAYER)
        };
        for rows in [2, 100, 2, 100] {
            kept_after(rows, 3)?;
        }
        let templates = session.compile_counts().templates;
        let [small, large, small_again] = [kept_after(2, 3)?, kept_after(100, 0)?, kept_after(2, 3)?];
        assert!(large + 2 <= small && small_again == small, "{small}, {large}, {small_again}");
        assert_eq!(session.compile_counts().templates, templates);
    }
    Ok(())
}

#[test]
fn a_plan_foretells_the_residents_and_frees_none() -> Result<()> {
    let ((_file, model), x) = (one_segment()?, numbers(&[2, SIDE], 99));
    let session = Session::with_options(model, Options::default().threads(1).memory(12 * LAYER))?;
    let (planned, run) = (session.plan([("a0", &x)])?, session.run_timed([("a0", &x)])?);
    assert_eq!(planned.to_string(), run.to_string());
    let (memory, [all, _]) = (run.memory(), loads(&run));
    assert!(all > 0 && memory.remote_bytes == all * LAYER, "{run}");
    assert_eq!(memory.weight_bytes + memory.remote_bytes, 13 * LAYER);
    assert_eq!(run.bytes_by_device(), [memory.peak_bytes()]);
    run.tensors().verify()?;

    let large = session.plan([("a0", &numbers(&[200, SIDE], 99))])?;
    assert!(loads(&large)[0] > all, "{large}");
    let (run, planned) = (session.run_timed([("a0", &x)])?, session.plan([("a0", &x)])?);
    assert_eq!(loads(&run), loads(&planned));
    Ok(())
}

#[test]
fn the_plans_settle_after_a_few_runs_of_any_size() -> Result<()> {
    let (_file, model) = model()?;
    let session = Session::with_options(model.clone(), Options::default().threads(1).memory(10 * LAYER))?;
    let unlimited = Session::new(model)?;
    let run_all = || -> Result<u64> {
        for rows in [1, 70, 2, 30] {
            let x = numbers(&[rows, SIDE], 99);
            assert!(*session.run([("a0", &x)])? == *unlimited.run([("a0", &x)])?);
            assert!(session.plan([("a0", &x)])?.memory().peak_bytes() <= 10 * LAYER);
        }
        Ok(session.compile_counts().templates)
    };
    let counts = [run_all()?, run_all()?, run_all()?, run_all()?];
    assert_eq!(counts[2], counts[3], "{counts:?}");
    Ok(())
}
