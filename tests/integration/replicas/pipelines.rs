//! Pipelines: their results, their memory and their bubble.

use opweave::ir::{BatchAxis, ExecutionContext};
use opweave::prelude::*;
use opweave::{Ir, Lane, Options, Profile, Session};
use opweave_ops::{Add, AddInplace, Mul, Optimizer, Sqrt, Training};
use opweave_tests::network::Network;

use super::{assert_refused, counting};

fn on(devices: u32) -> Options {
    Options::default().threads(1).device(Profile::ipu_mk2()).devices(devices)
}

fn in_stage<R>(g: &mut Graph, stage: u32, build: impl FnOnce(&mut Graph) -> R) -> R {
    g.with_settings(|settings| settings.pipeline_stage = Some(stage), build)
}

#[test]
fn a_pipeline_gives_what_the_micro_batches_give_in_turn() -> Result<()> {
    for micro_batches in [1, 2, 7] {
        let mut g = Graph::new();
        let (x, scale) = (g.input::<f32>("x", [2])?.erase(), g.input::<f32>("scale", [1])?.erase());
        g.value_settings_mut(scale)?.batch_axis = BatchAxis::None;
        let (total, last) = (g.variable("total", [0.0_f32; 2])?, g.variable("last", [0.0_f32; 2])?);
        // Stages 0 and 2 share a device, so the square waits there.
        let square = in_stage(&mut g, 0, |g| Mul.apply(g, x, x))?;
        let scaled =
            in_stage(&mut g, 1, |g| Sqrt.apply(g, square).and_then(|root| Mul.apply(g, root, scale)))?;
        let y = in_stage(&mut g, 2, |g| Add.apply(g, square, scaled))?;
        AddInplace.apply(&mut g, total, y)?;
        g.with_settings(
            |settings| settings.context = ExecutionContext::AccumulateOuter,
            |g| AddInplace.apply(g, last, y),
        )?;
        g.output("y", y)?;

        // ANCHOR: pipeline
        g.place(2)?;
        let mut ir = Ir::from(g);
        ir.pipeline(micro_batches)?;
        // ANCHOR_END: pipeline

        let (session, x) = (Session::with_options(ir, on(2))?, counting(&[micro_batches, 2]));
        let wanted: Vec<_> = x.to_f64s()?.into_iter().map(|x| x * x + 10.0 * x).collect();
        let y = &session.run([("x", &x), ("scale", &[10.0_f32].into())])?["y"];
        assert_eq!((y.shape(), &y.to_f64s()?), (x.shape(), &wanted));
        let sums = [0, 1].map(|column| wanted.iter().skip(column).step_by(2).sum::<f64>());
        assert_eq!(session.read_variable("total")?.to_f64s()?, sums);
        assert_eq!(session.read_variable("last")?.to_f64s()?, wanted[wanted.len() - 2..]);
    }
    Ok(())
}

/// Values skip stages and come back to devices in every way, and wait for several readers.
#[test]
fn random_placements_give_what_one_device_gives() -> Result<()> {
    for seed in 0..25 {
        let (mut rng, mut g) = (fastrand::Rng::with_seed(seed), Graph::new());
        let total = g.variable("total", [0.0_f32; 4])?;
        let mut values = vec![g.input::<f32>("x", [4])?.erase(), g.variable("w", counting(&[4]))?];
        for _ in 0..rng.usize(2..12) {
            let (a, b, device) = (values[values.len() - 1], values[rng.usize(..values.len())], rng.u32(..3));
            let node = |g: &mut Graph| match rng.u8(..3) {
                0 => Add.apply(g, a, b),
                1 => Mul.apply(g, a, b).and_then(|product| opweave_ops::Tanh.apply(g, product)),
                _ => opweave_ops::Identity.apply(g, b),
            };
            let value = g.with_settings(|settings| settings.virtual_graph = Some(device), node)?;
            values.push(value);
        }
        AddInplace.apply(&mut g, total, values[values.len() - 1])?;
        let y = Add.apply(&mut g, values[0], values[rng.usize(..values.len())])?;
        g.output("y", y).and_then(|()| g.place(3))?;

        let (micro_batches, mut in_turn, mut pipelined) = (rng.usize(2..9), Ir::from(g.clone()), Ir::from(g));
        in_turn.set_batches_per_step(1, micro_batches).and_then(|()| pipelined.pipeline(micro_batches))?;
        let results = |ir| {
            let session = Session::with_options(ir, on(3))?;
            let outputs = session.run([("x", &counting(&[micro_batches, 4]))])?;
            Ok::<_, opweave::Error>([outputs["y"].clone(), session.read_variable("total")?])
        };
        assert_eq!(results(pipelined)?, results(in_turn)?, "seed {seed}");
    }
    Ok(())
}

#[test]
fn without_a_pipeline_the_outer_context_also_runs_once_a_batch() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [1])?.erase();
    let (total, weight) = (g.variable("total", [0.0_f32])?, g.variable("weight", [0.0_f32])?);
    let total = AddInplace.apply(&mut g, total, x)?;
    let outer =
        |settings: &mut opweave::ir::NodeSettings| settings.context = ExecutionContext::AccumulateOuter;
    let updated = g.with_settings(outer, |g| AddInplace.apply(g, weight, total))?;
    g.output("updated", updated)?;
    let mut ir = Ir::from(g);
    ir.set_batches_per_step(2, 3)?;
    assert_refused(Session::new(ir.clone()), "`updated` is computed only once in a batch");
    ir.anchor(updated, opweave::ir::Return::Final)?;
    // The totals after each batch are 3 and 15.
    assert_eq!(Session::new(ir)?.run([("x", &counting(&[2, 3, 1]))])?["updated"], Tensor::from([18.0_f32]));
    Ok(())
}

