//! Remote buffers: where their rows are, how they are assigned, and how transfers merge.

use opweave::prelude::*;
use opweave::system::{Direction, ExchangeDescriptor, ExchangeTarget, Init, RemoteLoad, RemoteStore};
use opweave::{Ir, Options, Session};
use opweave_ops::{Add, Gather, Neg};

use crate::ir::refusal;

fn pair() -> TensorInfo {
    TensorInfo::new(DataType::F32, [2])
}

fn load(g: &mut Graph, bufferid: i64, row: Value) -> Result<Value> {
    let template = Init::like(&pair()).apply(g)?;
    Ok(g.apply(RemoteLoad { bufferid }, &[Some(template), Some(row)], 1)?[0])
}

fn store(g: &mut Graph, bufferid: i64, row: Value, x: Value) -> Result<()> {
    g.apply(RemoteStore { bufferid }, &[Some(x), Some(row)], 0).map(drop)
}

/// Returns a row of buffer 0.
fn reader() -> Result<Ir> {
    let mut g = Graph::new();
    let row = g.input::<u32>("row", [])?;
    let y = load(&mut g, 0, row.erase())?;
    g.output("y", y)?;
    Ok(g.into())
}

#[test]
fn rows_in_a_file_outlast_the_session() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("rows.bin");
    // ANCHOR: file
    let mut ir = reader()?;
    ir.add_remote_buffer_in_file(0, TensorInfo::new(DataType::F32, [2]), 4, &path)?;
    Session::new(ir.clone())?.write_remote(0, 1, &[1.0_f32, 2.0].into())?;

    let session = Session::new(ir)?;
    assert_eq!(session.run([("row", &Tensor::scalar(1_u32))])?["y"], [1.0_f32, 2.0].into());
    // ANCHOR_END: file
    let fault = |row: u32| refusal(session.run([("row", &Tensor::scalar(row))]));
    assert!(fault(2).contains("row 2 was never written") && fault(4).contains("row 4 is out of range"));
    std::fs::write(&path, [0; 12])?;
    assert!(fault(1).contains("rows.bin`: the file was cut short"), "{}", fault(1));

    let mut ir = reader()?;
    ir.add_remote_buffer_in_file(0, pair(), 4, folder.path())?;
    assert!(refusal(Session::new(ir)).contains("is not a plain file"));
    Ok(())
}

#[test]
fn buffers_in_a_folder_keep_apart_and_leave_nothing() -> Result<()> {
    let (folder, mut ir) = (tempfile::tempdir()?, reader()?);
    (0..2).try_for_each(|id| ir.add_remote_buffer(id, pair(), 2))?;
    let session = Session::with_options(ir, Options::default().threads(1).remote_folder(folder.path()))?;
    session.write_remote(0, 1, &[1.0_f32, 2.0].into())?;
    session.write_remote(1, 0, &[3.0_f32, 4.0].into())?;
    assert_eq!(session.run([("row", &Tensor::scalar(1_u32))])?["y"], [1.0_f32, 2.0].into());
    assert!(refusal(session.read_remote(0, 0)).contains("never written"));
    drop(session);
    assert_eq!(folder.path().read_dir()?.count(), 0);
    Ok(())
}

#[test]
fn rows_that_reach_one_transfer_share_a_buffer() -> Result<()> {
    // ANCHOR: assign
    let mut layer = Graph::named("layer");
    let (x, row) = (layer.input::<f32>("x", [2])?, layer.input::<u32>("row", [])?);
    let weights = load(&mut layer, -1, row.erase())?;
    let y = Add.apply(&mut layer, x, weights)?;
    layer.add_output(y)?;
    let layer = Subgraph::new(layer)?;

    let mut g = Graph::new();
    let mut x = g.input::<f32>("x", [2])?.erase();
    for _ in 0..2 {
        let row = g.remote_row();
        x = g.call(&layer, &[x, row.erase()])?[0];
    }
    // ANCHOR_END: assign
    // The last of three more rows, and a row that shares nothing.
    let (rows, zero, two) = (g.remote_rows(3), g.scalar(0_i64), g.scalar(2_u32));
    let first = Gather { axis: 0 }.apply(&mut g, rows.erase(), zero)?;
    let last = Add.apply(&mut g, first, two)?;
    x = g.call(&layer, &[x, last])?[0];
    let apart = g.remote_row();
    store(&mut g, -1, apart.erase(), x)?;
    g.output("y", x)?;
    let mut ir = Ir::from(g);
    ir.add_remote_buffer(0, pair(), 1)?;

    let session = Session::new(ir)?;
    for (row, value) in [(0, 1.0_f32), (1, 10.0), (4, 100.0)] {
        session.write_remote(1, row, &[value; 2].into())?;
    }
    assert!(refusal(session.read_remote(1, 5)).contains("the buffer has 5"));
    assert_eq!(session.run([("x", &[0.0_f32, 0.5].into())])?["y"], [111.0_f32, 111.5].into());
    assert_eq!(session.read_remote(2, 0)?, [111.0_f32, 111.5].into());
    Ok(())
}

