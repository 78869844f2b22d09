use opweave::prelude::*;

#[op(domain = "com.example", reduction, vectorize)]
fn total(a: f32, b: f32) -> f32 {
    a + b
}

fn main() {}
