//! Deadlines and cancelling. No work here can end by itself, so no test depends on how long it takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use opweave::{Cancel, Outputs, RunOptions};

use super::*;

fn soon() -> RunOptions {
    RunOptions::default().deadline(Duration::from_millis(30))
}

fn cancelled() -> RunOptions {
    let cancel = Cancel::new();
    cancel.cancel();
    RunOptions::default().cancel(cancel)
}

/// Works for ever if its input is 1e9, in one of three ways.
#[op(domain = "test.limits", private)]
fn toil(x: InOut<f64>, #[attr(default = 0)] way: i64, pool: &Pool) {
    let tasks = if x.contains(&1e9) { usize::MAX / 2 } else { 3 };
    let task = |index| _ = std::hint::black_box(index);
    match way {
        0 => pool.for_each_index(tasks, task),
        1 => pool.for_each(0..tasks, task),
        _ => interruptible(0..tasks).for_each(task),
    }
}

#[test]
fn each_means_ends_an_endless_loop() -> Result<()> {
    let session = Session::new(endless().import()?)?;
    let run = |options: RunOptions| session.run_with([], &mut Outputs::default(), &options);
    refused(run(soon()), ErrorKind::Deadline, "the deadline has passed");
    refused(soon().scope(|| run(RunOptions::default().deadline(Duration::MAX))), ErrorKind::Deadline, "");

    refused(run(cancelled()), ErrorKind::Cancelled, "the run was cancelled");

    let (calls, caller) = (Arc::new(AtomicUsize::new(0)), thread::current().id());
    let counted = calls.clone();
    let third = move || counted.fetch_add(1, Ordering::Relaxed) == 2 && thread::current().id() == caller;
    refused(run(RunOptions::default().cancel_if(third)), ErrorKind::Cancelled, "");
    assert_eq!(calls.load(Ordering::Relaxed), 3);
    Ok(())
}

#[test]
fn a_kernel_ends_between_tasks_and_the_session_goes_on() -> Result<()> {
    for (way, threads) in [(0, 1), (0, 3), (1, 1), (1, 3), (2, 1)] {
        let mut g = Graph::new();
        let x = g.input::<f64>("x", [])?;
        let y = Toil { way }.apply(&mut g, x)?;
        g.add_output(y)?;
        let session = Session::with_options(g, Options::default().threads(threads))?;
        let run = |x: f64| session.run([("x", &Tensor::scalar(x))]);
        run(1.0)?;
        refused(soon().scope(|| run(1e9)), ErrorKind::Deadline, "");
        assert_eq!(run(2.0)?[0], Tensor::scalar(2.0));
    }
    Ok(())
}

#[test]
fn a_pool_outside_any_kernel_does_all_its_tasks() -> Result<()> {
    let (pool, done) = (Pool::new(2)?, AtomicUsize::new(0));
    cancelled().scope(|| pool.for_each_index(99, |_| _ = done.fetch_add(1, Ordering::Relaxed)));
    assert_eq!(done.into_inner(), 99);
    Ok(())
}

#[test]
fn importing_compiling_and_folding_stop_too() -> Result<()> {
    refused(cancelled().scope(|| endless().import()), ErrorKind::Cancelled, "");
    let session = Session::new(endless().import()?)?;
    refused(cancelled().scope(|| session.plan([])), ErrorKind::Cancelled, "");
    session.plan([])?;

    let mut g = Graph::new();
    let x = g.vector([1e9_f64; 1000]);
    let y = Toil::default().apply(&mut g, x)?;
    g.add_output(y)?;
    refused(soon().scope(|| Session::new(g)?.plan([])), ErrorKind::Deadline, "");
    Ok(())
}
