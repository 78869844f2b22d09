use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn scale(x: f32, #[attr(default = Some(1.0))] by: Option<f32>) -> f32 {
    x * by.unwrap_or(1.0)
}

fn main() {}
