use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn twice<T: Flaot>(x: T) -> T {
    x + x
}

fn main() {}
