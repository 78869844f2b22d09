//! Where a new crate finds opweave.

use std::fmt::{self, Display};
use std::path::Path;

use crate::{Context, Result, error};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const FAMILIES: [&str; 4] = ["microsoft", "ml", "text", "training"];
const CRATES: [&str; 3] = ["opweave", "opweave-ops", "opweave-macros"];

#[derive(Debug, PartialEq)]
pub(super) enum Source {
    /// The root of the repository.
    Checkout(String),
    /// A folder in which the archives of `cargo package` were unpacked.
    Packages(String),
    Git {
        url: String,
        revision: Option<String>,
    },
    Registry,
}

impl Source {
    pub(super) fn of_this_program() -> Result<Self> {
        if let Some(url) = option_env!("OPWEAVE_GIT_URL") {
            let revision = option_env!("OPWEAVE_GIT_REVISION").map(str::to_owned);
            return Ok(Self::Git { url: url.to_owned(), revision });
        }
        Self::built_in(Path::new(env!("CARGO_MANIFEST_DIR")))
    }

    /// The source of a program whose runtime was built in this folder.
    fn built_in(runtime: &Path) -> Result<Self> {
        // Cargo unpacks a registry's crates into `registry/src/INDEX/NAME-VERSION`.
        if runtime.ancestors().nth(2).is_some_and(|folder| folder.ends_with("registry/src")) {
            return Ok(Self::Registry);
        }
        let root = runtime.parent().unwrap_or(runtime);
        Self::in_folder(root).map_err(|_| {
            error!(Io: "this program was built from `{}`, where opweave no longer is", root.display())
                .with_help("say where it is with `--path DIR` or `--git URL`")
        })
    }

    pub(super) fn in_folder(folder: &Path) -> Result<Self> {
        let place = || format!("`{}`", folder.display());
        let whole = folder.canonicalize().at(place)?;
        let text = whole.to_str().ok_or_else(|| error!("a manifest can hold only a path that is UTF-8"));
        let holds =
            |part: &str, name: &str| package_name(&whole.join(part)).is_some_and(|found| found == name);
        if holds("runtime", "opweave") && holds("ops", "opweave-ops") {
            Ok(Self::Checkout(text.at(place)?.to_owned()))
        } else if CRATES.iter().all(|name| holds(&format!("{name}-{VERSION}"), name)) {
            Ok(Self::Packages(text.at(place)?.to_owned()))
        } else {
            let help = format!(
                "give the folder that holds `runtime` and `ops`, or `opweave-{VERSION}` and the other unpacked crates"
            );
            Err(error!("opweave is not in this folder").with_help(help).at(place()))
        }
    }

    pub(super) fn at_url(url: String) -> Result<Self> {
        let is_scheme = |scheme: &str| {
            scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        };
        let has_scheme =
            url.split_once("://").is_some_and(|(scheme, rest)| is_scheme(scheme) && !rest.is_empty());
        if !has_scheme || url.contains(char::is_control) {
            let help = "write it as `https://HOST/PATH`, `ssh://USER@HOST/PATH` or `file:///FOLDER`";
            return Err(error!("{url:?} is not a URL that cargo takes").with_help(help));
        }
        Ok(Self::Git { url, revision: None })
    }

    /// The end of a manifest, from within `[dependencies]` on.
    pub(super) fn dependencies(&self) -> String {
        let path = |root: &str, part: &str| {
            format!("path = {}", quoted(&Path::new(root).join(part).to_string_lossy()))
        };
        let keys = |part: &str| match self {
            Self::Checkout(root) => path(root, part),
            Self::Git { url, revision: None } => format!("git = {}", quoted(url)),
            Self::Git { url, revision: Some(revision) } => {
                format!("git = {}, rev = {}", quoted(url), quoted(revision))
            }
            Self::Packages(_) | Self::Registry => format!("version = \"{VERSION}\""),
        };
        let mut lines = vec![
            format!("opweave = {{ {} }}", keys("runtime")),
            "# Each feature is a family of ops. Leave out those that you do not need, and it builds sooner."
                .to_owned(),
            format!("opweave-ops = {{ {}, default-features = false, features = {FAMILIES:?} }}", keys("ops")),
        ];
        // Packaged crates ask a registry for one another.
        if let Self::Packages(root) = self {
            lines.push("\n[patch.crates-io]".to_owned());
            lines.extend(
                CRATES.map(|name| format!("{name} = {{ {} }}", path(root, &format!("{name}-{VERSION}")))),
            );
        }
        lines.join("\n")
    }
}

impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Checkout(root) | Self::Packages(root) => write!(f, "`{root}`"),
            Self::Git { url, revision: None } => write!(f, "`{url}`"),
            Self::Git { url, revision: Some(revision) } => write!(f, "`{url}` at {revision}"),
            Self::Registry => write!(f, "opweave {VERSION}"),
        }
    }
}

fn quoted(text: &str) -> toml::Value {
    text.into()
}

fn package_name(folder: &Path) -> Option<String> {
    let manifest: toml::Table = std::fs::read_to_string(folder.join("Cargo.toml")).ok()?.parse().ok()?;
    Some(manifest.get("package")?.get("name")?.as_str()?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_follows_where_the_program_was_built() -> Result<()> {
        let scratch = tempfile::tempdir()?;
        let root = scratch.path().canonicalize()?;
        let built_in = |part: &str| Source::built_in(&root.join(part));
        assert_eq!(built_in("registry/src/index/opweave-1.0.0")?, Source::Registry);
        assert!(
            built_in("runtime").is_err_and(|error| error.help().is_some_and(|help| help.contains("--path")))
        );

        for name in CRATES {
            let folder = root.join(format!("{name}-{VERSION}"));
            std::fs::create_dir(&folder)?;
            std::fs::write(folder.join("Cargo.toml"), format!("package.name = '{name}'"))?;
        }
        let manifest: toml::Table = built_in(&format!("opweave-{VERSION}"))?.dependencies().parse().unwrap();
        let macros = manifest["patch"]["crates-io"]["opweave-macros"]["path"].as_str();
        assert_eq!(macros, root.join(format!("opweave-macros-{VERSION}")).to_str());
        Ok(())
    }
}
