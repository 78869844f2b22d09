//! Inputs and outputs on the IO tiles, and their overlap with computing.

use opweave::ir::ExchangeStrategy::{self, JustInTime, OverlapInnerLoop, OverlapLoops, OverlapStep};
use opweave::ir::{Return, TileSet};
use opweave::prelude::*;
use opweave::{Ir, Lane, Options, Plan, Profile, Session};
use opweave_ops::{Add, MatMul, Neg, NonZero};

use super::{count, numbers};
use crate::ir::refusal;

fn with_io_tiles() -> Profile {
    let mut device = Profile::ipu_mk2();
    device.io_tiles = 128;
    device
}

fn on(device: Profile) -> Options {
    Options::default().threads(1).device(device)
}

#[track_caller]
fn assert_near(got: f64, wanted: f64) {
    assert!((got / wanted - 1.0).abs() < 1e-9, "{got} is not {wanted}");
}

/// A product of 16 batches.
fn product(strategy: ExchangeStrategy, [rows, inner, columns]: [usize; 3]) -> Result<Session> {
    // ANCHOR: overlap
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [rows, inner])?;
    let w = g.input::<f32>("w", [inner, columns])?;
    let y = MatMul.apply(&mut g, x, w)?;
    g.output("y", y)?;
    for stream in [x, w, y] {
        g.value_settings_mut(stream)?.exchange = strategy;
    }
    let mut ir = Ir::from(g);
    ir.set_batches_per_step(16, 1)?;

    let mut device = Profile::ipu_mk2();
    device.io_tiles = 128;
    let session = Session::with_options(ir, Options::default().device(device))?;
    // ANCHOR_END: overlap
    Ok(session)
}

#[test]
fn overlap_nearly_halves_a_product_whose_input_takes_as_long_to_arrive() -> Result<()> {
    // Only the product's rows are a stream, and only a sum leaves.
    let plan = |strategy| {
        let mut g = Graph::new();
        let x = g.input::<f32>("x", [2048, 2048])?.erase();
        let w = g.variable("w", Tensor::zeros(TensorInfo::new(DataType::F32, [2048, 3456]))?)?;
        let y = MatMul.apply(&mut g, x, w)?;
        let total = opweave_ops::ReduceSum::default().apply(&mut g, y, None)?;
        g.output("total", total)?;
        g.value_settings_mut(x)?.exchange = strategy;
        let mut ir = Ir::from(g);
        ir.set_batches_per_step(16, 1)?;
        Session::with_options(ir, on(with_io_tiles()))?.plan_shapes([])
    };
    let (plain, overlapped) = (plan(JustInTime)?, plan(OverlapLoops)?);
    let [stream] = &overlapped.overlapped_streams()[..] else { panic!("one stream overlaps") };
    let multiplying = plain.steps().iter().map(|step| step.estimate.seconds).fold(0.0, f64::max);
    assert!((multiplying / stream.estimate.seconds - 1.0).abs() < 0.05);
    assert!(overlapped.estimated_seconds() <= 0.6 * plain.estimated_seconds(), "{overlapped}{plain}");

    assert_eq!(
        (&*stream.name, stream.runs, stream.bytes, stream.estimate.lane),
        ("x", 16, 16 << 24, Lane::Input)
    );
    let (first, transfer) = (overlapped.steps()[0].estimate, stream.estimate.seconds / 16.0);
    assert!((transfer * 0.999..2.0 * transfer).contains(&first.start));
    assert_eq!([plain.memory().io_bytes, overlapped.memory().io_bytes], [0, 2 << 24]);
    assert_eq!(overlapped.memory().stream_bytes - plain.memory().stream_bytes, 1 << 24);
    let shows = |plan: &Plan| [plan.report("x"), plan.trace()].map(|text| text.contains("input (estimate)"));
    assert_eq!([shows(&plain), shows(&overlapped)], [[false; 2], [true; 2]]);
    Ok(())
}

