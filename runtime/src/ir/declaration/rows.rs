//! What an `infer` hook says about rows, where that depends on an attribute and so no contract can say it.

/// How a reduction's result follows from the parts of what it reduces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReductionKind {
    /// It is their sum.
    Sum,
    /// It is the sum, divided by the number of elements.
    Mean,
    /// It is the greatest of them, or NaN if any is.
    Max,
    /// It is the least of them, or NaN if any is.
    Min,
    /// Reducing the results of the parts gives that of the whole, as with a product.
    Associative,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RowRule {
    /// So many leading axes are independent, in every output and scratch tensor, and in the inputs whose ports have
    /// their bits set.
    Independent { axes: usize, ports: u32 },
    /// The one output is the one input, reduced over the axes from `start` to before `end`.
    Reduces { kind: ReductionKind, start: usize, end: usize },
}

impl RowRule {
    /// A positive number that no other rule has.
    pub(crate) fn code(self) -> i64 {
        // No rank comes near 2^16.
        let (tag, low, high) = match self {
            Self::Independent { axes, ports } => (1, axes, ports as usize),
            Self::Reduces { kind, start, end } => (2 + kind as i64, start, end),
        };
        tag | (low as i64) << 8 | (high as i64) << 24
    }
}
