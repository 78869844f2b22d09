//! The tensor table, as a plan shows it. The rules for entering a tensor are tested beside the planner.

use opweave::prelude::*;
use opweave::system::{RemoteLoad, ReplicatedAllGather, ReplicatedReduceScatter};
use opweave::{Options, Residence, Session, TensorTable, ViewChanger};
use opweave_ops::{Add, CumSum, Expand, Transpose};

use super::numbers;
use crate::ir::refusal;

/// Keeps its input in scratch memory on the way. It takes any layout, and fuses with nothing.
#[op(domain = "test.table")]
fn relay(#[shape(..n)] x: Strided<f32>, #[shape(n)] mut kept: Scratch<f32>, #[shape(..n)] mut y: Out<f32>) {
    kept.iter_mut().zip(x.iter()).for_each(|(kept, x)| *kept = x);
    y.copy_from_slice(&kept);
}

fn views() -> Result<TensorTable> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [2, 3])?.erase();
    let (w, shape) = (g.constant(numbers(&[4, 3, 2], 0)), g.vector([4_i64, 3, 2]));
    let turned = Transpose::default().apply(&mut g, x)?;
    let spread = Expand.apply(&mut g, turned, shape)?;
    let copy = Relay.apply(&mut g, spread)?.erase();
    let sum = Add.apply(&mut g, copy, w)?;
    for (name, value) in [("w", w), ("turned", turned), ("spread", spread), ("copy", copy)] {
        g.set_name(value, name)?;
    }
    g.output("sum", sum)?;
    Ok(Session::with_options(g, Options::default().patterns(false))?.plan_shapes([])?.tensors())
}

#[test]
fn entries_are_found_by_name() -> Result<()> {
    // ANCHOR: table
    let table = views()?;
    let turned = table.get("turned")?;
    assert_eq!((turned.view.shape(), turned.view.strides()), (&[3, 2][..], &[1, 3][..]));
    assert!(turned.residence == Residence::Input && turned.is_alias_of(table.get("x")?));
    // ANCHOR_END: table
    assert!(turned.stored == turned.view && turned.view_changers.is_empty());
    assert!(table.contains("sum") && !table.contains("summ"));
    assert!(refusal(table.get("summ")).contains("`sum`"));
    let mut names: Vec<_> = table.iter().map(|entry| &*entry.name).collect();
    names.sort_unstable();
    assert_eq!(names, ["copy", "scratch", "spread", "sum", "turned", "w", "x"]);
    Ok(())
}

#[test]
fn views_and_what_is_written_in_place_are_aliases() -> Result<()> {
    let table = views()?;
    let aliases =
        |name| table.aliases(name).unwrap().into_iter().map(|entry| &*entry.name).collect::<Vec<_>>();
    assert_eq!(
        (aliases("x"), aliases("copy"), aliases("w")),
        (vec!["turned", "spread"], vec!["sum"], vec![])
    );
    Ok(())
}

#[test]
fn a_constant_or_a_repeated_element_cannot_be_written_in_parallel() -> Result<()> {
    let table = views()?;
    for (name, is_writable) in [("x", true), ("turned", true), ("sum", true), ("spread", false), ("w", false)]
    {
        assert_eq!(
            [table.get(name)?.can_alias(false), table.get(name)?.can_alias(true)],
            [true, is_writable],
            "{name}"
        );
    }
    Ok(())
}

#[test]
fn only_tensors_of_the_graph_are_verified() -> Result<()> {
    let table = views()?;
    table.verify()?;
    let [mut scratch, mut turned] = [table.get("scratch")?.clone(), table.get("turned")?.clone()];
    assert!(scratch.info.is_none() && matches!(scratch.residence, Residence::Arena(_)));
    (scratch.dtype, turned.dtype) = (DataType::I32, DataType::I32);
    assert!(scratch.verify().is_ok() && refusal(turned.verify()).contains("`turned`"));
    Ok(())
}

#[test]
fn shards_and_gathered_tensors_have_view_changers() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [2, 5])?.erase();
    let shard = ReplicatedReduceScatter { sharded: true, ..Default::default() }.apply(&mut g, x)?;
    g.apply(opweave::system::RemoteStore { bufferid: 0 }, &[Some(shard)], 0)?;
    let loaded = g.apply(RemoteLoad { bufferid: 0 }, &[Some(shard)], 1)?[0];
    let whole = ReplicatedAllGather::default().apply(&mut g, loaded)?;
    let axis = g.scalar(1_i64);
    let y = CumSum::default().apply(&mut g, whole, axis)?;
    for (name, value) in [("shard", shard), ("loaded", loaded), ("whole", whole)] {
        g.set_name(value, name)?;
    }
    g.output("y", y)?;
    let session = Session::with_options(g, Options::default().threads(1).replicas(4))?;
    let y = &session.run([("x", &Tensor::new([4, 2, 5], vec![1.0_f32; 40])?)])?["y"];
    assert_eq!(y.data::<f32>()?, [4.0, 8.0, 12.0, 16.0, 20.0].repeat(8));

    let table = session.plan_shapes([])?.tensors();
    for entry in [table.get("shard")?, table.get("loaded")?] {
        assert_eq!(entry.view_changers, [ViewChanger::Shard { whole: vec![2, 5] }]);
        assert_eq!([0, 1, 2, 3].map(|member| entry.view_on(member).unwrap().len()), [3, 3, 3, 1]);
    }
    let whole = table.get("whole")?;
    assert_eq!(whole.view_changers, [ViewChanger::Gathered { whole: vec![2, 5] }]);
    assert_eq!([whole.stored.shape(), whole.view.shape()], [&[12][..], &[2, 5]]);
    table.verify()
}
