use opweave::prelude::*;

#[op(domain = "com.example")]
fn clear<T>(mut x: InOut<T>) {
    x.fill(T::default());
}

fn main() {}
