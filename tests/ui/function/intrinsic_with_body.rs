use opweave::prelude::*;

#[op(domain = "com.example", intrinsic, infer = wait_infer)]
fn wait(x: InOut<f32>) {
    drop(x);
}

fn main() {}
