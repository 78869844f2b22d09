use opweave::prelude::*;

#[op(domain = "com.example")]
fn clear(mut x: InOut<usize>) {
    x.fill(0);
}

fn main() {}
