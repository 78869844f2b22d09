//! A step that is stopped, or fails, happens wholly or not at all.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};

use opweave::format::Safetensors;
use opweave::ir::{TensorClass, TensorLocation};
use opweave::{Cancel, ErrorKind, Ir, Options, RunOptions};
use opweave_ops::{BatchNormalization, Cast, Gather, NonZero, Optimizer, SoftmaxCrossEntropyLoss};
use opweave_tests::counting::thread_bytes;

use super::probes::Probe;
use super::*;

/// Enough that a run does not back up a weight unless it must.
const SIDE: usize = 44;
const ROWS: usize = 2;

/// An embedding, batch normalisation, dropout, dense layers of which the last has 16 bits, and a cross-entropy.
fn model(side: usize, probe: Probe, is_cut: bool) -> Result<(Ir, Value)> {
    let mut g = Graph::new();
    let ids = g.input::<i64>("ids", [ROWS])?.erase();
    let table = g.variable("table", random(&[side, side], 9))?;
    let mut inputs = vec![Some(Gather { axis: 0 }.apply(&mut g, table, ids)?)];
    for name in ["scale", "bias", "mean", "variance"] {
        inputs.push(Some(g.variable(name, vec![1.0_f32; side])?));
    }
    let mut x = g.apply(BatchNormalization { training_mode: true, ..Default::default() }, &inputs, 3)?[0];
    let drops = g.scalar(true).erase();
    x = g.apply(Dropout { seed: None }, &[Some(x), None, Some(drops)], 1)?[0];
    for (layer, dtype) in [(0, DataType::F32), (1, DataType::F16)] {
        let first = opweave::eval(Cast::to(dtype), [random(&[side, side], layer)])?;
        let mut w = g.variable(&format!("w{layer}"), first)?;
        if dtype != DataType::F32 {
            w = g.apply(Cast::to(DataType::F32), &[Some(w)], 1)?[0];
        }
        x = probe.apply(&mut g, x)?;
        x = MatMul.apply(&mut g, x, w)?;
        x = Tanh.apply(&mut g, x)?;
        if is_cut && layer == 0 {
            // Its shape is the same on every replica, since it has no zeros.
            let found = g.apply(NonZero, &[Some(x)], 1)?[0];
            g.output("found", found)?;
        }
    }
    let loss = g.apply(SoftmaxCrossEntropyLoss::default(), &[Some(x), Some(ids)], 1)?[0];
    Ok((g.into(), loss))
}

/// A way to train the model.
#[derive(Clone, Copy, Debug)]
enum Setting {
    Plain,
    Scaled,
    Accumulated,
    Replicated,
    Sharded,
    Pipelined,
    RemoteInFolder,
    Budget,
    Cut,
    CutAndReplicated,
}

struct Run {
    trainer: Trainer,
    rows: usize,
    folder: tempfile::TempDir,
}

impl Run {
    fn new(setting: Setting, probe: Probe) -> Result<Self> {
        Self::with_side(SIDE, setting, probe)
    }

    fn with_side(side: usize, setting: Setting, probe: Probe) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let (mut ir, loss) = model(side, probe, matches!(setting, Setting::Cut | Setting::CutAndReplicated))?;
        let options = Options::default().threads(1);
        let training = Training::new(Optimizer::adam(0.01)).session(options.clone());
        let (training, batches) = match setting {
            Setting::Plain | Setting::Cut => (training, 1),
            Setting::Scaled => (training.clip_norm(1.0).automatic_loss_scale(8.0), 1),
            Setting::Accumulated => (training.accumulate(2), 2),
            Setting::Replicated | Setting::CutAndReplicated => (training.session(options.replicas(2)), 2),
            Setting::Sharded => (training.shard_from(1).accumulate(2).session(options.replicas(2)), 4),
            Setting::Pipelined => (training.accumulate(2).pipeline(2), 2),
            Setting::RemoteInFolder => {
                for class in [TensorClass::Weight, TensorClass::OptimizerState, TensorClass::Accumulator] {
                    ir.set_class_location(class, TensorLocation::OFF_CHIP);
                }
                (training.accumulate(2).session(options.remote_folder(folder.path())), 2)
            }
            Setting::Budget => {
                ir.set_class_location(TensorClass::Activation, TensorLocation::OFF_CHIP);
                (training.session(options.memory(2 << 20)), 1)
            }
        };
        Ok(Self { trainer: training.start(ir, loss)?, rows: ROWS * batches, folder })
    }

    fn ids(&self) -> Result<Vec<i64>> {
        let steps = i64::from(self.trainer.steps()?);
        Ok((0..self.rows as i64).map(|row| (row * 5 + steps * 3) % SIDE as i64).collect())
    }

    fn step(&mut self) -> Result<f64> {
        let ids = Tensor::vector(self.ids()?);
        self.trainer.step([("ids", &ids)])
    }

    /// Every variable, and the state of the random numbers.
    fn saved(&self) -> Result<Safetensors> {
        let path = self.folder.path().join("checkpoint");
        self.trainer.save(&path)?;
        Safetensors::read(&path)
    }
}

