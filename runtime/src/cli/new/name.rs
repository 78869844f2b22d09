//! A new crate's name, which must also do for a program, a Python package and a Python module.

use std::path::Path;

use crate::{Result, error};

const LONGEST: usize = 64;

/// Words with `_` for `-`, and who has taken them.
const TAKEN: [(&str, &str); 5] = [
    (
        "abstract as async await become box break const continue crate do dyn else enum extern false final fn \
         for gen if impl in let loop macro match mod move mut override priv pub ref return self static struct \
         super trait true try type typeof unsafe unsized use virtual where while yield",
        "a keyword of Rust",
    ),
    (
        "and assert class def del elif except finally from global import is lambda nonlocal not or pass raise with",
        "a keyword of Python",
    ),
    ("alloc core proc_macro std test", "a crate that comes with Rust"),
    ("build deps examples incremental", "a folder that cargo makes beside the program"),
    ("ml_dtypes numpy onnxruntime opweave opweave_macros opweave_ops", "a package that the crate works with"),
];

/// The last part of the folder's path, if it can be the name.
pub(super) fn of(folder: &Path) -> Result<&str> {
    let last = folder.file_name().unwrap_or(folder.as_os_str());
    let refuse = |reason: &str| error!("{last:?} cannot name a crate: {reason}");
    let is_word =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit());
    let is_plain = |name: &&str| {
        name.starts_with(|c: char| c.is_ascii_lowercase()) && name.split(['-', '_']).all(is_word)
    };
    let Some(name) = last.to_str().filter(is_plain) else {
        let help = "start with a letter, and use a to z and digits, with `-` or `_` between words: `my-ops`";
        return Err(refuse("it is not made of lower-case words").with_help(help));
    };
    if name.len() > LONGEST {
        return Err(refuse(&format!("it is longer than {LONGEST} characters")));
    }
    let identifier = name.replace('-', "_");
    match TAKEN.iter().find(|(words, _)| words.split(' ').any(|word| word == identifier)) {
        Some((_, owner)) => Err(refuse(&format!("it is {owner}")).with_help(format!("try `my-{name}`"))),
        None => Ok(name),
    }
}
