use opweave::prelude::*;

#[op(domain = "com.example", elementwise, types(T = [f32, i32]))]
fn twice<T: Real>(x: T) -> T {
    x + x
}

fn main() {}
