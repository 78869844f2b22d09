//! What each replica has to itself: variables, remote buffers, streams and random numbers.

use opweave::prelude::*;
use opweave::replica::{CommGroup, Retrieval, VariableSettings};
use opweave::system::{HostLoad, HostStore, RemoteLoad, RemoteStore};
use opweave::{Ir, Session, SyncState};
use opweave_ops::{AddInplace, Dropout};

use super::{assert_refused, counting, session};

/// Four replicas, in the groups (0, 2) and (1, 3), each of which adds its input to `v`.
fn adding(retrieval: Retrieval) -> Result<Session> {
    let mut g = Graph::new();
    // ANCHOR: groups
    let settings = VariableSettings::new(CommGroup::Orthogonal(2), retrieval);
    let v = g.variable_with("v", [[10.0_f32], [20.0]], settings, 4)?;
    assert_eq!(*g.shape(v)?, [1]);
    // ANCHOR_END: groups
    let x = g.input::<f32>("x", [1])?.erase();
    AddInplace.apply(&mut g, v, x)?;
    let session = session(g, 4)?;
    session.run([("x", &counting(&[4, 1]))])?;
    Ok(session)
}

#[test]
fn groups_start_apart_and_retrieval_picks_the_copies() -> Result<()> {
    assert_eq!(adding(Retrieval::OnePerGroup)?.read_variable("v")?, Tensor::from([[10.0_f32], [21.0]]));
    assert_eq!(adding(Retrieval::AllReduceReplicas)?.read_variable("v")?, Tensor::from([[22.0_f32], [44.0]]));

    let session = adding(Retrieval::AllReplicas)?;
    assert_eq!(session.sync_state("v")?, SyncState::DeviceNewer);
    assert_eq!(session.host_copy("v")?, Tensor::from([[10.0_f32], [20.0]]));
    let all = session.read_variable("v")?;
    assert_eq!(all, Tensor::from([[10.0_f32], [21.0], [12.0], [23.0]]));
    assert_refused(session.write_variable("v", all), "is f32[2, 1], but was given f32[4, 1]");
    session.write_variable("v", [[1.0_f32], [2.0]])?;
    assert_eq!(session.read_variable("v")?, Tensor::from([[1.0_f32], [2.0], [1.0], [2.0]]));
    Ok(())
}

#[test]
fn a_variable_must_suit_the_number_of_replicas() -> Result<()> {
    let (mut g, settings) = (Graph::new(), VariableSettings::new(CommGroup::None, Retrieval::OnePerGroup));
    assert_refused(g.variable_with("v", counting(&[3, 1]), settings, 2), "there are 2 groups");
    g.variable_with("v", counting(&[2, 1]), settings, 2)?;
    assert_refused(opweave::format::onnx::to_bytes(&g), "a model cannot hold");
    assert_refused(session(g, 3), "the variable `v`: expected f32[3, 1] on the host");
    Ok(())
}

#[test]
fn each_replica_has_its_own_remote_buffers_and_streams() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [1])?;
    let (old, sent) = (
        RemoteLoad { bufferid: 0 }.apply(&mut g, x, None)?,
        HostLoad { stream: "in".into() }.apply(&mut g, x)?,
    );
    RemoteStore { bufferid: 0 }.apply(&mut g, x, None)?;
    RemoteStore { bufferid: 7 }.apply(&mut g, old, None)?;
    HostStore { stream: "out".into() }.apply(&mut g, sent)?;
    let mut ir = Ir::from(g);
    ir.add_remote_buffer_in_file(0, TensorInfo::new(DataType::F32, [1]), 1, folder.path().join("rows"))?;

    let (session, rows) = (session(ir, 2)?, |first: f32| Tensor::from([[first], [first + 1.0]]));
    session.write_remote(0, 0, &rows(10.0))?;
    session.push_stream("in", rows(20.0))?;
    session.run([("x", &rows(30.0))])?;
    assert_eq!([session.read_remote(0, 0)?, session.read_remote(7, 0)?], [rows(30.0), rows(10.0)]);
    assert_eq!(session.take_stream("out")?, [rows(20.0)]);
    assert_refused(session.push_stream("in", [1.0_f32]), "leading axes [2]");
    Ok(())
}

#[test]
fn each_replica_draws_its_own_numbers_and_the_first_draws_those_of_one_alone() -> Result<()> {
    let mut g = Graph::new();
    let (ones, drops) = (g.constant(Tensor::vector([1.0_f32; 64])), g.scalar(true).erase());
    let y = g.apply(Dropout { seed: None }, &[Some(ones), None, Some(drops)], 1)?[0];
    g.output("y", y)?;
    let draw = |replicas| session(g.clone(), replicas)?.run([])?["y"].to_f64s();
    let (alone, three) = (draw(1)?, draw(3)?);
    assert_eq!(three[..64], alone);
    assert!(three[64..128] != alone && three[64..128] != three[128..]);
    assert_eq!(draw(3)?, three);
    Ok(())
}
