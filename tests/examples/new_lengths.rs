//! A benchmark: a text model that meets a new length on every call, against the same calls with cached plans.
//!
//! `cargo run --release -p opweave-tests --example new_lengths MODEL [THREADS]`. Every input of the model must
//! be `i64[batch, length]`.

use std::time::{Duration, Instant};

use opweave::prelude::*;
use opweave::{Options, Outputs, Session, error};
use opweave_ops as _;

const LENGTHS: std::ops::RangeInclusive<usize> = 16..=128;

fn timed_call(session: &Session, length: usize, outputs: &mut Outputs) -> Result<Duration> {
    let ones = Tensor::new([1, length], vec![1_i64; length])?;
    let start = Instant::now();
    session.run_into(session.inputs().iter().map(|input| (&*input.name, &ones)), outputs)?;
    Ok(start.elapsed())
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let model = arguments.next().ok_or_else(|| error!("usage: new_lengths MODEL [THREADS]"))?;
    let threads = arguments
        .next()
        .map_or(Ok(1), |text| text.parse().map_err(|_| error!("`{text}` is not a number")))?;
    let session =
        Session::with_options(opweave::format::onnx::load(model)?, Options::default().threads(threads))?;
    let (mut outputs, mut first, mut again) = (Outputs::default(), Duration::ZERO, Duration::ZERO);
    // The first plan packs the weights, which is part of loading.
    timed_call(&session, LENGTHS.end() + 1, &mut outputs)?;
    for length in LENGTHS {
        first += timed_call(&session, length, &mut outputs)?;
        again += timed_call(&session, length, &mut outputs)?;
    }
    let calls = LENGTHS.count() as u32;
    println!(
        "a new length: {:.2?} a call; cached: {:.2?}; ratio {:.3}",
        first / calls,
        again / calls,
        first.div_duration_f64(again)
    );
    Ok(())
}
