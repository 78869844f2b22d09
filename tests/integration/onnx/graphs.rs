//! Graphs as exporters really write them.

use opweave::format::onnx::load;
use opweave::format::onnx::proto::{DataLocation, SparseTensorProto, StringStringEntryProto, TensorProto};

use super::*;

#[test]
fn dimension_names_are_only_hints() {
    let main = graph("x", [node("Sigmoid", "x", "y")], "y")
        .typed("x", open(&["a", "1"]))
        .typed("y", open(&["b", "1"]));
    let session = Session::new(Model::new(13, main).import().unwrap()).unwrap();
    assert_eq!(run_in(&session, &[("x", floats(&[3, 1], &[0.0; 3]))]).unwrap(), "[3, 1] 0.5 0.5 0.5");
    assert_eq!(run_in(&session, &[("x", floats(&[1, 1], &[0.0]))]).unwrap(), "[1, 1] 0.5");

    let sum = Model::new(13, graph("a b", [node("Add", "a b", "y")], "y").typed("a b y", open(&["n"])));
    gives(&sum, &[("a", vector(&[1.0, 2.0])), ("b", vector(&[10.0]))], "[2] 11 12");
    gives(&sum, &[("a", vector(&[])), ("b", vector(&[10.0]))], "[0]");
}

#[test]
fn nodes_may_be_in_any_order() {
    let nodes = [node("Add", "b a", "y"), node("Relu", "a", "b"), node("Neg", "x", "a")];
    gives(&Model::new(13, graph("x", nodes, "y")), &[("x", vector(&[-1.0, 2.0]))], "[2] 2 -2");
}

#[test]
fn indices_count_from_the_end() {
    let main = graph("i", [node("Gather", "x i", "y").with("axis", -1)], "y");
    let model = Model::new(13, main.constant("x", floats(&[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])));
    gives(&model, &[("i", [-1_i64, -3].into())], "[2, 2] 3 1 6 4");
    fails(&model, &[("i", [3_i64].into())], "node 0 (Gather)");
}

#[test]
fn slices_run_backwards() {
    let main = graph("start end", [node("Slice", "x start end _ step", "y")], "y");
    let model = Model::new(13, main.constant("x", [0.0_f32, 1.0, 2.0, 3.0, 4.0]).constant("step", [-1_i64]));
    gives(&model, &[("start", [-1_i64].into()), ("end", [i64::MIN].into())], "[5] 4 3 2 1 0");
    gives(&model, &[("start", [0_i64].into()), ("end", [5_i64].into())], "[0]");
}

#[test]
fn an_initializer_that_is_an_input_is_its_default() {
    let main = graph("x w", [node("Neg", "w", "n"), node("Add", "x n", "y")], "y").typed("x w", open(&["2"]));
    let graph = Model::new(13, main.constant("w", [10.0_f32, 20.0])).import().unwrap();
    for graph in [exported(&graph), graph] {
        let (session, x) = (Session::new(graph).unwrap(), [("x", vector(&[1.0, 2.0]))]);
        assert_eq!(run_in(&session, &x).unwrap(), "[2] -9 -18");
        assert_eq!(run_in(&session, &[x[0].clone(), ("w", vector(&[1.0, 1.0]))]).unwrap(), "[2] 0 1");
        assert_eq!(run_in(&session, &x).unwrap(), "[2] -9 -18");
    }
}

#[test]
fn weights_share_an_external_file() {
    let folder = tempfile::tempdir().unwrap();
    let external = |name: &str, offset: &str| TensorProto {
        name: name.into(),
        dims: vec![2],
        data_type: DataType::F32.onnx_code(),
        data_location: DataLocation::External.into(),
        external_data: [("location", "weights"), ("offset", offset), ("length", "8")]
            .map(|(key, value)| StringStringEntryProto { key: key.into(), value: value.into() })
            .into(),
        ..TensorProto::default()
    };
    let mut main = graph("", [node("Sub", "b a", "y")], "y");
    main.initializer = vec![external("a", "4"), external("b", "12")];
    let path = folder.path().join("model.onnx");
    Model::new(13, main).write(&path);
    refused(load(&path), "model.onnx`: tensor `a`: external data `weights`: the file is missing");
    std::fs::write(folder.path().join("weights"), vector(&[9.0, 1.0, 2.0, 10.0, 40.0]).bytes()).unwrap();
    assert_eq!(run(&load(&path).unwrap(), &[]).unwrap(), "[2] 9 38");
}

