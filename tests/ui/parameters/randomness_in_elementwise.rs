use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn jitter(x: f64, rng: &mut Rng) -> f64 {
    x + rng.normal()
}

fn main() {}
