//! Checks replicas across processes. Start it with `mpirun -n 2 ranks FOLDER`; any failed check panics.

use std::path::{Path, PathBuf};

use opweave::format::Safetensors;
use opweave::prelude::*;
use opweave::replica::{CommGroup, Retrieval, VariableSettings, World};
use opweave::system::{ReplicaIndex, ReplicatedAllReduce};
use opweave::{Cancel, ErrorKind, Options, RunOptions, Session, error};
use opweave_ops::{AddInplace, Gather, Optimizer, Training};
use opweave_tests::network::{Network, UNEVEN, difference};

fn main() -> Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or_else(|| error!("usage: ranks FOLDER"))?);
    // ANCHOR: world
    let world = World::join()?;
    let options = Options::default().replicas(2).world(&world);
    // ANCHOR_END: world
    ensure!(world.size() == 2, "start it with `mpirun -n 2`");
    assert!(World::join().is_err());

    trains_as_one_replica_does(&world, &options, &folder)?;
    groups_span_processes(&world, &options)?;
    ranks_that_differ_are_refused(&world, &options)?;
    ranks_commit_together(&world, &options)?;
    a_failure_reaches_every_rank(&world, &options, &folder)?;
    println!("rank {} passed", world.rank());
    Ok(())
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let message = result.err().expect("it is refused").to_string();
    assert!(message.contains(words), "{message}");
}

fn trains_as_one_replica_does(world: &World, options: &Options, folder: &Path) -> Result<()> {
    let (adam, own) =
        (|| Training::new(Optimizer::adam(0.01)).clip_norm(0.5), 4 * world.rank()..4 * world.rank() + 4);
    let (whole, part) = (Network { widths: UNEVEN, batch: 8 }, Network { widths: UNEVEN, batch: 2 });
    let layouts = [
        ("plain", adam()),
        ("sharded", adam().shard_from(1)),
        ("pipelined", adam().serialize_batch(2).pipeline(2)),
    ];
    for (name, training) in layouts {
        let (mut one, mut four) = (whole.start(adam())?, part.start(training.session(options.clone()))?);
        let (wanted, found) = (whole.train(&mut one, 0..8, 5)?, part.train(&mut four, own.clone(), 5)?);
        assert!(
            found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 1e-5),
            "{name}: {found:?}, not {wanted:?}"
        );
        let apart = difference(&four, &one)?;
        assert!(apart < 1e-5, "{name}: the weights differ by {apart}");
        println!("rank {}, {name}: the weights differ from one replica's by {apart:.1e}", world.rank());

        four.save(folder.join(name))?;
        let half = Network { widths: UNEVEN, batch: 4 };
        let mut two = half.start(adam().shard_from(1).session(options.clone().replicas(1)))?;
        two.load(folder.join(name))?;
        half.train(&mut two, own.clone(), 2).and_then(|_| whole.train(&mut one, 0..8, 2))?;
        assert!(difference(&two, &one)? < 1e-5, "{name}: it did not resume");
    }
    Ok(())
}

/// The tensor is long enough that MPI cannot send it without the receiver's help.
fn groups_span_processes(world: &World, options: &Options) -> Result<()> {
    const LEN: usize = 300_001;
    let mut g = Graph::new();
    let x = g.input::<u32>("x", [LEN])?;
    let y = ReplicatedAllReduce { group: CommGroup::Orthogonal(2), ..Default::default() }.apply(&mut g, x)?;
    g.output("y", y)?;
    let v = g.variable_with(
        "v",
        [[10_u32], [20]],
        VariableSettings::new(CommGroup::Consecutive(2), Retrieval::AllReplicas),
        4,
    )?;
    let index = ReplicaIndex.apply(&mut g)?;
    AddInplace.apply(&mut g, v, index.erase())?;

    let session = Session::with_options(g, options.clone())?;
    assert_eq!((session.replicas(), session.local_replicas().start), (4, 2 * world.rank()));
    let x = Tensor::new([2, LEN], Vec::from_iter((0..2 * LEN as u32).map(|at| at + world.rank() as u32)))?;
    assert!(session.run([("x", &x)])?["y"].data::<u32>()?.iter().zip(0..).all(|(&y, at)| y == 2 * at + 1));
    assert_eq!(session.read_variable("v")?, Tensor::from([[10_u32], [11], [22], [23]]));
    Ok(())
}