/// Interrupts a step at each probe in turn, and compares with a training that nothing interrupts. Returns how many
/// of those steps were undone, and how many were finished.
fn interrupt_everywhere(setting: Setting, by_error: bool) -> Result<[usize; 2]> {
    let probe = Probe::new(by_error);
    let mut unbroken = Run::new(setting, probe)?;
    let mut broken = Run::new(setting, probe)?;
    unbroken.step()?;
    let (first, probes) = probe.during(|_| Ok(()), || broken.step());
    first?;
    let mut counts = [0, 0];
    for chosen in 0..probes {
        let cancel = Cancel::new();
        let options = RunOptions::default().cancel(cancel.clone());
        let interrupt = move |number| {
            if number == chosen {
                ensure!(!by_error, "it was told to fail");
                cancel.cancel();
            }
            Ok(())
        };
        match probe.during(interrupt, || options.scope(|| broken.step())).0 {
            Ok(loss) => {
                assert_eq!(loss, unbroken.step()?);
                counts[1] += 1;
            }
            Err(error) => {
                assert_eq!(
                    error.kind(),
                    if by_error { ErrorKind::Invalid } else { ErrorKind::Cancelled },
                    "{error}"
                );
                counts[0] += 1;
            }
        }
        assert!(broken.saved()? == unbroken.saved()?, "{setting:?}, at probe {chosen}");
    }
    // This also shows what the replicas hold that a checkpoint does not.
    for _ in 0..2 {
        assert_eq!(broken.step()?, unbroken.step()?, "{setting:?}");
    }
    assert!(broken.saved()? == unbroken.saved()?, "{setting:?}");
    Ok(counts)
}

const SETTINGS: [Setting; 10] = [
    Setting::Plain,
    Setting::Scaled,
    Setting::Accumulated,
    Setting::Replicated,
    Setting::Sharded,
    Setting::Pipelined,
    Setting::RemoteInFolder,
    Setting::Budget,
    Setting::Cut,
    Setting::CutAndReplicated,
];

#[test]
fn a_cancelled_step_happens_wholly_or_not_at_all() -> Result<()> {
    for setting in SETTINGS {
        let [undone, finished] = interrupt_everywhere(setting, false)?;
        assert!(undone >= 2, "{setting:?}: the forward pass can always be stopped");
        match setting {
            Setting::Plain => assert!(finished > 0, "updates begin during the backward pass"),
            Setting::Scaled | Setting::Accumulated | Setting::Pipelined => {
                assert_eq!(finished, 0, "{setting:?}")
            }
            _ => {}
        }
    }
    Ok(())
}

#[test]
fn a_step_that_fails_anywhere_changes_nothing() -> Result<()> {
    for setting in SETTINGS {
        let [undone, finished] = interrupt_everywhere(setting, true)?;
        assert!(undone >= 4 && finished == 0, "{setting:?}");
    }
    Ok(())
}

#[test]
fn a_bad_index_in_the_last_micro_batch_or_a_deadline_changes_nothing() -> Result<()> {
    for setting in [Setting::Plain, Setting::Accumulated, Setting::Sharded, Setting::Pipelined] {
        let mut run = Run::new(setting, Probe::new(false))?;
        run.step()?;
        let before = run.saved()?;
        let mut ids = run.ids()?;
        ids[run.rows - 1] = 1000;
        assert_refused(run.trainer.step([("ids", &Tensor::vector(ids))]), "1000 is out of range");
        let late = RunOptions::default().deadline(std::time::Duration::ZERO);
        assert_refused(late.scope(|| run.step()), "the deadline has passed");
        assert!(run.saved()? == before, "{setting:?}");
    }
    Ok(())
}

#[test]
fn a_step_copies_no_weight() -> Result<()> {
    // A weight is then well above what a run needs for its own records.
    const WIDE: usize = 128;
    const WEIGHT_BYTES: usize = WIDE * WIDE * size_of::<f32>();
    for setting in [
        Setting::Plain,
        Setting::Scaled,
        Setting::Accumulated,
        Setting::Pipelined,
        Setting::Cut,
        Setting::Budget,
    ] {
        let probe = Probe::new(false);
        let mut run = Run::with_side(WIDE, setting, probe)?;
        // The first step parts each variable from the graph's copy of it.
        run.step()?;
        let most = Arc::new(AtomicIsize::new(isize::MIN));
        let seen = most.clone();
        let watch = move |_| {
            seen.fetch_max(thread_bytes(), Ordering::Relaxed);
            Ok(())
        };
        let before = thread_bytes();
        let stoppable = RunOptions::default().cancel(Cancel::new());
        probe.during(watch, || stoppable.scope(|| run.step())).0?;
        let growth = most.load(Ordering::Relaxed) - before;
        assert!(growth < WEIGHT_BYTES as isize, "{setting:?}: a step holds {growth} more bytes");
    }
    Ok(())
}

#[test]
fn a_panic_in_the_middle_of_the_updates_cannot_replace_the_last_checkpoint() -> Result<()> {
    let probe = Probe::new(false);
    let mut run = Run::new(Setting::Plain, probe)?;
    let (first, probes) = probe.during(|_| Ok(()), || run.step());
    first?;
    let before = run.saved()?;
    let panic_last = move |number| {
        assert!(number + 1 < probes, "it was told to panic");
        Ok(())
    };
    assert_refused(probe.during(panic_last, || run.step()).0, "load a checkpoint");
    assert_refused(run.saved(), "part of the way through an update");
    run.trainer.load(run.folder.path().join("checkpoint"))?;
    assert!(run.saved()? == before);
    Ok(())
}
