//! Running graphs: plans per shape, folding, fusion, state, remote buffers and steps of several batches.

use std::time::Duration;

use opweave::ir::{Declared, Extent, Return};
use opweave::prelude::*;
use opweave::system::{HostLoad, HostStore, Init, RemoteLoad, RemoteStore};
use opweave::{ErrorKind, Ir, Opt, Options, Outputs, Session, SyncState};
use opweave_ops::{Add, AddInplace, Exp, MatMul, Mul, Neg, Relu, Reshape, Sigmoid, Sub};

use crate::ir::refusal;

const DOMAIN: &str = "test.session";

fn ops(plan: &opweave::Plan) -> Vec<String> {
    plan.steps().into_iter().map(|step| step.op).collect()
}

/// A graph of one `f32` input `x`, with any number of rows of 2.
fn rows_graph(build: impl FnOnce(&mut Graph, Value<f32>) -> Result<Value<f32>>) -> Result<Graph> {
    let mut g = Graph::new();
    let x = g.add_input("x", Declared::new(DataType::F32, [Extent::from("rows"), 2.into()]))?.typed(&g)?;
    let y = build(&mut g, x)?;
    g.output("y", y)?;
    Ok(g)
}

#[test]
fn one_session_serves_any_length_and_reuses_outputs() -> Result<()> {
    // ANCHOR: run
    let mut g = Graph::new();
    let x = g.add_input("x", Declared::new(DataType::F32, [Extent::from("rows"), 2.into()]))?;
    let bias = g.vector([10.0_f32, 20.0]);
    let y = Add.apply(&mut g, x, bias)?;
    g.output("y", y)?;

    let session = Session::with_options(g, Options::default().threads(2))?;
    let mut outputs = session.run([("x", &Tensor::from([[1.0_f32, 2.0]]))])?;
    assert_eq!(outputs["y"].data::<f32>()?, [11.0, 22.0]);

    // The next run writes into the same memory.
    let address = outputs["y"].bytes().as_ptr();
    session.run_into([("x", &Tensor::from([[3.0_f32, 4.0]]))], &mut outputs)?;
    assert_eq!(outputs["y"].bytes().as_ptr(), address);
    // ANCHOR_END: run
    let kept = outputs["y"].clone();
    session.run_into([("x", &Tensor::from([[0.0_f32, 0.0]]))], &mut outputs)?;
    assert_eq!((kept.data::<f32>()?, outputs[0].data::<f32>()?), (&[13.0, 24.0][..], &[10.0, 20.0][..]));
    for rows in [3, 0, 1, 3] {
        let y = &session.run([("x", &Tensor::new([rows, 2], vec![1.0_f32; rows * 2])?)])?[0];
        assert_eq!(y, &Tensor::new([rows, 2], [11.0_f32, 21.0].repeat(rows))?);
    }
    Ok(())
}

#[test]
fn wrong_inputs_are_named_and_the_session_still_works() -> Result<()> {
    let session = Session::new(rows_graph(|g, x| Neg.apply(g, x))?)?;
    let good = Tensor::from([[1.0_f32, 2.0]]);
    let cases = [
        (session.run([]), "input `x`: it was not given\nhelp: give it a tensor of f32[rows, 2]"),
        (session.run([("X", &good)]), "there is no input `X`\nhelp: did you mean `x`?"),
        (session.run([("x", &good), ("x", &good)]), "the input `x` was given twice"),
        (
            session.run([("x", &[1.0_f32, 2.0].into())]),
            "input `x`: expected f32[rows, 2], but was given f32[2]",
        ),
        (
            session.run([("x", &[[1.0_f64, 2.0]].into())]),
            "input `x`: expected float32, but was given float64\nhelp: convert it first; in NumPy, `array.astype(\"float32\")`",
        ),
    ];
    cases.into_iter().for_each(|(result, want)| assert_eq!(refusal(result), want));
    assert_eq!(session.run([("x", &good)])?[0], [[-1.0_f32, -2.0]].into());
    Ok(())
}

