//! What the values of a training graph are for.

use opweave::ir::{Role, ValueRef};
use opweave::system::{HostLoad, Init};
use opweave_ops::{Optimizer, Transpose};

use super::*;

#[test]
fn each_predicate_holds_of_some_values_and_not_of_others() -> Result<()> {
    let (mut g, loss) = Net { layers: 1, recompute: Recompute::Recompute, ..NET }.build()?;
    let (seed, row) = (g.random_seed()?, g.remote_row());
    let blank = Init::like(&TensorInfo::new(DataType::F32, [2])).apply(&mut g)?;
    let loaded = HostLoad { stream: "extra".into() }.apply(&mut g, blank)?;
    assert!(g.value(loaded)?.is_host_load() && !g.value(blank)?.is_host_load());
    assert!(g.value(row)?.has_role(Role::RemoteArgument) && !g.value(seed)?.has_role(Role::RemoteArgument));
    g.erase_node(g.producer(loaded).unwrap())?;
    g.add_output(seed)?;

    let mut trainer = Training::new(Optimizer::momentum(0.1, 0.9)).accumulate(2).start(g, loss)?;
    let g = trainer.graph();
    let named = |test: &dyn Fn(ValueRef<'_>) -> bool| {
        g.values().filter(|&value| test(value)).filter_map(ValueRef::name).collect::<Vec<_>>().join(" ")
    };
    let hypers = "learningRate___default___ weightDecay___default___ sgdMomentum___default___";
    assert_eq!(named(&|value| value.has_role(Role::Optimizer)), hypers);
    assert_eq!(named(&|value| value.has_role(Role::OptimizerState)), "Step___ Accl___b0 Accl___w0");
    assert_eq!(named(&|value| value.has_role(Role::Accumulator)), "Counter___ Accum___w0 Accum___b0");
    assert_eq!(named(&|value| value.has_role(Role::RandomSeed)), "randomSeed___");
    assert_eq!(named(&|value| value.is_weight()), "w0 b0");
    let (b0, x) = (g.value(g.resolve("b0")?)?, g.value(g.resolve("x")?)?);
    let biased = g.value(b0.consumers()[0].outputs()[0].unwrap())?;
    assert!(b0.is_checkpoint() && !b0.is_recomputed() && !x.is_checkpoint());
    assert!(biased.is_recomputed() && !biased.is_checkpoint());
    assert!(g.value(loss)?.is_only_used_before_loss() && !x.is_only_used_before_loss());

    trainer.session().set_seed(7);
    train(&mut trainer, 8, 1)?;
    assert_eq!(trainer.outputs()[1]["randomSeed___"].data::<u32>()?, [7, 0, 1, 0]);
    Ok(())
}

#[test]
fn the_batch_axis_follows_the_data() -> Result<()> {
    let (mut g, loss) = NET.build()?;
    let (x, w) = (g.resolve("x")?, g.resolve("w0")?);
    let turned = Transpose { perm: None }.apply(&mut g, x)?;
    let axes = [x, turned, w, loss].map(|value| g.batch_axis(value).unwrap());
    assert_eq!(axes, [Some(0), Some(1), None, None]);
    Ok(())
}
