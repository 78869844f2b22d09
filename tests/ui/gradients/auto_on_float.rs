use opweave::prelude::*;

#[op(domain = "com.example", elementwise, grad = auto)]
fn twice<T: Float>(x: T) -> T {
    x + x
}

fn main() {}
