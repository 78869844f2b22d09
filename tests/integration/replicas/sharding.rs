//! Sharded variables, and which ops may take a shard.

use opweave::Ir;
use opweave::ir::{Op, TensorClass, TensorLocation};
use opweave::prelude::*;
use opweave::replica::{CollectiveOperator, CommGroup, ReplicaGrouping, Retrieval};
use opweave::system::{RemoteLoad, RemoteStore, ReplicatedAllGather, ReplicatedReduceScatter};
use opweave_ops::{AddInplace, Exp, MatMul, Softmax};

use super::{assert_refused, counting, run, session};

fn shard_of(g: &mut Graph, x: Value, members: usize) -> Result<Value> {
    ReplicatedReduceScatter {
        op: CollectiveOperator::Local,
        group: CommGroup::Consecutive(members),
        sharded: true,
    }
    .apply(g, x)
}

// ANCHOR: sharded_op
/// The largest element of a tensor, whether it is whole or sharded over all the replicas.
#[op(domain = "test.replicas")]
fn largest(#[sharded] x: In<f32>, #[shape()] mut y: Out<f32>, replica: &Replica) -> Result<()> {
    y[0] = replica.unpadded(CommGroup::All, &x)?.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    replica.all_reduce(CommGroup::All, CollectiveOperator::Max, &mut y)
}
// ANCHOR_END: sharded_op

/// Copies two tensors that may be sharded in different ways.
#[op(domain = "test.replicas")]
fn copy_both(
    #[shape(..m)]
    #[sharded(set = first)]
    a: In<f32>,
    #[shape(..n)]
    #[sharded(set = second)]
    b: In<f32>,
    #[shape(..m)]
    #[sharded(set = first)]
    mut c: Out<f32>,
    #[shape(..n)]
    #[sharded(set = second)]
    mut d: Out<f32>,
) {
    c.copy_from_slice(&a);
    d.copy_from_slice(&b);
}

#[test]
fn padding_reaches_no_result() -> Result<()> {
    let x = Tensor::from([[-5.0_f32, -4.0, -3.0, -2.0, -9.0]; 4]);
    assert_eq!(
        run(&x, |g, x| shard_of(g, x, 4).and_then(|shard| Ok(Largest.apply(g, shard)?.erase())))?
            .to_f64s()?,
        [-2.0; 4]
    );
    let gathered = run(&Tensor::zeros(TensorInfo::new(DataType::F32, [4, 1, 5]))?, |g, x| {
        let shard = shard_of(g, x, 4)?;
        let grown = Exp.apply(g, shard)?;
        ReplicatedAllGather::default().apply(g, grown)
    });
    assert_eq!(gathered?, Tensor::new([4, 1, 5], [1.0_f32; 20])?);
    Ok(())
}

#[test]
fn a_shard_goes_only_where_it_is_declared() -> Result<()> {
    assert_eq!(RemoteStore { bufferid: 0 }.definition().sharding_indices(), [(vec![0], vec![])]);
    assert_eq!(RemoteLoad { bufferid: 0 }.definition().sharding_indices(), [(vec![0], vec![0])]);
    assert_eq!(CopyBoth.definition().sharding_indices(), [(vec![0], vec![0]), (vec![1], vec![1])]);

    let mut g = Graph::new();
    let (x, whole) = (g.input::<f32>("x", [2, 3])?.erase(), g.input::<f32>("whole", [3])?.erase());
    let shard = shard_of(&mut g, x, 2)?;
    let copies = g.apply(CopyBoth, &[Some(shard), Some(whole)], 2)?;
    assert_eq!([g.info(copies[0])?.meta_shape(), g.info(copies[1])?.meta_shape()], [Some(&[2, 3][..]), None]);
    assert_refused(
        Softmax::default().apply(&mut g, shard),
        "is a shard of [2, 3], but the op does not take one there",
    );
    assert_refused(MatMul.apply(&mut g, shard, whole), "is a shard of [2, 3]");
    assert_refused(opweave::system::Assign.apply(&mut g, shard, whole), "but `source` is not");
    let wrong = ReplicatedAllGather { group: CommGroup::Consecutive(3), ..Default::default() };
    assert_refused(wrong.apply(&mut g, shard), "3 parts of f32[3] do not make f32[2, 3]");
    Ok(())
}

#[test]
fn the_host_and_earlier_nodes_see_a_sharded_variable_whole() -> Result<()> {
    for members in [4, 2] {
        let mut g = Graph::new();
        let (v, one) = (g.variable("v", counting(&[1, 5]))?, g.scalar(1.0_f32).erase());
        let y = AddInplace.apply(&mut g, v, one)?;
        g.output("y", y)?;
        g.value_settings_mut(v)?.variable.retrieval = Retrieval::AllReplicas;
        g.shard_variable(v, ReplicaGrouping::new(4, 1, members)?)?;
        assert_eq!(
            (g.shape(v)?[0], g.value(v)?.returned_shape(4)?),
            (5_usize.div_ceil(members), [4, 1, 5].into())
        );
        assert_refused(session(g.clone(), 8), "it was sharded for 4 replicas");

        let (session, from) =
            (session(g, 4)?, |first: f64| Vec::from_iter((0..20).map(|at| first + f64::from(at % 5))));
        session.run([])?;
        assert_eq!(session.run([])?["y"].to_f64s()?, from(2.0));
        assert_eq!(session.read_variable("v")?.to_f64s()?, from(2.0));
        session.write_variable("v", counting(&[1, 5]))?;
        assert_eq!(session.run([])?["y"].to_f64s()?, from(1.0));
    }
    Ok(())
}

#[test]
fn a_class_location_shards_the_large_weights_of_any_graph() -> Result<()> {
    let mut g = Graph::new();
    let mut x = g.input::<f32>("x", [1, 8])?.erase();
    for (name, shape) in [("large", [8, 9]), ("small", [9, 1])] {
        let w = g.constant(counting(&shape));
        g.set_name(w, name)?;
        x = MatMul.apply(&mut g, x, w)?;
    }
    g.output("y", x)?;
    let (mut ir, x) = (Ir::from(g.clone()), counting(&[4, 1, 8]));
    ir.set_class_location(TensorClass::Weight, TensorLocation::SHARDED);
    ir.set_min_sharded_elements(10);
    let sharded = session(ir, 4)?;
    assert_eq!(sharded.run([("x", &x)])?["y"], session(g, 4)?.run([("x", &x)])?["y"]);
    assert_eq!(sharded.variables(), ["large"]);
    assert_eq!(sharded.plan_shapes([])?.memory().remote_bytes, 4 * 72 / 4);
    Ok(())
}
