use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn positive(#[inplace(priority = 20)] x: f32) -> bool {
    x > 0.0
}

fn main() {}
