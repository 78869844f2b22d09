//! A run of a plain session that is stopped, or fails, leaves its state as it was.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::time::Duration;

use opweave::ir::{ExecutionContext, TensorLocation};
use opweave::system::{Loop, RemoteStore};
use opweave::{Cancel, Ir, Options, Outputs, RunOptions, Session};
use opweave_ops::{AddInplace, Gather, RandomUniform, TensorScatterInplace};
use opweave_tests::counting::thread_bytes;

use super::probes::Probe;
use super::*;

const LARGE: usize = 1 << 14;

fn zeros(len: usize) -> Tensor {
    Tensor::vector(vec![0.0_f32; len])
}

/// Adds 1 to `total`, and then returns the element of it that the input names.
fn counter(len: usize) -> Result<(Ir, Value)> {
    let mut g = Graph::new();
    let index = g.input::<i64>("index", [0; 0])?.erase();
    let total = g.variable("total", zeros(len))?;
    let one = g.scalar(1.0_f32).erase();
    let sum = AddInplace.apply(&mut g, total, one)?;
    let picked = Gather { axis: 0 }.apply(&mut g, sum, index)?;
    g.output("picked", picked)?;
    Ok((g.into(), total))
}

#[test]
fn an_error_after_a_write_undoes_it() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for len in [2, LARGE] {
        for home in ["device", "ram", "folder", "file"] {
            let (mut ir, total) = counter(len)?;
            let mut options = Options::default().threads(1);
            match home {
                "ram" => ir.graph_mut().set_location(total, TensorLocation::OFF_CHIP)?,
                "folder" => {
                    ir.graph_mut().set_location(total, TensorLocation::OFF_CHIP)?;
                    options = options.remote_folder(folder.path());
                }
                "file" => {
                    let path = folder.path().join(len.to_string());
                    ir.add_remote_buffer_in_file(0, zeros(len).info().clone(), 1, path)?;
                    ir.set_remote_variable(total, 0, 0)?;
                }
                _ => {}
            }
            // The first batch has been stored when the second fails.
            ir.set_batches_per_step(2, 1)?;
            let session = Session::with_options(ir, options)?;
            for wanted in [2.0, 4.0, 6.0] {
                let picked = session.run([("index", &[0_i64, 1].into())])?;
                assert_eq!(picked["picked"].to_f64s()?, [wanted - 1.0, wanted]);
                assert_refused(session.run([("index", &[0_i64, 1 << 20].into())]), "out of range");
                assert!(session.read_variable("total")?.to_f64s()? == vec![wanted; len], "{home}");
            }
        }
        let session = Session::new(counter(len)?.0)?;
        session.run([("index", &Tensor::scalar(0_i64))])?;
        assert_refused(session.run([("index", &Tensor::scalar(1_i64 << 20))]), "out of range");
        assert_eq!(session.run([("index", &Tensor::scalar(0_i64))])?["picked"], Tensor::scalar(2.0_f32));
    }
    Ok(())
}

#[test]
fn a_row_that_a_failed_run_added_is_unwritten_again() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("rows");
    let mut g = Graph::new();
    let (row, x) = (g.input::<u32>("row", [0; 0])?, g.vector([1.0_f32, 2.0]));
    g.apply(RemoteStore { bufferid: 0 }, &[Some(x.erase()), Some(row.erase())], 0)?;
    let mut ir = Ir::from(g);
    ir.add_remote_buffer_in_file(0, zeros(2).info().clone(), 4, &path)?;
    ir.set_batches_per_step(3, 1)?;
    let session = Session::new(ir)?;
    assert_refused(session.run([("row", &[0_u32, 2, 9].into())]), "row 9 is out of range");
    assert_refused(session.read_remote(0, 0), "never written");
    assert_eq!(path.metadata()?.len(), 0);
    Ok(())
}

