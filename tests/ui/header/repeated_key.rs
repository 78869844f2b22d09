use opweave::prelude::*;

#[op(domain = "com.example", elementwise, since = 1, since = 2)]
fn twice(x: f32) -> f32 {
    x + x
}

fn main() {}
