//! Damaged files give errors or results, and never a panic.

use opweave::ErrorKind;
use opweave::format::onnx::proto::FunctionProto;

use super::*;

/// A model with something of every kind, and no loop that damage could make endless.
fn varied() -> Vec<u8> {
    let body = graph("sum slice", [node("Add", "sum slice", "next")], "next next");
    let leaky = [node("LeakyRelu", "x", "y").with_reference("alpha", "slope")];
    let leaky =
        FunctionProto { attribute_proto: vec![attribute("slope", 0.5)], ..function("f.F", "x", leaky, "y") };
    let nodes = [
        node("f.F", "x", "a").with("__schedule_priority", 2.0),
        node("Transpose", "a", "b").with("perm", vec![1, 0]),
        node("Scan", "w b", "c d").with_graph("body", body).with("num_scan_inputs", 1),
        branches("flag", node("Neg", "d", "p"), node("Mul", "d c", "q"), "e"),
        node("SplitToSequence", "e", "s").with("axis", 1),
        node("ConcatFromSequence", "s", "y").with("axis", 0),
    ];
    let main = graph("x w", nodes, "y").typed("x y", open(&["n", "2"])).constant("w", [1.0_f32, 2.0]);
    Model::new(18, main.constant("flag", Tensor::scalar(true))).importing("f", 1).defining([leaky]).bytes()
}

fn attempt(bytes: Vec<u8>) -> Result<String> {
    let graph = from_bytes(bytes)?;
    let outputs = run(&graph, &[("x", floats(&[2, 2], &[1.0, -2.0, 3.0, 4.0]))])?;
    to_bytes(&graph).map(|_| outputs)
}

#[test]
fn cut_and_mutated_files_never_panic() {
    let (whole, mut rng) = (varied(), fastrand::Rng::with_seed(6));
    assert_eq!(attempt(whole.clone()).unwrap(), "[4, 1] -2 -1 -5 -9");
    let cut = (0..whole.len()).map(|len| whole[..len].to_vec());
    let mutated = (0..3000).map(|_| {
        let mut bytes = whole.clone();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len());
            bytes[at] =
                [rng.u8(..), bytes[at] ^ 1 << rng.u8(..8), whole[rng.usize(..whole.len())]][rng.usize(..3)];
        }
        bytes
    });
    for (case, bytes) in cut.chain(mutated).enumerate() {
        if let Err(error) = attempt(bytes) {
            assert!(!matches!(error.kind(), ErrorKind::Panic | ErrorKind::Internal), "case {case}: {error}");
        }
    }
}
