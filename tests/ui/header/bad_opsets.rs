use opweave::prelude::*;

#[op(domain = "com.example", elementwise, since = 0, until = "17")]
fn twice(x: f32) -> f32 {
    x + x
}

#[op(domain = "com.example", elementwise, since = [])]
fn half(x: f32) -> f32 {
    x / 2.0
}

fn main() {}
