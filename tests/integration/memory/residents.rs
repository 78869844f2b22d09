//! A program of several segments keeps the weights that fit, and streams the rest.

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
