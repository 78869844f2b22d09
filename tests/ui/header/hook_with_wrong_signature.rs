use opweave::prelude::*;

#[op(domain = "com.example", infer = ones_infer)]
fn ones(mut y: Out<f32>) {
    y.fill(1.0);
}

fn ones_infer(infer: &mut Infer) -> Result<()> {
    infer.set_shape("y", [1])
}

fn main() {}
