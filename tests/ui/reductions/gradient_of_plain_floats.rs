use opweave::prelude::*;

#[op(domain = "com.example", reduction(identity = 0.0), grad = auto)]
fn length(a: f32, b: f32) -> f32 {
    a.hypot(b)
}

fn main() {}
