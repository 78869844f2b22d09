//! What a collective does with the members' values.

use crate::tensor::DataType;
use crate::{Result, ensure};

/// How a collective reduces. The members' values are combined in order of member, so every run, and every member,
/// gets the same bits. 16-bit floats are combined in `f32` and rounded once; integers wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CollectiveOperator {
    /// The sum.
    #[default]
    Add,
    /// The mean, of floats.
    Mean,
    /// The product.
    Mul,
    /// The least; NaN if any is.
    Min,
    /// The greatest; NaN if any is.
    Max,
    /// Whether all are true.
    LogicalAnd,
    /// Whether any is true.
    LogicalOr,
    /// The sum of the squares.
    SquareAdd,
    /// No reduction: each member keeps its own.
    Local,
}

impl CollectiveOperator {
    /// Each is at the index that is its code in PopART.
    pub(crate) const ALL: [Self; 9] = {
        use CollectiveOperator::{Add, Local, LogicalAnd, LogicalOr, Max, Mean, Min, Mul, SquareAdd};
        [Add, Mean, Mul, Min, Max, LogicalAnd, LogicalOr, SquareAdd, Local]
    };
    pub(crate) const NAMES: &'static [&'static str] =
        &["add", "mean", "mul", "min", "max", "logical_and", "logical_or", "square_add", "local"];

    /// Refuses a type that it cannot reduce.
    pub fn check(self, dtype: DataType) -> Result<()> {
        use DataType::{BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
        let is_float = matches!(dtype, F16 | BF16 | F32 | F64);
        let (fits, wanted) = match self {
            Self::Local => (dtype.size().is_some(), "a type of fixed size"),
            Self::LogicalAnd | Self::LogicalOr => (dtype == Bool, "booleans"),
            Self::Mean => (is_float, "floats of 16 bits or more"),
            _ => (
                is_float || matches!(dtype, I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64),
                "integers of 8 bits or more, or floats of 16",
            ),
        };
        ensure!(fits, Type: "the operator `{}` takes {wanted}, not {dtype}", Self::NAMES[self as usize]);
        Ok(())
    }
}
