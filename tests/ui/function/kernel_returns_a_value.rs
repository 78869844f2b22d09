use opweave::prelude::*;

#[op(domain = "com.example")]
fn total(x: In<f32>) -> f32 {
    x.iter().sum()
}

fn main() {}
