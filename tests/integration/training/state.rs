//! Setting weights, skipping steps, and taking the trained weights out.

use opweave::ir::{TensorClass, TensorLocation, Update};
use opweave::{Ir, Options, Session};
use opweave_ops::{BatchNormalization, Cast, Hyper, Optimizer, ReduceSum, Transpose};

use super::*;

fn cast(dtype: DataType, x: impl Into<Tensor>) -> Tensor {
    opweave::eval(Cast::to(dtype), [x.into()]).unwrap()
}

/// The loss is the sum of `w * x`, so with ones for `x` the gradient is 1.
fn slope(dtype: DataType) -> Result<(Ir, Value)> {
    let mut g = Graph::new();
    let x = g.add_input("x", TensorInfo::new(dtype, [1, 2]))?;
    let w = g.variable("w", cast(dtype, [1.0_f32, 2.0]))?;
    let product = Mul.apply(&mut g, w, x)?;
    let loss = g.apply(ReduceSum::default(), &[Some(product)], 1)?[0];
    Ok((g.into(), loss))
}

fn descend(trainer: &mut Trainer, dtype: DataType) -> Result<Vec<f64>> {
    let replicas = trainer.session().replicas();
    trainer.step([("x", &cast(dtype, Tensor::new([replicas, 2], vec![1.0_f32; 2 * replicas])?))])?;
    Ok(read(trainer, "w"))
}

