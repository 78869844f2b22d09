//! `--deadline` and `--limit`.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use clap::Args;

use crate::profile::parse_size;
use crate::watch::deadline_passed;
use crate::{Limits, Result, RunOptions};

/// How long after the deadline the work has to stop by itself, and so to say where it was.
const GRACE: Duration = Duration::from_millis(500);

#[derive(Args)]
pub(super) struct Bounds {
    /// Stop with an error when the whole command has taken this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    deadline: Option<Duration>,
    /// Change a limit, as in tensor_bytes=64GiB: rank, nesting, messages, function_nodes, nodes, tensor_bytes,
    /// folding_work or decompressed_bytes
    #[arg(long, value_name = "NAME=N", value_parser = limit)]
    limit: Vec<(String, u64)>,
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or_else(|| "expected a number of seconds, such as 2.5".to_owned())
}

fn limit(text: &str) -> Result<(String, u64), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=N, such as rank=100")?;
    let (name, value) =
        (name.replace('-', "_"), parse_size(value).map_err(|error| error.to_string())? as u64);
    Limits::default().set(&name, value).map_err(|error| error.to_string())?;
    Ok((name, value))
}

impl Bounds {
    /// Does `work` within the bounds. If it does not heed the deadline, as a user's kernel or a read from a pipe
    /// may not, the process is ended.
    pub(super) fn enforce(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut limits = Limits::default();
        self.limit.iter().try_for_each(|(name, value)| limits.set(name, *value))?;
        let Some(deadline) = self.deadline else { return limits.scope(work) };
        let (_working, ended) = mpsc::channel::<()>();
        thread::Builder::new().name("opweave-deadline".into()).spawn(move || {
            if ended.recv_timeout(deadline.saturating_add(GRACE)) == Err(RecvTimeoutError::Timeout) {
                eprintln!("error: {}", deadline_passed());
                crate::format::exit(1);
            }
        })?;
        limits.scope(|| RunOptions::default().deadline(deadline).scope(work))
    }
}
