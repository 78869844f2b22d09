//! Graphs built in Rust, written as models.

use opweave::format::onnx::{Export, load, save};
use opweave::ir::{ExecutionContext, Recompute, TileSet};
use opweave::system::{If, RemoteLoadInplace, RemoteStore};
use opweave_ops::{Add, AddInplace, Neg, NonZero, RandomUniformLike, SequenceAt};

use super::*;

/// `x * factor`.
#[op(domain = "test.export", since = 3, elementwise)]
fn times(x: f64, #[attr] factor: f64) -> f64 {
    x * factor
}

#[test]
fn a_custom_op_keeps_its_domain_and_every_digit() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f64>("x", [1])?;
    let y = TimesInplace { factor: 0.1 }.apply(&mut g, x)?;
    g.output("y", y)?;
    let model = proto(&g);
    assert_eq!(imports(&model), [("", 7), ("test.export", 3)]);
    assert_eq!(model.graph.unwrap().node[0].op_type, "TimesInplace");
    let outputs = Session::new(exported(&g))?.run([("x", &Tensor::vector([1.0_f64]))])?;
    assert_eq!(outputs[0].data::<f64>()?, [0.1]);
    Ok(())
}

#[test]
fn variables_mutation_and_order_survive() -> Result<()> {
    let mut g = Graph::new();
    let (x, total) = (g.input::<f32>("x", [1])?.erase(), g.variable("total", [10.0_f32])?);
    let (after, before) = (AddInplace.apply(&mut g, total, x)?, Neg.apply(&mut g, total)?);
    g.run_just_before(g.producer(before).unwrap(), g.producer(after).unwrap())?;
    g.output("before", before)?;
    let again = exported(&g);
    assert_eq!(to_bytes(&again)?, to_bytes(&g)?);
    let session = Session::new(again)?;
    for wanted in ["[1] -10", "[1] -11"] {
        assert_eq!(run_in(&session, &[("x", vector(&[1.0]))])?, wanted);
    }
    Ok(())
}

#[test]
fn every_setting_survives() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [1])?;
    let change = |settings: &mut opweave::ir::NodeSettings| {
        (settings.schedule_priority, settings.inplace_priority) = (2.0, Some(-1.0));
        (settings.virtual_graph, settings.execution_phase, settings.pipeline_stage) =
            (Some(1), Some(2), Some(3));
        (settings.tile_set, settings.context) = (TileSet::Io, ExecutionContext::WeightsToHost);
        (settings.recompute, settings.excluded_patterns) = (Recompute::Recompute, vec!["Inplace".into()]);
    };
    let y = g.with_settings(change, |g| Neg.apply(g, x))?;
    g.output("y", y)?;
    assert_eq!(proto(&g).graph.unwrap().node[0].attribute.len(), 10);
    assert_eq!(proto(&exported(&g)), proto(&g));
    Ok(())
}

#[test]
fn remote_accesses_and_random_draws_are_the_same() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [2])?;
    let blank = Neg.apply(&mut g, x)?;
    let noise = RandomUniformLike::default().apply(&mut g, x.erase())?;
    g.run_before(g.producer(noise).unwrap(), g.producer(blank).unwrap())?;
    RemoteStore { bufferid: 4 }.apply(&mut g, noise, None)?;
    let y = RemoteLoadInplace { bufferid: 4 }.apply(&mut g, blank, None)?;
    g.output("y", y)?;
    let feeds = [("x", vector(&[1.0, 2.0]))];
    assert_eq!(run(&exported(&g), &feeds)?, run(&g, &feeds)?);
    Ok(())
}

#[test]
fn calls_and_loops_survive() -> Result<()> {
    let (mut g, mut step) = (Graph::new(), Graph::named("step"));
    let x = g.input::<f32>("x", [1])?;
    let (sum, outer) = (step.input::<f32>("x", [1])?, step.capture(&g, x)?);
    let next = Add.apply(&mut step, sum, outer)?;
    step.output("y", next)?;
    let step = Subgraph::new(step)?;
    let twice = g.call(&step, &[x.erase()])?;
    let y = g.repeat(&step, 3, &twice)?[0];
    g.output("y", y)?;
    assert_eq!(run(&exported(&g), &[("x", vector(&[2.0]))])?, "[1] 10");
    Ok(())
}

#[test]
fn a_branchs_own_inputs_become_outer_names() -> Result<()> {
    let (mut g, mut branch) = (Graph::new(), Graph::new());
    let passed = branch.input::<f32>("passed", [1])?;
    branch.add_output(passed)?;
    let branch = Subgraph::new(branch)?;
    let (a, b) = (g.constant([1.0_f32]), g.constant([2.0_f32]));
    let inputs = [g.input::<bool>("c", Shape::new())?.erase(), a, b].map(Some);
    let y = g.apply(If { then_branch: branch.clone(), else_branch: branch }, &inputs, 1)?[0];
    g.output("y", y)?;
    assert_eq!(run(&exported(&g), &[("c", Tensor::scalar(false))])?, "[1] 2");
    Ok(())
}

#[test]
fn what_a_model_cannot_hold_is_refused() -> Result<()> {
    let (mut g, mut body) = (Graph::new(), Graph::new());
    let total = g.variable("total", [1.0_f32])?;
    let (outer, one) = (body.capture(&g, total)?, body.constant([1.0_f32]));
    AddInplace.apply(&mut body, outer, one)?;
    let mut frozen = g.clone();
    g.call_modifying(&Subgraph::new(body)?, &[], &[total])?;
    refused(to_bytes(&g), "(Call): a model cannot say that its body modifies these inputs");
    frozen.value_settings_mut(total)?.update = opweave::ir::Update::None;
    refused(to_bytes(&frozen), "`total` has settings, which a model cannot hold");
    Ok(())
}

