use opweave::prelude::*;

#[op(domain = "com.example", elementwise, types(U = [f32]))]
fn twice<T: Real>(x: T) -> T {
    x + x
}

fn main() {}
