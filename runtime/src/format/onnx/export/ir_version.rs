//! The oldest version of the file format that has all that a model uses.

use crate::ir::ONNX_DOMAIN;
use crate::tensor::DataType;

/// The first in which an initializer need not be an input.
pub(super) const OLDEST: i64 = 4;

/// The first in which a model has functions.
pub(super) const WITH_FUNCTIONS: i64 = 8;

/// The first in which functions have overloads.
pub(super) const WITH_OVERLOADS: i64 = 10;

/// The first in which graphs, nodes and values have properties.
pub(super) const WITH_PROPERTIES: i64 = 10;

/// The version that came with an opset.
pub(super) fn of_opset(domain: &str, opset: u32) -> i64 {
    match (domain, opset) {
        (ONNX_DOMAIN, 10) => 5,
        (ONNX_DOMAIN, 11) | ("ai.onnx.ml", 2) => 6,
        (ONNX_DOMAIN, 12..=14) | ("ai.onnx.preview.training", _) => 7,
        (ONNX_DOMAIN, 15..=18) | ("ai.onnx.ml", 3) => 8,
        (ONNX_DOMAIN, 19 | 20) | ("ai.onnx.ml", 4) => 9,
        (ONNX_DOMAIN, 21 | 22) | ("ai.onnx.ml", 5..) => 10,
        (ONNX_DOMAIN, 23) => 11,
        (ONNX_DOMAIN, 24) => 12,
        (ONNX_DOMAIN, 25..=27) => 13,
        (ONNX_DOMAIN, 28..) => 14,
        _ => OLDEST,
    }
}

/// The version that brought a type.
pub(super) fn of_type(dtype: DataType) -> i64 {
    match dtype {
        DataType::Sequence | DataType::Map => 6,
        DataType::Optional => 8,
        DataType::F8E4M3Fn | DataType::F8E4M3Fnuz | DataType::F8E5M2 | DataType::F8E5M2Fnuz => 9,
        DataType::I4 | DataType::U4 => 10,
        DataType::F4E2M1 => 11,
        DataType::F8E8M0 => 12,
        DataType::I2 | DataType::U2 => 13,
        DataType::F6E2M3 | DataType::F6E3M2 => 14,
        _ => OLDEST,
    }
}