#[test]
fn a_written_16_bit_weight_is_where_the_next_step_starts() -> Result<()> {
    type Write = fn(&Session, Tensor) -> Result<()>;
    let writes: [Write; 3] = [
        |session, w| session.write_variable("w", w),
        |session, w| session.set_host_copy("w", w).and_then(|()| session.weights_from_host()),
        |session, w| session.write_variable("Master___w", cast(DataType::F32, w)),
    ];
    for dtype in [DataType::F16, DataType::BF16] {
        for home in ["device", "remote", "sharded"] {
            let (mut ir, loss) = slope(dtype)?;
            let mut training = Training::new(Optimizer::sgd(0.125));
            if home == "remote" {
                ir.set_class_location(TensorClass::Weight, TensorLocation::OFF_CHIP);
                ir.set_class_location(TensorClass::OptimizerState, TensorLocation::OFF_CHIP);
            } else if home == "sharded" {
                training = training.shard_from(1).session(Options::default().threads(1).replicas(3));
            }
            let mut trainer = training.start(ir, loss)?;
            for write in writes {
                write(trainer.session(), cast(dtype, [5.0_f32, 7.0]))?;
                assert_eq!(read(&trainer, "w"), [5.0, 7.0]);
                assert_eq!(descend(&mut trainer, dtype)?, [4.875, 6.875], "{dtype} {home}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_master_copy_keeps_its_last_bits_only_if_they_were_just_written() -> Result<()> {
    let (ir, loss) = slope(DataType::F16)?;
    let mut trainer = Training::new(Optimizer::sgd(0.0)).start(ir, loss)?;
    let (exact, rounded) = (Tensor::from([5.001_f32, 7.001]), cast(DataType::F16, [5.0_f32, 7.0]));
    trainer.session().write_variable("Master___w", exact.clone())?;
    trainer.session().write_variable("w", rounded.clone())?;
    assert_eq!(trainer.session().read_variable("Master___w")?, exact);
    descend(&mut trainer, DataType::F16)?;
    trainer.session().write_variable("w", rounded)?;
    assert_eq!(read(&trainer, "Master___w"), [5.0, 7.0]);
    Ok(())
}

#[test]
fn a_master_copy_follows_its_weights_row() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (mut ir, loss) = slope(DataType::F16)?;
    ir.add_remote_buffer_in_file(0, TensorInfo::new(DataType::F16, [2]), 1, folder.path().join("w"))?;
    ir.set_remote_variable(ir.graph().resolve("w")?, 0, 0)?;
    let start = || Training::new(Optimizer::sgd(0.125)).start(ir.clone(), loss);
    let mut trainer = start()?;
    trainer.session().write_remote(0, 0, &cast(DataType::F16, [5.0_f32, 7.0]))?;
    assert_eq!(descend(&mut trainer, DataType::F16)?, [4.875, 6.875]);
    drop(trainer);
    assert_eq!(descend(&mut start()?, DataType::F16)?, [4.75, 6.75]);
    Ok(())
}

/// Batch normalisation, and a variable in which the forward pass counts its runs.
fn normalised() -> Result<(Graph, Value)> {
    let mut g = Graph::new();
    let mut inputs = vec![Some(g.input::<f32>("x", [2, 2])?.erase())];
    for name in ["scale", "bias", "mean", "variance"] {
        inputs.push(Some(g.variable(name, [1.0_f32; 2])?));
    }
    let y = g.apply(BatchNormalization { epsilon: 0.0, momentum: 0.5, training_mode: true }, &inputs, 3)?[0];
    let seen = g.variable("seen", [0.0_f32])?;
    let one = g.scalar(1.0_f32).erase();
    let next = Add.apply(&mut g, seen, one)?;
    g.value_settings_mut(seen)?.update = Update::Copy(next);
    let loss = mean_square(&mut g, y)?;
    Ok((g, loss))
}

#[test]
fn a_skipped_step_changes_no_variable_but_the_loss_scale() -> Result<()> {
    let adam = || Training::new(Optimizer::adam(0.1));
    let two = || Options::default().threads(1).replicas(2);
    let cases = [
        (1, adam().clip_norm(1.0)),
        (1, adam().loss_scale(8.0)),
        (1, adam().automatic_loss_scale(8.0)),
        (3, adam().automatic_loss_scale(8.0).accumulate(3)),
        (2, adam().clip_norm(1.0).accumulate(2).pipeline(2)),
        (4, adam().clip_norm(1.0).accumulate(2).shard_from(1).session(two())),
    ];
    for (batches, training) in cases {
        let (g, loss) = normalised()?;
        let mut trainer = training.start(g, loss)?;
        let good = Tensor::new([2 * batches, 2], [1.0_f32, 1.0, 5.0, 5.0].repeat(batches))?;
        trainer.step([("x", &good)])?;
        let mut names = trainer.session().variables();
        names.retain(|name| !name.starts_with("lossScal"));
        let values = |trainer: &Trainer| Vec::from_iter(names.iter().map(|name| read(trainer, name)));
        let before = values(&trainer);
        let mut bad = good.clone();
        bad.data_mut::<f32>()?[4 * batches - 1] = f32::NAN;
        assert!(trainer.step([("x", &bad)])?.is_nan());
        assert_eq!(values(&trainer), before);
        if trainer.graph().find("lossScaleStreak___").is_some() {
            assert_eq!(trainer.get(Hyper::LossScale)?, 4.0);
        }

        // Each micro-batch takes the running mean half way to 3.
        trainer.step([("x", &good)])?;
        let micro_batches = 2 * batches / trainer.session().replicas();
        assert_eq!(read(&trainer, "mean"), [3.0 - 2.0 / f64::from(1 << micro_batches); 2]);
        assert_eq!((trainer.steps()?, read(&trainer, "seen")), (2, vec![micro_batches as f64]));
    }
    Ok(())
}

#[test]
fn a_model_that_would_come_back_untrained_is_refused() -> Result<()> {
    let mut trainer = NET.start(Training::new(Optimizer::sgd(0.1)).weights(|name| name != "b1"))?;
    let first = |name| trainer.session().read_variable(name);
    let (w0, b0, b1) = (first("w0")?, first("b0")?, first("b1")?);
    train(&mut trainer, 4, 1)?;
    let with = |weights: &[(&str, &Tensor)]| {
        let mut g = Graph::new();
        for &(name, contents) in weights {
            g.variable(name, contents.clone())?;
        }
        trainer.with_weights(&g)
    };
    assert_refused(with(&[("other", &b0)]), "none of the trained weights, such as `w0`");
    assert_refused(with(&[("b1", &b1)]), "none of the trained weights");
    let transposed = opweave::eval(Transpose { perm: None }, [w0.clone()])?;
    for renamed in [&w0, &transposed] {
        assert_refused(with(&[("b0", &b0), ("MatMul_7", renamed)]), "lacks the weight `w0`");
    }
    assert_refused(with(&[("w0", &b0)]), "the weight `w0`");

    // A part of the model is welcome.
    let part = with(&[("b0", &b0), ("head", &random(&[WIDTH, WIDTH], 77))])?;
    assert_eq!(part.value(part.resolve("b0")?)?.tensor(), Some(&trainer.session().read_variable("b0")?));
    Ok(())
}
