use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn both(x: f32) -> (f32, f32) {
    (x, x)
}

fn main() {}
