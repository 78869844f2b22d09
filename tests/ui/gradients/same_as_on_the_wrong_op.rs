use opweave::prelude::*;

#[op(domain = "com.example", elementwise, same_as = opweave_ops::Clip)]
fn at_least_zero(x: f32) -> f32 {
    x.max(0.0)
}

#[op(domain = "com.example", same_as = opweave_ops::Dropout)]
fn drop_some(mut x: InOut<f32>, rng: &mut Rng) {
    x[0] *= rng.below(2) as f32;
}

fn main() {}
