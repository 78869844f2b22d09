use opweave::prelude::*;

#[op(domain = "com.example", elementwise, grad = auto)]
fn scale<T: Real>(x: T, by: f32) -> T {
    x * T::of(by)
}

fn main() {}
