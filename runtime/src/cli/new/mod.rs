//! `opweave new`.

mod name;
mod source;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use clap::{Args, ValueHint};

use self::source::Source;
use super::print;
use crate::{Context, Error, Result, error};

/// Each file and its text, in which `{{name}}` and `{{dependencies}}` are filled in. `my_ops` stands for the crate's
/// name in code, so that the book can show the files as they are.
const FILES: [(&str, &str); 7] = [
    ("Cargo.toml", include_str!("template/Cargo.toml.in")),
    ("pyproject.toml", include_str!("template/pyproject.toml.in")),
    ("README.md", include_str!("template/README.md.in")),
    ("src/lib.rs", include_str!("template/lib.rs.in")),
    ("src/main.rs", include_str!("template/main.rs.in")),
    ("train.py", include_str!("template/train.py")),
    (".gitignore", "/target\n"),
];

#[derive(Args)]
pub(super) struct New {
    /// The folder to make, whose name is the crate's
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// Depend on this checkout of opweave, or folder of its unpacked crates [default: this program's source]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, group = "source")]
    path: Option<PathBuf>,
    /// Depend on this git repository
    #[arg(long, value_name = "URL", value_hint = ValueHint::Url, group = "source")]
    git: Option<String>,
}

impl New {
    pub(super) fn execute(self) -> Result<()> {
        let name = name::of(&self.folder)?;
        let source = match (&self.path, self.git) {
            (Some(folder), _) => Source::in_folder(folder)?,
            (_, Some(url)) => Source::at_url(url)?,
            _ => Source::of_this_program()?,
        };
        let folder = self.folder.display();
        make(&self.folder, name, &source.dependencies()).at(|| format!("`{folder}`"))?;
        print(format_args!("made `{folder}`, which depends on {source}\nin it, run `cargo test`\n"))
    }
}

fn make(folder: &Path, name: &str, dependencies: &str) -> Result<()> {
    fs::create_dir(folder).map_err(|fault| match fault.kind() {
        ErrorKind::AlreadyExists => error!(Io: "it exists already").with_help("choose another name"),
        ErrorKind::NotFound => error!(Io: "the folder that would hold it does not exist"),
        _ => Error::from(fault),
    })?;
    let write = |(file, template): &(&str, &str)| {
        // The dependencies hold the user's text, so nothing is filled in after them.
        let named = template.replace("my_ops", &name.replace('-', "_")).replace("{{name}}", name);
        fs::write(folder.join(file), named.replace("{{dependencies}}", dependencies))
    };
    let written = fs::create_dir(folder.join("src")).and_then(|()| FILES.iter().try_for_each(write));
    // The folder is new, so it holds nothing but these files.
    Ok(written.inspect_err(|_| _ = fs::remove_dir_all(folder))?)
}
