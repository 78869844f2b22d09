use opweave::prelude::*;

#[op(domain = "com.example", elementwise, fast)]
fn twice(x: f32) -> f32 {
    x + x
}

fn main() {}
