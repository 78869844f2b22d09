use opweave::prelude::*;

#[op(domain = "com.example", elementwise, since = [13, 7])]
fn twice(x: f32) -> f32 {
    x + x
}

fn main() {}
