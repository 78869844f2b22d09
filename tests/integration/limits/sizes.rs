//! Each limit: it refuses by name, and can be raised.

use opweave::format::onnx::from_bytes;
use opweave::format::onnx::proto::{AttributeProto, Message, ValueInfoProto};
use opweave::system::{RemoteLoad, RemoteStore};

use super::*;

fn run(model: &Model) -> Result<opweave::Outputs> {
    Session::new(model.import()?)?.run([])
}

#[test]
fn rank_is_limited_wherever_a_shape_comes_from() {
    let ones = TensorInfo::new(DataType::F32, [1; 65]);
    let computed = from_zeros(&[1; 65], [node("Neg", "x", "y")]);
    let stored = graph("", [node("Neg", "x", "y")], "y").constant("x", Tensor::zeros(ones.clone()).unwrap());
    for model in [computed, stored].map(|main| Model::new(18, main)) {
        refused(
            run(&model),
            ErrorKind::Limit,
            "it has 65 axes, but the limit `rank` is 64\nhelp: if that is meant",
        );
        assert_eq!(with("rank", 65).scope(|| run(&model)).unwrap()[0].info(), &ones);
    }
    let open = graph("x", [], "x");
    refused(
        Model::new(18, open.clone().typed("x", ones.clone())).import(),
        ErrorKind::Limit,
        "input `x`: it has 65",
    );
    let session = Session::new(Model::new(18, open).import().unwrap()).unwrap();
    refused(session.run([("x", &Tensor::zeros(ones).unwrap())]), ErrorKind::Limit, "input `x`: it has 65");
}

#[test]
fn messages_are_counted() {
    let mut main = graph("x", [], "x");
    main.value_info = vec![ValueInfoProto::default(); 100];
    let model = Model::new(18, main);
    refused(with("messages", 103).scope(|| model.import()), ErrorKind::Limit, "the limit `messages` is 103");
    with("messages", 104).scope(|| model.import()).unwrap();
    // The count of a refused file does not reach the next.
    assert!(AttributeProto::decode(&b"\x2a\0"[..]).is_ok() && from_bytes(model.bytes()).is_ok());
}

#[test]
fn a_tensor_is_refused_before_it_is_allocated() {
    let sum = |len| {
        Model::new(
            18,
            from_zeros(&[len], [node("CumSum", "x zero", "y")]).constant("zero", Tensor::scalar(0_i64)),
        )
    };
    refused(
        run(&sum(1 << 40)),
        ErrorKind::Limit,
        "it needs 4398046511104 bytes, but the limit `tensor_bytes`",
    );
    refused(
        with("tensor_bytes", u64::MAX).scope(|| run(&sum(1 << 58))),
        ErrorKind::OutOfMemory,
        "cannot allocate",
    );

    let session = |bytes| {
        Session::with_options(sum(1 << 19).import()?, Options::default().limits(with("tensor_bytes", bytes)))
    };
    refused(session(1 << 20).unwrap().run([]), ErrorKind::Limit, "the limit `tensor_bytes` is 1048576");
    session(2 << 20).unwrap().run([]).unwrap();
}

#[test]
fn the_text_of_strings_counts() {
    let text = Tensor::from_strings([1], vec!["x".repeat(1000)]).unwrap();
    for op in ["Expand", "Tile"] {
        let main = graph("", [node(op, "text count", "y")], "y").constant("count", [2000_i64]);
        let model = Model::new(18, main.constant("text", text.clone()));
        refused(with("tensor_bytes", 1 << 20).scope(|| run(&model)), ErrorKind::Limit, "`tensor_bytes`");
        assert_eq!(run(&model).unwrap()[0].len(), 2000);
    }
}

#[test]
fn what_an_op_allocates_for_itself_counts() {
    let rows = graph("i going", [], "going i");
    let cases = [
        (&[1, 20_011, 1][..], node("DFT", "x", "y"), "(Fft, in DFT): it needs"),
        (&[50_000], node("Cast", "x", "y").with("to", 8), "it needs"),
        (&[50_000], node("SplitToSequence", "x", "y"), "a sequence of 50000 parts: it needs"),
        (&[], node("Loop", "", "y").with_graph("body", rows), "scan output 0: it needs"),
    ];
    for (shape, node, words) in cases {
        let model = Model::new(17, from_zeros(shape, [node]));
        refused(with("tensor_bytes", 1 << 20).scope(|| run(&model)), ErrorKind::Limit, words);
    }
}

#[test]
fn an_input_that_decides_a_shape_is_short() {
    let long = Tensor::zeros(TensorInfo::new(DataType::I64, [5_000_000])).unwrap();
    refused(
        opweave::eval(opweave_ops::Tile, [Tensor::scalar(1.0_f32), long]),
        ErrorKind::Limit,
        "input 1 decides a shape",
    );
}

#[test]
fn what_is_too_much_to_fold_is_left_to_the_run() -> Result<()> {
    let model = Model::new(18, from_zeros(&[64, 64], [node("Exp", "x", "y")]));
    let steps = |work| {
        let session =
            Session::with_options(model.import()?, Options::default().limits(with("folding_work", work)))?;
        assert_eq!(session.run([])?[0].data::<f32>()?, [1.0; 4096]);
        session.plan([]).map(|plan| plan.steps().len())
    };
    assert_eq!((steps(1 << 20)?, steps(0)?), (0, 1));
    Ok(())
}

/// Each level calls the one below twice.
fn doubling(levels: usize) -> Result<Subgraph> {
    (0..levels)
        .try_fold(None, |below: Option<Subgraph>, _| {
            let mut g = Graph::new();
            let x = g.input::<f32>("x", [2])?.erase();
            let twice = |x, below| g.call(below, &[x]).map(|outputs| outputs[0]);
            let y = below.iter().chain(&below).try_fold(x, twice)?;
            g.add_output(y)?;
            Subgraph::new(g).map(Some)
        })
        .map(Option::unwrap)
}

#[test]
fn nested_calls_are_inferred_once_each_and_counted_as_inlined() {
    with("nodes", u64::MAX).scope(|| doubling(40)).unwrap();
    refused(
        doubling(40),
        ErrorKind::Limit,
        "4194302 nodes once its calls are inlined, but the limit `nodes`",
    );
    refused(
        with("nesting", 3).scope(|| doubling(5)),
        ErrorKind::Limit,
        "nested 4 deep, but the limit `nesting`",
    );
}

#[test]
fn nested_scans_are_inferred_once_each() {
    let scan = |body, _| {
        let scan = node("Scan", "row", "y").with_graph("body", body).with("num_scan_inputs", 1);
        graph("row", [scan], "y")
    };
    let main = (0..24).fold(graph("row", [node("Neg", "row", "y")], "y"), scan);
    Model::new(18, main.typed("row", TensorInfo::new(DataType::F32, [1; 24]))).import().unwrap();
}

#[test]
fn one_constraint_against_many_remote_accesses_is_settled_in_a_pass() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [1])?.erase();
    let store = |g: &mut Graph| g.add_node(RemoteStore { bufferid: 0 }, &[Some(x)], &[]);
    let mut stores = (0..5000).map(|_| store(&mut g)).collect::<Result<Vec<_>>>()?;
    let load = g.add_node(RemoteLoad { bufferid: 0 }, &[Some(x)], &[true])?;
    g.run_before(stores[4999], stores[10])?;
    stores[10..].rotate_right(1);
    stores.push(load);
    assert_eq!(g.schedule(opweave::Scheduler::Plain)?, stores);
    Ok(())
}