#[test]
fn no_strategy_changes_a_value() -> Result<()> {
    let (x, w) = (numbers(&[16, 5, 7], 0), numbers(&[16, 7, 3], 1));
    let run =
        |strategy| product(strategy, [5, 7, 3])?.run([("x", &x), ("w", &w)]).map(|all| all["y"].clone());
    for strategy in [OverlapInnerLoop, OverlapLoops, OverlapStep] {
        assert_eq!(run(strategy)?, run(JustInTime)?);
    }
    Ok(())
}

/// Three batches of four micro-batches, with a stream each way. A rate of the device decides which stage is slowest.
fn negation(strategies: [ExchangeStrategy; 2], step_overhead: f64) -> Result<Plan> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [1 << 16])?;
    let y = Neg.apply(&mut g, x)?;
    g.set_name(y, "y")?;
    for (stream, strategy) in [x, y].into_iter().zip(strategies) {
        let settings = g.value_settings_mut(stream)?;
        (settings.tile_set, settings.exchange) = (TileSet::Io, strategy);
    }
    let (mut ir, mut device) = (Ir::from(g), with_io_tiles());
    ir.anchor(y, Return::All).and_then(|()| ir.set_batches_per_step(3, 4))?;
    device.step_overhead = step_overhead;
    Session::with_options(ir, on(device))?.plan_shapes([])
}

#[test]
fn each_strategy_hides_the_transfers_within_its_loop() -> Result<()> {
    let transfer = with_io_tiles().host.seconds(4 << 16);
    for step_overhead in [1e-7, 1e-4] {
        let plan = |input, output| negation([input, output], step_overhead);
        let seconds = |input, output| plan(input, output).map(|plan| plan.estimated_seconds());
        let computing =
            plan(JustInTime, JustInTime)?.steps().iter().map(|step| step.estimate.seconds).sum::<f64>()
                / 12.0;
        let (alone, pace) = (2.0 * transfer + computing, transfer.max(computing));
        assert_near(seconds(JustInTime, JustInTime)?, 12.0 * alone);
        assert_near(seconds(OverlapInnerLoop, OverlapInnerLoop)?, 3.0 * (alone + 3.0 * pace));
        assert_near(seconds(OverlapLoops, OverlapLoops)?, alone + 11.0 * pace);
        assert_near(seconds(OverlapStep, OverlapStep)?, 12.0 * pace);
        assert_near(seconds(JustInTime, OverlapLoops)?, 12.0 * (transfer + computing) + transfer);
    }
    Ok(())
}

#[test]
fn a_stream_on_the_io_tiles_is_copied_across() -> Result<()> {
    let plan = negation([JustInTime, OverlapLoops], 1e-6)?;
    assert_eq!((count(&plan, "Duplicate"), plan.memory().io_bytes), (2, 3 * (4 << 16)));
    let table = plan.tensors();
    assert_eq!([table.get("x")?.tile_set, table.get("y")?.tile_set], [TileSet::Io; 2]);
    assert_eq!(plan.bytes_by_device(), [4 << 16]);
    Ok(())
}

#[test]
fn a_strategy_that_cannot_be_honoured_says_why() -> Result<()> {
    let attempt = |device: Profile, len: usize, is_cut: bool| {
        let mut g = Graph::new();
        let x = g.input::<f32>("x", [len])?.erase();
        let y = if is_cut { NonZero.apply(&mut g, x)?.erase() } else { Add.apply(&mut g, x, x)? };
        g.output("y", y)?;
        g.value_settings_mut(x)?.exchange = OverlapLoops;
        Session::with_options(g, on(device))?.plan_shapes([])
    };
    assert!(refusal(attempt(Profile::ipu_mk2(), 4, false)).contains("`ipu-mk2` has no IO tiles"));
    assert!(refusal(attempt(with_io_tiles(), 4, true)).contains("stops for the host at"));
    // The IO tiles have 78 MiB, which hold one buffer of 48 but not two.
    let message = refusal(attempt(with_io_tiles(), 12 << 20, false));
    assert!(message.contains("on its IO tiles") && message.contains("second buffers"), "{message}");
    Ok(())
}
