use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn one() -> f32 {
    1.0
}

fn main() {}
