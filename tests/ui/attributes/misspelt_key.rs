use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn scale(x: f32, #[attr(defualt = 1.0)] by: f32) -> f32 {
    x * by
}

fn main() {}
