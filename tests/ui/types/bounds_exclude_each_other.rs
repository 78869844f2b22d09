use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn twice<T: Float + Int>(x: T) -> T {
    x + x
}

fn main() {}