#[test]
fn a_row_is_followed_into_a_loop() -> Result<()> {
    let mut step = Graph::named("step");
    let (row, x, one) = (step.input::<u32>("row", [])?, step.input::<f32>("x", [2])?, step.scalar(1_u32));
    store(&mut step, -1, row.erase(), x.erase())?;
    let (next, y) = (Add.apply(&mut step, row, one)?, Neg.apply(&mut step, x)?);
    step.add_output(next)?;
    step.add_output(y)?;
    let mut g = Graph::new();
    let (rows, zero, x) = (g.remote_rows(2), g.scalar(0_i64), g.vector([1.0_f32, 2.0]));
    let first = Gather { axis: 0 }.apply(&mut g, rows.erase(), zero)?;
    g.repeat(&Subgraph::new(step)?, 2, &[first, x.erase()])?;
    let session = Session::new(g)?;
    session.run([])?;
    assert_eq!(session.read_remote(0, 1)?, [-1.0_f32, -2.0].into());
    Ok(())
}

#[test]
fn an_unassigned_id_and_a_buffer_on_two_devices_are_refused() -> Result<()> {
    let planned = |ids: [i64; 2]| {
        let mut g = Graph::new();
        let row = g.scalar(0_u32).erase();
        for (device, id) in (0..).zip(ids) {
            let y = g.with_settings(
                |settings| settings.virtual_graph = (id >= 0).then_some(device),
                |g| load(g, id, row),
            )?;
            g.add_output(y)?;
        }
        Session::new(g)?.plan_shapes([])
    };
    assert!(refusal(planned([-1, -1])).contains("no remote buffer has the id -1"));
    assert!(refusal(planned([-2, -2])).contains("no remote buffer has the id -2"));
    assert!(refusal(planned([3, 3])).contains("remote buffer 3 is used from virtual graphs 0 and 1"));
    Ok(())
}

#[test]
fn adjacent_transfers_merge_unless_one_needs_another() -> Result<()> {
    // ANCHOR: exchange
    let mut g = Graph::new();
    let (x, template) = (g.input::<f32>("x", [2])?.erase(), Init::like(&pair()).apply(&mut g)?);
    let [load, store] = [Direction::Load, Direction::Store]
        .map(|way| ExchangeDescriptor::new(way, ExchangeTarget::Buffer(0)));
    let loaded =
        g.multi_exchange(&[(load.clone(), &[template]), (store.clone(), &[x]), (load.clone(), &[template])])?;
    // ANCHOR_END: exchange
    let send = ExchangeDescriptor::new(Direction::Store, ExchangeTarget::Stream("out".to_owned()));
    g.multi_exchange(&[(send.clone(), &[loaded[1]])])?;
    assert!(g.multi_exchange(&[(store.clone(), &[x]), (store.clone(), &[])]).is_err());
    g.output("old", loaded[0])?;

    let session = Session::new(g)?;
    session.write_remote(0, 0, &[1.0_f32, 2.0].into())?;
    assert_eq!(session.run([("x", &[3.0_f32, 4.0].into())])?["old"], [1.0_f32, 2.0].into());
    assert_eq!(session.take_stream("out")?, [[3.0_f32, 4.0].into()]);
    let merged: Vec<_> =
        session.plan_shapes([])?.exchanges().into_iter().map(|exchange| exchange.entries).collect();
    assert_eq!(merged, [vec![load.clone(), store, load], vec![send]]);
    Ok(())
}
