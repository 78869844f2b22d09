//! Models that are wrong, and what is said of them.

use opweave::format::onnx::load;

use super::*;

#[test]
fn a_faulty_graph_is_refused_at_its_node() {
    let neg = || node("Neg", "x", "y");
    let cases = [
        (
            vec![node("Neg", "ex", "y")],
            "node 0 (Neg): no input, initializer or node gives `ex`\nhelp: did you mean `x`?",
        ),
        (vec![neg(), neg().named("again")], "node `again` (Neg): `y` is defined twice"),
        (vec![node("Neg", "w", "x"), neg()], "node 0 (Neg): `x` is defined twice"),
        (vec![node("Neg", "x", "z")], "output `y`: no input, initializer or node gives `y`"),
        (vec![node("Add", "x _", "y")], "node 0 (Add): the required input 1"),
        (vec![node("Add", "x w", "y")], "node 0 (Add): `"),
        (vec![neg().with("alpha", 1)], "node 0 (Neg): Neg has no attribute `alpha`"),
        (vec![node("Elu", "x", "y").with("alpha", 1)], "attribute `alpha`: expected a float, but found 1"),
        (vec![node("Elu", "x", "y").with("alpha", 1.0).with("alpha", 2.0)], "`alpha` is given twice"),
        (vec![node("Elu", "x", "y").with_reference("alpha", "a")], "is not in a function"),
        (vec![neg().with("__tile_set", 2)], "`__tile_set` is 2, but must be from 0 to 1"),
        (vec![neg().with("__ipu_numbr", 2)], "did you mean `__ipu_number`?"),
        (vec![neg().with("__inplace_op_priorities", vec![1.0])], "has 0 names, but"),
        (vec![neg().with("__runs_after", vec![4])], "it cannot run after node 4"),
        (vec![node("HardSwish", "x", "y")], "ai.onnx.HardSwish is not in opset 13: it starts at 14"),
        (vec![node("ai.opweave.Duplicate", "x", "y")], "does not import the domain `ai.opweave`"),
    ];
    for (nodes, wanted) in cases {
        let main = graph("x", nodes, "y").typed("x", open(&["2"])).constant("w", [1_i64]);
        refused(Model::new(13, main).import(), wanted);
    }
}

#[test]
fn a_cycle_lists_its_nodes() {
    let through_branch = branches("x", node("Neg", "b", "p"), node("Neg", "x", "q"), "a").named("choose");
    let nodes = [node("Abs", "b", "y"), through_branch, node("Relu", "a", "b")];
    let wanted = "each must run before the next:\n  node `choose` (If)\n  node 2 (Relu)\nhelp:";
    refused(Model::new(13, graph("x", nodes, "y")).import(), wanted);
}

#[test]
fn every_unknown_op_is_listed_at_once() {
    let choice = branches("x", node("com.x.InBranch", "x", "p"), node("Sigmod", "x", "q"), "c");
    let nodes =
        [node("com.x.First", "x", "a"), node("com.x.First", "a", "b"), choice, node("com.x.Used", "c", "y")];
    let functions = [("Used", "InFunction"), ("Unused", "NeverReached")].map(|(name, op)| {
        function(&format!("com.x.{name}"), "x", [node(&format!("com.x.{op}"), "x", "y")], "y")
    });
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    Model::new(13, graph("x", nodes, "y")).importing("com.x", 1).defining(functions).write(&path);
    let wanted = "model.onnx`: the model uses 4 ops that are not available:
  node 0 (Sigmod): the op ai.onnx.Sigmod is not registered
    did you mean `Sigmoid`? Or, if it is in a crate of yours, link that crate with `use my_ops as _;`
  node 0 (First): the op com.x.First is not registered
  node 0 (InBranch): the op com.x.InBranch is not registered
  node 0 (InFunction) of function `Used`: the op com.x.InFunction is not registered
help: declare it with `#[op]`";
    refused(load(path), wanted);
}

#[test]
fn a_future_opset_is_refused_once() {
    let model = Model::new(30, graph("x", [node("Neg", "x", "a"), node("Abs", "a", "y")], "y"));
    refused(model.import(), "node 0 (Neg): opset 30 of ai.onnx is newer than 29");
}

#[test]
fn deep_nesting_is_refused() {
    let nested = |depth| {
        let wrap = |inner, _| branches("c", inner, node("Abs", "x", "y"), "y");
        Model::new(13, graph("x c", [(0..depth).fold(node("Neg", "x", "y"), wrap)], "y"))
    };
    gives(&nested(25), &[("x", vector(&[2.0])), ("c", Tensor::scalar(true))], "[1] -2");
    refused(nested(40).import(), "nested more than");
}