#[test]
fn an_endless_loop_that_writes_a_large_variable_stops_and_is_undone() -> Result<()> {
    let mut body = Graph::new();
    body.input::<i64>("iteration", [0; 0])?;
    let goes_on = body.input::<bool>("goes_on", [0; 0])?;
    let carried = body.input::<f32>("carried", [LARGE])?;
    body.add_output(goes_on)?;
    body.add_output(carried)?;
    let mut g = Graph::new();
    let total = g.variable("total", zeros(LARGE))?;
    let one = g.scalar(1.0_f32).erase();
    let sum = AddInplace.apply(&mut g, total, one)?;
    let last =
        g.apply(Loop { body: Subgraph::new(body)?, modified_inputs: None }, &[None, None, Some(sum)], 1)?;
    g.output("last", last[0])?;
    let session = Session::new(g)?;
    let soon = RunOptions::default().deadline(Duration::from_millis(100));
    assert_refused(session.run_with([], &mut Outputs::default(), &soon), "the deadline has passed");
    assert!(session.read_variable("total")? == zeros(LARGE));
    Ok(())
}

#[test]
fn a_stopped_run_spends_no_random_numbers() -> Result<()> {
    let probe = Probe::new(true);
    let mut g = Graph::new();
    let uniform = RandomUniform { shape: vec![4], dtype: DataType::F32, low: 0.0, high: 1.0, seed: None };
    let drawn = g.apply(uniform, &[], 1)?[0];
    let drawn = probe.apply(&mut g, drawn)?;
    g.output("drawn", drawn)?;
    let (broken, unbroken) = (Session::new(g.clone())?, Session::new(g)?);
    assert_refused(probe.during(|_| bail!("it was told to fail"), || broken.run([])).0, "told to fail");
    assert_eq!(broken.run([])?["drawn"], unbroken.run([])?["drawn"]);
    Ok(())
}

#[test]
fn caches_are_written_without_a_copy_and_a_bad_position_writes_none() -> Result<()> {
    let probe = Probe::new(false);
    let mut g = Graph::new();
    let entry = g.input::<f32>("entry", [1, 1, 4])?.erase();
    let entry = probe.apply(&mut g, entry)?;
    let position = g.input::<i64>("position", [1])?.erase();
    for name in ["keys", "values"] {
        let cache = g.variable(name, zeros(4 * LARGE).reshaped([1, LARGE, 4])?)?;
        g.apply(TensorScatterInplace::default(), &[Some(cache), Some(entry), Some(position)], 1)?;
    }
    let session = Session::with_options(g, Options::default().threads(1))?;
    let entry = Tensor::new([1, 1, 4], [1.0_f32; 4])?;
    let run = |position: i64| session.run([("entry", &entry), ("position", &[position].into())]);
    run(0)?;

    let held = Arc::new(AtomicIsize::new(0));
    let seen = held.clone();
    let before = thread_bytes();
    let watch = move |_| {
        seen.store(thread_bytes(), Ordering::Relaxed);
        Ok(())
    };
    probe.during(watch, || run(1)).0?;
    assert!(held.load(Ordering::Relaxed) - before < LARGE as isize);

    assert_refused(run(LARGE as i64), "do not fit");
    let cancel = Cancel::new();
    let options = RunOptions::default().cancel(cancel.clone());
    let stop = move |_| {
        cancel.cancel();
        Ok(())
    };
    assert_refused(probe.during(stop, || options.scope(|| run(2))).0, "cancelled");
    for name in ["keys", "values"] {
        assert_eq!(session.read_variable(name)?.to_f64s()?.iter().sum::<f64>(), 8.0);
    }
    session.save_checkpoint(tempfile::tempdir()?.path().join("checkpoint"))
}

#[test]
fn a_remote_variable_keeps_what_each_micro_batch_writes() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [2])?.erase();
    let total = g.variable("total", zeros(2))?;
    let sum = AddInplace.apply(&mut g, total, x)?;
    let hundred = g.scalar(100.0_f32).erase();
    g.with_settings(
        |settings| settings.context = ExecutionContext::AccumulateOuter,
        |g| AddInplace.apply(g, sum, hundred),
    )?;
    g.set_location(total, TensorLocation::OFF_CHIP)?;
    let mut ir = Ir::from(g);
    ir.set_batches_per_step(1, 2)?;
    let session = Session::new(ir)?;
    session.run([("x", &[[1.0_f32, 2.0], [10.0, 20.0]].into())])?;
    assert_eq!(session.read_variable("total")?, [111.0_f32, 122.0].into());
    Ok(())
}
