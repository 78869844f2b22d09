//! Rows in files that other sessions and processes can reach.

use std::path::Path;

use opweave::ir::TensorLocation;
use opweave::prelude::*;
use opweave::{Ir, Options, Session};
use opweave_ops::AddInplace;

use crate::ir::refusal;

/// Adds its input to `total`, which starts at 10 and 20.
fn adder() -> Result<(Ir, Value)> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [2])?.erase();
    let total = g.variable("total", [10.0_f32, 20.0])?;
    AddInplace.apply(&mut g, total, x)?;
    Ok((g.into(), total))
}

fn in_folder(folder: &Path) -> Result<Session> {
    let (mut ir, total) = adder()?;
    ir.graph_mut().set_location(total, TensorLocation::OFF_CHIP)?;
    Session::with_options(ir, Options::default().threads(1).remote_folder(folder))
}

fn add(session: &Session, x: f32) -> Result<Vec<f64>> {
    session.run([("x", &[x; 2].into())])?;
    session.read_variable("total")?.to_f64s()
}

#[test]
fn sessions_that_share_a_folder_keep_apart() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (one, other) = (in_folder(folder.path())?, in_folder(folder.path())?);
    assert_eq!(add(&one, 1.0)?, [11.0, 21.0]);
    assert_eq!(add(&other, 100.0)?, [110.0, 120.0]);
    assert_eq!(add(&one, 1.0)?, [12.0, 22.0]);
    Ok(())
}

#[cfg(unix)]
#[test]
#[allow(unsafe_code)]
fn a_forked_child_and_its_parent_keep_their_own_rows() -> Result<()> {
    use std::io::{Read, Write};

    let folder = tempfile::tempdir()?;
    let session = in_folder(folder.path())?;
    assert_eq!(add(&session, 1.0)?, [11.0, 21.0]);
    let (mut turn, mut give_turn) = std::io::pipe()?;
    // SAFETY: the child uses only this session, whose locks nobody holds, and ends without unwinding.
    let child = unsafe { libc::fork() };
    if child == 0 {
        drop(give_turn);
        // Two runs, since a row's writes take turns between two files.
        let is_right = turn.read_exact(&mut [0]).is_ok()
            && add(&session, 100.0).is_ok_and(|total| total == [111.0, 121.0])
            && add(&session, 100.0).is_ok_and(|total| total == [211.0, 221.0]);
        // SAFETY: it ends the process, and runs none of the parent's handlers.
        unsafe { libc::_exit(i32::from(!is_right)) }
    }
    assert!(child > 0);
    add(&session, 1.0)?;
    assert_eq!(add(&session, 1.0)?, [13.0, 23.0]);
    give_turn.write_all(&[0])?;
    let mut status = -1;
    // SAFETY: `status` is valid to write to.
    unsafe { libc::waitpid(child, &raw mut status, 0) };
    assert_eq!(status, 0, "the child saw its parent's writes");
    assert_eq!(add(&session, 1.0)?, [14.0, 24.0]);
    Ok(())
}

#[test]
fn a_variable_in_a_file_keeps_its_saved_row() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let open = |file: &str, replicas| {
        let (mut ir, total) = adder()?;
        ir.add_remote_buffer_in_file(0, TensorInfo::new(DataType::F32, [2]), 3, folder.path().join(file))?;
        ir.set_remote_variable(total, 0, 1)?;
        Session::with_options(ir, Options::default().threads(1).replicas(replicas))
    };
    assert_eq!(add(&open("one", 1)?, 1.0)?, [11.0, 21.0]);
    assert_eq!(open("one", 1)?.read_variable("total")?, [11.0_f32, 21.0].into());
    assert!(refusal(open("one", 2)).contains("holds row 1 for only some replicas"));
    assert_eq!(add(&open("one", 1)?, 1.0)?, [12.0, 22.0]);

    open("two", 2)?.run([("x", &[[1.0_f32; 2], [2.0; 2]].into())])?;
    assert_eq!(open("two", 2)?.read_remote(0, 1)?, [[11.0_f32, 21.0], [12.0, 22.0]].into());
    Ok(())
}
