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
        let script = |name: &str| {
            let mut script = Vec::new();
            clap_complete::generate(self.shell, &mut Verb::command(), name, &mut script);
            String::from_utf8_lossy(&script).into_owned()
        };
        if self.shell != Shell::Bash {
            return print(script(name));
        }
        // Given a name with `-`, clap's script for bash spells it in two ways, and completes no verb's flags.
        let plain = name.replace('-', "_");
        print(script(&plain).replace(&format!("-o default {plain}\n"), &format!("-o default {name}\n")))
    }
}
