use opweave::prelude::*;

#[op(domain = "com.example")]
fn fill(mut x: Overwrite<f32>, value: f32) {
    x.fill(value);
}

fn main() {}
