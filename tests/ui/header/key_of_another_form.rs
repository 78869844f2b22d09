use opweave::prelude::*;

#[op(domain = "com.example", elementwise, vectorize, infer = twice_infer)]
fn twice(x: f32) -> f32 {
    x + x
}

fn main() {}
