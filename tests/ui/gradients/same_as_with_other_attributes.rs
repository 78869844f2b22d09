use opweave::prelude::*;

#[op(domain = "com.example", composite)]
fn formula(g: &mut Graph, x: Value<f32>, #[attr] alpha: f32) -> Result<Value<f32>> {
    opweave_ops::Elu { alpha }.apply(g, x)
}

#[op(domain = "com.example", same_as = Formula)]
fn renamed(_x: InOut<f32>, #[attr] _slope: f32) {}

#[op(domain = "com.example", same_as = Formula)]
fn retyped(_x: InOut<f32>, #[attr] _alpha: i64) {}

#[op(domain = "com.example", same_as = Formula)]
fn lacking(_x: InOut<f32>) {}

fn main() {}
