use opweave::prelude::*;

#[op(domain = "com.example")]
fn clear(#[shap(n)] mut x: InOut<f32>) {
    x.fill(0.0);
}

fn main() {}
