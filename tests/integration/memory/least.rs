//! "The least memory that would do" is enough, and one byte less is not.

use opweave::ir::Declared;
use opweave::prelude::*;
use opweave::system::{HostStore, RemoteStore};
use opweave::{ErrorKind, Ir, Options, Session};
use opweave_ops::{AddInplace, MatMul, NonZero, Sign};
use opweave_tests::onnx::{GraphParts, Model, NodeParts, graph, node};

use super::{least_memory, numbers, run_within};
use crate::ir::refusal;

fn assert_least_is_exact(why: &str, model: &Graph, inputs: &[(&str, &Tensor)]) -> Result<()> {
    for offload in [true, false] {
        let options = Options::default().threads(1).offload(offload);
        let session = |bytes| Session::with_options(model.clone(), options.clone().memory(bytes));
        let least = least_memory(model, &options, inputs);
        let place = |error: opweave::Error| error.at(format!("{why}, with offload = {offload}"));
        run_within(model, &options, least, inputs).map_err(place)?;
        let wanted = format!("the least memory that would do is {least} bytes");
        for bytes in [1, least / 2, least - 1] {
            let said = refusal(session(bytes)?.run(inputs.iter().copied()));
            assert!(said.contains(&wanted), "{why}, in {bytes} bytes, not {wanted}: {said}");
        }
        assert!(refusal(session(1)?.plan(inputs.iter().copied())).contains(&wanted), "{why}");
        assert!(refusal(session(1)?.run_timed(inputs.iter().copied())).contains(&wanted), "{why}");
    }
    Ok(())
}

#[test]
fn the_positions_of_a_split_ops_pieces_are_no_weights() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [8, 256])?;
    let w = g.constant(Tensor::new([256, 512], vec![0.5_f32; 256 * 512])?);
    let y = opweave_ops::MatMul.apply(&mut g, x, w)?;
    g.output("y", y)?;
    let plan = Session::with_options(g, Options::default().threads(1).memory(256 << 10))?.plan_shapes([])?;
    assert!(plan.steps().iter().filter(|step| step.op == "Insert").count() > 1);
    assert_eq!(plan.memory().weight_bytes + plan.memory().remote_bytes, 256 * 512 * size_of::<f32>());
    Ok(())
}

/// A small stage, a cut, and a large one.
fn cut_model() -> Result<Graph> {
    let nodes = [
        node("Abs", "x", "a"),
        node("NonZero", "a", "n"),
        node("Cast", "n", "c").with("to", 1_i64),
        node("Transpose", "c", "t"),
        node("MatMul", "t w", "y"),
    ];
    let x = TensorInfo::new(DataType::F32, [64]);
    Model::new(17, graph("x", nodes, "y").typed("x", x).constant("w", numbers(&[1, 700], 1))).import()
}

#[test]
fn after_a_cut() -> Result<()> {
    assert_least_is_exact("a cut", &cut_model()?, &[("x", &numbers(&[64], 2))])
}

#[test]
fn in_loops() -> Result<()> {
    let looping = |body, carried: &str, results: &str| {
        let repeated = node("Loop", &format!("trips _ {carried}"), results).with_graph("body", body);
        let main = graph("x", [repeated], results).constant("trips", Tensor::scalar(4_i64));
        Model::new(17, main.constant("w", numbers(&[32, 32], 1))).import()
    };
    let product = |from: &str| [node("MatMul", &format!("{from} w"), "p"), node("Sign", "p", "s")];
    let steady = graph("i c h", product("h"), "c s");
    let scanning = graph("i c h", product("h"), "c s p");
    let doubling = [node("Concat", "h h", "g").with("axis", 0_i64)].into_iter().chain(product("g"));
    let growing = graph("i c h", doubling, "c s");
    // What it carries keeps its shape, but each iteration works on more rows than the last.
    let by_counter = [
        node("Mul", "i steps", "repeats_but_one"),
        node("Add", "repeats_but_one ones", "repeats"),
        node("Tile", "h repeats", "tall"),
        node("MatMul", "tall w", "p"),
        node("ReduceMax", "p", "top").with("axes", vec![0_i64]),
        node("Sign", "top", "s"),
    ];
    let widening =
        graph("i c h", by_counter, "c s").constant("steps", [50_i64, 0]).constant("ones", [1_i64, 1]);
    let cases = [
        ("a steady loop", looping(steady, "x", "y")?),
        ("a scan", looping(scanning, "x", "y z")?),
        ("a growing value", looping(growing, "x", "y")?),
        ("a size from the counter", looping(widening, "x", "y")?),
    ];
    for (why, model) in cases {
        assert_least_is_exact(why, &model, &[("x", &numbers(&[1, 32], 2))])?;
    }
    Ok(())
}