#[test]
fn sparse_initializers_become_dense() {
    let part = |name, tensor: Tensor| TensorProto::from_tensor(name, &tensor).ok();
    let mut main = graph("", [node("Relu", "w", "y")], "y");
    let (values, indices) = (part("w", vector(&[7.0])), part("", [2_i64].into()));
    main.sparse_initializer.push(SparseTensorProto { values, indices, dims: vec![2, 2] });
    gives(&Model::new(13, main), &[], "[2, 2] 0 0 7 0");
}

#[test]
fn stale_types_and_unused_imports_are_ignored() {
    let mut main =
        graph("x", [node("Neg", "x", "t"), node("Abs", "t", "y")], "y").typed("y", open(&["7", "7"]));
    main.value_info = graph("t", [], "").typed("t", DataType::Bool).input;
    let model = Model::new(13, main).importing("com.nobody", 4).importing("ai.onnx.ml", 99);
    gives(&model, &[("x", vector(&[3.0]))], "[1] 3");
}

#[test]
fn outputs_keep_their_names() {
    let odd = "ü/:\"\\%\0";
    let main =
        graph("x", [node("Identity", "x", odd), node("Identity", "x", "z")], &format!("x w {odd} z x z"));
    let graph = Model::new(13, main.constant("w", [5.0_f32])).import().unwrap();
    for graph in [exported(&graph), graph] {
        let outputs = Session::new(graph).unwrap().run([("x", &vector(&[1.0]))]).unwrap();
        let found: Vec<_> = outputs.named().map(|(name, value)| format!("{name}{}", shown(value))).collect();
        assert_eq!(found, ["x[1] 1", "w[1] 5", &format!("{odd}[1] 1"), "z[1] 1", "x[1] 1", "z[1] 1"]);
    }
}

#[test]
fn omitted_operands_keep_their_places() {
    let nodes = [node("Clip", "x _ most", "c"), node("Split", "c _", "_ y"), node("Dropout", "y _ _", "z _")];
    let main = graph("x", nodes, "z").constant("most", Tensor::scalar(2.0_f32));
    gives(&Model::new(13, main), &[("x", vector(&[-1.0, 3.0]))], "[1] 2");
}

#[test]
fn the_opset_is_the_highest_import_or_else_the_default() {
    // The axes are an attribute up to opset 12, and then an input.
    let mut model = Model::new(11, graph("x", [node("Unsqueeze", "x", "y").with("axes", vec![0])], "y"));
    let x = [("x", vector(&[1.0]))];
    gives(&model.clone().importing("ai.onnx", 9), &x, "[1, 1] 1");
    refused(model.clone().importing("ai.onnx", 13).importing("", 9).import(), "has no attribute `axes`");
    model.0.opset_import.clear();
    gives(&model.importing("com.other", 1), &x, "[1, 1] 1");
}

#[test]
fn deep_and_wide_graphs_need_no_stack() {
    const NODES: usize = 20_000;
    let deep = (0..NODES).rev().map(|at| node("Neg", &format!("v{at}"), &format!("v{}", at + 1)));
    let deep = Model::new(13, graph("v0", deep, &format!("v{NODES}"))).import().unwrap();
    assert_eq!(exported(&deep).to_string().matches("Neg").count(), NODES);

    let all: String = (0..NODES).map(|at| format!("v{at} ")).collect();
    let gather = branches("c", node("Sum", &all, "sum"), node("Neg", "x", "neg"), "y");
    let wide = std::iter::once(gather).chain(all.split_whitespace().map(|name| node("Abs", "x", name)));
    let wide = Model::new(13, graph("x c", wide, "y")).import().unwrap();
    assert_eq!(exported(&wide).to_string().matches("Abs").count(), NODES);
}
