use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn Twice(x: f32) -> f32 {
    x + x
}

fn main() {}