#[test]
fn constants_fold_and_elementwise_ops_fuse_unless_told_not_to() -> Result<()> {
    let graph = rows_graph(|g, x| {
        let w = g.vector([1.0_f32, 2.0]);
        let folded = Neg.apply(g, w)?;
        let _dead = Exp.apply(g, x)?;
        let sum = Add.apply(g, x, folded)?;
        Relu.apply(g, sum)
    })?;
    let x = Tensor::from([[3.0_f32, 1.0]]);
    for (opt, want) in [(Opt::Full, &["Add+Relu"][..]), (Opt::None, &["Neg", "Add", "Relu"])] {
        let session = Session::with_options(graph.clone(), Options::default().opt(opt))?;
        assert_eq!(ops(&session.plan([("x", &x)])?), want);
        assert_eq!(session.run([("x", &x)])?[0], [[2.0_f32, 0.0]].into());
    }
    Ok(())
}

#[op(domain = DOMAIN, elementwise)]
fn square<T: Real>(x: T) -> T {
    x * x
}

#[op(domain = DOMAIN, elementwise)]
fn lerp<T: Real>(from: T, to: T, #[attr] weight: f32) -> T {
    from + (to - from) * T::of(weight)
}

#[test]
fn outside_ops_become_the_epilogue_of_a_product() -> Result<()> {
    let mut g = Graph::new();
    let (x, residual) = (g.input::<f32>("x", [70, 3])?, g.input::<f32>("residual", [70, 90])?);
    let ramp = |shape: [usize; 2]| {
        Tensor::new(shape, (0..shape[0] * shape[1]).map(|i| (i % 7) as f32 - 3.0).collect::<Vec<_>>())
    };
    let w = g.constant(ramp([3, 90])?);
    let y = MatMul.apply(&mut g, x, w)?;
    let y = Square.apply(&mut g, y)?;
    let y = Lerp { weight: 0.25 }.apply(&mut g, y, residual)?;
    let y = Neg.apply(&mut g, y)?;
    g.output("y", y)?;
    let (x, residual) = (ramp([70, 3])?, ramp([70, 90])?);
    let inputs = [("x", &x), ("residual", &residual)];
    let fused = Session::new(g.clone())?;
    let steps = ops(&fused.plan(inputs)?);
    assert!(steps.len() == 1 && steps[0].ends_with("+Square+Lerp+Neg"), "{steps:?}");
    assert_eq!(
        fused.run(inputs)?[0],
        Session::with_options(g, Options::default().opt(Opt::None))?.run(inputs)?[0]
    );
    Ok(())
}

#[test]
fn a_region_with_broadcasts_and_several_outputs_is_one_step_and_changes_no_bit() -> Result<()> {
    for dtype in [DataType::F32, DataType::F16] {
        let mut g = Graph::new();
        let shapes: [(&str, &[usize]); 3] = [("x", &[40, 9, 300]), ("row", &[300]), ("column", &[40, 1, 1])];
        let [x, row, column] =
            shapes.map(|(name, shape)| g.add_input(name, TensorInfo::new(dtype, shape)).unwrap());
        let shifted = Add.apply(&mut g, x, row)?;
        let scaled = Mul.apply(&mut g, shifted, column)?;
        let (gate, rest) = (Sigmoid.apply(&mut g, scaled)?, Sub.apply(&mut g, scaled, x)?);
        [gate, rest, shifted].into_iter().try_for_each(|output| g.add_output(output))?;

        let tensors = shapes.map(|(_, shape)| {
            let values = (0..shape.iter().product()).map(|i: usize| (i % 101) as f32 / 17.0 - 3.0);
            match dtype {
                DataType::F16 => Tensor::new(shape, values.map(f16::from_f32).collect::<Vec<_>>()).unwrap(),
                _ => Tensor::new(shape, values.collect::<Vec<_>>()).unwrap(),
            }
        });
        let inputs = || shapes.iter().map(|(name, _)| *name).zip(&tensors);
        let fused = Session::with_options(g.clone(), Options::default().threads(2))?;
        assert_eq!(ops(&fused.plan(inputs())?), ["Add+Mul+Sigmoid+Sub"]);
        let plain = Session::with_options(g, Options::default().opt(Opt::None).threads(1))?;
        assert_eq!(*fused.run(inputs())?, *plain.run(inputs())?);
    }
    Ok(())
}

#[op(domain = DOMAIN)]
fn positives(#[shape(n)] x: In<f32>, #[shape(n)] mut y: DynOut<f32>) -> Result<()> {
    let kept: Vec<_> = x.iter().copied().filter(|&value| value > 0.0).collect();
    y.alloc(&[kept.len()])?.copy_from_slice(&kept);
    Ok(())
}

