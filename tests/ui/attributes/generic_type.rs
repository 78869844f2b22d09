use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn scale<T: Real>(x: T, #[attr] by: T) -> T {
    x * by
}

fn main() {}
