//! One element of a tensor as a word, exactly.

use crate::tensor::{DataType, Tensor, TensorInfo};

/// The type of the two parts of a complex element.
pub(super) fn part_type(dtype: DataType) -> Option<DataType> {
    match dtype {
        DataType::Complex64 => Some(DataType::F32),
        DataType::Complex128 => Some(DataType::F64),
        _ => None,
    }
}

/// The word for the bytes of a real number or a `bool`. A float that no digits give, such as a NaN with a payload,
/// is written as its bits.
pub(super) fn to_word(dtype: DataType, bytes: &[u8]) -> String {
    let exact = digits(dtype, bytes).filter(|word| from_word(dtype, word).as_deref() == Some(bytes));
    exact.unwrap_or_else(|| {
        let mut bits = [0; 8];
        bits[..bytes.len()].copy_from_slice(bytes);
        format!("{:#x}", u64::from_le_bytes(bits))
    })
}

fn digits(dtype: DataType, bytes: &[u8]) -> Option<String> {
    let element = Tensor::from_bytes(TensorInfo::new(dtype, []), bytes).ok()?;
    let word = match dtype {
        DataType::Bool => element.data::<bool>().ok()?[0].to_string(),
        DataType::U64 => element.data::<u64>().ok()?[0].to_string(),
        _ if dtype.is_int() => element.to_i64s().ok()?[0].to_string(),
        DataType::F64 => format!("{:?}", element.to_f64s().ok()?[0]),
        _ => format!("{:?}", element.to_f64s().ok()?[0] as f32),
    };
    Some(word.trim_end_matches(".0").to_owned())
}

/// The bytes of the element that a word stands for. Floats are rounded; an integer must be in range.
pub(super) fn from_word(dtype: DataType, word: &str) -> Option<Vec<u8>> {
    let size = dtype.size()?;
    let nearest = |number: f64| Tensor::from_f64s(TensorInfo::new(dtype, []), &[number]).ok();
    if let Some(hex) = word.strip_prefix("0x").filter(|_| dtype != DataType::Bool) {
        let bytes = u64::from_str_radix(hex, 16).ok()?.to_le_bytes();
        let (own, excess) = bytes.split_at_checked(size)?;
        return excess.iter().all(|&byte| byte == 0).then(|| own.to_vec());
    }
    let element = match dtype {
        DataType::Bool => match word {
            "true" | "1" => Tensor::scalar(true),
            "false" | "0" => Tensor::scalar(false),
            _ => return None,
        },
        // These three would be rounded on a way through `f64`.
        DataType::I64 => Tensor::scalar(word.parse::<i64>().ok()?),
        DataType::U64 => Tensor::scalar(word.parse::<u64>().ok()?),
        DataType::F32 => Tensor::scalar(word.parse::<f32>().ok()?),
        _ if dtype.is_int() => {
            let number = word.parse::<i64>().ok()?;
            nearest(number as f64).filter(|element| element.to_i64s().is_ok_and(|held| held == [number]))?
        }
        _ => nearest(word.parse().ok()?)?,
    };
    Some(element.bytes().to_vec())
}
