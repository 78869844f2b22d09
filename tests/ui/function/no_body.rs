use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn twice(x: f32) -> f32;

fn main() {}
