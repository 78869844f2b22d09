use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn scale(x: f32, #[attr(default = 1)] by: f32) -> f32 {
    x * by
}

fn main() {}
