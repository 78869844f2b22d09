use opweave::prelude::*;

#[op(domain = "com.example", elementwise, composite)]
fn twice(x: f32) -> f32 {
    x + x
}

fn main() {}