fn ranks_that_differ_are_refused(world: &World, options: &Options) -> Result<()> {
    let (rank, start) = (world.rank(), |g, options: &Options| Session::with_options(g, options.clone()));
    let with = |variable: Tensor| {
        let mut g = Graph::new();
        g.variable("v", variable).map(|_| g)
    };
    assert_refused(start(with(Tensor::vector(vec![0; rank + 1]))?, options), "rank 1 has another graph");
    assert_refused(start(with([rank as i32].into())?, options), "another set of weights");
    assert_refused(start(Graph::new(), &options.clone().replicas(rank + 1)), "another number of replicas");
    assert_refused(start(Graph::new(), &options.clone().threads(rank)), "threads must be from 1");
    Ok(())
}

/// The variable is too large to back up, so it is written only once every replica has passed its check.
fn ranks_commit_together(world: &World, options: &Options) -> Result<()> {
    const LEN: usize = 1 << 14;
    let mut g = Graph::new();
    let index = g.input::<i64>("index", [1])?.erase();
    let table = g.vector([1.0_f32, 2.0]).erase();
    let picked = g.apply(Gather::default(), &[Some(table), Some(index)], 1)?[0];
    let total = g.variable("total", vec![0.0_f32; LEN])?;
    AddInplace.apply(&mut g, total, picked)?;

    let session = Session::with_options(g, options.clone())?;
    let run = |last: i64| session.run([("index", &[[0], [last]].into())]);
    run(0)?;
    assert_refused(run(if world.rank() == 1 { 9 } else { 0 }), "replica 3: node");
    let cancel = Cancel::new();
    if world.rank() == 0 {
        cancel.cancel();
    }
    assert_refused(RunOptions::default().cancel(cancel).scope(|| run(0)), "cancelled");
    run(0)?;
    assert!(session.read_variable("total")? == Tensor::from(vec![2.0_f32; LEN]));
    Ok(())
}

fn a_failure_reaches_every_rank(world: &World, options: &Options, folder: &Path) -> Result<()> {
    let mut g = Graph::new();
    let (table, index) = (g.variable("table", [1.0_f32, 2.0])?, g.input::<i64>("index", [1])?.erase());
    let row = g.apply(Gather::default(), &[Some(table), Some(index)], 1)?[0];
    let sum = ReplicatedAllReduce::default().apply(&mut g, row)?;
    g.output("sum", sum)?;
    let (session, path, is_faulty) =
        (Session::with_options(g, options.clone())?, folder.join("last"), world.rank() == 1);
    let (good, run) = (Tensor::from([[0_i64], [1]]), |name, index: &Tensor| session.run([(name, index)]));
    session.save_checkpoint(&path)?;
    let saved = Safetensors::read(&path)?;

    assert_refused(run(if is_faulty { "indx" } else { "index" }, &good), "there is no input `indx`");
    assert_refused(run("index", &[[0], [if is_faulty { 9_i64 } else { 0 }]].into()), "replica 3: node");
    session.save_checkpoint(&path)?;
    assert_eq!(Safetensors::read(&path)?, saved);
    assert_eq!(run("index", &good)?["sum"], Tensor::from([[6.0_f32]; 2]));
    assert_refused(session.save_checkpoint(folder.join("no/such/folder")), "no/such/folder");

    let astray = if is_faulty { session.save_checkpoint(&path) } else { run("index", &good).map(drop) };
    assert_refused(astray, "made another call");
    // Rank 1 now leaves.
    if !is_faulty {
        let error = run("index", &good).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Replica && error.message().contains("rank 1 has closed"),
            "{error}"
        );
    }
    Ok(())
}
