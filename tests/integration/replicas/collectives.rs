//! The collective ops, their gradients, and ops of an author's own that use the replicas.

use opweave::ir::{Operator, Return, StreamMode};
use opweave::prelude::*;
use opweave::replica::CollectiveOperator::{self, *};
use opweave::replica::{Collective, CommGroup};
use opweave::system::{
    ReplicaIndex, ReplicatedAllGather, ReplicatedAllReduce, ReplicatedAllReduceInplace,
    ReplicatedReduceScatter,
};
use opweave::{Ir, Options, Session};

use opweave_ops::Cast;

use super::{assert_refused, counting, run, session};

fn all_reduce(op: CollectiveOperator, group: CommGroup) -> ReplicatedAllReduce {
    ReplicatedAllReduce { op, group }
}

fn scatter(op: CollectiveOperator, group: CommGroup) -> ReplicatedReduceScatter {
    ReplicatedReduceScatter { op, group, sharded: false }
}

fn apply(op: impl Into<Operator>, x: &Tensor) -> Result<Tensor> {
    run(x, |g, x| Ok(g.apply(op, &[Some(x)], 1)?[0]))
}

#[test]
fn the_manual_sums_over_four_replicas() -> Result<()> {
    // ANCHOR: all_reduce
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [2])?;
    let sum = ReplicatedAllReduce::default().apply(&mut g, x)?;
    g.output("sum", sum)?;

    let session = Session::with_options(g, Options::default().replicas(4))?;
    let x = Tensor::from([[1.0_f32, 10.0], [2.0, 20.0], [3.0, 30.0], [4.0, 40.0]]);
    assert_eq!(session.run([("x", &x)])?["sum"], Tensor::from([[10.0_f32, 100.0]; 4]));
    // ANCHOR_END: all_reduce
    Ok(())
}

#[test]
fn every_operator_reduces_in_every_type() -> Result<()> {
    let cases = [
        (Add, [6.0, 12.0]),
        (Mean, [2.0, 4.0]),
        (Mul, [6.0, 50.0]),
        (Min, [1.0, 2.0]),
        (Max, [3.0, 5.0]),
        (SquareAdd, [14.0, 54.0]),
    ];
    for dtype in [DataType::F32, DataType::F64, DataType::F16, DataType::BF16, DataType::I8, DataType::U64] {
        let x = opweave::eval(Cast::to(dtype), [Tensor::from([[1, 5], [3, 2], [2, 5]])])?;
        for (op, wanted) in cases.into_iter().filter(|&(op, _)| op != Mean || dtype.is_float()) {
            assert_eq!(
                apply(all_reduce(op, CommGroup::All), &x)?.to_f64s()?,
                wanted.repeat(3),
                "{op:?} {dtype}"
            );
            assert_eq!(apply(scatter(op, CommGroup::All), &x)?.to_f64s()?, [wanted[0], wanted[1], 0.0]);
        }
        assert_eq!(apply(all_reduce(Local, CommGroup::All), &x)?, x);
        assert_eq!(apply(scatter(Local, CommGroup::All), &x)?.to_f64s()?, [1.0, 2.0, 0.0]);
    }
    let x = Tensor::from([[true, true, false], [true, false, false]]);
    assert_eq!(apply(all_reduce(LogicalAnd, CommGroup::All), &x)?, Tensor::from([[true, false, false]; 2]));
    assert_eq!(apply(all_reduce(LogicalOr, CommGroup::All), &x)?, Tensor::from([[true, true, false]; 2]));
    assert_refused(apply(all_reduce(Add, CommGroup::All), &x), "`add` takes integers");
    assert_refused(apply(scatter(Mean, CommGroup::All), &Tensor::from([[1], [2]])), "`mean` takes floats");
    Ok(())
}

