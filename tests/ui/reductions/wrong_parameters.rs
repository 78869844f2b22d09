use opweave::prelude::*;

#[op(domain = "com.example", reduction(identity = 0.0))]
fn count(so_far: i64, x: f32) -> i64 {
    so_far + i64::from(x > 0.0)
}

#[op(domain = "com.example", reduction(identity = 0.0))]
fn total(a: f32, b: f32, #[attr] axis: i64, weight: f32) -> f32 {
    a + b
}

fn main() {}
