use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn times<const N: usize>(x: f32) -> f32 {
    x * N as f32
}

fn main() {}
