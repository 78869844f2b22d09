//! Finds how a number in a body's constant follows from the sizes of the values before it.
//!
//! A rule must give the number in every sample. Of those that do, the one with the fewest and earliest axes is taken.

use super::samples::Sample;
use crate::ir::ValueId;
use crate::tensor::DataType;

/// The most axes in one product, as in a batch of images that is flattened.
const MAX_FACTORS: usize = 3;

/// The powers of a size that scale a sum or a product.
const EXPONENTS: [f64; 4] = [1.0, -1.0, 0.5, -0.5];

/// An axis of a value of the body.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub value: ValueId,
    pub axis: usize,
}

/// How one number is computed.
pub(super) enum Rule {
    /// `(sum of the terms + offset) / divisor`, in integers. A term is a factor times some sizes.
    Whole { terms: Vec<(i64, Vec<Source>)>, offset: i64, divisor: i64 },
    /// `factor * (product of the sizes) ^ exponent`.
    Real { factor: f64, sizes: Vec<Source>, exponent: f64 },
}

/// Some axes, and their product in each sample.
#[derive(Clone)]
pub(super) struct Column {
    sources: Vec<Source>,
    numbers: Vec<f64>,
}

/// The axes that vary, of the values before a constant. Of those that are always equal, it has the first.
pub(super) fn columns(samples: &[Sample], constant: ValueId) -> Vec<Column> {
    let mut columns: Vec<Column> = Vec::new();
    for (value, data) in samples[0].body.values.iter().take_while(|&(id, _)| id < constant) {
        let rank = data.info.as_ref().map_or(0, |info| info.rank());
        for axis in 0..rank {
            let size = |sample: &Sample| {
                let info = sample.body[value].info.as_ref().filter(|info| info.rank() == rank)?;
                Some(info.shape()[axis] as f64)
            };
            let Some(numbers) = samples.iter().map(size).collect::<Option<Vec<_>>>() else { continue };
            if varies(&numbers) && columns.iter().all(|column| column.numbers != numbers) {
                columns.push(Column { sources: vec![Source { value, axis }], numbers });
            }
        }
    }
    columns
}

pub(super) fn varies(numbers: &[f64]) -> bool {
    numbers.iter().any(|number| number.to_bits() != numbers[0].to_bits())
}

/// The rule that gives `wanted`, which holds a number of this type for each sample.
pub(super) fn rule(columns: &[Column], wanted: &[f64], dtype: DataType) -> Option<Rule> {
    let target = Target { wanted, dtype };
    let mut products = columns.to_vec();
    for factors in 1..=MAX_FACTORS {
        let found = products
            .iter()
            .find_map(|it| target.line(it).or_else(|| target.ratio(it)).or_else(|| target.power(it)));
        if found.is_some() {
            return found;
        }
        if factors == 1
            && let Some(found) = target.pair(columns)
        {
            return Some(found);
        }
        if factors < MAX_FACTORS {
            products = products.iter().flat_map(|one| columns.iter().map(|other| one.times(other))).collect();
        }
    }
    None
}

impl Column {
    fn times(&self, other: &Self) -> Self {
        Self {
            sources: [&self.sources[..], &other.sources].concat(),
            numbers: self.numbers.iter().zip(&other.numbers).map(|(one, other)| one * other).collect(),
        }
    }
}

struct Target<'a> {
    wanted: &'a [f64],
    dtype: DataType,
}

impl Target<'_> {
    /// Whether a number for each sample is the one wanted, but for the rounding of a float.
    fn is_met(&self, number: impl Fn(usize) -> f64) -> bool {
        let tolerance = match self.dtype {
            DataType::F32 => 4.0 * f64::from(f32::EPSILON),
            DataType::F64 => 4.0 * f64::EPSILON,
            _ => 0.0,
        };
        let is_close = |(sample, wanted): (usize, &f64)| {
            wanted.is_finite() && (number(sample) - wanted).abs() <= tolerance * wanted.abs()
        };
        self.wanted.iter().enumerate().all(is_close)
    }

    /// A multiple of a size, plus a number.
    fn line(&self, column: &Column) -> Option<Rule> {
        let sizes = &column.numbers;
        let other = sizes.iter().position(|&size| size != sizes[0])?;
        let factor = whole((self.wanted[other] - self.wanted[0]) / (sizes[other] - sizes[0]))?;
        let offset = whole(self.wanted[0] - factor as f64 * sizes[0])?;
        let terms = vec![(factor, column.sources.clone())];
        let is_met = self.is_met(|sample| factor as f64 * sizes[sample] + offset as f64);
        is_met.then_some(Rule::Whole { terms, offset, divisor: 1 })
    }

    /// A fraction of a size, rounded down or up.
    fn ratio(&self, column: &Column) -> Option<Rule> {
        let sizes = &column.numbers;
        // Rounding hides the fraction in a sample whose size it does not divide, so each is tried.
        for (&size, &wanted) in sizes.iter().zip(self.wanted) {
            let (size, wanted) = (whole(size)?, whole(wanted)?);
            if size <= 0 || wanted <= 0 {
                continue;
            }
            let common = greatest_divisor(size, wanted);
            let (factor, divisor) = (wanted / common, size / common);
            for offset in [0, divisor - 1] {
                if self.is_met(|sample| {
                    ((factor as f64 * sizes[sample] + offset as f64) / divisor as f64).floor()
                }) {
                    return Some(Rule::Whole {
                        terms: vec![(factor, column.sources.clone())],
                        offset,
                        divisor,
                    });
                }
            }
        }
        None
    }

    /// A multiple of a power of a size, such as `1 / sqrt(d)`.
    fn power(&self, column: &Column) -> Option<Rule> {
        if !matches!(self.dtype, DataType::F32 | DataType::F64) {
            return None;
        }
        let sizes = &column.numbers;
        EXPONENTS.into_iter().find_map(|exponent| {
            let factor = self.wanted[0] / sizes[0].powf(exponent);
            let is_met = self.is_met(|sample| factor * sizes[sample].powf(exponent));
            is_met.then(|| Rule::Real { factor, sizes: column.sources.clone(), exponent })
        })
    }

    /// The sum or the difference of two sizes, plus a number.
    fn pair(&self, columns: &[Column]) -> Option<Rule> {
        for one in columns {
            for (other, sign) in columns.iter().flat_map(|other| [(other, 1), (other, -1)]) {
                let total = |sample: usize| one.numbers[sample] + sign as f64 * other.numbers[sample];
                let offset = whole(self.wanted[0] - total(0))?;
                if self.is_met(|sample| total(sample) + offset as f64) {
                    let terms = vec![(1, one.sources.clone()), (sign, other.sources.clone())];
                    return Some(Rule::Whole { terms, offset, divisor: 1 });
                }
            }
        }
        None
    }
}

fn whole(number: f64) -> Option<i64> {
    (number as i64 as f64 == number).then_some(number as i64)
}

fn greatest_divisor(one: i64, other: i64) -> i64 {
    if other == 0 { one } else { greatest_divisor(other, one % other) }
}
