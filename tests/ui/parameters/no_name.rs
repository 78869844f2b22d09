use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn zero(_: f32) -> f32 {
    0.0
}

fn main() {}