#[test]
fn in_the_branch_that_is_taken() -> Result<()> {
    let large = graph("", [node("MatMul", "x w", "l")], "l").constant("w", numbers(&[16, 900], 1));
    let small = graph("", [node("Neg", "x", "s")], "s");
    let nodes = [
        node("ReduceSum", "x", "sum").with("keepdims", 0_i64),
        node("Greater", "sum zero", "c"),
        node("If", "c", "y").with_graph("then_branch", large).with_graph("else_branch", small),
    ];
    let model = Model::new(17, graph("x", nodes, "y").constant("zero", Tensor::scalar(0.0_f32))).import()?;
    for value in [1.0_f32, -1.0] {
        assert_least_is_exact("a branch", &model, &[("x", &Tensor::new([4, 16], [value; 64])?)])?;
    }
    Ok(())
}

#[test]
fn for_chains_of_products_of_many_sizes() -> Result<()> {
    for seed in 0..3 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut g = Graph::new();
        let mut width = rng.usize(1..200);
        let x = numbers(&[rng.usize(1..40), width], seed);
        let mut value = g.add_input("x", Declared::default())?;
        for layer in 0..3 {
            let next = rng.usize(1..200);
            let w = g.constant(numbers(&[width, next], seed + layer));
            let product = MatMul.apply(&mut g, value, w)?;
            value = Sign.apply(&mut g, product)?;
            width = next;
        }
        g.output("y", value)?;
        assert_least_is_exact(&format!("seed {seed}"), &g, &[("x", &x)])?;
    }
    Ok(())
}

#[test]
fn a_figure_that_may_be_too_small_says_so() -> Result<()> {
    let session = Session::with_options(cut_model()?, Options::default().threads(1).memory(1))?;
    let said = refusal(session.plan_shapes([]));
    assert!(said.contains("it needs at least 512 bytes") && !said.contains("would do"), "{said}");

    // Nor is the figure worth running a stage of 4 GB for.
    let nodes = [node("Abs", "x", "shape"), node("Expand", "one shape", "y")];
    let huge = Model::new(17, graph("x", nodes, "y").constant("one", [1.0_f32])).import()?;
    let session = Session::with_options(huge, Options::default().threads(1).memory(1))?;
    let error = session.run([("x", &[1_000_000_000_i64].into())]).map(drop).unwrap_err();
    assert!(
        error.kind() == ErrorKind::OutOfMemory && error.to_string().contains("at least 4000000"),
        "{error}"
    );
    Ok(())
}

#[test]
fn finding_it_changes_nothing_in_the_session() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [64])?;
    let v = g.variable("v", numbers(&[64], 1))?;
    let sum = AddInplace.apply(&mut g, v, x.erase())?;
    g.add_node(RemoteStore { bufferid: 0 }, &[Some(sum)], &[])?;
    g.add_node(HostStore { stream: "seen".into() }, &[Some(sum)], &[])?;
    let found = NonZero.apply(&mut g, sum)?;
    g.output("y", found)?;
    let x = numbers(&[64], 2);
    let mut ir = Ir::from(g);
    ir.add_remote_buffer(0, x.info().clone(), 1)?;
    let session = Session::with_options(ir, Options::default().threads(1).memory(1))?;
    session.write_remote(0, 0, &x)?;
    assert!(refusal(session.run([("x", &x)])).contains("the least memory that would do"));
    assert_eq!(session.read_variable("v")?, numbers(&[64], 1));
    assert_eq!(session.read_remote(0, 0)?, x);
    assert!(session.take_stream("seen")?.is_empty());
    Ok(())
}
