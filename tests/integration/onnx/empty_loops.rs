//! The types and shapes that a loop gives its body, and its outputs when it has no iterations.

use super::*;

/// The scan output of a loop of no iterations, whose body computes `row` from the captured `x`.
fn no_rows(nodes: Vec<NodeProto>, x: Tensor) -> String {
    let body = graph("i going", nodes, "going row").constant("zero", Tensor::scalar(0_i64));
    let main = graph("n x", [node("Loop", "n", "y").with_graph("body", body)], "y");
    let outputs = results(&Model::new(18, main).import().unwrap(), &[Tensor::scalar(0_i64), x]).unwrap();
    outputs[0].info().brief().to_string()
}

#[test]
fn a_loop_of_no_iterations_keeps_types_and_ranks() {
    let arg_max = |x| node("ArgMax", x, "row");
    let cast = |x| node("Cast", x, "row").with("to", DataType::I32);
    let inner = graph("j on", [node("ArgMax", "x", "best")], "on best");
    let cases = [
        (vec![arg_max("x")], "i64[0, 1, 3]"),
        (vec![node("Shape", "x", "s"), node("Reshape", "x s", "t"), arg_max("t")], "i64[0, 1, 3]"),
        (vec![node("Gather", "x i", "t"), arg_max("t").with("keepdims", false)], "i64[0]"),
        (vec![node("NonZero", "x", "t"), cast("t")], "i32[0, 2, 6]"),
        (vec![node("Gather", "x i", "t"), node("NonZero", "t", "row")], "i64[0, 1, 0]"),
        (
            vec![node("Range", "zero i one", "row"), node("Constant", "", "one").with("value_int", 1)],
            "i64[0, 0]",
        ),
        (
            vec![node("SequenceConstruct", "x x", "list"), node("SequenceAt", "list i", "t"), cast("t")],
            "i32[0, 2, 3]",
        ),
        (vec![branches("going", node("ArgMin", "x", "p"), node("ArgMax", "x", "q"), "row")], "i64[0, 1, 3]"),
        (vec![node("Loop", "i", "row").with_graph("body", inner)], "i64[0, 0, 1, 3]"),
        (vec![node("Cast", "x", "row").with("to", DataType::String)], "String[0, 2, 3]"),
    ];
    for (nodes, wanted) in cases {
        assert_eq!(no_rows(nodes, counting(&[2, 3])), wanted);
    }
    // The body cannot run on an empty axis, and need not.
    assert_eq!(no_rows(vec![arg_max("x")], counting(&[0, 3])), "i64[0, 1, 3]");
}

#[test]
fn a_scan_of_no_slices_keeps_types_and_ranks() {
    let nodes = [node("Shape", "slice", "s"), node("Reshape", "slice s", "t"), node("ArgMax", "t", "row")];
    let scan =
        node("Scan", "x", "y").with_graph("body", graph("slice", nodes, "row")).with("num_scan_inputs", 1);
    let outputs =
        results(&Model::new(18, graph("x", [scan], "y")).import().unwrap(), &[counting(&[0, 2, 3])]).unwrap();
    assert_eq!(outputs[0].info().brief().to_string(), "i64[0, 1, 3]");
}

#[test]
fn a_counter_that_is_declared_with_an_axis_keeps_it() {
    let one = |dtype| Declared::new(dtype, [Extent::Fixed(1)]);
    let body = graph("i going", [], "going i going")
        .typed("i", one(DataType::I64))
        .typed("going", one(DataType::Bool));
    let model = Model::new(13, graph("n", [node("Loop", "n", "y z").with_graph("body", body)], "y z"));
    gives(&model, &[("n", Tensor::scalar(2_i64))], "[2, 1] 0 1 | [2, 1] 1 1");
    gives(&model, &[("n", [2_i64].into())], "[2, 1] 0 1 | [2, 1] 1 1");
    gives(&model, &[("n", Tensor::scalar(0_i64))], "[0, 1] | [0, 1]");
}
