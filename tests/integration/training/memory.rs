//! The ways to train in less memory. None changes a result.

use opweave::ir::{TensorClass, TensorLocation};
use opweave::{Ir, MemoryUsage, Options};
use opweave_ops::Optimizer;

use super::*;

/// Enough that activations outweigh the scratch memory of the matrix products.
const ROWS: usize = 512;
const DEEP: Net = Net { batch: ROWS, layers: 16, drops: true, ..NET };

fn adam() -> Training {
    Training::new(Optimizer::adam(0.01)).session(Options::default().threads(1))
}

fn memory(trainer: &Trainer, batch: usize) -> Result<MemoryUsage> {
    Ok(trainer.plan([("x", &random(&[batch, WIDTH], 0))])?.memory())
}

#[test]
fn recomputation_saves_memory_and_replays_dropout() -> Result<()> {
    let mut plain = DEEP.start(adam())?;
    let (usage, losses) = (memory(&plain, ROWS)?, train(&mut plain, ROWS, 2)?);
    let limit = usage.peak_bytes() - usage.activation_bytes / 2;
    // ANCHOR: budget
    let limited = adam().session(Options::default().threads(1).memory(limit).offload(false));
    // ANCHOR_END: budget
    let marked = Net { recompute: Recompute::Recompute, ..DEEP }.start(adam())?;
    for mut frugal in [marked, DEEP.start(limited)?] {
        assert!(memory(&frugal, ROWS)?.activation_bytes < usage.activation_bytes * 9 / 10);
        assert_eq!(train(&mut frugal, ROWS, 2)?, losses);
        assert!(state(&frugal) == state(&plain));
    }
    Ok(())
}

#[test]
fn the_seed_decides_dropout() -> Result<()> {
    let losses = |seed| {
        let mut trainer = Net { drops: true, ..NET }.start(adam())?;
        trainer.session().set_seed(seed);
        train(&mut trainer, 4, 2)
    };
    assert_eq!(losses(1)?, losses(1)?);
    assert_ne!(losses(1)?, losses(2)?);
    Ok(())
}

#[test]
fn gradients_are_not_all_live_at_once() -> Result<()> {
    let (net, all) = (Net { batch: 1, layers: 24, ..NET }, 24 * WIDTH * WIDTH * size_of::<f32>());
    let most_live = |training| memory(&net.start(training)?, 1).map(|usage| usage.activation_floor_bytes);
    // Clipping has to hold them all.
    let (eager, clipped) = (most_live(adam())?, most_live(adam().clip_norm(1.0))?);
    assert!(eager + all / 2 < clipped, "{eager} and {clipped}");
    let steps = net.start(adam())?.plan([("x", &random(&[1, WIDTH], 0))])?.steps();
    let first_update = steps.iter().position(|step| step.op.contains("AdamUpdate")).unwrap();
    assert!(first_update < steps.len() / 2);
    Ok(())
}

#[test]
fn a_serialized_batch_takes_less() -> Result<()> {
    let (whole, parted) = (DEEP.start(adam())?, DEEP.start(adam().serialize_batch(4))?);
    assert!(memory(&parted, ROWS)?.activation_bytes < memory(&whole, ROWS)?.activation_bytes / 2);
    Ok(())
}

#[test]
fn optimizer_state_can_be_remote() -> Result<()> {
    let (g, loss) = NET.build()?;
    // ANCHOR: remote
    let mut ir = Ir::from(g);
    ir.set_class_location(TensorClass::OptimizerState, TensorLocation::OFF_CHIP);
    let mut remote = adam().start(ir, loss)?;
    // ANCHOR_END: remote
    let mut local = NET.start(adam())?;
    assert_eq!(train(&mut remote, 4, 3)?, train(&mut local, 4, 3)?);
    assert!(state(&remote) == state(&local));
    assert!(memory(&remote, 4)?.weight_bytes < memory(&local, 4)?.weight_bytes / 2);
    Ok(())
}
