use opweave::prelude::*;

#[op(domain = "com.example", elementwise, grad = auto)]
fn twice(x: f32) -> f32 {
    x + x
}

fn main() {}
