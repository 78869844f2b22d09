//! `opweave bench`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use clap::Args;
use serde_json::json;

use super::decode::{Decoder, Decoding};
use super::inputs::Inputs;
use super::model::Model;
use super::{print, progress};
use crate::{Outputs, Result, Session};

#[derive(Args)]
pub(super) struct Bench {
    #[command(flatten)]
    pub model: Model,
    /// How many runs to time, after two that warm up
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Also give each op's time, with the GFLOP/s and GB/s that it reached
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    decoding: Decoding,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
}

/// All the steps of one op, in one run.
#[derive(Clone, Default)]
struct OpTotal {
    /// A step counts each time that it runs.
    steps: usize,
    seconds: f64,
    flops: f64,
    bytes: f64,
}

impl Bench {
    pub(super) fn execute(&self) -> Result<()> {
        let start = Instant::now();
        let session = self.model.open()?;
        let opened = start.elapsed();
        if let Some(tokens) = self.decoding.decode {
            return self.decode(&session, opened, tokens);
        }
        let inputs = self.model.inputs.read(&session, self.model.seed)?;
        let start = Instant::now();
        self.model.within(session.plan(inputs.named()))?;
        let load_ms = milliseconds(opened + start.elapsed());

        let (mut outputs, mut times) = (Outputs::default(), Vec::new());
        let runs = self.runs as usize + 2;
        for _ in progress::counting("timing", runs).wrap_iter(0..runs) {
            let start = Instant::now();
            self.model.within(session.run_into(inputs.named(), &mut outputs))?;
            times.push(start.elapsed());
        }
        // Stages that depend on data are compiled in this run, and so are not part of loading.
        let first_ms = milliseconds(times[0]);
        let times = &mut times[2..];
        let (median_ms, min_ms) = (milliseconds(median(times)), milliseconds(times[0]));
        let figures = [("load", load_ms), ("first", first_ms), ("median", median_ms), ("min", min_ms)];
        let text = format!(
            "load    {load_ms:9.3} ms\nfirst   {first_ms:9.3} ms\nmedian  {median_ms:9.3} ms\nfastest {min_ms:9.3} ms, of {} runs\n",
            self.runs
        );
        self.show(&figures, self.runs, &text, (&session, &inputs))
    }

    /// Times a prompt, and then tokens that each take the cache of the one before.
    fn decode(&self, session: &Session, opened: Duration, tokens: u32) -> Result<()> {
        let mut decoder = self.model.within(Decoder::new(session, &self.model.inputs))?;
        let mut times = Vec::new();
        for token in progress::counting("decoding", tokens as usize + 1).wrap_iter(0..=tokens) {
            let start = Instant::now();
            self.model.within(decoder.step(if token == 0 { self.decoding.prompt } else { 1 }))?;
            times.push(start.elapsed());
        }
        let (load_ms, prompt_ms) = (milliseconds(opened), milliseconds(times[0]));
        let mean_ms = milliseconds(times[1..].iter().sum::<Duration>() / tokens);
        let median_ms = milliseconds(median(&mut times[1..]));
        let figures = [("load", load_ms), ("prompt", prompt_ms), ("median", median_ms), ("mean", mean_ms)];
        let text = format!(
            "load    {load_ms:9.3} ms\nprompt  {prompt_ms:9.3} ms, for {} tokens\nmedian  {median_ms:9.3} ms for a token\nmean    {mean_ms:9.3} ms, of {tokens} tokens\n",
            self.decoding.prompt
        );
        self.show(&figures, tokens, &text, (session, &decoder.inputs(1)?))
    }

    /// Prints the figures and, if asked, the profile of a run on these inputs.
    fn show(
        &self,
        figures: &[(&str, f64)],
        runs: u32,
        text: &str,
        (session, inputs): (&Session, &Inputs),
    ) -> Result<()> {
        let ops = if self.profile { self.model.within(self.by_op(session, inputs))? } else { Vec::new() };
        if self.json {
            let mut figures: serde_json::Value =
                figures.iter().map(|&(name, ms)| (format!("{name}_ms"), ms)).collect();
            figures["runs"] = runs.into();
            let row = |(op, total): &(String, OpTotal)| {
                let (gflops, gbs) = total.rates();
                json!({ "op": op, "steps": total.steps, "ms": total.seconds * 1e3, "gflop_per_s": gflops, "gb_per_s": gbs })
            };
            if self.profile {
                figures["ops"] = ops.iter().map(row).collect();
            }
            return print(format_args!("{figures:#}\n"));
        }
        print(text)?;
        if self.profile {
            print("\n       ms  share  steps  GFLOP/s     GB/s  op\n")?;
        }
        let all: f64 = ops.iter().map(|(_, total)| total.seconds).sum();
        ops.iter().try_for_each(|(op, total)| {
            let ((gflops, gbs), ms, share) =
                (total.rates(), total.seconds * 1e3, 100.0 * total.seconds / all.max(f64::MIN_POSITIVE));
            print(format_args!("{ms:9.3} {share:5.1}% {:6} {gflops:8.1} {gbs:8.1}  {op}\n", total.steps))
        })
    }

    /// For each op, its steps in the run in which they took their median time. The slowest op comes first.
    fn by_op(&self, session: &Session, inputs: &Inputs) -> Result<Vec<(String, OpTotal)>> {
        // Runs need not have the same steps, since a branch may depend on random numbers.
        let runs = self.runs as usize;
        let mut by_run = BTreeMap::<_, Vec<OpTotal>>::new();
        for run in 0..runs {
            for step in session.run_timed(inputs.named())?.steps() {
                let total = &mut by_run.entry(step.op).or_insert_with(|| vec![OpTotal::default(); runs])[run];
                total.steps += step.runs;
                total.seconds += step.time.unwrap_or_default().as_secs_f64();
                total.flops += step.flops as f64;
                total.bytes += step.bytes as f64;
            }
        }
        let mut totals = Vec::new();
        for (op, mut each) in by_run {
            each.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
            totals.push((op, each.swap_remove(runs / 2)));
        }
        totals.sort_by(|(_, one), (_, other)| other.seconds.total_cmp(&one.seconds));
        Ok(totals)
    }
}

impl OpTotal {
    /// GFLOP/s and GB/s.
    fn rates(&self) -> (f64, f64) {
        let nanoseconds = (self.seconds * 1e9).max(1.0);
        (self.flops / nanoseconds, self.bytes / nanoseconds)
    }
}

/// Leaves the times sorted.
fn median(times: &mut [Duration]) -> Duration {
    times.sort_unstable();
    times.get(times.len() / 2).copied().unwrap_or_default()
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
