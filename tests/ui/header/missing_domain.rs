use opweave::prelude::*;

#[op(elementwise)]
fn twice(x: f32) -> f32 {
    x + x
}

fn main() {}
