//! `opweave report` and `opweave calibrate`.

use std::path::{Path, PathBuf};

use clap::Args;

use super::model::Model;
use super::{print, progress};
use crate::format::inputs::check_output;
use crate::format::{Replacements, write_atomically};
use crate::{Options, Profile, Result};

#[derive(Args)]
pub(super) struct Report {
    #[command(flatten)]
    pub model: Model,
    /// The page to write. With inputs, the model is run, and the page has measured times too
    #[arg(long, value_name = "F.html")]
    output: PathBuf,
    /// Also write the timeline as a trace for Perfetto
    #[arg(long, value_name = "F.json")]
    trace: Option<PathBuf>,
}

impl Report {
    pub(super) fn execute(&self) -> Result<()> {
        let session = self.model.open()?;
        let plan = if self.model.inputs.are_given() {
            let inputs = self.model.inputs.read(&session, self.model.seed)?;
            // Writing would refuse these too, but only after the runs.
            self.trace.iter().chain([&self.output]).try_for_each(|path| check_output(path))?;
            // The first run compiles, and warms the caches.
            let profile = || session.run(inputs.named()).and_then(|_| session.run_timed(inputs.named()));
            progress::during("running", profile)
        } else {
            progress::during("planning", || self.model.inputs.plan(&session))
        };
        let plan = self.model.within(plan)?;
        let mut files = Replacements::default();
        files.add(&self.output, |file| Ok(file.write_all(plan.report(&self.model.title()).as_bytes())?))?;
        if let Some(path) = &self.trace {
            files.add(path, |file| Ok(file.write_all(plan.trace().as_bytes())?))?;
        }
        files.commit()
    }
}

#[derive(Args)]
pub(super) struct Calibrate {
    /// The profile to write [default: standard output]
    #[arg(long, value_name = "F.toml")]
    output: Option<PathBuf>,
    /// The threads that runs will use [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

impl Calibrate {
    pub(super) fn execute(self) -> Result<()> {
        let threads = self.threads.map_or(Options::default().threads, usize::from);
        let profile = progress::during("measuring", || Profile::calibrate(threads))?.to_string();
        self.output.map_or_else(|| print(&profile), |path| write(&path, &profile))
    }
}

fn write(path: &Path, text: &str) -> Result<()> {
    write_atomically(path, |file| Ok(file.write_all(text.as_bytes())?))
}
