use opweave::prelude::*;

#[op(domain = "com.example", grad = gradient)]
fn required(_x: InOut<f32>, #[saved] #[shape()] _norm: Out<f32>) {}

#[op(domain = "com.example", grad = gradient)]
fn early(#[saved] #[shape()] _norm: Option<Out<f32>>, _x: InOut<f32>) {}

#[op(domain = "com.example", grad = gradient)]
fn alone(_x: In<f32>, #[saved] #[shape()] _norm: Option<Out<f32>>) {}

#[op(domain = "com.example", grad = gradient)]
fn beside_a_list(#[shape()] _parts: &mut [Out<f32>], #[saved] #[shape()] _norm: Option<Out<f32>>) {}

fn main() {}
