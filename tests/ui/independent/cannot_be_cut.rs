use opweave::prelude::*;

#[op(domain = "com.example", independent(n))]
fn sample(#[shape(n)] x: In<f32>, #[shape(n)] kept: DynOut<f32>, rng: &mut Rng) {}

#[op(domain = "com.example", independent(n), checks_first)]
fn lookup(#[shape(n)] x: InOut<i64>) -> Result<()> {
    Ok(())
}

#[op(domain = "com.example", elementwise, independent(n))]
fn twice(x: f32) -> f32 {
    x + x
}

fn main() {}