#[test]
fn reduce_scatter_gives_the_values_of_popart() -> Result<()> {
    let x = Tensor::new([4, 12], counting(&[12]).data::<f32>()?.repeat(4))?;
    let all = [[0.0_f32, 4.0, 8.0], [12.0, 16.0, 20.0], [24.0, 28.0, 32.0], [36.0, 40.0, 44.0]];
    assert_eq!(apply(scatter(Add, CommGroup::All), &x)?, Tensor::from(all));
    let (low, high) = ([0.0_f32, 2.0, 4.0, 6.0, 8.0, 10.0], [12.0, 14.0, 16.0, 18.0, 20.0, 22.0]);
    assert_eq!(apply(scatter(Add, CommGroup::Consecutive(2)), &x)?, Tensor::from([low, high, low, high]));
    Ok(())
}

/// Sizes include none, fewer than the members, and more than one parcel's worth for each.
#[test]
fn every_grouping_and_size_agrees_with_a_plain_sum() -> Result<()> {
    let strided = CommGroup::Strided { stride: 2, size: 2 };
    let groups =
        [CommGroup::All, CommGroup::Consecutive(2), CommGroup::Orthogonal(4), strided, CommGroup::None];
    let small = groups.into_iter().flat_map(|group| [0, 1, 7, 8].map(|len| (8, group, len)));
    for (replicas, group, len) in small.chain([(2, CommGroup::All, 140_001)]) {
        let (x, grouping) = (counting(&[replicas, len]), group.grouping(replicas)?);
        let (reduced, scattered) = (apply(all_reduce(Add, group), &x)?, apply(scatter(Add, group), &x)?);
        let gathered = apply(ReplicatedAllGather { group, ..Default::default() }, &x)?;
        let row = |tensor: &Tensor, at: usize| {
            tensor.data::<f32>().unwrap()[at * tensor.shape()[1]..][..tensor.shape()[1]].to_vec()
        };
        for members in grouping.groups() {
            let rows: Vec<_> = members.iter().map(|&member| row(&x, member)).collect();
            let mut sum: Vec<f32> = (0..len).map(|index| rows.iter().map(|row| row[index]).sum()).collect();
            for &member in &members {
                assert!(
                    row(&reduced, member) == sum && row(&gathered, member) == rows.concat(),
                    "{group:?} {len}"
                );
            }
            sum.resize(len.next_multiple_of(members.len()), 0.0);
            assert!(members.iter().flat_map(|&member| row(&scattered, member)).eq(sum), "{group:?} {len}");
        }
    }
    Ok(())
}

#[test]
fn the_order_of_reduction_is_that_of_the_members() -> Result<()> {
    // Only from left to right is the 1 lost and the 2 kept.
    let x = Tensor::from([[1.0_f32; 4], [1e9; 4], [-1e9; 4], [2.0; 4]]);
    assert_eq!(apply(all_reduce(Add, CommGroup::All), &x)?, Tensor::from([[2.0_f32; 4]; 4]));
    // In `f16`, 2048 + 1 is 2048.
    let x = Tensor::from([[2048.0], [1.0], [1.0]].map(|row| row.map(f16::from_f32)));
    assert_eq!(apply(all_reduce(Add, CommGroup::All), &x)?.to_f64s()?, [2050.0; 3]);
    Ok(())
}

#[test]
fn the_inplace_variant_changes_a_variable() -> Result<()> {
    let mut g = Graph::new();
    let total = g.variable("total", [1.0_f32])?;
    ReplicatedAllReduceInplace::default().apply(&mut g, total)?;
    let session = session(g, 3)?;
    session.run([]).and_then(|_| session.run([]))?;
    assert_eq!(session.read_variable("total")?, Tensor::from([9.0_f32]));
    Ok(())
}

