use opweave::prelude::*;

#[op(domain = "com.example", composite)]
fn formula(g: &mut Graph, x: Value<f32>, w: Value<f32>) -> Result<Value<f32>> {
    opweave_ops::Mul.apply(g, x, w)
}

#[op(domain = "com.example", same_as = Formula)]
fn too_few(_x: InOut<f32>) {}

#[op(domain = "com.example", same_as = Formula)]
fn swapped(_w: In<f32>, _x: InOut<f32>) {}

#[op(domain = "com.example", same_as = Formula)]
fn optional(_x: InOut<f32>, _w: Option<In<f32>>) {}

#[op(domain = "com.example", same_as = Formula)]
fn more_types<T: Float>(_x: InOut<T>, _w: In<T>) {}

#[op(domain = "com.example", same_as = Formula)]
fn more_outputs(_x: InOut<f32>, _w: InOut<f32>) {}

fn main() {}
