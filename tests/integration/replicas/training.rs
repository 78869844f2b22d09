//! However a batch is spread over replicas and devices, training gives the weights that one replica would.

use opweave::ir::TensorLocation;
use opweave::prelude::*;
use opweave::replica::{CommGroup, Retrieval, VariableSettings};
use opweave::{Ir, Options};
use opweave_ops::{BatchNormalization, Cast, Mul, Optimizer, ReduceMean, Trainer, Training};
use opweave_tests::network::{Network, UNEVEN, difference};

use super::{assert_refused, counting};

fn over(replicas: usize) -> Options {
    Options::default().threads(1).replicas(replicas)
}

fn adam() -> Training {
    Training::new(Optimizer::adamw(0.01, 0.1))
}

fn at(batch: usize) -> Network {
    Network { widths: UNEVEN, batch }
}

#[track_caller]
fn assert_alike(why: &str, found: &Trainer, wanted: &Trainer) {
    let difference = difference(found, wanted).unwrap();
    assert!(difference < 1e-5, "{why}: the weights differ by {difference}");
}

#[test]
fn four_replicas_at_batch_two_match_one_at_batch_eight() -> Result<()> {
    type Change = fn(Training) -> Training;
    let layouts: [(&str, usize, usize, Change); 8] = [
        ("plain", 4, 2, |training| training),
        ("sharded", 4, 2, |training| training.shard_from(1)),
        ("partly sharded", 4, 2, |training| training.shard_from(20)),
        ("pipelined", 4, 2, |training| training.serialize_batch(2).pipeline(3)),
        ("pipelined and sharded", 4, 2, |training| training.serialize_batch(2).pipeline(2).shard_from(1)),
        ("a long pipeline", 1, 1, |training| training.accumulate(8).pipeline(3)),
        ("accumulated", 2, 2, |training| training.accumulate(2)),
        ("accumulated and sharded", 2, 1, |training| training.accumulate(4).shard_from(1)),
    ];
    let optimizers: [fn() -> Training; 3] = [
        adam,
        || Training::new(Optimizer::momentum(0.1, 0.9)).clip_norm(0.05).automatic_loss_scale(8.0),
        || Training::new(Optimizer::sgd(0.1)),
    ];
    for optimizer in optimizers {
        let mut one = at(8).start(optimizer().session(over(1)))?;
        let losses = at(8).train(&mut one, 0..8, 4)?;
        for (why, replicas, batch, change) in layouts {
            let mut many = at(batch).start(change(optimizer()).session(over(replicas)))?;
            let found = at(batch).train(&mut many, 0..8, 4)?;
            assert!(
                found.iter().zip(&losses).all(|(a, b)| (a - b).abs() < 1e-5),
                "{why}: {found:?}, not {losses:?}"
            );
            assert_alike(why, &many, &one);
        }
    }
    Ok(())
}

#[test]
fn shards_may_span_only_part_of_the_replicas() -> Result<()> {
    let (mut one, (g, loss)) = (at(8).start(adam().clip_norm(0.05))?, at(2).build()?);
    let (mut ir, mut location) = (Ir::from(g), TensorLocation::SHARDED);
    location.sharding = Some(CommGroup::Consecutive(2));
    let weight = ir.graph().resolve("w1")?;
    ir.graph_mut().set_location(weight, location)?;
    let mut many = adam().clip_norm(0.05).session(over(4)).start(ir, loss)?;
    at(8).train(&mut one, 0..8, 3).and_then(|_| at(2).train(&mut many, 0..8, 3))?;
    assert_alike("pairs", &many, &one);
    assert!(many.graph().info(many.graph().resolve("Accl1___w1")?)?.meta_shape().is_some());
    Ok(())
}

#[test]
fn sharding_over_four_stores_about_a_quarter() -> Result<()> {
    let network = Network { widths: &[101, 103, 105], batch: 2 };
    let (x, y) = network.data(8, 0);
    let plan = |training: Training| network.start(training.session(over(4)))?.plan([("x", &x), ("y", &y)]);
    let stored = |plan: &opweave::Plan| (plan.memory().weight_bytes + plan.memory().remote_bytes) as f64;
    // ANCHOR: shard
    let training = Training::new(Optimizer::adam(1e-3)).shard();
    // ANCHOR_END: shard
    let (whole, sharded) = (plan(adam())?, plan(training)?);
    assert!(stored(&sharded) <= 0.3 * stored(&whole), "{} of {}", stored(&sharded), stored(&whole));
    let of_w0 = sharded.steps().into_iter().filter(|step| step.name == "w0").map(|step| step.op);
    assert_eq!(of_w0.collect::<Vec<_>>(), ["RemoteLoad", "ReplicatedAllGather", "RemoteStore"]);
    Ok(())
}

