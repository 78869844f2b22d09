use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
async unsafe fn twice(x: f32) -> f32 {
    x + x
}

fn main() {}
