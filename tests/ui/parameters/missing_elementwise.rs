use opweave::prelude::*;

#[op(domain = "com.example")]
fn twice<T: Real>(x: T) -> T {
    x + x
}

fn main() {}