#[test]
fn an_all_reduce_of_a_dead_value_runs_in_place() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [64])?;
    let y = opweave_ops::Neg.apply(&mut g, x)?;
    let y = ReplicatedAllReduce::default().apply(&mut g, y)?;
    let y = opweave_ops::Exp.apply(&mut g, y)?;
    g.output("y", y)?;
    let steps = session(g, 2)?.plan_shapes([])?.steps();
    assert_eq!(
        (&*steps[1].op, steps[1].inplace, steps[1].estimate.lane),
        ("ReplicatedAllReduce", true, opweave::Lane::Transfer)
    );
    Ok(())
}

#[test]
fn a_collective_takes_a_ring_of_time() -> Result<()> {
    let (device, len) = (opweave::Profile::ipu_mk2(), 1 << 16);
    let seconds = |op: Operator, replicas| {
        let mut g = Graph::new();
        let x = g.input::<f32>("x", [len])?.erase();
        let y = g.apply(op, &[Some(x)], 1)?[0];
        g.output("y", y)?;
        let session = Session::with_options(g, Options::default().device(device.clone()).replicas(replicas))?;
        Ok::<_, opweave::Error>(session.plan_shapes([])?.steps().last().unwrap().estimate.seconds)
    };
    assert_eq!(seconds(all_reduce(Add, CommGroup::All).into(), 4)?, 6.0 * device.link.seconds(len));
    assert_eq!(seconds(scatter(Add, CommGroup::Consecutive(2)).into(), 4)?, device.link.seconds(2 * len));
    assert_eq!(seconds(ReplicatedAllGather::default().into(), 4)?, 3.0 * device.link.seconds(4 * len));
    Ok(())
}

/// The objective is the sum, over the replicas, of each one's weighted output.
#[test]
fn gradients_agree_with_finite_differences() -> Result<()> {
    let x = Tensor::from([[0.5_f64, -1.0, 0.0], [2.0, 0.25, 3.0], [-1.5, 4.0, 1.0], [1.0, 3.0, -2.0]]);
    for group in [CommGroup::All, CommGroup::Orthogonal(2)] {
        let reducing = [Add, Mean, Mul, Min, Max, SquareAdd, Local].into_iter();
        let mut ops: Vec<Operator> =
            reducing.flat_map(|op| [all_reduce(op, group).into(), scatter(op, group).into()]).collect();
        let members = group.grouping(4)?.group_size();
        // The second shape leaves out the last element, as padding.
        for shape in [None, Some(vec![3 * members - 1])] {
            ops.push(ReplicatedAllGather { group, shape, ..Default::default() }.into());
        }
        for op in ops {
            let mut g = Graph::new();
            let input = g.input::<f64>("x", [3])?.erase();
            let y = g.apply(op.clone(), &[Some(input)], 1)?[0];
            g.bind_replicas(4)?;
            let weights = g.add_input("weights", g.info(y)?.clone())?;
            let (shape, y) = (g.shape(y)?, opweave_ops::Mul.apply(&mut g, y, weights)?);
            let gradient = g.gradients(y, &[input])?[0];
            g.output("y", y).and_then(|()| g.output("gradient", gradient))?;
            let weights = opweave::eval(Cast::to(DataType::F64), [counting(&[4, shape[0]])])?;
            let session = session(g, 4)?;
            let at = |x: &Tensor| session.run([("x", x), ("weights", &weights)]);
            for (index, found) in at(&x)?["gradient"].to_f64s()?.into_iter().enumerate() {
                let objective = |step: f64| {
                    let mut moved = x.clone();
                    moved.data_mut::<f64>()?[index] += step;
                    Ok::<f64, opweave::Error>(at(&moved)?["y"].to_f64s()?.iter().sum())
                };
                let wanted = (objective(1e-5)? - objective(-1e-5)?) / 2e-5;
                assert!((found - wanted).abs() < 1e-5, "{op:?} at {index}: {found}, not {wanted}");
            }
        }
    }
    Ok(())
}

