//! Subgraphs, and the ops that run them.

use opweave::format::onnx::proto::GraphProto;

use super::*;

#[test]
fn outer_values_are_captured_through_every_level() {
    let inner = branches("c", node("Add", "sum late", "p"), node("Sub", "sum x", "q"), "next");
    let body = graph("i going sum", [inner], "going next late").typed("sum", open(&["9", "9"]));
    let nodes = [node("Loop", "n _ x", "y all").with_graph("body", body), node("Mul", "x x", "late")];
    let model = Model::new(16, graph("x c", nodes, "y all").constant("n", Tensor::scalar(2_i64)));
    gives(&model, &[("x", vector(&[3.0])), ("c", Tensor::scalar(true))], "[1] 21 | [2, 1] 9 9");
    gives(&model, &[("x", vector(&[3.0])), ("c", Tensor::scalar(false))], "[1] -3 | [2, 1] 9 9");
}

#[test]
fn captures_follow_a_loops_omitted_inputs() {
    let body = graph("i going", [node("Neg", "x", "row")], "going row");
    let main = graph("x n", [node("Loop", "n", "y").with_graph("body", body)], "y");
    gives(&Model::new(16, main), &[("x", vector(&[3.0])), ("n", Tensor::scalar(2_i64))], "[2, 1] -3 -3");
}

#[test]
fn a_loop_may_have_only_its_limit() {
    let body = graph("i going", [node("Neg", "i", "row")], "going row");
    let main = graph("n", [node("Loop", "n", "y").with_graph("body", body)], "y");
    gives(&Model::new(16, main), &[("n", Tensor::scalar(3_i64))], "[3] 0 -1 -2");
}

#[test]
fn a_branch_need_not_suit_the_shapes_that_avoid_it() {
    let squeeze = graph("", [node("Squeeze", "x axes", "p")], "p").constant("axes", [0_i64]);
    let choice =
        node("If", "c", "y").with_graph("then_branch", squeeze).with_graph("else_branch", graph("", [], "x"));
    let model = Model::new(16, graph("x c", [choice], "y").typed("x", open(&["2"])));
    gives(&model, &[("x", vector(&[1.0, 2.0])), ("c", Tensor::scalar(false))], "[2] 1 2");
}

/// Adds a slice, times the captured `k`, to its state, and gives the sum twice.
fn running_sum() -> GraphProto {
    graph("sum slice", [node("Mul", "slice k", "t"), node("Add", "sum t", "next")], "next next")
}

fn scanning(opset: i64, inputs: &str, scan: NodeProto) -> Model {
    let scan = scan.with_graph("body", running_sum()).with("num_scan_inputs", 1);
    Model::new(opset, graph(inputs, [scan], "last all").constant("k", Tensor::scalar(10.0_f32)))
}

#[test]
fn scan_takes_any_axis_and_direction() {
    let scan = || node("Scan", "first x", "last all");
    let feeds = [("first", vector(&[0.0, 0.0])), ("x", floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0]))];
    let cases = [
        (scan(), "[2] 40 60 | [2, 2] 10 20 40 60"),
        (scan().with("scan_input_axes", vec![-1]), "[2] 30 70 | [2, 2] 10 30 30 70"),
        (scan().with("scan_input_directions", vec![1]), "[2] 40 60 | [2, 2] 30 40 40 60"),
        (scan().with("scan_output_directions", vec![1]), "[2] 40 60 | [2, 2] 40 60 10 20"),
        (scan().with("scan_output_axes", vec![-1]), "[2] 40 60 | [2, 2] 10 40 20 60"),
    ];
    for (scan, wanted) in cases {
        gives(&scanning(11, "first x", scan), &feeds, wanted);
    }
    let none = [("first", vector(&[1.0, 2.0])), ("x", floats(&[0, 2], &[]))];
    gives(&scanning(11, "first x", scan().with("scan_output_axes", vec![1])), &none, "[2] 1 2 | [2, 0]");
    fails(
        &scanning(11, "first x", scan().with("scan_input_axes", vec![0, 0])),
        &feeds,
        "has 2 entries, but needs 1",
    );
}

#[test]
fn the_first_scan_has_a_batch_and_lengths() {
    let (first, x) = (("first", vector(&[0.0, 1.0])), ("x", floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0])));
    let whole = scanning(8, "first x", node("Scan", "_ first x", "last all"));
    gives(&whole, &[first.clone(), x.clone()], "[2] 30 71 | [2, 2] 10 30 31 71");
    let ragged = scanning(8, "n first x", node("Scan", "n first x", "last all").with("directions", vec![1]));
    gives(&ragged, &[("n", [2_i64, 1].into()), first.clone(), x.clone()], "[2] 30 31 | [2, 2] 20 30 31 0");
    fails(&ragged, &[("n", [2_i64, 3].into()), first, x], "a length is 3, but there are 2 slices");
}

#[test]
fn sequence_map_pairs_sequences_and_repeats_tensors() {
    let map = node("SequenceMap", "a b", "y z").with_graph("body", running_sum());
    let model = Model::new(17, graph("a b", [map], "y").constant("k", Tensor::scalar(10.0_f32)));
    let (two, none) = (Tensor::sequence(vec![vector(&[1.0]), vector(&[2.0, 3.0])]), Tensor::sequence(vec![]));
    gives(&model, &[("a", two.clone()), ("b", two.clone())], "([1] 11, [2] 22 33)");
    gives(&model, &[("a", two.clone()), ("b", vector(&[1.0]))], "([1] 11, [2] 12 13)");
    gives(&model, &[("a", none.clone()), ("b", vector(&[1.0]))], "()");
    fails(&model, &[("a", two), ("b", none)], "one sequence has 2 tensors and another has 0");
}
