//! Functions over scalars.

use opweave::eval_all;
use opweave::prelude::*;

use super::{DOMAIN, check, strings, tensors};

// ANCHOR: leaky
#[op(domain = DOMAIN, elementwise, grad = auto)]
pub fn leaky<T: Real>(x: T, #[attr(default = 0.25)] alpha: f32) -> T {
    if x < T::ZERO { x * T::of(alpha) } else { x }
}
// ANCHOR_END: leaky

#[op(domain = DOMAIN, elementwise, commutative, grad = auto)]
pub fn plus<T: Arith>(a: T, b: T) -> T {
    a.wrapping_add(b)
}

#[op(domain = DOMAIN, elementwise, grad = auto, types(T = [f32, i32]))]
pub fn limit<T: Arith>(x: T, low: Option<T>, high: Option<T>) -> T {
    x.clip(low.unwrap_or(x), high.unwrap_or(x.maximum(low.unwrap_or(x))))
}

#[op(domain = DOMAIN, elementwise, grad = auto)]
pub fn product<T: Real>(factors: &[T]) -> T {
    factors.iter().copied().product()
}

#[op(domain = DOMAIN, elementwise, types(T = [f32, bool, String]))]
pub fn choose<T: Element>(condition: bool, yes: T, no: T) -> T {
    if condition { yes } else { no }
}

#[op(domain = DOMAIN, elementwise, grad = none, types(T = [i64, String]))]
pub fn same<T: Element>(a: T, b: T) -> bool {
    a == b
}

// ANCHOR: convert
#[op(domain = DOMAIN, elementwise, types(T = [f32, i32], U = [u8, f16, f64]))]
pub fn convert<T: Number, U: Number>(x: T, #[attr(default = u8)] _to: TypeOf<U>) -> U {
    x.cast()
}
// ANCHOR_END: convert

#[op(domain = DOMAIN, elementwise)]
fn next_half(x: f16) -> f16 {
    f16::from_bits(x.to_bits() + 1)
}

trait Parity: Element {
    fn is_odd(self) -> bool;
}

impl Parity for u8 {
    fn is_odd(self) -> bool {
        self & 1 == 1
    }
}

#[op(domain = DOMAIN, elementwise, types(T = [u8]))]
fn odd<T>(x: T) -> bool
where
    T: Parity,
{
    x.is_odd()
}

#[test]
fn the_function_stays_callable() {
    assert_eq!(leaky(-2.0f64, 0.5), -1.0);
    assert_eq!(leaky(opweave::kernel::Dual::variable(-2.0f32), 0.5).tangent, 0.5);
}

#[test]
fn inputs_broadcast() {
    check(Leaky::default(), tensors![[-4.0f32, 2.0]], [-1.0f32, 2.0]);
    check(LeakyInplace { alpha: 0.5 }, tensors![[-4.0f64]], [-2.0f64]);
    check(Plus, tensors![[[1u8], [255]], [1u8, 2]], [[2u8, 3], [0, 1]]);
}

#[test]
fn long_inputs_keep_every_element() {
    let x: Vec<i32> = (0..5003).collect();
    check(Plus, tensors![x.clone(), x.clone()], x.iter().map(|v| 2 * v).collect::<Vec<_>>());
}

#[test]
fn halves_compute_in_f32() {
    check(Leaky::default(), tensors![[bf16::of(-4)]], [bf16::of(-1)]);
    // Step by step in `f16`, the first product would overflow.
    check(Product, tensors![[f16::of(512)], [f16::of(512)], [f16::of(0.125)]], [f16::of(32768)]);
    check(NextHalf, tensors![[f16::ONE]], [f16::ONE + f16::EPSILON]);
}

#[test]
fn optional_inputs_may_be_absent() {
    let [x, two] = tensors![[1, 5], [2]].map(Some);
    let run = |inputs: &[Option<Tensor>]| eval_all(Limit, inputs, 1).unwrap().remove(0);
    assert_eq!(run(&[x.clone(), two.clone()]), [2, 5].into());
    assert_eq!(run(&[x, None, two]), [1, 2].into());
}

#[test]
fn variadic_inputs_come_in_any_number() {
    for count in [1, 2, 3, 11] {
        let product = opweave::eval(Product, vec![[2.0f32, -1.0]; count]).unwrap();
        assert_eq!(product, [2.0f32, -1.0].map(|x| x.powi(count as i32)).into());
    }
}

#[test]
fn types_can_differ() {
    check(Choose, tensors![[true, false], [1.0f32], [2.0f32]], [1.0f32, 2.0]);
    check(Convert::default(), tensors![[300.5f32]], [255u8]);
    check(Convert { to: DataType::F16 }, tensors![[3]], [f16::of(3)]);
    check(Odd, tensors![[1u8, 2]], [true, false]);
}

#[test]
fn strings_are_moved_and_compared() {
    check(Same, [strings(&["a", "b"]), strings(&["b"])], [false, true]);
    check(Choose, tensors![[true, false], strings(&["y"]), strings(&["n"])], strings(&["y", "n"]));
}
