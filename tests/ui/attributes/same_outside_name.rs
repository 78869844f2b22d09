use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn affine(x: f32, #[attr] a: f32, #[attr(name = "a")] b: f32) -> f32 {
    a * x + b
}

fn main() {}
