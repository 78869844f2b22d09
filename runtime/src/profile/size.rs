//! Sizes as people write and read them.

use crate::{Result, error};

const UNITS: [(&str, u64); 10] = [
    ("", 1),
    ("B", 1),
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
    ("TiB", 1 << 40),
    ("kB", 1_000),
    ("MB", 1_000_000),
    ("GB", 1_000_000_000),
    ("TB", 1_000_000_000_000),
];

/// Reads a number of bytes: `4096`, `64MiB`, `1.5 GB`. A fraction of a byte is dropped.
pub fn parse_size(text: &str) -> Result<usize> {
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let unit = UNITS.iter().find(|(unit, _)| unit.eq_ignore_ascii_case(&text.trim()[number.len()..]));
    let (whole, fraction) = number.trim_end().split_once('.').unwrap_or((number.trim_end(), ""));
    let bytes = unit.filter(|_| !whole.is_empty()).and_then(|&(_, unit)| {
        let digits: u128 = [whole, fraction].concat().parse().ok()?;
        let scale = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
        usize::try_from(digits.checked_mul(unit.into())? / scale).ok()
    });
    bytes.ok_or_else(|| {
        error!("`{}` is not a size", text.escape_debug())
            .with_help("write bytes, or a number and a unit: 4096, 512KiB, 64MiB, 1.5GB")
    })
}

/// A size as people read it: `640 B`, `2.25 MiB`.
pub(crate) fn human(bytes: usize) -> String {
    match ["GiB", "MiB", "KiB"].into_iter().zip([30, 20, 10]).find(|&(_, shift)| bytes >> shift > 0) {
        Some((unit, shift)) => format!("{:.2} {unit}", bytes as f64 / f64::from(1_u32 << shift)),
        None => format!("{bytes} B"),
    }
}

/// A time as people read it: `850 ns`, `12.3 ms`.
pub(crate) fn human_time(seconds: f64) -> String {
    let units = [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)];
    let (unit, size) = units.into_iter().find(|&(_, size)| seconds >= size).unwrap_or(("ns", 1e-9));
    let count = seconds / size;
    format!(
        "{count:.*} {unit}",
        if count >= 100.0 || count == 0.0 {
            0
        } else if count >= 10.0 {
            1
        } else {
            2
        }
    )
}
