//! Transfers that are made together, and loads that run beside computing.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use opweave::prelude::*;
use opweave::system::{Direction, ExchangeDescriptor, ExchangeTarget, Init, RemoteStore};
use opweave::{Ir, Lane, Options, Profile, Session};
use opweave_ops::{Add, Neg};

use super::numbers;
use crate::ir::refusal;

const DOMAIN: &str = "test.exchanges";

#[test]
fn an_exchange_pays_for_one_synchronisation() -> Result<()> {
    let (device, row) = (Profile::ipu_mk2(), TensorInfo::new(DataType::F32, [1000]));
    let session = |is_merged: bool| {
        let mut g = Graph::new();
        let template = [Init::like(&row).apply(&mut g)?];
        let loads = [0, 1, 2]
            .map(|id| (ExchangeDescriptor::new(Direction::Load, ExchangeTarget::Buffer(id)), &template[..]));
        let apart = Vec::from_iter((!is_merged).then(|| "MergeExchange".into()));
        let rows = g.with_settings(|own| own.excluded_patterns = apart, |g| g.multi_exchange(&loads))?;
        let first = Neg.apply(&mut g, rows[0])?;
        let others = Add.apply(&mut g, rows[1], rows[2])?;
        g.output("first", first).and_then(|()| g.output("others", others))?;
        let session = Session::with_options(g, Options::default().threads(1).device(device.clone()))?;
        (0..3).try_for_each(|id| session.write_remote(id, 0, &numbers(&[1000], id as u64)))?;
        Ok::<_, opweave::Error>(session)
    };
    let (merged, apart) = (session(true)?, session(false)?);
    assert!(*merged.run([])? == *apart.run([])?);

    let transferring = |session: &Session| {
        let steps = session.plan_shapes([]).unwrap().steps().into_iter();
        steps
            .filter(|step| step.estimate.lane == Lane::Transfer)
            .map(|step| step.estimate.seconds)
            .sum::<f64>()
    };
    let saved = transferring(&apart) - transferring(&merged);
    assert!((saved / device.remote.latency - 2.0).abs() < 1e-9, "{saved}");
    assert_eq!(apart.plan_shapes([])?.exchanges().len(), 3);

    let plan = merged.run_timed([])?;
    let (steps, [exchange]) = (plan.steps(), &plan.exchanges()[..]) else { panic!("{plan}") };
    assert_eq!(
        (exchange.step, &exchange.steps[..], &*steps[0].op),
        (Some(0), &[1, 2, 3][..], "MultiExchange")
    );
    assert!(steps[0].time.is_some());
    // Whatever needs one of the rows waits for them all.
    assert!(steps[4].estimate.start >= steps[3].estimate.start + steps[3].estimate.seconds);
    Ok(())
}

const LEN: usize = 1 << 16;
static HAS_COMPUTED: (Mutex<bool>, Condvar) = (Mutex::new(false), Condvar::new());

// ANCHOR: own_load
/// Row 0 of a buffer, times `factor`.
#[op(domain = DOMAIN, flops = len)]
fn load_scaled(
    #[attr] bufferid: i64,
    #[attr] len: usize,
    #[attr] factor: f32,
    #[buffer(id = bufferid)] remote: &Remote,
    #[shape(len)] mut y: Out<f32>,
) -> Result<()> {
    remote.load(bufferid, 0, &mut y[..len])?;
    y.iter_mut().for_each(|y| *y *= factor);
    Ok(())
}
// ANCHOR_END: own_load

/// Gives ones if `Signal` runs before it has ended, and zeros if it waits for that in vain.
#[op(domain = DOMAIN)]
fn await_signal(#[attr] _len: usize, _remote: &Remote, #[shape(_len)] mut y: Out<f32>) {
    let (flag, changed) = &HAS_COMPUTED;
    let waited = changed.wait_timeout_while(flag.lock().unwrap(), Duration::from_secs(20), |has| !*has);
    y.fill(f32::from(*waited.unwrap().0));
}

#[op(domain = DOMAIN)]
fn signal(#[shape(n)] x: In<f32>, #[attr] sends: bool, #[shape(n)] mut y: Out<f32>) {
    y.copy_from_slice(&x);
    *HAS_COMPUTED.0.lock().unwrap() |= sends;
    HAS_COMPUTED.1.notify_all();
}

/// Starts a load, computes something else, overwrites buffer 0, and adds the two.
fn beside_computing(load: Operator, sends: bool) -> Result<Session> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [LEN])?;
    let loaded = g.apply(load, &[], 1)?[0];
    let other = Signal { sends }.apply(&mut g, x)?.erase();
    let [first, second] = [loaded, other].map(|value| g.writer(value).unwrap().id());
    g.run_before(first, second)?;
    g.apply(RemoteStore { bufferid: 0 }, &[Some(other)], 0)?;
    let y = Add.apply(&mut g, loaded, other)?;
    g.output("y", y)?;
    let mut ir = Ir::from(g);
    for id in [0, 1] {
        ir.add_remote_buffer(id, TensorInfo::new(DataType::F32, [LEN]), 1)?;
    }
    Session::with_options(ir, Options::default().threads(1).device(Profile::ipu_mk2()))
}

#[test]
fn a_load_of_ones_own_overlaps_on_the_clock_and_sees_the_row_before_a_later_store() -> Result<()> {
    let session = beside_computing(LoadScaled { bufferid: 0, len: LEN, factor: 2.0 }.into(), false)?;
    let steps = session.plan_shapes([])?.steps();
    let (load, other) = (steps[0].estimate, steps[1].estimate);
    assert!(load.lane == Lane::Transfer && other.lane == Lane::Compute && other.start == load.start);

    let filled = |value: f32| Tensor::new([LEN], vec![value; LEN]);
    session.write_remote(0, 0, &filled(0.0)?)?;
    for turn in 1..20_u8 {
        let turn = f32::from(turn);
        assert_eq!(session.run([("x", &filled(turn)?)])?["y"], filled(2.0 * (turn - 1.0) + turn)?);
    }
    Ok(())
}

#[test]
fn a_load_of_ones_own_runs_beside_the_next_step() -> Result<()> {
    // With no core to spare, a load is made in its turn.
    if std::thread::available_parallelism()?.get() > 1 {
        let session = beside_computing(AwaitSignal { len: LEN }.into(), true)?;
        let y = &session.run([("x", &Tensor::new([LEN], vec![0.0_f32; LEN])?)])?["y"];
        assert!(y.data::<f32>()?.iter().all(|&y| y == 1.0));
    }
    Ok(())
}

#[test]
fn a_load_that_fails_beside_computing_is_named_and_changes_nothing() -> Result<()> {
    let session = beside_computing(LoadScaled { bufferid: 1, len: LEN, factor: 1.0 }.into(), false)?;
    let before = numbers(&[LEN], 0);
    session.write_remote(0, 0, &before)?;
    let message = refusal(session.run([("x", &numbers(&[LEN], 1))]));
    assert!(message.contains("LoadScaled") && message.contains("never written"), "{message}");
    assert_eq!(session.read_remote(0, 0)?, before);
    Ok(())
}