#[test]
fn the_gradients_of_gathering_and_of_local_scattering() -> Result<()> {
    let gradient = |op: Operator, len, seed: Tensor| {
        run(&seed, |g, seed| {
            let x = g.constant(counting(&[len]));
            let y = g.apply(op, &[Some(x)], 1)?[0];
            Ok(opweave::transform::Autodiff::new().gradients(g, &[(y, Some(seed))], &[x])?[0])
        })
    };
    let pair = CommGroup::Consecutive(2);
    let gather = ReplicatedAllGather { group: pair, ..Default::default() };
    let own = ReplicatedAllGather { gradient: Local, ..gather.clone() };
    assert_eq!(gradient(gather.into(), 2, counting(&[2, 4]))?, Tensor::from([[4.0_f32, 6.0], [8.0, 10.0]]));
    assert_eq!(gradient(own.into(), 2, counting(&[2, 4]))?, Tensor::from([[0.0_f32, 1.0], [6.0, 7.0]]));
    assert_eq!(
        gradient(scatter(Local, pair).into(), 3, counting(&[2, 2]))?,
        Tensor::from([[0.0_f32, 1.0, 0.0], [0.0, 0.0, 2.0]])
    );
    Ok(())
}

#[test]
fn host_tensors_have_axes_of_batches_then_replicas() -> Result<()> {
    let mut g = Graph::new();
    let (own, shared) = (g.input::<f32>("own", [1])?, g.input::<f32>("shared", [1])?);
    g.value_settings_mut(shared)?.stream_mode = StreamMode::Broadcast;
    let (y, total) = (opweave_ops::Mul.apply(&mut g, own, shared)?, opweave_ops::Neg.apply(&mut g, own)?);
    let index = ReplicaIndex.apply(&mut g)?;
    g.output("y", y).and_then(|()| g.set_name(total, "total")).and_then(|()| g.set_name(index, "index"))?;
    let mut ir = Ir::from(g);
    ir.set_batches_per_step(2, 1)?;
    ir.anchor(total, Return::Sum).and_then(|()| ir.anchor(index, Return::Final))?;
    let session = session(ir, 3)?;
    let leading: Vec<_> =
        session.inputs().iter().chain(session.outputs()).map(|one| one.leading.to_vec()).collect();
    assert_eq!(leading, [vec![2, 3], vec![2], vec![2, 3], vec![3], vec![3]]);

    let shared = Tensor::from([[1.0_f32], [10.0]]);
    let outputs = session.run([("own", &counting(&[2, 3, 1])), ("shared", &shared)])?;
    assert_eq!(outputs["y"], Tensor::new([2, 3, 1], [0.0_f32, 1.0, 2.0, 30.0, 40.0, 50.0])?);
    assert_eq!(outputs["total"], Tensor::from([[-3.0_f32], [-5.0], [-7.0]]));
    assert_eq!(outputs["index"], Tensor::from([0_u32, 1, 2]));
    assert_refused(session.run([("own", &counting(&[2, 1])), ("shared", &shared)]), "leading axes [2, 3]");
    Ok(())
}

// ANCHOR: own_collective
/// `x` less the mean of all the elements on all the replicas.
#[op(domain = "test.replicas", collectives = centre_traffic)]
fn centre(#[shape(..n)] mut x: InOut<f32>, replica: &Replica) -> Result<()> {
    let mut mean = [x.iter().sum::<f32>() / x.len() as f32];
    replica.all_reduce(CommGroup::All, CollectiveOperator::Mean, &mut mean)?;
    x.iter_mut().for_each(|x| *x -= mean[0]);
    Ok(())
}

fn centre_traffic(_: &Centre, _: &Infer) -> Result<Vec<Collective>> {
    Ok(vec![Collective::AllReduce { group: CommGroup::All, bytes: size_of::<f32>() }])
}
// ANCHOR_END: own_collective

