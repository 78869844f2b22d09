use opweave::prelude::*;

#[op(domain = "test")]
fn look_up(x: InOut<f32>, #[derived(table)] table: Vec<f32>) {}

#[op(domain = "test", elementwise)]
fn shift(x: f32, #[derived(table)] table: &Vec<f32>) -> f32 {
    x
}

fn main() {}
