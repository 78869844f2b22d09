//! A model's own functions.

use opweave::Limits;
use opweave::format::onnx::proto::FunctionProto;

use super::*;

fn calling(
    nodes: impl IntoIterator<Item = NodeProto>,
    outputs: &str,
    functions: Vec<FunctionProto>,
) -> Model {
    Model::new(18, graph("x", nodes, outputs)).importing("f", 1).defining(functions)
}

fn x() -> [(&'static str, Tensor); 1] {
    [("x", vector(&[-100.0, 4.0]))]
}

#[test]
fn attributes_come_from_the_call_then_the_default_then_the_op() {
    let body = |op| [node(op, "x", "y").with_reference("alpha", "alpha")];
    let plain =
        FunctionProto { attribute: vec!["alpha".into()], ..function("f.Plain", "x", body("LeakyRelu"), "y") };
    let attribute_proto = vec![attribute("alpha", 0.5)];
    let half = FunctionProto { attribute_proto, ..function("f.Half", "x", body("f.Plain"), "y") };
    let nodes =
        [node("f.Half", "x", "a").with("alpha", 2.0), node("f.Half", "x", "b"), node("f.Plain", "x", "c")];
    gives(&calling(nodes, "a b c", vec![plain, half]), &x(), "[2] -200 4 | [2] -50 4 | [2] -1 4");
}

#[test]
fn overloads_and_imports_are_each_functions_own() {
    let old = function("f.F", "x", [node("Unsqueeze", "x", "y").with("axes", vec![0])], "y");
    let old = FunctionProto { overload: "old".into(), opset_import: vec![opset("", 11)], ..old };
    let nodes = [NodeProto { overload: "old".into(), ..node("f.F", "x", "a") }, node("f.F", "x", "b")];
    let model = calling(nodes, "a b", vec![old, function("f.F", "x", [node("Abs", "x", "y")], "y")]);
    assert_eq!(run(&model.import().unwrap(), &x()).unwrap(), "[1, 2] -100 4 | [2] 100 4");
}

#[test]
fn operands_may_be_omitted_or_passed_straight_through() {
    let clip = function("f.F", "x low high", [node("Clip", "x low high", "y")], "y x y");
    let zero = node("Constant", "", "zero").with("value_float", 0.0);
    let nodes = [node("f.F", "x _ zero", "a b c"), node("f.F", "x zero", "_ _ d"), zero];
    gives(&calling(nodes, "a b c d", vec![clip]), &x(), "[2] -100 0 | [2] -100 4 | [2] -100 0 | [2] 0 4");
}

#[test]
fn a_graph_given_to_a_function_sees_its_callers_names() {
    let yes = node("Constant", "", "c").with("value", Tensor::scalar(true));
    let choose = node("If", "c", "y").with_reference("then_branch", "g").with_reference("else_branch", "g");
    let body = [node("Neg", "a", "x"), yes, choose];
    let apply = FunctionProto { attribute: vec!["g".into()], ..function("f.F", "a", body, "y") };
    let call = node("f.F", "x", "y").with_graph("g", graph("", [node("Relu", "x", "r")], "r"));
    gives(&calling([call], "y", vec![apply]), &x(), "[2] 0 4");
}

#[test]
fn a_registered_op_wins() {
    let decoy = function("Neg", "x", [node("Abs", "x", "y")], "y");
    gives(&calling([node("Neg", "x", "y")], "y", vec![decoy]), &x(), "[2] 100 -4");
}

#[test]
fn faulty_calls_are_refused() {
    let wrapping = |name, op| function(name, "x", [node(op, "x", "y")], "y");
    let call = || node("f.F", "x", "y").named("call");
    let cases = [
        (call(), vec![wrapping("f.F", "f.G"), wrapping("f.G", "f.F")], "the function `F` calls itself"),
        (call(), vec![wrapping("f.F", "Neg"), wrapping("f.F", "Abs")], "two different functions f.F"),
        (call(), vec![wrapping("f.F", "Add")], "node `call` (F): node `call/0` (Add): the required input 1"),
        (call().with("k", 1), vec![wrapping("f.F", "Neg")], "the function has no attribute `k`"),
        (node("f.F", "x x", "y"), vec![wrapping("f.F", "Neg")], "it has 2 inputs, but the function has 1"),
        (
            call(),
            vec![function("f.F", "a", [node("Neg", "x", "y")], "y")],
            "no input, initializer or node gives `x`",
        ),
    ];
    for (call, functions, wanted) in cases {
        refused(calling([call], "y", functions).import(), wanted);
    }
}

#[test]
fn expansion_is_limited() {
    let doubling = |levels: usize| {
        let level = |at: usize| {
            let next = if at + 1 == levels { "Neg".into() } else { format!("f.F{}", at + 1) };
            function(&format!("f.F{at}"), "x", [node(&next, "x", "t"), node(&next, "t", "y")], "y")
        };
        calling([node("f.F0", "x", "y")], "y", (0..levels).map(level).collect())
    };
    let mut limits = Limits::default();
    limits.function_nodes = 1000;
    assert_eq!(limits.scope(|| doubling(8).import()).unwrap().to_string().matches("Neg").count(), 256);
    refused(
        limits.scope(|| doubling(9).import()),
        "expand to at least 1022 nodes, but the limit `function_nodes` is 1000",
    );
    refused(doubling(60).import(), "the limit `function_nodes` is 1000000");
    limits.nesting = 4;
    refused(
        limits.scope(|| doubling(5).import()),
        "functions are nested 5 deep, but the limit `nesting` is 4",
    );
}
