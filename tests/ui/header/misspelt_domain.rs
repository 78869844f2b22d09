use opweave::prelude::*;

#[op(domian = "x", elementwise)]
fn twice(x: f32) -> f32 {
    x + x
}

fn main() {}
