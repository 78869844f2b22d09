use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn convert<U: Number>(x: f32) -> U {
    x.cast()
}

fn main() {}
