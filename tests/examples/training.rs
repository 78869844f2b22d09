//! The opweave side of `benchmarks/training.py`: `training FOLDER THREADS STEPS RATE [ACTIVATION_BYTES]`.
//!
//! It trains the folder's model with Adam and prints its figures as JSON. It writes the first step's gradients to
//! `our_gradients.npz`, and a profile of a step to `profile.txt`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use opweave::format::{onnx, read_npz, write_npz};
use opweave::prelude::*;
use opweave::{Options, Plan, error};
use opweave_ops::{Hyper, Optimizer, Training};

fn parse<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| error!("`{text}` is not a number"))
}

/// The time of each kind of step, longest first.
fn by_op(profile: &Plan) -> String {
    let mut totals = BTreeMap::<String, (Duration, usize)>::new();
    for step in profile.steps() {
        let total = totals.entry(step.op).or_default();
        *total = (total.0 + step.time.unwrap_or_default(), total.1 + 1);
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|&(_, total)| std::cmp::Reverse(total));
    totals.into_iter().fold(String::new(), |mut text, (op, (time, count))| {
        writeln!(text, "{time:>10.1?} {count:>4} {op}").ok();
        text
    })
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [folder, threads, steps, rate, budget @ ..] = &arguments[..] else {
        bail!("usage: training FOLDER THREADS STEPS RATE [ACTIVATION_BYTES]");
    };
    let (folder, steps) = (Path::new(folder), parse::<usize>(steps)?.max(2));
    let (model, data) = (onnx::load(folder.join("model.onnx"))?, read_npz(folder.join("inputs.npz"))?);
    let inputs = || data.iter().map(|(name, tensor)| (&**name, tensor));
    let names: Vec<_> = read_npz(folder.join("gradients.npz"))?.into_iter().map(|(name, _)| name).collect();
    let start = |optimizer: &Optimizer, options: &Options| {
        let names = names.clone();
        let training =
            Training::new(optimizer.clone()).weights(move |name| names.iter().any(|held| held == name));
        training.session(options.clone()).start(model.clone(), model.resolve("loss")?)
    };
    let (adam, mut options) = (Optimizer::adam(parse(rate)?), Options::default().threads(parse(threads)?));
    if let [budget] = budget {
        let memory = start(&adam, &options)?.plan(inputs())?.memory();
        let others = memory.peak_bytes() - memory.activation_bytes - memory.prepared_bytes;
        options = options.memory(others + parse::<usize>(budget)?).offload(false);
    }

    // With no memory of the past, Adam's running mean is the gradient itself.
    let mut probe = start(&adam.clone().with(Hyper::Beta1, 0.0), &options)?;
    probe.step(inputs())?;
    let gradient = |name| probe.session().read_variable(&format!("Accl1___{name}"));
    let gradients = names.iter().map(gradient).collect::<Result<Vec<_>>>()?;
    let named: Vec<_> = names.iter().map(String::as_str).zip(&gradients).collect();
    write_npz(folder.join("our_gradients.npz"), &named)?;
    drop((probe, gradients));

    let (mut trainer, mut losses, mut times) = (start(&adam, &options)?, Vec::new(), Vec::new());
    for _ in 0..steps {
        let begun = Instant::now();
        losses.push(trainer.step(inputs())?);
        times.push(begun.elapsed());
    }
    // The first step compiles.
    let times = &mut times[1..];
    times.sort_unstable();
    let median_ms = 500.0 * (times[times.len() / 2] + times[(times.len() - 1) / 2]).as_secs_f64();
    let profile = trainer.session().run_timed(inputs())?;
    std::fs::write(folder.join("profile.txt"), format!("{}\n{profile}", by_op(&profile)))?;
    let bytes = profile.memory().activation_bytes;
    println!(r#"{{"losses": {losses:?}, "median_ms": {median_ms}, "activation_bytes": {bytes}}}"#);
    Ok(())
}
