use opweave::prelude::*;

#[op(domain = "com.example", elementwise, types(T = [], T = [f32, f32]))]
fn twice<T: Real>(x: T) -> T {
    x + x
}

fn main() {}
