use opweave::prelude::*;

#[op(domain = "com.example", elementwise, types(T = [f32, bf61]))]
fn twice<T: Real>(x: T) -> T {
    x + x
}

fn main() {}
