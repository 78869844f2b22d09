//! `opweave check`.

use clap::Args;

use super::{print, progress};
use crate::{Result, SelfTest, ensure};

#[derive(Args)]
pub(super) struct Check {
    /// Ops, patterns, domains or Rust modules [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Fail if an op accepts no sample, and so is untested
    #[arg(long)]
    strict: bool,
    /// List the ops that pass too
    #[arg(long, short)]
    verbose: bool,
}

impl Check {
    pub(super) fn execute(self) -> Result<()> {
        let (mut passed, mut failed, mut untested) = (0, 0, 0);
        let tests = SelfTest::of(&self.names)?;
        let patterns = tests.patterns();
        let bar = progress::counting("checking", tests.size_hint().0 + patterns.len());
        let lists_all = self.verbose || !self.names.is_empty();
        for verdict in bar.wrap_iter(tests) {
            if !verdict.passed() || lists_all {
                bar.suspend(|| print(format_args!("{verdict}\n")))?;
            }
            match (verdict.passed(), verdict.faults.is_empty()) {
                (true, _) => passed += 1,
                (_, true) => untested += 1,
                (_, false) => failed += 1,
            }
        }
        let (mut sound, mut faulty, mut unmatched) = (0, 0, 0);
        for verdict in bar.wrap_iter(patterns) {
            if verdict.fault.is_some() || lists_all {
                bar.suspend(|| print(format_args!("{verdict}\n")))?;
            }
            match (&verdict.fault, verdict.rewrites) {
                (Some(_), _) => faulty += 1,
                (None, 0) => unmatched += 1,
                (None, _) => sound += 1,
            }
        }
        bar.finish_and_clear();
        if sound + faulty + unmatched > 0 {
            print(format_args!("patterns: {sound} passed, {faulty} failed, {unmatched} untested\n"))?;
        }
        if passed + failed + untested > 0 {
            print(format_args!("{passed} passed, {failed} failed, {untested} untested\n"))?;
        }
        ensure!(failed + faulty == 0, "the self-test failed");
        ensure!(untested == 0 || !self.strict, "the self-test left ops untested");
        Ok(())
    }
}