#[test]
fn the_plan_is_cut_where_a_shape_depends_on_data() -> Result<()> {
    let mut g = Graph::new();
    let (x, shape) = (g.input::<f32>("x", [4])?, g.input::<i64>("shape", [2])?);
    let negated = Neg.apply(&mut g, x)?;
    let kept = Positives.apply(&mut g, negated)?;
    let doubled = Add.apply(&mut g, kept, kept)?;
    let computed = Neg.apply(&mut g, shape)?;
    let y = Reshape::default().apply(&mut g, doubled, computed)?;
    g.output("y", y)?;
    let session = Session::new(g)?;
    let run = |x: [f32; 4], shape: [i64; 2]| session.run([("x", &x.into()), ("shape", &shape.into())]);
    assert_eq!(run([-1.0, 2.0, -3.0, 4.0], [-1, 1])?[0], [[2.0_f32, 6.0]].into());
    assert_eq!(run([-1.0, 2.0, -3.0, 4.0], [1, -1])?[0], [[2.0_f32], [6.0]].into());
    assert_eq!(run([-1.0, -2.0, -3.0, -4.0], [-2, 1])?[0], [[2.0_f32, 4.0], [6.0, 8.0]].into());
    let plan = session.plan_shapes([])?;
    assert!(ops(&plan) == ["Neg"] && plan.cut_at().unwrap().contains("(Positives)"), "{plan}");
    Ok(())
}

#[op(domain = DOMAIN)]
fn first_or_panic(#[shape(n)] x: In<f32>, #[shape()] mut y: Out<f32>) {
    y[0] = x[0];
}

#[test]
fn a_panic_in_a_kernel_is_an_error_that_names_the_node() -> Result<()> {
    let mut g = Graph::new();
    let x = g.add_input("x", DataType::F32)?;
    let y = FirstOrPanic.apply(&mut g, x)?;
    g.set_node_name(g.producer(y).unwrap(), "head")?;
    g.add_output(y)?;
    let session = Session::new(g)?;
    let error = session.run([("x", &Tensor::vector([0.0_f32; 0]))]).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Panic && error.to_string().starts_with("node `head` (FirstOrPanic): "),
        "{error}"
    );
    assert_eq!(session.run([("x", &[5.0_f32].into())])?[0], Tensor::scalar(5.0_f32));
    let message = refusal(session.run([("x", &[[5.0_f32]].into())]));
    assert!(message.contains("`x` must be [n] and is [1, 1]"), "{message}");
    Ok(())
}

#[test]
fn a_deadline_stops_an_endless_loop() -> Result<()> {
    let mut body = Graph::new();
    body.input::<i64>("iteration", [])?;
    let condition = body.input::<bool>("condition", [])?;
    let carried = body.input::<f32>("carried", [])?;
    body.add_output(condition)?;
    body.add_output(carried)?;
    let mut g = Graph::new();
    let start = g.scalar(0.0_f32).erase();
    let end = g.while_loop(&Subgraph::new(body)?, None, None, &[start], &[])?[0];
    g.add_output(end)?;
    let session = Session::with_options(g, Options::default().deadline(Duration::from_millis(5)))?;
    assert_eq!(session.run([]).unwrap_err().kind(), ErrorKind::Deadline);
    Ok(())
}

