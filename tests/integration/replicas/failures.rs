//! A replica that fails or strays stops them all with an error.

use std::time::Duration;

use opweave::format::Safetensors;
use opweave::prelude::*;
use opweave::replica::{CollectiveOperator, CommGroup};
use opweave::system::{Call, Loop, ReplicatedAllReduce, ReplicatedAllReduceInplace};
use opweave::{ErrorKind, Outputs, RunOptions};

use super::{assert_refused, counting, session};

/// Does what its input says: 0 sums over all, 1 fails, 2 panics, 3 stays out, 4 takes the maximum, 5 sums with its
/// neighbour and 6 with the replica opposite.
#[op(domain = "test.replicas", private)]
fn obey(#[shape()] mut order: InOut<i32>, replica: &Replica) -> Result<()> {
    let (group, op) = match order[0] {
        1 => bail!("it was told to fail"),
        2 => panic!("it was told to panic"),
        3 => return Ok(()),
        4 => (CommGroup::All, CollectiveOperator::Max),
        5 => (CommGroup::Consecutive(2), CollectiveOperator::Add),
        6 => (CommGroup::Orthogonal(2), CollectiveOperator::Add),
        _ => (CommGroup::All, CollectiveOperator::Add),
    };
    replica.all_reduce(group, op, &mut order)
}

fn obeying() -> Result<opweave::Session> {
    let mut g = Graph::new();
    let (order, v) = (g.input::<i32>("order", [0; 0])?, g.variable("v", [1.0_f32])?);
    let done = Obey.apply(&mut g, order)?;
    ReplicatedAllReduceInplace::default().apply(&mut g, v)?;
    g.output("done", done)?;
    session(g, 4)
}

#[test]
fn the_first_failure_is_reported_and_the_session_goes_on() -> Result<()> {
    let session = obeying()?;
    let cases = [
        ([0, 0, 1, 0], "replica 2: node", ErrorKind::Invalid),
        ([2, 0, 0, 0], "told to panic", ErrorKind::Panic),
        ([0, 3, 0, 0], "same collectives", ErrorKind::Replica),
        ([0, 0, 0, 4], "another collective", ErrorKind::Replica),
        ([5, 6, 6, 5], "same collectives", ErrorKind::Replica),
    ];
    for (orders, words, kind) in cases {
        let error = session.run([("order", &orders.into())]).unwrap_err();
        assert!(error.to_string().contains(words) && error.kind() == kind, "{orders:?}: {error}");
        assert_eq!(session.run([("order", &[5; 4].into())])?["done"], Tensor::from([10; 4]));
    }
    Ok(())
}

#[test]
fn a_failed_run_is_undone_on_every_replica() -> Result<()> {
    let (session, folder) = (obeying()?, tempfile::tempdir()?);
    let path = folder.path().join("checkpoint");
    session.run([("order", &[0; 4].into())])?;
    assert!(session.run([("order", &[0; 3].into())]).is_err());
    session.save_checkpoint(&path)?;
    let saved = Safetensors::read(&path)?;

    assert!(session.run([("order", &[0, 1, 0, 0].into())]).is_err());
    session.save_checkpoint(&path)?;
    assert_eq!(Safetensors::read(&path)?, saved);
    session.run([("order", &[0; 4].into())])?;
    assert_eq!(session.read_variable("v")?, Tensor::from([16.0_f32]));
    Ok(())
}

#[test]
fn an_endless_replica_stops_at_the_deadline_or_at_anothers_failure() -> Result<()> {
    let mut body = Graph::new();
    body.input::<i64>("iteration", [0; 0])?;
    let goes_on = body.input::<bool>("goes_on", [0; 0])?;
    let order = body.input::<i32>("order", [0; 0])?;
    let next = Obey.apply(&mut body, order)?;
    body.add_output(goes_on).and_then(|()| body.add_output(next))?;
    let mut g = Graph::new();
    let order = g.input::<i32>("order", [0; 0])?.erase();
    let last =
        g.apply(Loop { body: Subgraph::new(body)?, modified_inputs: None }, &[None, None, Some(order)], 1)?
            [0];
    g.output("last", last)?;

    let (session, soon) = (session(g, 2)?, RunOptions::default().deadline(Duration::from_millis(30)));
    assert_refused(session.run([("order", &[3, 1].into())]), "told to fail");
    let stopped = session.run_with([("order", &[3, 0].into())], &mut Outputs::default(), &soon);
    assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Deadline);
    Ok(())
}

#[test]
fn an_impossible_grouping_is_refused_before_any_run() -> Result<()> {
    let mut callee = Graph::new();
    let x = callee.input::<f32>("x", [1])?;
    let y = ReplicatedAllReduce { group: CommGroup::Consecutive(3), ..Default::default() }
        .apply(&mut callee, x)?;
    callee.add_output(y)?;
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [1])?.erase();
    let y = g.apply(Call { callee: Subgraph::new(callee)?, modified_inputs: Vec::new() }, &[Some(x)], 1)?[0];
    g.output("y", y)?;
    assert_refused(session(g.clone(), 4), "(ReplicatedAllReduce): 4 replicas cannot form groups of 3");
    assert_refused(session(g.clone(), 0), "must be from 1 to 1024");
    assert_eq!(session(g, 3)?.run([("x", &counting(&[3, 1]))])?["y"], Tensor::from([[3.0_f32]; 3]));
    Ok(())
}
