//! The ops that quantised models come to, between which tensors stay bytes.

mod conv;
mod elementwise;
mod formulas;
mod pool;
mod product;
mod sums;

pub(crate) use conv::ByteConv;
pub(crate) use elementwise::{Dequantize, Quantize, QuantizedAdd, rounded_bits};
pub(crate) use pool::BytePool;
pub(crate) use product::ByteProduct;
pub(crate) use sums::{MOST_TERMS, Steps, SumInputs};