#[test]
fn a_sharded_step_holds_few_whole_weights_at_once() -> Result<()> {
    let network = Network { widths: &[128; 13], batch: 1 };
    let (x, y) = network.data(8, 0);
    let plan = network.start(adam().shard().session(over(8)))?.plan([("x", &x), ("y", &y)])?;
    let weights = plan.memory().activation_bytes as f64 / f64::from(4 * 128 * 128);
    assert!(weights < 5.0, "the arena holds {weights} of the 12 weights");
    Ok(())
}

#[test]
fn a_checkpoint_of_four_replicas_resumes_under_two() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, mut four) = (folder.path().join("four"), at(2).start(adam().shard_from(1).session(over(4)))?);
    at(2).train(&mut four, 0..8, 3)?;
    four.save(&path)?;
    at(2).train(&mut four, 0..8, 3)?;
    let resumed = [
        (4, adam().shard_from(1)),
        (4, adam()),
        (2, adam().accumulate(2)),
        (2, adam().accumulate(2).pipeline(2)),
    ];
    for (batch, training) in resumed {
        let mut two = at(batch).start(training.session(over(2)))?;
        two.load(&path)?;
        at(batch).train(&mut two, 0..8, 3)?;
        assert_eq!(two.steps()?, 6);
        assert_alike("resumed", &two, &four);
        two.save(folder.path().join("two")).and_then(|()| four.load(folder.path().join("two")))?;
    }
    Ok(())
}

/// The loss of `w` times the input, through `layer`.
fn scaled(g: &mut Graph, w: Value, layer: impl FnOnce(&mut Graph, Value) -> Result<Value>) -> Result<Value> {
    let x = g.input::<f32>("x", [2, 3])?.erase();
    let x = layer(g, x)?;
    let y = Mul.apply(g, x, w)?;
    Ok(g.apply(ReduceMean::default(), &[Some(y)], 1)?[0])
}

#[test]
fn each_group_trains_its_own_weight() -> Result<()> {
    for training in
        [Training::new(Optimizer::sgd(24.0)), Training::new(Optimizer::momentum(24.0, 0.5)).shard_from(1)]
    {
        let (mut g, settings) =
            (Graph::new(), VariableSettings::new(CommGroup::Consecutive(2), Retrieval::OnePerGroup));
        let w = g.variable_with("w", [[0.0_f32; 3], [100.0; 3]], settings, 4)?;
        let loss = scaled(&mut g, w, |_, x| Ok(x))?;
        let mut trainer = training.session(over(4)).start(g, loss)?;
        trainer.step([("x", &counting(&[8, 3]))])?;
        let found = trainer.session().read_variable("w")?.to_f64s()?;
        let wanted = [-18.0, -22.0, -26.0, 34.0, 30.0, 26.0];
        assert!(found.iter().zip(wanted).all(|(found, wanted)| (found - wanted).abs() < 1e-4), "{found:?}");
    }
    Ok(())
}

#[test]
fn a_narrow_weight_and_its_wide_copy_are_both_sharded() -> Result<()> {
    let mut g = Graph::new();
    let w = g.variable("w", [f16::ONE; 3])?;
    let wide = g.apply(Cast::to(DataType::F32), &[Some(w)], 1)?[0];
    let loss = scaled(&mut g, wide, |_, x| Ok(x))?;
    let mut trainer = Training::new(Optimizer::sgd(12.0)).shard_from(1).session(over(2)).start(g, loss)?;
    trainer.step([("x", &counting(&[4, 3]))])?;
    let found = trainer.session().read_variable("w")?.to_f64s()?;
    assert!(
        found.iter().zip([-17.0, -21.0, -25.0]).all(|(found, wanted)| (found - wanted).abs() < 0.02),
        "{found:?}"
    );
    assert_refused(trainer.step([("x", &counting(&[2, 3]))]), "on each of 2 replicas make [4, 3]");
    Ok(())
}

#[test]
fn running_statistics_are_the_mean_over_the_replicas() -> Result<()> {
    for training in [adam(), adam().pipeline(2)] {
        let mut g = Graph::new();
        let w = g.variable("w", [1.0_f32; 3])?;
        let loss = scaled(&mut g, w, |g, x| {
            let [scale, bias, mean, variance] =
                ["scale", "bias", "mean", "variance"].map(|name| g.variable(name, [1.0_f32; 3]).ok());
            let op = BatchNormalization { training_mode: true, momentum: 0.0, ..Default::default() };
            Ok(g.apply(op, &[Some(x), scale, bias, mean, variance], 3)?[0])
        })?;
        let mut trainer = training.session(over(2)).start(g, loss)?;
        trainer.step([("x", &counting(&[4, 3]))])?;
        assert_eq!(trainer.session().read_variable("mean")?.to_f64s()?, [4.5, 5.5, 6.5]);
    }
    Ok(())
}
