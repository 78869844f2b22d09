//! The contents of random inputs.

use crate::Result;
use crate::kernel::Rng;
use crate::tensor::{DataType, Tensor, TensorInfo};

/// Which values random inputs take. An op may accept only the narrower ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Values {
    /// Floats within 2 of zero, and integers within 4.
    Signed,
    /// Floats from 0.1 to 0.9, and integers from 1 to 3.
    Positive,
    /// Floats from 1.1 to 2, and integers that can index any axis of two.
    Indices,
}

impl Values {
    pub(super) const ALL: [Self; 3] = [Self::Signed, Self::Positive, Self::Indices];

    fn draw(self, dtype: DataType, rng: &mut Rng) -> f64 {
        let is_whole = dtype.is_fixed_point() || dtype == DataType::String;
        match self {
            _ if dtype == DataType::Bool => rng.below(2) as f64,
            Self::Signed if is_whole => rng.below(9) as f64 - if dtype.is_signed_int() { 4.0 } else { 0.0 },
            Self::Positive if is_whole => 1.0 + rng.below(3) as f64,
            Self::Indices if is_whole => rng.below(2) as f64,
            // Multiples of 2⁻¹² print briefly, and stay exact when a finite difference moves them.
            Self::Signed => grid(rng, -2.0, 2.0),
            Self::Positive => grid(rng, 0.1, 0.9),
            Self::Indices => grid(rng, 1.1, 2.0),
        }
    }

    pub(super) fn tensor(self, dtype: DataType, shape: &[usize], rng: &mut Rng) -> Result<Tensor> {
        let info = TensorInfo::new(dtype, shape);
        match dtype {
            DataType::Sequence => Ok(Tensor::sequence(vec![
                self.tensor(DataType::F32, shape, rng)?,
                self.tensor(DataType::F32, shape, rng)?,
            ])),
            DataType::Optional => Ok(Tensor::optional(Some(self.tensor(DataType::F32, shape, rng)?))),
            _ => {
                info.with_dtype(DataType::F64).bytes()?;
                let numbers: Vec<_> = (0..info.len()).map(|_| self.draw(dtype, rng)).collect();
                if dtype == DataType::String {
                    Tensor::from_strings(shape, numbers.iter().map(f64::to_string).collect())
                } else {
                    Tensor::from_f64s(info, &numbers)
                }
            }
        }
    }
}

fn grid(rng: &mut Rng, low: f64, high: f64) -> f64 {
    ((low + (high - low) * rng.uniform()) * 4096.0).round() / 4096.0
}

/// Whether a type is one of the four floats that ops compute in, and that have gradients.
pub(super) fn is_real(dtype: DataType) -> bool {
    matches!(dtype, DataType::F64 | DataType::F32) || is_half(dtype)
}

pub(super) fn is_half(dtype: DataType) -> bool {
    matches!(dtype, DataType::F16 | DataType::BF16)
}

/// A tensor of this type, with each element of another changed.
pub(super) fn mapped(tensor: &Tensor, dtype: DataType, change: impl FnMut(f64) -> f64) -> Result<Tensor> {
    let values: Vec<_> = tensor.to_f64s()?.into_iter().map(change).collect();
    Tensor::from_f64s(tensor.info().with_dtype(dtype), &values)
}
