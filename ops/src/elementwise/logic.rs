//! Comparisons, tests, Boolean logic and selection.

use opweave::prelude::*;
use opweave::tensor::{F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz};

use crate::ONNX;
use crate::compose::math::scalar_like;

/// `a == b`.
#[op(
    domain = ONNX, since = [7, 11, 13, 19], elementwise, commutative, grad = none,
    types(T = [f32, f16, bf16, f64, i64, i32, i16, i8, u64, u32, u16, u8, bool, String]),
)]
pub fn equal<T: Element>(a: T, b: T) -> bool {
    a == b
}

/// `a < b`.
#[op(domain = ONNX, since = [7, 9, 13], elementwise, grad = none)]
pub fn less<T: Arith>(a: T, b: T) -> bool {
    a < b
}

/// `a <= b`.
#[op(domain = ONNX, since = [12, 16], elementwise, grad = none)]
pub fn less_or_equal<T: Arith>(a: T, b: T) -> bool {
    a <= b
}

/// `a > b`.
#[op(domain = ONNX, since = [7, 9, 13], elementwise, grad = none)]
pub fn greater<T: Arith>(a: T, b: T) -> bool {
    a > b
}

/// `a >= b`.
#[op(domain = ONNX, since = [12, 16], elementwise, grad = none)]
pub fn greater_or_equal<T: Arith>(a: T, b: T) -> bool {
    a >= b
}

/// Whether both are true.
#[op(domain = ONNX, since = 7, elementwise, commutative, grad = none)]
pub fn and(a: bool, b: bool) -> bool {
    a & b
}

/// Whether either is true.
#[op(domain = ONNX, since = 7, elementwise, commutative, grad = none)]
pub fn or(a: bool, b: bool) -> bool {
    a | b
}

/// Whether exactly one is true.
#[op(domain = ONNX, since = 7, elementwise, commutative, grad = none)]
pub fn xor(a: bool, b: bool) -> bool {
    a ^ b
}

/// Whether `x` is false.
#[op(domain = ONNX, elementwise, grad = none)]
pub fn not(x: bool) -> bool {
    !x
}

/// `x` where the condition holds, and `y` elsewhere.
#[op(
    domain = ONNX, since = [9, 16], elementwise, grad = where_grad,
    types(T = [f32, f16, bf16, f64, i64, i32, i16, i8, u64, u32, u16, u8, bool, Complex64, Complex128, String]),
)]
pub fn r#where<T: Element>(condition: bool, x: T, y: T) -> T {
    std::hint::select_unpredictable(condition, x, y)
}

fn where_grad(_: &Where, g: &mut Graph, node: &mut Backward) -> Result<()> {
    let (condition, dy) = (node.input("condition")?, node.gradient("output")?);
    let zero = scalar_like(g, dy, 0.0)?;
    node.set("x", Where.apply(g, condition, dy, zero)?)?;
    node.set("y", Where.apply(g, condition, zero, dy)?)
}

/// A float of any width, the 8-bit ones included, which have no arithmetic of their own.
pub trait AnyFloat: Copy {
    /// The exact value.
    fn exact(self) -> f64;
}

macro_rules! any_float {
    ($($float:ty),*) => {$(
        impl AnyFloat for $float {
            #[inline(always)]
            fn exact(self) -> f64 {
                self.to_f64()
            }
        }
    )*};
}

any_float!(f32, f16, bf16, f64, F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz);

/// Whether `x` is not a number.
#[op(
    domain = ONNX, name = "IsNaN", since = [9, 13, 20], elementwise, grad = none,
    types(T = [f32, f16, bf16, f64, F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz]),
)]
pub fn is_nan<T: Element + AnyFloat>(x: T) -> bool {
    x.exact().is_nan()
}

/// Whether `x` is one of the chosen infinities.
#[op(
    domain = ONNX, since = [10, 20], elementwise, grad = none,
    types(T = [f32, f16, bf16, f64, F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz]),
)]
pub fn is_inf<T: Element + AnyFloat>(
    x: T,
    #[attr(default = true)] detect_negative: bool,
    #[attr(default = true)] detect_positive: bool,
) -> bool {
    detect_negative & (x.exact() == f64::NEG_INFINITY) | detect_positive & (x.exact() == f64::INFINITY)
}
