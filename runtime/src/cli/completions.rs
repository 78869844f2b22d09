//! `opweave completions`.

use std::path::PathBuf;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::{Verb, print};
use crate::Result;

#[derive(Args)]
pub(super) struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub(super) fn execute(self) -> Result<()> {
        // An op crate's program has a name of its own. The script holds it unquoted.
        let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
        let is_plain = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let name = program.file_stem().and_then(|name| name.to_str()).filter(is_plain).unwrap_or("opweave");
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Verb::command(), name, &mut script);
        print(String::from_utf8_lossy(&script))
    }
}