#[test]
fn threads_share_one_session() -> Result<()> {
    let graph = rows_graph(|g, x| {
        let w = g.constant([[1.0_f32, 2.0], [3.0, 4.0]]);
        MatMul.apply(g, x, w)
    })?;
    let session = Session::with_options(graph, Options::default().threads(2).cached_plans(3))?;
    let serve = |thread: usize| {
        let mut outputs = Outputs::default();
        for rows in (0..40).map(|call| (call + thread) % 7) {
            session
                .run_into([("x", &Tensor::new([rows, 2], vec![thread as f32; rows * 2])?)], &mut outputs)?;
            assert_eq!(outputs[0].data::<f32>()?, [4.0 * thread as f32, 6.0 * thread as f32].repeat(rows));
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        [1, 2, 3, 4]
            .map(|thread| scope.spawn(move || serve(thread)))
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn variables_last_and_each_copy_knows_when_it_is_stale() -> Result<()> {
    // ANCHOR: variables
    let mut g = Graph::new();
    let (total, count) = (g.variable("total", [0.0_f32])?, g.variable("count", [0_i32])?);
    let (x, one) = (g.input::<f32>("x", [1])?, g.vector([1_i32]));
    AddInplace.apply(&mut g, total, x)?;
    AddInplace.apply(&mut g, count, one)?;

    let session = Session::new(g)?;
    session.run([("x", &[2.0_f32].into())])?;
    session.run([("x", &[3.0_f32].into())])?;
    assert_eq!(session.sync_state("total")?, SyncState::DeviceNewer);
    assert_eq!(session.read_variable("total")?, [5.0_f32].into());
    // ANCHOR_END: variables
    assert_eq!(
        (session.sync_state("total")?, session.host_copy("count")?),
        (SyncState::InSync, [0_i32].into())
    );

    // Uploading one variable must not roll the other back to its stale host copy.
    session.set_host_copy("total", [100.0_f32])?;
    assert_eq!(session.sync_state("total")?, SyncState::HostNewer);
    session.weights_from_host()?;
    session.run([("x", &[1.0_f32].into())])?;
    session.weights_to_host()?;
    assert_eq!(
        (session.host_copy("total")?, session.host_copy("count")?),
        ([101.0_f32].into(), [3_i32].into())
    );
    assert!(
        refusal(session.write_variable("total", [1.0_f32, 2.0])).contains("is f32[1], but was given f32[2]")
    );
    assert!(refusal(session.read_variable("totl")).contains("did you mean `total`?"));
    Ok(())
}

#[test]
fn anchors_return_as_their_type_says() -> Result<()> {
    // ANCHOR: anchors
    let mut g = Graph::new();
    let x = g.input::<i32>("x", [])?;
    let values: Vec<_> = (1..=4)
        .map(|factor| {
            let factor = g.scalar(factor);
            Mul.apply(&mut g, x, factor)
        })
        .collect::<Result<_>>()?;

    let mut ir = Ir::from(g);
    ir.set_batches_per_step(4, 2)?; // 4 batches of 2 micro-batches
    for (&value, returned) in values.iter().zip([Return::All, Return::EveryN(2), Return::Final, Return::Sum])
    {
        ir.anchor(value, returned)?;
    }
    let outputs = Session::new(ir.clone())?.run([("x", &[[1, 2], [3, 4], [5, 6], [7, 8]].into())])?;
    assert_eq!(outputs[0], [[1, 2], [3, 4], [5, 6], [7, 8]].into());
    assert_eq!(outputs[1], [[6, 8], [14, 16]].into());
    assert_eq!((&outputs[2], &outputs[3]), (&Tensor::scalar(24), &Tensor::scalar(144)));
    // ANCHOR_END: anchors
    assert!(
        ir.anchor(x, Return::EveryN(3)).is_err()
            && ir.set_batches_per_step(3, 1).is_err()
            && ir.set_batches_per_step(0, 1).is_err()
    );
    assert!(
        refusal(Session::new(ir)?.run([("x", &[1, 2].into())])).contains("expected the leading axes [4, 2]")
    );
    Ok(())
}

#[test]
fn host_streams_advance_in_order() -> Result<()> {
    // ANCHOR: streams
    let mut g = Graph::new();
    let template = Init::like(&TensorInfo::new(DataType::F32, [1])).apply(&mut g)?;
    let first = HostLoad { stream: "in".into() }.apply(&mut g, template)?;
    let second = HostLoad { stream: "in".into() }.apply(&mut g, template)?;
    let difference = Sub.apply(&mut g, second, first)?;
    HostStore { stream: "out".into() }.apply(&mut g, difference)?;

    let session = Session::new(g)?;
    session.push_stream("in", [1.0_f32])?;
    session.push_stream("in", [5.0_f32])?;
    session.run([])?;
    assert_eq!(session.take_stream("out")?, [[4.0_f32].into()]);
    // ANCHOR_END: streams
    assert!(refusal(session.run([])).contains("the host stream `in` has no tensor left"));
    Ok(())
}

#[test]
fn loads_and_stores_of_a_buffer_keep_their_order() -> Result<()> {
    let mut g = Graph::new();
    let (x, row) = (g.input::<f32>("x", [2])?, g.input::<u32>("row", [])?.erase());
    let old = RemoteLoad { bufferid: 7 }.apply(&mut g, x, Some(row))?;
    RemoteStore { bufferid: 7 }.apply(&mut g, x, Some(row))?;
    let new = RemoteLoad { bufferid: 7 }.apply(&mut g, x, Some(row))?;
    g.node_settings_mut(g.producer(new).unwrap())?.schedule_priority = 100.0;
    g.output("new", new)?;
    g.output("old", old)?;
    let mut ir = Ir::from(g);
    ir.add_remote_buffer(7, TensorInfo::new(DataType::F32, [2]), 3)?;

    let session = Session::new(ir)?;
    let run = |x: [f32; 2], row: u32| session.run([("x", &x.into()), ("row", &Tensor::scalar(row))]);
    session.write_remote(7, 2, &[1.0_f32, 2.0].into())?;
    assert_eq!(*run([3.0, 4.0], 2)?, [[3.0_f32, 4.0].into(), [1.0_f32, 2.0].into()]);
    assert_eq!(run([5.0, 6.0], 2)?["old"], [3.0_f32, 4.0].into());
    assert_eq!(session.read_remote(7, 2)?, [5.0_f32, 6.0].into());
    assert!(refusal(run([0.0; 2], 1)).contains("remote buffer 7: row 1 was never written"));
    assert!(refusal(run([0.0; 2], 3)).contains("remote buffer 7: row 3 is out of range"));
    assert_eq!(session.plan_shapes([])?.memory().remote_bytes, 24);
    Ok(())
}

#[test]
fn a_transfer_that_cannot_fit_its_buffer_is_refused_before_the_run() -> Result<()> {
    let planned = |shape: [usize; 2], row: i32| {
        let mut g = Graph::new();
        let (x, y, row) = (g.input::<f32>("x", [2, 3])?, g.input::<f32>("y", shape)?, g.scalar(row).erase());
        RemoteStore { bufferid: 0 }.apply(&mut g, x, None)?;
        RemoteStore { bufferid: 0 }.apply(&mut g, y, Some(row))?;
        Session::new(g)?.plan_shapes([])
    };
    // An id that nobody registered gets one row.
    assert_eq!(planned([2, 3], 0)?.memory().remote_bytes, 24);
    assert!(refusal(planned([2, 3], 1)).contains("row 1 is out of range: the buffer has 1"));
    assert!(refusal(planned([3, 2], 0)).contains("a row is f32[2, 3], but the tensor is f32[3, 2]"));
    Ok(())
}

#[op(domain = DOMAIN, elementwise)]
fn cube<T: Real>(x: T) -> T {
    x * x * x
}

#[pattern(Mul(Square(x), x))]
fn cube_many_rows(g: &mut Graph, x: Value) -> Result<Option<Value>> {
    (g.shape(x)?[0] > 3).then(|| Cube.apply(g, x)).transpose()
}

#[test]
fn a_plan_does_not_depend_on_the_lengths_that_came_before() -> Result<()> {
    let graph = rows_graph(|g, x| Square.apply(g, x).and_then(|square| Mul.apply(g, square, x)))?;
    for lengths in [[2, 5, 3, 6], [5, 2, 6, 3]] {
        let session = Session::new(graph.clone())?;
        for rows in lengths {
            let plan = session.plan_shapes([("x", TensorInfo::new(DataType::F32, [rows, 2]))])?;
            assert_eq!(ops(&plan), [if rows > 3 { "Cube" } else { "Square+Mul" }]);
        }
    }
    Ok(())
}

#[test]
fn no_pattern_looks_through_memory_that_changes() -> Result<()> {
    let mut g = Graph::new();
    let (x, flat, square) = (g.input::<f32>("x", [2, 2])?, g.vector([4_i64]), g.vector([2_i64, 2]));
    let row = Reshape::default().apply(&mut g, x, flat)?;
    let doubled = AddInplace.apply(&mut g, row, row)?;
    let back = Reshape::default().apply(&mut g, row, square)?;
    g.run_before(g.producer(doubled).unwrap(), g.producer(back).unwrap())?;
    let y = opweave_ops::Expand.apply(&mut g, back, square)?;
    g.output("y", y)?;
    let outputs = Session::new(g)?.run([("x", &[[1.0_f32, 2.0], [3.0, 4.0]].into())])?;
    assert_eq!(outputs[0], [[2.0_f32, 4.0], [6.0, 8.0]].into());
    Ok(())
}