/// The median of the members' elements. Its attributes are named as those of a collective that stays local.
#[op(domain = "test.replicas", collectives = median_traffic)]
fn median(
    #[shape(..all)] x: In<f32>,
    #[attr(default = Local)] op: CollectiveOperator,
    #[attr(default = CommGroup::All)] group: CommGroup,
    #[shape(..all)] mut y: Out<f32>,
    replica: &Replica,
) -> Result<()> {
    let _ = op;
    replica.share(group, &x, |start, own, parts| {
        for (index, y) in y[start..][..parts[own].len()].iter_mut().enumerate() {
            let mut all: Vec<_> = parts.iter().map(|part| part[index]).collect();
            *y = *all.select_nth_unstable_by(parts.len() / 2, f32::total_cmp).1;
        }
    })
}

fn median_traffic(op: &Median, infer: &Infer) -> Result<Vec<Collective>> {
    Ok(vec![Collective::Share { group: op.group, bytes: infer.info("x")?.bytes()? }])
}

/// An all-gather of any type, with no declaration.
#[op(domain = "test.replicas")]
fn gather_three(
    #[shape(n)] x: In<Any>,
    #[attr(default = CommGroup::All)] group: CommGroup,
    #[shape(3 * n)] mut y: Out<Any>,
    replica: &Replica,
) -> Result<()> {
    replica.all_gather_bytes(group, x.dtype(), x.bytes(), y.bytes_mut())
}

#[test]
fn an_op_of_ones_own_has_every_collective() -> Result<()> {
    // The elements take several rounds.
    let x = counting(&[3, 100_000]);
    assert_eq!(apply(Median::default(), &x)?.data::<f32>()?, x.data::<f32>()?[100_000..200_000].repeat(3));
    assert_eq!(apply(GatherThree::default(), &[[1_u8], [2], [3]].into())?, Tensor::from([[1_u8, 2, 3]; 3]));
    Ok(())
}

#[test]
fn the_clock_times_what_a_collective_declares() -> Result<()> {
    let device = opweave::Profile::ipu_mk2();
    let over_links = |op: Operator| {
        let mut g = Graph::new();
        let x = g.input::<f32>("x", [300])?.erase();
        let y = g.apply(op, &[Some(x)], 1)?[0];
        g.output("y", y)?;
        let options = Options::default().threads(1).replicas(3).device(device.clone());
        let steps = Session::with_options(g, options)?.plan_shapes([])?.steps();
        let transfers =
            steps.iter().map(|step| step.estimate).filter(|step| step.lane == opweave::Lane::Transfer);
        Ok::<_, opweave::Error>(transfers.map(|step| step.seconds).sum::<f64>())
    };
    let cases: [(Operator, f64, usize); 7] = [
        (all_reduce(Add, CommGroup::All).into(), 4.0, 400),
        (all_reduce(Local, CommGroup::All).into(), 0.0, 0),
        (ReplicatedReduceScatter::default().into(), 2.0, 400),
        (ReplicatedAllGather::default().into(), 2.0, 1200),
        (Centre.into(), 4.0, 2),
        (Median::default().into(), 2.0, 1200),
        (GatherThree::default().into(), 0.0, 0),
    ];
    for (op, hops, bytes) in cases {
        assert_eq!(over_links(op.clone())?, hops * device.link.seconds(bytes), "{op:?}");
    }
    Ok(())
}

#[test]
fn an_op_of_ones_own_reaches_the_other_replicas() -> Result<()> {
    assert_eq!(apply(Centre, &counting(&[2, 2]))?, Tensor::from([[-1.5_f32, -0.5], [0.5, 1.5]]));
    opweave::check_ops(&["Centre", "ReplicatedAllReduce", "ReplicatedAllGather", "ReplicatedReduceScatter"])
}

#[test]
fn a_collective_of_constants_is_not_folded() -> Result<()> {
    let sum = run(&counting(&[3, 1]), |g, _| {
        let one = g.scalar(1_i64);
        ReplicatedAllReduce::default().apply(g, one)
    });
    assert_eq!(sum?, Tensor::from([3_i64; 3]));
    Ok(())
}
