use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn twice(&self, x: f32) -> f32 {
    x + x
}

fn main() {}
