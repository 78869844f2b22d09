use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn twice(#[shape(n)] x: f32) -> f32 {
    x + x
}

fn main() {}
