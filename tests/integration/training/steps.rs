//! What a step does to the weights.

use opweave::ir::Update;
use opweave_ops::{BatchNormalization, Hyper, Optimizer};

use super::*;

/// The loss is the mean square of `w * x`. With two weights and ones for `x`, the gradient is `w`.
fn bowl(weight: Tensor, training: Training) -> Result<Trainer> {
    let mut g = Graph::new();
    let (x, w) = (g.add_input("x", weight.info().clone())?, g.variable("w", weight)?);
    let product = Mul.apply(&mut g, w, x)?;
    let loss = mean_square(&mut g, product)?;
    training.start(g, loss)
}

#[test]
fn optimizers_follow_their_rules() -> Result<()> {
    let decay = |optimizer: Optimizer| Training::new(optimizer.with(Hyper::WeightDecay, 0.5));
    let forgetful = |adam: Optimizer| adam.with(Hyper::Beta1, 0.0).with(Hyper::Beta2, 0.0);
    let cases = [
        (Training::new(Optimizer::sgd(0.1)), [2.43, -3.24]),
        (decay(Optimizer::sgd(0.1)), [2.1675, -2.89]),
        (Training::new(Optimizer::momentum(0.1, 0.5)), [2.28, -3.04]),
        (Training::new(Optimizer::adam(0.1)), [2.800103, -3.800074]),
        (decay(forgetful(Optimizer::adam(0.1))), [2.8, -3.8]),
        (decay(forgetful(Optimizer::adamw(0.1, 0.0))), [2.5125, -3.415]),
        (Training::new(Optimizer::sgd(0.1)).clip_norm(1.0), [2.88, -3.84]),
        (Training::new(Optimizer::sgd(0.1)).clip_norm(9.0).loss_scale(64.0), [2.43, -3.24]),
    ];
    for (training, wanted) in cases {
        let mut trainer = bowl(Tensor::vector([3.0_f32, -4.0]), training)?;
        let ones = Tensor::vector([1.0_f32; 2]);
        assert_eq!(trainer.step([("x", &ones)])?, 12.5);
        trainer.step([("x", &ones)])?;
        assert_close(&read(&trainer, "w"), &wanted);
    }
    Ok(())
}

#[test]
fn hyper_parameters_change_between_steps() -> Result<()> {
    // ANCHOR: hyper
    let optimizer = Optimizer::adamw(0.0, 0.01).with_for("b0", Hyper::LearningRate, 0.1);
    let mut trainer = NET.start(Training::new(optimizer))?;
    // ANCHOR_END: hyper
    let changed = |trainer: &mut Trainer| {
        let before = ["w0", "b0"].map(|name| (name, read(trainer, name)));
        train(trainer, 4, 1).map(|_| before.map(|(name, old)| read(trainer, name) != old))
    };
    assert_eq!(changed(&mut trainer)?, [false, true]);
    trainer.set(Hyper::LearningRate, 0.1)?;
    trainer.set_for("b0", Hyper::LearningRate, 0.0)?;
    assert_eq!(changed(&mut trainer)?, [true, false]);
    assert_refused(trainer.set_for("w0", Hyper::LearningRate, 0.1), "`w0` has no LearningRate of its own");
    assert_refused(trainer.set(Hyper::Beta1, 1.0), "Beta1 must be at least 0 and below 1");
    Ok(())
}

#[test]
fn micro_batches_equal_one_batch() -> Result<()> {
    let training = || Training::new(Optimizer::momentum(0.1, 0.9)).clip_norm(0.1);
    let big = Net { batch: 12, ..NET };
    let mut whole = big.start(training())?;
    let losses = train(&mut whole, 12, 3)?;
    for mut parted in [NET.start(training().accumulate(3))?, big.start(training().serialize_batch(4))?] {
        assert_close(&train(&mut parted, 12, 3)?, &losses);
        assert_close(&read(&parted, "w0"), &read(&whole, "w0"));
        assert_eq!(parted.steps()?, 3);
        assert_refused(train(&mut parted, 8, 1), "input `x`");
    }
    assert_refused(big.start(training().serialize_batch(5)), "a batch of 12 cannot be cut into 5");
    Ok(())
}

#[test]
fn an_overflow_skips_the_step_and_lowers_the_loss_scale() -> Result<()> {
    let half = |values: [f32; 2]| Tensor::vector(values.map(f16::from_f32));
    let mut trainer =
        bowl(half([3.0, -4.0]), Training::new(Optimizer::sgd(0.25)).automatic_loss_scale(16384.0))?;
    trainer.step([("x", &half([1.0; 2]))])?;
    assert_eq!((trainer.steps()?, trainer.get(Hyper::LossScale)?), (0, 8192.0));
    assert_eq!(read(&trainer, "w"), [3.0, -4.0]);
    trainer.step([("x", &half([1.0; 2]))])?;
    assert_eq!((trainer.steps()?, read(&trainer, "w")), (1, vec![2.25, -3.0]));
    Ok(())
}

#[test]
fn variables_are_frozen_trained_or_copied() -> Result<()> {
    let mut g = Graph::new();
    let mut inputs = vec![Some(g.input::<f32>("x", [2, 1])?.erase())];
    for name in ["scale", "bias", "mean", "variance"] {
        inputs.push(Some(g.variable(name, Tensor::vector([1.0_f32]))?));
    }
    g.value_settings_mut(g.resolve("scale")?)?.update = Update::None;
    let y = g.apply(BatchNormalization { epsilon: 0.0, momentum: 0.5, training_mode: true }, &inputs, 3)?[0];
    let loss = mean_square(&mut g, y)?;
    let mut trainer = Training::new(Optimizer::sgd(0.1)).start(g, loss)?;
    trainer.step([("x", &Tensor::new([2, 1], [1.0_f32, 5.0])?)])?;
    assert_close(
        &["scale", "bias", "mean", "variance"].map(|name| read(&trainer, name)[0]),
        &[1.0, 0.8, 2.0, 2.5],
    );
    Ok(())
}

#[test]
fn nonsense_is_refused() {
    let sgd = || Training::new(Optimizer::sgd(0.1));
    assert_refused(NET.start(sgd().weights(|_| false)), "there is no weight to train");
    assert_refused(NET.start(sgd().accumulate(0)), "0 micro-batches");
    assert_refused(NET.start(Training::new(Optimizer::sgd(f32::NAN))), "LearningRate must be finite");
    assert_refused(NET.start(Training::new(Optimizer::sgd(0.1).with(Hyper::Beta1, 0.5))), "has no Beta1");
    let (g, _) = NET.build().unwrap();
    assert_refused(sgd().start(g.clone(), g.find("w0").unwrap()), "the loss must have one element");
}
