use opweave::prelude::*;
use opweave_ops::Softmax;

#[op(domain = "com.example", same_as = Softmax)]
fn quick_softmax(mut x: InOut<f32>) {
    x.fill(1.0);
}

#[op(domain = "com.example", same_as = String)]
fn clear(mut x: InOut<f32>) {
    x.fill(0.0);
}

fn main() {}
