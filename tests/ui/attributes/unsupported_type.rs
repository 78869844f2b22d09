use opweave::prelude::*;

struct Factor(f32);

#[op(domain = "com.example", elementwise)]
fn scale(x: f32, #[attr] by: &Factor) -> f32 {
    x * by.0
}

fn main() {}
