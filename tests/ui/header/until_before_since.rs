use opweave::prelude::*;

#[op(domain = "com.example", elementwise, since = 13, until = 12)]
fn twice(x: f32) -> f32 {
    x + x
}

fn main() {}
