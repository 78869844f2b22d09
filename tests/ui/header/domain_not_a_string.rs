use opweave::prelude::*;

#[op(domain = 7, elementwise)]
fn twice(x: f32) -> f32 {
    x + x
}

fn main() {}
