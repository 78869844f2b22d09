use opweave::prelude::*;

#[op(domain = "com.example", elementwize)]
fn twice(x: f32) -> f32 {
    x + x
}

fn main() {}
