//! Host tensors from arrays, to plain numbers and to text.

use std::fmt::{self, Debug};

use super::storage::try_with_capacity;
use super::{
    Complex64, Complex128, DataType, Element, F4E2M1, F6E2M3, F6E3M2, F8E4M3Fn, F8E4M3Fnuz, F8E5M2,
    F8E5M2Fnuz, F8E8M0, I2, I4, Layout, Tensor, TensorInfo, U2, U4, bf16, f16,
};
use crate::{Result, bail, error};

impl<T: Element, const N: usize> From<[T; N]> for Tensor {
    fn from(data: [T; N]) -> Self {
        Self::vector(data)
    }
}

impl<T: Element, const N: usize, const M: usize> From<[[T; N]; M]> for Tensor {
    fn from(rows: [[T; N]; M]) -> Self {
        Self::of(&[M, N], rows.as_flattened())
    }
}

impl<T: Element> From<Vec<T>> for Tensor {
    fn from(data: Vec<T>) -> Self {
        Self::vector(data)
    }
}

impl Tensor {
    /// The elements of a tensor of any integer type or `bool`. An error if a `u64` does not fit.
    pub fn to_i64s(&self) -> Result<Vec<i64>> {
        match self.dtype() {
            DataType::Bool => self.converted::<bool, _>(i64::from),
            DataType::U8 => self.converted::<u8, _>(i64::from),
            DataType::I8 => self.converted::<i8, _>(i64::from),
            DataType::U16 => self.converted::<u16, _>(i64::from),
            DataType::I16 => self.converted::<i16, _>(i64::from),
            DataType::U32 => self.converted::<u32, _>(i64::from),
            DataType::I32 => self.converted::<i32, _>(i64::from),
            DataType::I64 => self.converted::<i64, _>(i64::from),
            DataType::U64 => match self.data::<u64>()?.iter().find(|&&value| i64::try_from(value).is_err()) {
                Some(value) => Err(error!("{value} does not fit a signed integer of 64 bits")),
                None => self.converted(u64::cast_signed),
            },
            DataType::I4 => self.converted(I4::to_i64),
            DataType::U4 => self.converted(U4::to_i64),
            DataType::I2 => self.converted(I2::to_i64),
            DataType::U2 => self.converted(U2::to_i64),
            _ => bail!(Type: "expected a tensor of integers, but it is {:?}", self.info()),
        }
    }

    /// The elements of a tensor of any real type or `bool`. Integers beyond 2⁵³ are rounded.
    pub fn to_f64s(&self) -> Result<Vec<f64>> {
        match self.dtype() {
            DataType::F64 => self.converted::<f64, _>(f64::from),
            DataType::F32 => self.converted::<f32, _>(f64::from),
            DataType::F16 => self.converted(f16::to_f64),
            DataType::BF16 => self.converted(bf16::to_f64),
            DataType::F8E4M3Fnuz => self.converted(F8E4M3Fnuz::to_f64),
            DataType::F8E5M2Fnuz => self.converted(F8E5M2Fnuz::to_f64),
            DataType::F8E4M3Fn => self.converted(F8E4M3Fn::to_f64),
            DataType::F8E5M2 => self.converted(F8E5M2::to_f64),
            DataType::F8E8M0 => self.converted(F8E8M0::to_f64),
            DataType::F6E2M3 => self.converted(F6E2M3::to_f64),
            DataType::F6E3M2 => self.converted(F6E3M2::to_f64),
            DataType::F4E2M1 => self.converted(F4E2M1::to_f64),
            DataType::U64 => self.converted(|value: u64| value as f64),
            dtype if dtype.is_fixed_point() => {
                Ok(self.to_i64s()?.into_iter().map(|value| value as f64).collect())
            }
            _ => bail!(Type: "expected a tensor of real numbers, but it is {:?}", self.info()),
        }
    }

    /// The nearest elements of any type of fixed size. Integers saturate.
    pub(crate) fn from_f64s(info: TensorInfo, values: &[f64]) -> Result<Self> {
        fn make<T: Element>(info: &TensorInfo, values: &[f64], convert: fn(f64) -> T) -> Result<Tensor> {
            Tensor::new(info.shape(), values.iter().map(|&value| convert(value)).collect::<Vec<_>>())
        }
        macro_rules! by_type {
            ($($plain:ident $primitive:ty),*; $($variant:ident $own:ty),*) => {
                match info.dtype() {
                    $(DataType::$plain => make(&info, values, |value| value as $primitive),)*
                    $(DataType::$variant => make(&info, values, <$own>::from_f64),)*
                    DataType::F64 => Self::new(info.shape(), values),
                    DataType::Bool => make(&info, values, |value| value != 0.0),
                    DataType::Complex64 => make(&info, values, |value| Complex64::from(value as f32)),
                    DataType::Complex128 => make(&info, values, Complex128::from),
                    other => bail!(Type: "{other} does not hold numbers"),
                }
            };
        }
        by_type!(
            U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32, U64 u64, I64 i64, F32 f32;
            F16 f16, BF16 bf16, F8E4M3Fnuz F8E4M3Fnuz, F8E5M2Fnuz F8E5M2Fnuz, F8E4M3Fn F8E4M3Fn, F8E5M2 F8E5M2,
            F8E8M0 F8E8M0, F6E2M3 F6E2M3, F6E3M2 F6E3M2, F4E2M1 F4E2M1, I4 I4, U4 U4, I2 I2, U2 U2
        )
    }

    fn converted<T: Element, U>(&self, convert: impl Fn(T) -> U) -> Result<Vec<U>> {
        let mut values = try_with_capacity(self.len())?;
        values.extend(self.data::<T>()?.iter().map(|&value| convert(value)));
        Ok(values)
    }
}

/// The most elements that `Debug` shows.
const SHOWN: usize = 8;

/// Shows the info and the first few elements: `f32[2, 3] [1.0, 2.0, …]`.
impl Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.items().map_or(self.len(), <[_]>::len);
        let mut shown = first_elements(self).unwrap_or_else(|error| vec![error.to_string()]);
        if total > SHOWN {
            shown.push("…".into());
        }
        write!(f, "{} [{}]", self.info().brief(), shown.join(", "))
    }
}

fn first_elements(tensor: &Tensor) -> Result<Vec<String>> {
    fn each<T: Debug>(values: &[T]) -> Vec<String> {
        values.iter().take(SHOWN).map(|value| format!("{value:?}")).collect()
    }
    let head = tensor.view(&Layout::contiguous(&[tensor.len().min(SHOWN)]))?;
    Ok(match tensor.dtype() {
        DataType::Sequence => each(head.items()?),
        DataType::Optional => each(head.content()?.as_slice()),
        DataType::Map => each(&head.entries()?),
        DataType::String => each(head.strings()?),
        DataType::Bool => each(head.data::<bool>()?),
        DataType::U64 => each(head.data::<u64>()?),
        DataType::F64 => each(head.data::<f64>()?),
        DataType::Complex64 => head.converted(|value: Complex64| value.to_string())?,
        DataType::Complex128 => head.converted(|value: Complex128| value.to_string())?,
        dtype if dtype.is_int() => each(&head.to_i64s()?),
        _ => each(&head.to_f64s()?.into_iter().map(|value| value as f32).collect::<Vec<_>>()),
    })
}
