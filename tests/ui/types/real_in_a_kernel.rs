use opweave::prelude::*;

#[op(domain = "com.example")]
fn clear<T: Real>(mut x: InOut<T>) {
    x.fill(T::ZERO);
}

fn main() {}
