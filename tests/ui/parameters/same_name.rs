use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn first(x: f32, _x: f32) -> f32 {
    x
}

fn main() {}
