//! The command line. Any op crate gets it, with its own ops in it, from [`main`].

mod bench;
mod bounds;
mod check;
mod completions;
mod decode;
mod gradients;
mod inputs;
mod model;
mod new;
mod ops;
mod plan;
mod progress;
mod report;
mod run;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

use crate::format::inputs::protected;
use crate::{ErrorKind, Result};

/// Compiles and runs tensor graphs on a simulated accelerator
#[derive(Parser)]
#[command(name = "opweave", version)]
enum Verb {
    /// Run a model, and print a summary of its outputs or write them
    Run(run::Run),
    /// Time a model
    Bench(bench::Bench),
    /// Compile a model, and print its schedule and memory
    Plan(plan::Plan),
    /// Write a page that shows a model's memory and time
    Report(report::Report),
    /// Measure this computer, and write its device profile
    Calibrate(report::Calibrate),
    /// List the registered ops, or describe one
    Ops(ops::Ops),
    /// Run the self-test of every op, or of some
    Check(check::Check),
    /// Make an op crate
    New(new::New),
    /// Print the script that completes this program's arguments in a shell
    Completions(completions::Completions),
}

/// Runs the `opweave` program on the process's arguments.
///
/// The exit status is 0, 1 for a refused model, input or run, or 2 for wrong usage.
pub fn main() -> ExitCode {
    let verb = Verb::parse();
    // A panic in an op is reported as an error that names the node, so the default message would say it twice.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if std::env::var_os("RUST_BACKTRACE").is_some_and(|level| level != "0") {
            report(panic);
        }
    }));
    let execute = || match verb {
        Verb::Run(run) => run.model.bounds.enforce(|| run.execute()),
        Verb::Bench(bench) => bench.model.bounds.enforce(|| bench.execute()),
        Verb::Plan(plan) => plan.model.bounds.enforce(|| plan.execute()),
        Verb::Report(report) => report.model.bounds.enforce(|| report.execute()),
        Verb::Calibrate(calibrate) => calibrate.execute(),
        Verb::Ops(ops) => ops.execute(),
        Verb::Check(check) => check.execute(),
        Verb::New(new) => new.execute(),
        Verb::Completions(completions) => completions.execute(),
    };
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| protected(execute))) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => {
            eprintln!("error: {error}");
            if error.kind() == ErrorKind::Internal {
                eprintln!("help: opweave has met a fault of its own; please report it");
            }
            ExitCode::FAILURE
        }
        Err(payload) => {
            eprintln!(
                "error: opweave panicked at a fault of its own: {}",
                crate::error::panic_message(&*payload)
            );
            eprintln!("help: please report it, with the output of a run with RUST_BACKTRACE=1");
            ExitCode::from(101)
        }
    }
}

/// Writes to standard output. A reader that has gone away, such as `head`, is no error.
fn print(text: impl std::fmt::Display) -> Result<()> {
    match std::io::stdout().lock().write_all(text.to_string().as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
