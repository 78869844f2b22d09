//! The ops that rearrange, index and resample tensors, and those for signals and algebra.

mod algebra;
mod image;
mod index;
mod planned;
mod shape;
mod signal;

use opweave::ErrorKind;

use super::rows;

/// Checks the rows, and that none panics when any one of its 64-bit or attribute integers is extreme.
#[track_caller]
fn table(text: &str) {
    rows::table(text);
    let mut panics = Vec::new();
    for (call, outputs) in text.lines().filter_map(|row| row.trim().split_once(" -> ")) {
        for variant in extreme_variants(call) {
            let outcome = rows::run(&variant, outputs.split('|').count());
            panics.extend(
                outcome
                    .err()
                    .filter(|error| error.kind() == ErrorKind::Panic)
                    .map(|error| format!("{variant}: {error}")),
            );
        }
    }
    assert!(panics.is_empty(), "{}", panics.join("\n"));
}

fn extreme_variants(call: &str) -> Vec<String> {
    let (words, mut variants, mut is_long) = (call.split(' ').collect::<Vec<_>>(), Vec::new(), false);
    for (at, word) in words.iter().enumerate() {
        is_long = word.starts_with("i64[") || (is_long && *word != "|");
        let (prefix, value) = word.split_at(word.find('=').map_or(0, |sign| sign + 1));
        if value.parse::<i64>().is_ok() && (is_long || !prefix.is_empty()) {
            for extreme in [i64::MIN, -1, 0, i64::MAX] {
                let changed = format!("{prefix}{extreme}");
                variants.push([&words[..at], &[&changed], &words[at + 1..]].concat().join(" "));
            }
        }
    }
    variants
}