#[test]
fn an_imported_op_keeps_its_version_and_a_new_one_gets_the_latest() -> Result<()> {
    let mut g = Model::new(12, graph("x", [node("Neg", "x", "t"), node("Sign", "t", "y")], "y")).import()?;
    assert_eq!(imports(&proto(&g)), [("", 9)]);
    let y = g.resolve("y")?;
    Neg.apply(&mut g, y)?;
    assert_eq!(imports(&proto(&g)), [("", 13)]);
    Ok(())
}

#[test]
fn a_withdrawn_op_keeps_an_opset_that_has_it() {
    let main = graph("x s", [node("Upsample", "x s", "y"), node("Relu", "y", "z")], "z");
    assert_eq!(imports(&proto(&Model::new(9, main).import().unwrap())), [("", 9)]);
}

#[test]
fn outputs_get_a_rank_or_must_be_declared() -> Result<()> {
    let declared = |g: &Graph| {
        let outputs = proto(g).graph.unwrap().output.into_iter();
        outputs.map(|output| output.r#type.unwrap().to_declared().unwrap().to_string()).collect::<Vec<_>>()
    };
    let mut g = Graph::new();
    let x = g.add_input("x", open(&["n", "3", "m"]))?;
    for y in [Neg.apply(&mut g, x)?, NonZero.apply(&mut g, x)?.erase()] {
        g.add_output(y)?;
    }
    assert_eq!(declared(&g), ["f32[?, ?, ?]", "i64[?, ?]"]);

    let inputs = [g.add_input("list", DataType::Sequence)?, g.scalar(0_i64).erase()];
    let item = g.apply(SequenceAt, &inputs.map(Some), 1)?[0];
    g.output("item", item)?;
    refused(to_bytes(&g), "the type and rank of `item` are not known before a run\nhelp: state them");
    g.declare_output(item, open(&["k"]))?;
    assert_eq!(declared(&g)[2], "f32[k]");
    Ok(())
}

#[test]
fn a_rank_is_found_through_shape_arithmetic_but_never_made_up() -> Result<()> {
    let mut g = Graph::new();
    let x = g.add_input("x", open(&["n", "m"]))?;
    let mut other = g.clone();
    let shape = opweave_ops::Shape::default().apply(&mut g, x)?;
    let y = opweave_ops::Reshape::default().apply(&mut g, x, shape)?;
    g.output("y", y)?;
    let declared = proto(&g).graph.unwrap().output[0].r#type.as_ref().unwrap().to_declared()?;
    assert_eq!(declared.to_string(), "f32[?, ?]");

    let shape = other.add_input("shape", Declared::new(DataType::I64, ["rank".into()]))?;
    let y = opweave_ops::Reshape::default().apply(&mut other, x, shape)?;
    other.output("y", y)?;
    refused(to_bytes(&other), "the type and rank of `y` are not known");
    Ok(())
}

#[test]
fn one_opset_must_serve_every_node() {
    let old = || node("Unsqueeze", "x", "y").with("axes", vec![0]);
    let reshaped = Model::new(9, graph("x s", [old(), node("Reshape", "y s", "z")], "z")).import().unwrap();
    let model = proto(&reshaped);
    assert_eq!(imports(&model), [("", 7)]);
    assert_eq!(model.graph.unwrap().node[1].attribute, [], "`allowzero` is not in that opset");

    let mut function = function("f.F", "x", [old()], "y");
    function.opset_import.push(opset("", 11));
    let main = graph("x", [node("f.F", "x", "y").named("old"), node("HardSwish", "y", "z")], "z");
    let mixed = Model::new(18, main).defining([function]).import().unwrap();
    assert_eq!(imports(&proto(&mixed)), [("", 14)]);
    assert_eq!(run(&exported(&mixed), &[("x", vector(&[4.0]))]).unwrap(), "[1, 1] 4");

    let new = Model::new(22, graph("x", [node("HardSwish", "x", "y")], "y")).import().unwrap();
    let mut export = Export::default();
    export.max_opset = 15;
    assert_eq!(imports(&ModelProto::decode(&*export.to_bytes(&new).unwrap()).unwrap()), [("", 14)]);
    export.max_opset = 13;
    refused(export.to_bytes(&new), "needs opset 14 of ai.onnx, but at most 13 is allowed");
}

#[test]
fn large_weights_go_beside_the_model_and_failures_change_nothing() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.onnx");
    let weights = |value| Tensor::vector(vec![value; 301]);
    let nodes = [node("Constant", "", "b").with("value", weights(2.0_f32)), node("Sub", "a b", "y")];
    let g = Model::new(13, graph("", nodes, "y").constant("a", weights(5.0_f32))).import()?;
    let mut export = Export::default();
    export.external_above = 1000;
    export.save(&g, &path)?;
    // Again, over the files that the graph has mapped.
    export.save(&load(&path)?, &path)?;
    assert!(path.metadata()?.len() < 1000);
    assert_eq!(folder.path().join("model.onnx.data").metadata()?.len(), 2 * 1216);

    let mut bad = Graph::new();
    let list = bad.constant(Tensor::sequence(Vec::new()));
    bad.output("list", list)?;
    refused(save(&bad, &path), "model.onnx`: `list`: an ONNX tensor cannot hold");
    assert_eq!(run(&load(&path)?, &[])?, format!("[301]{}", " 3".repeat(301)));
    assert_eq!(folder.path().read_dir()?.count(), 2);
    Ok(())
}
