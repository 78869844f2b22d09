//! Compares the results of two routes.

use super::draft::Case;
use crate::tensor::{DataType, Tensor};
use crate::{Result, bail, ensure};

/// How alike two results must be.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Likeness {
    /// The same code ran on the same numbers.
    Identical,
    /// Sums may have been taken in another order, or by another algorithm.
    Rounded,
}

/// An error that describes the first difference, if there is one.
pub(super) fn same(case: &Case, found: &[Tensor], wanted: &[Tensor], likeness: Likeness) -> Result<()> {
    ensure!(found.len() == wanted.len(), "it gives {} results, not {}", found.len(), wanted.len());
    // A result is no more precise than the least precise float that it came from.
    let coarsest = case
        .present()
        .map(|(_, input)| input)
        .chain(wanted)
        .map(|tensor| precision(tensor.dtype()))
        .fold(0.0, f64::max);
    for (index, (found, wanted)) in
        found.iter().zip(wanted).enumerate().filter(|(_, (found, wanted))| found != wanted)
    {
        let port = case.op.definition().output(index).filter(|_| index < case.wanted.len());
        let name = port.map_or("what it stored".to_owned(), |port| format!("`{}`", port.name));
        ensure!(found.info() == wanted.info(), "{name} is {:?}, not {:?}", found.info(), wanted.info());
        let (Ok(ours), Ok(theirs)) = (found.to_f64s(), wanted.to_f64s()) else {
            bail!("{name} is {found:?}, not {wanted:?}")
        };
        let scale =
            theirs.iter().map(|value| value.abs()).filter(|value| value.is_finite()).fold(1.0, f64::max);
        let is_exact = likeness == Likeness::Identical || !found.dtype().is_float();
        let tolerance = if is_exact { 0.0 } else { coarsest * scale };
        let differs =
            |(&a, &b): (&f64, &f64)| !(a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= tolerance);
        match ours.iter().zip(&theirs).position(differs) {
            Some(at) => bail!("element {at} of {name} is {}, not {}", shown(ours[at]), shown(theirs[at])),
            // Large integers can differ by less than an `f64` shows.
            None => ensure!(found.dtype().is_float(), "{name} is {found:?}, not {wanted:?}"),
        }
    }
    Ok(())
}

/// The error that is allowed, as a share of a tensor's largest element. An `f64` op may compute in `f32`.
pub(super) fn precision(dtype: DataType) -> f64 {
    match dtype {
        DataType::F64 | DataType::F32 => 2e-4,
        DataType::F16 => 1e-2,
        DataType::BF16 => 5e-2,
        narrow if narrow.is_float() => 0.5,
        _ => 0.0,
    }
}

/// A number with no more digits than an `f32` has, unless it needs them to be seen at all.
pub(super) fn shown(value: f64) -> String {
    let narrow = value as f32;
    if narrow.is_normal() || f64::from(narrow) == value {
        format!("{narrow:?}")
    } else {
        format!("{value:?}")
    }
}
