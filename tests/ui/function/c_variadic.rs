use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn first(x: f32, rest: ...) -> f32 {
    x
}

fn main() {}