#[test]
fn a_pipeline_trains_a_model_that_no_one_device_holds() -> Result<()> {
    let network = Network { widths: &[64; 9], batch: 1 };
    let (x, y) = network.data(2, 0);
    let plan = |devices| {
        // The weights, their accumulators and Adam's state take 520 KiB.
        let options = Options::default().threads(1).memory(200 << 10).offload(false);
        let training = Training::new(Optimizer::adam(0.1)).accumulate(2).pipeline(devices).session(options);
        network.start(training)?.plan([("x", &x), ("y", &y)])
    };
    assert_refused(plan(2), "out of memory");
    let by_device = plan(4)?.bytes_by_device();
    assert!(by_device.len() == 4 && by_device.iter().all(|&bytes| bytes > 128 << 10), "{by_device:?}");
    Ok(())
}

#[test]
fn what_would_change_a_result_is_refused_and_leaves_the_graph() -> Result<()> {
    let mut g = Graph::new();
    let (x, v) = (g.input::<f32>("x", [1])?.erase(), g.variable("v", [0.0_f32])?);
    let y = in_stage(&mut g, 1, |g| Add.apply(g, x, v))?;
    let (mut early, mut racing) = (g.clone(), g);
    in_stage(&mut early, 0, |g| Sqrt.apply(g, y))?;
    in_stage(&mut racing, 2, |g| AddInplace.apply(g, v, y))?;
    for (graph, words) in [(early, "no node can wait for one of a later"), (racing, "changes in stage 2")] {
        let (text, mut ir) = (graph.to_string(), Ir::from(graph));
        assert_refused(ir.pipeline(3), words);
        assert_refused(ir.pipeline(0), "at least one micro-batch");
        assert_refused(ir.pipeline(usize::MAX), "would have too many nodes");
        assert_eq!(ir.graph().to_string(), text);
    }
    Ok(())
}

#[test]
fn devices_overlap_and_the_bubble_shrinks_with_more_micro_batches() -> Result<()> {
    let network = Network { widths: &[256; 5], batch: 64 };
    let plan = |micro_batches| {
        let training =
            Training::new(Optimizer::sgd(0.1)).accumulate(micro_batches).pipeline(4).session(on(1));
        let (x, y) = network.data(64 * micro_batches, 0);
        network.start(training)?.plan([("x", &x), ("y", &y)])
    };
    let (few, many) = (plan(1)?, plan(12)?);
    let steps = many.steps();
    assert!(steps.iter().any(|step| step.op == "DeviceCopy"));
    let busy_at = |time: f64| {
        let computing = steps.iter().map(|step| step.estimate).filter(|step| step.lane == Lane::Compute);
        computing.filter(|step| (step.start..step.start + step.seconds).contains(&time)).count()
    };
    assert_eq!(steps.iter().map(|step| busy_at(step.estimate.start)).max(), Some(4));
    assert!(
        few.bubble() > 0.6 && many.bubble() < few.bubble() - 0.2,
        "{} and {}",
        few.bubble(),
        many.bubble()
    );
    assert!(many.report("pipeline").contains("class=\"bubble\""));
    Ok(())
}

#[test]
fn only_what_is_costly_to_compute_again_waits_and_only_while_it_is_in_flight() -> Result<()> {
    let build = || {
        let mut g = Graph::new();
        let mut x = g.input::<f32>("x", [64, 64])?.erase();
        for layer in 0..4_u32 {
            let weights = Vec::from_iter(
                (0..4096_u16).map(|at| f32::from((at * 7 + layer as u16) % 11) / 200.0 - 0.02),
            );
            let w = g.variable(&format!("w{layer}"), Tensor::new([64, 64], weights)?)?;
            let layer_of = |g: &mut Graph| {
                let product = opweave_ops::MatMul.apply(g, x, w)?;
                let square = Mul.apply(g, product, product)?;
                let cube = Mul.apply(g, square, product)?;
                Add.apply(g, cube, product)
            };
            x = g.with_settings(|settings| settings.virtual_graph = Some(layer / 3), layer_of)?;
        }
        let mean = |g: &mut Graph| opweave_ops::ReduceMean::default().apply(g, x, None);
        let loss = g.with_settings(|settings| settings.virtual_graph = Some(1), mean)?;
        Ok::<_, opweave::Error>((g, loss))
    };
    let train = |training: Training, micro_batches: usize| {
        let (g, loss) = build()?;
        let x = Vec::from_iter((0..4096 * micro_batches).map(|at| (at % 13) as f32 / 13.0));
        let x = Tensor::new([64 * micro_batches, 64], x)?;
        let mut trainer = training.accumulate(micro_batches).session(on(2)).start(g, loss)?;
        trainer.step([("x", &x)])?;
        Ok::<_, opweave::Error>((
            trainer.session().read_variable("w0")?.to_f64s()?,
            trainer.plan([("x", &x)])?,
        ))
    };
    let plain = || Training::new(Optimizer::sgd(0.1));
    let ((wanted, _), (got, few)) = (train(plain(), 4)?, train(plain().pipeline(2), 4)?);
    assert!(got.iter().zip(wanted).all(|(got, wanted)| (got - wanted).abs() < 1e-6));
    // Three micro-batches are in flight, each with the first device's three products. One of them is being worked on.
    let tensors = |plan: &opweave::Plan| plan.memory().activation_floor_bytes / (4096 * 4);
    assert!(tensors(&few) <= 3 * 3 + 7, "{few}");
    assert_eq!(tensors(&train(plain().pipeline(2), 12)?.1), tensors(&few));
    Ok(())
}
