use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn scale(x: f32, #[attr] by: Vec<f32>, #[attr] mode: String, #[attr] table: Tensor) -> f32 {
    x * by[0]
}

fn main() {}
